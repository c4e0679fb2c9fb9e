"""From sketches to candidates: draw every choice again, then let the postprocessors finish and check the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from random import Random
from typing import Any

from workbench.errors import ScheduleError
from workbench.primitives import PRIMITIVES
from workbench.rules.common.queries import TILING_STRUCTURE, leaf_site
from workbench.rules.metaschedule.defaults import default_postprocessors
from workbench.rules.metaschedule.generators import Postprocessors
from workbench.rules.metaschedule.rule import (
    Postprocessor,
    WrongTypeError,
    as_postprocessors,
    before_postprocessing,
    checked_integers,
    target_names,
)
from workbench.rules.metaschedule.tiling import MOST_THREADS
from workbench.rules.metaschedule.verifiers import VerifyGPUCode, check_block
from workbench.schedule import Schedule, Trace
from workbench.schedule.instruction import QUERIES, Instruction, Variable
from workbench.schedule.trace import perform
from workbench.targets import Target

# How many refusals in a row end the search for a candidate. Drawing a tiling again is much the cheaper.
_MOST_DRAWS = 200
_FEW_DRAWS = 20
_MOST_TILINGS = 2000


def variables_in(value: Any) -> Iterator[str]:
    if isinstance(value, Variable):
        yield value.name
    elif isinstance(value, list | tuple):
        for item in value:
            yield from variables_in(item)


def open_trace(sketch: Schedule) -> Trace:
    """The sketch's steps without their decisions, its postprocessing, or the draws and look-ups that nothing uses."""
    kept: list[Instruction] = []
    needed: set[str] = set()
    for instruction in reversed(before_postprocessing(sketch.trace).instructions):
        targets = set(target_names(instruction))
        changes_nothing = instruction.method in QUERIES or PRIMITIVES[instruction.method].samples
        if changes_nothing and needed.isdisjoint(targets):
            continue
        keywords = {key: value for key, value in instruction.keywords.items() if key != "decision"}
        needed -= targets
        needed.update(variables_in([instruction.arguments, *keywords.values()]))
        kept.append(replace(instruction, keywords=keywords))
    return Trace(tuple(reversed(kept)))


def _prepared(postprocessors: Postprocessors, target: Target | str) -> list[Postprocessor]:
    device = Target(target)
    if postprocessors is None:
        postprocessors = default_postprocessors(device)
    elif isinstance(postprocessors, str):
        postprocessors = default_postprocessors(postprocessors)
    prepared = as_postprocessors(postprocessors)
    for postprocessor in prepared:
        postprocessor.initialize(device)
    return prepared


def _finish(sch: Schedule, postprocessors: Sequence[Postprocessor]) -> Schedule:
    sch.enter_postproc()
    for postprocessor in postprocessors:
        try:
            postprocessor.apply(sch)
        except ScheduleError as refusal:
            raise refusal.after(f"{type(postprocessor).__name__} refuses this candidate.") from None
    return sch


def postprocess(sch: Schedule, target: Target | str, postprocessors: Postprocessors = None) -> Schedule:
    """A finished copy of a sketch, with the decisions that it has. A refusal is a ScheduleError that says why.

    `postprocessors` is a list, the name of a rule kind, or None for the target's defaults.
    """
    if not isinstance(sch, Schedule):
        raise WrongTypeError(f"postprocess needs a Schedule, not {sch!r:.80}.")
    return _finish(sch.copy(), _prepared(postprocessors, target))


def candidates(
    sketches: Schedule | Sequence[Schedule],
    target: Target | str,
    count: int = 1,
    *,
    seed: int = 0,
    postprocessors: Postprocessors = None,
) -> list[Schedule]:
    """`count` finished schedules, each a sketch picked at random and replayed with fresh decisions. Some may repeat.

    A refused draw is discarded. If hundreds in a row are refused, the last refusal is raised. `seed` fixes the draws,
    and `postprocessors` is as for `postprocess`.
    """
    space = [sketches] if isinstance(sketches, Schedule) else sketches
    if not isinstance(space, list | tuple) or not space or not all(isinstance(s, Schedule) for s in space):
        raise WrongTypeError(f"Candidates are drawn from a sketch or a list of one or more, not {sketches!r:.80}.")
    checked_integers("The count and the seed", [count, seed], least=0)
    sampler = _Sampler(space, _prepared(postprocessors, target), Random(int(seed)))
    return [sampler.candidate() for _ in range(count)]


def quick_candidate(sketch: Schedule, target: Target, seed: int, postprocessors: Postprocessors) -> Schedule:
    """A candidate within a few draws. A search asks again anyway, and would pay often for a hopeless sketch."""
    sampler = _Sampler([sketch], _prepared(postprocessors, target), Random(seed))
    return sampler.candidate(_FEW_DRAWS)


class _Sampler:
    def __init__(self, sketches: Sequence[Schedule], postprocessors: list[Postprocessor], random: Random) -> None:
        self._sketches = sketches
        self._postprocessors = postprocessors
        self._random = random
        self._checks_threads = any(isinstance(postprocessor, VerifyGPUCode) for postprocessor in postprocessors)
        self._refused_tilings = 0

    def candidate(self, most_draws: int = _MOST_DRAWS) -> Schedule:
        draws = 0
        self._refused_tilings = 0
        while True:
            sketch = self._random.choice(self._sketches)
            try:
                return _finish(self._replayed(sketch), self._postprocessors)
            except ScheduleError as refusal:
                draws += 1
                if draws >= most_draws or self._refused_tilings >= _MOST_TILINGS:
                    raise refusal.after(
                        f"{draws + self._refused_tilings:,} draws in a row were refused. The last:"
                    ) from None

    def _replayed(self, sketch: Schedule) -> Schedule:
        """The sketch with fresh decisions.

        Most tilings have too few or too many threads. That shows as soon as the tiling notes its bounds, so the replay
        goes back to where that tiling began, and keeps the draws before it.
        """
        sch = Schedule(sketch.original, seed=self._random.getrandbits(32))
        instructions = open_trace(sketch).instructions
        position = 0
        variables: dict[str, Any] = {}
        before_tiling = position, sch.step, dict(variables)
        while position < len(instructions):
            instruction = instructions[position]
            key = instruction.arguments[1] if instruction.method == "annotate" else None
            if key == TILING_STRUCTURE:
                before_tiling = position, sch.step, dict(variables)
            perform(instruction, sch, variables)
            position += 1
            if key == MOST_THREADS and self._checks_threads and not self._fits(sch, instruction.arguments[0]):
                position, sch.step, saved = before_tiling
                variables = dict(saved)
                sch.seed = self._random.getrandbits(32)
        return sch

    def _fits(self, sch: Schedule, block: str) -> bool:
        try:
            check_block(leaf_site(sch, block))
        except ScheduleError:
            self._refused_tilings += 1
            if self._refused_tilings >= _MOST_TILINGS:
                raise
            return False
        return True
