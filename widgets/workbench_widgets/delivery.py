"""Gets every view to the page, also where only the answers to the page's messages arrive, as in Colab.

Each update has a `_pulse`, with its serial number and whether more is to come. While more is, the page asks. Each
message says how far the page has got, and the views that were sent unasked since then are sent again. exchange.js is
the other end.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import anywidget

from workbench_widgets.state import Message, View


class Delivery:
    """`status` gives the rest of the pulse. Callers hold the widget state's lock."""

    def __init__(self, widget: anywidget.AnyWidget, status: Callable[[], View]) -> None:
        self.serial = 0
        self._widget = widget
        self._status = status
        self._last_status: View = {}
        self._changed: set[str] = set()
        self._unconfirmed: dict[str, int] = {}  # the views last sent unasked, and in which update
        self._is_answering = False
        self._question: Message | None = None  # until it has been answered
        widget.observe(self._note, names=[name for name in widget.keys if name != "_pulse"])

    @contextmanager
    def answering(self, message: Message) -> Iterator[list[str]]:
        """Send again what the page has missed, and yield those views' names. It is answered whatever happens inside."""
        has = message.get("has", self.serial)
        missed = [name for name, serial in self._unconfirmed.items() if serial > has]
        if missed:
            self._widget.send_state(missed)
        self._is_answering = True
        self._question = message
        try:
            yield missed
        finally:
            self.flush()
            self._is_answering = False

    @contextmanager
    def update(self) -> Iterator[None]:
        """Send the views that are set inside as one message."""
        with self._widget.hold_sync():
            try:
                yield
            finally:
                self.flush()

    def flush(self) -> None:
        """Send a pulse, if there is anything to tell."""
        status = self._status()
        question = self._question or {}
        if not (question or self._changed or status != self._last_status):
            return
        follows = question.get("has", self.serial)
        self.serial += 1
        for name in self._changed:
            if self._is_answering:
                self._unconfirmed.pop(name, None)
            else:
                self._unconfirmed[name] = self.serial
        self._changed.clear()
        self._question = None
        self._last_status = status
        pulse = {"serial": self.serial, "follows": follows, "answers": question.get("id", ""), **status}
        self._widget.set_trait("_pulse", pulse)

    def _note(self, change: dict[str, Any]) -> None:
        self._changed.add(change["name"])
