"""Makes indices fit for C and for reading: no division of a negative number, and invariant parts named once."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from workbench.ir.expr import Expr, Load, indices_in, map_indices
from workbench.ir.index import Atom, Digit, Index, Var
from workbench.ir.printer import format_index
from workbench.ir.simplify import interval
from workbench.lower.statements import (
    Body,
    For,
    If,
    Let,
    Statement,
    Store,
    VectorStore,
    loops,
    map_loads,
    reindexed,
    walk,
)


def _non_negative(index: Index) -> Index:
    """C rounds towards zero, so add whole periods to whatever is divided, and take them off the quotient."""
    parts = []
    for atom, coefficient in index.terms:
        part = atom.index
        if isinstance(atom, Digit):
            period = atom.step * (atom.count or 1)
            periods = max(-(interval(atom.of)[0] // period), 0)
            part = (_non_negative(atom.of) + periods * period).digit(atom.step, atom.count)
            part -= 0 if atom.count else periods
        parts.append((part, coefficient))
    return Index.combine(parts, index.const)


def _magnitude(index: Index) -> int:
    """A bound on every partial sum that is formed on the way to its value."""
    own = abs(index.const) + sum(abs(c) * max(1, *map(abs, interval(atom.index))) for atom, c in index.terms)
    return max([own, *(_magnitude(atom.of) for atom, _ in index.terms if isinstance(atom, Digit))])


def needs_64_bits(root: For) -> bool:
    expressions: list[Expr] = [loop.var.index + 1 for loop in loops(root)]
    for statement, _ in walk(root.body):
        if isinstance(statement, Store):
            expressions += (statement.target, statement.value)
        elif isinstance(statement, If):
            expressions.append(statement.condition)
    return any(_magnitude(_non_negative(index)) >= 2**31 for expr in expressions for index in indices_in(expr))


def _digit_name(digit: Digit) -> str:
    """The name of the loop that it stood for before a fuse, or else a description."""
    if var := digit.of.as_var:
        step = 1
        for name, extent in reversed(var.parts):
            if step == digit.step and extent == (digit.count or var.extent // step):
                return name
            step *= extent
    stem = format_index(digit.of).replace(" + ", "_plus").replace(" - ", "_minus")
    stem = stem if len(digit.of.terms) == 1 and len(stem) < 16 and stem.isidentifier() else "index"
    return stem + (f"_div{digit.step}" if digit.step > 1 else "") + (f"_mod{digit.count}" if digit.count else "")


@dataclass
class _Level:
    """A loop's body, and the names defined at its top."""

    unrolled: bool
    has_body: bool = True
    lets: dict[Index, Var] = field(default_factory=dict)


def name_indices(root: For) -> For:
    levels = [_Level(unrolled=False)]
    depths: dict[Var, int] = {}

    def depth_of(atom: Atom) -> int:
        return max(depths.get(var, 0) for var in atom.vars)

    def let(value: Index, name: str) -> Index:
        depth = max(depth_of(atom) for atom, _ in value.terms)
        var = levels[depth].lets.setdefault(value, Var(name, 2))
        depths[var] = depth
        return var.index

    def name_digits(index: Index) -> Index:
        parts = []
        for atom, coefficient in index.terms:
            part = atom.index
            if isinstance(atom, Digit):
                part = name_digits(atom.of).digit(atom.step, atom.count)
                # The digit of an unrolled counter folds to a constant, and a vector's lane has no body to hold a name.
                level = levels[depth_of(atom)]
                if not level.unrolled or (level.has_body and atom.of.size > 1):
                    part = let(part, _digit_name(atom))
            parts.append((part, coefficient))
        return Index.combine(parts, index.const)

    def name_start(load: Load) -> Load:
        (offset,) = load.indices
        for depth in range(max(len(levels) - 1, 1)):
            outer = Index(tuple(term for term in offset.terms if depth_of(term[0]) <= depth))
            if len(outer.terms) > 1 and not levels[depth].unrolled:
                start = let(outer, name := f"{load.buffer.name}_at")
                if start.as_var and start.as_var.name != name:
                    start.as_var.name = "offset"  # several buffers start there
                return Load(load.buffer, (offset - outer + start,))
        return load

    def tidy(index: Index) -> Index:
        return name_digits(_non_negative(index))

    def convert(statement: Statement) -> Statement:
        if isinstance(statement, If):
            arms = (tuple(map(convert, arm)) for arm in (statement.then, statement.otherwise))
            return If(map_indices(statement.condition, tidy), *arms)
        if isinstance(statement, Let):
            depths[statement.var] = len(levels) - 1
        if isinstance(statement, VectorStore):
            levels.append(_Level(unrolled=True, has_body=False))
            depths[statement.lane] = len(levels) - 1
            statement = map_loads(reindexed(statement, tidy), name_start)
            levels.pop()
        elif isinstance(statement, Store):
            statement = map_loads(reindexed(statement, tidy), name_start)
        elif isinstance(statement, For):
            if statement.var.extent == 1:
                return replace(statement, body=tuple(map(convert, statement.body)))
            levels.append(_Level(statement.kind in ("unrolled", "simd")))
            depths[statement.var] = len(levels) - 1
            return replace(statement, body=with_lets(statement.body))
        return statement

    def with_lets(body: Body) -> Body:
        converted = tuple(map(convert, body))
        given = tuple(statement for statement in converted if isinstance(statement, Let))
        named = (Let(var, value) for value, var in levels.pop().lets.items())
        return (*given, *named, *converted[len(given) :])

    return replace(root, body=with_lets(root.body))
