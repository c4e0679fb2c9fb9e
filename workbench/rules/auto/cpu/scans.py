"""Cumulative sums along rows: a running sum in a register, on every core."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from operator import methodcaller

from workbench.integers import ceil_div, round_up
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.scans import open_scans, split_into_nests
from workbench.rules.common.queries import has_branch, iterations

_LEAST_PER_CORE = 2**15
_SHORTEST_PEELED = 16
_PART_MULTIPLE = 256  # whole vectors for the totals, and whole cache lines


def schedule_scans(program: Program, context: Context) -> Iterator[Proposal]:
    for scan in open_scans(program, context):
        length = scan.loop.extent
        if iterations(scan.inner) > 1 or scan.site.block.partial:
            continue
        parts = min(context.cores // scan.runs, length // _LEAST_PER_CORE)
        if parts > 1:
            yield Proposal(
                f"Scan {scan.name} in {parts} parts",
                f"One core would add up {length:,} values, each waiting for the last. With the parts' totals found "
                "first, in vectors, each core can finish a part. That may change how the result rounds.",
                partial(split_into_nests, scan=scan, length=round_up(ceil_div(length, parts), _PART_MULTIPLE)),
            )
        elif length >= _SHORTEST_PEELED and has_branch(scan.site.block):
            yield Proposal(
                f"Peel the first element of {scan.name}",
                "Without the test for the first element, the running sum can stay in a register.",
                methodcaller("peel", scan.loop.name, 1),
            )
