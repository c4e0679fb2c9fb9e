"""The conditions that can be said as a loop's bounds, such as those of a triangle or a skew."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from workbench.ir.index import ZERO, Bound, Index, Var, constant
from workbench.ir.simplify import Facts, holds


@dataclass(frozen=True, slots=True)
class Range:
    """From the greatest of `starts` to below the least of `stops`, in which `absorbed` need no test."""

    starts: tuple[Index, ...]
    stops: tuple[Index, ...]
    absorbed: Facts


def _is_ragged_edge(bound: Bound) -> bool:
    """An uneven split's guard. It fails only in the last tile, and a constant number of iterations is worth more."""
    reach = 0
    for atom, coefficient in sorted(bound.index.terms, key=lambda term: term[1]):
        if coefficient <= reach:
            return False
        reach += coefficient * (atom.extent - 1) if isinstance(atom, Var) else 0
    return bound.low is None and len(bound.index.terms) > 1


def narrowed(var: Var, conditions: Iterable[Bound], unbounded: frozenset[Var] = frozenset()) -> Range:
    """The iterations of `var` at which `conditions` can hold. Those in `unbounded` may pass their extents."""
    starts, stops, absorbed = [], [], []
    for bound in conditions:
        factor = bound.index.coefficient(var)
        rest, low, high = bound.index - var.index * factor, bound.low, bound.high
        if not factor or var in rest.vars or _is_ragged_edge(bound):
            continue
        if factor < 0:
            factor, rest = -factor, rest * -1
            low, high = (None if end is None else 1 - end for end in (high, low))
        absorbed.append(bound)
        starts += [] if low is None else [(rest * -1 + (low + factor - 1)).digit(factor)]
        stops += [] if high is None else [(rest * -1 + (high + factor - 1)).digit(factor)]

    def is_within(index: Index, low: int | None, high: int | None) -> bool:
        return index.vars.isdisjoint(unbounded) and holds(Bound(index, low, high))

    if not any(is_within(start, 0, None) and not start.depth for start in starts):
        starts.insert(0, ZERO)
    if not any(is_within(stop, None, var.extent + 1) for stop in stops):
        stops.insert(0, constant(var.extent))
    return Range(tuple(starts), tuple(stops), tuple(absorbed))
