"""Postprocessors that take the steps which follow mechanically from a candidate's choices."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import THREAD_TAGS, Loop, loops_of
from workbench.rules.common.queries import leaf_site, reduces_over
from workbench.rules.metaschedule.binding import bind_block
from workbench.rules.metaschedule.inlining import AUTO_TENSORIZE
from workbench.rules.metaschedule.rule import Postprocessor, checked_integers
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.targets import Target

_WIDEST_VECTORIZED = 4  # bytes in an element of a fetch


@dataclass
class RewriteCooperativeFetch(Postprocessor):
    """Distributes each annotated fetch over the threads of its launch, in vectors of the drawn length if it fits.

    for e: fetch(e)   ->   for e0: for y in threadIdx.y: for x in threadIdx.x: for v in vectorized: fetch(...)
    """

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            if COOPERATIVE_FETCH in leaf_site(sch, block).block.annotations:
                _distribute_fetch(sch, block)


def _distribute_fetch(sch: Schedule, block: BlockHandle) -> None:
    site = leaf_site(sch, block)
    lanes = site.block.annotations[COOPERATIVE_FETCH]
    if not isinstance(lanes, int) or lanes < 1:
        raise ScheduleError(f"The {COOPERATIVE_FETCH} of {block.name} must be a vector length, not {lanes!r:.80}.")
    sch.unannotate(block, COOPERATIVE_FETCH)
    threads = _thread_extents(site.loops[0]) if site.loops else {}
    if "threadIdx.x" not in threads:
        return
    tags = [tag for tag in reversed(THREAD_TAGS) if tag in threads]
    factors = [threads[tag] for tag in tags]
    widest = max(itemsize(buffer.dtype) for buffer in (site.block.buffer, *site.block.inputs))
    vectorized = lanes > 1 and site.loops[-1].extent % lanes == 0 and widest <= _WIDEST_VECTORIZED
    if vectorized:
        factors.append(lanes)
    _, *pieces = sch.split(sch.get_loops(block)[-1], [None, *factors])
    if vectorized:
        sch.vectorize(pieces.pop())
    for tag in reversed(tags):
        sch.bind(pieces.pop(), tag)


def _thread_extents(nest: Loop) -> dict[str, int]:
    """The extent of each threadIdx tag in a launch. A warp-wide intrinsic takes threadIdx.x, with no loop for it."""
    extents: dict[str, int] = {loop.kind: loop.extent for loop in loops_of((nest,)) if loop.kind in THREAD_TAGS}
    lanes = 1
    for site in nest.sites:
        if site.block.intrinsic:
            lanes = max(lanes, *(form.lanes for form in site.block.intrinsic.forms))
    if lanes > 1:
        extents["threadIdx.x"] = lanes
    return extents


@dataclass
class RewriteUnboundBlock(Postprocessor):
    """Binds each block that is still unbound, to the target's most threads and up to `max_threadblocks` blocks."""

    max_threadblocks: int = 256

    def __post_init__(self) -> None:
        checked_integers("max_threadblocks", [self.max_threadblocks])

    def initialize(self, target: Target | str | None) -> Self:
        super().initialize(target)
        self.thread_limit()  # refuses a target that is no GPU
        return self

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            bind_block(sch, block, self.max_threadblocks, self.thread_limit(), thread_extents=())


@dataclass
class RewriteReductionBlock(Postprocessor):
    """Moves each reduction's init into an `_init` block, before its outermost loop that is not spatial.

    A cross-thread reduction is left as it is.
    """

    def apply(self, sch: Schedule) -> None:
        for block in sch.blocks():
            site = leaf_site(sch, block)
            cross_thread = any(loop.kind in THREAD_TAGS and reduces_over(site.block, loop) for loop in site.loops)
            if not site.block.reducer or site.block.accumulates or cross_thread:
                continue
            # That loop may be a consumer's, whose iterations each compute this block again. A deeper one then serves.
            for handle, loop in zip(sch.get_loops(block), site.loops, strict=True):
                if not is_spatial(loop):
                    with suppress(ScheduleError):
                        sch.decompose_reduction(block, handle)
                        break


@dataclass
class RewriteTensorize(Postprocessor):
    """Tensorizes each block annotated `meta_schedule.auto_tensorize` with the intrinsic of that name.

    With `vectorize_init_loop`, the innermost loop of its reduction init is vectorized where that is legal.
    """

    vectorize_init_loop: bool = False

    def apply(self, sch: Schedule) -> None:
        for handle in sch.blocks():
            block = leaf_site(sch, handle).block
            if AUTO_TENSORIZE not in block.annotations:
                continue
            sch.unannotate(handle, AUTO_TENSORIZE)
            sch.tensorize(handle, block.annotations[AUTO_TENSORIZE])
            init = sch.program.writers(block.buffer)[0]
            if self.vectorize_init_loop and block.accumulates and init.loops and not init.block.intrinsic:
                with suppress(ScheduleError):
                    sch.vectorize(sch.get_loops(init.block.name)[-1])
