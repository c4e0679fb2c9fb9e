"""What a derivation is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial, reduce

from workbench.analysis.solve import unmatched
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import (
    Binary,
    Branches,
    Const,
    Expr,
    Load,
    Select,
    Unary,
    conjunction,
    implied_bounds,
    loads,
    operands,
    rewrite_loads,
    vars_in,
    walk,
)
from workbench.ir.index import Bound, Var
from workbench.ir.printer import format_expr
from workbench.ir.simplify import Facts


@dataclass(frozen=True, slots=True)
class Reading:
    """The value of a reduction over `count` of its terms."""

    value: Expr
    count: Expr


@dataclass(frozen=True, slots=True)
class Statistic:
    """An earlier reduction of `term`, which the program reads as `final`.

    A tile's terms use `during` in its place. A correction takes sums that were made with `start` to those of `end`.
    """

    reducer: str
    term: Expr
    final: Reading
    during: Reading
    start: Reading
    end: Reading

    def read_as(self, expr: Expr, value: Expr) -> Expr:
        """`expr` with `value` in place of the finished reduction."""
        return rewrite_loads(expr, lambda load: value if load == self.final.value else load)


@dataclass(frozen=True, slots=True)
class Setting:
    """A sum over the axes `terms`, wherever `inside` holds, in a loop that has not yet finished the `late` buffers.

    `expand` writes out the elementwise stages that an expression reads. With `norms_wait`, a norm is like any factor.
    A sum that `is_widened` is one of float32 numbers, kept in float64.
    """

    terms: frozenset[Var]
    inside: Facts
    late: frozenset[Buffer]
    statistics: Mapping[Load, Statistic]
    expand: Callable[[Expr], Expr]
    norms_wait: bool = False
    is_widened: bool = False

    def varies(self, expr: Expr) -> bool:
        """Whether it differs from term to term."""
        return not self.terms.isdisjoint(vars_in(expr))

    def late_loads(self, expr: Expr) -> list[Load]:
        return list(dict.fromkeys(load for load, _ in loads(expr) if load.buffer in self.late))

    def is_late(self, expr: Expr) -> bool:
        return any(isinstance(node, Load) and node.buffer in self.late for node in walk(expr))

    def statistic_in(self, expr: Expr) -> Statistic | None:
        """The running reduction that `expr` depends on, if it needs nothing else that is late."""
        late = self.late_loads(self.expand(expr))
        return self.statistics.get(late[0]) if len(late) == 1 else None

    def references(self, expr: Expr, branches: Branches = ()) -> Iterator[tuple[Expr, Branches]]:
        """The largest late parts that are the same in every term, each with the conditions that lead to it."""
        if not self.is_late(expr):
            return
        if not self.varies(expr):
            yield expr, branches
        elif isinstance(expr, Select):
            yield from self.references(expr.condition, branches)
            yield from self.references(expr.then, (*branches, (expr.condition, True)))
            yield from self.references(expr.otherwise, (*branches, (expr.condition, False)))
        else:
            for operand in operands(expr):
                yield from self.references(operand, branches)

    def refusal(self, expr: Expr, why: str, hint: str = "") -> ScheduleError:
        needs = " and ".join(dict.fromkeys(load.buffer.name for load in self.late_loads(expr)))
        return ScheduleError(
            f"There is no correction for `{format_expr(expr):.200}` as {needs} changes: {why}.", hint=hint
        )


@dataclass(slots=True)
class Sum:
    """A running sum of `term`, for which `total` stands. When the statistics move on, it becomes `carried`.

    `idle` is the term where the value under a running maximum is -inf or NaN, if that is known without the maximum.
    """

    role: str
    total: Load
    term: Expr
    carried: Expr
    idle: Expr | None = None


class Sums:
    """The running sums that stand for one reduction."""

    def __init__(self, setting: Setting, dtype: str) -> None:
        self.setting = setting
        self.dtype = dtype
        self.all: list[Sum] = []

    def add(self, role: str, term: Expr, idle: Expr | None = None) -> Sum:
        """A new sum, which needs no correction until it is given one."""
        total = Load(Buffer(role, (), self.dtype), ())
        self.all.append(Sum(role, total, term, total, idle))
        return self.all[-1]

    def plain(self, role: str, term: Expr) -> Sum:
        """The sum of a term that needs nothing late."""
        known = [other for other in self.all if other.term == term]
        return known[0] if known else self.add(role, term, idle=term)

    def where_used(self, uses: list[Branches], value: Expr, otherwise: Expr) -> Expr:
        """`value` in the rows where some term takes one of the ways `uses`.

        A row in which a mask leaves no such term never meets the late value, be that NaN or an infinity.
        """
        conditions = [condition_of(branches) for branches in dict.fromkeys(uses)]
        if any(self._in_every_row(condition) for condition in conditions):
            return value
        zero, one = Const(0.0, self.dtype), Const(1.0, self.dtype)
        term = Select(reduce(partial(Binary, "or"), conditions), one, zero)
        return Select(Binary("<", zero, self.plain("count", term).total), value, otherwise)

    def _in_every_row(self, condition: Expr) -> bool:
        if not _is_conjunction(condition):
            return False
        bounds = implied_bounds(condition)
        rows = sorted(vars_in(condition) - self.setting.terms, key=lambda var: var.order)
        return not bounds or unmatched((), bounds + self.setting.inside, rows) is None


def condition_of(branches: Branches) -> Expr:
    return conjunction(tuple(condition if truth else Unary("not", condition) for condition, truth in branches))


def _is_conjunction(condition: Expr, truth: bool = True) -> bool:
    """Whether `implied_bounds` says all that the condition does."""
    match condition:
        case Const(value):
            return bool(value) == truth
        case Bound():
            return truth or len(condition.negations()) == 1
        case Unary("not", value):
            return _is_conjunction(value, not truth)
        case Binary(operator, left, right) if operator == ("and" if truth else "or"):
            return _is_conjunction(left, truth) and _is_conjunction(right, truth)
    return False
