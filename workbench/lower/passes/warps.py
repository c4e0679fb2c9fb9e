"""Warp scope: a buffer is dealt out over the registers of a row of threads, and read through shuffles.

Where each lane stores k neighbours, offset o lives in lane o // k % width, at slot o // (width * k) * k + o % k.
A shuffle has no guards, so all lanes reach it. Even one that they all agree on is too much for PoCL, which builds a
shuffle from a work-group barrier.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from workbench.errors import BuildError
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, itemsize
from workbench.ir.expr import Cast, Expr, Load, identity_of, is_gathered, rewrite_guarded_loads
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.nodes import Block
from workbench.ir.printer import format_index
from workbench.ir.simplify import Facts, holds, simplify
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import flat, guards_on_stores, interleaved, no_bound_loops, no_warp_buffers
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    LaneRead,
    Statement,
    Store,
    loop_over,
    rebuild_root,
    scope,
    stores,
)


@launch_pass(requires=[flat, interleaved, no_bound_loops, guards_on_stores], provides=[no_warp_buffers])
def lower_warp_buffers(function: Function, state: State) -> Function:
    """Deals warp-scope buffers out over the lanes' registers, and turns reads of another lane's into shuffles."""
    buffers = function.buffers("warp")
    if not buffers:
        return function
    lane = function.hardware["threadIdx.x"]
    dealt = {buffer: _deal(buffer, function.root, lane) for buffer in buffers}

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            return _with_parts(statement, dealt)
        if isinstance(statement, Store):
            return _with_shuffles(statement, dealt)
        return statement

    return function.with_root(rebuild_root(function.root, rule))


@dataclass(frozen=True, slots=True)
class _Dealt:
    """How a buffer lies in the lanes: each has `run` neighbours at a time in its `part`, which `clearing` zeroes."""

    lane: Var
    run: int
    part: Buffer
    clearing: Body

    def owner(self, load: Load, facts: Facts) -> Index:
        return simplify(load.indices[0].digit(self.run, self.lane.extent), facts)

    def is_own(self, load: Load, facts: Facts) -> bool:
        return holds(Bound.zero(self.owner(load, facts) - self.lane.index), facts)

    def slot(self, load: Load, facts: Facts) -> Index:
        (offset,) = load.indices
        return simplify(offset.digit(self.run * self.lane.extent) * self.run + offset.digit(1, self.run), facts)


def _deal(buffer: Buffer, root: For, lane: Var) -> _Dealt:
    writers = [store for store in stores(root) if store.target.buffer is buffer]
    run = max(writers[0].target.indices[0].coefficient(lane), 1)
    slots = ceil_div(buffer.size, run * lane.extent) * run
    part = Buffer(buffer.name, (slots,), buffer.dtype, "local")
    dealt = _Dealt(lane, run, part, _cleared(part, writers[0].block))
    for store in writers:
        if not dealt.is_own(store.target, store.when):
            raise BuildError(
                f"{buffer.name} has warp scope, so a lane may store only its own elements, and {store.block.name} "
                f"stores at offset {format_index(store.target.indices[0])} in lane {lane.name}. Split its innermost "
                f"loop by {lane.extent} and bind the inner part to threadIdx.x; if it has rows, pad them to a "
                f"multiple of {lane.extent} with storage_align.",
                cause="warp layout",
                buffers=[buffer.name],
            )
    return dealt


def _cleared(part: Buffer, block: Block) -> Body:
    """A lane offers even the slots that it never filled, and a compiler may assume that no argument is undefined."""
    slot = Var("slot", part.size)
    zero = Store(Load(part, (simplify(slot.index),)), identity_of("sum", part.dtype), block)
    return loop_over(slot, (zero,), "unrolled")


def _with_parts(loop: For, dealt: Mapping[Buffer, _Dealt]) -> For:
    """The loop, whose body is already converted, allocating parts in place of warp-scope buffers."""
    allocates = []
    clearing: Body = ()
    for buffer in loop.allocates:
        if buffer in dealt:
            allocates.append(dealt[buffer].part)
            clearing += dealt[buffer].clearing
        else:
            allocates.append(buffer)
    kind = loop.kind
    if kind == "vectorized" and not isinstance(loop.body[0], Store):  # its store has become shuffles
        kind = "unrolled"
    return replace(loop, body=clearing + loop.body, allocates=tuple(allocates), kind=kind)


def _with_shuffles(store: Store, dealt: Mapping[Buffer, _Dealt]) -> Statement:
    """The store on the lane's own parts, after a shuffle for each distinct element that it needs from another."""
    shuffles: dict[tuple[Index, Expr], LaneRead] = {}

    def fetched(load: Load, facts: Facts) -> Expr:
        if load.buffer not in dealt:
            return load
        if is_gathered(load):
            raise BuildError(
                f"{load.buffer.name} has warp scope, and {store.block.name} reads it at an index that comes from data. "
                "Use the scope 'shared'.",
                cause="warp layout",
                buffers=[load.buffer.name],
            )
        layout = dealt[load.buffer]
        slot = layout.slot(load, facts)
        if layout.is_own(load, facts):
            return Load(layout.part, (slot,))
        read = _lane_read(load, slot, layout, facts, store.block)
        register = shuffles.setdefault((read.source, read.value), read).target
        return _converted(register, load.dtype)

    value = rewrite_guarded_loads(store.value, fetched, store.when)
    target = store.target
    if target.buffer in dealt:
        layout = dealt[target.buffer]
        target = Load(layout.part, (layout.slot(target, store.when),))
    converted = replace(store, target=target, value=value)
    if not shuffles:
        return converted
    registers = tuple(read.target.buffer for read in shuffles.values())
    return scope((*shuffles.values(), converted), registers)


def _lane_read(load: Load, slot: Index, layout: _Dealt, facts: Facts, block: Block) -> LaneRead:
    lane = layout.lane
    # The source offers the slot that it computes itself, which must therefore be the reader's.
    if lane in slot.vars:
        raise BuildError(
            f"{load.buffer.name} has warp scope, so all lanes must read the same slot of it at once, and "
            f"{block.name} reads offset {format_index(load.indices[0])}, whose slot depends on the lane "
            f"{lane.name}. Use the scope 'shared'.",
            cause="warp layout",
            buffers=[load.buffer.name],
        )
    # Without the guards, the slot and the source may be out of range, so both wrap round.
    offered = Load(layout.part, (simplify(slot.digit(1, layout.part.size)),))
    source = simplify(layout.owner(load, facts).digit(1, lane.extent))
    carrier = _carrier(load.dtype)
    register = Load(Buffer(f"{layout.part.name}_value", (1,), carrier, "local"), (ZERO,))
    return LaneRead(register, _converted(offered, carrier), block, source=source, width=lane.extent)


def _carrier(dtype: str) -> str:
    """Shuffles move nothing narrower than 32 bits."""
    if itemsize(dtype) >= 4:
        return dtype
    return "float32" if dtype in FLOATS else "int32"


def _converted(value: Expr, dtype: str) -> Expr:
    return value if value.dtype == dtype else Cast(value, dtype)
