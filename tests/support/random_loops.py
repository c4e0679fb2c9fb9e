"""Random plain loops, as source that both `wb.loops` and Python itself can run."""

import linecache
from itertools import count

import numpy as np

import workbench as wb
from support.draws import step

_files = count()
HELPERS = """import numpy as np
def clamp(x, low=2, high=8):
    if x < low:
        return low
    if x > high:
        x = high - 1
    return x
def first_above(row, limit):
    for k in range(3):
        if row[k] > limit:
            return k
    return 5
def order(row, i, j):
    if row[i] <= row[j]:
        return
    row[i], row[j] = row[j], row[i]
"""
CALLS = ["clamp({})", "clamp({}, high={})", "(lambda x, y: max(x, y) + 1)({}, {})"]


def define(source, **names):
    """The function `f` of `source`, which is put where a notebook keeps the text of its cells."""
    path = f"<cell {next(_files)}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    namespace = {"wb": wb, **names}
    exec(compile(source, path, "exec"), namespace)
    return namespace["f"]


def run_in_python(function, program, arrays):
    """What the undecorated function leaves in the arrays that it writes."""
    copies = [array.copy() for array in arrays]
    function(*copies)
    return [array for buffer, array in zip(program.inputs, copies, strict=True) if buffer in program.outputs]


class Writer:
    """With `tidy`, most loops cover whole arrays and most indices are bare counters, as more primitives then apply.

    With `rich`, there are also local arrays, ifs on data, assignments to several targets, and calls of `HELPERS`.
    """

    def __init__(self, rng, size, scalars, gathers, rich):
        self.rng, self.size, self.scalars, self.gathers, self.rich = rng, size, scalars, gathers, rich
        self.tidy = rng.random() < 0.5
        self.ranks = {name: rng.choice([1, 2, 2]) for name in "ABCD"[: rng.randint(2, 4)]}

    def chance(self, when_tidy, otherwise):
        return self.rng.random() < (when_tidy if self.tidy else otherwise)

    def index(self, counters, bare):
        if self.chance(0.9, 0.35):
            return bare
        a, b, n = self.rng.choice(counters), self.rng.choice(counters), self.size
        near = [f"{bare} + {self.rng.randint(0, 2)}"] * 5 + [f"{a} + {b}", f"{a} - {b} + {n}", f"2 * {a}"]
        return self.rng.choice([a, f"{n - 1} - {a}", f"{a} // 2", "1", *near * (not self.tidy)])

    def element(self, counters, name=None):
        name = name or self.rng.choice(list(self.ranks))
        order = self.rng.sample(counters, len(counters)) if self.chance(0.3, 0.2) else counters
        return f"{name}[{', '.join(self.index(counters, bare) for bare in (order * 2)[: self.ranks[name]])}]"

    def gathered(self, counters):
        """An element whose first index comes from data, which the loops may be changing."""
        name = self.rng.choice(list(self.ranks))
        first = self.rng.choice(["int({}) % 3", "int({} % 3)"]).format(self.element(counters))
        return f"{name}[{', '.join([first, self.rng.choice(counters)][: self.ranks[name]])}]"

    def value(self, counters, scalars):
        """Small whole numbers, whatever is read, so that a sum is exact in any order."""
        parts = [self.element(counters) for _ in range(self.rng.randint(1, 2))] + scalars[-1:]
        if self.gathers and self.rng.random() < 0.3:
            parts.append(self.gathered(counters))
        if self.rich and self.rng.random() < 0.2:
            row = self.element(counters).partition("[")[0] if self.rng.random() < 0.3 else None
            if row:
                parts.append(f"first_above({self.row(counters, row)}, {parts[0]})")
            else:
                parts[0] = self.rng.choice(CALLS).format(parts[0], self.element(counters))
        return f"({' + 3 * '.join(parts)} + {self.rng.choice(counters)}) % 11"

    def row(self, counters, name):
        return name if self.ranks[name] == 1 else f"{name}[{self.rng.choice(counters)}]"

    def test(self, counters):
        if self.rich and self.rng.random() < 0.6:
            on_data = f"{self.element(counters)} {self.rng.choice(['>', '<=', '!='])} {self.rng.randint(2, 8)}"
            return (
                f"{self.test(counters)} {self.rng.choice(['and', 'or'])} {on_data}"
                if self.chance(0.3, 0.3)
                else on_data
            )
        a, b, n = self.rng.choice(counters), self.rng.choice([*counters, 1, 2]), self.rng.randint(1, 4)
        simple = self.rng.choice([f"{a} < {b}", f"{a} == {b}", f"{a} != {b}", f"{a} + {b} >= {n}", f"{a} % 2 == 0"])
        return f"{simple} {self.rng.choice(['and', 'or'])} {self.test(counters)}" if self.chance(0.3, 0.3) else simple

    def range(self, counters):
        n = self.size
        if self.chance(0.9, 0.4):
            return str(n)
        options = [f"1, {n}", f"1, {n - 1}", f"{n - 1}, -1, -1", f"1, {n}, 2", f"{n - 1}, 0, -2"]
        for a in counters:
            options += [a, f"{a}, {n}", f"{a} + 1, {n}", f"{n} - {a}", f"{a}, -1, -1", f"{a}, {n}, 2"]
            options.append(f"max({a} - 1, 0), min({a} + 2, {n})")
        return self.rng.choice(options)

    def loop(self, counters, scalars):
        name = "ijk"[len(counters)]
        return [f"for {name} in range({self.range(counters)}):", *self.suite([*counters, name], scalars)]

    def statement(self, counters, scalars, may_branch):
        """Adds to `scalars` any that it defines."""
        lines = []
        if self.scalars and self.rng.random() < 0.12:
            scalars.append(f"t{len(scalars)}")
            lines.append(f"{scalars[-1]} = {self.value(counters, scalars[:-1])}")
        if self.rng.random() < (0.75, 0.25, 0)[len(counters) - 1]:
            lines += self.loop(counters, scalars)
        elif self.rich and self.rng.random() < 0.45:
            lines += self.rich_statement(counters, scalars)
        elif may_branch and self.chance(0.04, 0.2):
            lines += [f"if {self.test(counters)}:", *self.suite(counters, scalars, 1)]
            lines += ["else:", *self.suite(counters, scalars, 1)] if self.chance(0.5, 0.5) else []
        else:
            if scalars and self.rng.random() < 0.5:
                lines.append(f"{scalars[-1]} += {self.value(counters, [])}")
            sign = self.rng.choice(["=", "=", "=", "+=", "-="])
            lines.append(f"{self.element(counters)} {sign} {self.value(counters, scalars)}")
        return lines

    def rich_statement(self, counters, scalars):
        first, second, value = self.element(counters), self.element(counters), self.value(counters, scalars)
        match self.rng.choice(["if", "if", "swap", "chain", "call", "scan"]):
            case "scan":
                row = self.row(counters, self.rng.choice(list(self.ranks)))
                return [f"for s in range(1, {self.size}):", f"    {row}[s] = {row}[s - 1] + {first} % 3"]
            case "swap":
                target = scalars[-1] if scalars and self.rng.random() < 0.5 else second
                return [f"{first}, {target} = {target} % 11, {self.rng.choice([first, value])}"]
            case "chain":
                return [f"{first} = {second} = {value}"]
            case "call":
                row = self.row(counters, self.rng.choice(list(self.ranks)))
                return [f"order({row}, {self.rng.choice(counters)}, {self.rng.choice([0, *counters])})"]
        lines = [f"if {self.test(counters)}:", *self.suite(counters, scalars, self.rng.choice([1, 1, 2]))]
        if self.rng.random() < 0.25:
            lines += [f"elif {self.test(counters)}:", *self.suite(counters, scalars, 1)]
        return lines + (["else:", *self.suite(counters, scalars, 1)] if self.rng.random() < 0.5 else [])

    def local_array(self, counters):
        """Lines that make one, which the statements after them then use."""
        name, model = f"Z{len(self.ranks)}", self.rng.choice(list(self.ranks))
        row = self.row(counters, model) if counters else model
        self.ranks[name] = 1 if counters else self.ranks[model]
        if self.ranks[name] == 1 and self.rng.random() < 0.4:
            return [f"{name} = np.empty_like({row})", f"for z in range(len({name})):", f"    {name}[z] = {row}[z] * 2"]
        return [f"{name} = {self.rng.choice(['np.zeros_like({})', 'np.full_like({}, 3)', '{}.copy()']).format(row)}"]

    def suite(self, counters, scalars, statements=None):
        lines, scalars, outer = [], list(scalars), dict(self.ranks)
        if self.rich and not statements and self.rng.random() < 0.15:
            lines += self.local_array(counters)
        for _ in range(statements or self.rng.choice([1, 1, 1, 2, 2, 3])):
            lines += step(self.rng, self.statement, counters, scalars, not statements) or []
        self.ranks = outer
        return [f"    {line}" for line in lines]

    def source(self):
        length = self.size if self.tidy else 2 * self.size + 1
        arguments = [f"{name}: wb.float32[{', '.join([str(length)] * rank)}]" for name, rank in self.ranks.items()]
        nests = self.local_array([]) if self.rich and self.rng.random() < 0.3 else []
        for _ in range(self.rng.choice([1, 2, 2])):
            nests += step(self.rng, self.loop, [], []) or []
        if self.rich:  # the loops may have written local arrays alone
            nests.append(f"A[{', '.join('0' * self.ranks['A'])}] += {self.element(['1'])}")
        return HELPERS * self.rich + "\n    ".join([f"def f({', '.join(arguments)}):", *nests]) + "\n"


def random_source(rng, largest=7, scalars=True, gathers=False, rich=False):
    return Writer(rng, rng.randint(3, largest), scalars, gathers, rich).source()


def random_loops(rng):
    """A program, its inputs, and the outputs that Python gives."""
    function = define(random_source(rng, gathers=rng.random() < 0.15, rich=rng.random() < 0.3))
    program, numbers = wb.loops(function), np.random.default_rng(rng.getrandbits(32))
    arrays = [numbers.integers(0, 11, buffer.shape).astype("float32") for buffer in program.inputs]
    return program, arrays, run_in_python(function, program, arrays)
