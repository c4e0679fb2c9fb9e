"""Recurrences that run both along and across rows, as in a Gauss-Seidel sweep.

Each point waits for the one before it, and so for all of its arithmetic. A few rows, each a little behind the one
above, keep the processor busy instead:

    for i: for j: A[i, j] = f(A[i, j - 1], A[i - 1, j])   ->   for i0: for j: unrolled i1: the same at j - i1
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import write_of
from workbench.analysis.dependences import race
from workbench.errors import ScheduleError
from workbench.ir.nodes import Loop, Site, loops_of
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.wavefronts import skew_past
from workbench.rules.common.queries import is_plain_loop, offset_of
from workbench.schedule import Schedule

_ROWS = 8
_SHORTEST_ROW = 32


def interleave_rows(program: Program, context: Context) -> Iterator[Proposal]:
    for rows in loops_of(program.body):
        points = rows.body[0]
        if len(rows.body) > 1 or not isinstance(points, Loop) or any(loops_of(points.body)):
            continue
        if rows.extent < _ROWS or points.extent < _SHORTEST_ROW or not (is_plain_loop(rows) and is_plain_loop(points)):
            continue
        if not all(_is_point_update(site, rows, points, context) for site in points.sites):
            continue
        if race(program.path_to[rows.var]) and race(program.path_to[points.var]):
            name = points.sites[-1].block.name
            count = context.choose(f"{name}.rows", _ROWS, (2, 4, 8))
            yield Proposal(
                f"Interleave {count} rows of {name}",
                f"Each iteration of {points.name} waits for the last. With each row a little behind the one above, "
                f"{count} of them can advance together.",
                partial(_interleave, rows=rows.name, points=points.name, count=count),
            )


def _is_point_update(site: Site, rows: Loop, points: Loop, context: Context) -> bool:
    if site.block.reducer or context.decisions.has_loops_of(site):
        return False
    return {rows.var, points.var} <= offset_of(write_of(site)).vars


def _interleave(sch: Schedule, rows: str, points: str, count: int) -> None:
    _, row = sch.split(rows, factors=[None, count])
    fronts = sch.get_loops(sch.program.loop(sch.step.loop_named(points)).sites[0].block.name)[-1]
    if not skew_past(sch, row, fronts, longest=2 * fronts.extent):
        raise ScheduleError(f"No skew makes the rows of {points} independent.")
    sch.unroll(row)
