"""Estimates steps in the background: those on show at once, then a bounded number of others, one at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

from workbench import History, Kernel, Target, build
from workbench.report.estimate import Estimate
from workbench.runtime import worker
from workbench.schedule.step import Step
from workbench_widgets.background import Lane, explained
from workbench_widgets.state import WidgetState

_NEAREST_STEPS = 24  # of the current branch, for its plot
_COMPILE_SECONDS = 20.0  # after this, the estimate does without the machine code and says so


class _Job(NamedTuple):
    step: Step
    target: Target
    quick: bool


class Estimator:
    """Fills `state.estimates`. The history never holds an estimate, so none is saved."""

    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._final: set[tuple[Step, Target]] = set()

    def follow(self, in_view: Sequence[Step], is_timing: bool) -> None:
        """Ask for what comes next. The redraw at the end of each job calls this again.

        `in_view` are the steps whose rows the page shows. While `is_timing`, they and the rest wait.
        """
        state = self._state
        if state.target.kind != "cuda":
            return
        on_show = [state.step, state.base] if state.base else [state.step]
        job = next(self._jobs(on_show), None)
        if job:
            self._start("quick" if job.quick else "estimate", job)
        elif not is_timing:
            job = next(self._jobs(in_view), None) or next(self._jobs(self._nearest()), None)
            if job:
                self._start("backlog", job)

    def _jobs(self, steps: Sequence[Step]) -> Iterator[_Job]:
        """All of them get a quick estimate before any is compiled."""
        target = self._state.target
        for step in steps:
            if (step, target) not in self._state.estimates:
                yield _Job(step, target, quick=True)
        for step in steps:
            if (step, target) not in self._final:
                yield _Job(step, target, quick=False)

    def _nearest(self) -> list[Step]:
        state = self._state
        key = state.step, len(state.history)
        return state.memo("nearest steps", key, lambda: _nearest_on_branch(state.history, state.step))

    def _start(self, lane: Lane, job: _Job) -> None:
        name = f"estimate, {lane}"
        self._state.background.get(lane, name, job, partial(self._run, name, job, is_on_show=lane != "backlog"))

    def _run(self, name: str, job: _Job, is_on_show: bool) -> None:
        state = self._state
        here = job.step, job.target
        if here in self._final:
            return
        try:
            with state.background.abandoning(name, job):
                found = self._estimate(job, is_on_show)
        except worker.AbandonedError:
            return
        except Exception as error:  # shown in place of the estimate
            found = explained(error)
        with state.lock:
            if here in self._final:  # another lane got there first
                return
            state.estimates[here] = found
            if not job.quick or isinstance(found, str):
                self._final.add(here)

    def _estimate(self, job: _Job, is_on_show: bool) -> Estimate | str:
        state = self._state
        # Other steps stay out of the state's kernels: they would hold its lock, and push out those on show.
        kernel = state.kernel(job.step, job.target) if is_on_show else build(state.at(job.step), job.target)
        if not isinstance(kernel, Kernel):
            return kernel
        return kernel.estimate(quick=True) if job.quick else _compiled_estimate(kernel)


def _compiled_estimate(kernel: Kernel) -> Estimate:
    return kernel.estimate(time_limit=_COMPILE_SECONDS)


def _nearest_on_branch(history: History, current: Step) -> list[Step]:
    """The steps of the current branch that end an action, the nearest first."""
    line = history.line(current)
    here = line.index(current)
    distances = {}
    for position, step in enumerate(line):
        group = history.group(step)
        if group is None or group.steps[-1] is step:
            distances[step] = abs(position - here)
    return sorted(distances, key=distances.__getitem__)[:_NEAREST_STEPS]
