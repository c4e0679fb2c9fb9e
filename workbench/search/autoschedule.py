"""A good schedule at once: the best suggestion again and again, leaving out those that replace the user's steps."""

from __future__ import annotations

import os
import warnings
from typing import Self

from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.program import Program
from workbench.rules.auto.adapters import users_requests
from workbench.rules.auto.kept import Keeping, decided_in, keeping, with_decisions
from workbench.rules.auto.placing import keep_in_global
from workbench.rules.auto.proposal import Proposal
from workbench.rules.suggestions import (
    building_rules,
    by_users_rule,
    can_be_finished,
    does_no_harm,
    figures_for,
    taken,
)
from workbench.schedule import Schedule
from workbench.search.records import Records
from workbench.targets import Target


class _Run:
    """`unfollowed` says why each thing that the user asked for, a block's rule or a cache, has not been done."""

    def __init__(self, start: Schedule, target: Target, careful: bool) -> None:
        self.sch, self._kept, self._target, self._careful = start, decided_in(start), target, careful
        self.unfollowed: dict[str, str] = {}
        for request in users_requests(start.program, target):
            gone = f"The rule {request.rule!r} is not applied to {request.block}, which another rule has scheduled."
            self.unfollowed[request.block] = request.obstacle(target) or gone

    def finish(self) -> Self:
        while self._follow_a_users_rule() or self._follow_an_own_rule():
            pass
        self._keep_stranded_caches_in_global()
        return self

    def _follow_a_users_rule(self) -> bool:
        for request in users_requests(self.sch.program, self._target):
            if request.obstacle(self._target):
                continue
            try:
                after = by_users_rule(self.sch, request, self._target, self._careful)
            except ScheduleError as refusal:
                self.unfollowed[request.block] = f"{refusal} {request.block} is left to the other rules."
                continue
            self.unfollowed.pop(request.block, None)
            # What the user's own rule decides is the user's.
            steps = after.step.from_start()[len(self.sch.step.from_start()) :]
            self.sch, self._kept = after, with_decisions(self._kept, steps)
            return True
        return False

    def _follow_an_own_rule(self) -> bool:
        with keeping(self._kept):
            for rule in building_rules(self._target):
                for proposal in rule(self.sch.program, self._target):
                    if self._take(proposal):
                        return True
        return False

    def _take(self, proposal: Proposal) -> bool:
        after = Keeping(self.sch, self._kept) if self._kept else self.sch.copy()
        try:
            proposal.steps(after)
        except ScheduleError:
            return False
        if after.step is self.sch.step:
            return False
        if self._careful and not does_no_harm(self.sch.program, after.program, self._target):
            return False
        self.sch = after.copy()
        if isinstance(after, Keeping):
            self._kept = after.kept
        return True

    def _keep_stranded_caches_in_global(self) -> None:
        """An on-chip buffer that spans two launches cannot be built, so it is the one decision that may not last."""
        for proposal in list(keep_in_global(self.sch.program, self._target)) if self._target.is_gpu else ():
            if after := taken(self.sch, proposal):
                self.sch = after
                self.unfollowed[proposal.title] = f"{proposal.reason} It has no place there, so it is now global."


def autoschedule(
    program: Program | Schedule,
    target: Target | str = "cuda",
    *,
    records: Records | str | os.PathLike[str] | bool | None = None,
    device: str | None = None,
) -> Schedule:
    """A schedule chosen from the program's shapes and the target's figures, with no measuring.

    It is made of ordinary primitives. Given a Schedule, it finishes a copy of it, and keeps its tiles, order, bindings
    and caches. With `records`, a program that has been tuned for this target and `device` gets the best schedule on
    record instead.
    """
    if not isinstance(program, Program | Schedule):
        raise WorkbenchError(f"wb.autoschedule needs a program or a Schedule, not {program!r:.80}.")
    start, figures = program.copy() if isinstance(program, Schedule) else Schedule(program), figures_for(target)
    if records is not None and records is not False:
        if start.step.length:
            raise WorkbenchError("A record is a whole schedule, and would replace these steps. Pass sch.original.")
        if tuned := Records(records).best(start.original, target, device):
            return tuned
    run = _Run(start, figures, careful=False).finish()
    if not can_be_finished(run.sch.program, figures):
        # Some step passed a limit of the target. Lowering after each one finds which, and leaves it out.
        run = _Run(start, figures, careful=True).finish()
    for reason in run.unfollowed.values():
        warnings.warn(reason, stacklevel=2)
    return run.sch
