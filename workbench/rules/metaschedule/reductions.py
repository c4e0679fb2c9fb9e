"""Rules that distribute the reduction axis of a block with few outputs: over cores (split-K), or over threads."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from workbench.ir.nodes import THREAD_TAGS, Site, common_loops
from workbench.rules.common.queries import has_reuse, leaf_site, reduces_over, site_of, worth_splitting
from workbench.rules.metaschedule.rule import Rule, attempt, checked_integers, checked_limit, draw, split_perfectly
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, Draw, LoopHandle, Sample
from workbench.schedule.instruction import Variable
from workbench.targets import Target

RANDOM_COMPUTE_PRODUCER = "meta_schedule.random_compute_producer"


def _one_reduction_loop(sch: Schedule, block: BlockHandle | str) -> LoopHandle:
    """Move the block's reduction loops innermost, and fuse them."""
    site = leaf_site(sch, block)
    loops = sch.get_loops(block)
    reducing = [handle for handle, loop in zip(loops, site.loops, strict=True) if reduces_over(site.block, loop)]
    inner = loops[loops.index(reducing[0]) :]
    spatial = [loop for loop in inner if loop not in reducing]
    if spatial:
        sch.reorder(*spatial, *reducing)
    if len(reducing) == 1:
        return reducing[0]
    fused: LoopHandle = sch.fuse(*reducing)
    return fused


@dataclass
class AddRFactor(Rule):
    """Split-K: splits the reduction axis in two, and offers an `rfactor` of the outer piece, of the inner, and none.

    A contraction with more than `max_jobs_per_core` outputs for each core is left alone, since it keeps the cores busy
    as it is. The inner piece is at most `max_innermost_factor` long.
    """

    max_jobs_per_core: int = 16
    max_innermost_factor: int | None = 64

    def __post_init__(self) -> None:
        checked_integers("max_jobs_per_core", [self.max_jobs_per_core])
        self.max_innermost_factor = checked_limit("max_innermost_factor", self.max_innermost_factor)

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        if site is None or not worth_splitting(site, self.cores() * self.max_jobs_per_core):
            return [sch.copy()]

        def factor(sketch: Schedule, piece: LoopHandle) -> None:
            sketch.rfactor(piece, len(site.block.spatial_axes))
            sketch.annotate(block, RANDOM_COMPUTE_PRODUCER, 1)

        split = sch.copy()
        k = _one_reduction_loop(split, block)
        pieces = split_perfectly(split, k, 2, self.max_innermost_factor)
        factored = [attempt(split, factor, piece) for piece in pieces]
        return [*filter(None, factored), sch.copy()]


@dataclass
class CrossThreadReduction(Rule):
    """Offers a reduction distributed over threadIdx.x, inside its consumer's loops if possible, and one untouched.

    The thread count is drawn from `thread_extents`, unless the consumer already has threads.
    """

    thread_extents: Sequence[int] = (4, 8, 16, 32, 64, 128, 256, 512)

    def __post_init__(self) -> None:
        self.thread_extents = checked_integers("thread_extents", self.thread_extents, needed=True)

    def initialize(self, target: Target | str | None) -> Self:
        super().initialize(target)
        if not (self.target and self.target.is_gpu):
            warnings.warn(f"CrossThreadReduction does nothing: the target '{target}' has no threads.", stacklevel=2)
        return self

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        if not (site and self.target and self.target.is_gpu and worth_splitting(site, self.thread_limit())):
            return [sch.copy()]
        depth = _meeting_depth(sch, site)
        distributed = None
        if depth >= 0:
            distributed = attempt(sch, self._inside_consumer, block, depth)
        if distributed is None:
            distributed = attempt(sch, self._on_its_own, block)
        return [distributed, sch.copy()] if distributed else [sch.copy()]

    def _on_its_own(self, sch: Schedule, block: BlockHandle | str) -> None:
        threads = draw(sch, self.thread_extents)
        _distribute(sch, _one_reduction_loop(sch, block), threads)

    def _inside_consumer(self, sch: Schedule, block: BlockHandle | str, depth: int) -> None:
        consumer = sch.get_consumers(block)[0]
        loops = sch.get_loops(consumer)
        bound = [loop for loop in loops if loop.kind in THREAD_TAGS]
        if bound:
            threads = _extent_as_chosen(sch, bound[0])
        else:
            threads = draw(sch, self.thread_extents)
            _distribute(sch, loops[-1], threads)
        sch.compute_at(block, sch.get_loops(consumer)[depth], preserve_unit_loops=True)
        sch.set_scope(block, 0, "shared")
        _distribute(sch, _one_reduction_loop(sch, block), threads)


def _distribute(sch: Schedule, loop: LoopHandle, threads: int) -> None:
    _, inner = sch.split(loop, [None, threads])
    sch.bind(inner, "threadIdx.x")


def _meeting_depth(sch: Schedule, site: Site) -> int:
    """Which of its first consumer's loops the reduction would go in, or -1 if it should stay apart."""
    consumers = sch.program.readers(site.block.buffer)
    if not consumers or has_reuse(consumers[0]) or COOPERATIVE_FETCH in consumers[0].block.annotations:
        return -1
    leading = list(takewhile(lambda loop: not reduces_over(site.block, loop), site.loops))
    around_consumers = common_loops(*(consumer.loops for consumer in consumers))
    return min(len(leading), len(around_consumers)) - 1


def _extent_as_chosen(sch: Schedule, loop: LoopHandle) -> int:
    """The loop's extent, in a form that still equals it when the sketch is replayed with other decisions."""
    for step in sch.step.lineage():
        if not step.parent or loop.var in step.parent.program.path_to:
            continue
        # This step made the loop. If it split by a draw, that draw is the extent.
        made = step.instructions[-1]
        if made.method == "split":
            piece = made.targets.index(step.variables[loop.var])
            factor = made.keywords["factors"][piece]
            if isinstance(factor, Variable):
                sample = Sample(loop.extent)
                sample.draw = Draw(step, factor.name)
                return sample
        break
    whole: int = sch.sample_perfect_tile(loop, 1, -1)[0]  # a tile of one factor is the extent, whatever that is
    return whole
