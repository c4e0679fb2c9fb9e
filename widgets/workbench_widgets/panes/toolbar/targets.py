"""The menu of targets, and whether the one chosen can be timed, here or by the executor."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from workbench import Target, WorkbenchError
from workbench.runtime import turns, worker
from workbench.runtime.executors import Executor, ExecutorError, on_executor
from workbench.runtime.runners import why_not_timed
from workbench.search.trials import survey
from workbench.targets import devices
from workbench.targets.cards import CARDS
from workbench_widgets.state import View, WidgetState

_MENU = {
    "cuda": "cuda",
    "cpu": "cpu",
    "avx512": "cpu -mcpu=skylake-avx512",
    "vnni": "cpu -mcpu=cascadelake",
    "opencl": "opencl",
    "hexagon": "hexagon",
    "c": "c",
}
_CARDS = {card.name: f"cuda -card={card.name}" for card in sorted(CARDS, key=lambda card: card.capability)}
_FEATURES = {"avx512": "AVX-512", "vnni": "AVX-512 VNNI"}
_ENDLESS_WAITS = {
    turns.Outside.NO_WORKER: "one joins",
    turns.Outside.NO_SCHEDULER: "it does",
}


class _Survey(NamedTuple):
    """The executor's answer: the target as its machine has it, or that it lacks the device, or why it gave none."""

    target: Target | None = None
    lacks_device: bool = False
    error: str = ""


class TargetMenu:
    """A target that the user gives takes the place of its entry. The options that it leaves out are the executor's."""

    def __init__(self, state: WidgetState, target: str | Target) -> None:
        self._state = state
        self._targets: dict[str, str | Target] = {**_MENU, **_CARDS}  # by entry, as they were asked for
        self._labels = {entry: label(Target(text)) for entry, text in _MENU.items()}
        self._ticket = turns.Ticket("question to the executor", state, state.changed)
        self._survey_error = ""
        self._tries = 0
        self.choose(target)

    def choose(self, asked: str | Target) -> None:
        target = Target(asked)
        card = target.card or ""
        is_listed_card = card in _CARDS and target == Target(_CARDS[card])
        if is_listed_card and target != Target(self._targets["cuda"]):
            entry = card
        else:
            entry = _entry_of(target)
            self._targets[entry] = asked
            self._labels[entry] = label(target)
        self._select(entry, target)

    def choose_entry(self, entry: str) -> None:
        if entry in self._targets:
            self._select(entry, Target(self._targets[entry]))

    def _select(self, entry: str, target: Target) -> None:
        self._entry = entry
        self._state.target = target
        self._state.asked_target = self._targets[entry]
        self._state.preview = None

    def try_again(self) -> None:
        """Ask the executor once more, if it gave no answer."""
        self._tries += bool(self._survey_error)

    def problem(self) -> str:
        """Why the executor has not said what device it has."""
        obstacle = self._ticket.obstacle
        if isinstance(obstacle, turns.Outside) and obstacle in _ENDLESS_WAITS:
            return f"{obstacle.value}. Checks, measurements and tuning wait until {_ENDLESS_WAITS[obstacle]}."
        return self._survey_error

    def follow(self) -> None:
        """Find out whether the target can be timed. Until an executor answers, it is taken to have the device."""
        state = self._state
        executor = state.executor
        if executor is None:
            state.untimed = state.memo("untimed", state.target, lambda: _why_untimed(state.target))
            return
        question = state.asked_target, self._tries
        found = state.background.get("executor", "survey", question, partial(self._survey, executor, question))
        found = found or _Survey()
        self._survey_error = found.error
        lacks = f"The executor lacks this device: {_in_place_of_timing(state.target)}"
        state.untimed = lacks if found.lacks_device else ""
        if found.target:
            state.target = found.target
            if self._entry in self._labels:
                self._labels[self._entry] = label(found.target)

    def _survey(self, executor: Executor, question: tuple[str | Target, int]) -> _Survey:
        target, _ = question
        # With no worker it would hold its thread for ever, also once the widget is closed.
        abandoned_before = worker.abandoned.set(lambda: not self._state.background.wants("survey", question))
        ticket_before = turns.ticket.set(self._ticket)
        try:
            return _Survey(target=on_executor(executor, survey, target)[0])
        except worker.AbandonedError:
            return _Survey()
        except ExecutorError as error:
            return _Survey(error=str(error))
        except WorkbenchError:
            return _Survey(lacks_device=True)
        finally:
            turns.ticket.reset(ticket_before)
            worker.abandoned.reset(abandoned_before)

    def view(self) -> View:
        untimed = self._state.untimed
        return {
            "targets": list(self._labels.items()),
            "cards": [(name, f"cuda · {name}") for name in _CARDS],
            "target": self._entry,
            "can_measure": not untimed,
            "untimed": untimed,
            "instead": _instead(self._state.target) if untimed else None,
        }


def _why_untimed(target: Target) -> str:
    """A sentence, or nothing if this machine can time the target."""
    try:
        reason = why_not_timed(target)
    except WorkbenchError as error:
        return str(error)
    if not reason:
        return ""
    where = " here" if _lacks_device(target) else ""
    return f"{reason[0].upper()}{reason[1:]}{where}: {_in_place_of_timing(target)}"


def _in_place_of_timing(target: Target) -> str:
    if target.kind == "cuda":
        return "checked by emulation, and its time is estimated."
    return "checked by emulation, and never timed. Only CUDA is estimated."


def _instead(untimed: Target) -> str | None:
    """The entry of the menu that gives a like schedule a time, if the target itself gives none."""
    if untimed.kind == "cuda":
        return None
    return "cuda" if untimed.is_gpu else "cpu"


def _lacks_device(untimed: Target) -> bool:
    """Whether there is no device at all, as against one that is unfit or a driver that fails."""
    if untimed.kind == "cuda":
        return not devices.installed_gpu() and not devices.driver_failure()
    return untimed.kind == "opencl"


def _entry_of(target: Target) -> str:
    return target.rule_kind if target.kind == "cpu" and target.rule_kind in _FEATURES else target.kind


def label(target: Target) -> str:
    if target.kind == "cuda":
        return f"cuda · {target.gpu.card}"
    if target.kind == "cpu":
        cores = "1 core" if target.cores == 1 else f"{target.cores} cores"
        return f"cpu · {_FEATURES.get(_entry_of(target), cores)}"
    return {"hexagon": "hexagon · HVX", "c": "c · plain C99"}.get(target.kind, target.kind)
