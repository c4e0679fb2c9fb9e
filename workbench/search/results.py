"""What tuning returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from html import escape
from typing import Any, Literal, NamedTuple

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.report.display import format_time, html_row, html_table
from workbench.report.estimate import Estimate
from workbench.report.estimate.results import format_estimate
from workbench.schedule import Schedule, Trace
from workbench.schedule.trace import restore
from workbench.search.features import Features
from workbench.search.records import Row
from workbench.search.spaces import Point
from workbench.search.trials import Status
from workbench.targets import Target

By = Literal["measurement", "estimate"]

_MOST_NAMED = 10


def format_us(us: float, by: By) -> str:
    """An estimate says that it is one."""
    return f"{format_estimate(us)} estimated" if by == "estimate" else format_time(us)


class Lesson(NamedTuple):
    """What a search learnt from a trial, so that another can go on from it. The `row` lacks its `search` column."""

    row: Row
    point: Point
    features: Features
    prior_us: float | None


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Trial:
    """One candidate that was compiled, and then run or estimated. A time is measured only if the output was right."""

    number: int
    """Its place in `Tuning.trials`."""
    status: Status
    """One of "ok", "wrong", "fault", "timeout" and "refused" (by the compiler or the device)."""
    median_us: float | None
    """The median time in microseconds, without setup launches. None in a search by estimate."""
    spread: float | None
    """Half the interquartile range of the timed samples, in microseconds."""
    message: str
    """Why it has no time, or that the program is inaccurate. Otherwise empty."""
    device: str
    """The model of the device that ran it, or the card that it was estimated for."""
    config: dict[str, Any]
    """Its knobs, or the choices that the rules made, by name."""
    resumed: bool
    """Whether it was read from the records, or taken from the run that was resumed."""
    _steps: str
    _original: Callable[[], Program]
    estimate: Estimate | None = None
    """In a search by estimate, its `Estimate`. None if it failed, and in a measured search."""
    _lesson: Lesson | None = None
    _retimed_us: float | None = None  # as a finalist of an earlier run
    _beaten: bool = False  # by the winner of an earlier run

    @property
    def ok(self) -> bool:
        """Whether it ran and its output was right. In a search by estimate, whether it has an estimate."""
        return self.status == "ok"

    @property
    def us(self) -> float | None:
        """What the search ranks it by, in microseconds: `median_us`, or else the estimate. None if it failed."""
        return self.estimate.us if self.estimate else self.median_us

    @property
    def trace(self) -> Trace:
        """The steps of its schedule."""
        return Trace.from_python(self._steps)

    @property
    def schedule(self) -> Schedule:
        """Its schedule. It is replayed each time, so that a long run holds only text."""
        sch = Schedule(self._original())
        restore(self.trace, sch)
        return sch

    @property
    def _standing(self) -> float | None:
        """The time with which it can still win."""
        return None if self._beaten else self._retimed_us or self.us

    def _outcome(self) -> str:
        if not self.us:
            return f"{self.status}: {self.message:.100}"
        return format_us(self.us, "estimate" if self.estimate else "measurement")

    def __repr__(self) -> str:
        return f"<trial {self.number}, {self._outcome()}>"


class Place(NamedTuple):
    """A trial in a run's ranking."""

    trial: Trial
    """The trial."""
    us: float
    """The time that counts: its median as a finalist, or else its only time or its estimate."""
    timed_again: bool
    """Whether it was a finalist."""
    overruled: bool
    """Whether that time is less than the winner's, and yet did not win when the finalists were timed again."""


@dataclass(repr=False, eq=False)
class Tuning:
    """What `wb.tune` returns: the trials of a run on one model of device, and the best of them."""

    target: Target
    """The target, with the device's own values for the options that were left out."""
    device: str
    """The device's model, or the card that the estimates are for."""
    trials: list[Trial] = field(default_factory=list)
    """All trials, in the order they finished, or by estimate, in the order they were chosen."""
    finalists: dict[Trial, float] = field(default_factory=dict)
    """The baseline and the fastest trials, timed again in turns. Empty if the run was stopped or is by estimate."""
    best_trial: Trial | None = None
    """The winner among the finalists, or else the fastest trial. None if no trial passed."""
    stopped: bool = False
    """Whether `stop` or an interrupt cut the run short."""
    by: By = "measurement"
    """What ranked the trials: "measurement" or "estimate"."""
    _best: Schedule | None = None

    @property
    def baseline(self) -> Trial | Estimate | None:
        """Where the search began: `autoschedule`'s schedule, your own, or a template's default.

        It is the first trial, or in a search by estimate, that trial's `Estimate`.
        """
        if not self.trials:
            return None
        return self.trials[0].estimate if self.by == "estimate" else self.trials[0]

    @property
    def best(self) -> Schedule:
        """The winner, as an ordinary schedule to go on with. It raises a WorkbenchError if no trial passed."""
        if self.best_trial is None:
            last = f"The last was {self.trials[-1].status}: {self.trials[-1].message}" if self.trials else ""
            raise WorkbenchError(f"There is no best schedule: none of {len(self.trials)} trials passed. {last}".strip())
        if self._best is None:
            self._best = self.best_trial.schedule
        return self._best

    @property
    def ranking(self) -> list[Place]:
        """The trials that passed: the winner, the other finalists, and then the rest, each group the fastest first.

        Each has `.trial`, `.us` (its time as a finalist, if `.timed_again`) and `.overruled` (less than the winner's).
        """
        places = []
        for trial in self.trials:
            again = self.finalists.get(trial, trial._retimed_us)
            time = again or trial.us
            if time:
                places.append(Place(trial, time, timed_again=bool(again), overruled=False))
        if not places:
            return []
        winner = min(places, key=lambda place: (place.trial is not self.best_trial, place.trial._beaten, place.us))
        places.sort(key=lambda place: (place is not winner, not place.timed_again, place.us))
        return [place._replace(overruled=place.us < winner.us) for place in places]

    def _title(self) -> str:
        statuses = Counter(trial.status for trial in self.trials)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        noun = "trial" if len(self.trials) == 1 else "trials"
        where = f"{noun}, estimated for {self.device}" if self.by == "estimate" else f"{noun} on the {self.device}"
        stopped = " (stopped)" if self.stopped else ""
        return f"{len(self.trials)} {where}{stopped}: {counts or 'none'}"

    def _rows(self) -> list[tuple[str, str, str, str]]:
        """The name, time, number and configuration of the baseline and of the best."""
        places = {place.trial: place for place in self.ranking}
        rows = []
        for name, trial in (("baseline", self.trials[0] if self.trials else None), ("best", self.best_trial)):
            if trial in places:
                time = format_us(places[trial].us, self.by)
                config = ", ".join(f"{key}={value!r}" for key, value in trial.config.items())
                rows.append((name, time, f"trial {trial.number}", config))
        return rows

    def _notes(self) -> list[str]:
        best = self.best_trial.estimate if self.best_trial else None
        if best is None:
            return self._how_it_was_decided()
        notes = [f"No kernel was run or checked. The best is {best.range_text}."]
        if not best.compiled:
            notes.append("NVRTC cannot compile for this card here, so registers and spills are guessed.")
        return notes

    def _how_it_was_decided(self) -> list[str]:
        ranking = self.ranking
        if len(ranking) < 2:
            return []
        winner, *others = ranking
        if not winner.timed_again:
            return [f"Trial {winner.trial.number} was timed once, so luck may have put it first."]
        notes = [f"Trial {winner.trial.number} won when the finalists were timed again, and that is its time here."]
        lower = [place.trial for place in others if place.overruled or (place.trial.us or 0) < winner.us]
        if lower:
            listed = ", ".join(str(trial.number) for trial in lower[:_MOST_NAMED])
            more = f" and {len(lower) - _MOST_NAMED} more" if len(lower) > _MOST_NAMED else ""
            whose = "time of trial" if len(lower) == 1 else "times of trials"
            notes.append(f"That overrules the lower {whose} {listed}{more}.")
        return notes

    def __repr__(self) -> str:
        lines = [self._title()]
        for name, time, number, config in self._rows():
            lines.append(f"  {name:<8} {time:>8}  {number}  {config}".rstrip())
        return "\n".join(lines + self._notes())

    def _repr_html_(self) -> str:
        table = html_table([html_row(row, 1) for row in self._rows()])
        notes = "".join(f"<p>{escape(note)}</p>" for note in self._notes())
        return f'<div class="workbench-tuning"><p>{escape(self._title())}</p>{table}{notes}</div>'


def carried_over(tuning: Tuning) -> list[Trial]:
    """The trials as a run that resumes this one takes them up: each remembers how it fared among the finalists."""
    is_decided = tuning.best_trial in tuning.finalists
    carried = []
    for trial in tuning.trials:
        beaten = trial is not tuning.best_trial if is_decided else trial._beaten
        retimed = tuning.finalists.get(trial, trial._retimed_us)
        carried.append(replace(trial, resumed=True, _retimed_us=retimed, _beaten=beaten))
    return carried
