"""Checks and measures steps on a background thread, and files what it finds in the history."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeVar

from workbench import Kernel, Program, Target, WorkbenchError
from workbench.runtime import Check, KernelFault, Measurement, worker
from workbench.runtime.vendor.baselines import Baseline, vendor_time
from workbench.runtime.vendor.operators import uses_tf32
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench_widgets.background import explained
from workbench_widgets.desk import Desk
from workbench_widgets.stored_checks import StoredChecks

T = TypeVar("T")
Action = Literal["check", "measure"]

_SETTLE_SECONDS = 0.1  # a step that is left sooner than this is not checked unasked
_GRACE_SECONDS = 1.5  # stopping a job costs a new worker, so one that may be about to end is given time to
_UNASKED_TIME_LIMIT = 20.0  # one worker serves the whole notebook, so a job that nobody asked for must not hold it


@dataclass(frozen=True, slots=True)
class Failure:
    """Why the last check or measurement gave no result."""

    message: str


@dataclass(frozen=True, slots=True)
class _Job:
    """Measuring includes checking."""

    action: Action
    step: Step
    target: Target
    asked: bool


class Runner:
    """One job runs and at most one waits: a newer one takes its place. With `auto`, each step gets one unasked."""

    def __init__(self, desk: Desk, auto: bool, stored: StoredChecks) -> None:
        self._desk, self.auto, self._stored = desk, auto, stored
        self._baselines: dict[tuple[Program, Target, bool], Baseline | None] = {}
        self._running: _Job | None = None
        self._waiting: _Job | None = None

    @property
    def idle(self) -> bool:
        return self._running is None

    @property
    def baseline(self) -> Baseline | None:
        """A vendor's library on the current program and target, at the precision of the current step."""
        desk = self._desk
        return self._baselines.get((desk.original, desk.target, uses_tf32(desk.step.program)))

    def activity(self) -> str:
        """What is being done for the current step: "checking", "measuring" or nothing."""
        here = self._desk.step, self._desk.target
        for job in (self._waiting, self._running):
            if job and (job.step, job.target) == here and not self._has(Failure, job):
                if not self._has(Check, job):
                    return "checking"
                passed = self._desk.history.result(job.step, job.target, Check)
                if passed and job.action == "measure" and not self._has(Measurement, job):
                    return "measuring"
        return ""

    def follow(self) -> None:
        """Start on the current step, if something about it is still unknown."""
        desk = self._desk
        job = _Job("check" if desk.untimed else "measure", desk.step, desk.target, asked=False)
        if not self.auto or desk.tuning or not isinstance(desk.built, Kernel) or self._has(Failure, job):
            return
        check = desk.history.result(job.step, job.target, Check)
        if check is None or (check.ok and job.action == "measure" and not self._has(Measurement, job)):
            queued = [other for other in (self._running, self._waiting) if other]
            if not (self._waiting and self._waiting.asked) and not any(_same_step(job, other) for other in queued):
                self._queue(job)

    def ask(self, action: Action) -> None:
        desk = self._desk
        job = _Job(action, desk.step, desk.target, asked=True)
        if job != self._running and not desk.tuning:
            desk.history.forget(job.step, job.target, Failure, Check if action == "check" else Measurement)
            if action == "check":
                self._stored.discard(job.step, job.target)
            self._queue(job)

    def _has(self, kind: type, job: _Job) -> bool:
        return self._desk.history.result(job.step, job.target, kind) is not None

    def _queue(self, job: _Job) -> None:
        if self._running:
            self._waiting = job
        else:
            self._running = job
            threading.Thread(target=self._work, name="workbench runner", daemon=True).start()

    def _superseded(self, job: _Job) -> bool:
        """What was asked for gives way only to another request, or to the tuner."""
        if self._desk.tuning or self._desk.closed:
            return True
        if (waiting := self._waiting) and waiting.asked and not _same_step(job, waiting):
            return True
        return not job.asked and (not self.auto or (job.step, job.target) != (self._desk.step, self._desk.target))

    def _work(self) -> None:
        job = self._running
        while job:
            self._attempt(job)
            with self._desk.lock:
                job = self._running = self._waiting
                self._waiting = None
                self._desk.changed()

    def _attempt(self, job: _Job) -> None:
        started, gave_up = time.monotonic(), threading.Event()

        def abandoned() -> bool:
            if time.monotonic() > started + _GRACE_SECONDS and self._superseded(job):
                gave_up.set()
            return gave_up.is_set()

        worker.abandoned.set(abandoned)
        try:
            self._run(job, gave_up)
        except Exception as error:  # nobody is there to catch it
            if not gave_up.is_set():
                self._record(job, Failure(explained(error)))

    def _run(self, job: _Job, gave_up: threading.Event) -> None:
        time.sleep(0 if job.asked else _SETTLE_SECONDS)
        if self._superseded(job):
            return
        history, kernel = self._desk.history, self._desk.kernel(job.step, job.target)
        executor = self._desk.executor
        elsewhere = executor is not None
        if isinstance(kernel, str):
            raise WorkbenchError(kernel)
        if job.asked:
            history.forget(job.step, job.target, Failure)
        check = history.result(job.step, job.target, Check)
        # A stored check may be another machine's, or the emulator's, so it does not vouch for a timing here.
        if check is None or (job.action == "measure" and self._stored.is_restored(job.step, job.target)):
            check = _within_limit(job, "check", lambda limit: kernel.check(time_limit=limit, executor=executor))
            with self._desk.lock:
                if not check.ok:  # the speed of a wrong kernel means nothing
                    history.forget(job.step, job.target, Measurement, Latency)
                self._stored.keep(job.step, job.target, kernel, check)
                self._record(job, check)
        if job.action == "check" or not check.ok or self._superseded(job):
            return
        if not (job.target.is_gpu or elsewhere):
            self._wait_for_the_cores()
        if not self._has(Measurement, job):
            found = _within_limit(job, "measure", lambda limit: kernel.measure(time_limit=limit, executor=executor))
            self._record(job, found, Latency(found.median_us, found.spread, found.gflops, found.device))
        # The library would run on this machine, and its time says nothing about the executor's.
        compared = kernel.reference, job.target, uses_tf32(kernel.program)
        if (job.asked or compared not in self._baselines) and not (elsewhere or self._superseded(job)):
            baseline = vendor_time(*compared)
            if not gave_up.is_set():
                self._baselines[compared] = baseline

    def _wait_for_the_cores(self) -> None:
        """The widget's own background work would slow a CPU kernel."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._desk.background.idle and time.monotonic() < deadline:
            time.sleep(0.02)

    def _record(self, job: _Job, *results: object) -> None:
        with self._desk.lock:
            for result in results:
                self._desk.history.record(job.step, job.target, result)
            self._desk.changed()


def _same_step(job: _Job, other: _Job) -> bool:
    return (job.step, job.target) == (other.step, other.target)


def _within_limit(job: _Job, action: Action, run: Callable[[float | None], T]) -> T:
    deadline = time.monotonic() + _UNASKED_TIME_LIMIT
    try:
        return run(None if job.asked else _UNASKED_TIME_LIMIT)
    except KernelFault:
        if job.asked or time.monotonic() < deadline:
            raise
    noun = "check" if action == "check" else "measurement"
    raise WorkbenchError(
        f"The automatic {noun} stopped after {_UNASKED_TIME_LIMIT:g} s. Press {action.title()} to allow longer."
    )
