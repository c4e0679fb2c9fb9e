"""The rule that samples where a producer is computed among its consumer's loops."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.nodes import Site
from workbench.rules.common.queries import is_alone, is_tiled, site_of
from workbench.rules.metaschedule.reductions import RANDOM_COMPUTE_PRODUCER
from workbench.rules.metaschedule.rule import Rule
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle


def place_at_random(sch: Schedule, block: BlockHandle | str) -> None:
    location = sch.sample_compute_location(block)
    sch.compute_at(block, location, preserve_unit_loops=True)


def _is_unplaced(sch: Schedule, site: Site) -> bool:
    """A block that an earlier draw left at the root may be elsewhere, or gone, when the sketch is replayed."""
    for instruction in sch.trace:
        if instruction.method == "sample_compute_location" and instruction.arguments[0] == site.block.name:
            return False
    return bool(site.loops) and is_alone(site) and not is_tiled(site.block)


@dataclass
class RandomComputeLocation(Rule):
    """Draws a compute location for an untiled producer with loops of its own, and then for its rfactor block."""

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        sch = sch.copy()
        if site and _is_unplaced(sch, site) and sch.get_consumers(block):
            partials = []
            if RANDOM_COMPUTE_PRODUCER in site.block.annotations:
                partials = sch.get_producers(block)
                sch.unannotate(block, RANDOM_COMPUTE_PRODUCER)
            for placed in (block, *partials):
                place_at_random(sch, placed)
        return [sch]
