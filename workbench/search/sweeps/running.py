"""`sweep`: its arguments, and whether it measures or estimates."""

from __future__ import annotations

import threading
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from numbers import Integral

from workbench.errors import WorkbenchError
from workbench.ir.program import Program
from workbench.rules.knobs import Knobs
from workbench.runtime.executors import Executor, ExecutorError, on_executor
from workbench.runtime.runners import why_not_timed
from workbench.runtime.worker import (
    AbandonedError,
    abandoned,
    seconds_allowed,
)
from workbench.schedule import Schedule
from workbench.search.autoschedule import autoschedule
from workbench.search.results import By
from workbench.search.sweeps.filling import fill
from workbench.search.sweeps.grid import Grid, Over, TooManyError, factor_grid, knob_grid
from workbench.search.sweeps.listing import factors
from workbench.search.sweeps.rows import SweepRow
from workbench.search.sweeps.table import Sweep
from workbench.search.trials import survey
from workbench.targets import Target


def sweep(
    knobs: Knobs | Schedule | Program,
    target: Target | str = "cuda",
    over: Over = None,
    *,
    by: By | None = None,
    executor: Executor | None = None,
    limit: int = 1024,
    on_row: Callable[[SweepRow], object] | None = None,
    stop: threading.Event | None = None,
    progress: bool = True,
    time_limit: float | None = None,
) -> Sweep:
    """Try every configuration of a `Knobs`, or of some of a schedule's factors, and return a table with a row for each.

    `over` chooses the knobs, or the factors of `wb.factors`: a name, a list of names, or a dict from each name to its
    values (None for the usual ones). Without it, all the knobs are swept, or the two sides of a schedule's main tile.
    A program stands for `autoschedule`'s schedule. More than `limit` configurations are refused before any is built.

    Latency is measured if the target can be timed, and otherwise estimated. `by="measurement"` or `by="estimate"`
    decides it. A kernel is checked before it is timed. Whatever is refused, wrong or fails is a row that says so.

    `executor`, `progress` and `time_limit` are as for `wb.tune`. `on_row` is called with each row as it is finished.
    Setting `stop`, or an interrupt, returns the rows that have finished.
    """
    _check_arguments(knobs, by, executor, limit, on_row, stop)
    seconds = seconds_allowed(time_limit)
    grid = _grid_of(knobs, Target(target), over, int(limit))
    token = abandoned.set(stop.is_set if stop else abandoned.get())
    try:
        try:
            table = begun(grid, target, by, executor)
        except AbandonedError:  # before the executor had answered
            return Sweep(Target(target), "measurement", "unknown device", grid.axes, grid.start, stopped=True)
        if table.target != Target(target) and not isinstance(knobs, Knobs):  # rules must work for the executor's device
            grid = _grid_of(knobs, table.target, grid.axes if isinstance(knobs, Schedule) else over, int(limit))
            table = replace(table, axes=grid.axes, start=grid.start)
        _fill_with_progress(table, grid, executor, seconds, on_row, progress)
    finally:
        abandoned.reset(token)
    return table


def _check_arguments(what: object, by: object, executor: object, limit: object, on_row: object, stop: object) -> None:
    if not isinstance(what, Knobs | Schedule | Program):
        hint = " A function of knobs needs their values: wb.Knobs(function, values)." if callable(what) else ""
        raise WorkbenchError(f"wb.sweep needs a Knobs, a Schedule or a program, not {what!r:.80}.{hint}")
    if by is not None and (not isinstance(by, str) or by not in ("measurement", "estimate")):
        raise WorkbenchError(f'by must be "measurement" or "estimate", not {by!r:.80}.')
    if by == "estimate" and executor is not None:
        raise WorkbenchError(
            'by="estimate" runs nothing on a device, so it takes no executor. Leave out one or the other.'
        )
    if not isinstance(limit, Integral) or isinstance(limit, bool) or int(limit) < 1:
        raise WorkbenchError(f"limit must be a whole number from 1 up, not {limit!r:.80}.")
    bad_callback = on_row is not None and not callable(on_row)
    bad_stop = stop is not None and not hasattr(stop, "is_set")
    if bad_callback or bad_stop:
        raise WorkbenchError("on_row must be a function of a row, and stop a threading.Event.")


def _grid_of(what: Knobs | Schedule | Program, target: Target, over: Over, limit: int) -> Grid:
    try:
        if isinstance(what, Knobs):
            return knob_grid(what, over, limit)
        sch = autoschedule(what, target) if isinstance(what, Program) else what
        return factor_grid(sch, factors(sch), target, over, limit)
    except TooManyError as error:
        raise WorkbenchError(f"{error} Choose fewer with over=, raise limit=, or search them with wb.tune.") from None


def begun(grid: Grid, target: Target | str, by: By | None, executor: Executor | None) -> Sweep:
    """A table with no rows yet, on the device that will time them or for the target's card."""
    asked = Target(target)
    can_estimate = asked.kind == "cuda"
    if by != "estimate":
        found = _device(target, executor)
        if not isinstance(found, str):
            surveyed, device = found
            return Sweep(surveyed, "measurement", device, grid.axes, grid.start)
        if by == "measurement" or not can_estimate:
            instead = "Leave out by= to estimate it" if can_estimate else "Sweep for 'cpu' or 'cuda'"
            raise WorkbenchError(
                f"Cannot measure a sweep for '{asked}': {found}. {instead}, or pass an executor that has the device."
            )
    if not can_estimate:
        raise WorkbenchError(f"Latency is estimated only for NVIDIA's GPUs, and the target is '{asked}'.")
    return Sweep(asked, "estimate", asked.gpu.card, grid.axes, grid.start)


def _device(target: Target | str, executor: Executor | None) -> tuple[Target, str] | str:
    """What `survey` gives, or in a few words why the target cannot be timed."""
    if executor is None:
        return why_not_timed(Target(target)) or survey(target)
    try:
        return on_executor(executor, survey, target, True)
    except (ExecutorError, AbandonedError):
        raise
    except WorkbenchError:
        if not hasattr(executor, "submit") or isinstance(executor, type):
            raise
        return "the executor's worker lacks the device"


def _fill_with_progress(
    table: Sweep,
    grid: Grid,
    executor: Executor | None,
    time_limit: float,
    on_row: Callable[[SweepRow], object] | None,
    shown: bool,
) -> None:
    from tqdm.auto import tqdm

    def announce(row: SweepRow) -> None:
        bar.update()
        if on_row:
            on_row(row)

    title = "sweeping by estimate" if table.by == "estimate" else "sweeping"
    with closing(tqdm(total=len(grid.configurations()), desc=title, unit="kernel", disable=not shown)) as bar:
        fill(table, grid, executor, time_limit, announce)
