"""A picture after the widget, which is what a saved notebook shows when there is no kernel.

JupyterLab ignores a fallback in a widget's own output, so it is a second output. The styles hide it while the
widget lives.
"""

from __future__ import annotations

import threading
from base64 import b64encode
from typing import Any

from IPython.display import display

from workbench_widgets.drawing import png

_SETTLE_SECONDS = 1.0  # a burst of edits costs one picture


class Snapshot:
    def __init__(self) -> None:
        self._dot = ""
        self._outputs: list[Any] = []
        self._timer: threading.Timer | None = None

    def display(self) -> None:
        if output := display(self._bundle(), raw=True, display_id=True):  # type: ignore[no-untyped-call]
            self._outputs.append(output)

    def update(self, dot: str) -> None:
        changed, self._dot = dot != self._dot, dot
        if changed and self._outputs:
            if self._timer:
                self._timer.cancel()
            self._timer = threading.Timer(_SETTLE_SECONDS, self._refresh)
            self._timer.daemon = True
            self._timer.start()

    def _refresh(self) -> None:
        bundle = self._bundle()
        for output in self._outputs:
            output.update(bundle, raw=True)

    def _bundle(self) -> dict[str, str]:
        return {"image/png": b64encode(png(self._dot)).decode(), "text/plain": "<the workbench's loop nest>"}
