"""A run's trials: each goes to the records before anyone hears of it, and comes back from there on resuming."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import partial

import numpy as np

from workbench.rules.own.choices import Choice
from workbench.runtime.records import Records, Row, plain
from workbench.runtime.trials import Outcome
from workbench.search.candidates import Candidate
from workbench.search.evolution import Evolution
from workbench.search.features import WIDTH, Features
from workbench.search.results import Trial, Tuning
from workbench.search.spaces import Point, Space


def _encoded(point: Point, features: Features) -> str:
    choices = {name: [choice.value, choice.options] for name, choice in point.choices.items()}
    parts = {"steps": point.steps, "values": point.values, "classic": point.classic, "choices": choices}
    return json.dumps({**parts, "features": features.astype(float).round(3).tolist()}, separators=(",", ":"))


def _decoded(text: str) -> tuple[Point, Features | None]:
    """Features that another release worked out differently are left out."""
    parts = json.loads(text)
    choices = {name: Choice(*plain(pair)) for name, pair in parts["choices"].items()}
    point = Point(str(parts["steps"]), plain(parts["values"]), None, bool(parts["classic"]), choices)
    features = np.array(parts["features"], np.float32)
    return point, features if features.shape == (WIDTH,) else None


class Journal:
    """`standings` holds the time by which each trial that passed is ranked, unless a finalist has beaten it."""

    def __init__(
        self,
        tuning: Tuning,
        space: Space,
        evolution: Evolution,
        records: Records | None,
        announce: Callable[[Trial], object],
    ) -> None:
        self._tuning, self._space, self._evolution = tuning, space, evolution
        self._records, self._announce = records, announce
        self._ids: dict[Trial, int] = {}
        self.standings: dict[Trial, float] = {}

    def resume(self) -> None:
        """A refusal, such as for want of a compiler, may not happen again, so those trials do not count."""
        assert self._records
        for row_id, row in self._records.rows(self._space.digest, self._tuning.target, self._tuning.device).items():
            if row.status != "refused":
                with self._records.decoding():
                    trial = self._enter(row, row_id, *_decoded(row.search), resumed=True)
                self._announce(trial)

    def add(self, candidate: Candidate, outcome: Outcome) -> None:
        where = candidate.work.digest, str(self._tuning.target), self._tuning.device, self._space.digest
        times = outcome.median_us, outcome.spread, outcome.median_us
        search = _encoded(candidate.point, candidate.features)
        row = Row(*where, candidate.code, outcome.status, *times, outcome.message, candidate.trace, search)
        row_id = self._records.add(row) if self._records else 0
        self._announce(self._enter(row, row_id, candidate.point, candidate.features, resumed=False))

    def conclude(self, winner: Mapping[Trial, float]) -> None:
        """Keep a lucky first timing from ever outranking the winner."""
        self.standings = dict(winner)
        if self._records:
            self._records.rank({row_id: winner.get(trial) for trial, row_id in self._ids.items()})

    def _enter(self, row: Row, row_id: int, point: Point, features: Features | None, resumed: bool) -> Trial:
        time = float(row.median_us) if row.status == "ok" and row.median_us else None
        config = {name: choice.value for name, choice in point.choices.items()}
        original = partial(self._space.original, Point(values=point.values))
        number = len(self._tuning.trials)
        trial = Trial(
            number, row.status, time, row.spread, row.message, row.device, config, resumed, row.trace, original
        )
        self._tuning.trials.append(trial)
        self._ids[trial] = row_id
        if time and row.standing_us:
            self.standings[trial] = float(row.standing_us)
        self._evolution.observe(point, row.code, features, time)
        return trial
