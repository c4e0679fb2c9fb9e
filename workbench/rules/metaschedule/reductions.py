"""Rules that share out the terms of a reduction with few outputs: over cores, or over threads."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Self

from workbench.ir.program import THREAD_TAGS, Site, common_loops
from workbench.rules.common.queries import has_reuse, leaf_site, reduces_over, site_of, worth_splitting
from workbench.rules.metaschedule.rule import Rule, attempt, checked_integers, checked_limit, draw
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, Draw, LoopHandle, Sample
from workbench.schedule.instruction import Variable
from workbench.targets import Target

RANDOM_COMPUTE_PRODUCER = "meta_schedule.random_compute_producer"


def _one_reduction_loop(sch: Schedule, block: BlockHandle | str) -> LoopHandle:
    """Move the block's reduction loops innermost, and fuse them."""
    site, loops = leaf_site(sch, block), sch.get_loops(block)
    terms = [handle for handle, loop in zip(loops, site.loops, strict=True) if reduces_over(site.block, loop)]
    own = loops[loops.index(terms[0]) :]
    if own != terms:
        sch.reorder(*(loop for loop in own if loop not in terms), *terms)
    fused: LoopHandle = sch.fuse(*terms) if len(terms) > 1 else terms[0]
    return fused


@dataclass
class AddRFactor(Rule):
    """Cuts a reduction's terms in two, and offers partial results over the outer piece, over the inner, and neither."""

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

        cut = sch.copy()
        terms = _one_reduction_loop(cut, block)
        pieces = cut.split(terms, cut.sample_perfect_tile(terms, 2, self.max_innermost_factor or -1))
        return [*filter(None, (attempt(cut, factor, piece) for piece in pieces)), sch.copy()]


@dataclass
class CrossThreadReduction(Rule):
    """Offers a reduction shared out over threadIdx.x, inside its consumer's loops if possible, and one untouched."""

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
        fused = attempt(sch, self._inside_consumer, block, depth) if depth >= 0 else None
        return [*filter(None, [fused or attempt(sch, self._on_its_own, block)]), sch.copy()]

    def _on_its_own(self, sch: Schedule, block: BlockHandle | str) -> None:
        _share_terms(sch, block, draw(sch, self.thread_extents))

    def _inside_consumer(self, sch: Schedule, block: BlockHandle | str, depth: int) -> None:
        consumer = sch.get_consumers(block)[0]
        loops = sch.get_loops(consumer)
        if bound := [loop for loop in loops if loop.kind in THREAD_TAGS]:
            threads = _extent_as_chosen(sch, bound[0])
        else:
            threads = draw(sch, self.thread_extents)
            sch.bind(sch.split(loops[-1], [None, threads])[1], "threadIdx.x")
        sch.compute_at(block, sch.get_loops(consumer)[depth], preserve_unit_loops=True)
        sch.set_scope(block, 0, "shared")
        _share_terms(sch, block, threads)


def _share_terms(sch: Schedule, block: BlockHandle | str, threads: int) -> None:
    sch.bind(sch.split(_one_reduction_loop(sch, block), [None, threads])[1], "threadIdx.x")


def _meeting_depth(sch: Schedule, site: Site) -> int:
    """Which of its first consumer's loops the reduction would go in, or -1 if it should stay apart."""
    consumers = sch.program.readers(site.block.buffer)
    if not consumers or has_reuse(consumers[0]) or COOPERATIVE_FETCH in consumers[0].block.annotations:
        return -1
    leading = list(takewhile(lambda loop: not reduces_over(site.block, loop), site.loops))
    return min(len(leading), len(common_loops(*(consumer.loops for consumer in consumers)))) - 1


def _extent_as_chosen(sch: Schedule, loop: LoopHandle) -> int:
    """The loop's extent, in a form that still equals it when the sketch is replayed with other decisions."""
    made = next((s for s in sch.step.lineage() if s.parent and loop.var not in s.parent.program.path_to), None)
    if made and (split := made.instructions[-1]).method == "split":
        factor = split.keywords["factors"][split.targets.index(made.variables[loop.var])]
        if isinstance(factor, Variable):
            sample = Sample(loop.extent)
            sample.draw = Draw(made, factor.name)
            return sample
    whole: int = sch.sample_perfect_tile(loop, 1, -1)[0]
    return whole
