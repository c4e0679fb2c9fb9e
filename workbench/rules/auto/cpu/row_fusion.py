"""Row-wise stages in one loop, so that a row stays in cache."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.row_groups import RowGroup, merge_rows, row_groups
from workbench.schedule import Schedule


def rows_in_one_nest(program: Program, context: Context) -> Iterator[Proposal]:
    for group in row_groups(program, several_outputs=True):
        stages = [block.name for block in group.blocks]
        if len(stages) > 1 and group.rank:
            yield Proposal(
                f"Finish each row of {group.last.name} before the next",
                f"{', '.join(stages)} are {len(stages)} passes over memory; one row at a time stays in cache.",
                partial(_row_by_row, group=group),
            )


def _row_by_row(sch: Schedule, group: RowGroup) -> None:
    if group.other_outputs:
        row_loop = merge_rows(sch, group)
    else:
        row_loop = sch.step.block_named(group.last.name).loops[group.rank - 1].name
    for block in reversed(group.inner_stages):
        sch.compute_at(block.name, row_loop)
