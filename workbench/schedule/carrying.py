"""Taking one program's steps on another that is much like it, as far as they apply."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.schedule.replay import arguments_of, repeat
from workbench.schedule.schedule import Schedule
from workbench.schedule.step import Step


@dataclass(frozen=True, slots=True)
class Departure:
    """A step that was not repeated as it was. It was `adapted` to the other program, or else left out.

    `cause` is the earlier step, also left out, that would have made a loop or a block that this one needs.
    """

    step: Step
    reason: str
    adapted: bool = False
    cause: Step | None = None


def carried_over(
    steps: Sequence[Step], schedule: Schedule, counterparts: Mapping[str, Sequence[str]]
) -> list[Departure]:
    """Take on `schedule` whichever of another program's `steps` it accepts, and return those that it took otherwise.

    `counterparts` has, for blocks that this program lacks, those that stand in their place.
    """
    carrier = _Carrier(schedule, counterparts)
    return [departure for departure in map(carrier.take, steps) if departure]


class _Carrier:
    def __init__(self, schedule: Schedule, counterparts: Mapping[str, Sequence[str]]) -> None:
        self._schedule = schedule
        self._counterparts = counterparts
        self._draws: dict[str, Any] = {}
        self._never_made: dict[str, Step] = {}
        self._renamed: dict[str, str] = {}  # the blocks that a step has named otherwise here

    def take(self, step: Step) -> Departure | None:
        assert step.parent
        before = self._schedule.step
        # Another step may since have given the same name to something else, so this is not left to the look-up.
        missing = next((name for name in _names_used(step) if name in self._never_made), None)
        if missing is None:
            departure = self._attempt(step)
        else:
            departure = Departure(step, f"It needs {missing}, which was not made.", cause=self._never_made[missing])

        new_blocks = _only_in(_blocks(step), _blocks(step.parent))
        made = [*new_blocks, *_only_in(_loops(step), _loops(step.parent))]
        if departure and not departure.adapted:
            self._never_made.update(dict.fromkeys(made, departure.cause or step))
            return departure
        for name in made:
            self._never_made.pop(name, None)
        own_blocks = _only_in(_blocks(self._schedule.step), _blocks(before))
        if len(own_blocks) == len(new_blocks):
            self._renamed.update(zip(new_blocks, own_blocks, strict=True))
        return departure

    def _attempt(self, step: Step) -> Departure | None:
        assert step.parent
        given = {name: self._translated(value, step.parent) for name, value in arguments_of(step).items()}
        lacking = _only_in([each.name for each in _items(given) if isinstance(each, Var)], _loops(self._schedule.step))
        if lacking:
            return Departure(step, f"The steps before it leave no loop {lacking[0]} in this program.")
        block = given.get("block")
        try:
            if isinstance(block, str) and block in self._counterparts:
                others = self._counterparts[block]
                self._repeat_for_each(step, given, others)
                return Departure(step, f"The block {block} is {' and '.join(others)} here.", adapted=True)
            repeat(step, self._schedule, self._draws, given)
        except ScheduleError as refusal:
            if step.instructions[-1].method == "split" and None not in given["factors"]:
                with suppress(ScheduleError):
                    repeat(step, self._schedule, self._draws, given | {"factors": [None, *given["factors"][1:]]})
                    return Departure(step, "The loop is longer here, and so is its outermost part.", adapted=True)
            return Departure(step, refusal.reason)
        return None

    def _repeat_for_each(self, step: Step, given: dict[str, Any], blocks: Sequence[str]) -> None:
        """Two blocks may have one counterpart, which the first one's step has then already inlined."""
        with self._schedule.transaction():
            for block in blocks:
                if block in _blocks(self._schedule.step):
                    repeat(step, self._schedule, self._draws, given | {"block": block})

    def _translated(self, value: Any, old: Step) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(self._translated(item, old) for item in value)
        if isinstance(value, str):
            return self._renamed.get(value, value)
        return self._own_loop(value, old) if isinstance(value, Var) else value

    def _own_loop(self, var: Var, old: Step) -> Var:
        """A loop goes by its name. Around one block, those that only one program has pair off in their order."""
        site = next(site for site in old.program.sites if var in site.vars)
        block = self._renamed.get(site.block.name, site.block.name)
        if block not in _blocks(self._schedule.step):
            return var
        own = {each.name: each for each in self._schedule.step.block_named(block).vars}
        theirs = [each.name for each in site.vars]
        unmatched = _only_in(theirs, list(own))
        spare = _only_in(list(own), theirs)
        if var.name in unmatched and len(unmatched) == len(spare):
            return own[spare[unmatched.index(var.name)]]
        return var


def _blocks(step: Step) -> list[str]:
    return [site.block.name for site in step.program.sites]


def _loops(step: Step) -> list[str]:
    return [var.name for var in step.program.path_to]


def _only_in(names: Sequence[str], others: Sequence[str]) -> list[str]:
    known = set(others)
    return [name for name in names if name not in known]


def _items(arguments: Mapping[str, Any]) -> Iterator[Any]:
    for value in arguments.values():
        yield from value if isinstance(value, list | tuple) else [value]


def _names_used(step: Step) -> list[str]:
    items = _items(arguments_of(step))
    return [item.name if isinstance(item, Var) else item for item in items if isinstance(item, Var | str)]
