"""Sharing out the copies and tile transforms of a launch among the threads of its thread block."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import gcd, prod

from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.nodes import Block, Loop
from workbench.report.requests import BANK_BYTES
from workbench.rules.auto.gpu.shared_memory import distribute_fetch
from workbench.rules.auto.transform_steps import (
    factorize_in_passes,
    move_into_registers,
    unroll_stages,
)
from workbench.rules.common.queries import iterations
from workbench.rules.common.schedule_helpers import (
    Handle,
    fused,
    name_of,
    names,
    own_loops_of,
    reorder_levels,
    split_off,
    vectorize_own_innermost,
)
from workbench.schedule import Schedule
from workbench.targets.devices import WARP

_LONGEST_UNROLLED_FETCH = 128
_MOST_NARROW_LOADS = 32  # in flight. Too narrow for cp.async, each holds a register for its value and one for its guard


def _working_threads(items: int, threads: int) -> int:
    """The most whole warps of the `threads` that can share `items` evenly. A tail would widen every buffer."""
    return next((count for count in range(threads, 0, -WARP) if items % count == 0), gcd(items, WARP))


def _copying_threads(extents: Sequence[int], threads: int) -> int:
    """The most of the `threads` that cover a box of a copy with those extents, if that is whole warps.

    A thread's copies then lie at fixed distances, and need one address between them.
    """
    count = 1
    for extent in reversed(extents):
        part = max(part for part in range(1, extent + 1) if extent % part == 0 and count * part <= threads)
        count *= part
        if part < extent:
            break
    return count if count % WARP == 0 else threads


class Team:
    """Takes such steps for a thread block of `threads`. If it goes `by_warps`, threadIdx.y numbers its warps."""

    def __init__(self, sch: Schedule, threads: int, by_warps: bool) -> None:
        self._sch = sch
        self.threads = threads
        self._by_warps = by_warps

    def block(self, block: Handle) -> Block:
        return self._sch.step.block_named(name_of(block)).block

    def loops_at(self, block: Handle, dimensions: Sequence[int], access: Load | None = None) -> list[Loop]:
        """The block's own loops that run along those dimensions of what it writes, or of `access`."""
        found = self.block(block)
        loops = []
        for dimension in dimensions:
            used = found.feeding(tuple((access or found.target).indices[dimension].vars))
            loops += [loop for loop in own_loops_of(self._sch, block) if loop.var in used]
        return loops

    def store_last(self, writer: Handle, last: Sequence[int]) -> None:
        """Store what a block writes with those dimensions last."""
        rank = len(self.block(writer).buffer.shape)
        order = [*(dimension for dimension in range(rank) if dimension not in last), *last]
        if order != sorted(order):
            self._sch.transform_layout(writer, ("write", 0), lambda *index: [index[dimension] for dimension in order])

    def widen(self, block: Handle, extents: Mapping[int, int], access: Load | None = None) -> None:
        """Where a whole dimension is shorter than a tile, loop over the tile, so that a warp keeps to its rows."""
        for dimension, extent in extents.items():
            for loop in self.loops_at(block, [dimension], access):
                if loop.extent < extent:
                    self._sch.split(loop.name, factors=[1, extent])

    def in_order(self, block: Handle, innermost: Sequence[Loop]) -> list[Loop]:
        """Move those of the block's own loops innermost, and return them all."""
        loops = [*(loop for loop in own_loops_of(self._sch, block) if loop not in innermost), *innermost]
        if loops != list(own_loops_of(self._sch, block)):
            self._sch.reorder(*names(loops))
        return loops

    def distribute_copy(self, copy: Handle, innermost: Sequence[Loop], lanes: int) -> None:
        loops = self.in_order(copy, innermost)
        lanes = gcd(lanes, loops[-1].extent)
        extents = [*(loop.extent for loop in loops[:-1]), loops[-1].extent // lanes]
        threads = _copying_threads(extents, self.threads)
        each = ceil_div(prod(extents), threads)
        is_narrow = lanes * itemsize(self.block(copy).buffer.dtype) < BANK_BYTES
        in_batches = is_narrow and each > _MOST_NARROW_LOADS
        longest_unrolled = 0 if in_batches else _LONGEST_UNROLLED_FETCH
        distribute_fetch(self._sch, loops, self._thread_axes(threads), lanes, longest_unrolled)
        if in_batches:
            batches = ceil_div(each, _MOST_NARROW_LOADS)
            _, batch = self._sch.split(own_loops_of(self._sch, copy)[0].name, factors=[batches, None])
            self._sch.unroll(batch)

    def distribute(self, loop: Handle, threads: int) -> Handle:
        """Share a loop out among so many threads, and return the innermost loop over them."""
        axes = self._thread_axes(threads)
        _, *loops = self._sch.split(loop, factors=[None, *(extent for _, extent in axes)])
        for each, (tag, _) in zip(loops, axes, strict=True):
            self._sch.bind(each, tag)
        return loops[-1]

    def give_tiles_to_threads(self, block: str, over_tiles: Sequence[Loop], lanes: int) -> Handle:
        """Give a thread `lanes` neighbouring tiles at a time, and return the loop that then stands for one."""
        sch = self._sch
        within = [loop.name for loop in own_loops_of(sch, block) if loop not in over_tiles]
        outer = names(over_tiles[:-1])
        last, vector = split_off(sch, over_tiles[-1].name, [lanes])
        reorder_levels(sch, outer, [last, vector], within)
        threads = _working_threads(iterations(over_tiles) // lanes, self.threads)
        thread = self.distribute(fused(sch, [*outer, last]), threads)
        if vector is None:
            return thread
        sch.vectorize(vector)
        return vector

    def in_passes(self, transform: str, thread: Handle) -> list[str]:
        """Transform one side of a tile at a time, in registers. Returns the passes in order."""
        passes = factorize_in_passes(self._sch, transform)
        move_into_registers(self._sch, passes[:-1], thread)
        return passes

    def unroll_access(self, block: str, by_rows: bool) -> None:
        """For the load or the store of a thread's tile. It goes `by_rows`, as vectors, where those are contiguous."""
        if by_rows:
            self.unroll_around_vector(block)
        else:
            unroll_stages(self._sch, [block])

    def unroll_around_vector(self, block: Handle) -> None:
        for loop in own_loops_of(self._sch, block)[:-1]:
            self._sch.unroll(loop.name)
        vectorize_own_innermost(self._sch, block)

    def _thread_axes(self, threads: int) -> list[tuple[str, int]]:
        if self._by_warps and threads > WARP:
            return [("threadIdx.y", threads // WARP), ("threadIdx.x", WARP)]
        return [("threadIdx.x", threads)]
