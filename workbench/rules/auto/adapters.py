"""Adapters that turn MetaSchedule rules, and those that users register, into proposals."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from workbench.errors import ScheduleError
from workbench.ir.program import Program
from workbench.rules.auto.feasibility import new_build_error
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import exists, has_reuse, is_untouched, times_read
from workbench.rules.metaschedule.custom import SCHEDULE_RULE, ApplyCustomRule, is_users_rule, registered
from workbench.rules.metaschedule.defaults import default_rules
from workbench.rules.metaschedule.rewrites import RewriteCooperativeFetch
from workbench.rules.metaschedule.rule import Rule
from workbench.rules.metaschedule.tiling import MultiLevelTiling
from workbench.rules.metaschedule.winograd import WINOGRAD_RULES
from workbench.schedule import Schedule
from workbench.targets import Target


@dataclass(frozen=True, slots=True)
class RuleRequest:
    """A block, or the root, whose annotation names a rule. The rule can run only while the block is `untouched`."""

    block: str
    rule: str
    untouched: bool

    def obstacle(self, target: Target) -> str | None:
        """Why the rule cannot even be tried."""
        if not registered(target, self.rule):
            return f"No rule {self.rule!r} is registered for {' or '.join(target.keys)}, and {self.block} asks for it."
        if not self.untouched:
            return f"The rule {self.rule!r} is not applied to {self.block}, whose loops have been changed already."
        return None

    def followed(self, sch: Schedule, context: Context, must_build: bool) -> Schedule:
        """A copy of `sch` after the rule. If it cannot be followed, a ScheduleError names it and says why."""
        obstacle = self.obstacle(context.target)
        if obstacle:
            raise ScheduleError(obstacle)
        after = sch.copy()
        _apply_requested(after, self, context.target)
        error = new_build_error(sch.program, after.program, context) if must_build else None
        if error is not None:
            raise ScheduleError(f"The rule {self.rule!r} gives {self.block} loops that cannot be built. {error}")
        return after


def _requests(program: Program) -> Iterator[RuleRequest]:
    """The root's first, then consumers' before producers'. The annotation "None" asks for no rule."""
    rule = str(program.annotations.get(SCHEDULE_RULE))
    if rule != "None":
        yield RuleRequest("root", rule, all(is_untouched(site) for site in program.sites))
    for site in reversed(program.sites):
        rule = str(site.block.annotations.get(SCHEDULE_RULE))
        if rule != "None":
            yield RuleRequest(site.block.name, rule, is_untouched(site))


def users_requests(program: Program, target: Target) -> Iterator[RuleRequest]:
    """The requests to follow. `wb.ops` names MetaSchedule's Winograd rules, and those are only offered."""
    built_in = {name for _, name in WINOGRAD_RULES}
    for request in _requests(program):
        if request.rule not in built_in or is_users_rule(target, request.rule):
            yield request


def metaschedule_winograd(program: Program, context: Context) -> Iterator[Proposal]:
    target = context.target
    for request in _requests(program):
        if request.obstacle(target) or is_users_rule(target, request.rule):
            continue
        yield Proposal(
            f"Schedule {request.block} by the MetaSchedule Winograd rule",
            f"This is {request.rule}. It inlines the table and unrolls a tile's sum, so that the entries fold. "
            "It does not factorize, so it takes more arithmetic.",
            partial(_apply_requested, request=request, target=target),
        )


def metaschedule_tiling(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        if not is_untouched(site) or not has_reuse(site):
            continue
        block = site.block
        busiest = max(block.inputs, key=partial(times_read, block))
        yield Proposal(
            f"Tile {block.name} at several levels, with sampled factors",
            f"Each element of {busiest.name} is read {times_read(block, busiest):,} times. This is MetaSchedule's "
            "multi-level tiling: its factors are drawn at random, as a start for editing or searching.",
            partial(_tile, name=block.name, target=context.target),
        )


def _apply(sch: Schedule, rule: Rule, name: str, subject: str) -> None:
    """Take the rule's last way that changes something: the MetaSchedule rules list the plainest first."""
    with warnings.catch_warnings(action="ignore"):
        ways = [way for way in rule.apply(sch, name) if way.step is not sch.step]
    if not ways:
        raise ScheduleError(f"{subject} has nothing to offer for {name}.")
    sch.step = ways[-1].step


def _apply_requested(sch: Schedule, request: RuleRequest, target: Target) -> None:
    block = sch.get_block(request.block)
    _apply(sch, ApplyCustomRule().initialize(target), request.block, f"The rule {request.rule!r}")
    if exists(sch, block):
        sch.annotate(block, SCHEDULE_RULE, "None")  # done, and its loops are not for other rules to replace


def _tile(sch: Schedule, name: str, target: Target) -> None:
    tilings = [rule for rule in default_rules(target) if isinstance(rule, MultiLevelTiling)]
    _apply(sch, tilings[-1].initialize(target), name, "The rule")
    if target.is_gpu:
        RewriteCooperativeFetch().initialize(target).apply(sch)
