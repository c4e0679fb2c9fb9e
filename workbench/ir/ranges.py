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


def is_tail_guard(bound: Bound) -> bool:
    """An uneven split's guard. It fails only in the last tile, and a constant number of iterations is worth more.

    It is known by its shape: an upper bound on a mixed-radix sum, in which each stride outweighs all below it.
    """
    reach = 0
    for atom, coefficient in sorted(bound.index.terms, key=lambda term: term[1]):
        if coefficient <= reach:
            return False
        if isinstance(atom, Var):
            reach += coefficient * (atom.extent - 1)
    return bound.low is None and len(bound.index.terms) > 1


def narrowed(var: Var, conditions: Iterable[Bound], unbounded: frozenset[Var] = frozenset()) -> Range:
    """The iterations of `var` at which `conditions` can hold. Those in `unbounded` may pass their extents."""
    starts, stops, absorbed = [], [], []
    for bound in conditions:
        factor = bound.index.coefficient(var)
        rest = bound.index - var.index * factor
        if not factor or var in rest.vars or is_tail_guard(bound):
            continue
        absorbed.append(bound)
        if factor < 0:
            bound, factor, rest = bound.mirrored(), -factor, rest * -1
        # factor * var + rest >= end  is  var >= ceil((end - rest) / factor)
        if bound.low is not None:
            starts.append((rest * -1 + (bound.low + factor - 1)).digit(factor))
        if bound.high is not None:
            stops.append((rest * -1 + (bound.high + factor - 1)).digit(factor))

    def is_within(index: Index, low: int | None, high: int | None) -> bool:
        return index.vars.isdisjoint(unbounded) and holds(Bound(index, low, high))

    # The loop's own ends stay, unless another end is proved to be at least as tight.
    if not any(is_within(start, 0, None) and not start.depth for start in starts):
        starts.insert(0, ZERO)
    if not any(is_within(stop, None, var.extent + 1) for stop in stops):
        stops.insert(0, constant(var.extent))
    return Range(tuple(starts), tuple(stops), tuple(absorbed))
