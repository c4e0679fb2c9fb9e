"""The menu of targets, and whether the one chosen can be timed, here or by the executor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench import Target, WorkbenchError
from workbench.runtime.executors import Executor, ExecutorError, on_executor
from workbench.runtime.runners import why_not_timed
from workbench.search.trials import survey
from workbench.targets.cards import CARDS
from workbench_widgets.desk import Desk, View, attempt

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


class Targets:
    """A target that the user gives takes the place of its entry. The options that it leaves out are the executor's."""

    def __init__(self, desk: Desk, target: str | Target) -> None:
        self._desk = desk
        self._asked: dict[str, str | Target] = {**_MENU, **_CARDS}
        self._labels = {entry: label(Target(text)) for entry, text in _MENU.items()}
        self.choose(target)

    def choose(self, target: str | Target) -> None:
        desk = self._desk
        desk.target, desk.preview = Target(target), None
        card = desk.target.card or ""
        if card in _CARDS and desk.target == Target(_CARDS[card]) and desk.target != Target(self._asked["cuda"]):
            self._entry = card
        else:
            self._entry = _entry_of(desk.target)
            self._asked[self._entry], self._labels[self._entry] = target, label(desk.target)

    def handle(self, message: Mapping[str, Any]) -> None:
        match message:
            case {"do": "target", "kind": str(entry)} if entry in self._asked:
                self._desk.target, self._desk.preview, self._entry = Target(self._asked[entry]), None, entry

    def follow(self) -> None:
        """An executor may be slow to answer, and until it does it is taken to have the device."""
        desk, asked, executor = self._desk, self._asked[self._entry], self._desk.executor
        if executor is None:
            desk.untimed = desk.memo("untimed", desk.target, lambda: attempt(lambda: _why_untimed(desk.target)))
            return
        found = desk.background.get("executor", "survey", asked, lambda: _surveyed(executor, asked))
        desk.untimed = found if isinstance(found, str) else ""
        if isinstance(found, Target):
            desk.target = found
            if self._entry in self._labels:
                self._labels[self._entry] = label(found)

    def view(self) -> View:
        untimed = self._desk.untimed
        return {
            "targets": list(self._labels.items()),
            "cards": [(name, f"cuda · {name}") for name in _CARDS],
            "target": self._entry,
            "can_measure": not untimed,
            "untimed": untimed,
        }


def _entry_of(target: Target) -> str:
    return target.rule_kind if target.kind == "cpu" and target.rule_kind in _FEATURES else target.kind


def _why_untimed(target: Target) -> str:
    if not (excuse := why_not_timed(target)):
        return ""
    return (
        f"{excuse[0].upper()}{excuse[1:]}{' here' * excuse.startswith('no ')}: checked by emulation, and never timed."
    )


def _surveyed(executor: Executor, target: str | Target) -> Target | str | None:
    """The target as the executor's machine has it, or why that cannot time it."""
    try:
        return on_executor(executor, survey, target)[0]
    except ExecutorError:  # the next check or measurement says so, and can be tried again
        return None
    except WorkbenchError:
        return "The executor lacks this device: checked by emulation, and never timed."


def label(target: Target) -> str:
    if target.kind == "cuda":
        return f"cuda · {target.gpu.card}"
    if target.kind == "cpu":
        return f"cpu · {_FEATURES.get(_entry_of(target)) or f'{target.cores} core' + 's' * (target.cores != 1)}"
    return {"hexagon": "hexagon · HVX", "c": "c · plain C99"}.get(target.kind, target.kind)
