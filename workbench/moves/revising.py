"""Taking a move again with other numbers, and then all that came after it."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from itertools import groupby
from typing import Any

from workbench.errors import ScheduleError, WorkbenchError, did_you_mean
from workbench.moves.catalog import MOVES
from workbench.schedule import Schedule
from workbench.schedule.history import History
from workbench.schedule.replay import ReplayError, transplanted
from workbench.schedule.step import Move, Step


def revise(history: History, step: Step | int | str, /, **arguments: Any) -> None:
    """Take the move that ended in `step` with other arguments, replay what came after it, and go to that branch's end.

    `step` is found as by `History.jump`. Later moves are worked out afresh, so that a fetch follows a new number of
    threads. If anything is refused, the `ScheduleError` names it and nothing changes.
    """
    if not isinstance(history, History):
        raise WorkbenchError(f"A move is revised in a History, such as bench.history, not {type(history).__name__}.")
    last = history.find(step)
    if not last.move:
        raise ScheduleError(
            f"Step {history.number(last)} is not the last step of a move.",
            hint="history.revise changes one primitive.",
        )
    line = history.line(last)
    old = line[line.index(last) + 1 - last.move.size :]
    pairs = list(retaken(history.schedule, old, arguments))

    for group, members in groupby(pairs, lambda pair: history.group(pair[0])):
        steps = [step for _, counterparts in members for step in counterparts]
        for counterpart in steps:
            history.add(counterpart)
        if group:
            new_move = steps[-1].move if group.move else None
            history.join(steps, new_move.title if new_move else group.title)
    history.jump(steps[-1])


def retaken(sch: Schedule, steps: Sequence[Step], changes: Mapping[str, Any]) -> Iterator[tuple[Step, list[Step]]]:
    """The last step of each move and each primitive in `steps`, with the steps that take their place.

    `steps` begin with those of a move, which gets the `changes`. `sch` does not move.
    """
    first, *later = _actions(steps)
    assert steps[0].parent and first.move
    scratch = sch.copy()
    scratch.step = steps[0].parent
    yield first, _repeated(first.move, scratch, changes)
    for step in later:
        reached = scratch.step
        try:
            counterparts = _repeated(step.move, scratch, {}) if step.move else transplanted([step], scratch)
        except ScheduleError as refusal:
            raise ReplayError(refusal, step, reached, step.move.title if step.move else "") from None
        yield step, counterparts


def _actions(steps: Sequence[Step]) -> list[Step]:
    """`steps`, less those of each move but its last."""
    found = []
    position = len(steps) - 1
    while position >= 0:
        step = steps[position]
        found.append(step)
        position -= step.move.size if step.move else 1
    return found[::-1]


def _repeated(move: Move, scratch: Schedule, changes: Mapping[str, Any]) -> list[Step]:
    function = MOVES.get(move.name)
    if function is None:
        raise ScheduleError(f"This release has no move named {move.name!r:.80}.")
    _, *known = inspect.signature(function).parameters
    arguments = {**move.arguments, **changes}
    for name in arguments:
        if name not in known:
            raise ScheduleError(f"{move.name} has no argument {name!r:.80}.", hint=did_you_mean(name, known))
    taken_before = len(scratch.step.from_start())
    function(scratch, **{"block": None} | arguments)
    return scratch.step.from_start()[taken_before:]
