"""Padding a block until its tiles are whole, so that no loop has a tail.

More points along a spatial axis only compute elements that are cut off again. More points along a reduction axis
add to real elements, so they must be proved to add 0.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from math import isfinite, prod

from workbench.errors import ScheduleError
from workbench.integers import round_up
from workbench.ir.buffer import Buffer
from workbench.ir.expr import (
    Binary,
    Cast,
    Const,
    Expr,
    Load,
    Select,
    conjunction,
    identity_of,
    loads,
    rewrite_loads,
    substitute,
    vars_in,
)
from workbench.ir.gathers import gathers
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.limits import MAX_EXTENT
from workbench.ir.names import Names
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, IntsArg, Outcome, primitive
from workbench.primitives.moving import require_renestable
from workbench.primitives.naming import block_names
from workbench.primitives.nests import renested
from workbench.primitives.remedies import Call, works


@primitive
def pad_einsum(program: Program, block: BlockArg, padding: IntsArg) -> Outcome:
    """Round each axis of a block up to a multiple of its entry in `padding`, so that tiles of that size are whole.

    C[i, j] += A[i, k] * B[k, j]   ->   C_pad[i, j] += A_pad[i, k] * B_pad[k, j]

    A block `X_pad` fills each input X up with zeros, and another cuts the result back. Inline them into a fetch and
    a write-back, and nothing padded is stored. Each index of a padded axis must be that axis alone, as after
    `to_matmul`. The block gets fresh loops.
    """
    old = block.block
    axes = tuple(old.bindings)
    if len(padding) != len(axes) or not all(1 <= unit <= MAX_EXTENT for unit in padding):
        listed = ", ".join(axis.name for axis in axes)
        raise ScheduleError(
            f"The padding needs a positive number for each axis of {old.name} ({listed}), not {padding}."
        )
    longer = {}
    for axis, unit in zip(axes, padding, strict=True):
        if axis.extent % unit:
            longer[axis] = Var(axis.name, round_up(axis.extent, unit))
    if not longer:
        return Outcome(program)
    _require_paddable(program, old, longer)
    require_renestable(program, block, "padded")
    names = block_names(program)

    fills = []
    filled = {}
    for load in dict.fromkeys(load for load, _ in loads(old.value)):
        if not vars_in(load).isdisjoint(longer):
            fill = _fill(load, _padded_buffer(load, longer, names), longer)
            fills.append(fill)
            filled[load] = Load(fill.buffer, load.indices)

    target = old.target
    cuts = []
    if not vars_in(target).isdisjoint(longer):
        target = Load(_padded_buffer(target, longer, names), target.indices)
        own = _axes_like(target, old.buffer.shape)
        element = tuple(axis.index for axis in own)
        cuts.append(Block(target.buffer.name, own, Load(old.buffer, element), Load(target.buffer, element)))
    renamed = {axis: new.index for axis, new in longer.items()}
    whole = replace(
        old,
        spatial_axes=tuple(longer.get(axis, axis) for axis in old.spatial_axes),
        reduce_axes=tuple(longer.get(axis, axis) for axis in old.reduce_axes),
        target=Load(target.buffer, tuple(index.substitute(renamed) for index in target.indices)),
        value=substitute(rewrite_loads(old.value, lambda load: filled.get(load, load)), renamed),
        bindings={longer.get(axis, axis): ZERO for axis in axes},
    )
    return Outcome(renested(program, block, fills, whole, cuts))


def _padded_dimensions(load: Load, longer: dict[Var, Var]) -> dict[int, Var]:
    """The dimensions of the load that are indexed by one of the axes `longer`, each with that axis."""
    dimensions = {}
    for dimension, index in enumerate(load.indices):
        axis = index.as_var
        if axis is not None and axis in longer:
            dimensions[dimension] = axis
    return dimensions


def _padded_buffer(load: Load, longer: dict[Var, Var], names: Names) -> Buffer:
    shape = list(load.buffer.shape)
    for dimension, axis in _padded_dimensions(load, longer).items():
        shape[dimension] = longer[axis].extent
    if prod(shape) > MAX_EXTENT:
        raise ScheduleError(f"Padded so, {load.buffer.name} would have more than {MAX_EXTENT:,} elements.")
    return Buffer(names.fresh(f"{load.buffer.name}_pad"), tuple(shape), load.dtype)


def _axes_like(load: Load, shape: tuple[int, ...]) -> tuple[Var, ...]:
    """Fresh axes over `shape`, named after those that index the load."""
    names = Names()
    axes = []
    for index, size in zip(load.indices, shape, strict=True):
        name = index.as_var.name if index.as_var else "i"
        axes.append(Var(names.fresh(name), size))
    return tuple(axes)


def _fill(load: Load, padded: Buffer, longer: dict[Var, Var]) -> Block:
    """The block that copies the load's buffer into `padded`, with zeros past the old end of each padded axis."""
    axes = _axes_like(load, padded.shape)
    element = tuple(axis.index for axis in axes)
    inside = []
    for dimension, axis in _padded_dimensions(load, longer).items():
        # The fill always runs. A load in a branch that is never taken may have a buffer shorter than its axis.
        end = min(axis.extent, load.buffer.shape[dimension])
        inside.append(Bound(element[dimension], None, end))
    value = Select(conjunction(tuple(inside)), Load(load.buffer, element), identity_of("sum", load.dtype))
    return Block(padded.name, axes, Load(padded, element), value)


def _to_matmul_hint(program: Program, block: Block) -> str:
    return "Use to_matmul first, and pad the matmul's axes." if works(program, Call("to_matmul", block.name)) else ""


def _require_paddable(program: Program, block: Block, longer: dict[Var, Var]) -> None:
    lead = f"{block.name} cannot be padded along"
    without_loads = rewrite_loads(block.value, lambda load: Const(0, load.dtype))
    indices: list[Index] = []
    for load, _ in loads(block.value):
        indices += load.indices
    for axis in longer:
        uses = [index for index in indices if axis in index.vars]
        if axis in vars_in(without_loads) or any(index.as_var is None for index in uses):
            raise ScheduleError(
                f"{lead} {axis.name}, which it uses as more than a plain index.",
                hint=partial(_to_matmul_hint, program, block),
            )
        if any(axis in vars_in(gather.index) for gather, _ in gathers(block.value)):
            raise ScheduleError(
                f"{lead} {axis.name}, along which it takes an index from data. The padding would have none.",
                hint=partial(_to_matmul_hint, program, block),
            )
        if axis in block.reduce_axes and not (block.reducer == "sum" and _vanishes(block.value, axis)):
            raise ScheduleError(
                f"{lead} {axis.name}: zeros add nothing only to a sum of products whose factors all run along it."
            )


def _vanishes(term: Expr, axis: Var) -> bool:
    """Whether it is 0 where all that runs along `axis` is. Any other factor could be infinite, which would give NaN."""
    match term:
        case Load():
            return axis in vars_in(term)
        case Cast(value):
            return _vanishes(value, axis)
        case Binary("*", Const(factor), other) | Binary("*", other, Const(factor)):
            return isfinite(factor) and _vanishes(other, axis)
        case Binary("*", left, right):
            return _vanishes(left, axis) and _vanishes(right, axis)
    return False
