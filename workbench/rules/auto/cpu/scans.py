"""Cumulative sums along rows: a running sum in a register, on every core."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.integers import ceil_div, round_up
from workbench.ir.program import Program
from workbench.ir.simplify import interval
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.scans import OpenScan, open_scans, split_into_nests
from workbench.rules.common.queries import iterations
from workbench.schedule import Schedule

_LEAST_PER_CORE = 2**15
_SHORTEST, _UNROLLED = 16, 32
_PART_MULTIPLE = 256  # whole vectors for the totals, and whole cache lines


def schedule_scans(program: Program, context: Context) -> Iterator[Proposal]:
    for scan in open_scans(program, context):
        length = scan.loop.extent
        if iterations(scan.inner) > 1:
            continue
        parts = min(context.cores // scan.runs, length // _LEAST_PER_CORE)
        if parts > 1:
            yield Proposal(
                f"Scan {scan.name} in {parts} parts",
                f"One core would add up {length:,} values, each waiting for the last. With the parts' totals found "
                "first, in vectors, each core can finish a part. That may change how the result rounds.",
                partial(split_into_nests, scan=scan, length=round_up(ceil_div(length, parts), _PART_MULTIPLE)),
            )
        elif length >= _SHORTEST:
            yield Proposal(
                f"Unroll {scan.name} along its sum",
                "Each element reads the last one back from memory. In unrolled steps, that stays in a register.",
                partial(_unroll, scan=scan),
            )


def _unroll(sch: Schedule, scan: OpenScan) -> None:
    """The first group of steps, and those that may be cut short, get loops of their own, so the rest need no tests."""
    if scan.loop.extent <= 2 * _UNROLLED:
        sch.unroll(scan.loop.name)
        return
    groups, steps = sch.split(scan.loop.name, factors=[None, _UNROLLED])
    sch.unroll(steps)
    whole = _shortest_run(scan) // _UNROLLED
    if 1 < whole < groups.extent:
        sch.peel(groups, whole - groups.extent)
    sch.peel(groups, 1)


def _shortest_run(scan: OpenScan) -> int:
    var, shortest = scan.loop.var, scan.loop.extent
    for bound in scan.site.block.facts:
        for margin in bound.margins():
            slope = margin.coefficient(var)
            if slope < 0:
                least, _ = interval(margin - var.index * slope)
                shortest = min(shortest, least // -slope + 1)
    return shortest
