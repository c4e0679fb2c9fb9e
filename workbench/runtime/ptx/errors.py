"""What the interpreter cannot do, and what a kernel must not."""

from __future__ import annotations

from workbench.errors import WorkbenchError


class UnsupportedPtxError(WorkbenchError):
    """The interpreter lacks an instruction or a directive. That says nothing about the kernel."""


class ThreadFault(Exception):
    """A thread did what PTX forbids or leaves undefined. `thread` is its position in the batch."""

    def __init__(self, thread: int, cause: str) -> None:
        super().__init__(cause)
        self.thread = thread
        self.cause = cause
        self.instruction = ""  # known only further up
