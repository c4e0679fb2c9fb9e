"""Checks and measures steps on a background thread, and files what it finds in the history."""

from __future__ import annotations

import threading
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Literal, NamedTuple

from workbench import Kernel, Program, Target, WorkbenchError
from workbench.runtime import Check, Measurement, turns, worker
from workbench.runtime.vendor.baselines import Baseline, vendor_time
from workbench.runtime.vendor.operators import uses_tf32
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench_widgets.background import explained
from workbench_widgets.state import WidgetState
from workbench_widgets.stored_checks import StoredChecks

Action = Literal["check", "measure", "compare"]  # the last times a vendor's library
Subject = tuple[Step, Target]

NOUNS: dict[Action, str] = {"check": "check", "measure": "measurement", "compare": "library timing"}
_SETTLE_SECONDS = 0.1  # a step that is left sooner than this is not checked unasked
_GRACE_SECONDS = 1.5  # stopping a job costs a new worker, so one that may be about to end is given time to
_UNASKED_TIME_LIMIT = 20.0  # one worker serves the whole notebook, so a job that nobody asked for must not hold it


@dataclass(frozen=True, slots=True)
class Failure:
    """Why the last check or measurement gave no result."""

    message: str


class Job(NamedTuple):
    step: Step
    target: Target
    action: Action

    @property
    def subject(self) -> Subject:
        return self.step, self.target

    @property
    def on_any_card(self) -> Job:
        """Cards of one architecture get the same code, and so share their results."""
        return self._replace(target=self.target.without_card)


@dataclass(eq=False)
class Attempt:
    """A job on its thread. One that gives way to another is attempted again later, if it is still wanted."""

    job: Job
    ticket: turns.Ticket
    started: float = field(default_factory=time.monotonic)
    last_waited: float = field(default_factory=time.monotonic)  # waiting does not count towards a time limit
    stopped: bool = False
    cut_short: Literal["gave way", "too slow"] | None = None


class Runner:
    """Runs one job at a time: the current step's, and then those that were asked for at other steps.

    With `auto`, the current step is checked, measured and compared unasked.
    """

    def __init__(self, state: WidgetState, auto: bool, stored: StoredChecks) -> None:
        self.auto = auto
        self.running: Attempt | None = None
        self.jobs: list[Job] = []  # the next job of each step that has one, in their order
        self._state = state
        self._stored = stored
        self._baselines: dict[tuple[Program, Target, bool], Baseline | None] = {}
        self._asked: dict[Subject, set[Action]] = {}
        self._stopped: set[Job] = set()
        self._target = state.asked_target, state.target

    @property
    def idle(self) -> bool:
        return self.running is None

    @property
    def baseline(self) -> Baseline | None:
        """A vendor's library on the current program and target, at the precision of the current step."""
        return self._baselines.get(_compared(self._current))

    def activity(self) -> Action | None:
        """What is being done for the current step, or is about to be."""
        if self.jobs and self.jobs[0].subject == self._current and not self._state.tuner_has_device:
            return self.jobs[0].action
        return None

    def stopped(self) -> Action | None:
        """The current step's job that was stopped before it had a result."""
        return next((action for action in NOUNS if self._is_stopped(Job(*self._current, action))), None)

    def follow(self) -> None:
        """Work out what is to be done, and start on it. A running job that is no longer first will give way."""
        state = self._state
        self._follow_the_target()
        running = [self.running.job.subject] if self.running else []
        jobs = []
        for subject in dict.fromkeys([self._current, *running, *self._asked]):
            job = self._next_job(subject)
            if job:
                jobs.append(job)
            else:
                self._asked.pop(subject, None)
        self.jobs = jobs
        if jobs and self.idle and not (state.tuner_has_device or state.closed):
            self.running = Attempt(jobs[0], turns.Ticket(NOUNS[jobs[0].action], state, state.changed))
            threading.Thread(target=self._work, args=(self.running,), name="workbench runner", daemon=True).start()

    def ask(self, action: Literal["check", "measure"]) -> None:
        """Check or measure the current step afresh. If that is under way unasked, it goes on with the longer limit."""
        state = self._state
        if state.tuner_has_device:
            return
        subject = self._current
        actions: set[Action] = {"check"} if action == "check" else set(NOUNS)
        self._asked.setdefault(subject, set()).update(actions)
        self._stopped -= {Job(*subject, each).on_any_card for each in actions}
        if action == "check":
            state.history.forget(*subject, Failure, Check)
            self._stored.discard(*subject)
        else:
            state.history.forget(*subject, Failure, Measurement)

    def stop(self) -> None:
        """End the job that runs and those that wait. None of them starts again unasked."""
        with self._state.lock:
            self._asked.clear()
            for job in self.jobs:
                self._hold(job)
            self.jobs = []
            if self.running:
                self.running.stopped = True

    @property
    def _current(self) -> Subject:
        return self._state.step, self._state.target

    def _follow_the_target(self) -> None:
        """Once an executor answers, the same choice is another target. What was asked for goes with it."""
        asked_before, before = self._target
        self._target = asked, target = self._state.asked_target, self._state.target
        if asked != asked_before or target == before:
            return
        for step, old in list(self._asked):
            if old == before:
                self._asked[step, target] = self._asked.pop((step, old))
        for job in list(self._stopped):
            if job.target == before.without_card:
                self._hold(job._replace(target=target))

    def _next_job(self, subject: Subject) -> Job | None:
        state = self._state
        wanted = set(self._asked.get(subject, ()))
        is_automatic = self.auto and subject == self._current and not state.tuner_has_device
        if is_automatic and isinstance(state.built, Kernel):
            wanted.update(["check"] if state.untimed else NOUNS)
        action = self._next_action(subject, wanted)
        if action is None or self._is_stopped(Job(*subject, action)):
            return None
        return Job(*subject, action)

    def _next_action(self, subject: Subject, wanted: set[Action]) -> Action | None:
        history = self._state.history
        if not wanted or history.result(*subject, Failure) is not None:
            return None
        check = history.result(*subject, Check)
        if check is None:
            return "check"
        if not check.ok or "measure" not in wanted:
            return None
        # A stored check may be another machine's, or the emulator's, so it does not vouch for a timing here.
        if self._stored.is_restored(*subject):
            return "check"
        if history.result(*subject, Measurement) is None:
            return "measure"
        # The library would run on this machine, and its time says nothing about the executor's.
        if self._state.executor is not None:
            return None
        is_due = self._is_asked(Job(*subject, "compare")) or _compared(subject) not in self._baselines
        return "compare" if is_due else None

    def _is_asked(self, job: Job) -> bool:
        return job.action in self._asked.get(job.subject, ())

    def _is_stopped(self, job: Job) -> bool:
        return job.on_any_card in self._stopped

    def _hold(self, job: Job) -> None:
        """Keep the job from starting until it is asked for."""
        self._stopped.add(job.on_any_card)
        if job.action == "compare":  # or the next step would start the same one
            self._baselines.setdefault(_compared(job.subject), None)

    def _must_give_way(self, attempt: Attempt) -> bool:
        return self._state.tuner_has_device or self.jobs[:1] != [attempt.job]

    def _is_abandoned(self, attempt: Attempt) -> bool:
        """The job's waits ask this many times a second, so it takes no lock."""
        if attempt.stopped or attempt.cut_short or self._state.closed:
            return True
        now = time.monotonic()
        if attempt.ticket.obstacle:
            attempt.last_waited = now
        if self._must_give_way(attempt) and now > attempt.started + _GRACE_SECONDS:
            attempt.cut_short = "gave way"
        elif not self._is_asked(attempt.job) and now > attempt.last_waited + _UNASKED_TIME_LIMIT:
            attempt.cut_short = "too slow"
        return attempt.cut_short is not None

    def _work(self, attempt: Attempt) -> None:
        state = self._state
        worker.abandoned.set(partial(self._is_abandoned, attempt))
        turns.ticket.set(attempt.ticket)
        error = None
        try:
            self._run(attempt)
        except Exception as caught:  # nobody is there to catch it
            error = caught
        with state.lock:
            if error:
                self._fail(attempt, error)
            elif attempt.stopped and attempt.job.subject not in self._asked:
                # Stop came too late for this job, so it is meant for the one that would follow.
                following = self._next_job(attempt.job.subject)
                if following:
                    self._hold(following)
            self.running = None
            self.follow()
            state.changed()

    def _run(self, attempt: Attempt) -> None:
        job = attempt.job
        if not self._is_asked(job) and job.action != "compare":
            time.sleep(_SETTLE_SECONDS)
        if self._must_give_way(attempt):
            return
        kernel = self._state.kernel(*job.subject)
        if isinstance(kernel, str):
            raise WorkbenchError(kernel)
        attempt.last_waited = time.monotonic()
        if job.action == "check":
            self._check(job, kernel)
        elif job.action == "measure":
            self._measure(job, kernel)
        else:
            self._compare(job)

    def _check(self, job: Job, kernel: Kernel) -> None:
        state = self._state
        check = kernel.check(executor=state.executor)
        with state.lock:
            if not check.ok:  # the speed of a wrong kernel means nothing
                state.history.forget(*job.subject, Measurement, Latency)
            self._stored.keep(*job.subject, kernel, check)
            self._record(job, check)

    def _measure(self, job: Job, kernel: Kernel) -> None:
        executor = self._state.executor
        if executor is None and not job.target.is_gpu:
            self._wait_for_the_cores()
        found = kernel.measure(executor=executor)
        self._record(job, found, Latency(found.median_us, found.spread, found.gflops, found.device))

    def _compare(self, job: Job) -> None:
        compared = _compared(job.subject)
        baseline = vendor_time(*compared)
        if baseline is None:
            worker.require_wanted()  # one that was abandoned gives None too
        with self._state.lock:
            self._baselines[compared] = baseline
            self._asked.get(job.subject, set()).discard("compare")
            self._record(job)

    def _wait_for_the_cores(self) -> None:
        """The widget's own background work would slow a CPU kernel."""
        deadline = time.monotonic() + _GRACE_SECONDS
        while not self._state.background.idle and time.monotonic() < deadline:
            worker.require_wanted()
            time.sleep(0.02)

    def _record(self, job: Job, *results: object) -> None:
        with self._state.lock:
            self._stopped.discard(job.on_any_card)
            for result in results:
                self._state.history.record(*job.subject, result)

    def _fail(self, attempt: Attempt, error: Exception) -> None:
        job = attempt.job
        if attempt.stopped or attempt.cut_short == "gave way" or self._state.closed:
            return
        if not attempt.cut_short:
            self._record(job, Failure(explained(error)))
        elif self._is_asked(job):  # just as its time ran out, so it starts again
            return
        elif job.action == "compare":
            self._hold(job)
        else:
            stopped = f"The automatic {NOUNS[job.action]} stopped after {_UNASKED_TIME_LIMIT:g} s."
            self._record(job, Failure(f"{stopped} Press {job.action.title()} to allow longer."))


def _compared(subject: Subject) -> tuple[Program, Target, bool]:
    """What a library's time depends on."""
    step, target = subject
    return step.original, target, uses_tf32(step.program)
