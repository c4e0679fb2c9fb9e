"""Replaying a user's steps with other numbers, and keeping the numbers that depend on each other in step."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from workbench.ir.index import Var
from workbench.ir.program import THREAD_TAGS, Program
from workbench.primitives import PRIMITIVES
from workbench.primitives.sampling import divisors
from workbench.rules.auto.choices import STAGES, choose, powers_of_two
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Instruction, Variable
from workbench.schedule.trace import perform

_REACH = 8  # how many times smaller or larger than the user's a factor may become

Piece = tuple[int, int]
"""A split's position in the trace, and a factor's position in the split."""


def is_draw(instruction: Instruction) -> bool:
    return instruction.method in PRIMITIVES and bool(PRIMITIVES[instruction.method].samples)


def _loop(instruction: Instruction, variables: Mapping[str, Any]) -> Var:
    """A schedule's own trace gives each loop as a variable."""
    var: Var = variables[instruction.arguments[0].name].var
    return var


def followers(program: Program, trace: Trace) -> dict[Piece, int]:
    """The factors that repeat a launch's thread count, as a fetch's do, each with the `bind` that sets the count."""
    sch, variables = Schedule(program), dict[str, Any]()
    pieces: dict[Var, Piece] = {}
    binds: dict[Var, int] = {}
    for position, instruction in enumerate(trace):
        if instruction.method == "bind" and instruction.arguments[1] in THREAD_TAGS:
            binds[_loop(instruction, variables)] = position
        perform(instruction, sch, variables)
        for index, factor in enumerate(instruction.keywords["factors"] if instruction.method == "split" else ()):
            if isinstance(factor, int):
                pieces[variables[instruction.targets[index]].var] = position, index

    paths = {var: sch.program.path_to[var] for var in binds if var in sch.program.path_to}
    leaders: dict[object, int] = {}
    found = {}
    # The outermost loop of a tag leads, and among equals one that no literal sets.
    for var in sorted(paths, key=lambda v: (sum(lp.kind == paths[v][-1].kind for lp in paths[v]), v in pieces)):
        leader = leaders.setdefault((paths[var][0].var, paths[var][-1].kind, var.extent), binds[var])
        if leader != binds[var] and var in pieces:
            found[pieces[var]] = leader
    return found


class Replay:
    """Takes the steps of a trace on a fresh schedule. With `retune`, literal factors and stages are `choose`n."""

    def __init__(self, program: Program, following: Mapping[Piece, int], retune: bool, seed: int) -> None:
        self._program, self._following, self._retune, self._seed = program, following, retune, seed
        self._thread_counts: dict[int, int] = {}
        self._names: dict[str, object] = {}

    def __call__(self, trace: Trace) -> tuple[Schedule, Trace]:
        """The schedule, and `trace` with the decisions that its draws took."""
        sch, decided = self._once(trace)
        # A fetch that is split before its launch's threads are bound learns their number only now.
        late = any(leader > position for (position, _), leader in self._following.items())
        return self._once(decided) if late else (sch, decided)

    def _once(self, trace: Trace) -> tuple[Schedule, Trace]:
        sch, variables, decided = Schedule(self._program, self._seed), dict[str, Any](), []
        for position, instruction in enumerate(trace):
            if instruction.method == "bind":
                self._thread_counts[position] = _loop(instruction, variables).extent
            perform(self._varied(position, instruction, variables), sch, variables)
            if is_draw(instruction):
                decision = sch.step.instructions[-1].keywords["decision"]
                instruction = replace(instruction, keywords={**instruction.keywords, "decision": decision})
            decided.append(instruction)
        return sch, Trace(tuple(decided))

    def _varied(self, position: int, instruction: Instruction, variables: Mapping[str, Any]) -> Instruction:
        if instruction.method == "split":
            changed: dict[str, Any] = {"factors": self._factors(position, instruction, _loop(instruction, variables))}
        elif instruction.method == "pipeline" and self._retune:
            stages = instruction.keywords.get("stages", PRIMITIVES["pipeline"].signature.parameters["stages"].default)
            name = self._name(f"{instruction.arguments[0].name}.stages", position)
            changed = {"stages": stages if isinstance(stages, Variable) else choose(name, stages, STAGES)}
        else:
            return instruction
        return replace(instruction, keywords={**instruction.keywords, **changed})

    def _factors(self, position: int, split: Instruction, loop: Var) -> list[Any]:
        factors = list(split.keywords["factors"])
        free = [at for at, n in enumerate(factors) if isinstance(n, int) and (position, at) not in self._following]
        follows = any((position, at) in self._following for at in range(len(factors)))
        if None not in factors and free and (self._retune or follows):
            factors[free.pop(0)] = None  # one factor has to take up what the others leave
        for at, factor in enumerate(factors):
            if (position, at) in self._following:
                factors[at] = self._thread_counts.get(self._following[position, at], factor)
            elif at in free and self._retune:
                sizes = (*divisors(loop.extent), *powers_of_two(1, loop.extent))
                near = (size for size in sizes if factor <= _REACH * size and size <= _REACH * factor)
                factors[at] = choose(self._name(split.targets[at], (position, at)), factor, near)
        return factors

    def _name(self, name: str, place: object) -> str:
        """A trace may use one variable for several loops."""
        while self._names.setdefault(name, place) != place:
            name += "'"
        return name
