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
from workbench_widgets.state import WidgetState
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

    def __init__(self, state: WidgetState, auto: bool, stored: StoredChecks) -> None:
        self.auto = auto
        self._state = state
        self._stored = stored
        self._baselines: dict[tuple[Program, Target, bool], Baseline | None] = {}
        self._running: _Job | None = None
        self._waiting: _Job | None = None
        self._stopped: _Job | None = None

    @property
    def idle(self) -> bool:
        return self._running is None

    @property
    def baseline(self) -> Baseline | None:
        """A vendor's library on the current program and target, at the precision of the current step."""
        state = self._state
        return self._baselines.get((state.original, state.target, uses_tf32(state.step.program)))

    def activity(self) -> str:
        """What is being done for the current step: "checking", "measuring" or nothing."""
        for job in (self._waiting, self._running):
            if not job or not self._is_current(job) or self._has(Failure, job):
                continue
            if not self._has(Check, job):
                return "checking"
            if self._awaits_measurement(job):
                return "measuring"
        return ""

    def follow(self) -> None:
        """Start on the current step, if something about it is still unknown."""
        state = self._state
        action: Action = "check" if state.untimed else "measure"
        job = _Job(action, state.step, state.target, asked=False)
        if not self.auto or state.tuner_has_device or not isinstance(state.built, Kernel) or self._has(Failure, job):
            return
        if self._has(Check, job) and not self._awaits_measurement(job):
            return
        if self._waiting and self._waiting.asked:
            return
        queued = [other for other in (self._running, self._waiting) if other]
        if not any(_same_step(job, other) for other in queued):
            self._queue(job)

    def ask(self, action: Action) -> None:
        """Check or measure the current step afresh."""
        state = self._state
        job = _Job(action, state.step, state.target, asked=True)
        if job == self._running or state.tuner_has_device:
            return
        if action == "check":
            state.history.forget(job.step, job.target, Failure, Check)
            self._stored.discard(job.step, job.target)
        else:
            state.history.forget(job.step, job.target, Failure, Measurement)
        self._queue(job)

    def stop(self) -> None:
        """End what runs and what waits. None of it starts again unasked."""
        with self._state.lock:
            for job in filter(None, (self._running, self._waiting)):
                self._state.history.record(job.step, job.target, Failure("It was stopped."))
            self._stopped = self._running
            self._waiting = None

    def _is_current(self, job: _Job) -> bool:
        return job.step == self._state.step and job.target == self._state.target

    def _awaits_measurement(self, job: _Job) -> bool:
        check = self._state.history.result(job.step, job.target, Check)
        passed = check is not None and check.ok
        return passed and job.action == "measure" and not self._has(Measurement, job)

    def _has(self, kind: type, job: _Job) -> bool:
        return self._state.history.result(job.step, job.target, kind) is not None

    def _queue(self, job: _Job) -> None:
        if self._running:
            self._waiting = job
        else:
            self._running = job
            threading.Thread(target=self._work, name="workbench runner", daemon=True).start()

    def _superseded(self, job: _Job) -> bool:
        """What was asked for gives way only to another request, or to the tuner."""
        if self._state.tuner_has_device or self._state.closed or job is self._stopped:
            return True
        waiting = self._waiting
        if waiting and waiting.asked and not _same_step(job, waiting):
            return True
        if job.asked:
            return False
        return not self.auto or not self._is_current(job)

    def _work(self) -> None:
        job = self._running
        while job:
            self._attempt(job)
            with self._state.lock:
                job = self._running = self._waiting
                self._waiting = None
                self._state.changed()

    def _attempt(self, job: _Job) -> None:
        started = time.monotonic()
        gave_up = threading.Event()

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
        if not job.asked:
            time.sleep(_SETTLE_SECONDS)
        if self._superseded(job):
            return
        kernel = self._state.kernel(job.step, job.target)
        if isinstance(kernel, str):
            raise WorkbenchError(kernel)
        if job.asked:
            self._state.history.forget(job.step, job.target, Failure)
        check = self._check(job, kernel)
        if job.action == "check" or not check.ok or self._superseded(job):
            return
        self._measure(job, kernel)
        # The library would run on this machine, and its time says nothing about the executor's.
        if self._state.executor is None and not self._superseded(job):
            self._time_baseline(job, kernel, gave_up)

    def _check(self, job: _Job, kernel: Kernel) -> Check:
        state = self._state
        known = state.history.result(job.step, job.target, Check)
        # A stored check may be another machine's, or the emulator's, so it does not vouch for a timing here.
        must_repeat = job.action == "measure" and self._stored.is_restored(job.step, job.target)
        if known is not None and not must_repeat:
            return known
        check = _within_limit(job, "check", lambda limit: kernel.check(time_limit=limit, executor=state.executor))
        with state.lock:
            if not check.ok:  # the speed of a wrong kernel means nothing
                state.history.forget(job.step, job.target, Measurement, Latency)
            self._stored.keep(job.step, job.target, kernel, check)
            self._record(job, check)
        return check

    def _measure(self, job: _Job, kernel: Kernel) -> None:
        executor = self._state.executor
        if executor is None and not job.target.is_gpu:
            self._wait_for_the_cores()
        if not self._has(Measurement, job):
            found = _within_limit(job, "measure", lambda limit: kernel.measure(time_limit=limit, executor=executor))
            self._record(job, found, Latency(found.median_us, found.spread, found.gflops, found.device))

    def _time_baseline(self, job: _Job, kernel: Kernel, gave_up: threading.Event) -> None:
        compared = kernel.reference, job.target, uses_tf32(kernel.program)
        if job.asked or compared not in self._baselines:
            baseline = vendor_time(*compared)
            if not gave_up.is_set():
                self._baselines[compared] = baseline

    def _wait_for_the_cores(self) -> None:
        """The widget's own background work would slow a CPU kernel."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._state.background.idle and time.monotonic() < deadline:
            time.sleep(0.02)

    def _record(self, job: _Job, *results: object) -> None:
        with self._state.lock:
            for result in results:
                self._state.history.record(job.step, job.target, result)
            self._state.changed()


def _same_step(job: _Job, other: _Job) -> bool:
    return (job.step, job.target) == (other.step, other.target)


def _within_limit(job: _Job, action: Action, run: Callable[[float | None], T]) -> T:
    """Call `run` with a time limit, which is the kernel's usual one if the user asked for the job."""
    if job.asked:
        return run(None)
    deadline = time.monotonic() + _UNASKED_TIME_LIMIT
    try:
        return run(_UNASKED_TIME_LIMIT)
    except KernelFault:
        if time.monotonic() < deadline:
            raise
    noun = "check" if action == "check" else "measurement"
    raise WorkbenchError(
        f"The automatic {noun} stopped after {_UNASKED_TIME_LIMIT:g} s. Press {action.title()} to allow longer."
    )
