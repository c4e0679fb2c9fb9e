"""What tuning returns."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.runtime.results import format_time
from workbench.schedule import Schedule, Trace
from workbench.schedule.trace import restore
from workbench.search.trials import Status
from workbench.targets import Target


@dataclass(frozen=True, slots=True, repr=False, eq=False)
class Trial:
    """One candidate that was compiled and run. It has a time only if its output was right; `message` says why not.

    `config` holds its knobs, or the choices that the rules made. A `resumed` trial was read from the records.
    """

    number: int
    status: Status
    median_us: float | None
    spread: float | None
    message: str
    device: str
    config: dict[str, Any]
    resumed: bool
    _steps: str
    _original: Callable[[], Program]

    @property
    def ok(self) -> bool:
        return self.status == "ok"

    @property
    def trace(self) -> Trace:
        return Trace.from_python(self._steps)

    @property
    def schedule(self) -> Schedule:
        """A new one each time, so that a long run holds only text."""
        sch = Schedule(self._original())
        restore(self.trace, sch)
        return sch

    def __repr__(self) -> str:
        outcome = format_time(self.median_us) if self.median_us else f"{self.status}: {self.message:.100}"
        return f"<trial {self.number}, {outcome}>"


@dataclass(repr=False, eq=False)
class Tuning:
    """The trials of a run, in the order they finished, on one model of device.

    `finalists` maps the fastest trials and the baseline to their times when measured again, in turns; those decide
    `best_trial`. A run that was `stopped` has none.
    """

    target: Target
    device: str
    trials: list[Trial] = field(default_factory=list)
    finalists: dict[Trial, float] = field(default_factory=dict)
    best_trial: Trial | None = None
    stopped: bool = False
    _best: Schedule | None = None

    @property
    def baseline(self) -> Trial | None:
        """Where the search began: `autoschedule`'s schedule, your own, or a template's default."""
        return self.trials[0] if self.trials else None

    @property
    def best(self) -> Schedule:
        """The winner, as an ordinary schedule to go on with."""
        if self.best_trial is None:
            last = f"The last was {self.trials[-1].status}: {self.trials[-1].message}" if self.trials else ""
            raise WorkbenchError(f"There is no best schedule: none of {len(self.trials)} trials passed. {last}".strip())
        if self._best is None:
            self._best = self.best_trial.schedule
        return self._best

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status, n in Counter(trial.status for trial in self.trials).items())
        total = f"{len(self.trials)} trial{'s' * (len(self.trials) != 1)}"
        lines = [f"{total} on the {self.device}{' (stopped)' * self.stopped}: {counts or 'none'}"]
        for name, trial in (("baseline", self.baseline), ("best", self.best_trial)):
            if trial and (time := self.finalists.get(trial, trial.median_us)):
                config = ", ".join(f"{key}={value!r}" for key, value in trial.config.items())
                lines.append(f"  {name:<8} {format_time(time):>8}  trial {trial.number}  {config}".rstrip())
        return "\n".join(lines)
