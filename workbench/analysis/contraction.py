"""Recognising a contraction: a reduction over two operands, which is a matmul once its axes are grouped."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

from workbench.ir.expr import (
    Const,
    Expr,
    Gather,
    Load,
    indices_in,
    loads,
    map_operands,
    rewrite_loads,
    simplify_expr,
    substitute,
    vars_in,
)
from workbench.ir.gathers import has_gathers
from workbench.ir.index import ZERO, Var
from workbench.ir.nodes import Block

Axes = tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class Contraction:
    """`out[batch, rows, columns] += left[batch, rows, k_axes] * right[batch, k_axes, columns]`, without unit axes.

    `rows`, `columns` and `k_axes` are the axes that make up a matmul's M, N and K.
    `columns` is the group in which the output's last axis lies, unless that is a batch axis.

    An operand that is read at indices from data is a key of `gathers`. It is then no real read, but one that moves with
    the same axes: `table[i, k]` stands for `table[ids[i], k]`.
    """

    left: Load
    right: Load
    batch: Axes
    rows: Axes
    columns: Axes
    k_axes: Axes
    gathers: Mapping[Load, Gather] = field(default_factory=dict)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The batch size, M, N and K."""
        return _size(self.batch), _size(self.rows), _size(self.columns), _size(self.k_axes)

    @property
    def is_plain(self) -> bool:
        """Whether the operands are two matrices already, so that a tile of the matmul reads a box of each."""
        indices = _simple(self.left).indices + _simple(self.right).indices
        return (
            self.left.buffer is not self.right.buffer
            and not self.gathers
            and len(self.rows) == len(self.columns) == len(self.k_axes) == 1
            and all(index.as_var or not index.terms for index in indices)
        )

    def is_k_major(self, operand: Load) -> bool:
        """Whether the operand is K-major: its neighbours in memory lie along K, and not along M or N."""
        moving = [index for index in _simple(operand).indices if index.terms]
        own = self.rows if operand is self.left else self.columns
        return bool(moving) and moving[-1].vars.isdisjoint(own)


def _size(axes: Axes) -> int:
    return prod(axis.extent for axis in axes)


def _simple(load: Load) -> Load:
    simple = simplify_expr(load)
    assert isinstance(simple, Load)
    return simple


def _stand_in(expr: Expr) -> Expr:
    if not isinstance(expr, Gather):
        return expr
    place = sum(dict.fromkeys(indices_in(expr.index)), ZERO)
    return _stand_in(substitute(expr.value, {expr.position: place}))


def _operands_in(expr: Expr, found: dict[Expr, Expr]) -> Expr:
    """`expr` with a stand-in for each gather. `found` gains each load and each gather, with what stands for it."""
    if isinstance(expr, Load | Gather):
        return found.setdefault(expr, _stand_in(expr))
    return map_operands(expr, lambda operand: _operands_in(operand, found))


def contraction_of(block: Block, with_gathers: bool = False) -> Contraction | None:
    """The block as a contraction, if it is one. Only `with_gathers` may an operand have an index from data.

    What is reduced may be any function of the two operands alone, such as a scaled product or a squared difference.
    """
    if not block.reducer or block.domain:
        return None
    value = block.value
    found: dict[Expr, Expr] = {}
    if has_gathers(value):
        value = _operands_in(value, found)
        is_faithful = all(isinstance(load, Load) and vars_in(load) == vars_in(real) for real, load in found.items())
        if not with_gathers or not is_faithful or len(found) != 2:
            return None
    reads = list(loads(value))
    operands = list(dict.fromkeys(load for load, _ in reads))
    if len(operands) != 2 or any(branches for _, branches in reads):
        return None
    without_loads = rewrite_loads(value, lambda load: Const(0, load.dtype))
    if vars_in(without_loads):
        return None
    left, right = operands
    target_axes = [index.as_var for index in block.target.indices]
    spatial = [axis for axis in target_axes if axis and axis.extent > 1]
    if spatial and spatial[-1] not in vars_in(right):
        left, right = right, left
    on_left, on_right = vars_in(left), vars_in(right)
    return Contraction(
        left,
        right,
        batch=tuple(axis for axis in spatial if axis in on_left and axis in on_right),
        rows=tuple(axis for axis in spatial if axis not in on_right),
        columns=tuple(axis for axis in spatial if axis in on_right and axis not in on_left),
        k_axes=tuple(axis for axis in block.reduce_axes if axis.extent > 1),
        gathers={load: real for real, load in found.items() if isinstance(load, Load) and isinstance(real, Gather)},
    )
