"""The source tab's Download: `kernel.export` as a zip, made when the page asks and dropped once the page has it."""

from __future__ import annotations

from base64 import b64encode
from functools import partial
from typing import NamedTuple

from workbench import Target
from workbench.interop.export import default_name, exported_files, why_not_exported, zipped
from workbench.schedule.step import Step
from workbench_widgets.background import explained
from workbench_widgets.state import Message, View, WidgetState


class _Request(NamedTuple):
    """The page knows its answer by `name`."""

    name: str
    step: Step
    target: Target


def archive_name(step: Step, target: Target) -> str | None:
    """None if the target's kernels cannot be exported."""
    return None if why_not_exported(target) else f"{default_name(step.original)}.zip"


class Download:
    def __init__(self, state: WidgetState) -> None:
        self._state = state
        self._request: _Request | None = None

    def handle(self, message: Message) -> None:
        match message:
            case {"do": "export", "request": str(name)}:
                self._request = _Request(name, self._state.shown, self._state.target)
            case {"do": "exported", "request": str(name)} if self._request and self._request.name == name:
                self._request = None
                self._state.background.drop("export")

    def view(self) -> View:
        request = self._request
        if request is None:
            return {}
        return self._state.background.get("export", "export", request, partial(self._answer, request)) or {}

    def _answer(self, request: _Request) -> View:
        kernel = self._state.kernel(request.step, request.target)
        if isinstance(kernel, str):
            return {"request": request.name, "error": kernel}
        name = default_name(request.step.original)
        try:
            data = zipped(name, exported_files(kernel, name))
        except Exception as error:  # the page waits for an answer of either kind
            return {"request": request.name, "error": explained(error)}
        return {"request": request.name, "file": f"{name}.zip", "base64": b64encode(data).decode()}
