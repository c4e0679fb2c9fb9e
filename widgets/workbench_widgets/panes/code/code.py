"""The code pane. Only the tab that is open is worked out and sent."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from functools import partial

from workbench.runtime import worker
from workbench_widgets.background import Lane
from workbench_widgets.panes.code.machine_code import machine_tab
from workbench_widgets.panes.code.passes import passes_tab
from workbench_widgets.panes.code.texts import loops_tab, python_tab, report_tab, source_tab
from workbench_widgets.state import Message, View, WidgetState

_TEXT_TABS = ("source", "loops", "python", "passes")
_MACHINE_TABS = ("ptx", "sass")
_SLOW_TABS: Lane = "pictures"  # that tab is closed while these are open, and nothing in its lane waits for a check
_GRACE_SECONDS = 1.5  # stopping a compile costs a new process, so one that may be about to end is given time to


class CodePane:
    """Each of its views is None until it is ready.

    The open tab is filled at every step, unasked. Another view of the same widget asks for its own tab each time.
    """

    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._open = "source"
        self._pass: str | None = None

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "code_tab", "tab": str(tab)}:
                self._open = tab
            case {"do": "pass", "name": str(name)}:
                self._pass = name

    def code(self) -> View | None:
        tabs = {name: self._text_tab(name) for name in _TEXT_TABS if self._is_wanted(name)}
        if self._open in tabs and not tabs[self._open]:
            return None
        return {"stamp": self._state.stamp, "open": self._open, "tabs": [tab for tab in tabs.values() if tab]}

    def listing(self) -> View | None:
        tabs = [self._machine_tab(name) for name in _MACHINE_TABS if self._is_wanted(name)]
        ready = [tab for tab in tabs if tab]
        return {"stamp": self._state.stamp, "tabs": ready} if ready else None

    def report(self) -> View | None:
        state = self._state
        if not self._is_wanted("report"):
            return None
        shown = state.shown, state.target
        tab = self._slowly("report", shown, partial(report_tab, state, *shown))
        return {"stamp": state.stamp, **tab} if tab else None

    def _is_wanted(self, tab: str) -> bool:
        return tab == self._open or self._state.wants(tab)

    def _text_tab(self, name: str) -> View | None:
        state = self._state
        step, target = state.shown, state.target
        match name:
            case "source":
                return state.background.get("quick", "code", (step, target), partial(source_tab, state, step, target))
            case "loops":
                return state.background.get("quick", name, step, partial(loops_tab, step))
            case "python":
                return state.background.get("quick", name, step, partial(python_tab, state, step))
        return self._slowly(name, (step, target, self._pass), partial(passes_tab, step, target, self._pass))

    def _machine_tab(self, name: str) -> View | None:
        state = self._state
        if state.target.kind != "cuda":
            return None
        shown = state.shown, state.target
        return self._slowly(name, shown, partial(machine_tab, state, *shown, name))

    def _slowly(self, name: str, key: Hashable, compute: Callable[[], View]) -> View | None:
        """A compile for a step that the user has left is stopped."""
        background = self._state.background

        def while_wanted() -> View | None:
            deadline = time.monotonic() + _GRACE_SECONDS
            token = worker.abandoned.set(lambda: time.monotonic() > deadline and not background.wants(name, key))
            try:
                return compute()
            except worker.AbandonedError:
                return None
            finally:
                worker.abandoned.reset(token)

        return background.get(_SLOW_TABS, name, key, while_wanted)
