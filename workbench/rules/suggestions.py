"""Ranked next steps for a schedule, each with its reason."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from itertools import chain, islice, takewhile
from typing import Any

from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.program import Node, Program, blocks_of
from workbench.rules.auto.adapters import Request, classic_tiling, classic_winograd, users_requests
from workbench.rules.auto.catalog import CPU_OFFERS, CPU_RULES, GPU_OFFERS, GPU_RULES
from workbench.rules.auto.findings import answer_the_report
from workbench.rules.auto.gpu.binding import bind_the_rest
from workbench.rules.auto.proposal import Proposal, Rule
from workbench.rules.metaschedule.custom import SCHEDULE_RULE
from workbench.rules.metaschedule.rule import attempt
from workbench.runtime.limits import launch_needs
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Variable
from workbench.targets import Target

_MOST_OWN, _MOST_OTHERS = 5, 3


@dataclass(frozen=True, repr=False)
class Suggestion:
    """`trace` holds its primitives. To change a factor, edit `trace.as_python()` and run that instead."""

    title: str
    reason: str
    trace: Trace

    def apply(self, sch: Schedule) -> None:
        """Take its steps on `sch`: all of them, or if the schedule has moved on and one is refused, none."""
        with sch.transaction(self.title) if isinstance(sch, Schedule) else nullcontext():
            self.trace.apply(sch)

    def __repr__(self) -> str:
        return f"{self.title}. {self.reason}"


def figures_for(target: Target | str) -> Target:
    """The target that the rules reason about. A GPU that is not CUDA's is taken for a plain one with its limits."""
    target = Target(target)
    if not target.is_gpu or target.kind == "cuda":
        return target
    limits = {"max_threads_per_block": target.max_threads_per_block}
    limits["max_shared_memory_per_block"] = target.max_shared_memory_per_block
    return Target("cuda", arch="sm_70", keys=",".join(target.keys), **{key: n for key, n in limits.items() if n})


def building_rules(target: Target) -> tuple[Rule, ...]:
    """The rules that build a schedule up, in the order in which their steps are best taken."""
    return GPU_RULES if target.is_gpu else CPU_RULES


def taken(sch: Schedule, proposal: Proposal) -> Schedule | None:
    """A copy of `sch` with the proposal's steps, unless one is refused or there are none."""
    after = attempt(sch, proposal.steps)
    return after if after and after.step is not sch.step else None


def _part(program: Program, nests: Iterable[Node]) -> Program:
    """Those nests as a program, with the others that share their on-chip buffers or write the same ones."""
    inside, pending = set(), list(nests)
    while pending:
        if (nest := pending.pop()) not in inside:
            inside.add(nest)
            for block in blocks_of(nest):
                on_chip = (buffer for buffer in (block.buffer, *block.inputs) if buffer.scope != "global")
                tied = (*program.writers(block.buffer), *(site for buffer in on_chip for site in program.users(buffer)))
                pending += (site.node_at(0) for site in tied)
    body = tuple(nest for nest in program.body if nest in inside)
    blocks = [block for nest in body for block in blocks_of(nest)]
    written = dict.fromkeys(block.buffer for block in blocks)
    used = dict.fromkeys(buffer for block in blocks for buffer in (*block.inputs, block.buffer))
    leaving = (
        buffer
        for buffer in written
        if buffer in program.outputs or any(site.node_at(0) not in inside for site in program.readers(buffer))
    )
    inputs = tuple(buffer for buffer in used if buffer not in written or buffer in program.inputs)
    return replace(program, inputs=inputs, outputs=tuple(leaving), body=body)


def _why_unfinished(program: Program, target: Target) -> WorkbenchError | None:
    sch = Schedule(program)
    for proposal in list(bind_the_rest(program, target)) if target.is_gpu else ():
        sch = taken(sch, proposal) or sch
    try:
        launch_needs(sch.program, target, quick=True)
    except WorkbenchError as error:
        return error
    return None


def can_be_finished(program: Program, target: Target) -> bool:
    """Whether it builds, once whatever is not on the GPU yet has been bound."""
    return _why_unfinished(program, target) is None


def does_no_harm(before: Program, after: Program, target: Target) -> bool:
    """Whether the nests that a step changed can be finished, if they could before. The others need no second look."""
    old, new = set(before.body), set(after.body)
    return can_be_finished(_part(after, new - old), target) or not can_be_finished(_part(before, old - new), target)


def by_users_rule(sch: Schedule, request: Request, target: Target, careful: bool) -> Schedule:
    """A copy of `sch` after the rule that is asked for. If it cannot be followed, a ScheduleError names it."""
    if obstacle := request.obstacle(target):
        raise ScheduleError(obstacle)
    after = sch.copy()
    request.proposal(target).steps(after)
    if careful and not does_no_harm(sch.program, after.program, target):
        why = _why_unfinished(_part(after.program, set(after.program.body) - set(sch.program.body)), target)
        raise ScheduleError(f"The rule {request.rule!r} gives {request.block} loops that cannot be built. {why}")
    return after


def _steps_since(before: Schedule, after: Schedule) -> Trace:
    """The steps as a trace that stands by itself: the loops that it starts from are given by name."""
    known = {variable: var.name for var, variable in before.step.variables.items()}

    def by_name(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(by_name, value))
        return known.get(value.name, value) if isinstance(value, Variable) else value

    instructions = []
    for step in reversed(list(takewhile(lambda step: step is not before.step, after.step.lineage()))):
        for own in step.instructions:
            keywords = {key: by_name(value) for key, value in own.keywords.items()}
            instructions.append(replace(own, arguments=tuple(map(by_name, own.arguments)), keywords=keywords))
            for name in [own.targets] if isinstance(own.targets, str) else own.targets:
                known.pop(name, None)
    return Trace(tuple(instructions))


def _suggestions(sch: Schedule, target: Target, rules: Iterable[Rule]) -> Iterator[Suggestion]:
    for rule in rules:
        for proposal in rule(sch.program, target):
            after = taken(sch, proposal)
            if after and does_no_harm(sch.program, after.program, target):
                yield Suggestion(proposal.title, proposal.reason, _steps_since(sch, after))


def _for_users_rules(sch: Schedule, target: Target) -> list[Suggestion]:
    """A rule that cannot be followed is offered for removal, so that its refusal shows where warnings do not."""
    followed, given_up = [], []
    for request in users_requests(sch.program, target):
        try:
            after = by_users_rule(sch, request, target, careful=True)
        except ScheduleError as refusal:
            warnings.warn(str(refusal), stacklevel=3)
            after = sch.copy()
            after.unannotate(request.block, SCHEDULE_RULE)
            title = f"Schedule {request.block} without the rule {request.rule}"
            given_up.append(Suggestion(title, str(refusal), _steps_since(sch, after)))
        else:
            proposal = request.proposal(target)
            followed.append(Suggestion(proposal.title, proposal.reason, _steps_since(sch, after)))
        if len(followed) == _MOST_OWN:
            break
    return followed + given_up


def suggest(sch: Schedule, target: Target | str = "cuda") -> list[Suggestion]:
    """Up to eight next steps, the best first. Each has been tried, and leaves a schedule that can still be built.

    Accepting the first again and again ends in an empty list.
    """
    if not isinstance(sch, Schedule):
        raise WorkbenchError(f"wb.suggest needs a Schedule, as in wb.Schedule(program), not {type(sch).__name__}.")
    device = figures_for(target)
    own = (*building_rules(device), *([answer_the_report] if device.is_gpu else []))
    others = (*(GPU_OFFERS if device.is_gpu else CPU_OFFERS), classic_winograd, classic_tiling)
    found: dict[str, Suggestion] = {}
    best = chain(_for_users_rules(sch, device), _suggestions(sch, device, own))
    for suggestions, most in ((best, _MOST_OWN), (_suggestions(sch, device, others), _MOST_OTHERS)):
        found |= {one.title: one for one in islice(suggestions, most)}
    return list(found.values())
