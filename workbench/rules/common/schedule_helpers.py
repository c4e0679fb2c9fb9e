"""Short runs of primitives that several rules use."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from math import gcd
from typing import Any

from workbench.errors import ScheduleError
from workbench.ir.dtypes import itemsize
from workbench.ir.program import Site
from workbench.schedule import Schedule

THREADS = 256
"""In a thread block that gives each element a thread."""

Handle = Any
"""A loop, as the schedule returns it, or its name."""


@contextmanager
def if_legal(sch: Schedule) -> Iterator[None]:
    """Steps that are an improvement but not a need: if one is refused, all are left out."""
    with suppress(ScheduleError), sch.transaction():
        yield


def name_of(loop: Handle) -> str:
    return loop if isinstance(loop, str) else str(loop.name)


def fused(sch: Schedule, loops: Sequence[Handle | None]) -> Handle | None:
    present = [loop for loop in loops if loop is not None]
    return sch.fuse(*present) if len(present) > 1 else present[0] if present else None


def split_off(sch: Schedule, loop: Handle, factors: Sequence[int]) -> list[Handle | None]:
    """The rest of the loop, then a loop for each of `factors`, with None in place of those that would be 1."""
    wanted = [factor for factor in factors if factor > 1]
    outer, *inner = sch.split(loop, factors=[None, *wanted]) if wanted else [loop]
    return [outer, *(inner.pop(0) if factor > 1 else None for factor in factors)]


def arrange(sch: Schedule, *levels: Sequence[Handle | None]) -> None:
    sch.reorder(*(loop for level in levels for loop in level if loop is not None))


def spread(sch: Schedule, loops: Sequence[Handle], threads: int) -> Handle:
    """Give each iteration of the loops a thread, and return the loop over a thread block's."""
    blocks, own = sch.split(fused(sch, loops), factors=[None, threads])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(own, "threadIdx.x")
    return own


def cached(sch: Schedule, reader: str, operand: str, scope: str) -> Handle:
    """A read cache of `operand` for this reader alone."""
    inputs = [buffer.name for buffer in sch.step.block_named(reader).block.inputs]
    sole = len(sch.program.readers(sch.step.block_named(reader).block.inputs[inputs.index(operand)])) == 1
    return sch.cache_read(reader, inputs.index(operand), scope, consumer_blocks=None if sole else [reader])


def lanes_that_align(site: Site, extent: int, vector_bytes: int) -> int:
    """The widest vector that divides a run of `extent` elements, and the rows of all that the block touches."""
    buffers = [b for b in (site.block.buffer, *site.block.inputs) if b.shape and b.shape[-1] > 1]
    widest = vector_bytes // itemsize(site.block.buffer.dtype)
    return gcd(widest, extent, *(buffer.shape[-1] for buffer in buffers if buffer.scope == "global"))
