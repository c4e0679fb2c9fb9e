"""A picture after the widget, which is what a saved notebook shows when there is no kernel.

JupyterLab ignores a fallback in a widget's own output, so it is a second output. The styles hide it while the
widget lives. A page that has been reloaded no longer knows the output's display id, so the picture is also sent to
snapshot.js, which finds the output by its metadata.
"""

from __future__ import annotations

import threading
import uuid
from base64 import b64encode
from collections.abc import Callable
from typing import Any

from IPython.display import display

from workbench_widgets.common.drawing import png

_SETTLE_SECONDS = 1.0  # a burst of edits costs one picture


class Snapshot:
    def __init__(self, send: Callable[[dict[str, Any]], None]) -> None:
        self._send = send
        self._metadata = {"workbench_picture": uuid.uuid4().hex}
        self._refreshing = threading.Lock()  # or a slow picture could land after a newer one
        self._dot = ""
        self._outputs: list[Any] = []
        self._timer: threading.Timer | None = None

    def display(self) -> None:
        output = display(self._bundle(), metadata=self._metadata, raw=True, display_id=True)  # type: ignore[no-untyped-call]
        if output:
            self._outputs.append(output)

    def update(self, dot: str) -> None:
        if dot == self._dot:
            return
        self._dot = dot
        if not self._outputs:
            return
        if self._timer:
            self._timer.cancel()
        self._timer = threading.Timer(_SETTLE_SECONDS, self._refresh)
        self._timer.daemon = True
        self._timer.start()

    def _refresh(self) -> None:
        with self._refreshing:
            bundle = self._bundle()
            for output in self._outputs:
                output.update(bundle, metadata=self._metadata, raw=True)
            self._send({"data": bundle, "metadata": self._metadata})

    def _bundle(self) -> dict[str, str]:
        return {"image/png": b64encode(png(self._dot)).decode(), "text/plain": "<the workbench's loop nest>"}
