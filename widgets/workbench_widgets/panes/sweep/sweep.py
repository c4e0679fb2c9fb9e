"""Runs a sweep on a thread, shows its cells as they come, and opens any of them as a branch."""

from __future__ import annotations

import threading
from dataclasses import replace
from functools import partial
from itertools import groupby

from workbench import History, Schedule, WorkbenchError
from workbench.rules.knobs import Knobs
from workbench.runtime import Check, turns, worker
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench.search.results import By
from workbench.search.sweeps import SweepRow
from workbench.search.sweeps.filling import fill
from workbench.search.sweeps.grid import Grid
from workbench.search.sweeps.listing import actions
from workbench.search.sweeps.running import begun
from workbench_widgets.background import explained
from workbench_widgets.common.formatting import format_configuration
from workbench_widgets.panes.sweep.choices import Choices
from workbench_widgets.panes.sweep.runs import Run, run_view
from workbench_widgets.runner import Runner
from workbench_widgets.searches import Redraws, chosen_way, ways
from workbench_widgets.state import Message, Offer, View, WidgetState

_BUILDERS = max(worker.BUILDERS - 1, 1)  # a core is left for clicks, and a builder for the current step


class SweepPane:
    """One sweep at a time. Its cells stay on show until the next one starts."""

    def __init__(self, state: WidgetState, knobs: Knobs | None, runner: Runner) -> None:
        self._state = state
        self._runner = runner
        self._choices = Choices(state, knobs)
        self._form: View | None = None
        self._chosen_by = ""
        self._open = False
        self._problem = ""
        self._run: Run | None = None
        self._runs = 0
        self._redraws = Redraws(state)

    def handle(self, message: Message) -> None:
        state = self._state
        match message:
            case {"do": "sweeper", "open": bool(is_open)}:
                self._open = is_open
            case {"do": "sweep_axes" | "sweep" as action, "axes": list(axes)} if not state.sweeping:
                self._problem = ""
                self._choices.choose(axes)
                self._chosen_by = message.get("by", self._chosen_by)
                if action == "sweep":
                    self._open = True
                    self._ask()
            case {"do": "stop_sweep"}:
                self.stop()
            case {"do": "sweep_cell", "run": self._runs, "cell": int(number)} if self._run:
                self._open_cell(self._run, number)

    def stop(self) -> None:
        """End the sweep, with its compiles and its kernels, wherever they run. It returns at once."""
        if self._run and self._run.running:
            self._run.stop.set()

    def view(self) -> View:
        state = self._state
        if not self._open:
            return {}
        run = self._run
        current = self._current_cell(run) if run else None
        if not state.sweeping:
            self._form = self._choices.view() or self._form  # the last step's stays until this one's is ready
        return {
            "form": self._form,
            "ways": [(by, f"by {by}") for by in ways(state)],
            "by": self._by(),
            "has_usage": state.target.kind == "cuda",
            "cannot": self._why_not(),
            "resumes": self._would_resume(),
            "problem": self._problem,
            "run": self._run_view(run) if run else None,
            "current": current,
            "other_target": run is not None and run.asked_target != state.asked_target,
        }

    def _run_view(self, run: Run) -> View:
        wrong = self._wrong_cells(run)
        key = run, run.table is None, len(run.rows), run.running, run.stop.is_set(), run.ticket.obstacle, wrong
        return self._state.memo("sweep", key, lambda: {"id": self._runs, **run_view(run, wrong)})

    def _wrong_cells(self, run: Run) -> frozenset[int]:
        if run.table is None:
            return frozenset()
        target = run.table.target
        checks = {number: self._state.history.result(step, target, Check) for step, number in run.cells.items()}
        return frozenset(number for number, check in checks.items() if check is not None and not check.ok)

    def _current_cell(self, run: Run) -> int | None:
        """The cell whose schedule the current step has, however the user came to it."""
        state = self._state
        step = state.step
        if step in run.cells:
            return run.cells[step]
        number = state.memo("swept cell", (run, len(run.rows), step), lambda: self._cell_with_steps_of(run, step))
        if number is not None:
            run.cells[step] = number
        return number

    def _cell_with_steps_of(self, run: Run, step: Step) -> int | None:
        history = self._state.history
        steps = history.at(step).trace.as_python()
        start = step.from_start()[0]
        for number, row in sorted(run.rows.items()):
            # Knobs may make other programs with the same steps.
            if row.recipe and row.recipe.steps == steps and history.start_of(row.recipe.original) is start:
                return number
        return None

    def _by(self) -> By | None:
        return chosen_way(self._state, self._chosen_by)

    def _why_not(self) -> str:
        if self._state.tuning:
            return "A search is running. Stop it, or wait for it to end."
        return "" if self._by() else self._state.untimed

    def _would_resume(self) -> bool:
        run = self._run
        if run is None or run.running or run.is_finished:
            return False
        try:
            return self._choices.is_ready and self._resumes(*self._choices.grid())
        except WorkbenchError:
            return False

    def _resumes(self, grid: Grid, of_knobs: bool) -> bool:
        """Whether these are the configurations of a sweep that was stopped. Opening its cells does not leave it."""
        run = self._run
        state = self._state
        if run is None or run.is_finished or not run.rows:
            return False
        if (run.of_knobs, run.asked_target, run.by) != (of_knobs, state.asked_target, self._by()):
            return False
        is_from_here = of_knobs or state.step is run.step or state.step in run.cells
        is_alike = list(grid.axes) == list(run.grid.axes) and grid.configurations() == run.configurations
        return is_from_here and is_alike

    def _ask(self) -> None:
        by = self._by()
        if by is None or self._why_not():
            return
        try:
            grid, of_knobs = self._choices.grid()
        except WorkbenchError as error:
            self._problem = str(error)
            return
        self._form = self._choices.view() or self._form
        if self._run is None or not self._resumes(grid, of_knobs):
            self._run = self._new_run(grid, of_knobs, by)
            self._runs += 1
        self._start(self._run)

    def _new_run(self, grid: Grid, of_knobs: bool, by: By) -> Run:
        state = self._state
        subject = "the knobs" if of_knobs else f"step {state.history.number(state.step)}"
        ticket = turns.Ticket("sweep", state, state.changed)
        run = Run(grid, of_knobs, subject, state.step, state.asked_target, state.target, by, ticket)
        if not of_knobs and grid.start in run.configurations:
            run.cells[state.step] = run.configurations.index(grid.start)
        return run

    def _start(self, run: Run) -> None:
        run.stop = threading.Event()
        run.running = True
        run.error = ""
        self._state.sweeping = True
        self._state.tuner_has_device = run.by == "measurement"
        threading.Thread(target=self._work, args=(run,), name="workbench sweep", daemon=True).start()

    def _work(self, run: Run) -> None:
        state = self._state
        executor = state.executor if run.by == "measurement" else None
        turns.ticket.set(run.ticket)
        worker.abandoned.set(partial(self._is_abandoned, run))
        try:
            if run.table is None:
                target = run.asked_target if executor else run.target
                run.table = begun(run.grid, target, run.by, executor)
                state.changed()
            grid = replace(run.grid, schedule_of=partial(self._scheduled, run))
            fill(run.table, grid, executor, worker.seconds_allowed(), self._arrived, _BUILDERS)
        except worker.AbandonedError:  # before the executor had answered
            pass
        except Exception as error:  # nobody is there to catch it
            run.error = explained(error)
        with state.lock:
            run.running = False
            state.sweeping = state.tuner_has_device = False
            state.changed()

    def _is_abandoned(self, run: Run) -> bool:
        """The sweep asks this between any two steps that it takes, and so waits while a click is being answered."""
        with self._state.lock:
            return run.stop.is_set() or self._state.closed

    def _scheduled(self, run: Run, /, **config: object) -> Schedule:
        """A sweep by estimate leaves the device to the runner, and starts nothing while that is timing."""
        while self._is_runner_timing_here():
            run.stop.wait(worker.POLL_SECONDS)
            worker.require_wanted()
        return run.grid.schedule_of(**config)

    def _is_runner_timing_here(self) -> bool:
        attempt = self._runner.running
        return attempt is not None and attempt.job.action != "check" and self._state.executor is None

    def _arrived(self, _: SweepRow) -> None:
        self._redraws.ask()

    def _open_cell(self, run: Run, number: int) -> None:
        state = self._state
        row = run.rows.get(number)
        if row is None or row.recipe is None or run.table is None:
            return
        self._problem = ""
        title = format_configuration(row.config)  # the knobs' controls follow it
        try:
            state.accept(Offer(title, row.schedule.step, foreign=True))
        except WorkbenchError as error:
            self._problem = f"{run.label(number)} cannot be opened. {error}"
            return
        run.cells[state.step] = number
        if run.of_knobs:
            state.configuration = row.config
        else:
            _set_moves_apart(state.history, title)
        is_timed = state.history.result(state.step, run.table.target, Latency) is not None
        if row.median_us is not None and not is_timed and number not in self._wrong_cells(run):
            latency = Latency(row.median_us, row.spread or 0.0, 0.0, run.table.device)
            state.history.record(state.step, run.table.target, latency)


def _set_moves_apart(history: History, title: str) -> None:
    """Give each move in the branch that was just opened a row of its own, where its numbers can be changed."""
    group = history.group(history.current)
    if group is None or group.title != title:
        return
    taken = [steps for steps in actions(history.current.from_start()[1:]) if steps[-1] in group.steps]
    for is_move, runs in groupby(taken, lambda steps: bool(steps[-1].move) and steps[0] in group.steps):
        if not is_move:
            history.join([step for steps in runs for step in steps if step in group.steps], title)
            continue
        for steps in runs:
            assert steps[-1].move
            history.join(steps, steps[-1].move.title)
