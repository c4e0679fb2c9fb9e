"""A good schedule at once: what accepting the best suggestion again and again would give."""

from __future__ import annotations

import os

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.rules.suggestions import building_rules, can_be_finished, does_no_harm, figures_for, taken
from workbench.runtime.records import Records
from workbench.schedule import Schedule
from workbench.targets import Target


def _next_step(sch: Schedule, target: Target, careful: bool) -> Schedule | None:
    for rule in building_rules(target):
        for proposal in rule(sch.program, target):
            if (after := taken(sch, proposal)) and (not careful or does_no_harm(sch.program, after.program, target)):
                return after
    return None


def _follow_rules(sch: Schedule, target: Target, careful: bool) -> Schedule:
    while after := _next_step(sch, target, careful):
        sch = after
    return sch


def autoschedule(
    program: Program | Schedule,
    target: Target | str = "cuda",
    *,
    records: Records | str | os.PathLike[str] | bool | None = None,
    device: str | None = None,
) -> Schedule:
    """A schedule chosen from the program's shapes and the target's figures, with no measuring.

    It is made of ordinary primitives. Given a Schedule, it finishes a copy of it. With `records`, a program that has
    been tuned for this target and `device` gets the best schedule on record instead.
    """
    if not isinstance(program, Program | Schedule):
        raise WorkbenchError(f"wb.autoschedule needs a program or a Schedule, not {program!r:.80}.")
    start, figures = program.copy() if isinstance(program, Schedule) else Schedule(program), figures_for(target)
    if records is not None and records is not False:
        if start.step.length:
            raise WorkbenchError("A record is a whole schedule, and would replace these steps. Pass sch.original.")
        if tuned := Records(records).best(start.original, target, device):
            return tuned
    sch = _follow_rules(start, figures, careful=False)
    if can_be_finished(sch.program, figures):
        return sch
    # Some step passed a limit of the target. Lowering after each one finds which, and leaves it out.
    return _follow_rules(start, figures, careful=True)
