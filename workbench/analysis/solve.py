"""Exact answers to "is there a point that satisfies all of these?"."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

from workbench.analysis.digits import Flattening
from workbench.ir.index import Bound, Index, Var
from workbench.ir.simplify import Facts, interval

if TYPE_CHECKING:
    from workbench.analysis import isl

Point = dict[Var, int]


def solve(bounds: Facts, least_in: Sequence[Var] = ()) -> Point | None:
    """Values of the variables that satisfy every bound, or None. They are the smallest in the order `least_in`.

    None is a proof. isl gets the same question in linear form: the bounds, the definitions of their digits, and each
    variable's range. A variable of extent 1 is 0, and gets no column.
    """
    if any(_impossible(bound) for bound in bounds):
        return None
    from workbench.analysis import isl  # loading it takes 150 ms, and most schedules never need it

    leading = list(dict.fromkeys(var for var in least_in if var.extent > 1))
    system, columns = _system(bounds, leading)
    values = isl.find_point(system, least=len(leading))
    if values is None:
        return None
    point = dict.fromkeys(least_in, 0)
    for bound in bounds:
        point |= dict.fromkeys(bound.vars, 0)
    point |= {var: values[column - 1] for var, column in columns.items()}
    assert all(bound.evaluate(point) for bound in bounds), "a witness must satisfy the conditions as first stated"
    return point


def _system(bounds: Facts, leading: Sequence[Var]) -> tuple[isl.System, dict[Var, int]]:
    """The bounds in linear form, and the column of each variable. The `leading` ones come first."""
    from workbench.analysis import isl

    flat = Flattening((bound.index for bound in bounds), bounds)
    columns = {var: column for column, var in enumerate(leading, 1)}

    def row(index: Index) -> isl.Row:
        coefficients = {0: index.const}
        for var, coefficient in index.terms:
            if isinstance(var, Var) and var.extent > 1:
                column = columns.setdefault(var, len(columns) + 1)
                coefficients[column] = coefficient
        return coefficients

    zero = [row(definition) for definition in flat.definitions]
    non_negative: list[isl.Row] = []
    for bound in bounds:
        margins = Bound(flat.linear(bound.index), bound.low, bound.high).margins()
        if bound.is_equality:
            zero.append(row(margins[0]))
        else:
            non_negative += map(row, margins)
    for var, column in columns.items():
        non_negative += [{column: 1}, {0: var.extent - 1, column: -1}]  # 0 <= var < extent
    return isl.System(zero, non_negative, len(columns)), columns


def unmatched(given: Facts, wanted: Facts, common: Sequence[Var]) -> Point | None:
    """Values of the `common` variables with which `given` has a solution and `wanted` has none. None is a proof."""
    from workbench.analysis import isl

    leading = [var for var in common if var.extent > 1]
    (inner, _), (outer, _) = _system(given, leading), _system(wanted, leading)
    values = isl.point_outside(inner, outer, len(leading))
    return None if values is None else dict.fromkeys(common, 0) | dict(zip(leading, values, strict=True))


def greatest(index: Index, facts: Facts) -> int:
    """The true maximum of `index` where `facts` hold, which `interval` may overstate."""
    low, high = interval(index, facts)
    trial = high  # which is usually right
    # A bisection. No value is above `high`, and some value reaches `low`.
    while low < high:
        point = solve((*facts, Bound(index, trial, None)))
        if point is None:
            high = trial - 1
        else:
            low = index.evaluate(point)
        trial = (low + high + 1) // 2
    return high


def maximizer(facts: Facts, variables: Iterable[Var]) -> Callable[[Index], int]:
    """`greatest`, for many linear forms of `variables` under the same facts, which must have a solution."""
    from workbench.analysis import isl

    system, columns = _system(facts, list(dict.fromkeys(var for var in variables if var.extent > 1)))
    of_row = isl.maximizer(system)

    def of_index(index: Index) -> int:
        return of_row({0: index.const} | {column: index.coefficient(var) for var, column in columns.items()})

    return of_index


def _impossible(bound: Bound) -> bool:
    least, most = interval(bound.index)
    return (bound.low is not None and most < bound.low) or (bound.high is not None and least >= bound.high)


def counterexample(claims: Iterable[Bound], facts: Facts, least_in: Sequence[Var] = ()) -> Point | None:
    """A point where `facts` hold and one of `claims` does not, or None."""
    for claim in claims:
        least, most = interval(claim.index, facts)
        if (claim.low is None or claim.low <= least) and (claim.high is None or most < claim.high):
            continue  # the interval holds every value, so it proves the claim
        for failure in claim.negations():
            point = solve((*facts, failure), least_in)
            if point is not None:
                return point
    return None
