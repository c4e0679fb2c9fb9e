"""What the tuner's pane and the sweep's have in common."""

from __future__ import annotations

import threading

from workbench.search.results import By
from workbench_widgets.state import WidgetState

_REDRAW_SECONDS = 0.3


def ways(state: WidgetState) -> list[By]:
    """Where latencies can come from, the surer first."""
    found: list[By] = [] if state.untimed else ["measurement"]
    if state.target.kind == "cuda":
        found.append("estimate")
    return found


def chosen_way(state: WidgetState, wish: str) -> By | None:
    """The one that the user has chosen, if the target allows it, and otherwise the surest."""
    allowed = ways(state)
    return next((by for by in allowed if by == wish), allowed[0] if allowed else None)


class Redraws:
    """Results may come faster than the page can use them, so those that come close together share a redraw."""

    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._is_due = False

    def ask(self) -> None:
        if self._is_due:
            return
        self._is_due = True
        timer = threading.Timer(_REDRAW_SECONDS, self._redraw)
        timer.daemon = True
        timer.start()

    def _redraw(self) -> None:
        self._is_due = False
        self._state.changed()
