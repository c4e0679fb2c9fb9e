"""Schedules, estimates and measures a variant in the background, one kernel at a time."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, NamedTuple

from workbench import Kernel, Schedule, Target, WorkbenchError, build
from workbench.report.display import format_time
from workbench.report.estimate import Estimate
from workbench.report.estimate.results import format_estimate
from workbench.runtime import Measurement, turns, worker
from workbench.schedule.step import Step
from workbench_widgets.background import explained
from workbench_widgets.common.latencies import device_model
from workbench_widgets.state import View, WidgetState

Task = Literal["schedule", "compile", "measure"]

_JOB = "latency of a variant"
_KEPT = 48
_COMPILE_SECONDS = 20.0  # after this, the estimate does without the machine code


class Row(NamedTuple):
    """`key` names all that `schedule` depends on, but for the target."""

    name: str
    key: Hashable
    schedule: Callable[[], Schedule]


@dataclass(frozen=True, slots=True)
class Timing:
    """All that is known of one row. With a `reason`, nothing more will be."""

    step: Step | None = None
    kernel: Kernel | None = None
    estimate: Estimate | None = None
    is_compiled: bool = False
    measurement: Measurement | None = None
    reason: str = ""

    @property
    def us(self) -> float:
        if self.measurement:
            return self.measurement.median_us
        return self.estimate.us if self.estimate else 0.0


class Timer:
    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._timings: dict[tuple[Hashable, Target], Timing] = {}

    def timing(self, row: Row) -> Timing:
        return self._timings.get((row.key, self._state.target), Timing())

    def follow(self, rows: Sequence[Row], may_measure: bool) -> None:
        """Ask for what comes next: a first figure for every row, and then better ones. Each job's end redraws."""
        state = self._state
        tasks: list[Task] = ["schedule", "compile", "measure"] if may_measure else ["schedule", "compile"]
        for task in tasks:
            for row in rows:
                if _is_due(task, self.timing(row)):
                    key = task, row.key, state.target
                    job = partial(self._run, key, task, row, self.timing(row), state.target)
                    state.background.get("variants", _JOB, key, job)
                    return
        state.background.drop(_JOB)

    def view(self, rows: Sequence[Row]) -> View:
        timings = [self.timing(row) for row in rows]
        slowest = max((timing.us for timing in timings), default=0.0)
        views = [_row_view(row.name, timing, slowest) for row, timing in zip(rows, timings, strict=True)]
        return {"source": _source(timings), "rows": views}

    def lacks_measurements(self, rows: Sequence[Row]) -> bool:
        return any(_is_due("measure", self.timing(row)) for row in rows)

    def _run(self, key: Hashable, task: Task, row: Row, known: Timing, target: Target) -> None:
        state = self._state
        turns.ticket.set(turns.Ticket("measurement", state))
        try:
            with state.background.abandoning(_JOB, key):
                if task == "schedule":
                    known = Timing(row.schedule().step)
                    if not state.background.wants(_JOB, key):
                        return
                found = self._advanced(task, known, target)
        except worker.AbandonedError:
            return
        except Exception as error:  # shown in place of the time
            found = Timing(known.step, reason=explained(error))
        with state.lock:
            self._timings.pop((row.key, target), None)
            self._timings[row.key, target] = found
            if len(self._timings) > _KEPT:
                del self._timings[next(iter(self._timings))]

    def _advanced(self, task: Task, known: Timing, target: Target) -> Timing:
        state = self._state
        assert known.step
        kernel = known.kernel or build(state.at(known.step), target)
        if task == "schedule":
            estimate = kernel.estimate(quick=True) if target.kind == "cuda" else None
            return Timing(known.step, kernel, estimate)
        if task == "compile":
            return replace(known, estimate=kernel.estimate(time_limit=_COMPILE_SECONDS), is_compiled=True)
        check = kernel.check(executor=state.executor)
        if not check.ok:
            raise WorkbenchError(f"It is not timed, because it is {check}.")
        return replace(known, measurement=kernel.measure(executor=state.executor))


def _is_due(task: Task, timing: Timing) -> bool:
    if timing.reason:
        return False
    if task == "schedule":
        return timing.kernel is None
    if task == "compile":
        return timing.estimate is not None and not timing.is_compiled
    return timing.kernel is not None and timing.measurement is None


def _source(timings: Sequence[Timing]) -> str:
    sources = []
    for timing in timings:
        if timing.measurement:
            sources.append(f"measured on the {device_model(timing.measurement.device)}")
        elif timing.estimate:
            sources.append(f"≈ estimated for {timing.estimate.card}")
    return "; ".join(dict.fromkeys(sources))


def _row_view(name: str, timing: Timing, slowest: float) -> View:
    """Setup launches are no part of a call's time."""
    measured, estimate = timing.measurement, timing.estimate
    launches: list[tuple[str, float]] = []
    detail = ""
    if measured:
        launches = [(launch.name, launch.median_us) for launch in measured.launches if not launch.setup]
        detail = f"± {format_time(measured.spread)}"
    elif estimate:
        launches = [(launch.name, launch.us) for launch in estimate.launches if not launch.setup]
        detail = f"{estimate.headline}; {estimate.range_text}"
    in_words = format_time if measured else format_estimate
    # Launches that are timed alone do not quite add up to the call.
    scale = timing.us / ((sum(us for _, us in launches) * slowest) or 1)
    return {
        "schedule": name,
        "time": in_words(timing.us) if measured or estimate else "",
        "estimated": not measured,
        "provisional": not measured and _is_due("compile", timing),
        "scheduled": timing.step is not None,
        "detail": detail,
        "reason": timing.reason,
        "launches": [{"name": launch, "time": in_words(us), "share": us * scale} for launch, us in launches],
    }
