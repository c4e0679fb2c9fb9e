"""The errors that the workbench raises on purpose."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from difflib import get_close_matches
from functools import partial
from typing import Protocol

_MOST_LISTED = 30


class Counterexample(Protocol):
    """Two runs of blocks that touch one `element`: `source` must stay before `sink`."""

    @property
    def source(self) -> object: ...
    @property
    def sink(self) -> object: ...
    @property
    def element(self) -> object: ...


class WorkbenchError(Exception):
    """Something that was asked for cannot be done; the message says why. The other errors derive from this one."""


class ScheduleError(WorkbenchError):
    """A primitive was refused, and the schedule is as it was.

    Its text is the reason, the counter-example and the hint. The last two are worked out only when they are shown,
    so that a search can try and drop steps cheaply.
    """

    def __init__(
        self,
        reason: str,
        *,
        hint: str | Callable[[], str] = "",
        conflict: Counterexample | None = None,
        where: Iterable[str] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        """Why the step was refused."""
        self.conflict = conflict
        """Where a dependence is the cause, an example of it, with `source`, `sink` and `element`. Otherwise None."""
        self.where = tuple(where)
        """The names of the loops involved."""
        self._hint = hint

    @property
    def hint(self) -> str:
        """What to try instead, or ""."""
        if callable(self._hint):
            self._hint = self._hint()
        return self._hint

    def after(self, lead: str) -> ScheduleError:
        """The same refusal, with `lead` in front of its reason."""
        return ScheduleError(f"{lead} {self.reason}", hint=self._hint, conflict=self.conflict, where=self.where)

    def __reduce__(self) -> tuple[object, ...]:
        return partial(ScheduleError, hint=self.hint, conflict=self.conflict, where=self.where), (self.reason,)

    def __str__(self) -> str:
        parts = [self.reason, str(self.conflict or ""), self.hint]
        return " ".join(part for part in parts if part)


class BuildError(WorkbenchError):
    """The schedule is sound, but the target cannot run it."""

    def __init__(
        self,
        reason: str,
        *,
        advice: str = "",
        cause: str = "",
        amount: int = 0,
        loops: Iterable[str] = (),
        buffers: Iterable[str] = (),
    ) -> None:
        super().__init__(f"{reason} {advice}" if advice else reason)
        self.reason = reason
        """Why it cannot, without the advice."""
        self.cause = cause  # the kind of fault, such as "threads", or "" for a rare one
        self.amount = amount  # where a limit was passed, how much was asked for
        self.loop_names = tuple(loops)  # of those at fault, where they are known
        self.buffer_names = tuple(buffers)


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or lists them."""
    names = list(known)
    if not names:
        return "There are none."
    close = get_close_matches(name[:200], names, n=1)
    if close:
        return f"Did you mean {close[0]!r}?"
    listed = ", ".join(names[:_MOST_LISTED])
    if len(names) > _MOST_LISTED:
        listed += ", ..."
    return f"Choose from {listed}."
