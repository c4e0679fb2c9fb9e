"""Typed scalar expressions. The operands of an operator have one type; conversions are explicit casts."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import identity
from workbench.ir.index import Bound, Index, Position, Var
from workbench.ir.simplify import NEVER, Facts, simplify, simplify_bound

COMPARISONS = ("<", "<=", "==", "!=")
REAL_FUNCTIONS = ("exp", "log", "sqrt", "tanh", "erf", "sin", "cos", "rsqrt", "sigmoid")
ROUNDINGS = ("floor", "round")  # to a whole float; a tie goes to the even side
SHIFTS = ("<<", ">>")
BIT_OPERATORS = ("&", "|", "^", *SHIFTS)
SORT_KEY = "sort_key"  # of a float32: an int32 in the same order, with NaN least and -0 as 0
UNARY_OPERATORS = ("-", "not", "~", "abs", SORT_KEY, *REAL_FUNCTIONS, *ROUNDINGS)
BINARY_OPERATORS = ("+", "-", "*", "/", "//", "%", "**", "max", "min", "and", "or", *COMPARISONS, *BIT_OPERATORS)
COMBINERS = {"sum": "+", "max": "max", "min": "min"}


@dataclass(frozen=True, slots=True)
class Const:
    """`value` is exactly representable in `dtype`."""

    value: int | float
    dtype: str


@dataclass(frozen=True, slots=True)
class Load:
    """The element of `buffer` at `indices`."""

    buffer: Buffer
    indices: tuple[Index, ...]

    @property
    def dtype(self) -> str:
        return self.buffer.dtype


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    """Constants known at compile time, in row-major order."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    values: tuple[int | float, ...]


@dataclass(frozen=True, slots=True)
class Lookup:
    """The entry of `table` at `indices`."""

    table: Table
    indices: tuple[Index, ...]

    @property
    def dtype(self) -> str:
        return self.table.dtype


@dataclass(frozen=True, slots=True)
class Cast:
    value: Expr
    dtype: str


@dataclass(frozen=True, slots=True)
class Unary:
    operator: str
    value: Expr

    @property
    def dtype(self) -> str:
        return "int32" if self.operator == SORT_KEY else self.value.dtype


@dataclass(frozen=True, slots=True)
class Binary:
    """Means what NumPy means: `//` and `%` round down and give 0 for an integer divisor of 0; `max` keeps NaN.

    A shift by a negative count, or by the type's width or more, shifts every bit out. An integer to a negative power
    is rounded towards zero, and is 0 for a base of 0.
    """

    operator: str
    left: Expr
    right: Expr

    @property
    def dtype(self) -> str:
        return "bool" if self.operator in COMPARISONS else self.right.dtype


@dataclass(frozen=True, slots=True)
class Select:
    """Evaluates only the arm that is taken."""

    condition: Expr
    then: Expr
    otherwise: Expr

    @property
    def dtype(self) -> str:
        return self.then.dtype


@dataclass(frozen=True, slots=True)
class Gather:
    """`value`, in whose indices `position` is the integer `index`. It is an error if that is past the position's range.

        table[ids[i], j]   is   Gather(p, ids[i], table[p, j])

    A read that uses the position means nothing outside its gather, so no rewrite may take it out.
    """

    position: Position
    index: Expr
    value: Expr

    @property
    def dtype(self) -> str:
        return self.value.dtype


Expr = Const | Index | Bound | Load | Lookup | Cast | Unary | Binary | Select | Gather
TRUE, FALSE = Const(True, "bool"), Const(False, "bool")


def identity_of(reducer: str, dtype: str) -> Const:
    return Const(identity(reducer, dtype), dtype)


def operands(expr: Expr) -> tuple[Expr, ...]:
    match expr:
        case Cast(value) | Unary(_, value):
            return (value,)
        case Binary(_, left, right) | Gather(_, left, right):
            return left, right
        case Select(condition, then, otherwise):
            return condition, then, otherwise
    return ()


def walk(expr: Expr) -> Iterator[Expr]:
    """Every sub-expression, parents first, left to right."""
    stack = [expr]
    while stack:
        expr = stack.pop()
        yield expr
        stack += reversed(operands(expr))


def map_operands(expr: Expr, change: Callable[[Expr], Expr]) -> Expr:
    """The same operation on changed operands. A leaf is returned as it is."""
    match expr:
        case Cast(value, dtype):
            return Cast(change(value), dtype)
        case Unary(operator, value):
            return Unary(operator, change(value))
        case Binary(operator, left, right):
            return Binary(operator, change(left), change(right))
        case Select(condition, then, otherwise):
            return Select(change(condition), change(then), change(otherwise))
        case Gather(position, index, value):
            return Gather(position, change(index), change(value))
    return expr


def factors_of(expr: Expr) -> list[Expr]:
    """The factors of a product, left to right. Anything else is its own one factor."""
    if isinstance(expr, Binary) and expr.operator == "*":
        return factors_of(expr.left) + factors_of(expr.right)
    return [expr]


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to every sub-expression, leaves first."""

    def visit(node: Expr) -> Expr:
        return rule(map_operands(node, visit))

    return visit(expr)


def rewrite_loads(expr: Expr, rule: Callable[[Load], Expr]) -> Expr:
    return rewrite(expr, lambda node: rule(node) if isinstance(node, Load) else node)


def map_indices(expr: Expr, change: Callable[[Index], Index]) -> Expr:
    def rule(node: Expr) -> Expr:
        match node:
            case Index():
                return change(node)
            case Bound(index, low, high):
                return Bound(change(index), low, high)
            case Load(buffer, indices):
                return Load(buffer, tuple(map(change, indices)))
            case Lookup(table, indices):
                return Lookup(table, tuple(map(change, indices)))
        return node

    return rewrite(expr, rule)


def substitute(expr: Expr, values: Mapping[Var, Index]) -> Expr:
    return map_indices(expr, lambda index: index.substitute(values))


def indices_in(expr: Expr) -> Iterator[Index]:
    for node in walk(expr):
        if isinstance(node, Index):
            yield node
        elif isinstance(node, Bound):
            yield node.index
        elif isinstance(node, Load | Lookup):
            yield from node.indices


def vars_in(expr: Expr) -> frozenset[Var]:
    """The variables that it takes from outside, which the positions of its own gathers are not."""
    found = frozenset().union(*(index.vars for index in indices_in(expr)))
    if any(type(var) is Position for var in found):
        return found.difference(node.position for node in walk(expr) if isinstance(node, Gather))
    return found


def is_gathered(read: Load | Lookup) -> bool:
    """Whether an index of it comes from data."""
    return any(isinstance(var, Position) for index in read.indices for var in index.vars)


def conjunction(conditions: tuple[Expr, ...]) -> Expr:
    return reduce(partial(Binary, "and"), conditions) if conditions else TRUE


def implied_bounds(condition: Expr, truth: bool = True) -> Facts:
    """Conditions on indices that are certain when `condition` has the value `truth`."""
    match condition:
        case Bound() if truth:
            return (condition,)
        case Bound():
            # A bound with two sides fails in one way or the other, which is no conjunction.
            failures = condition.negations()
            return tuple(failures) if len(failures) == 1 else ()
        case Unary("not", value):
            return implied_bounds(value, not truth)
        case Binary("and", left, right) if truth:
            return implied_bounds(left) + implied_bounds(right)
        case Binary("or", left, right) if not truth:
            return implied_bounds(left, False) + implied_bounds(right, False)
    return ()


Branches = tuple[tuple[Expr, bool], ...]


def reads(expr: Expr, branches: Branches = ()) -> Iterator[tuple[Load | Lookup, Branches]]:
    """Every read in order of appearance, with the conditions that lead to it and the value that each must have."""
    if isinstance(expr, Load | Lookup):
        yield expr, branches
    elif isinstance(expr, Select):
        yield from reads(expr.condition, branches)
        yield from reads(expr.then, (*branches, (expr.condition, True)))
        yield from reads(expr.otherwise, (*branches, (expr.condition, False)))
    else:
        for operand in operands(expr):
            yield from reads(operand, branches)


def loads(expr: Expr) -> Iterator[tuple[Load, Branches]]:
    """The `reads` of buffers."""
    return ((read, branches) for read, branches in reads(expr) if isinstance(read, Load))


def rewrite_guarded_loads(expr: Expr, rule: Callable[[Load, Facts], Expr], facts: Facts) -> Expr:
    """Apply `rule` to every load, with `facts` and what the conditions on the way to it add."""
    match expr:
        case Load():
            return rule(expr, facts)
        case Select(condition, then, otherwise):
            return Select(
                rewrite_guarded_loads(condition, rule, facts),
                rewrite_guarded_loads(then, rule, facts + implied_bounds(condition)),
                rewrite_guarded_loads(otherwise, rule, facts + implied_bounds(condition, False)),
            )
    return map_operands(expr, lambda operand: rewrite_guarded_loads(operand, rule, facts))


def simplify_expr(expr: Expr, facts: Facts = ()) -> Expr:
    """Simplify indices, and fold the conditions and table entries that they decide. Values are untouched."""

    def rule(node: Expr) -> Expr:
        match node:
            case Index():
                return simplify(node, facts)
            case Bound():
                simple = simplify_bound(node, facts)
                if simple is None:
                    return TRUE
                return FALSE if simple == NEVER else simple
            case Load(buffer, indices):
                return Load(buffer, tuple(simplify(index, facts) for index in indices))
            case Lookup(table, indices):
                place = tuple(simplify(index, facts) for index in indices)
                entry = table_entry(table, place)
                return Lookup(table, place) if entry is None else Const(entry, table.dtype)
            case Unary("not", Const(value)):
                return FALSE if value else TRUE
            case Binary("and", Const() as known, other) | Binary("and", other, Const() as known):
                return other if known.value else known
            case Binary("or", Const() as known, other) | Binary("or", other, Const() as known):
                return known if known.value else other
            case Select(Const(value), then, otherwise):
                return then if value else otherwise
        return node

    return rewrite(expr, rule)


def table_entry(table: Table, indices: Iterable[Index]) -> int | float | None:
    """The entry at `indices`, if they are constants inside the table."""
    position = 0
    for index, extent in zip(indices, table.shape, strict=True):
        if index.terms or not 0 <= index.const < extent:
            return None
        position = position * extent + index.const
    return table.values[position]
