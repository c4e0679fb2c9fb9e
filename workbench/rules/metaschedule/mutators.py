"""The classic mutators. Each changes one choice in a trace, or gives None if it finds no other."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, takewhile
from math import prod
from operator import mul
from random import Random
from typing import Any

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.program import Program
from workbench.primitives.sampling import divisors
from workbench.rules.metaschedule.defaults import known_kind
from workbench.rules.metaschedule.loop_kinds import PARALLEL, UNROLL_EXPLICIT, UNROLL_IMPLICIT
from workbench.rules.metaschedule.rule import Mutator, checked_integers
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Instruction, Variable
from workbench.schedule.trace import perform
from workbench.targets import Target

_DEFAULT_INNERMOST = 16


def _replaced(trace: Trace, position: int, instruction: Instruction) -> Trace:
    return Trace((*trace.instructions[:position], instruction, *trace.instructions[position + 1 :]))


def _decided(trace: Trace, position: int, decision: object) -> Trace:
    instruction = trace.instructions[position]
    return _replaced(trace, position, replace(instruction, keywords={**instruction.keywords, "decision": decision}))


def _other_weights(draw: Instruction) -> dict[int, float]:
    """The candidates of a categorical draw that differ from the one taken, and can be drawn."""
    candidates = draw.arguments[0]
    taken, weights = candidates[draw.keywords["decision"]], draw.keywords.get("probs") or [1] * len(candidates)
    return {index: weights[index] for index, value in enumerate(candidates) if value != taken and weights[index]}


def _categoricals(trace: Trace) -> dict[object, int]:
    """Where each draw that could go another way stands in the trace, by the variable that it sets."""
    draws = ((at, each) for at, each in enumerate(trace) if each.method == "sample_categorical")
    return {Variable(str(each.targets)): at for at, each in draws if _other_weights(each)}


def _annotated(trace: Trace, *keys: str) -> list[int]:
    """The positions of the draws that give the values of those annotations."""
    draws = _categoricals(trace)
    values = (each.arguments[2] for each in trace if each.method == "annotate" and each.arguments[1] in keys)
    return [draws[value] for value in values if isinstance(value, Variable) and value in draws]


def _drawn_again(trace: Trace, positions: list[int], random: Random) -> Trace | None:
    if not positions:
        return None
    position = random.choice(positions)
    others = _other_weights(trace.instructions[position])
    return _decided(trace, position, random.choices(list(others), list(others.values()))[0])


def _moves(tile: Instruction) -> dict[tuple[int, int], list[int]]:
    """For each two factors, the divisors that can move from the first to the second."""
    factors, limit = tile.keywords["decision"], tile.keywords.get("max_innermost_factor", _DEFAULT_INNERMOST)
    moves = {}
    for source, factor in enumerate(factors):
        for sink in (sink for sink in range(len(factors)) if sink != source):
            room = limit // factors[sink] if sink == len(factors) - 1 and limit > 0 else factor
            if fitting := [divisor for divisor in divisors(factor) if 1 < divisor <= room]:
                moves[source, sink] = fitting
    return moves


class MutateTileSize(Mutator):
    """Moves a divisor from one factor of a perfect tile to another, or draws another vector length for a fetch."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        tiles = [at for at, each in enumerate(trace) if each.method == "sample_perfect_tile"]
        positions = [at for at in tiles if prod(trace.instructions[at].keywords["decision"]) > 1]
        positions += _annotated(trace, COOPERATIVE_FETCH)
        for position in random.sample(positions, len(positions)):
            if position not in tiles:
                return _drawn_again(trace, [position], random)
            if moves := _moves(trace.instructions[position]):
                (source, sink), fitting = random.choice(list(moves.items()))
                factors, divisor = list(trace.instructions[position].keywords["decision"]), random.choice(fitting)
                factors[source] //= divisor
                factors[sink] *= divisor
                return _decided(trace, position, factors)
        return None


class MutateUnroll(Mutator):
    """Draws another unroll step."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        return _drawn_again(trace, _annotated(trace, UNROLL_EXPLICIT, UNROLL_IMPLICIT), random)


class MutateThreadBinding(Mutator):
    """Draws another f for a split `[None, f]` whose inner loop is bound to threadIdx.x."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        draws, positions = _categoricals(trace), []
        drawn_loops: dict[Variable, int] = {}
        for each in trace:
            for name in [each.targets] if isinstance(each.targets, str) else each.targets:
                drawn_loops.pop(Variable(name), None)  # the name now stands for another loop
            match each.method, each.arguments, each.keywords.get("factors"):
                case "split", _, [None, Variable() as factor] if factor in draws:
                    drawn_loops[Variable(each.targets[1])] = draws[factor]
                case "bind", (loop, "threadIdx.x"), _ if loop in drawn_loops:
                    positions.append(drawn_loops[loop])
        return _drawn_again(trace, positions, random)


class MutateCategorical(Mutator):
    """Draws another candidate for any `sample_categorical`, whatever it is used for. It suits sketches made by hand."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        return _drawn_again(trace, list(_categoricals(trace).values()), random)


class MutateComputeLocation(Mutator):
    """Gives a sampled location another of its legal values."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        if not (others := dict(_other_locations(program, trace))):
            return None
        position = random.choice(list(others))
        return _decided(trace, position, random.choice(others[position]))


def _other_locations(program: Program, trace: Trace) -> Iterator[tuple[int, list[int]]]:
    samples = [at for at, each in enumerate(trace) if each.method == "sample_compute_location"]
    sch, variables = Schedule(program), dict[str, Any]()
    for position, instruction in enumerate(trace.instructions[: max(samples, default=-1) + 1]):
        if position in samples:
            # A decision that is not legal drops to the next one that is, so asking from the top lists them all.
            legal, asked = set(), max(len(site.loops) for site in sch.program.sites)
            while asked >= -2:
                twin = sch.copy()
                twin.sample_compute_location(instruction.arguments[0], decision=asked)
                legal.add(given := twin.step.instructions[-1].keywords["decision"])
                asked = min(asked, given) - 1
            if others := sorted(legal - {instruction.keywords["decision"]}):
                yield position, others
        perform(instruction, sch, variables)


@dataclass(eq=False)
class MutateParallel(Mutator):
    """Sets the root's number of jobs so that some block fuses another number of its outer loops."""

    max_jobs_per_core: int = 16

    def __post_init__(self) -> None:
        checked_integers("max_jobs_per_core", [self.max_jobs_per_core])

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        notes = [at for at, each in enumerate(trace) if each.method == "annotate" and each.arguments[1] == PARALLEL]
        if not notes or not isinstance(jobs := (note := trace.instructions[notes[-1]]).arguments[2], int):
            return None
        trace.apply(sch := Schedule(program))
        extents = ((loop.extent for loop in takewhile(is_spatial, site.loops)) for site in sch.program.sites)
        products = [list(accumulate(leading, mul)) for leading in extents]

        def fused(limit: int) -> tuple[int, ...]:
            """Each block fuses up to and with the loop that lifts the product above the limit."""
            return tuple(min(sum(count <= limit for count in counts) + 1, len(counts)) for counts in products)

        most = self.cores() * self.max_jobs_per_core
        plans = {fused(count): count for counts in products for count in counts if count <= most}
        plans.pop(fused(jobs), None)
        if not plans:
            return None
        arguments = *note.arguments[:2], random.choice(sorted(plans.values()))
        return _replaced(trace, notes[-1], replace(note, arguments=arguments))


def default_mutators(kind: str | Target) -> dict[Mutator, float]:
    """Fresh mutators for a rule kind, or for a target's, with their weights."""
    name = known_kind(kind)
    if name.startswith("cuda"):
        return {MutateTileSize(): 0.9, MutateUnroll(): 0.08, MutateThreadBinding(): 0.02}
    mutators = {MutateTileSize(): 0.9, MutateComputeLocation(): 0.05, MutateUnroll(): 0.03}
    return mutators if name == "c" else {**mutators, MutateParallel(16): 0.02}


def mutated(mutators: Mapping[Mutator, float], program: Program, trace: Trace, random: Random) -> Trace | None:
    """The change made by a mutator drawn by weight. One that finds nothing to change gives way to the others."""
    left = {mutator: weight for mutator, weight in mutators.items() if weight}
    while left:
        (mutator,) = random.choices(list(left), list(left.values()))
        with suppress(ScheduleError):
            if (changed := mutator.mutate(program, trace, random)) is not None:
                return changed
        del left[mutator]
    return None
