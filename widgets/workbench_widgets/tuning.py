"""Runs the tuner on a thread, shows its trials as they come, and opens any of them as a branch."""

from __future__ import annotations

import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from workbench import Program, Schedule, Target, WorkbenchError
from workbench.ir.program import TAGS, loops_of
from workbench.runtime.results import format_time
from workbench.schedule.history import Latency
from workbench.search.knobs import Knobs
from workbench.search.records import Records
from workbench_widgets.background import explained
from workbench_widgets.desk import Desk, Offer, View
from workbench_widgets.dials import title_of
from workbench_widgets.status import hardware

if TYPE_CHECKING:
    from workbench.search import Trial, Tuning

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
    stop: threading.Event = field(default_factory=threading.Event)
    trials: list[Trial] = field(default_factory=list)
    outcome: Tuning | None = None
    running: bool = True
    error: str = ""


class Tuner:
    """One run at a time. Its trials stay on show until the next one starts."""

    def __init__(self, desk: Desk, knobs: Knobs | None, records: Records | bool | None) -> None:
        self._desk, self._knobs, self._records = desk, knobs, records
        self._run: _Run | None = None
        self._runs = 0
        self._open = False
        self._chosen_mode, self._trials = "", _FIRST_TRIALS
        self._problem = ""
        self._redraw: threading.Timer | None = None

    def handle(self, message: Mapping[str, Any]) -> None:
        match message:
            case {"do": "tuner", "open": bool(opened)}:
                self._open = opened
            case {"do": "tune"} if not self._desk.tuning:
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
        if not (self._open or self._desk.tuning):
            return {}
        run = self._run
        return {
            "modes": [(mode, _MODES[mode]) for mode in self._modes()],
            "mode": self._mode(),
            "trials": self._trials,
            "untimed": self._desk.untimed,
            "problem": self._problem,
            "run": run
            and self._desk.memo(
                "run",
                (run, len(run.trials), run.running, run.stop.is_set()),
                lambda: {"id": self._runs, **_described(run, list(run.trials))},
            ),
        }

    def _modes(self) -> list[str]:
        """The likeliest first."""
        desk = self._desk
        if not desk.step.parent:
            return ["knobs"] * bool(self._knobs) + ["program"]
        # A schedule that was bound for a GPU is a poor start on a CPU.
        bound = any(loop.kind in TAGS for loop in loops_of(desk.step.program.body))
        own = ["retune", "finish"] if _looks_finished(desk) else ["finish", "retune"]
        ordered = ["program", *own] if bound and not desk.target.is_gpu else [*own, "program"]
        return ["knobs"] * bool(self._knobs) + ordered

    def _mode(self) -> str:
        return self._chosen_mode if self._chosen_mode in self._modes() else self._modes()[0]

    def _ask(self, message: Mapping[str, Any]) -> None:
        desk, typed = self._desk, str(message.get("trials", self._trials)).strip()
        self._chosen_mode, self._problem = message.get("mode", self._chosen_mode), ""
        if not (typed.isdecimal() and len(typed) < 10 and 0 < int(typed) <= MOST_TRIALS):
            self._problem = f"The number of trials is a whole number from 1 to {MOST_TRIALS:,}, not {typed!r:.40}."
            return
        self._trials = int(typed)
        if desk.untimed:
            return
        mode, here = self._mode(), f"step {desk.history.number(desk.step)}"
        what, subject = {
            "knobs": (self._knobs, "the knobs"),
            "finish": (desk.at(desk.step), f"the rest of {here}"),
            "retune": (desk.at(desk.step), f"the factors of {here}"),
            "program": (desk.original, "the whole program"),
        }[mode]
        wanted = min(self._trials, _configurations(what)) if isinstance(what, Knobs) else self._trials
        self._run, desk.tuning = _Run(subject, desk.target, wanted, mode == "knobs"), True
        self._runs += 1
        retune = {"finish": False, "retune": True}.get(mode)
        threading.Thread(target=self._work, args=(self._run, what, retune), name="workbench tuner", daemon=True).start()

    def _work(self, run: _Run, what: Program | Schedule | Knobs, retune: bool | None) -> None:
        from workbench.search import tune

        try:
            run.outcome = tune(
                what,
                run.target,
                trials=run.wanted,
                seed=self._runs - 1,
                records=self._records,
                executor=self._desk.executor,
                retune=retune,
                on_trial=lambda trial: self._arrived(run, trial),
                stop=run.stop,
                progress=False,
            )
        except Exception as error:  # nobody is there to catch it
            run.error = explained(error)
        with self._desk.lock:
            run.running = self._desk.tuning = False
            self._desk.changed()

    def _arrived(self, run: _Run, trial: Trial) -> None:
        def redraw() -> None:
            self._redraw = None
            self._desk.changed()

        run.trials.append(trial)
        if not self._redraw:
            timer = self._redraw = threading.Timer(_REDRAW_SECONDS, redraw)
            timer.daemon = True
            timer.start()

    def _open_trial(self, run: _Run, number: int) -> None:
        desk, self._problem = self._desk, ""
        for trial in [trial for trial in run.trials if trial.number == number]:
            title = f"Trial {number}: {title_of(trial.config)}" if run.of_knobs else f"Trial {number} of {run.subject}"
            try:
                desk.accept(Offer(title, trial.schedule.step, foreign=True))
            except WorkbenchError as error:
                self._problem = f"Trial {number} has no schedule to open. {error}"
                return
            if trial.median_us and not desk.history.result(desk.step, run.target, Latency):
                desk.history.record(
                    desk.step, run.target, Latency(trial.median_us, trial.spread or 0.0, 0.0, trial.device)
                )


def _configurations(knobs: Knobs) -> int:
    """The default need not be among the values."""
    return knobs.size + any(knobs.default[name] not in values for name, values in knobs.values.items())


def _looks_finished(desk: Desk) -> bool:
    """It has no open choices, and has already said how its loops run."""
    return not desk.step.draws and all(
        any(loop.kind != "serial" for loop in loops_of((nest,))) for nest in desk.step.program.body
    )


def _described(run: _Run, trials: list[Trial]) -> View:
    timed = [trial for trial in trials if trial.ok]
    # Times from two devices do not belong on one axis.
    device = hardware(timed[-1].device) if timed else ""
    times = {trial.number: trial.median_us for trial in timed if trial.median_us and hardware(trial.device) == device}
    ranked = sorted((trial for trial in timed if trial.number in times), key=lambda trial: times[trial.number])
    failed = [trial for trial in trials if not trial.ok]
    return {
        "subject": run.subject,
        "state": "stopping" if run.running and run.stop.is_set() else "running" if run.running else "over",
        "stopped": run.stop.is_set(),
        "error": run.error,
        "wanted": run.wanted,
        "done": len(trials),
        "resumed": sum(trial.resumed for trial in trials),
        "device": device,
        "points": sorted(times.items()),
        "failures": [trial.number for trial in failed],
        "best": _best(run, trials[0], ranked[0]) if ranked else None,
        "rows": [
            _row(trial, {} if run.of_knobs else trials[0].config) for trial in [*ranked[:_LISTED], *failed[-_LISTED:]]
        ],
    }


def _best(run: _Run, first: Trial, fastest: Trial) -> View:
    """At the end the tuner times its finalists again, and those times decide."""
    best = (run.outcome and run.outcome.best_trial) or fastest
    again = run.outcome.finalists if run.outcome else {}
    time, start = (again.get(trial, trial.median_us) or 0.0 for trial in (best, first))
    comparable = start and best is not first and hardware(first.device) == hardware(best.device)
    gain = f"{start / time:.3g}×" if comparable else ""
    return {"number": best.number, "time": format_time(time), "gain": gain, "again": best in again}


def _row(trial: Trial, usual: Mapping[str, object]) -> View:
    """Of the rules' many choices, it lists those that are not the `usual` ones."""
    own = {name: value for name, value in trial.config.items() if name not in usual or usual[name] != value}
    return {
        "number": trial.number,
        "ok": trial.ok,
        "result": format_time(trial.median_us) if trial.median_us else trial.status,
        "detail": f"{trial.message or title_of(own or trial.config):.300}",
    }
