"""Replaying a user's steps with other numbers, and keeping the numbers that depend on each other in step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.ir.index import Var
from workbench.ir.nodes import THREAD_TAGS
from workbench.ir.program import Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.sampling import divisors
from workbench.rules.auto.choices import PIPELINE_STAGES, Choices, powers_of_two
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Instruction, Variable
from workbench.schedule.trace import perform

_REACH = 8  # how many times smaller or larger than the user's a factor may become

FactorPlace = tuple[int, int]
"""A split's position in the trace, and a factor's position in the split."""


def is_draw(instruction: Instruction) -> bool:
    """Whether it is a sampling primitive."""
    return instruction.method in PRIMITIVES and bool(PRIMITIVES[instruction.method].samples)


def with_keywords(instruction: Instruction, **keywords: Any) -> Instruction:
    return replace(instruction, keywords={**instruction.keywords, **keywords})


def _loop(instruction: Instruction, variables: Mapping[str, Any]) -> Var:
    """The loop that it acts on. A schedule's own trace gives each loop as a variable."""
    var: Var = variables[instruction.arguments[0].name].var
    return var


def thread_count_factors(program: Program, trace: Trace) -> dict[FactorPlace, int]:
    """The factors that repeat a launch's thread count, as a cooperative fetch's do.

    Each comes with the position in the trace of the `bind` that sets the count.
    """
    sch = Schedule(program)
    variables: dict[str, Any] = {}
    literal_of: dict[Var, FactorPlace] = {}
    bind_of: dict[Var, int] = {}
    for position, instruction in enumerate(trace):
        if instruction.method == "bind" and instruction.arguments[1] in THREAD_TAGS:
            bind_of[_loop(instruction, variables)] = position
        perform(instruction, sch, variables)
        if instruction.method == "split":
            for index, factor in enumerate(instruction.keywords["factors"]):
                if isinstance(factor, int):
                    piece = variables[instruction.targets[index]].var
                    literal_of[piece] = position, index

    paths = sch.program.path_to

    def precedence(var: Var) -> tuple[int, bool]:
        """The outermost loop of a tag sets the count, and among equals one that no literal sets."""
        tag = paths[var][-1].kind
        nesting = sum(loop.kind == tag for loop in paths[var])
        return nesting, var in literal_of

    thread_loops = [var for var in bind_of if var in paths]
    leaders: dict[tuple[Var, str, int], int] = {}
    found = {}
    for var in sorted(thread_loops, key=precedence):
        launch, tag = paths[var][0].var, paths[var][-1].kind
        leader = leaders.setdefault((launch, tag, var.extent), bind_of[var])
        if leader != bind_of[var] and var in literal_of:
            found[literal_of[var]] = leader
    return found


class Replay:
    """Takes the steps of a trace on a fresh schedule.

    `following` is what `thread_count_factors` gave. With `choices`, the other literal factors and the pipelines' stages
    are taken from there; with None they stay.
    """

    def __init__(
        self, program: Program, following: Mapping[FactorPlace, int], choices: Choices | None, seed: int
    ) -> None:
        self._program = program
        self._following = following
        self._choices = choices
        self._seed = seed
        self._thread_counts: dict[int, int] = {}
        self._place_of_choice: dict[str, object] = {}

    def run(self, trace: Trace) -> tuple[Schedule, Trace]:
        """The schedule, and `trace` with the decisions that its draws took."""
        sch, decided = self._once(trace)
        # A fetch that is split before its launch's threads are bound learns their number only now.
        if any(bind > split for (split, _), bind in self._following.items()):
            return self._once(decided)
        return sch, decided

    def _once(self, trace: Trace) -> tuple[Schedule, Trace]:
        sch = Schedule(self._program, self._seed)
        variables: dict[str, Any] = {}
        decided = []
        for position, instruction in enumerate(trace):
            if instruction.method == "bind":
                self._thread_counts[position] = _loop(instruction, variables).extent
            perform(self._varied(position, instruction, variables), sch, variables)
            if is_draw(instruction):
                decision = sch.step.instructions[-1].keywords["decision"]
                instruction = with_keywords(instruction, decision=decision)
            decided.append(instruction)
        return sch, Trace(tuple(decided))

    def _varied(self, position: int, instruction: Instruction, variables: Mapping[str, Any]) -> Instruction:
        if instruction.method == "split":
            factors = self._factors(position, instruction, _loop(instruction, variables))
            return with_keywords(instruction, factors=factors)
        if instruction.method == "pipeline" and self._choices:
            default = PRIMITIVES["pipeline"].signature.parameters["stages"].default
            stages = instruction.keywords.get("stages", default)
            name = self._unique_name(f"{instruction.arguments[0].name}.stages", position)
            if not isinstance(stages, Variable):
                stages = self._choices.choose(name, stages, PIPELINE_STAGES)
            return with_keywords(instruction, stages=stages)
        return instruction

    def _factors(self, position: int, split: Instruction, loop: Var) -> list[Any]:
        factors = list(split.keywords["factors"])
        following = [index for index in range(len(factors)) if (position, index) in self._following]
        free = [index for index, factor in enumerate(factors) if isinstance(factor, int) and index not in following]
        if None not in factors and free and (self._choices or following):
            factors[free.pop(0)] = None  # one factor has to take up what the others leave
        for index in following:
            bind = self._following[position, index]
            factors[index] = self._thread_counts.get(bind, factors[index])
        if self._choices:
            for index in free:
                name = self._unique_name(split.targets[index], (position, index))
                factors[index] = self._choices.choose(name, factors[index], _sizes_near(factors[index], loop.extent))
        return factors

    def _unique_name(self, name: str, place: object) -> str:
        """A trace may use one variable for several loops, so later ones get primes."""
        while self._place_of_choice.setdefault(name, place) != place:
            name += "'"
        return name


def _sizes_near(factor: int, extent: int) -> list[int]:
    sizes = (*divisors(extent), *powers_of_two(1, extent))
    return [size for size in sizes if factor <= _REACH * size and size <= _REACH * factor]
