"""A run's trials: each is recorded before anyone hears of it, and comes back on resuming if its code is the same."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial

from workbench.search.candidates import Candidate
from workbench.search.evolution import Evolution
from workbench.search.features import Features
from workbench.search.records import Records, Row, plain, target_key
from workbench.search.results import Trial, Tuning
from workbench.search.spaces import Point, Space
from workbench.search.trials import Outcome


def _encoded(point: Point, features: Features) -> str:
    choices = {name: [choice.value, choice.options] for name, choice in point.choices.items()}
    parts = {"steps": point.steps, "values": point.values, "classic": point.classic, "choices": choices}
    return json.dumps({**parts, "features": features.astype(float).round(3).tolist()}, separators=(",", ":"))


def _decoded(text: str) -> Point:
    parts = json.loads(text)
    return Point(str(parts["steps"]), plain(parts["values"]), None, bool(parts["classic"]))


@dataclass(frozen=True, slots=True)
class Recalled:
    """A trial on record, and a candidate made today that has the very code which was timed."""

    row_id: int
    row: Row
    candidate: Candidate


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

    def recall(self, make: Callable[[list[Point]], list[Candidate]]) -> tuple[list[Recalled], list[Candidate]]:
        """The trials whose times still hold, and today's candidates for the others, the once fastest first.

        A refusal, such as for want of a compiler, may not happen again, so those trials do not count.
        """
        assert self._records
        rows = self._records.rows(self._space.digest, self._tuning.target, self._tuning.device)
        rows = {row_id: row for row_id, row in rows.items() if row.status != "refused"}
        with self._records.decoding():
            points = {row_id: _decoded(row.search) for row_id, row in rows.items()}
            times = {row_id: float(row.median_us) for row_id, row in rows.items() if row.median_us}
        made = make(list({point.mark: point for point in points.values()}.values()))
        by_code = {candidate.code: candidate for candidate in made}
        if any(row.standing_us and row.code not in by_code for row in rows.values()):
            # Those that an outdated winner had beaten are in the running again.
            rows = {row_id: replace(row, standing_us=row.standing_us or row.median_us) for row_id, row in rows.items()}
        valid = [Recalled(row_id, row, by_code[row.code]) for row_id, row in rows.items() if row.code in by_code]
        by_point = {candidate.point.mark: candidate for candidate in made}
        outdated = []
        for row_id in sorted(times, key=times.__getitem__):
            if rows[row_id].code not in by_code and points[row_id].mark in by_point:
                outdated.append(by_point[points[row_id].mark])
        return valid, outdated

    def resume(self, trials: Iterable[Recalled]) -> None:
        assert self._records
        for recalled in trials:
            with self._records.decoding():
                trial = self._enter(recalled.row, recalled.row_id, recalled.candidate, resumed=True)
            self._announce(trial)

    def add(self, candidate: Candidate, outcome: Outcome) -> None:
        where = candidate.work.digest, target_key(self._tuning.target), self._tuning.device, self._space.digest
        times = outcome.median_us, outcome.spread, outcome.median_us
        search = _encoded(candidate.point, candidate.features)
        row = Row(*where, candidate.code, outcome.status, *times, outcome.message, candidate.trace, search)
        row_id = self._records.add(row) if self._records else 0
        self._announce(self._enter(row, row_id, candidate, resumed=False))

    def conclude(self, winner: Mapping[Trial, float]) -> None:
        """Keep a lucky first timing from ever outranking the winner."""
        self.standings = dict(winner)
        if self._records:
            self._records.rank({row_id: winner.get(trial) for trial, row_id in self._ids.items()})

    def _enter(self, row: Row, row_id: int, candidate: Candidate, resumed: bool) -> Trial:
        point = candidate.point
        time = float(row.median_us) if row.status == "ok" and row.median_us else None
        config = {name: choice.value for name, choice in point.choices.items()}
        original = partial(self._space.original, Point(values=point.values))
        number = len(self._tuning.trials)
        trial = Trial(
            number, row.status, time, row.spread, row.message, row.device, config, resumed, candidate.trace, original
        )
        self._tuning.trials.append(trial)
        self._ids[trial] = row_id
        if time and row.standing_us:
            self.standings[trial] = float(row.standing_us)
        self._evolution.observe(point, row.code, candidate.features, time)
        return trial
