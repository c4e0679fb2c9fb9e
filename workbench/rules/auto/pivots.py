"""Index-set splitting, for a loop that would be independent but for the one iteration that writes the pivot's row.

for k: for i: A[i] = f(A[i], A[k])   ->   for k: (for i < k: ...); (i = k: ...); (for i > k: ...)
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from workbench.analysis.accesses import reads_of, write_of
from workbench.analysis.conflicts import find_conflict
from workbench.analysis.dependences import sites_under
from workbench.ir.nodes import Loop
from workbench.rules.common.schedule_helpers import name_of
from workbench.schedule import Schedule


class Pivot(NamedTuple):
    """The counter of `loop` meets the pivot where it is that of `outer` plus `offset`."""

    loop: str
    outer: str
    offset: int


def pivots_of(path: tuple[Loop, ...]) -> list[Pivot]:
    """One for each loop, from the last of `path` inwards, that has a pivot among the loops around. Innermost first."""
    found = {pivot.loop: (depth, pivot) for depth, pivot in _pivots(path)}
    return [pivot for _, pivot in sorted(found.values(), reverse=True)]


def _pivots(path: tuple[Loop, ...]) -> Iterator[tuple[int, Pivot]]:
    around = [loop.var for loop in path[:-1]]
    for site in sites_under(path):
        write = write_of(site)
        for read in reads_of([site], write.buffer):
            for written, used in zip(write.simple_indices, read.simple_indices, strict=True):
                var, outer = (written - written.const).as_var, (used - used.const).as_var
                if var is None or outer is None or var in around or outer not in around:
                    continue
                if find_conflict(write, read, around, rises=var):
                    yield site.vars.index(var), Pivot(var.name, outer.name, used.const - written.const)


def cut_at(sch: Schedule, pivot: Pivot) -> list[str]:
    """Returns the three loops. Counted from the pivot, the place to cut is a constant."""
    before = sch.step.loop_named(pivot.outer).extent - 1 + pivot.offset
    sch.skew(pivot.outer, pivot.loop, -1)
    return [name_of(part) for part in sch.loop_partition(pivot.loop, [before, 1, None])]
