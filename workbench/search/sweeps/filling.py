"""Builds each configuration of a grid, and measures or estimates it."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import closing, suppress
from dataclasses import asdict, replace

from workbench.errors import BuildError, WorkbenchError
from workbench.intrinsics.registry import defined
from workbench.ir.memo import clear_memoized
from workbench.rules.knobs import Configuration
from workbench.runtime.executors import Executor, ExecutorError, device_lock, on_executor, times_on_host
from workbench.runtime.turns import Ticket, own_ticket, ticket
from workbench.runtime.worker import (
    BUILDERS,
    POLL_SECONDS,
    AbandonedError,
    KernelFault,
    TimeLimitError,
    abandoned,
    in_builder,
    require_wanted,
    stop_builders,
)
from workbench.schedule import Schedule
from workbench.search.sweeps.grid import Grid
from workbench.search.sweeps.kernels import built
from workbench.search.sweeps.rows import Recipe, SweepRow
from workbench.search.sweeps.table import Sweep
from workbench.search.trials import Outcome, Status, Work, failure, run_trial
from workbench.targets import Target

_MEASURED_AT_ONCE = 16  # enough to keep an executor's GPUs busy
_HOST_BATCH = 4
_HOST = Target("c")
_ATTEMPTS = 3
_ROWS_BETWEEN_CLEARINGS = 32


def fill(
    table: Sweep,
    grid: Grid,
    executor: Executor | None,
    time_limit: float,
    announce: Callable[[SweepRow], object],
    builders: int = BUILDERS,
) -> None:
    """Add the rows that the table lacks, until this thread abandons the job or is interrupted.

    At most `builders` kernels are built at once.
    """
    table.stopped = False
    filling = _Filling(table, grid, executor, time_limit, announce, builders)
    with closing(filling), suppress(KeyboardInterrupt, AbandonedError):
        filling.go()
    table.stopped = len(table) < len(grid.configurations())


class _Filling:
    """Schedules are made, and rows announced, on the caller's thread. Other threads wait for builders and devices."""

    def __init__(
        self,
        table: Sweep,
        grid: Grid,
        executor: Executor | None,
        time_limit: float,
        announce: Callable[[SweepRow], object],
        builders: int,
    ) -> None:
        self._table = table
        self._grid = grid
        self._executor = executor
        self._time_limit = time_limit
        self._announce = announce
        self._measures = table.by == "measurement"
        self._on_host = self._measures and times_on_host(table.target)
        self._at_once = _MEASURED_AT_ONCE if self._measures else builders
        self._building = threading.Semaphore(builders)
        self._closed = threading.Event()
        self._pool = ThreadPoolExecutor(self._at_once, "workbench-sweep", self._begin_thread, (own_ticket(),))
        self._running: dict[Future[SweepRow], int] = {}

    def _begin_thread(self, callers: Ticket) -> None:
        abandoned.set(self._closed.is_set)
        ticket.set(callers)

    def go(self) -> None:
        configurations = self._grid.configurations()
        missing = [number for number in range(len(configurations)) if number not in self._table.finished]
        # Making a schedule would disturb a timing on the same processor, so there the two take turns.
        size = _HOST_BATCH if self._on_host else 1
        for first in range(0, len(missing), size):
            batch = {number: self._scheduled(number, configurations[number]) for number in missing[first:][:size]}
            self._wait(self._at_once - size)
            for number, sch in batch.items():
                if sch is not None:
                    self._running[self._pool.submit(self._row, configurations[number], sch)] = number
            if self._on_host:
                self._wait(0)
        self._wait(0)

    def _scheduled(self, number: int, config: Configuration) -> Schedule | None:
        """None if it is refused, and then the table has its row."""
        require_wanted()
        if (number + 1) % _ROWS_BETWEEN_CLEARINGS == 0:
            clear_memoized()
        try:
            return self._grid.schedule_of(**config).copy()
        except AbandonedError:
            raise
        except WorkbenchError as refusal:
            reason = str(refusal)
        self._add(number, SweepRow(config, self._table.by, "refused", reason))
        return None

    def _row(self, config: Configuration, sch: Schedule) -> SweepRow:
        table = self._table
        row = SweepRow(config, table.by, "ok", recipe=Recipe.of(sch))
        job = defined.copy(), sch, table.target, self._measures
        try:
            # A compiler would disturb a timing on this processor, whoever asked for that.
            with self._building, device_lock(_HOST, shared=True):
                found = in_builder(built, *job, time_limit=self._time_limit)
        except AbandonedError:
            raise
        except BuildError as error:  # its advice is for editing a schedule, and here the other rows are the advice
            return replace(row, status="refused", reason=error.reason)
        except (WorkbenchError, RuntimeError) as error:
            return _with_outcome(row, failure(_status_of(error), error))
        if found.usage:
            row = replace(row, **asdict(found.usage))
        if found.work is None:
            return replace(row, estimate=found.estimate)
        return _with_outcome(row, self._measured(found.work))

    def _measured(self, work: Work, attempts: int = _ATTEMPTS) -> Outcome:
        """An executor that fails costs this row, and not those before it."""
        try:
            return on_executor(self._executor, run_trial, work, self._table.device, self._time_limit, self._time_limit)
        except AbandonedError:
            raise
        except WorkbenchError as error:
            if isinstance(error, ExecutorError) and attempts > 1:
                return self._measured(work, attempts - 1)
            return failure("fault", error)

    def _wait(self, most_running: int) -> None:
        while True:
            self._take_in()
            require_wanted()
            if len(self._running) <= most_running:
                return
            wait(self._running, POLL_SECONDS, FIRST_COMPLETED)

    def _take_in(self) -> None:
        for future in [future for future in self._running if future.done()]:
            number = self._running.pop(future)
            if not future.cancelled():
                self._add(number, future.result())

    def _add(self, number: int, row: SweepRow) -> None:
        self._table.finished[number] = row
        self._announce(row)

    def close(self) -> None:
        """Give up what is under way, and take in what finished meanwhile."""
        self._closed.set()
        self._pool.shutdown(cancel_futures=True)
        stop_builders()
        while self._running:
            # Ctrl-C reaches a process pool's jobs too, and comes back as their result.
            with suppress(AbandonedError, KeyboardInterrupt):
                self._take_in()


def _status_of(error: Exception) -> Status:
    if isinstance(error, TimeLimitError):
        return "timeout"
    return "fault" if isinstance(error, KernelFault | RuntimeError) else "refused"


def _with_outcome(row: SweepRow, outcome: Outcome) -> SweepRow:
    return replace(
        row, status=outcome.status, reason=outcome.message, median_us=outcome.median_us, spread=outcome.spread
    )
