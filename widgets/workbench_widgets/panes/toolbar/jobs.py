"""The check or the measurement that is running, and those that wait for it."""

from __future__ import annotations

import time

from workbench_widgets.common.obstacles import obstacle_words
from workbench_widgets.panes.toolbar import targets
from workbench_widgets.runner import NOUNS, Action, Job, Runner
from workbench_widgets.state import View, WidgetState

_VERBS: dict[Action, str] = {"check": "checking", "measure": "measuring", "compare": "timing the library for"}


def job_view(state: WidgetState, runner: Runner) -> View | None:
    """The page counts on from `seconds`, since its clock may differ from this machine's."""
    attempt = runner.running
    if attempt is None:
        return _held_back(state, runner.jobs)
    job = attempt.job
    obstacle = obstacle_words(attempt.ticket)
    if attempt.stopped:
        doing = f"stopping the {_named(state, job)}"
    elif obstacle:
        doing = f"{_named(state, job)} waits"
    else:
        doing = f"{_VERBS[job.action]} {_whose(state, job)}"
    waiting = [other for other in runner.jobs if other != job or attempt.stopped]
    return {
        "doing": doing,
        "seconds": round(time.monotonic() - attempt.started, 1),
        "detail": ". ".join(filter(None, [obstacle, _next_words(state, waiting)])),
        "can_stop": bool(waiting) or not attempt.stopped,
    }


def _held_back(state: WidgetState, jobs: list[Job]) -> View | None:
    """What was asked for before a search or a sweep took the device."""
    if not jobs:
        return None
    obstacle = f"Behind this widget's {'search' if state.tuning else 'sweep'}"
    return {
        "doing": f"{_named(state, jobs[0])} waits",
        "seconds": None,
        "detail": ". ".join(filter(None, [obstacle, _next_words(state, jobs[1:])])),
        "can_stop": True,
    }


def _next_words(state: WidgetState, waiting: list[Job]) -> str:
    return f"Next: {', '.join(_named(state, job) for job in waiting)}" if waiting else ""


def _named(state: WidgetState, job: Job) -> str:
    return f"{NOUNS[job.action]} of {_whose(state, job)}"


def _whose(state: WidgetState, job: Job) -> str:
    step = f"step {state.history.number(job.step)}"
    return step if job.target == state.target else f"{step} on {targets.label(job.target)}"
