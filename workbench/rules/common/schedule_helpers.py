"""Short runs of primitives that several rules use."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from math import gcd
from typing import Any

from workbench.errors import ScheduleError
from workbench.ir.dtypes import itemsize
from workbench.ir.gathers import data_loads
from workbench.ir.index import Var
from workbench.ir.nodes import Loop, Site
from workbench.rules.common.queries import own_loops
from workbench.schedule import Schedule

THREADS = 256
"""The usual size of a thread block that gives each element a thread."""

Handle = Any
"""A loop or a block, as the schedule returns it, or its name."""


@contextmanager
def if_legal(sch: Schedule) -> Iterator[None]:
    """Steps that are an improvement but not a need: if one is refused, all are left out."""
    with suppress(ScheduleError), sch.transaction():
        yield


def name_of(loop: Handle) -> str:
    return loop if isinstance(loop, str) else str(loop.name)


def names(loops: Iterable[Loop | Var]) -> list[str]:
    return [loop.name for loop in loops]


def own_loops_of(sch: Schedule, block: Handle) -> tuple[Loop, ...]:
    """The innermost loops that hold only this block, as they now stand."""
    return own_loops(sch.step.block_named(name_of(block)))


def fused(sch: Schedule, loops: Sequence[Handle | None]) -> Handle | None:
    """Fuse those of `loops` that are not None. A single loop takes no step, and no loop gives None."""
    present = [loop for loop in loops if loop is not None]
    if len(present) > 1:
        return sch.fuse(*present)
    return present[0] if present else None


def split_off(sch: Schedule, loop: Handle, factors: Sequence[int]) -> list[Handle | None]:
    """The rest of the loop, then a loop for each of `factors`, with None in place of those that would be 1."""
    wanted = [factor for factor in factors if factor > 1]
    outer, *inner = sch.split(loop, factors=[None, *wanted]) if wanted else [loop]
    pieces = [outer]
    for factor in factors:
        pieces.append(inner.pop(0) if factor > 1 else None)
    return pieces


def reorder_levels(sch: Schedule, *levels: Sequence[Handle | None]) -> None:
    """Put the loops in this order, outermost level first, passing over each None."""
    order = []
    for level in levels:
        order += [loop for loop in level if loop is not None]
    sch.reorder(*order)


def bind_to_grid(sch: Schedule, loops: Sequence[Handle], threads: int) -> Handle:
    """Give each iteration of the loops a thread, in thread blocks of `threads`. Returns the threadIdx.x loop."""
    block_loop, thread_loop = sch.split(fused(sch, loops), factors=[None, threads])
    sch.bind(block_loop, "blockIdx.x")
    sch.bind(thread_loop, "threadIdx.x")
    return thread_loop


def vectorize_own_innermost(sch: Schedule, block: Handle) -> None:
    """Vectorize the block's innermost loop, unless another block shares it."""
    loops = own_loops_of(sch, block)
    if loops:
        sch.vectorize(loops[-1].name)


def cache_operand(sch: Schedule, reader: str, operand: str, scope: str) -> Handle:
    """Make a read cache of `operand` for this reader alone, and return the block that fills it."""
    inputs = sch.step.block_named(reader).block.inputs
    position = [buffer.name for buffer in inputs].index(operand)
    has_other_readers = len(sch.program.readers(inputs[position])) > 1
    consumers = [reader] if has_other_readers else None
    return sch.cache_read(reader, position, scope, consumer_blocks=consumers)


def aligned_lanes(site: Site, extent: int, vector_bytes: int) -> int:
    """The widest vector that divides a run of `extent` elements, and the rows of each global buffer of the block."""
    lanes = gcd(vector_bytes // itemsize(site.block.buffer.dtype), extent)
    for buffer in (site.block.buffer, *(load.buffer for load in data_loads(site.block.value))):
        if buffer.scope == "global" and buffer.shape and buffer.shape[-1] > 1:
            lanes = gcd(lanes, buffer.shape[-1])
    return lanes
