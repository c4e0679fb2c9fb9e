"""A sweep of one or two factors."""

from __future__ import annotations

from workbench.rules.knobs import Knobs
from workbench_widgets.state import Message, View, WidgetState


class SweepPane:
    def __init__(self, state: WidgetState, knobs: Knobs | None) -> None:
        self._state = state
        self._knobs = knobs
        self._open = False

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "sweeper", "open": bool(is_open)}:
                self._open = is_open

    def view(self) -> View:
        return {"stamp": self._state.stamp} if self._open else {}

    def stop(self) -> None:
        self._open = False
