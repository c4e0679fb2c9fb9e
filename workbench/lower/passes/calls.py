"""Puts a call in place of each tensorized nest, and later turns its operands into addresses."""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import replace

from workbench.analysis.matching import Fragment, Match, match_all
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, loads, rewrite_loads
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.intrinsic import Digits
from workbench.ir.program import Block, Node, blocks_of
from workbench.ir.simplify import simplify, split_multiples
from workbench.lower.statements import Body, Call, For, Statement, map_loads, rebuild_root, simplified, stores
from workbench.targets import Target
from workbench.targets.cpus import CACHE_LINE, HVX_BYTES
from workbench.targets.devices import VECTOR_BYTES
from workbench.targets.instructions import lacking


def matches_for(node: Node, target: Target) -> tuple[dict[Block, Match], dict[Buffer, Fragment]]:
    marked = [block for block in blocks_of(node) if block.intrinsic]
    if not marked:
        return {}, {}
    matches, fragments = match_all(node, lambda form: not lacking(form, target))
    for block in (block for block in marked if block not in matches):
        reason = lacking(match_all(node)[0][block].form, target)
        raise BuildError(
            f"{block.name} is tensorized as {block.intrinsic}, which with these types and extents {reason}, and the "
            f"target is '{target}'. Choose another target, or undo tensorize."
        )
    return matches, fragments


def spelled(number: Index, digits: Digits, rank: int) -> list[Index]:
    """The indices whose `digits` spell `number`."""
    indices, place = [ZERO] * rank, 1
    for dimension, step, count in digits:
        indices[dimension] += number.digit(place, count) * step
        place *= count
    return [simplify(index) for index in indices]


def call_intrinsics(root: For, matches: Mapping[Block, Match]) -> For:
    """A call that a warp makes stands in a threadIdx.x loop, and says what one lane touches."""

    def rule(statement: Statement) -> Statement | Body:
        if not isinstance(statement, For) or statement.kind != "tensorized":
            return statement
        (store,) = stores(statement)
        if isinstance(store, Call):  # an inner loop of the same nest has made it
            return statement.body
        match = matches[store.block]
        form, lane = match.form, Var("lane", match.form.lanes)
        axes, elements = {}, {}
        for own, operand in form.operands.items():
            start = spelled(lane.index, operand.lanes, len(own.shape))
            if operand.slots is None:
                axes[own] = tuple(Var("within", size) for size in form.part_shape(own))
                within = [axis.index for axis in axes[own]]
            else:
                axes[own] = (Var("slot", 2 ** len(operand.slots)),)
                within = spelled(axes[own][0].index, operand.slots, len(own.shape))
            elements[own] = match.windows[own].at([a + b for a, b in zip(start, within, strict=True)])
        roles = (form.target.buffer, *(load.buffer for load, _ in loads(form.value)))
        value = rewrite_loads(form.value, lambda load: elements[load.buffer])
        call = Call(elements[roles[0]], value, store.block, store.when, store.ahead, form=form, roles=roles, axes=axes)
        return For(lane, simplified(call), "threadIdx.x") if lane.extent > 1 else simplified(call)

    return rebuild_root(root, rule) if matches else root


def _promised_alignment(buffer: Buffer, target: Target, arrays: Container[Buffer]) -> int:
    """In bytes. A caller's own arrays, and all in ISO C or OpenCL, are aligned only as their elements are."""
    promised = {"cuda": VECTOR_BYTES, "cpu": CACHE_LINE, "hexagon": 0 if buffer in arrays else HVX_BYTES}
    return promised.get(target.kind) or itemsize(buffer.dtype)


def address_operands(root: For, target: Target, arrays: Container[Buffer]) -> For:
    """Buffers are flat by now, so each operand's strides and alignment are known. `arrays` outlive the launch."""

    def rule(call: Statement) -> Statement:
        if not isinstance(call, Call):
            return call
        for own, load in call.operands.items():
            needed, promised = call.form.operands[own].alignment, _promised_alignment(load.buffer, target, arrays)
            if needed > promised:
                raise BuildError(
                    f"{call.block.name} cannot use {call.block.intrinsic}, which needs its operand {own.name} aligned "
                    f"to {needed} bytes. The {target.kind} target aligns {load.buffer.name} only to {promised}."
                )
        strides = [stride for own in call.form.operands for stride in _open_strides(call, own)]
        origin = {axis: ZERO for own in call.axes.values() for axis in own}
        addressed = map_loads(call, lambda load: Load(load.buffer, (simplify(load.indices[0].substitute(origin)),)))
        return replace(addressed, strides=tuple(strides))

    return rebuild_root(root, rule) if any(isinstance(store, Call) for store in stores(root)) else root


def _open_strides(call: Call, own: Buffer) -> list[int]:
    operand, axes, load = call.form.operands[own], call.axes[own], call.operands[own]
    lead = f"{call.block.name} cannot use {call.block.intrinsic}, which needs its operand {own.name}"
    (offset,) = load.indices
    strides = [offset.coefficient(axis) for axis in axes]
    start = offset - Index.sum(zip(axes, strides, strict=True))
    if not start.vars.isdisjoint(axes):
        raise BuildError(f"{lead} to have constant strides, and the layout of {load.buffer.name} cuts through it.")
    wanted = (1,) if operand.slots is not None else operand.strides_for(len(axes))
    if any(
        axis.extent > 1 and stride not in (None, found)
        for axis, stride, found in zip(axes, wanted, strides, strict=True)
    ):
        raise BuildError(
            f"{lead} to have the strides {wanted}, and in {load.buffer.name} it has {tuple(strides)}. Use "
            "transform_layout on a cache of it."
        )
    if split_multiples(start * itemsize(load.dtype), operand.alignment)[1] != ZERO:
        raise BuildError(
            f"{lead} to start at a multiple of {operand.alignment} bytes, and in {load.buffer.name} it may not. Check "
            "the length of its rows, and any storage_align."
        )
    return [strides[dimension] for dimension in call.form.open_strides(own)]
