"""What rules, postprocessors and mutators have in common, and how a plain function becomes one."""

from __future__ import annotations

import copy
import inspect
import numbers
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import takewhile
from math import inf
from random import Random
from typing import Any, Self

from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.program import Program
from workbench.rules.common.queries import site_of
from workbench.schedule import Schedule, Trace
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.schedule.instruction import Instruction
from workbench.targets import Target


class WrongTypeError(WorkbenchError, TypeError):
    """Something given to the rules, or returned by a user's function, is not what it must be."""


class BadValueError(WorkbenchError, ValueError):
    """A rule's parameter, or its target, cannot work."""


class Component:
    """A rule, postprocessor or mutator. Its generator tells it the target before using it."""

    target: Target | None = None

    def initialize(self, target: Target | str | None) -> Self:
        """Take the limits from `target`, and return self."""
        self.target = None if target is None else Target(target)
        return self

    def clone(self) -> Self:
        """An independent copy."""
        return copy.deepcopy(self)

    def thread_limit(self) -> int:
        """The target's `max_threads_per_block`. A target without one is refused."""
        if self.target is None or self.target.max_threads_per_block is None:
            lacking = f"'{self.target}' has none" if self.target else "it has not been given a target"
            raise BadValueError(f"{type(self).__name__} needs a target with max_threads_per_block, and {lacking}.")
        return self.target.max_threads_per_block

    def cores(self) -> int:
        """The target's cores, or this machine's if it names none."""
        if self.target and self.target.cores:
            return self.target.cores
        return Target("cpu").cpu.cores


class Rule(Component):
    """Offers ways to schedule one block. Subclass it and define `apply`, or use a function of `(sch, block)`."""

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        """One schedule for each way. `sch` is left as it is."""
        raise WorkbenchError(f"The rule {type(self).__name__} does not define apply(sch, block).")


class Mutator(Component):
    """Changes one decision in a trace, for a search. Subclass it and define `mutate`."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        """`trace`, which has no postprocessing and schedules `program`, with one change. None if there is no other."""
        raise WorkbenchError(f"The mutator {type(self).__name__} does not define mutate(program, trace, random).")

    def apply(self, sch: Schedule, seed: int = 0) -> Trace | None:
        """The trace of `sch` with one choice changed, and without its postprocessing."""
        if not isinstance(sch, Schedule):
            raise WrongTypeError(f"A mutator is applied to a Schedule, not to {sch!r:.80}.")
        return self.mutate(sch.original, before_postprocessing(sch.trace), Random(seed))


def before_postprocessing(trace: Trace) -> Trace:
    return Trace(tuple(takewhile(lambda instruction: instruction.method != "enter_postproc", trace)))


def target_names(instruction: Instruction) -> tuple[str, ...]:
    """The variables that an instruction sets."""
    targets = instruction.targets
    return (targets,) if isinstance(targets, str) else tuple(targets)


class Postprocessor(Component):
    """Finishes or checks a schedule whose choices have all been made."""

    def apply(self, sch: Schedule) -> None:
        """Change `sch`, or refuse it with a ScheduleError."""
        raise WorkbenchError(f"The postprocessor {type(self).__name__} does not define apply(sch).")


def name_of(function: object) -> str:
    return str(getattr(function, "__name__", type(function).__name__))


def call(function: Callable[..., object], target: Target | None, **given: object) -> object:
    """Call a user's function with `given` in order, and with the target too if it has a parameter of that name."""
    signature = inspect.signature(function)
    extra = {"target": target} if "target" in signature.parameters else {}
    try:
        signature.bind(*given.values(), **extra)
    except TypeError:
        raise WrongTypeError(
            f"{name_of(function)} must take ({', '.join(given)}), and may also take `target`, not {signature}."
        ) from None
    return function(*given.values(), **extra)


def schedules_from(result: object, default: Schedule, source: object) -> list[Schedule]:
    """What a user's function returned, as a list. Nothing means the schedule that it was handed."""
    if result is None or isinstance(result, Schedule):
        return [result or default]
    if isinstance(result, Iterator):  # each as it was when yielded, though the function may go on to change it
        result = [item.copy() if isinstance(item, Schedule) else item for item in result]
    if isinstance(result, list | tuple) and all(isinstance(item, Schedule) for item in result):
        return list(result)
    raise WrongTypeError(f"{name_of(source)} must return nothing, a Schedule or a list of them, not {result!r:.80}.")


@dataclass
class FunctionRule(Rule):
    """A user's function of `(sch, block)`, as a rule."""

    function: Callable[..., object]

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        sch = sch.copy()
        handle = sch.get_block(site.block.name if site else "root")
        result = call(self.function, self.target, sch=sch, block=handle)
        return schedules_from(result, sch, self.function)


@dataclass
class FunctionPostprocessor(Postprocessor):
    """A user's function of `sch`, as a postprocessor. It refuses by returning False."""

    function: Callable[..., object]

    def apply(self, sch: Schedule) -> None:
        verdict = call(self.function, self.target, sch=sch)
        if verdict is not None and not verdict:
            raise ScheduleError(f"{name_of(self.function)} returned {verdict}.")


def _components(given: object, base: type[Any], wrap: Callable[[Any], Any], what: str) -> list[Any]:
    if not isinstance(given, list | tuple):
        raise WrongTypeError(f"The {what}s must be a list, or the name of a rule kind, not {given!r:.80}.")
    for item in given:
        if isinstance(item, type):
            raise WrongTypeError(f"{item.__name__} is a class. Pass an instance of it: {item.__name__}(...).")
        if not isinstance(item, base) and not callable(item):
            raise WrongTypeError(f"A {what} is a function or a {base.__name__}, not {item!r:.80}.")
    return [item if isinstance(item, base) else wrap(item) for item in given]


def as_rules(given: object) -> list[Rule]:
    return _components(given, Rule, FunctionRule, "rule")


def as_postprocessors(given: object) -> list[Postprocessor]:
    return _components(given, Postprocessor, FunctionPostprocessor, "postprocessor")


def as_mutators(given: object) -> dict[Mutator, float]:
    """Mutators with their weights. Those in a list weigh the same."""
    if isinstance(given, list | tuple) and all(isinstance(item, Mutator) for item in given):
        given = dict.fromkeys(given, 1.0)
    if not isinstance(given, Mapping) or not all(isinstance(item, Mutator) for item in given):
        raise WrongTypeError(f"Mutators are given with their weights, as in {{MutateUnroll(): 1}}, not {given!r:.80}.")
    if not all(isinstance(weight, int | float) and 0 <= weight < inf for weight in given.values()):
        raise BadValueError(f"A mutator's weight is a number from 0 up, not one of {list(given.values())!r:.80}.")
    return {mutator: float(weight) for mutator, weight in given.items()}


def checked_integers(name: str, values: object, least: int = 1, needed: bool = False) -> tuple[int, ...]:
    """The parameter `name` as a tuple of integers from `least` up. If it is `needed`, it may not be empty."""
    if isinstance(values, Iterable):
        items = tuple(values)
        in_range = all(isinstance(item, numbers.Integral) and int(item) >= least for item in items)
        if in_range and (items or not needed):
            return tuple(map(int, items))
    count = "one or more " if needed else ""
    raise BadValueError(f"{name} must be a list of {count}integers from {least} upwards, not {values!r:.80}.")


def checked_limit(name: str, value: object) -> int | None:
    """A positive integer, or None for a limit that is off, which may also be written -1."""
    if value is None or (isinstance(value, numbers.Integral) and value == -1):
        return None
    if not isinstance(value, numbers.Integral) or value < 1:
        raise BadValueError(f"{name} must be a positive integer or None, not {value!r:.80}.")
    return int(value)


def attempt(sch: Schedule, steps: Callable[..., object], *arguments: object) -> Schedule | None:
    """A copy of `sch` after `steps(copy, *arguments)`, or None if a primitive refuses."""
    twin = sch.copy()
    try:
        steps(twin, *arguments)
    except ScheduleError:
        return None
    return twin


def draw(sch: Schedule, candidates: Iterable[int]) -> int:
    """One of `candidates`, uniformly, as a choice that stays open in the trace."""
    options = list(candidates)
    chosen: int = sch.sample_categorical(options, [1 / len(options)] * len(options))
    return chosen


def split_perfectly(sch: Schedule, loop: LoopHandle, count: int, max_innermost: int | None) -> list[LoopHandle]:
    """Split a loop into `count` pieces, by drawn factors that leave no tail."""
    factors = sch.sample_perfect_tile(loop, count, max_innermost or -1)
    return list(sch.split(loop, factors))
