"""What tuning returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.report.display import format_time
from workbench.schedule import Schedule, Trace
from workbench.schedule.trace import restore
from workbench.search.trials import Status
from workbench.targets import Target


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Trial:
    """One candidate that was compiled and run. It has a time only if its output was right."""

    number: int
    """Its place in `Tuning.trials`."""
    status: Status
    """One of "ok", "wrong", "fault", "timeout" and "refused" (by the compiler or the device)."""
    median_us: float | None
    """The median time in microseconds, without setup launches."""
    spread: float | None
    """Half the interquartile range of the timed samples, in microseconds."""
    message: str
    """Why it has no time, or that the program is inaccurate. Otherwise empty."""
    device: str
    """The model of the device that ran it."""
    config: dict[str, Any]
    """Its knobs, or the choices that the rules made, by name."""
    resumed: bool
    """Whether it was read from the records."""
    _steps: str
    _original: Callable[[], Program]

    @property
    def ok(self) -> bool:
        """Whether it ran and its output was right."""
        return self.status == "ok"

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

    def __repr__(self) -> str:
        outcome = format_time(self.median_us) if self.median_us else f"{self.status}: {self.message:.100}"
        return f"<trial {self.number}, {outcome}>"


@dataclass(repr=False, eq=False)
class Tuning:
    """What `wb.tune` returns: the trials of a run on one model of device, and the best of them."""

    target: Target
    """The target, with the device's own values for the options that were left out."""
    device: str
    """The device's model."""
    trials: list[Trial] = field(default_factory=list)
    """All trials, in the order they finished."""
    finalists: dict[Trial, float] = field(default_factory=dict)
    """The baseline and the fastest trials, with their times when measured again in turns. A stopped run has none."""
    best_trial: Trial | None = None
    """The winner among the finalists, or else the fastest trial. None if no trial passed."""
    stopped: bool = False
    """Whether `stop` or an interrupt cut the run short."""
    _best: Schedule | None = None

    @property
    def baseline(self) -> Trial | None:
        """Where the search began: `autoschedule`'s schedule, your own, or a template's default."""
        return self.trials[0] if self.trials else None

    @property
    def best(self) -> Schedule:
        """The winner, as an ordinary schedule to go on with. It raises a WorkbenchError if no trial passed."""
        if self.best_trial is None:
            last = f"The last was {self.trials[-1].status}: {self.trials[-1].message}" if self.trials else ""
            raise WorkbenchError(f"There is no best schedule: none of {len(self.trials)} trials passed. {last}".strip())
        if self._best is None:
            self._best = self.best_trial.schedule
        return self._best

    def __repr__(self) -> str:
        statuses = Counter(trial.status for trial in self.trials)
        counts = ", ".join(f"{count} {status}" for status, count in statuses.items())
        noun = "trial" if len(self.trials) == 1 else "trials"
        stopped = " (stopped)" if self.stopped else ""
        lines = [f"{len(self.trials)} {noun} on the {self.device}{stopped}: {counts or 'none'}"]
        for name, trial in (("baseline", self.baseline), ("best", self.best_trial)):
            if trial is None:
                continue
            time = self.finalists.get(trial, trial.median_us)
            if time:
                config = ", ".join(f"{key}={value!r}" for key, value in trial.config.items())
                lines.append(f"  {name:<8} {format_time(time):>8}  trial {trial.number}  {config}".rstrip())
        return "\n".join(lines)
