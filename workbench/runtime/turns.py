"""Who has the worker or a device, so that a job which waits can say what for.

It is for telling the user, and steers nothing.
"""

from __future__ import annotations

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import Enum

_NOTICE_SECONDS = 0.3  # a shorter wait is not worth a word


class Outside(Enum):
    """What a job may wait for, other than a job of this process."""

    PROCESS = "Another process has the device"
    QUEUE = "The executor's workers are all busy"
    NO_WORKER = "The executor has no worker"
    NO_SCHEDULER = "The executor's scheduler does not answer"


class Ticket:
    """Stands for one `job` of its `owner`, such as a widget's "check", on however many threads that runs.

    `changed` is called, on the thread that waits, when `obstacle` changes.
    """

    def __init__(self, job: str, owner: object = None, changed: Callable[[], object] | None = None) -> None:
        self.job = job
        self.owner = owner
        self.changed = changed
        self._obstacles: dict[Wait, Obstacle] = {}

    @property
    def obstacle(self) -> Obstacle | None:
        """What the job is waiting for, if anything."""
        return next(iter(self._obstacles.copy().values()), None)

    def note(self, wait: Wait, obstacle: Obstacle | None) -> None:
        before = self.obstacle
        if obstacle:
            self._obstacles[wait] = obstacle
        else:
            self._obstacles.pop(wait, None)
        if self.changed and self.obstacle is not before:
            self.changed()


Obstacle = Ticket | Outside

# The tickets of callers that have set none.
MAIN_THREAD = Ticket("job")
OTHER_THREAD = Ticket("job")

ticket: ContextVar[Ticket | None] = ContextVar("ticket", default=None)


def own_ticket() -> Ticket:
    is_main = threading.current_thread() is threading.main_thread()
    return ticket.get() or (MAIN_THREAD if is_main else OTHER_THREAD)


class Holders:
    """The jobs of this process that have one thing, such as the worker."""

    def __init__(self) -> None:
        self._tickets: list[Ticket] = []

    @contextmanager
    def holding(self) -> Iterator[None]:
        mine = own_ticket()
        self._tickets.append(mine)
        try:
            yield
        finally:
            self._tickets.remove(mine)

    def in_the_way(self, otherwise: Outside | None = None) -> Obstacle | None:
        """The job that the caller waits behind. One that waits for a part of itself is getting on."""
        tickets = self._tickets.copy()
        if own_ticket() in tickets:
            return None
        return tickets[0] if tickets else otherwise


class Wait:
    """One wait of the calling thread. A loop that polls tells it each time what is in the way."""

    def __init__(self) -> None:
        self._ticket = own_ticket()
        self._seen: Obstacle | None = None
        self._seen_since = 0.0
        self._told: Obstacle | None = None

    def close(self) -> None:
        self._tell(None)

    def behind(self, obstacle: Obstacle | None) -> None:
        now = time.monotonic()
        if obstacle is not self._seen:
            self._seen = obstacle
            self._seen_since = now
        if now - self._seen_since >= _NOTICE_SECONDS:
            self._tell(obstacle)

    def _tell(self, obstacle: Obstacle | None) -> None:
        if obstacle is self._told:
            return
        self._told = obstacle
        self._ticket.note(self, obstacle)
        # These waits have no end of their own, so a caller that does not listen is told too.
        if not self._ticket.changed and obstacle in (Outside.NO_WORKER, Outside.NO_SCHEDULER):
            logging.getLogger("workbench").warning("%s. The job is waiting, and can be interrupted.", obstacle.value)


if os.name == "posix":
    os.register_at_fork(after_in_child=lambda: ticket.set(None))
