"""Proposals that come from the classic rules, and from those that users register."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from functools import partial

from workbench.errors import ScheduleError
from workbench.ir.program import Program
from workbench.rules.custom import SCHEDULE_RULE, ApplyCustomRule, is_users_rule, registered
from workbench.rules.defaults import default_rules
from workbench.rules.own.proposal import Proposal
from workbench.rules.own.reading import is_untouched, times_read
from workbench.rules.predicates import has_reuse
from workbench.rules.rewrites import RewriteCooperativeFetch
from workbench.rules.rule import Rule
from workbench.rules.tiling import MultiLevelTiling
from workbench.schedule import Schedule
from workbench.targets import Target


def _take(sch: Schedule, rule: Rule, name: str) -> None:
    """The rule's last way that changes something: the classic rules list the plainest first."""
    with warnings.catch_warnings(action="ignore"):
        ways = [way for way in rule.apply(sch, name) if way.step is not sch.step]
    if not ways:
        raise ScheduleError(f"The rule has nothing to offer for {name}.")
    sch.step = ways[-1].step


_WINOGRAD_REASONS = {
    "data_pack": "It inlines the table and unrolls a tile's sum, so that the entries fold and a tile is read once.",
    "inverse": "It inlines the table and unrolls a tile's sum, so that the entries fold.",
}


def _asking(program: Program) -> Iterator[tuple[str, str]]:
    """The blocks that name a rule, and its name."""
    for site in reversed(program.sites):
        wanted = str(site.block.annotations.get(SCHEDULE_RULE))
        if wanted != "None" and is_untouched(site):
            yield site.block.name, wanted


def users_rules(program: Program, target: Target) -> Iterator[Proposal]:
    for name, wanted in _asking(program):
        if is_users_rule(target, wanted):
            yield Proposal(
                f"Schedule {name} by the rule {wanted}",
                f"{name} asks for that rule in its {SCHEDULE_RULE} annotation.",
                partial(_requested, name=name, target=target),
            )


def classic_winograd(program: Program, target: Target) -> Iterator[Proposal]:
    for name, wanted in _asking(program):
        if registered(target, wanted) and not is_users_rule(target, wanted):
            stage = "inverse" if wanted.endswith("inverse") else "data_pack"
            yield Proposal(
                f"Schedule {name} by the classic Winograd rule",
                f"This is {wanted}. {_WINOGRAD_REASONS[stage]} It does not factorize, so it takes more arithmetic.",
                partial(_requested, name=name, target=target),
            )


def _requested(sch: Schedule, name: str, target: Target) -> None:
    block = sch.get_block(name)
    _take(sch, ApplyCustomRule().initialize(target), name)
    if block in sch.blocks():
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
