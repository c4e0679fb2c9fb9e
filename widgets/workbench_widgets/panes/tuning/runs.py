"""One run of the tuner, and how the page is told of its trials."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from workbench import Program, Target
from workbench.report.display import format_time
from workbench.report.estimate.results import format_estimate
from workbench.runtime.turns import Ticket
from workbench.schedule.step import Step
from workbench.search import Trial, Tuning
from workbench.search.results import By, Place
from workbench_widgets.common.formatting import counted, format_configuration, format_estimated_gain
from workbench_widgets.common.latencies import device_model
from workbench_widgets.common.obstacles import obstacle_words
from workbench_widgets.state import View

_LISTED = 100


class Scope(NamedTuple):
    """What is searched. It stays the same wherever the user goes in the history. The knobs need no `start`."""

    mode: str
    start: Step | Program | None


@dataclass(eq=False)
class Run:
    """`steps` are where it was started and the trials that have been opened. `asked_target` is as the state's."""

    scope: Scope
    subject: str
    asked_target: str | Target
    target: Target
    by: By
    wanted: int
    ticket: Ticket
    steps: set[Step]
    trials: list[Trial]
    stop: threading.Event = field(default_factory=threading.Event)
    outcome: Tuning | None = None
    running: bool = True
    error: str = ""

    @property
    def was_cut_short(self) -> bool:
        return self.outcome is None or self.outcome.stopped

    def so_far(self) -> Tuning:
        """Its result, or what it has before there is one, as when it ends in an error."""
        if self.outcome and self.outcome.trials:
            return self.outcome
        trials = list(self.trials)  # the tuner's thread goes on adding to them
        return Tuning(self.target, trials[0].device if trials else "", trials, by=self.by)


def job_view(run: Run) -> View:
    """For the toolbar, which shows a running search whether its pane is in view or not."""
    done = len(run.trials)
    obstacle = obstacle_words(run.ticket)
    progress = f"{done} of {counted(run.wanted, 'trial')}"
    if run.by == "measurement" and done >= run.wanted:
        progress = "timing the finalists again"
    doing = "search waits" if obstacle else "tuning"
    return {
        "doing": "stopping the search" if run.stop.is_set() else doing,
        "seconds": None,
        "detail": obstacle or progress,
        "can_stop": not run.stop.is_set(),
    }


def run_view(run: Run) -> View:
    tuning = run.so_far()
    trials = tuning.trials
    timed = [trial for trial in trials if trial.ok]
    failed = [trial for trial in trials if not trial.ok]
    # Times from two devices do not belong on one axis.
    device = device_model(timed[-1].device) if timed else ""
    ranking = replace(tuning, trials=[trial for trial in timed if device_model(trial.device) == device]).ranking
    usual = trials[0].config if trials and run.scope.mode != "knobs" else {}
    rows = [_timed_row(place, usual) for place in ranking[:_LISTED]]
    rows += [_row(trial, usual) for trial in failed[-_LISTED:]]
    return {
        "subject": run.subject,
        "state": _progress(run),
        "stopped": run.stop.is_set() if run.running else run.was_cut_short,
        "error": run.error,
        "obstacle": obstacle_words(run.ticket),
        "wanted": run.wanted,
        "done": len(trials),
        "resumed": sum(trial.resumed for trial in trials),
        "estimated": run.by == "estimate",
        "device": run.target.gpu.card if run.by == "estimate" else device,
        "points": sorted((place.trial.number, place.us) for place in ranking),
        "overruled": [place.trial.number for place in ranking if place.overruled],
        "first_times": [(place.trial.number, place.trial.us) for place in ranking if place.timed_again],
        "failures": [trial.number for trial in failed],
        "best": _best(ranking, trials[0]) if ranking else None,
        "rows": rows,
    }


def _progress(run: Run) -> str:
    if not run.running:
        return "over"
    return "stopping" if run.stop.is_set() else "running"


def _best(ranking: list[Place], first: Trial) -> View:
    best = ranking[0]
    baseline = next((place for place in ranking[1:] if place.trial is first), None)
    gain = ""
    if baseline:
        ratio = baseline.us / best.us
        gain = format_estimated_gain(ratio) if best.trial.estimate else f"{ratio:.3g}×"
    return {"number": best.trial.number, "time": _time(best), "gain": gain, "again": best.timed_again}


def _timed_row(place: Place, usual: Mapping[str, object]) -> View:
    first = format_time(place.trial.us) if place.timed_again and place.trial.us else ""
    return {**_row(place.trial, usual), "result": _time(place), "first": first, "overruled": place.overruled}


def _row(trial: Trial, usual: Mapping[str, object]) -> View:
    """Of the rules' many choices, it lists those that are not the `usual` ones."""
    unusual = {name: value for name, value in trial.config.items() if name not in usual or usual[name] != value}
    detail = trial.message or format_configuration(unusual or trial.config)
    return {
        "number": trial.number,
        "ok": trial.ok,
        "result": trial.status,
        "first": "",
        "overruled": False,
        "detail": f"{detail:.300}",
    }


def _time(place: Place) -> str:
    return format_estimate(place.us) if place.trial.estimate else format_time(place.us)
