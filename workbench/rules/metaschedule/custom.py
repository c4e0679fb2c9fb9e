"""Rules that a block asks for by name, with its `schedule_rule` annotation."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from workbench.errors import ScheduleError
from workbench.rules.common.queries import site_of
from workbench.rules.metaschedule.rule import BadValueError, FunctionRule, Rule, WrongTypeError
from workbench.rules.metaschedule.winograd import WINOGRAD_RULES
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.targets import Target

SCHEDULE_RULE = "schedule_rule"

F = TypeVar("F", bound=Callable[..., object])

_REGISTERED: dict[tuple[str, str], Callable[..., object]] = dict(WINOGRAD_RULES)


def register(key: str, name: str) -> Callable[[F], F]:
    """A decorator that makes `function(sch, block)` the rule for blocks annotated `{"schedule_rule": name}`.

    `key` is one of a target's `keys`, such as "cuda", "gpu" or "cpu". Registering a pair again replaces its
    function, so a notebook cell can be run twice.
    """
    if not isinstance(key, str) or not isinstance(name, str):
        raise WrongTypeError('A rule is registered under two strings, as in @wb.rules.register("cuda", "my_rule").')
    if name == "None":
        raise BadValueError('The name "None" marks a block that no rule may touch, so no rule can have it.')

    def decorate(function: F) -> F:
        if not callable(function):
            raise WrongTypeError(f"The rule {name} must be a function of (sch, block), not {function!r:.80}.")
        target_key = "cpu" if key == "llvm" else key
        _REGISTERED[target_key, name] = function
        return function

    return decorate


def registered(target: Target, name: str) -> Callable[..., object] | None:
    """The function of that name under the first of the target's keys that has one."""
    for key in target.keys:
        if (key, name) in _REGISTERED:
            return _REGISTERED[key, name]
    return None


def is_users_rule(target: Target, name: str) -> bool:
    """Whether the name leads to a function that is not built in."""
    return registered(target, name) not in (None, *WINOGRAD_RULES.values())


def annotations_of(sch: Schedule, block: BlockHandle | str) -> Mapping[str, object]:
    """The block's annotations. The root's are kept on the program."""
    site = site_of(sch, block)
    return site.block.annotations if site else sch.program.annotations


@dataclass
class ApplyCustomRule(Rule):
    """Runs the function registered for a block's `schedule_rule` annotation.

    If no function has that name, it warns and hands the block to the other rules.
    """

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        name = str(annotations_of(sch, block).get(SCHEDULE_RULE))
        if name == "None":
            return [sch.copy()]
        if self.target is None:
            raise BadValueError(f"ApplyCustomRule needs a target to look up the rule {name!r}.")
        asker = site.block.name if site else "the root"
        function = registered(self.target, name)
        if function:
            rule = FunctionRule(function).initialize(self.target)
            try:
                sketches = rule.apply(sch, block)
            except ScheduleError as refusal:
                raise refusal.after(f"The rule {name!r} is refused for {asker}.") from None
            if not sketches:
                warnings.warn(f"The rule {name!r} gives no schedule for {asker}, so a sketch is dropped.", stacklevel=2)
            return sketches
        warnings.warn(
            f"No rule {name!r} is registered for {' or '.join(self.target.keys)}, so "
            f"{asker} is left to the other rules.",
            stacklevel=2,
        )
        sch = sch.copy()
        sch.unannotate(block, SCHEDULE_RULE)
        return [sch]
