"""Cumulative sums, in which each element waits for the last unless `split_scan` cuts them into parts."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.ir.nodes import Loop, Site
from workbench.ir.program import Program
from workbench.ir.scans import scan_of
from workbench.rules.auto.heuristic import Context
from workbench.rules.common.queries import has_one_loop_per_axis, is_unscheduled, iterations
from workbench.rules.common.schedule_helpers import Handle
from workbench.schedule import Schedule


@dataclass(frozen=True, slots=True)
class OpenScan:
    """A scan with a nest of serial loops to itself. It runs along `loop`, with the loops `inner` inside that."""

    site: Site
    loop: Loop

    @property
    def name(self) -> str:
        return self.site.block.name

    @property
    def inner(self) -> tuple[Loop, ...]:
        return self.site.loops[self.site.loops.index(self.loop) + 1 :]

    @property
    def runs(self) -> int:
        """How many independent sums it has."""
        return iterations(self.site.loops) // self.loop.extent


def open_scans(program: Program, context: Context) -> Iterator[OpenScan]:
    for site in program.sites:
        scan = scan_of(site.block)
        if scan and is_unscheduled(site) and has_one_loop_per_axis(site) and not context.decisions.has_loops_of(site):
            along = site.block.bindings[scan.axis].as_var
            yield OpenScan(site, next(loop for loop in site.loops if loop.var is along))


def split_into_nests(sch: Schedule, scan: OpenScan, length: int) -> Handle:
    """`split_scan`, with a nest of its own for each of its three stages. Returns the loop within a part."""
    _, within = sch.split_scan(scan.loop.name, length)
    for depth in reversed(range(scan.site.loops.index(scan.loop))):
        for _ in range(2):
            sch.fission(sch.step.block_named(scan.name).loops[depth].name, 1)
    return within
