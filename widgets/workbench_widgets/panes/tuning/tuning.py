"""Runs the tuner on a thread, shows its trials as they come, and opens any of them as a branch."""

from __future__ import annotations

import threading
from functools import partial

from workbench import Program, Schedule, Target, WorkbenchError, tune
from workbench.ir.nodes import TAGS, Node, loops_of
from workbench.rules.knobs import Knobs
from workbench.runtime import turns
from workbench.runtime.runners import timing_device
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench.search import Trial, Tuning
from workbench.search.records import Records
from workbench.search.results import By, Place, carried_over
from workbench.search.tuner import recorded_trials
from workbench_widgets.background import explained
from workbench_widgets.common.formatting import format_configuration
from workbench_widgets.panes.tuning.runs import Run, Scope, job_view, run_view
from workbench_widgets.searches import Redraws, chosen_way, ways
from workbench_widgets.state import Message, Offer, View, WidgetState

MOST_TRIALS = 100_000
_FIRST_TRIALS = 64
_MODES = {
    "knobs": "Search the knobs",
    "finish": "Finish this schedule",
    "retune": "Re-tune this schedule's factors",
    "program": "Start from the unscheduled program",
}
_LAST = "last"  # a mode for the last search, where none of the others is that search at the current step
_SWEEP_IS_RUNNING = "A search cannot start during a sweep."
_RETUNE = {"finish": False, "retune": True}


class TuningPane:
    """One run at a time. Its trials stay on show until the next one starts, which may go on from them."""

    def __init__(self, state: WidgetState, knobs: Knobs | None, records: Records | bool | None) -> None:
        self._state = state
        self._knobs = knobs
        self._records = records
        self._run: Run | None = None
        self._runs = 0
        self._open = False
        self._chosen_mode = ""
        self._has_chosen_since_run = False
        self._chosen_by = ""
        self._trials = _FIRST_TRIALS
        self._problem = ""
        self._redraws = Redraws(state)

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "tuner", "open": bool(opened)}:
                self._open = opened
            case {"do": "tuning_options"}:
                self._choose(message)
            case {"do": "tune"} if not self._state.tuning:
                self._open = True
                self._choose(message)
                self._ask(message)
            case {"do": "stop"}:
                self.stop()
            case {"do": "trial", "run": self._runs, "number": int(number)} if self._run:
                self._open_trial(self._run, number)

    def stop(self) -> None:
        """End the search, with its compiles and its trials, wherever they run. It returns at once."""
        if self._run and self._run.running:
            self._run.stop.set()

    def view(self) -> View:
        state = self._state
        run = self._run
        if run and run.asked_target == state.asked_target:  # an executor may have answered since it began
            run.target = state.target
        if self._problem == _SWEEP_IS_RUNNING and not state.sweeping:
            self._problem = ""
        job = {"job": job_view(run)} if run and run.running else {}
        if not self._open:
            return job
        return {
            **job,
            "modes": [(mode, self._label(mode)) for mode in self._scopes()],
            "mode": self._mode(),
            "trials": self._trials,
            "ways": [(by, f"by {by}") for by in ways(state)],
            "by": self._by(),
            "resume": None if job else self._resume_view(),
            "untimed": "" if self._by() else state.untimed,
            "problem": self._problem,
            "run": self._run_view(run) if run else None,
        }

    def _run_view(self, run: Run) -> View:
        key = run, len(run.trials), run.running, run.stop.is_set(), run.ticket.obstacle
        return self._state.memo("run", key, lambda: {"id": self._runs, **run_view(run)})

    def _resume_view(self) -> View | None:
        """What a start with the present choices would go on from, if more than `above` trials are asked for."""
        last = self._resumable()
        in_hand = len(last.trials) if last else 0
        recorded = self._recorded()
        if recorded:  # these are always taken up
            return {"trials": max(recorded, in_hand), "above": 0, "from_records": True}
        return {"trials": in_hand, "above": _resumes_above(last), "from_records": False} if last else None

    def _resumable(self) -> Run | None:
        """The last run, if the present choices name the same search and it has something to go on from."""
        run = self._run
        if run is None or all(trial.status == "refused" for trial in run.trials):
            return None
        chosen = self._scopes()[self._mode()], self._state.asked_target, self._by()
        return run if chosen == (run.scope, run.asked_target, run.by) else None

    def _recorded(self) -> int:
        """How many trials of the chosen search the user's records hold."""
        state = self._state
        records = self._records
        if not isinstance(records, Records) or self._by() != "measurement" or not records.path.exists():
            return 0
        scope = self._scopes()[self._mode()]
        target = state.target

        def count() -> int:
            device = timing_device(target) if state.executor is None else None
            return recorded_trials(self._start_of(scope), target, _RETUNE.get(scope.mode), records, device)

        return state.background.get("stored", "recorded trials", (scope, target, self._runs), count) or 0

    def _scopes(self) -> dict[str, Scope]:
        """What each mode would search, the likeliest first."""
        state = self._state
        starts = {"knobs": None, "finish": state.step, "retune": state.step, "program": state.original}
        scopes = {mode: Scope(mode, starts[mode]) for mode in self._modes()}
        if self._run and self._run.scope not in scopes.values():
            scopes[_LAST] = self._run.scope
        return scopes

    def _label(self, mode: str) -> str:
        return f"Last search: {self._run.subject}" if mode == _LAST and self._run else _MODES[mode]

    def _modes(self) -> list[str]:
        step = self._state.step
        modes = ["knobs"] if self._knobs else []
        if not step.parent:
            return [*modes, "program"]
        from_here = ["retune", "finish"] if _looks_finished(step) else ["finish", "retune"]
        # A schedule that was bound for a GPU is a poor start on a CPU.
        is_bound = any(loop.kind in TAGS for loop in loops_of(step.program.body))
        if is_bound and not self._state.target.is_gpu:
            return [*modes, "program", *from_here]
        return [*modes, *from_here, "program"]

    def _mode(self) -> str:
        scopes = self._scopes()
        run = self._run
        # Looking at the trials of a search that is unfinished does not mean leaving it.
        is_left = run is None or self._has_chosen_since_run or self._state.step not in run.steps
        if run and (run.running or (run.was_cut_short and not is_left)):
            return next(mode for mode, scope in scopes.items() if scope == run.scope)
        return self._chosen_mode if self._chosen_mode in scopes else next(iter(scopes))

    def _by(self) -> By | None:
        return chosen_way(self._state, self._chosen_by)

    def _choose(self, message: Message) -> None:
        if "mode" in message:
            self._chosen_mode = message["mode"]
            self._has_chosen_since_run = True
        self._chosen_by = message.get("by", self._chosen_by)

    def _ask(self, message: Message) -> None:
        self._problem = ""
        if self._state.sweeping:  # each would disturb the other's timings
            self._problem = _SWEEP_IS_RUNNING
            return
        typed = str(message.get("trials", self._trials)).strip()
        if not (typed.isdecimal() and len(typed) < 10 and 0 < int(typed) <= MOST_TRIALS):
            self._problem = f"The number of trials is a whole number from 1 to {MOST_TRIALS:,}, not {typed!r:.40}."
            return
        self._trials = int(typed)
        last = self._resumable()
        resumes = last and not message.get("anew") and self._trials > _resumes_above(last)
        by = self._by()
        if by:
            self._start(self._scopes()[self._mode()], by, last if resumes else None)

    def _start_of(self, scope: Scope) -> Program | Schedule | Knobs:
        if isinstance(scope.start, Step):
            return self._state.at(scope.start)
        start = self._knobs if scope.start is None else scope.start
        assert start is not None
        return start

    def _subject_of(self, scope: Scope) -> str:
        if not isinstance(scope.start, Step):
            return "the knobs" if scope.mode == "knobs" else "the whole program"
        part = "rest" if scope.mode == "finish" else "factors"
        return f"the {part} of step {self._state.history.number(scope.start)}"

    def _start(self, scope: Scope, by: By, resumed: Run | None) -> None:
        state = self._state
        what = self._start_of(scope)
        earlier = resumed.so_far() if resumed else None
        self._run = Run(
            scope,
            self._subject_of(scope),
            state.asked_target,
            state.target,
            by,
            wanted=min(self._trials, _configurations(what)) if isinstance(what, Knobs) else self._trials,
            ticket=turns.Ticket("search", state, state.changed),
            steps={state.step, *resumed.steps} if resumed else {state.step},
            trials=carried_over(earlier) if earlier else [],
        )
        self._runs += 1
        self._has_chosen_since_run = False
        if self._chosen_mode == _LAST:
            self._chosen_mode = scope.mode
        state.tuning = True
        state.tuner_has_device = by == "measurement"
        work = partial(self._work, self._run, what, earlier)
        threading.Thread(target=work, name="workbench tuner", daemon=True).start()

    def _work(self, run: Run, what: Program | Schedule | Knobs, earlier: Tuning | None) -> None:
        state = self._state
        measures = run.by == "measurement"
        executor = state.executor if measures else None
        turns.ticket.set(run.ticket)
        try:
            run.outcome = tune(
                what,
                run.target if executor is None else run.asked_target,
                by=run.by,
                trials=run.wanted,
                seed=self._runs - 1,
                records=self._records if measures else None,
                executor=executor,
                retune=_RETUNE.get(run.scope.mode),
                resume=earlier,
                on_trial=partial(self._arrived, run),
                stop=run.stop,
                progress=False,
            )
        except Exception as error:  # nobody is there to catch it
            run.error = explained(error)
        with state.lock:
            run.running = False
            state.tuning = state.tuner_has_device = False
            state.changed()

    def _arrived(self, run: Run, trial: Trial) -> None:
        if trial.number < len(run.trials):  # one that was resumed, and has stayed on show
            return
        run.trials.append(trial)
        self._redraws.ask()

    def _open_trial(self, run: Run, number: int) -> None:
        state = self._state
        self._problem = ""
        tuning = run.so_far()
        trial = next((trial for trial in tuning.trials if trial.number == number), None)
        if trial is None:
            return
        if run.scope.mode == "knobs":
            title = f"Trial {number}: {format_configuration(trial.config)}"
        else:
            title = f"Trial {number} of {run.subject}"
        try:
            state.accept(Offer(title, trial.schedule.step, foreign=True))
        except WorkbenchError as error:
            self._problem = f"Trial {number} has no schedule to open. {error}"
            return
        run.steps.add(state.step)
        for place in tuning.ranking:
            if place.trial is trial and trial.median_us:
                self._file_latency(place, run.target)

    def _file_latency(self, place: Place, target: Target) -> None:
        """The history gets the time that counts. An overruled one would stand there as better than the winner's."""
        history = self._state.history
        step = self._state.step
        trial = place.trial
        known = history.result(step, target, Latency)
        if known and known.median_us != trial.median_us:  # it was not filed from this trial
            return
        if not place.overruled:
            history.record(step, target, Latency(place.us, trial.spread or 0.0, 0.0, trial.device))


def _resumes_above(run: Run) -> int:
    """A run that has finished can only go on to more trials."""
    return 0 if run.was_cut_short else len(run.trials)


def _configurations(knobs: Knobs) -> int:
    """How many there are to try. The default need not be among the values."""
    default_is_listed = all(knobs.default[name] in values for name, values in knobs.values.items())
    return knobs.size if default_is_listed else knobs.size + 1


def _looks_finished(step: Step) -> bool:
    """It has no open choices, and has already said how the loops of each nest run."""
    if step.draws:
        return False
    return not any(_is_all_serial(nest) for nest in step.program.body)


def _is_all_serial(nest: Node) -> bool:
    return all(loop.kind == "serial" for loop in loops_of((nest,)))
