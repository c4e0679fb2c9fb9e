"""The rule that leaves a producer's place among its consumer's loops to chance."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.program import Site
from workbench.rules.common.queries import is_alone, is_tiled, site_of
from workbench.rules.metaschedule.reductions import RANDOM_COMPUTE_PRODUCER
from workbench.rules.metaschedule.rule import Rule
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle


def place_at_random(sch: Schedule, block: BlockHandle | str) -> None:
    sch.compute_at(block, sch.sample_compute_location(block), preserve_unit_loops=True)


def _is_unplaced(sch: Schedule, site: Site) -> bool:
    """A block that an earlier draw left at the root may be elsewhere, or gone, when the sketch is replayed."""
    drawn = any(i.method == "sample_compute_location" and i.arguments[0] == site.block.name for i in sch.trace)
    return bool(site.loops) and is_alone(site) and not is_tiled(site.block) and not drawn


@dataclass
class RandomComputeLocation(Rule):
    """Draws a place for an untiled producer that stands alone, and then for its partial results if it has any."""

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        sch, site = sch.copy(), site_of(sch, block)
        if site and _is_unplaced(sch, site) and sch.get_consumers(block):
            partials = []
            if RANDOM_COMPUTE_PRODUCER in site.block.annotations:
                partials = sch.get_producers(block)
                sch.unannotate(block, RANDOM_COMPUTE_PRODUCER)
            for placed in (block, *partials):
                place_at_random(sch, placed)
        return [sch]
