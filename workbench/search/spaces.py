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
from workbench.rules.auto.choices import Choice, choose, choosing
from workbench.rules.metaschedule.custom import SCHEDULE_RULE, is_users_rule
from workbench.rules.metaschedule.generators import PostOrderApply, SpaceGenerator, sketches_of
from workbench.rules.metaschedule.mutators import MutateCategorical, MutateComputeLocation, MutateTileSize, mutated
from workbench.rules.metaschedule.rule import FunctionPostprocessor, Mutator, before_postprocessing, name_of
from workbench.rules.metaschedule.sampling import postprocess, quick_candidate
from workbench.schedule import Schedule, Trace
from workbench.schedule.trace import restore
from workbench.search.autoschedule import autoschedule
from workbench.search.factors import Replay, followers, is_draw
from workbench.search.knobs import Knobs
from workbench.search.records import digest, program_digest
from workbench.targets import Target

_FOR_DRAWS: dict[Mutator, float] = {MutateTileSize(): 0.6, MutateCategorical(): 0.3, MutateComputeLocation(): 0.1}
_USE_RULES = "finish by the rules"
_NEIGHBOURLY = 0.7  # how often a choice moves to an adjacent option, and not to any
_SCATTER = 0.4  # the share of choices that a fresh point changes: the rules' own values are good ones
_CLASSIC_SHARE = 0.1
_MOST_CLASSIC_BLOCKS, _MOST_CLASSIC_REDUCTIONS = 16, 4  # sketches multiply with each reduction
_MOST_SKETCH_SEEDS = 4


@dataclass(frozen=True, slots=True)
class Point:
    """`steps` is the text of a trace, and `values` are those wanted for choices or knobs.

    With a `seed`, the draws in `steps` are made afresh. `classic` steps are a sketch's, which postprocessors finish.
    Once a point has been turned into a schedule, `choices` holds all that were open on the way.
    """

    steps: str = ""
    values: tuple[tuple[str, Any], ...] = ()
    seed: int | None = None
    classic: bool = False
    choices: Mapping[str, Choice] = field(default_factory=dict, compare=False)

    @property
    def mark(self) -> int:
        """Tells points apart in a few bytes. The values go in as text, since -1 and -2 have one hash."""
        return hash((self.steps, repr(self.values), self.seed, self.classic))

    def wanting(self, values: Mapping[str, Any]) -> Point:
        return replace(self, values=tuple(sorted({**dict(self.values), **values}.items())))


class Space(Protocol):
    """`digest` identifies it in the records. It is `portable` if it holds no code of the user's."""

    digest: str
    portable: bool

    def seeds(self) -> list[Point]:
        """The points to try first. The first that builds is the baseline."""

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        """A fresh point. `start` is a seed, with its choices. Only a `far` one may be of an unpromising kind."""

    def mutate(self, point: Point, random: Random) -> Point: ...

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
        changes[name] = random.choice([o for n, o in enumerate(choice.options) if 0 < abs(n - at) <= reach])
    return point.wanting(changes)


def _replayed(program: Program, steps: str) -> Schedule:
    sch = Schedule(program)
    restore(Trace.from_python(steps), sch)
    return sch


def _has_users_rule(program: Program, target: Target) -> bool:
    notes = (program.annotations, *(site.block.annotations for site in program.sites))
    return any(is_users_rule(target, str(note[SCHEDULE_RULE])) for note in notes if SCHEDULE_RULE in note)


class RulesSpace:
    """A schedule's draws, perhaps its literal factors, and the choices of the rules that finish it."""

    def __init__(self, start: Schedule, target: Target, retune: bool | None) -> None:
        self._program, self._target, self._steps = start.original, target, start.trace.as_python()
        self._draws = sum(map(is_draw, start.trace))
        self._retune = bool(self._steps) and (not self._draws if retune is None else retune)
        self._following = followers(start.original, start.trace)
        self.digest = digest("rules", program_digest(start.original), self._steps, str(self._retune))
        self.portable = not _has_users_rule(start.program, target)

    def seeds(self) -> list[Point]:
        finished = Point(self._steps)
        return [finished.wanting({_USE_RULES: 0}), finished] if self._retune else [finished]

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        scattered = (name for name in start.choices if random.random() < _SCATTER)
        point = start.wanting({name: random.choice(start.choices[name].options) for name in scattered})
        return replace(point, seed=random.getrandbits(32)) if self._draws else point

    def mutate(self, point: Point, random: Random) -> Point:
        if random.random() * (self._draws + len(point.choices)) < self._draws:
            trace = mutated(_FOR_DRAWS, self._program, Trace.from_python(point.steps), random)
            if trace is not None:
                return replace(point, steps=trace.as_python())
        return mutate_choices(point, random)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        trace = Trace.from_python(point.steps)
        if point.seed is not None:
            trace = Trace(
                tuple(replace(i, keywords={**i.keywords, "decision": None}) if is_draw(i) else i for i in trace)
            )
        with choosing(dict(point.values)) as asked:
            sch, trace = Replay(self._program, self._following, self._retune, point.seed or 0)(trace)
            if not self._retune or choose(_USE_RULES, 1, (0, 1)):
                sch = autoschedule(sch, self._target)
        return sch, Point(trace.as_python(), point.values, choices=asked)

    def original(self, point: Point) -> Program:
        return self._program


class SketchSpace:
    """The draws of a generator's sketches, changed by its mutators and finished by its postprocessors."""

    def __init__(self, sketches: Sequence[Schedule], generator: SpaceGenerator, target: Target) -> None:
        if not sketches:
            raise WorkbenchError(f"{type(generator).__name__} gives no sketch of this program to tune.")
        self._program, self._target = sketches[0].original, target
        if len({program_digest(program) for program in {sketch.original for sketch in sketches}}) > 1:
            raise WorkbenchError("These sketches are of different programs. Only a wb.Knobs may vary the program.")
        self._sketches = [before_postprocessing(sketch.trace).as_python() for sketch in sketches]
        self._has_draws = [any(map(is_draw, sketch.trace)) for sketch in sketches]
        self._postprocessors, self._mutators = generator.postprocessors or [], generator.mutators or {}
        parts = (*self._postprocessors, *self._mutators)
        kinds = [name_of(getattr(part, "function", part)) for part in self._postprocessors]
        self.digest = digest("sketches", program_digest(self._program), *self._sketches, *kinds)
        ours = (type(part).__module__.startswith("workbench.") for part in parts)
        self.portable = all(ours) and not any(isinstance(part, FunctionPostprocessor) for part in parts)

    def seeds(self) -> list[Point]:
        return [Point(steps, classic=True) for steps in self._sketches[:_MOST_SKETCH_SEEDS]]

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        at = random.randrange(len(self._sketches))
        return Point(self._sketches[at], seed=random.getrandbits(32) if self._has_draws[at] else None, classic=True)

    def mutate(self, point: Point, random: Random) -> Point:
        trace = mutated(self._mutators, self._program, Trace.from_python(point.steps), random)
        return self.sample(point, random, far=True) if trace is None else Point(trace.as_python(), classic=True)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        sketch = _replayed(self._program, point.steps)
        if point.seed is None:
            sch = postprocess(sketch, self._target, self._postprocessors)
        else:
            sch = quick_candidate(sketch, self._target, point.seed, self._postprocessors)
        return sch, Point(before_postprocessing(sch.trace).as_python(), classic=True)

    def original(self, point: Point) -> Program:
        return self._program


class ProgramSpace(RulesSpace):
    """The choices of our own rules, and now and then a classic sketch, which may suit a program that they do not."""

    def __init__(self, program: Program, target: Target) -> None:
        super().__init__(Schedule(program), target, retune=False)
        self._classic = None
        reductions = sum(bool(site.block.reducer) for site in program.sites)
        if len(program.sites) <= _MOST_CLASSIC_BLOCKS and reductions <= _MOST_CLASSIC_REDUCTIONS:
            with suppress(WorkbenchError), warnings.catch_warnings(action="ignore"):
                generator = PostOrderApply().initialize(target)
                self._classic = SketchSpace(sketches_of(generator, program), generator, target)

    def sample(self, start: Point, random: Random, far: bool) -> Point:
        if self._classic and far and random.random() < _CLASSIC_SHARE:
            return self._classic.sample(start, random, far)
        return super().sample(start, random, far)

    def mutate(self, point: Point, random: Random) -> Point:
        return self._classic.mutate(point, random) if point.classic and self._classic else super().mutate(point, random)

    def realise(self, point: Point) -> tuple[Schedule, Point]:
        return self._classic.realise(point) if point.classic and self._classic else super().realise(point)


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
        choices = {
            name: Choice(wanted[name], tuple(dict.fromkeys((*options, wanted[name]))))
            for name, options in self._knobs.values.items()
        }
        return self._knobs(**wanted), replace(point, choices=choices)

    def original(self, point: Point) -> Program:
        return self._knobs(**dict(point.values)).original
