"""A schedule's steps, taken again with other values for some of its factors."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from math import prod
from typing import Any

from workbench.errors import ScheduleError
from workbench.integers import ceil_div
from workbench.moves.catalog import MOVES
from workbench.primitives import PRIMITIVES
from workbench.rules.metaschedule.sampling import postprocess
from workbench.runtime.worker import require_wanted
from workbench.schedule import Schedule
from workbench.schedule.handles import LoopHandle
from workbench.schedule.instruction import Instruction, Variable
from workbench.schedule.replay import arguments_of
from workbench.schedule.schedule import schedule_at
from workbench.schedule.step import Move, Step
from workbench.schedule.trace import perform
from workbench.search.factors import FactorPlace, thread_count_factors, with_keywords
from workbench.search.sweeps.listing import Factor, Place, actions
from workbench.search.tuner import is_metaschedule_sketch
from workbench.targets import Target

Changes = Mapping[Place, int]


class Variants:
    """Makes the schedules of a sweep of `swept`. What depends on those factors follows them:

    split(i, [None, 16, 4])       ->   split(i, [None, 8, 4])          16 becomes 8, so there are half the threads
    split(fetch, [2, 256, 4])          split(fetch, [2, 128, 4])       the fetch is shared among as many as there are
    """

    def __init__(self, sch: Schedule, swept: Sequence[Factor], target: Target) -> None:
        self._swept = swept
        self._target = target
        self._given = sch.copy()

    @cached_property
    def _sketch(self) -> Schedule | None:
        return _sketch_to_postprocess(self._given, self._swept, self._target)

    @property
    def _sch(self) -> Schedule:
        """The one whose steps are taken again."""
        return self._sketch or self._given

    @cached_property
    def _following(self) -> dict[FactorPlace, int]:
        return thread_count_factors(self._sch.original, self._sch.trace)

    def __call__(self, /, **values: int) -> Schedule:
        """The schedule with these values, by the factors' names. A refusal is a `ScheduleError` that names its step."""
        changes = {factor.place: values[factor.name] for factor in self._swept}
        thread_counts: dict[int, int] = {}
        sch = self._replayed(changes, thread_counts)
        # A fetch that is split before its launch's threads are bound learns their number only now.
        if any(bind > split for (split, _), bind in self._following.items()):
            sch = self._replayed(changes, thread_counts)
        return postprocess(sch, self._target) if self._sketch else sch

    def _replayed(self, changes: Changes, thread_counts: dict[int, int]) -> Schedule:
        """`thread_counts` has the extent of each bound loop, by the position of its `bind`, and is added to."""
        sch = Schedule(self._sch.original, self._sch.seed)
        variables: dict[str, Any] = {}
        changed = [factor.place.position for factor in self._swept if changes[factor.place] != factor.value]
        for steps in actions(self._sch.step.from_start()[1:]):
            require_wanted()
            last = steps[-1]
            position = last.length - 1
            own = {place: value for place, value in changes.items() if place.position == position}
            if last.move and all(position < other for other in changed):
                # Worked out afresh, it could differ: the user may have changed a step before it.
                for step in steps:
                    _take_step(sch, step, {}, variables)
                sch.step = replace(sch.step, move=last.move)
                taken = list(steps)
            elif last.move:
                taken = _take_move(sch, last.move, own)
                variables |= _loop_variables(sch)
            else:
                for (split, index), bind in self._following.items():
                    if split == position and bind in thread_counts:
                        own[Place(split, "factors", index)] = thread_counts[bind]
                _take_step(sch, last, own, variables)
                taken = [sch.step]
            extents = {tag: extent for _, tag, extent in _bindings(taken)}
            thread_counts |= {position: extents[tag] for position, tag, _ in _bindings(steps) if tag in extents}
        return sch


def _bindings(steps: Sequence[Step]) -> Iterator[tuple[int, str, int]]:
    """The position, tag and extent of each `bind`."""
    for step in steps:
        if step.instructions[-1].method == "bind":
            given = arguments_of(step)
            yield step.length - 1, given["thread_axis"], given["loop"].extent


def _take_move(sch: Schedule, move: Move, own: Changes) -> list[Step]:
    """It works out its own dependants. Returns the steps that it took."""
    arguments = dict(move.arguments)
    for place, value in own.items():
        arguments[place.parameter] = _with_value(arguments[place.parameter], place, value)
    if move.name not in MOVES:
        raise ScheduleError(f"This release has no move named {move.name!r:.80}.")
    count = len(sch.step.from_start())
    try:
        MOVES[move.name](sch, **arguments)
    except ScheduleError as refusal:
        raise refusal.after(f"The move `{move.name}` is refused.") from None
    return sch.step.from_start()[count:]


def _loop_variables(sch: Schedule) -> dict[str, LoopHandle]:
    """A move with other numbers may look up other loops, so later steps may find any loop by its name."""
    named = {var.name: var for var in sch.program.path_to}
    named |= {name: var for var, name in sch.step.variables.items()}
    return {name: LoopHandle(var, sch) for name, var in named.items()}


def _take_step(sch: Schedule, step: Step, own: Changes, variables: dict[str, Any]) -> None:
    *lookups, call = step.instructions
    try:
        for lookup in lookups:
            perform(lookup, sch, variables)
        call = _changed(step, own, variables)
        perform(call, sch, variables)
        if own:
            _require_obeyed(call, sch.step.instructions[-1])
    except ScheduleError as refusal:
        raise refusal.after(f"`{call.call_source():.160}` is refused.") from None


def _changed(step: Step, own: Changes, variables: Mapping[str, Any]) -> Instruction:
    call = step.instructions[-1]
    if call.method == "split":
        return _changed_split(step, own, variables)
    if not own:
        return call
    if call.method == "sample_perfect_tile":
        return _changed_tile(call, own, _extent(call, variables))
    if call.method == "sample_categorical":
        (value,) = own.values()
        return with_keywords(call, decision=call.arguments[0].index(value))
    return _with_numbers(call, own)


def _changed_split(step: Step, own: Changes, variables: Mapping[str, Any]) -> Instruction:
    """Where no factor is None, the outermost that is free takes up what the others leave."""
    split = step.instructions[-1]
    changed = _with_numbers(split, own)
    factors = list(changed.keywords["factors"])
    extent = _extent(split, variables)
    is_as_it_was = factors == list(split.keywords["factors"]) and extent == arguments_of(step)["loop"].extent
    held = {place.index for place in own}
    free = [index for index, factor in enumerate(factors) if isinstance(factor, int) and index not in held]
    if None in factors or is_as_it_was or not free:
        return changed
    others = [factor for index, factor in enumerate(factors) if index != free[0]]
    sizes = [variables[factor.name] if isinstance(factor, Variable) else factor for factor in others]
    if min(sizes, default=1) < 1:
        return changed  # and `split` says what is wrong with it
    factors[free[0]] = ceil_div(extent, prod(sizes))
    return with_keywords(split, factors=factors)


def _sketch_to_postprocess(sch: Schedule, swept: Sequence[Factor], target: Target) -> Schedule | None:
    """A sketch itself, or that of a candidate whose last steps are only what the postprocessors make of its draws."""
    steps = sch.step.from_start()
    marks = [step for step in steps[1:] if step.instructions[-1].method == "enter_postproc"]
    if not marks:
        return sch if is_metaschedule_sketch(sch.program) else None
    if any(factor.step.length > marks[0].length for factor in swept):
        return None
    assert marks[0].parent
    sketch = schedule_at(marks[0].parent, sch.seed)
    try:
        is_unedited = postprocess(sketch, target).trace.as_python() == sch.trace.as_python()
    except ScheduleError:
        return None
    return sketch if is_unedited else None


def _extent(call: Instruction, variables: Mapping[str, Any]) -> int:
    """Of the loop that it acts on."""
    name = call.arguments[0].name
    if not isinstance(variables.get(name), LoopHandle):
        raise ScheduleError(f"There is no longer a loop {name}.")
    extent: int = variables[name].extent
    return extent


def _with_numbers(call: Instruction, own: Changes) -> Instruction:
    """An argument stays positional, or a keyword, as it was written."""
    names = list(PRIMITIVES[call.method].signature.parameters)
    arguments = list(call.arguments)
    keywords = dict(call.keywords)
    for place, value in own.items():
        at = names.index(place.parameter)
        # Further loops, as `merge` takes, may stand at a number's position.
        if place.parameter not in keywords and at < len(arguments) and not isinstance(arguments[at], Variable):
            arguments[at] = _with_value(arguments[at], place, value)
        else:
            keywords[place.parameter] = _with_value(keywords.get(place.parameter), place, value)
    return replace(call, arguments=tuple(arguments), keywords=keywords)


def _with_value(argument: Any, place: Place, value: int) -> int | list[Any]:
    if place.index is None:
        return value
    return [value if index == place.index else item for index, item in enumerate(argument)]


def _changed_tile(draw: Instruction, own: Changes, extent: int) -> Instruction:
    _, *inner = _with_numbers(draw, own).keywords["decision"]
    if min(inner) < 1 or extent % prod(inner):
        raise ScheduleError(f"A perfect tile's inner factors must divide {extent}, and {inner} do not.")
    return with_keywords(draw, decision=[extent // prod(inner), *inner])


def _require_obeyed(asked: Instruction, recorded: Instruction) -> None:
    """A draw repairs a decision that does not fit, and the row would then be another configuration's."""
    decision = asked.keywords.get("decision")
    if decision is not None and decision != recorded.keywords["decision"]:
        raise ScheduleError(f"The decision {decision} is not legal here.")
