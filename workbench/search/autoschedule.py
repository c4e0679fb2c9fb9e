"""A good schedule at once: the first rule's step again and again, leaving out those that replace the user's steps."""

from __future__ import annotations

import os
import warnings
from dataclasses import replace

from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.program import Program
from workbench.rules.auto.adapters import users_requests
from workbench.rules.auto.catalog import CPU_RULES, GPU_RULES
from workbench.rules.auto.choices import Choices
from workbench.rules.auto.decisions import decisions_in, with_users_steps
from workbench.rules.auto.feasibility import can_be_finished, new_build_error
from workbench.rules.auto.gpu.cache_placement import keep_in_global
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.preserving import PreservingSchedule
from workbench.rules.suggestions import taken, target_for_rules
from workbench.schedule import Schedule
from workbench.search.records import Records
from workbench.targets import Target


def autoschedule(
    program: Program | Schedule,
    target: Target | str = "cuda",
    *,
    records: Records | str | os.PathLike[str] | bool | None = None,
    device: str | None = None,
) -> Schedule:
    """A schedule of ordinary primitives, chosen from the program's shapes and the target's figures, with no measuring.

    Given a Schedule, it finishes a copy of it, and keeps its tiles, order, bindings and caches. A warning names each
    registered rule that cannot be followed, and each on-chip cache that has to move to global memory.

    `records` is a `Records`, its path, or True for the default file. With it, a program that has been tuned for this
    target and `device` gets the best schedule on record instead. A Schedule that has steps is then refused.
    """
    if not isinstance(program, Program | Schedule):
        raise WorkbenchError(f"wb.autoschedule needs a program or a Schedule, not {program!r:.80}.")
    start = program if isinstance(program, Schedule) else Schedule(program)
    target = Target(target)
    if records is not None and records is not False:
        if start.step.length:
            raise WorkbenchError("A record is a whole schedule, and would replace these steps. Pass sch.original.")
        tuned = Records(records).best(start.original, target, device)
        if tuned:
            return tuned
    return finish_by_rules(start, target, Choices())


def finish_by_rules(start: Schedule, target: Target, choices: Choices) -> Schedule:
    """A finished copy of `start`, in which the rules have taken their values from `choices`."""
    context = Context(target_for_rules(target), choices)
    run = _Run(start, context, check_each_step=False)
    run.finish()
    if not can_be_finished(run.sch.program, context):
        # Some step passed a limit of the target. Lowering after each one finds which, and leaves it out.
        run = _Run(start, context, check_each_step=True)
        run.finish()
    for reason in run.unfollowed.values():
        warnings.warn(reason, stacklevel=3)
    return run.sch


class _Run:
    """Takes the rules' steps on a copy of a schedule until none is left.

    `unfollowed` says why each thing that the user asked for, a block's rule or a cache, has not been done.
    """

    def __init__(self, start: Schedule, context: Context, check_each_step: bool) -> None:
        self.sch = start.copy()
        self._context = context
        self._decisions = decisions_in(start)
        self._check_each_step = check_each_step
        self.unfollowed: dict[str, str] = {}
        for request in users_requests(start.program, context.target):
            gone = f"The rule {request.rule!r} is not applied to {request.block}, which another rule has scheduled."
            self.unfollowed[request.block] = request.obstacle(context.target) or gone

    def finish(self) -> None:
        while self._follow_a_users_rule() or self._follow_a_heuristic():
            pass
        if self._context.target.is_gpu:
            self._keep_stranded_caches_in_global()

    def _follow_a_users_rule(self) -> bool:
        target = self._context.target
        for request in users_requests(self.sch.program, target):
            if request.obstacle(target):
                continue
            try:
                after = request.followed(self.sch, self._context, must_build=self._check_each_step)
            except ScheduleError as refusal:
                self.unfollowed[request.block] = f"{refusal} {request.block} is left to the other rules."
                continue
            self.unfollowed.pop(request.block, None)
            # What the user's own rule decides is the user's.
            steps = after.step.from_start()[len(self.sch.step.from_start()) :]
            self._decisions = with_users_steps(self._decisions, steps)
            self.sch = after
            return True
        return False

    def _follow_a_heuristic(self) -> bool:
        context = replace(self._context, decisions=self._decisions)
        rules = GPU_RULES if context.target.is_gpu else CPU_RULES
        for rule in rules:
            for proposal in rule(self.sch.program, context):
                if self._take(proposal, context):
                    return True
        return False

    def _take(self, proposal: Proposal, context: Context) -> bool:
        after = PreservingSchedule(self.sch, self._decisions) if self._decisions else self.sch.copy()
        try:
            proposal.steps(after)
        except ScheduleError:
            return False
        if after.step is self.sch.step:
            return False
        if self._check_each_step and new_build_error(self.sch.program, after.program, context) is not None:
            return False
        self.sch = after.copy()
        if isinstance(after, PreservingSchedule):
            self._decisions = after.decisions
        return True

    def _keep_stranded_caches_in_global(self) -> None:
        """An on-chip buffer that spans two launches cannot be built, so it is the one decision that may not last."""
        for proposal in keep_in_global(self.sch.program, self._context):
            after = taken(self.sch, proposal)
            if after:
                self.sch = after
                self.unfollowed[proposal.title] = f"{proposal.reason} It has no place there, so it is now global."
