"""The code pane. Only the tab that is open is worked out and sent."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

from workbench.runtime import worker
from workbench_widgets.panes.code.machine_code import machine_tab
from workbench_widgets.panes.code.passes import passes_tab
from workbench_widgets.panes.code.texts import loops_tab, python_tab, report_tab, source_tab
from workbench_widgets.state import Message, View, WidgetState

_TEXT_TABS = ("source", "loops", "python", "passes")
_MACHINE_TABS = ("ptx", "sass")
_GRACE_SECONDS = 1.5  # stopping a compile costs a new process, so one that may be about to end is given time to


class CodePane:
    """Each of its views is None until it is ready.

    The open tab is filled at every step, unasked. Another view of the same widget asks for its own tab each time.
    """

    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._open = "source"
        self._pass: str | None = None
        self._visit = object()  # a new one each time that another step or target is shown

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "code_tab", "tab": str(tab)}:
                self._open = tab
            case {"do": "pass", "name": str(name)}:
                self._pass = name

    def code(self) -> View | None:
        self._follow()
        tabs = {name: self._text_tab(name) for name in _TEXT_TABS if self._is_wanted(name)}
        if self._open in tabs and not tabs[self._open]:
            return None
        return {"stamp": self._state.stamp, "open": self._open, "tabs": [tab for tab in tabs.values() if tab]}

    def listing(self) -> View | None:
        self._follow()
        tabs = [self._machine_tab(name) for name in _MACHINE_TABS if self._is_wanted(name)]
        ready = [tab for tab in tabs if tab]
        return {"stamp": self._state.stamp, "tabs": ready} if ready else None

    def report(self) -> View | None:
        state = self._state
        self._follow()
        if not self._is_wanted("report"):
            return None
        tab = self._compiled("report", partial(report_tab, state, state.shown, state.target))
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
        chosen = step, target, self._pass
        return state.background.get("pictures", name, chosen, partial(passes_tab, *chosen))  # that tab is closed

    def _machine_tab(self, name: str) -> View | None:
        state = self._state
        if state.target.kind != "cuda":
            return None
        return self._compiled(name, partial(machine_tab, state, state.shown, state.target, name))

    def _compiled(self, name: str, compute: Callable[[], View]) -> View | None:
        """A compile for a step that the user has left is stopped, so coming back to the step is another job."""
        state = self._state
        visit = self._visit

        def while_shown() -> View | None:
            deadline = time.monotonic() + _GRACE_SECONDS

            def is_abandoned() -> bool:
                return state.closed or (self._visit is not visit and time.monotonic() > deadline)

            token = worker.abandoned.set(is_abandoned)
            try:
                return compute()
            except worker.AbandonedError:
                return None
            finally:
                worker.abandoned.reset(token)

        return state.background.get("compiler", name, visit, while_shown)

    def _follow(self) -> None:
        state = self._state
        self._visit = state.memo("code visit", (state.shown, state.target), object)
