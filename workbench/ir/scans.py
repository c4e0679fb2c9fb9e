"""Scans: blocks in which each element along one axis is the element before it, combined with a term.

Y[j] = (Y[j - 1] if j >= 1 else start) + X[j]
"""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.expr import COMBINERS, Binary, Expr, Load, Select, loads, substitute, vars_in
from workbench.ir.index import ZERO, Bound, Var
from workbench.ir.nodes import Block

_REDUCERS = {operator: reducer for reducer, operator in COMBINERS.items()}


@dataclass(frozen=True, slots=True)
class Scan:
    """Along `axis`, `target` is `start` reduced with every `term` so far. `reducer` is "sum", "max" or "min"."""

    target: Load
    axis: Var
    reducer: str
    start: Expr
    term: Expr

    @property
    def value(self) -> Expr:
        so_far = Select(_is_not_first(self.axis), _previous(self.target, self.axis), self.start)
        return Binary(COMBINERS[self.reducer], so_far, self.term)


def _is_not_first(axis: Var) -> Bound:
    return Bound(axis.index, 1, None)


def _previous(target: Load, axis: Var) -> Expr:
    return substitute(target, {axis: axis.index - 1})


def scan_of(block: Block) -> Scan | None:
    """The block as a scan, if it is one. In plain loops that is also `Y[j] = Y[j - 1] + X[j]` from `j = 1`."""
    value = block.value
    if block.reducer or block.buffer not in block.inputs:
        return None
    if not isinstance(value, Binary) or value.operator not in _REDUCERS:
        return None
    for so_far, term in ((value.left, value.right), (value.right, value.left)):
        # The term may read the element that it goes into, as in `A[j] += A[j - 1]`, which nothing has changed yet.
        if any(load.buffer is block.buffer and load != block.target for load, _ in loads(term)):
            continue
        for axis in block.spatial_axes:
            start = _start(so_far, block.target, axis)
            if start is not None:
                return Scan(block.target, axis, _REDUCERS[value.operator], start, term)
    return None


def _start(so_far: Expr, target: Load, axis: Var) -> Expr | None:
    if axis not in vars_in(target):
        return None
    previous = _previous(target, axis)
    if so_far == previous:
        return substitute(previous, {axis: ZERO})
    if isinstance(so_far, Select) and so_far.condition == _is_not_first(axis) and so_far.then == previous:
        return substitute(so_far.otherwise, {axis: ZERO})
    return None
