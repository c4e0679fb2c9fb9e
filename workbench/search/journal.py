"""A run's trials: each is recorded before anyone hears of it, and comes back on resuming if its code is the same."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from workbench.report.estimate import Estimate
from workbench.rules.knobs import plain
from workbench.search.candidates import Candidate
from workbench.search.evolution import Evolution
from workbench.search.features import Features
from workbench.search.records import Records, Row, target_key
from workbench.search.results import Lesson, Trial, Tuning
from workbench.search.spaces import Point, Space
from workbench.search.trials import Outcome


def _encoded(point: Point, features: Features) -> str:
    """A record's `search` column. Stored files fix these keys."""
    parts = {
        "steps": point.steps,
        "values": point.values,
        "classic": point.from_sketch,
        "choices": {name: [choice.value, choice.options] for name, choice in point.choices.items()},
        "features": features.astype(float).round(3).tolist(),
    }
    return json.dumps(parts, separators=(",", ":"))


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
    """Enters each trial in the records and the `tuning`, and tells the `evolution` and `announce` of it.

    `standings` holds the time by which each trial that passed is ranked, unless a finalist has beaten it. A search
    by estimate has no `records`, and a `Row` has no place for an estimate.
    """

    def __init__(
        self,
        tuning: Tuning,
        space: Space,
        evolution: Evolution,
        records: Records | None,
        announce: Callable[[Trial], object],
    ) -> None:
        self._tuning = tuning
        self._space = space
        self._evolution = evolution
        self._records = records
        self._announce = announce
        self._ids: dict[Trial, int] = {}
        self.standings: dict[Trial, float] = {}

    def recall(self, make: Callable[[list[Point]], list[Candidate]]) -> tuple[list[Recalled], list[Candidate]]:
        """The trials whose times still hold, and today's candidates for the others, the once fastest first.

        A refusal, such as for want of a compiler, may not happen again, so those trials do not count.
        """
        assert self._records
        rows = self._records.rows(self._space.digest, self._tuning.target, self._tuning.device)
        held = {trial._lesson.row.code for trial in self._tuning.trials if trial._lesson}
        rows = {row_id: row for row_id, row in rows.items() if row.status != "refused" and row.code not in held}
        with self._records.decoding():
            points = {row_id: _decoded(row.search) for row_id, row in rows.items()}
            times = {row_id: float(row.median_us) for row_id, row in rows.items() if row.median_us}
        distinct = {point.mark: point for point in points.values()}
        made = make(list(distinct.values()))
        by_code = {candidate.code: candidate for candidate in made}
        if any(row.standing_us and row.code not in by_code for row in rows.values()):
            # Those that an outdated winner had beaten are in the running again.
            rows = {row_id: replace(row, standing_us=row.standing_us or row.median_us) for row_id, row in rows.items()}
        valid = []
        for row_id, row in rows.items():
            if row.code in by_code:
                valid.append(Recalled(row_id, row, by_code[row.code]))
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

    def take_over(self, trials: Sequence[Trial]) -> None:
        """Enter an earlier run's trials as they are. Any that the records lack are added to them."""
        if not trials:
            return
        tuning = self._tuning
        rows = self._records.rows(self._space.digest, tuning.target, tuning.device) if self._records else {}
        ids = {(row.code, row.median_us): row_id for row_id, row in rows.items()}
        for trial in trials:
            assert trial._lesson
            row, point, features, _ = trial._lesson
            row_id = ids.get((row.code, row.median_us), 0)
            if self._records and not row_id:
                row_id = self._records.add(replace(row, standing_us=trial._standing, search=_encoded(point, features)))
            self._admit(trial, row_id)
        for trial in trials:  # only now, so that an interrupt here loses none
            self._announce(trial)

    def add(self, candidate: Candidate, outcome: Outcome) -> None:
        row = Row(
            program=candidate.work.digest,
            target=target_key(self._tuning.target),
            device=self._tuning.device,
            space=self._space.digest,
            code=candidate.code,
            status=outcome.status,
            median_us=outcome.median_us,
            spread=outcome.spread,
            standing_us=outcome.median_us,
            message=outcome.message,
            trace=candidate.trace,
            search=_encoded(candidate.point, candidate.features),
        )
        row_id = self._records.add(row) if self._records else 0
        trial = self._enter(row, row_id, candidate, resumed=False, estimate=outcome.estimate)
        self._announce(trial)

    def conclude(self, winner: Mapping[Trial, float]) -> None:
        """Leave only the winner ranked, at its new time, so that a lucky first timing never outranks it."""
        self.standings = dict(winner)
        if self._records:
            self._records.rank({row_id: winner.get(trial) for trial, row_id in self._ids.items()})

    def _enter(
        self, row: Row, row_id: int, candidate: Candidate, resumed: bool, estimate: Estimate | None = None
    ) -> Trial:
        point = candidate.point
        time = float(row.median_us) if row.status == "ok" and row.median_us else None
        standing = float(row.standing_us) if time and row.standing_us else None
        trial = Trial(
            number=len(self._tuning.trials),
            status=row.status,
            median_us=time,
            spread=row.spread,
            estimate=estimate,
            message=row.message,
            device=row.device,
            config={name: choice.value for name, choice in point.choices.items()},
            resumed=resumed,
            _steps=candidate.trace,
            _original=partial(self._space.original, Point(values=point.values)),
            _lesson=Lesson(replace(row, search=""), point, candidate.features, candidate.prior_us),
            _retimed_us=standing if standing != time else None,
            _beaten=bool(time) and not standing,
        )
        self._admit(trial, row_id)
        return trial

    def _admit(self, trial: Trial, row_id: int) -> None:
        assert trial._lesson
        row, point, features, prior_us = trial._lesson
        self._tuning.trials.append(trial)
        self._ids[trial] = row_id
        if trial._standing:
            self.standings[trial] = trial._standing
        self._evolution.observe(point, row.code, features, trial.us, prior_us)
