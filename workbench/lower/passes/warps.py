"""Warp scope: a buffer is dealt out over the registers of a row of threads, and read through shuffles.

Where each lane stores k neighbours, offset o lives in lane o // k % width, at slot o // (width * k) * k + o % k.
A shuffle has no guards, so all lanes reach it. Even one that they all agree on is too much for PoCL, which builds a
shuffle from a work-group barrier.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import identity, itemsize
from workbench.ir.expr import Cast, Const, Expr, Load, rewrite_guarded_loads
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.printer import format_index
from workbench.ir.program import Block
from workbench.ir.simplify import Facts, holds, simplify
from workbench.lower.statements import (
    Body,
    For,
    LaneRead,
    Statement,
    Store,
    loop_over,
    owned,
    rebuild_root,
    scope,
    stores,
)
from workbench.targets import Gpu


def warp_width(root: For, hardware: Mapping[str, Var], gpu: Gpu, name: str) -> int | None:
    """How many lanes share the launch's warp-scope buffers, if it has any."""
    buffers = [buffer.name for buffer in owned(root) if buffer.scope == "warp"]
    width = hardware["threadIdx.x"].extent if "threadIdx.x" in hardware else 1
    if buffers and width not in gpu.lane_widths:
        raise BuildError(
            f"{buffers[0]} has warp scope, so threadIdx.x must have exactly the extent of a warp, which on {gpu.name} "
            f"is {' or '.join(map(str, gpu.lane_widths))}. In the launch {name} it has {width}. Bind a loop of that "
            "extent, or use the scope 'shared'."
        )
    return width if buffers else None


def _owner(offset: Index, run: int, lane: Var, facts: Facts) -> Index:
    return simplify(offset.digit(run, lane.extent), facts)


def _is_own(offset: Index, run: int, lane: Var, facts: Facts) -> bool:
    return holds(Bound.zero(_owner(offset, run, lane, facts) - lane.index), facts)


def _run_length(buffer: Buffer, writers: list[Store], lane: Var) -> int:
    """How many neighbours each lane stores."""
    run = max(writers[0].target.indices[0].coefficient(lane), 1)
    for store in writers:
        if not _is_own(store.target.indices[0], run, lane, store.when):
            raise BuildError(
                f"{buffer.name} has warp scope, so a lane may store only its own elements, and {store.block.name} "
                f"stores at offset {format_index(store.target.indices[0])} in lane {lane.name}. Split its innermost "
                f"loop by {lane.extent} and bind the inner part to threadIdx.x; if it has rows, pad them to a "
                f"multiple of {lane.extent} with storage_align."
            )
    return run


def _cleared(part: Buffer, block: Block) -> Body:
    """A lane offers even the slots that it never filled, and a compiler may assume that no argument is undefined."""
    slot = Var("slot", part.size)
    zero = Store(Load(part, (simplify(slot.index),)), Const(identity("sum", part.dtype), part.dtype), block)
    return loop_over(slot, (zero,), "unrolled")


def spread_over_lanes(root: For, hardware: Mapping[str, Var]) -> For:
    lane = hardware["threadIdx.x"]
    runs, parts, starts = {}, {}, {}
    for buffer in (buffer for buffer in owned(root) if buffer.scope == "warp"):
        writers = [store for store in stores(root) if store.target.buffer is buffer]
        run = runs[buffer] = _run_length(buffer, writers, lane)
        parts[buffer] = Buffer(buffer.name, (-(-buffer.size // (run * lane.extent)) * run,), buffer.dtype, "local")
        starts[buffer] = _cleared(parts[buffer], writers[0].block)

    def slot_of(load: Load, facts: Facts) -> Index:
        run, (offset,) = runs[load.buffer], load.indices
        return simplify(offset.digit(run * lane.extent) * run + offset.digit(1, run), facts)

    def convert(store: Store) -> Statement:
        reads: dict[tuple[Index, Load], LaneRead] = {}

        def fetched(load: Load, facts: Facts) -> Expr:
            if load.buffer not in parts:
                return load
            part, slot = parts[load.buffer], slot_of(load, facts)
            if _is_own(load.indices[0], runs[load.buffer], lane, facts):
                return Load(part, (slot,))
            if lane in slot.vars:
                raise BuildError(
                    f"{load.buffer.name} has warp scope, so all lanes must read the same slot of it at once, and "
                    f"{store.block.name} reads offset {format_index(load.indices[0])}, whose slot depends on the lane "
                    f"{lane.name}. Use the scope 'shared'."
                )
            # Without the guards, the slot may be out of range.
            offered = Load(part, (simplify(slot.digit(1, part.size)),))
            source = _owner(load.indices[0], runs[load.buffer], lane, facts).digit(1, lane.extent)
            carrier = load.dtype if itemsize(load.dtype) >= 4 else "int32" if "int" in load.dtype else "float32"
            register = Load(Buffer(f"{part.name}_value", (1,), carrier, "local"), (ZERO,))
            value = offered if carrier == load.dtype else Cast(offered, carrier)
            read = LaneRead(register, value, store.block, source=simplify(source), width=lane.extent)
            register = reads.setdefault((read.source, offered), read).target
            return register if carrier == load.dtype else Cast(register, load.dtype)

        own = replace(store, value=rewrite_guarded_loads(store.value, fetched, store.when))
        if store.target.buffer in parts:
            own = replace(own, target=Load(parts[store.target.buffer], (slot_of(store.target, store.when),)))
        return scope((*reads.values(), own), tuple(read.target.buffer for read in reads.values())) if reads else own

    def rule(statement: Statement) -> Statement | Body:
        if isinstance(statement, For):
            shuffles = statement.kind == "vectorized" and not isinstance(statement.body[0], Store)
            owns = tuple(parts.get(buffer, buffer) for buffer in statement.owns)
            body = (*(step for buffer in statement.owns for step in starts.get(buffer, ())), *statement.body)
            return replace(statement, body=body, owns=owns, kind="unrolled" if shuffles else statement.kind)
        return convert(statement) if isinstance(statement, Store) else statement

    return rebuild_root(root, rule)
