"""Runs the tuner on a thread, shows its trials as they come, and opens any of them as a branch."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field

from workbench import Program, Schedule, Target, WorkbenchError, tune
from workbench.ir.nodes import TAGS, Node, loops_of
from workbench.report.display import format_time
from workbench.report.estimate.results import format_estimate
from workbench.rules.knobs import Knobs
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench.search import Trial, Tuning
from workbench.search.records import Records
from workbench.search.results import By
from workbench_widgets.background import explained
from workbench_widgets.common.formatting import format_configuration, format_estimated_gain
from workbench_widgets.common.latencies import device_model
from workbench_widgets.state import Message, Offer, View, WidgetState

MOST_TRIALS = 100_000
_FIRST_TRIALS = 64
_LISTED = 100
_REDRAW_SECONDS = 0.3  # trials may come faster than the page can use them
_MODES = {
    "knobs": "Search the knobs",
    "finish": "Finish this schedule",
    "retune": "Re-tune this schedule's factors",
    "program": "Start from the unscheduled program",
}


@dataclass(eq=False)
class _Run:
    subject: str
    target: Target
    wanted: int
    of_knobs: bool
    by: By
    stop: threading.Event = field(default_factory=threading.Event)
    trials: list[Trial] = field(default_factory=list)
    outcome: Tuning | None = None
    running: bool = True
    error: str = ""


class TuningPane:
    """One run at a time. Its trials stay on show until the next one starts."""

    def __init__(self, state: WidgetState, knobs: Knobs | None, records: Records | bool | None) -> None:
        self._state = state
        self._knobs = knobs
        self._records = records
        self._run: _Run | None = None
        self._runs = 0
        self._open = False
        self._chosen_mode = ""
        self._chosen_by = ""
        self._trials = _FIRST_TRIALS
        self._problem = ""
        self._redraw: threading.Timer | None = None

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "tuner", "open": bool(opened)}:
                self._open = opened
            case {"do": "tune"} if not self._state.tuning:
                self._open = True
                self._ask(message)
            case {"do": "stop"}:
                self.stop()
            case {"do": "trial", "run": self._runs, "number": int(number)} if self._run:
                self._open_trial(self._run, number)

    def stop(self) -> None:
        if self._run:
            self._run.stop.set()

    def view(self) -> View:
        if not (self._open or self._state.tuning):
            return {}
        return {
            "modes": [(mode, _MODES[mode]) for mode in self._modes()],
            "mode": self._mode(),
            "trials": self._trials,
            "ways": [(by, f"by {by}") for by in self._ways()],
            "by": self._by(),
            "untimed": "" if self._by() else self._state.untimed,
            "problem": self._problem,
            "run": self._run_view(self._run) if self._run else None,
        }

    def _run_view(self, run: _Run) -> View:
        trials = list(run.trials)  # the tuner's thread goes on adding to them
        key = run, len(trials), run.running, run.stop.is_set()
        return self._state.memo("run", key, lambda: {"id": self._runs, **_described(run, trials)})

    def _modes(self) -> list[str]:
        """The likeliest first."""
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
        modes = self._modes()
        return self._chosen_mode if self._chosen_mode in modes else modes[0]

    def _ways(self) -> list[By]:
        """What trials can be ranked by, the surer first."""
        ways: list[By] = [] if self._state.untimed else ["measurement"]
        if self._state.target.kind == "cuda":
            ways.append("estimate")
        return ways

    def _by(self) -> By | None:
        ways = self._ways()
        for by in ways:
            if by == self._chosen_by:
                return by
        return ways[0] if ways else None

    def _ask(self, message: Message) -> None:
        self._chosen_mode = message.get("mode", self._chosen_mode)
        self._chosen_by = message.get("by", self._chosen_by)
        self._problem = ""
        typed = str(message.get("trials", self._trials)).strip()
        if not (typed.isdecimal() and len(typed) < 10 and 0 < int(typed) <= MOST_TRIALS):
            self._problem = f"The number of trials is a whole number from 1 to {MOST_TRIALS:,}, not {typed!r:.40}."
            return
        self._trials = int(typed)
        by = self._by()
        if by:
            self._start(self._mode(), by)

    def _start(self, mode: str, by: By) -> None:
        state = self._state
        here = f"step {state.history.number(state.step)}"
        what, subject = {
            "knobs": (self._knobs, "the knobs"),
            "finish": (state.at(state.step), f"the rest of {here}"),
            "retune": (state.at(state.step), f"the factors of {here}"),
            "program": (state.original, "the whole program"),
        }[mode]
        wanted = min(self._trials, _configurations(what)) if isinstance(what, Knobs) else self._trials
        retune = {"finish": False, "retune": True}.get(mode)
        self._run = _Run(subject, state.target, wanted, of_knobs=mode == "knobs", by=by)
        self._runs += 1
        state.tuning = True
        state.tuner_has_device = by == "measurement"
        threading.Thread(target=self._work, args=(self._run, what, retune), name="workbench tuner", daemon=True).start()

    def _work(self, run: _Run, what: Program | Schedule | Knobs, retune: bool | None) -> None:
        measures = run.by == "measurement"
        try:
            run.outcome = tune(
                what,
                run.target,
                by=run.by,
                trials=run.wanted,
                seed=self._runs - 1,
                records=self._records if measures else None,
                executor=self._state.executor if measures else None,
                retune=retune,
                on_trial=lambda trial: self._arrived(run, trial),
                stop=run.stop,
                progress=False,
            )
        except Exception as error:  # nobody is there to catch it
            run.error = explained(error)
        with self._state.lock:
            run.running = False
            self._state.tuning = self._state.tuner_has_device = False
            self._state.changed()

    def _arrived(self, run: _Run, trial: Trial) -> None:
        def redraw() -> None:
            self._redraw = None
            self._state.changed()

        run.trials.append(trial)
        if not self._redraw:
            timer = self._redraw = threading.Timer(_REDRAW_SECONDS, redraw)
            timer.daemon = True
            timer.start()

    def _open_trial(self, run: _Run, number: int) -> None:
        state = self._state
        self._problem = ""
        trial = next((trial for trial in run.trials if trial.number == number), None)
        if trial is None:
            return
        if run.of_knobs:
            title = f"Trial {number}: {format_configuration(trial.config)}"
        else:
            title = f"Trial {number} of {run.subject}"
        try:
            state.accept(Offer(title, trial.schedule.step, foreign=True))
        except WorkbenchError as error:
            self._problem = f"Trial {number} has no schedule to open. {error}"
            return
        if trial.median_us and not state.history.result(state.step, run.target, Latency):
            latency = Latency(trial.median_us, trial.spread or 0.0, 0.0, trial.device)
            state.history.record(state.step, run.target, latency)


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


def _described(run: _Run, trials: list[Trial]) -> View:
    timed = [trial for trial in trials if trial.ok]
    failed = [trial for trial in trials if not trial.ok]
    # Times from two devices do not belong on one axis.
    device = device_model(timed[-1].device) if timed else ""
    times = {}
    for trial in timed:
        if trial.us and device_model(trial.device) == device:
            times[trial.number] = trial.us
    ranked = [trial for trial in timed if trial.number in times]
    ranked.sort(key=lambda trial: times[trial.number])
    usual = trials[0].config if trials and not run.of_knobs else {}
    listed = ranked[:_LISTED] + failed[-_LISTED:]
    return {
        "subject": run.subject,
        "state": _progress(run),
        "stopped": run.stop.is_set(),
        "error": run.error,
        "wanted": run.wanted,
        "done": len(trials),
        "resumed": sum(trial.resumed for trial in trials),
        "estimated": run.by == "estimate",
        "device": run.target.gpu.card if run.by == "estimate" else device,
        "points": sorted(times.items()),
        "failures": [trial.number for trial in failed],
        "best": _best(run, trials[0], ranked[0]) if ranked else None,
        "rows": [_row(trial, usual) for trial in listed],
    }


def _progress(run: _Run) -> str:
    if not run.running:
        return "over"
    return "stopping" if run.stop.is_set() else "running"


def _best(run: _Run, first: Trial, fastest: Trial) -> View:
    """At the end the tuner times its finalists again, and those times decide."""
    best = (run.outcome and run.outcome.best_trial) or fastest
    if run.by == "estimate" and best.us:
        gain = format_estimated_gain(first.us / best.us) if first.us and best is not first else ""
        return {"number": best.number, "time": format_estimate(best.us), "gain": gain, "again": False}
    timed_again = run.outcome.finalists if run.outcome else {}
    best_time = timed_again.get(best, best.median_us) or 0.0
    first_time = timed_again.get(first, first.median_us) or 0.0
    gain = ""
    if first_time and best is not first and device_model(first.device) == device_model(best.device):
        gain = f"{first_time / best_time:.3g}×"
    return {"number": best.number, "time": format_time(best_time), "gain": gain, "again": best in timed_again}


def _row(trial: Trial, usual: Mapping[str, object]) -> View:
    """Of the rules' many choices, it lists those that are not the `usual` ones."""
    unusual = {name: value for name, value in trial.config.items() if name not in usual or usual[name] != value}
    detail = trial.message or format_configuration(unusual or trial.config)
    return {
        "number": trial.number,
        "ok": trial.ok,
        "result": _result(trial),
        "detail": f"{detail:.300}",
    }


def _result(trial: Trial) -> str:
    if not trial.us:
        return trial.status
    return format_estimate(trial.us) if trial.estimate else format_time(trial.us)
