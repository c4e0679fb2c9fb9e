"""Proposals that come from the classic rules, and from those that users register."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from workbench.errors import ScheduleError
from workbench.ir.program import Program
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_untouched, times_read
from workbench.rules.common.queries import exists, has_reuse, site_of
from workbench.rules.metaschedule.custom import SCHEDULE_RULE, ApplyCustomRule, is_users_rule, registered
from workbench.rules.metaschedule.defaults import default_rules
from workbench.rules.metaschedule.rewrites import RewriteCooperativeFetch
from workbench.rules.metaschedule.rule import Rule
from workbench.rules.metaschedule.tiling import MultiLevelTiling
from workbench.rules.metaschedule.winograd import WINOGRAD_RULES
from workbench.schedule import Schedule
from workbench.targets import Target


def _take(sch: Schedule, rule: Rule, name: str, called: str = "The rule") -> None:
    """The rule's last way that changes something: the classic rules list the plainest first."""
    with warnings.catch_warnings(action="ignore"):
        ways = [way for way in rule.apply(sch, name) if way.step is not sch.step]
    if not ways:
        raise ScheduleError(f"{called} has nothing to offer for {name}.")
    sch.step = ways[-1].step


_WINOGRAD_REASONS = {
    "data_pack": "It inlines the table and unrolls a tile's sum, so that the entries fold and a tile is read once.",
    "inverse": "It inlines the table and unrolls a tile's sum, so that the entries fold.",
}


@dataclass(frozen=True, slots=True)
class Request:
    """A block, or the root, that names a rule. The rule can run only while the block is `untouched`."""

    block: str
    rule: str
    untouched: bool

    def proposal(self, target: Target) -> Proposal:
        return Proposal(
            f"Schedule {self.block} by the rule {self.rule}",
            f"{self.block} asks for that rule in its {SCHEDULE_RULE} annotation.",
            partial(_requested, name=self.block, target=target),
        )

    def obstacle(self, target: Target) -> str | None:
        """Why the rule cannot even be tried."""
        if not registered(target, self.rule):
            return f"No rule {self.rule!r} is registered for {' or '.join(target.keys)}, and {self.block} asks for it."
        if not self.untouched:
            return f"The rule {self.rule!r} is not applied to {self.block}, whose loops have been changed already."
        return None


def _requests(program: Program) -> Iterator[Request]:
    """The root's first, then consumers' before producers'."""
    if (wanted := str(program.annotations.get(SCHEDULE_RULE))) != "None":
        yield Request("root", wanted, all(map(is_untouched, program.sites)))
    for site in reversed(program.sites):
        if (wanted := str(site.block.annotations.get(SCHEDULE_RULE))) != "None":
            yield Request(site.block.name, wanted, is_untouched(site))


def users_requests(program: Program, target: Target) -> Iterator[Request]:
    """Our own programs name the classic Winograd rules, which are only offered."""
    ours = {name for _, name in WINOGRAD_RULES}
    for request in _requests(program):
        if request.rule not in ours or is_users_rule(target, request.rule):
            yield request


def classic_winograd(program: Program, target: Target) -> Iterator[Proposal]:
    for request in _requests(program):
        name, wanted = request.block, request.rule
        if request.untouched and registered(target, wanted) and not is_users_rule(target, wanted):
            stage = "inverse" if wanted.endswith("inverse") else "data_pack"
            yield Proposal(
                f"Schedule {name} by the classic Winograd rule",
                f"This is {wanted}. {_WINOGRAD_REASONS[stage]} It does not factorize, so it takes more arithmetic.",
                partial(_requested, name=name, target=target),
            )


def _requested(sch: Schedule, name: str, target: Target) -> None:
    block = sch.get_block(name)
    site = site_of(sch, block)
    wanted = (site.block if site else sch.program).annotations[SCHEDULE_RULE]
    _take(sch, ApplyCustomRule().initialize(target), name, f"The rule {wanted!r}")
    if exists(sch, block):
        sch.annotate(block, SCHEDULE_RULE, "None")  # done, and its loops are not for other rules to replace


def classic_tiling(program: Program, target: Target) -> Iterator[Proposal]:
    for block in (site.block for site in program.sites if is_untouched(site) and has_reuse(site)):
        busiest = max(block.inputs, key=partial(times_read, block))
        yield Proposal(
            f"Tile {block.name} at several levels, with sampled factors",
            f"Each element of {busiest.name} is read {times_read(block, busiest):,} times. This is the classic tiling "
            "rule: its factors are drawn at random, as a start for editing or searching.",
            partial(_tile, name=block.name, target=target),
        )


def _tile(sch: Schedule, name: str, target: Target) -> None:
    rule = next(rule for rule in reversed(default_rules(target)) if isinstance(rule, MultiLevelTiling))
    _take(sch, rule.initialize(target), name)
    if target.is_gpu:
        RewriteCooperativeFetch().initialize(target).apply(sch)
