"""Which candidates to try next: children of the fastest so far, ranked by a cost model."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from contextlib import suppress
from random import Random

import numpy as np

from workbench.errors import WorkbenchError
from workbench.search.candidates import Candidate
from workbench.search.cost_model import Observation, Score, by_prior, fit_correction, fit_speed, in_turns
from workbench.search.features import Features
from workbench.search.spaces import Point, Space

_PARENTS = 8
_FRESH = 0.25  # the share of new points that have no parent
_EXPLORED = 8  # one trial in so many is picked at random, so that the model sees what it underrates
_EXPLORED_AT_FIRST = 4  # the same, while the prior alone ranks them
_FEWEST_ROWS = 6  # timed trials, before a model is worth fitting
_MOST_ROWS = 512
_MOST_KEPT = 64  # candidates left in the pool for the next batch
_TRIES_PER_POINT = 60
_BARREN_ROUNDS = 4  # of breeding with no new code, after which the space has run out


class Evolution:
    """An evolutionary search of `space`. `make` turns points into candidates, and leaves out those that are refused.

    With `has_prior`, the candidates' quick estimates rank them from the start. Unless it `explores`, it offers only
    those that the corrected estimates rank best.
    """

    def __init__(
        self,
        space: Space,
        make: Callable[[list[Point]], list[Candidate]],
        random: Random,
        has_prior: bool = False,
        explores: bool = True,
    ) -> None:
        self._has_prior = has_prior
        self._explores = explores
        self._space = space
        self._make = make
        self._random = random
        self._start = space.seeds()[-1]
        self._points: set[int] = set()
        self._codes: set[str] = set()
        self._rows: deque[Observation] = deque(maxlen=_MOST_ROWS)
        self._fastest: list[tuple[float, Point]] = []
        self._pool: list[Candidate] = []

    def observe(
        self, point: Point, code: str, features: Features, time: float | None, prior_us: float | None = None
    ) -> None:
        """Learn from a trial, of this run or an earlier one. One that failed has no time."""
        self._points.add(point.mark)
        self._codes.add(code)
        if prior_us or not self._has_prior:
            self._rows.append(Observation(features, time, prior_us))
        if time:
            self._fastest.append((time, point))
            self._fastest.sort(key=lambda pair: pair[0])
            del self._fastest[_PARENTS:]

    def seeds(self) -> list[Candidate]:
        """Those of the space's seeds that can be built."""
        made = self._make(self._space.seeds())
        if made:
            self._start = made[-1].point
        else:  # a schedule that is past the target's limits still shows which choices there are
            with suppress(WorkbenchError):
                _, self._start = self._space.realise(self._start)
        self._points.update(point.mark for point in self._space.seeds())
        return made

    def next_batch(self, count: int) -> list[Candidate]:
        """Up to `count` new candidates. None at all means that the space has run out."""
        score = self._cost_model()
        parents = [point for _, point in self._fastest] or [self._start]
        if score is by_prior:  # there are few parents yet, and a wide look costs no trial
            self._breed(parents, 4 * count, fresh=1 - _FRESH, far=True)
        elif score:
            self._breed(parents, 2 * count, fresh=_FRESH, far=False)
        if score and self._pool:  # a second generation, from the children that the model likes
            self._rank(score)
            favourites = [candidate.point for candidate in self._pool[:_PARENTS]]
            self._breed(favourites, count, fresh=0, far=False)
        self._fill_pool(parents, count)
        if score and self._pool:
            self._rank(score)
            if self._explores:
                self._explore(count, _EXPLORED_AT_FIRST if score is by_prior else _EXPLORED)
        return self._take(count)

    def _cost_model(self) -> Score | None:
        timed = sum(row.us is not None for row in self._rows)
        if timed < _FEWEST_ROWS:
            return by_prior if self._has_prior else None
        seed = self._random.getrandbits(31)
        if not self._has_prior:
            return fit_speed(self._rows, seed)
        corrected = fit_correction(self._rows, seed)
        if not self._explores:
            return corrected
        # What a wrong prior hides from the one model, the other finds.
        return in_turns(corrected, fit_speed(self._rows, seed))

    def _fill_pool(self, parents: list[Point], count: int) -> None:
        """With no model yet, or near the end of a space, the pool is short. It is filled with mostly fresh points."""
        barren = 0
        while len(self._pool) < count and barren < _BARREN_ROUNDS:
            missing = count - len(self._pool)
            grew = self._breed(parents, 2 * missing + _PARENTS * barren, fresh=1 - _FRESH, far=True)
            barren = 0 if grew else barren + 1

    def _explore(self, count: int, every: int) -> None:
        """Give some of the first `count` places to candidates picked at random from further down."""
        for place in range(every - 1, min(count, len(self._pool)), every):
            picked = self._random.randrange(place, len(self._pool))
            self._pool.insert(place, self._pool.pop(picked))

    def _take(self, count: int) -> list[Candidate]:
        batch = self._pool[:count]
        rest = self._pool[count:]
        self._pool = rest[:_MOST_KEPT]
        for dropped in rest[_MOST_KEPT:]:  # forgotten, so that it can come up again
            self._points.discard(dropped.point.mark)
            self._codes.discard(dropped.code)
        return batch

    def _rank(self, score: Score) -> None:
        best_first = np.argsort(-score(self._pool), kind="stable")
        self._pool = [self._pool[at] for at in best_first]

    def _breed(self, parents: list[Point], count: int, fresh: float, far: bool) -> bool:
        """Add to the pool from `count` new points, the earlier `parents` more often. Returns whether it grew."""
        points: list[Point] = []
        weights = [1 / (rank + 2) for rank in range(len(parents))]
        for _ in range(count * _TRIES_PER_POINT):
            if self._random.random() < fresh:
                point = self._space.sample(self._start, self._random, far)
            else:
                (parent,) = self._random.choices(parents, weights)
                point = self._space.mutate(parent, self._random)
            if point.mark not in self._points:
                self._points.add(point.mark)
                points.append(point)
            if len(points) == count:
                break
        new = self.unseen(self._make(points))
        self._pool += new
        return bool(new)

    def unseen(self, candidates: list[Candidate]) -> list[Candidate]:
        """The candidates whose code has not come up before. They count as seen from now on."""
        new = []
        for candidate in candidates:
            if candidate.code not in self._codes:
                self._codes.add(candidate.code)
                new.append(candidate)
        return new
