"""Ranked next steps for a schedule, each with its reason."""

from __future__ import annotations

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from itertools import islice
from typing import Any

from workbench.errors import ScheduleError, WorkbenchError
from workbench.rules.auto.adapters import metaschedule_tiling, metaschedule_winograd, users_requests
from workbench.rules.auto.catalog import CPU_OFFERS, CPU_RULES, GPU_OFFERS, GPU_REPORT_RULES, GPU_RULES
from workbench.rules.auto.feasibility import new_build_error
from workbench.rules.auto.gains import Gains
from workbench.rules.auto.heuristic import Context, Heuristic, Proposal
from workbench.rules.auto.users_functions import Report, UsersRule, checked_rules, ways_of
from workbench.rules.metaschedule.custom import SCHEDULE_RULE
from workbench.rules.metaschedule.rule import attempt
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Variable
from workbench.targets import Target

_MOST_OWN, _MOST_RECOMMENDED, _MOST_OFFERED = 8, 5, 3
_NOISE = 1.1  # the estimate cannot tell apart times that are within this factor


@dataclass(frozen=True, repr=False)
class Suggestion:
    """A next step for a schedule, as `wb.suggest` gives it."""

    title: str
    """What it does, in one line."""
    reason: str
    """The finding that calls for it."""
    trace: Trace
    """Its primitives. To change a factor, edit `trace.as_python()` and run that instead."""
    gain: float | None = None
    """The estimated time before it over that after it, both with all loops bound: 2.0 is twice as fast. It is None
    where there is no estimate, as for a target other than CUDA or a schedule that cannot be built yet."""

    @property
    def gain_text(self) -> str:
        """As in "≈ 2.1× faster". It is empty if there is no `gain`."""
        if self.gain is None:
            return ""
        if self.gain > _NOISE:
            return f"≈ {_two_digits(self.gain)}× faster"
        if self.gain < 1 / _NOISE:
            return f"≈ {_two_digits(1 / self.gain)}× slower by itself"
        return "about as fast by itself"

    def apply(self, sch: Schedule) -> None:
        """Take all of its steps on `sch`. If the schedule has moved on and one is refused, none is taken."""
        if not isinstance(sch, Schedule):
            raise WorkbenchError(f"A suggestion is applied to a Schedule, not to {type(sch).__name__}.")
        with sch.transaction(self.title):
            self.trace.apply(sch)

    def __repr__(self) -> str:
        return f"{self.title}{self._gain_note}. {self.reason}"

    def _repr_html_(self) -> str:
        heading = f"<b>{escape(self.title)}</b><i>{escape(self._gain_note)}</i>"
        return f'<p class="workbench-suggestion">{heading}<br>{escape(self.reason)}</p>'

    @property
    def _gain_note(self) -> str:
        return f" (estimated: {self.gain_text})" if self.gain_text else ""


def _two_digits(ratio: float) -> str:
    return f"{ratio:.1f}" if ratio < 9.95 else f"{float(f'{ratio:.2g}'):,.0f}"


@dataclass(frozen=True, slots=True)
class _Tried:
    """A suggestion, the rule that made it, and the schedule that it leads to."""

    suggestion: Suggestion
    rule: Heuristic
    after: Schedule


def suggest(sch: Schedule, target: Target | str = "cuda", *, rules: Sequence[UsersRule] = ()) -> list[Suggestion]:
    """Up to eight next steps for `sch` on `target`, the best first. `sch` does not change.

    For CUDA they are ranked by their estimated `gain`, but none comes before an earlier rule's step that it would rule
    out. Each has been tried on a copy, and none turns a schedule that could be built into one that cannot. Accepting
    the first again and again ends in an empty list. A registered rule that a block asks for and that cannot be followed
    is named in a warning.

    `rules` are your own functions of `(sch)` or `(sch, block)`, or `wb.rules.Rule`s. Up to eight of their steps come
    before the others. One that is refused or changes nothing is left out, and any other failure is a warning.
    """
    if not isinstance(sch, Schedule):
        raise WorkbenchError(f"wb.suggest needs a Schedule, as in wb.Schedule(program), not {type(sch).__name__}.")
    problems: list[str] = []
    suggestions = suggestions_for(sch, target, checked_rules(rules), problems.append)
    for problem in dict.fromkeys(problems):
        warnings.warn(problem, stacklevel=2)
    return suggestions


def suggestions_for(
    sch: Schedule, target: Target | str, rules: Sequence[UsersRule], report: Report
) -> list[Suggestion]:
    """As `suggest`, for a thread whose warnings nobody would see."""
    context = Context(target_for_rules(target))
    if context.target.is_gpu:
        built_in, offers = (*GPU_RULES, *GPU_REPORT_RULES), GPU_OFFERS
    else:
        built_in, offers = CPU_RULES, CPU_OFFERS
    gains = Gains(sch.program, context) if Target(target).kind == "cuda" else None
    # Trying a proposal is costly, so only as many are tried as are shown.
    requested = _from_users_rules(sch, context, gains, report)[:_MOST_RECOMMENDED]
    recommended = islice(_from_rules(sch, context, gains, built_in), _MOST_RECOMMENDED - len(requested))
    offering = (*offers, metaschedule_winograd, metaschedule_tiling)
    offered = islice(_from_rules(sch, context, gains, offering), _MOST_OFFERED)
    own = _from_functions(sch, rules, Target(target), context, gains, report)
    shown = [*own, *requested, *_ranked(recommended, context), *_ranked(offered, context)]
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


def _from_rules(sch: Schedule, context: Context, gains: Gains | None, rules: Iterable[Heuristic]) -> Iterator[_Tried]:
    for rule in rules:
        for proposal in rule(sch.program, context):
            after = taken(sch, proposal)
            if not after:
                continue
            suggestion = _suggestion(proposal.title, proposal.reason, sch, after, gains)
            # What has a gain has been built already.
            if suggestion.gain or new_build_error(sch.program, after.program, context) is None:
                yield _Tried(suggestion, rule, after)


def _suggestion(title: str, reason: str, before: Schedule, after: Schedule, gains: Gains | None) -> Suggestion:
    gain = gains.of(after.program) if gains else None
    return Suggestion(title, reason, _steps_since(before, after), gain)


def _ranked(in_rules_order: Iterable[_Tried], context: Context) -> list[Suggestion]:
    ranked: list[_Tried] = []
    for tried in in_rules_order:
        position = len(ranked)
        while position and _goes_before(tried, ranked[position - 1], context):
            position -= 1
        ranked.insert(position, tried)
    return [tried.suggestion for tried in ranked]


def _goes_before(later: _Tried, earlier: _Tried, context: Context) -> bool:
    """Whether a later rule's step gains clearly more than an earlier rule's, and leaves that one open."""
    if later.suggestion.gain is None or earlier.suggestion.gain is None:
        return False
    # A step that loses by itself prepares others, as split-K does tiling. Only a real gain may put it off.
    if later.suggestion.gain <= _NOISE * max(earlier.suggestion.gain, 1):
        return False
    for proposal in earlier.rule(later.after.program, context):
        if proposal.title == earlier.suggestion.title:
            return taken(later.after, proposal) is not None
    return False


def _from_users_rules(sch: Schedule, context: Context, gains: Gains | None, report: Report) -> list[Suggestion]:
    """A rule that cannot be followed is offered for removal, so that its refusal shows where warnings do not."""
    followed, given_up = [], []
    for request in users_requests(sch.program, context.target):
        try:
            after = request.followed(sch, context, must_build=True)
        except ScheduleError as refusal:
            report(str(refusal))
            after = sch.copy()
            after.unannotate(request.block, SCHEDULE_RULE)
            title = f"Schedule {request.block} without the rule {request.rule}"
            given_up.append(_suggestion(title, str(refusal), sch, after, gains))
        else:
            title = f"Schedule {request.block} by the rule {request.rule}"
            reason = f"{request.block} asks for that rule in its {SCHEDULE_RULE} annotation."
            followed.append(_suggestion(title, reason, sch, after, gains))
        if len(followed) == _MOST_RECOMMENDED:
            break
    return followed + given_up


def _from_functions(
    sch: Schedule, rules: Sequence[UsersRule], target: Target, context: Context, gains: Gains | None, report: Report
) -> list[Suggestion]:
    found = []
    for way in islice(ways_of(rules, sch, target, context, report), _MOST_OWN):
        found.append(_suggestion(way.title, way.reason, sch, way.after, gains))
    return sorted(found, key=lambda suggestion: -(suggestion.gain or 0))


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
