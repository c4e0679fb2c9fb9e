"""Ranked next steps for a schedule, each with its reason."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import Any

from workbench.errors import ScheduleError, WorkbenchError
from workbench.rules.auto.adapters import metaschedule_tiling, metaschedule_winograd, users_requests
from workbench.rules.auto.catalog import CPU_OFFERS, CPU_RULES, GPU_OFFERS, GPU_REPORT_RULES, GPU_RULES
from workbench.rules.auto.feasibility import new_build_error
from workbench.rules.auto.heuristic import Context, Heuristic, Proposal
from workbench.rules.metaschedule.custom import SCHEDULE_RULE
from workbench.rules.metaschedule.rule import attempt
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Variable
from workbench.targets import Target

_MOST_RECOMMENDED, _MOST_OFFERED = 5, 3


@dataclass(frozen=True, repr=False)
class Suggestion:
    """A next step for a schedule, as `wb.suggest` gives it."""

    title: str
    """What it does, in one line."""
    reason: str
    """The finding that calls for it."""
    trace: Trace
    """Its primitives. To change a factor, edit `trace.as_python()` and run that instead."""

    def apply(self, sch: Schedule) -> None:
        """Take all of its steps on `sch`. If the schedule has moved on and one is refused, none is taken."""
        if not isinstance(sch, Schedule):
            raise WorkbenchError(f"A suggestion is applied to a Schedule, not to {type(sch).__name__}.")
        with sch.transaction(self.title):
            self.trace.apply(sch)

    def __repr__(self) -> str:
        return f"{self.title}. {self.reason}"


def suggest(sch: Schedule, target: Target | str = "cuda") -> list[Suggestion]:
    """Up to eight next steps for `sch` on `target`, the best first. `sch` does not change.

    Each has been tried on a copy, and none turns a schedule that could be built into one that cannot. Accepting the
    first again and again ends in an empty list. A registered rule that a block asks for and that cannot be followed is
    named in a warning.
    """
    if not isinstance(sch, Schedule):
        raise WorkbenchError(f"wb.suggest needs a Schedule, as in wb.Schedule(program), not {type(sch).__name__}.")
    context = Context(target_for_rules(target))
    if context.target.is_gpu:
        rules, offers = (*GPU_RULES, *GPU_REPORT_RULES), GPU_OFFERS
    else:
        rules, offers = CPU_RULES, CPU_OFFERS
    # Trying a proposal is costly, so only as many are tried as are shown.
    recommended = chain(_from_users_rules(sch, context), _from_rules(sch, context, rules))
    offered = _from_rules(sch, context, (*offers, metaschedule_winograd, metaschedule_tiling))
    shown = [*islice(recommended, _MOST_RECOMMENDED), *islice(offered, _MOST_OFFERED)]
    by_title = {suggestion.title: suggestion for suggestion in shown}
    return list(by_title.values())


def target_for_rules(target: Target | str) -> Target:
    """The target that the rules reason about. A GPU that is not CUDA's is taken for a plain one with its limits."""
    target = Target(target)
    if not target.is_gpu or target.kind == "cuda":
        return target
    limits = {
        "max_threads_per_block": target.max_threads_per_block,
        "max_shared_memory_per_block": target.max_shared_memory_per_block,
    }
    known_limits = {name: limit for name, limit in limits.items() if limit}
    return Target("cuda", arch="sm_70", keys=",".join(target.keys), **known_limits)


def taken(sch: Schedule, proposal: Proposal) -> Schedule | None:
    """A copy of `sch` with the proposal's steps, unless one is refused or there are none."""
    after = attempt(sch, proposal.steps)
    return after if after and after.step is not sch.step else None


def _from_rules(sch: Schedule, context: Context, rules: Iterable[Heuristic]) -> Iterator[Suggestion]:
    for rule in rules:
        for proposal in rule(sch.program, context):
            after = taken(sch, proposal)
            if after and new_build_error(sch.program, after.program, context) is None:
                yield Suggestion(proposal.title, proposal.reason, _steps_since(sch, after))


def _from_users_rules(sch: Schedule, context: Context) -> list[Suggestion]:
    """A rule that cannot be followed is offered for removal, so that its refusal shows where warnings do not."""
    followed, given_up = [], []
    for request in users_requests(sch.program, context.target):
        try:
            after = request.followed(sch, context, must_build=True)
        except ScheduleError as refusal:
            warnings.warn(str(refusal), stacklevel=3)
            after = sch.copy()
            after.unannotate(request.block, SCHEDULE_RULE)
            title = f"Schedule {request.block} without the rule {request.rule}"
            given_up.append(Suggestion(title, str(refusal), _steps_since(sch, after)))
        else:
            title = f"Schedule {request.block} by the rule {request.rule}"
            reason = f"{request.block} asks for that rule in its {SCHEDULE_RULE} annotation."
            followed.append(Suggestion(title, reason, _steps_since(sch, after)))
        if len(followed) == _MOST_RECOMMENDED:
            break
    return followed + given_up


def _steps_since(before: Schedule, after: Schedule) -> Trace:
    """The steps as a trace that stands by itself: the loops that it starts from are given by name."""
    loop_names = {variable: var.name for var, variable in before.step.variables.items()}

    def by_name(value: Any) -> Any:
        if isinstance(value, list):
            return [by_name(item) for item in value]
        if isinstance(value, Variable):
            return loop_names.get(value.name, value)
        return value

    instructions = []
    for step in after.step.from_start()[len(before.step.from_start()) :]:
        for instruction in step.instructions:
            arguments = tuple(by_name(value) for value in instruction.arguments)
            keywords = {key: by_name(value) for key, value in instruction.keywords.items()}
            instructions.append(replace(instruction, arguments=arguments, keywords=keywords))
            # From here on, the trace itself defines these variables.
            targets = instruction.targets
            assigned = [targets] if isinstance(targets, str) else targets
            for variable in assigned:
                loop_names.pop(variable, None)
    return Trace(tuple(instructions))
