"""Windows: the sums of a reduction's spatial and reduction axes, such as `h + r`, at which it reads an operand."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd

from workbench.ir.expr import Expr, map_indices
from workbench.ir.index import Digit, Index, Position, Var
from workbench.ir.nodes import Block
from workbench.ir.simplify import interval


@dataclass(frozen=True, slots=True)
class OverWindows:
    """`expr` has a new axis in place of each window. `positions` gives those in terms of the block's axes."""

    expr: Expr
    positions: dict[Var, Index]


def over_windows(expr: Expr, block: Block) -> OverWindows:
    """X[h + r - 1] if h + r >= 1 else 0   ->   X[y - 1] if y >= 1 else 0,  where y is h + r"""
    axes: dict[Index, Var] = {}

    def is_window(index: Index) -> bool:
        if any(isinstance(var, Position) for var in index.vars):
            return False
        return not index.vars.isdisjoint(block.spatial_axes) and not index.vars.isdisjoint(block.reduce_axes)

    def axis_for(window: Index) -> Index:
        """Windows that are multiples of each other share an axis."""
        unit = gcd(*(coefficient for _, coefficient in window.terms))
        if window.terms[0][1] < 0:
            unit = -unit
        reduced = Index(tuple((atom, coefficient // unit) for atom, coefficient in window.terms))
        low, high = interval(reduced)
        name = next(axis.name for axis in reversed(block.spatial_axes) if axis in window.vars)
        axis = axes.setdefault(reduced - low, Var(f"{name}_window", high - low + 1))
        return (axis.index + low) * unit

    def rewritten(index: Index) -> Index:
        digits = []
        others = []
        for atom, coefficient in index.terms:
            if isinstance(atom, Digit) and is_window(atom.of):
                digits.append((rewritten(atom.of).digit(atom.step, atom.count), coefficient))
            else:
                others.append((atom, coefficient))
        rest = Index(tuple(others))
        return Index.combine(digits, index.const) + (axis_for(rest) if is_window(rest) else rest)

    return OverWindows(map_indices(expr, rewritten), {axis: position for position, axis in axes.items()})
