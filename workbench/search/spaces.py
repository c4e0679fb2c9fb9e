"""What a search moves through. A space draws points, changes them a little, and turns them into schedules."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from random import Random
from typing import Any, Protocol

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.rules.auto.choices import Choice, Choices
from workbench.rules.knobs import Knobs
from workbench.rules.metaschedule.custom import SCHEDULE_RULE, is_users_rule
from workbench.rules.metaschedule.generators import PostOrderApply, SpaceGenerator, sketches_of
from workbench.rules.metaschedule.mutators import MutateCategorical, MutateComputeLocation, MutateTileSize, mutated
from workbench.rules.metaschedule.rule import FunctionPostprocessor, Mutator, before_postprocessing, name_of
from workbench.rules.metaschedule.sampling import postprocess, quick_candidate
from workbench.schedule import Schedule, Trace
from workbench.schedule.trace import restore
from workbench.search.autoschedule import finish_by_rules
from workbench.search.factors import Replay, is_draw, thread_count_factors, with_keywords
from workbench.search.records import digest, program_digest
from workbench.targets import Target

_DRAW_MUTATORS: dict[Mutator, float] = {MutateTileSize(): 0.6, MutateCategorical(): 0.3, MutateComputeLocation(): 0.1}
_USE_RULES = "finish by the rules"  # the name of a choice, as records store it
_NEIGHBOURLY = 0.7  # how often a choice moves to an adjacent option, and not to any
_SCATTER = 0.4  # the share of choices that a fresh point changes: the rules' own values are good ones
_SKETCH_SHARE = 0.1
_MOST_SKETCHED_BLOCKS, _MOST_SKETCHED_REDUCTIONS = 16, 4  # sketches multiply with each reduction
_MOST_SKETCH_SEEDS = 4


@dataclass(frozen=True, slots=True)
class Point:
    """One schedule of a space, in a form that can be stored and sent to another process."""

    steps: str = ""
    """The text of a trace."""
    values: tuple[tuple[str, Any], ...] = ()
    """The values wanted for choices or knobs, by name."""
    seed: int | None = None
    """With one, the draws in `steps` are made afresh."""
    from_sketch: bool = False
    """Whether the steps are a MetaSchedule sketch's, which postprocessors finish."""
    choices: Mapping[str, Choice] = field(default_factory=dict, compare=False)
    """Once the point has been turned into a schedule, all the choices that were open on the way."""

    @property
    def mark(self) -> int:
        """Tells points apart in a few bytes. The values go in as text, since -1 and -2 have one hash."""
        return hash((self.steps, repr(self.values), self.seed, self.from_sketch))

    def wanting(self, values: Mapping[str, Any]) -> Point:
        """The point with these values too, in place of any of the same names."""
        merged = {**dict(self.values), **values}
        return replace(self, values=tuple(sorted(merged.items())))


class Space(Protocol):
    """`digest` identifies it in the records. It is `portable` if it holds no code of the user's."""

    digest: str
    portable: bool

    def seeds(self) -> list[Point]:
        """The points to try first. The first that builds is the baseline."""

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        """A fresh point. `start` is a seed, with its choices. Only a `far` one may be of an unpromising kind."""

    def mutate(self, point: Point, random: Random) -> Point:
        """A point near this one."""

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        """The finished schedule, and the point with its decisions and choices. A refusal is a WorkbenchError."""

    def original(self, point: Point) -> Program:
        """The program that the point's schedule starts from."""


def mutate_choices(point: Point, random: Random) -> Point:
    """Changes one choice, and now and then a second and a third, since a tile's sides trade against each other."""
    names = [name for name, choice in point.choices.items() if len(choice.options) > 1]
    (count,) = random.choices((1, 2, 3), (0.55, 0.3, 0.15))
    changes = {}
    for name in random.sample(names, min(count, len(names))):
        choice = point.choices[name]
        at = choice.options.index(choice.value)
        reach = 1 if random.random() < _NEIGHBOURLY else len(choice.options)
        nearby = [option for index, option in enumerate(choice.options) if 0 < abs(index - at) <= reach]
        changes[name] = random.choice(nearby)
    return point.wanting(changes)


def _replayed(program: Program, steps: str) -> Schedule:
    sch = Schedule(program)
    restore(Trace.from_python(steps), sch)
    return sch


def _has_users_rule(program: Program, target: Target) -> bool:
    for notes in (program.annotations, *(site.block.annotations for site in program.sites)):
        if SCHEDULE_RULE in notes and is_users_rule(target, str(notes[SCHEDULE_RULE])):
            return True
    return False


def _with_draws_open(trace: Trace) -> Trace:
    instructions = []
    for instruction in trace:
        if is_draw(instruction):
            instruction = with_keywords(instruction, decision=None)
        instructions.append(instruction)
    return Trace(tuple(instructions))


def _holds_users_code(part: object) -> bool:
    """Whether a postprocessor or a mutator runs code that another process could not import."""
    return isinstance(part, FunctionPostprocessor) or not type(part).__module__.startswith("workbench.")


class RulesSpace:
    """A schedule's draws, perhaps its literal factors, and the choices of the rules that finish it."""

    def __init__(self, start: Schedule, target: Target, retune: bool | None) -> None:
        self._program = start.original
        self._target = target
        self._steps = start.trace.as_python()
        self._draws = sum(is_draw(instruction) for instruction in start.trace)
        if retune is None:
            retune = not self._draws
        self._retune = bool(self._steps) and retune
        self._following = thread_count_factors(start.original, start.trace)
        self.digest = digest("rules", program_digest(start.original), self._steps, str(self._retune))
        self.portable = not _has_users_rule(start.program, target)

    def seeds(self) -> list[Point]:
        finished = Point(self._steps)
        return [finished.wanting({_USE_RULES: 0}), finished] if self._retune else [finished]

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        values = {}
        for name, choice in start.choices.items():
            if random.random() < _SCATTER:
                values[name] = random.choice(choice.options)
        point = start.wanting(values)
        return replace(point, seed=random.getrandbits(32)) if self._draws else point

    def mutate(self, point: Point, random: Random) -> Point:
        # Each draw and each choice is equally likely to be what changes.
        if random.random() * (self._draws + len(point.choices)) < self._draws:
            trace = mutated(_DRAW_MUTATORS, self._program, Trace.from_python(point.steps), random)
            if trace is not None:
                return replace(point, steps=trace.as_python())
        return mutate_choices(point, random)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        trace = Trace.from_python(point.steps)
        if point.seed is not None:
            trace = _with_draws_open(trace)
        choices = Choices(dict(point.values))
        for_literals = choices if self._retune else None
        sch, trace = Replay(self._program, self._following, for_literals, point.seed or 0).run(trace)
        if not self._retune or choices.choose(_USE_RULES, 1, (0, 1)):
            sch = finish_by_rules(sch, self._target, choices)
        return sch, Point(trace.as_python(), point.values, choices=choices.asked)

    def original(self, point: Point) -> Program:
        return self._program


class SketchSpace:
    """The draws of a generator's sketches, changed by its mutators and finished by its postprocessors."""

    def __init__(self, sketches: Sequence[Schedule], generator: SpaceGenerator, target: Target) -> None:
        if not sketches:
            raise WorkbenchError(f"{type(generator).__name__} gives no sketch of this program to tune.")
        self._program = sketches[0].original
        self._target = target
        programs = {sketch.original for sketch in sketches}
        if len({program_digest(program) for program in programs}) > 1:
            raise WorkbenchError("These sketches are of different programs. Only a wb.Knobs may vary the program.")
        self._sketches = [before_postprocessing(sketch.trace).as_python() for sketch in sketches]
        self._has_draws = [any(map(is_draw, sketch.trace)) for sketch in sketches]
        self._postprocessors = generator.postprocessors or []
        self._mutators = generator.mutators or {}
        kinds = [name_of(getattr(part, "function", part)) for part in self._postprocessors]
        self.digest = digest("sketches", program_digest(self._program), *self._sketches, *kinds)
        self.portable = not any(_holds_users_code(part) for part in (*self._postprocessors, *self._mutators))

    def seeds(self) -> list[Point]:
        return [Point(steps, from_sketch=True) for steps in self._sketches[:_MOST_SKETCH_SEEDS]]

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        at = random.randrange(len(self._sketches))
        seed = random.getrandbits(32) if self._has_draws[at] else None
        return Point(self._sketches[at], seed=seed, from_sketch=True)

    def mutate(self, point: Point, random: Random) -> Point:
        trace = mutated(self._mutators, self._program, Trace.from_python(point.steps), random)
        if trace is None:
            return self.sample(point, random, far=True)
        return Point(trace.as_python(), from_sketch=True)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        sketch = _replayed(self._program, point.steps)
        if point.seed is None:
            sch = postprocess(sketch, self._target, self._postprocessors)
        else:
            sch = quick_candidate(sketch, self._target, point.seed, self._postprocessors)
        return sch, Point(before_postprocessing(sch.trace).as_python(), from_sketch=True)

    def original(self, point: Point) -> Program:
        return self._program


class ProgramSpace(RulesSpace):
    """The heuristic rules' choices, and now and then a MetaSchedule sketch, which may suit where they do not."""

    def __init__(self, program: Program, target: Target) -> None:
        super().__init__(Schedule(program), target, retune=False)
        self._sketches = None
        reductions = sum(bool(site.block.reducer) for site in program.sites)
        if len(program.sites) <= _MOST_SKETCHED_BLOCKS and reductions <= _MOST_SKETCHED_REDUCTIONS:
            with suppress(WorkbenchError), warnings.catch_warnings(action="ignore"):
                generator = PostOrderApply().initialize(target)
                self._sketches = SketchSpace(sketches_of(generator, program), generator, target)

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        if self._sketches and far and random.random() < _SKETCH_SHARE:
            return self._sketches.sample(start, random, far)
        return super().sample(start, random, far)

    def mutate(self, point: Point, random: Random) -> Point:
        if point.from_sketch and self._sketches:
            return self._sketches.mutate(point, random)
        return super().mutate(point, random)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        if point.from_sketch and self._sketches:
            return self._sketches.realise(point)
        return super().realise(point)


class KnobSpace:
    """The configurations of a template."""

    portable = False

    def __init__(self, knobs: Knobs) -> None:
        self._knobs = knobs
        name = repr(knobs.key) if knobs.key is not None else name_of(knobs.function)
        # A template's default stands for its code and its shapes, which nothing else would tell apart.
        default: Sequence[str] = ()
        with suppress(WorkbenchError):
            sch = knobs()
            default = program_digest(sch.original), sch.trace.as_python()
        self.digest = digest("knobs", name, repr(knobs.values), *default)

    def seeds(self) -> list[Point]:
        return [Point().wanting(self._knobs.default)]

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        return Point().wanting({name: random.choice(options) for name, options in self._knobs.values.items()})

    def mutate(self, point: Point, random: Random) -> Point:
        return mutate_choices(point, random)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        wanted = dict(point.values)
        choices = {}
        for name, options in self._knobs.values.items():
            value = wanted[name]
            choices[name] = Choice(value, tuple(dict.fromkeys((*options, value))))
        return self._knobs(**wanted), replace(point, choices=choices)

    def original(self, point: Point) -> Program:
        return self._knobs(**dict(point.values)).original
