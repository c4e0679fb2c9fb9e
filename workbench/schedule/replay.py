"""Taking recorded steps again, after one of them has been changed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from workbench.errors import ScheduleError, did_you_mean
from workbench.ir.index import Var
from workbench.primitives import PRIMITIVES
from workbench.schedule.handles import Draw, Location, LoopHandle
from workbench.schedule.instruction import Variable
from workbench.schedule.schedule import Schedule
from workbench.schedule.step import Step


class ReplayError(ScheduleError):
    """The changed step was accepted, and the later `step` was not. The replay had got as far as `reached`."""

    def __init__(self, refusal: ScheduleError, step: Step, reached: Step, title: str = "") -> None:
        reason = f"The later step `{title or step.instructions[-1]!s:.160}` does not replay. {refusal.reason}"
        super().__init__(reason, hint=lambda: refusal.hint, conflict=refusal.conflict, where=refusal.where)
        self.step = step
        self.reached = reached


def arguments_of(step: Step) -> dict[str, Any]:
    """What its primitive was given, by parameter. A loop is its `Var`, and a sampled value stays a `Variable`."""
    assert step.parent
    *lookups, call = step.instructions
    loops = {name: var for var, name in step.parent.variables.items()}
    for lookup in lookups:
        around = step.parent.block_named(lookup.arguments[0]).vars
        names = lookup.target_names
        if lookup.starred is not None:
            names = names[lookup.starred + 1 :]
        loops.update(zip(names, around[-len(names) :], strict=True))

    def resolved(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(resolved, value))
        if isinstance(value, Variable):
            return loops.get(value.name, value)
        return value

    given = PRIMITIVES[call.method].signature.bind(*call.arguments, **call.keywords).arguments
    return {name: resolved(value) for name, value in given.items()}


def replayed(schedule: Schedule, steps: Sequence[Step], changes: Mapping[str, Any]) -> Iterator[Step]:
    """A counterpart of each of `steps`, the first with `changes` to its arguments. `schedule` does not move."""
    first = steps[0]
    assert first.parent
    method = first.instructions[-1].method
    known = PRIMITIVES[method].signature.parameters
    for name in changes:
        if name not in known:
            raise ScheduleError(f"{method} has no argument {name!r}.", hint=did_you_mean(name, known))

    scratch = schedule.copy()
    draws = _draws_until(first.parent, scratch)
    scratch.step = first.parent
    repeat(first, scratch, draws, changes)
    yield scratch.step
    for position, step in enumerate(steps[1:], 1):
        try:
            repeat(step, scratch, draws, {})
        except ScheduleError as refusal:
            raise ReplayError(refusal, step, scratch.step) from None
        if step.move and step.move.size <= position:  # a move with a changed step is no longer what its numbers say
            scratch.step = replace(scratch.step, move=step.move)
        yield scratch.step


def transplanted(steps: Sequence[Step], scratch: Schedule) -> list[Step]:
    """Counterparts of another schedule's `steps`, taken from where `scratch` stands."""
    start = scratch.step
    draws = _draws_until(start, scratch)
    scratch.step = start
    counterparts = []
    for count, step in enumerate(steps, 1):
        repeat(step, scratch, draws, {})
        if step.move and step.move.size <= count:
            scratch.step = replace(scratch.step, move=step.move)
        counterparts.append(scratch.step)
    return counterparts


def variables_at(step: Step, scratch: Schedule) -> dict[str, Any]:
    """What the trace up to `step` has defined, and so what the code of a step after it may use."""
    loops = {name: LoopHandle(var, scratch) for var, name in step.variables.items()}
    return loops | _draws_until(step, scratch)


def _draws_until(last: Step, scratch: Schedule) -> dict[str, Any]:
    """Each value sampled so far, by variable, as a handle that keeps it a choice in the trace. It moves `scratch`."""
    draws: dict[str, Any] = {}
    for step in last.from_start():
        if not step.parent or step.draws == step.parent.draws:
            continue
        scratch.step = step.parent
        repeat(step, scratch, draws, {})
        # The new handles refer to the scratch schedule's step, and must refer to the one that it repeated.
        for name in step.instructions[-1].target_names:
            if isinstance(draws[name], Location):
                draws[name] = replace(draws[name], draw=Draw(step, name))
            else:
                draws[name].draw = Draw(step, name)
    return draws


def repeat(step: Step, scratch: Schedule, draws: dict[str, Any], changes: Mapping[str, Any]) -> None:
    """Make the call of `step` on `scratch`, with `changes` to its arguments, and add what it samples to `draws`.

    Loops go by name, since a new factor can change how many stand around a block.
    """

    def on_scratch(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(on_scratch, value))
        if isinstance(value, Var):
            return LoopHandle(scratch.step.loop_named(value.name), scratch)
        if isinstance(value, Variable):
            if value.name not in draws:
                raise ScheduleError(f"The value {value.name} is no longer drawn.")
            return draws[value.name]
        return value

    call = step.instructions[-1]
    primitive = PRIMITIVES[call.method]
    given = {**arguments_of(step), **changes}
    keywords = {name: on_scratch(value) for name, value in given.items()}
    positional = []
    for parameter in primitive.parameters:
        if parameter.variadic:
            positional += keywords.pop(parameter.name)

    result = getattr(scratch, call.method)(*positional, **keywords)
    if primitive.samples:
        values = [result] if isinstance(call.targets, str) else result
        draws.update(zip(call.target_names, values, strict=False))  # a changed step may draw more or fewer
