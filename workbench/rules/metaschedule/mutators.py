"""The MetaSchedule mutators. Each changes one decision in a trace, or gives None if it finds no other."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, permutations, takewhile
from math import prod
from operator import mul
from random import Random
from typing import Any

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.primitives.sampling import divisors
from workbench.rules.metaschedule.defaults import known_kind
from workbench.rules.metaschedule.loop_kinds import PARALLEL, UNROLL_EXPLICIT, UNROLL_IMPLICIT
from workbench.rules.metaschedule.rule import Mutator, checked_integers, target_names
from workbench.rules.metaschedule.tiling import COOPERATIVE_FETCH
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import Instruction, Variable
from workbench.schedule.trace import perform
from workbench.targets import Target

_DEFAULT_INNERMOST = 16  # of sample_perfect_tile
_LOWEST_LOCATION = -2  # the decision of sample_compute_location that inlines; -1 is the root, and loops count from 0


def _positions_of(trace: Trace, method: str) -> list[int]:
    return [position for position, instruction in enumerate(trace) if instruction.method == method]


def _replaced(trace: Trace, position: int, instruction: Instruction) -> Trace:
    return Trace((*trace.instructions[:position], instruction, *trace.instructions[position + 1 :]))


def _decided(trace: Trace, position: int, decision: object) -> Trace:
    instruction = trace.instructions[position]
    keywords = {**instruction.keywords, "decision": decision}
    return _replaced(trace, position, replace(instruction, keywords=keywords))


def _other_weights(draw: Instruction) -> dict[int, float]:
    """The candidates of a categorical draw that differ from the one taken, and can be drawn."""
    candidates = draw.arguments[0]
    taken = candidates[draw.keywords["decision"]]
    weights = draw.keywords.get("probs") or [1] * len(candidates)
    others = {}
    for index, value in enumerate(candidates):
        if value != taken and weights[index]:
            others[index] = weights[index]
    return others


def _categoricals(trace: Trace) -> dict[object, int]:
    """Where each draw that could go another way stands in the trace, by the variable that it sets."""
    draws: dict[object, int] = {}
    for position in _positions_of(trace, "sample_categorical"):
        draw = trace.instructions[position]
        if _other_weights(draw):
            draws[Variable(str(draw.targets))] = position
    return draws


def _annotated(trace: Trace, *keys: str) -> list[int]:
    """The positions of the draws that give the values of those annotations."""
    draws = _categoricals(trace)
    positions = []
    for instruction in trace:
        match instruction.method, instruction.arguments:
            case "annotate", (_, key, Variable() as value) if key in keys and value in draws:
                positions.append(draws[value])
    return positions


def _drawn_again(trace: Trace, positions: list[int], random: Random) -> Trace | None:
    if not positions:
        return None
    position = random.choice(positions)
    others = _other_weights(trace.instructions[position])
    (decision,) = random.choices(list(others), list(others.values()))
    return _decided(trace, position, decision)


def _moves(tile: Instruction) -> dict[tuple[int, int], list[int]]:
    """For each two factors, the divisors that can move from the first to the second."""
    factors = tile.keywords["decision"]
    limit = tile.keywords.get("max_innermost_factor", _DEFAULT_INNERMOST)
    innermost = len(factors) - 1
    moves = {}
    for source, sink in permutations(range(len(factors)), 2):
        largest = factors[source]
        if sink == innermost and limit > 0:
            largest = limit // factors[sink]
        fitting = [divisor for divisor in divisors(factors[source]) if 1 < divisor <= largest]
        if fitting:
            moves[source, sink] = fitting
    return moves


def _retiled(trace: Trace, position: int, random: Random) -> Trace | None:
    """The perfect tile at `position` with one divisor moved, as from [8, 4] to [4, 8]. Its product stays."""
    tile = trace.instructions[position]
    moves = _moves(tile)
    if not moves:
        return None
    (source, sink), fitting = random.choice(list(moves.items()))
    divisor = random.choice(fitting)
    factors = list(tile.keywords["decision"])
    factors[source] //= divisor
    factors[sink] *= divisor
    return _decided(trace, position, factors)


class MutateTileSize(Mutator):
    """Moves a divisor from one factor of a perfect tile to another, or draws another vector length for a fetch."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        tiles = _positions_of(trace, "sample_perfect_tile")
        positions = [at for at in tiles if prod(trace.instructions[at].keywords["decision"]) > 1]
        positions += _annotated(trace, COOPERATIVE_FETCH)
        for position in random.sample(positions, len(positions)):
            if position not in tiles:
                return _drawn_again(trace, [position], random)
            retiled = _retiled(trace, position, random)
            if retiled is not None:
                return retiled
        return None


class MutateUnroll(Mutator):
    """Draws another unroll step."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        return _drawn_again(trace, _annotated(trace, UNROLL_EXPLICIT, UNROLL_IMPLICIT), random)


class MutateThreadBinding(Mutator):
    """Draws another f for a split `[None, f]` whose inner loop is bound to threadIdx.x."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        draws = _categoricals(trace)
        positions = []
        drawn_loops: dict[Variable, int] = {}  # for an inner loop, the position of the draw that is its extent
        for each in trace:
            for name in target_names(each):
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
    """Gives a `sample_compute_location` another of its legal values."""

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        others = _other_locations(program, trace)
        if not others:
            return None
        position = random.choice(list(others))
        return _decided(trace, position, random.choice(others[position]))


def _other_locations(program: Program, trace: Trace) -> dict[int, list[int]]:
    """By the position of each sampled location that has a choice, the legal decisions that it did not take."""
    samples = _positions_of(trace, "sample_compute_location")
    if not samples:
        return {}
    sch = Schedule(program)
    variables: dict[str, Any] = {}
    found = {}
    for position, instruction in enumerate(trace.instructions[: samples[-1] + 1]):
        if position in samples:
            others = _legal_locations(sch, instruction.arguments[0]) - {instruction.keywords["decision"]}
            if others:
                found[position] = sorted(others)
        perform(instruction, sch, variables)
    return found


def _legal_locations(sch: Schedule, block: str) -> set[int]:
    """A decision that is not legal drops to the next one that is, so asking from the top lists them all."""
    legal = set()
    asked = max(len(site.loops) for site in sch.program.sites)
    while asked >= _LOWEST_LOCATION:
        twin = sch.copy()
        twin.sample_compute_location(block, decision=asked)
        given = twin.step.instructions[-1].keywords["decision"]
        legal.add(given)
        asked = min(asked, given) - 1
    return legal


@dataclass(eq=False)
class MutateParallel(Mutator):
    """Sets the root's number of parallel jobs so that some block fuses another number of its outer loops.

    The number stays within `max_jobs_per_core` for each of the target's cores.
    """

    max_jobs_per_core: int = 16

    def __post_init__(self) -> None:
        checked_integers("max_jobs_per_core", [self.max_jobs_per_core])

    def mutate(self, program: Program, trace: Trace, random: Random) -> Trace | None:
        annotations = _positions_of(trace, "annotate")
        positions = [at for at in annotations if trace.instructions[at].arguments[1] == PARALLEL]
        if not positions:
            return None
        annotation = trace.instructions[positions[-1]]
        root, key, jobs = annotation.arguments
        if not isinstance(jobs, int):
            return None
        sch = Schedule(program)
        trace.apply(sch)
        job_counts = [_job_counts(site) for site in sch.program.sites]

        # Limits that fuse the same loops give the same code, so one of each kind is kept.
        most = self.cores() * self.max_jobs_per_core
        limits = {}
        for counts in job_counts:
            for count in counts:
                if count <= most:
                    limits[_fused_loops(job_counts, count)] = count
        limits.pop(_fused_loops(job_counts, jobs), None)
        if not limits:
            return None
        chosen = random.choice(sorted(limits.values()))
        return _replaced(trace, positions[-1], replace(annotation, arguments=(root, key, chosen)))


def _job_counts(site: Site) -> list[int]:
    """The jobs that come of fusing the block's first spatial loop, its first two, and so on."""
    extents = [loop.extent for loop in takewhile(is_spatial, site.loops)]
    return list(accumulate(extents, mul))


def _fused_loops(job_counts: list[list[int]], limit: int) -> tuple[int, ...]:
    """How many loops each block fuses: up to and with the one that lifts its jobs above the limit."""
    fused = []
    for counts in job_counts:
        within = bisect_right(counts, limit)
        fused.append(min(within + 1, len(counts)))
    return tuple(fused)


def default_mutators(kind: str | Target) -> dict[Mutator, float]:
    """Fresh mutators for a rule kind, or for a target's, with their weights."""
    name = known_kind(kind)
    if name in ("cuda", "cuda-tensorcore"):
        return {MutateTileSize(): 0.9, MutateUnroll(): 0.08, MutateThreadBinding(): 0.02}
    mutators = {MutateTileSize(): 0.9, MutateComputeLocation(): 0.05, MutateUnroll(): 0.03}
    if name != "c":
        mutators[MutateParallel()] = 0.02
    return mutators


def mutated(mutators: Mapping[Mutator, float], program: Program, trace: Trace, random: Random) -> Trace | None:
    """The change made by a mutator drawn by weight. One that finds nothing to change gives way to the others."""
    left = {mutator: weight for mutator, weight in mutators.items() if weight}
    while left:
        (mutator,) = random.choices(list(left), list(left.values()))
        with suppress(ScheduleError):
            changed = mutator.mutate(program, trace, random)
            if changed is not None:
                return changed
        del left[mutator]
    return None
