"""The menu of targets, and whether the one chosen can be timed, here or by the executor."""

from __future__ import annotations

from workbench import Target, WorkbenchError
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


class TargetMenu:
    """A target that the user gives takes the place of its entry. The options that it leaves out are the executor's."""

    def __init__(self, state: WidgetState, target: str | Target) -> None:
        self._state = state
        self._targets: dict[str, str | Target] = {**_MENU, **_CARDS}  # by entry, as they were asked for
        self._labels = {entry: label(Target(text)) for entry, text in _MENU.items()}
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
        self._state.preview = None

    def follow(self) -> None:
        """Find out whether the target can be timed. Until an executor answers, it is taken to have the device."""
        state = self._state
        executor = state.executor
        if executor is None:
            state.untimed = state.memo("untimed", state.target, lambda: _why_untimed(state.target))
            return
        asked = self._targets[self._entry]
        found = state.background.get("executor", "survey", asked, lambda: _surveyed(executor, asked))
        state.untimed = f"{found}: {_in_place_of_timing(state.target)}" if isinstance(found, str) else ""
        if isinstance(found, Target):
            state.target = found
            if self._entry in self._labels:
                self._labels[self._entry] = label(found)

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


def _surveyed(executor: Executor, target: str | Target) -> Target | str | None:
    """The target as the executor's machine has it, or why that cannot time it."""
    try:
        return on_executor(executor, survey, target)[0]
    except ExecutorError:  # the next check or measurement says so, and can be tried again
        return None
    except WorkbenchError:
        return "The executor lacks this device"


def label(target: Target) -> str:
    if target.kind == "cuda":
        return f"cuda · {target.gpu.card}"
    if target.kind == "cpu":
        cores = "1 core" if target.cores == 1 else f"{target.cores} cores"
        return f"cpu · {_FEATURES.get(_entry_of(target), cores)}"
    return {"hexagon": "hexagon · HVX", "c": "c · plain C99"}.get(target.kind, target.kind)
