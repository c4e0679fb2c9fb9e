"""The work that a run has under way: candidates being made here, and trials here or on an executor."""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from workbench.errors import WorkbenchError
from workbench.intrinsics.registry import defined
from workbench.runtime.dask_cluster import Census
from workbench.runtime.executors import Executor, ExecutorError, result_of, submit, withdraw
from workbench.runtime.turns import Wait, own_ticket, ticket
from workbench.runtime.worker import (
    BUILDERS,
    POLL_SECONDS,
    AbandonedError,
    abandoned,
    in_builder,
    require_wanted,
    stop_builders,
)
from workbench.search.candidates import Candidate, make_candidate, make_in_builder
from workbench.search.spaces import Point, Space
from workbench.search.trials import Outcome, Work, run_trial
from workbench.targets import Target

_ATTEMPTS = 3
_MOST_AT_ONCE = 64
# Once some kernel is known to be quick, a hang need not take the whole time limit.
_GRACE_SECONDS = 15
_GRACE_CALLS = 1000


@dataclass(frozen=True, slots=True)
class _Job:
    work: Work
    finished: Callable[[Outcome], object]
    attempt: int


class Dispatch:
    """Everything but the waiting happens on the caller's thread, which takes in finished trials whenever it waits."""

    _TO_ESTIMATE = False

    def __init__(self, space: Space, target: Target, device: str, executor: Executor | None, time_limit: float) -> None:
        self._space = space
        self._target = target
        self._device = device
        self._time_limit = time_limit
        self._run_limit = time_limit
        self._closed = threading.Event()
        self._makers = self._thread_pool(BUILDERS)
        self._local = self._thread_pool(_MOST_AT_ONCE)
        self._executor = self._local if executor is None else executor
        self._running: dict[Future[Outcome], _Job] = {}
        self._census = Census(executor)
        self._waiting = Wait()
        self.last_refusal = ""

    def _thread_pool(self, size: int) -> ThreadPoolExecutor:
        """Threads that abandon their jobs once this is closed."""
        callers = own_ticket()

        def begin() -> None:
            abandoned.set(self._closed.is_set)
            ticket.set(callers)

        return ThreadPoolExecutor(size, "workbench-tuner", initializer=begin)

    @property
    def running(self) -> int:
        return len(self._running)

    def make(self, points: list[Point]) -> list[Candidate]:
        """The candidates of the points that are not refused, in order.

        A user's own functions run in this process, where they were defined. All else is made in parallel.
        """
        futures: list[Future[Candidate]] = []
        if self._space.portable:
            futures = [self._makers.submit(self._make_apart, point) for point in points]
        made = []
        for at, point in enumerate(points):
            self._wait(futures[at : at + 1], most_running=_MOST_AT_ONCE)
            try:
                candidate = futures[at].result() if futures else self._make_here(point)
            except WorkbenchError as refusal:
                self.last_refusal = str(refusal)
            else:
                made.append(candidate)
        return made

    def _make_here(self, point: Point) -> Candidate:
        return make_candidate(self._space, point, self._target, self._TO_ESTIMATE)

    def _make_apart(self, point: Point) -> Candidate:
        job = defined.copy(), self._space, point, self._target, self._TO_ESTIMATE
        try:
            return in_builder(make_in_builder, *job, time_limit=self._time_limit)
        except RuntimeError as bug:  # one candidate that the compiler trips over should not end the run
            raise WorkbenchError(str(bug)) from None

    def start(self, work: Work, finished: Callable[[Outcome], object], attempt: int = 1) -> None:
        """Submit a trial. A later `wait` calls `finished` with its outcome."""
        self._running[self._submit(work)] = _Job(work, finished, attempt)

    def _submit(self, work: Work) -> Future[Outcome]:
        return submit(self._executor, run_trial, work, self._device, self._time_limit, self._run_limit)

    def _finished(self) -> list[Future[Outcome]]:
        """The trials that may be taken in now."""
        return [future for future in self._running if future.done()]

    def wait(self, most_running: int = 0) -> None:
        """Take in finished trials until at most `most_running` are under way."""
        self._wait((), most_running)

    def _wait(self, futures: Collection[Future[Any]], most_running: int) -> None:
        while True:
            self._take_in()
            require_wanted()
            self._waiting.behind(self._census.obstacle())
            waiting = [future for future in futures if not future.done()]
            if not waiting and self.running <= most_running:
                return
            # A trial that is done but must wait for its turn would end every wait at once.
            under_way = [future for future in self._running if not future.done()]
            if not self._finished():
                wait([*waiting, *under_way], POLL_SECONDS, FIRST_COMPLETED)

    def _take_in(self) -> None:
        for future in self._finished():
            job = self._running.pop(future)
            try:
                outcome = result_of(future)
            except ExecutorError:
                if job.attempt == _ATTEMPTS or self._closed.is_set():
                    raise
                self.start(job.work, job.finished, job.attempt + 1)
                continue
            if outcome.median_us:
                grace = _GRACE_SECONDS + _GRACE_CALLS * outcome.median_us / 1e6
                self._run_limit = min(self._run_limit, grace)
            job.finished(outcome)

    def close(self) -> None:
        """Give up what is under way, and take in what finished meanwhile."""
        self._closed.set()
        self._waiting.close()
        for future in self._running:
            withdraw(future)
        for pool in (self._makers, self._local):
            pool.shutdown(cancel_futures=True)
        stop_builders()
        while self._finished():
            # Ctrl-C reaches a process pool's jobs too, and comes back as their result.
            with suppress(AbandonedError, ExecutorError, KeyboardInterrupt):
                self._take_in()
