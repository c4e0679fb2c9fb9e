"""Makes indices fit for C and for reading: no division of a negative number, and invariant parts named once.

for k: ... A[ij // 8 * 64 + bx * 512 + k]   ->   i = ij // 8
                                                 A_at = bx * 512 + i * 64
                                                 for k: ... A[A_at + k]
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from workbench.integers import ceil_div
from workbench.ir.expr import Load, map_indices
from workbench.ir.index import Atom, Digit, Index, Position, Var
from workbench.ir.printer import format_index
from workbench.ir.simplify import interval
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import addressed, aligned_copies, c_division, flat, guards_hoisted
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    If,
    Let,
    Statement,
    Store,
    VectorStore,
    indices_of,
    map_loads,
    reindexed,
    walk,
)

_LONGEST_STEM = 15


# A name hides what is known of its value, such as its alignment, so this is the last pass that may look at an index.
@launch_pass(requires=[flat, addressed, guards_hoisted], provides=[c_division], destroys=[aligned_copies])
def name_indices(function: Function, state: State) -> Function:
    """Names the invariant parts of indices, makes dividends non-negative, and chooses 32 or 64 bits."""
    root = function.root
    named = replace(root, body=_Namer().body(root.body, _Level(unrolled=False)))
    return replace(function, root=named, wide_indices=_needs_64_bits(root))


def _non_negative(index: Index) -> Index:
    """C rounds towards zero, so add whole periods to whatever is divided, and take them off the quotient.

    (x + n * step) // step == x // step + n, and with n a multiple of `count`, the remainder is the same.
    """
    parts = []
    for atom, coefficient in index.terms:
        part = atom.index
        if isinstance(atom, Digit):
            period = atom.step * (atom.count or 1)
            least, _ = interval(atom.of)
            periods = max(ceil_div(-least, period), 0)
            dividend = _non_negative(atom.of) + periods * period
            part = dividend.digit(atom.step, atom.count)
            if not atom.count:
                part -= periods
        parts.append((part, coefficient))
    return Index.combine(parts, index.const)


def _magnitude(index: Index) -> int:
    """A bound on every partial sum that is formed on the way to its value."""
    total = abs(index.const)
    in_dividends = 0
    for atom, coefficient in index.terms:
        low, high = interval(atom.index)
        total += abs(coefficient) * max(1, abs(low), abs(high))
        if isinstance(atom, Digit):
            in_dividends = max(in_dividends, _magnitude(atom.of))
    return max(total, in_dividends)


def _needs_64_bits(root: For) -> bool:
    indices: set[Index] = set()
    for statement, _ in walk(root.body):
        indices.update(indices_of(statement))
        if isinstance(statement, For):
            indices.add(statement.var.index + 1)  # a counter reaches its extent
    return any(_magnitude(_non_negative(index)) >= 2**31 for index in indices)


def _digit_name(digit: Digit) -> str:
    """The name of the loop that it stood for before a fuse, or else a description."""
    fused = digit.of.as_var
    if fused:
        step = 1
        for name, extent in reversed(fused.parts):
            if step == digit.step and extent == (digit.count or fused.extent // step):
                return name
            step *= extent

    name = format_index(digit.of).replace(" + ", "_plus").replace(" - ", "_minus")
    if len(digit.of.terms) != 1 or len(name) > _LONGEST_STEM or not name.isidentifier():
        name = "index"
    if digit.step > 1:
        name += f"_div{digit.step}"
    if digit.count:
        name += f"_mod{digit.count}"
    return name


@dataclass
class _Level:
    """A loop's body, and the names defined at its top."""

    unrolled: bool
    has_body: bool = True
    lets: dict[Index, Var] = field(default_factory=dict)


class _Namer:
    """Defines each name in the outermost loop where all of its variables are known."""

    def __init__(self) -> None:
        self._levels: list[_Level] = []
        self._depths: dict[Var, int] = {}

    def body(self, body: Body, level: _Level, counter: Var | None = None) -> Body:
        """`body` with its indices named, after the definitions that belong to its `level`."""
        if counter:
            self._depths[counter] = len(self._levels)
        self._levels.append(level)
        converted = self._statements(body)
        self._levels.pop()
        given = [statement for statement in converted if isinstance(statement, Let)]  # these stay at the very top
        named = [Let(var, value) for value, var in level.lets.items()]
        return (*given, *named, *converted[len(given) :])

    def _statements(self, body: Body) -> Body:
        return tuple(map(self._statement, body))

    def _statement(self, statement: Statement) -> Statement:
        match statement:
            case If(condition, then, otherwise):
                return If(map_indices(condition, self._tidy), self._statements(then), self._statements(otherwise))
            case Let(var):
                self._depths[var] = len(self._levels) - 1
            case VectorStore():
                self._depths[statement.lane] = len(self._levels)
                self._levels.append(_Level(unrolled=True, has_body=False))
                statement = self._store(statement)
                self._levels.pop()
            case Store():
                return self._store(statement)
            case For() if statement.var.extent == 1:
                return replace(statement, body=self._statements(statement.body))
            case For():
                level = _Level(unrolled=statement.kind in ("unrolled", "simd"))
                return replace(statement, body=self.body(statement.body, level, statement.var))
        return statement

    def _store(self, store: Store) -> Store:
        return map_loads(reindexed(store, self._tidy), self._name_start)

    def _tidy(self, index: Index) -> Index:
        return self._name_digits(_non_negative(index))

    def _depth(self, atom: Atom) -> int:
        if any(isinstance(var, Position) for var in atom.vars):  # it is known only inside its expression
            return len(self._levels)
        return max(self._depths.get(var, 0) for var in atom.vars)

    def _let(self, value: Index, name: str) -> Var:
        depth = max(self._depth(atom) for atom, _ in value.terms)
        # The extent means nothing, except that a variable of extent 1 would be taken for 0.
        var = self._levels[depth].lets.setdefault(value, Var(name, 2))
        self._depths[var] = depth
        return var

    def _name_digits(self, index: Index) -> Index:
        parts = []
        for atom, coefficient in index.terms:
            part = atom.index
            if isinstance(atom, Digit) and self._depth(atom) < len(self._levels):
                part = self._name_digits(atom.of).digit(atom.step, atom.count)
                # The digit of an unrolled counter folds to a constant, and a vector's lane has no body to hold a name.
                level = self._levels[self._depth(atom)]
                if not level.unrolled or (level.has_body and atom.of.size > 1):
                    part = self._let(part, _digit_name(atom)).index
            parts.append((part, coefficient))
        return Index.combine(parts, index.const)

    def _name_start(self, load: Load) -> Load:
        """Names the outermost sum of several terms in the offset."""
        (offset,) = load.indices
        outer_levels = self._levels[:-1] or self._levels
        for depth, level in enumerate(outer_levels):
            outer = Index(tuple((atom, stride) for atom, stride in offset.terms if self._depth(atom) <= depth))
            if len(outer.terms) > 1 and not level.unrolled:
                name = f"{load.buffer.name}_at"
                start = self._let(outer, name)
                if start.name != name:
                    start.name = "offset"  # several buffers start there
                return Load(load.buffer, (offset - outer + start.index,))
        return load
