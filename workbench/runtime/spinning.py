"""Waiting for the other process without going to sleep, since waking takes longer than a small kernel runs."""

from __future__ import annotations

import select
from time import perf_counter

_SPIN_SECONDS = 100e-6
_MOST_SKIPS = 255


class Spinner:
    """Watches a descriptor for a moment before its reader blocks on it.

    A spin is wasted if the other side is slow, or has no core of its own. So each failure doubles the number of
    waits that go without one.
    """

    def __init__(self, descriptor: int) -> None:
        self._poll = select.poll()
        self._poll.register(descriptor, select.POLLIN)
        self._penalty = 0
        self._skips = 0

    def spin(self) -> bool:
        """Whether there is now something to read."""
        if self._skips:
            self._skips -= 1
            return False
        deadline = perf_counter() + _SPIN_SECONDS
        while not self._poll.poll(0):
            if perf_counter() > deadline:
                self._penalty = self._skips = min(2 * self._penalty + 1, _MOST_SKIPS)
                return False
        self._penalty //= 2
        return True

    def wait(self, seconds: float) -> bool:
        """The same after sleeping for at most so long."""
        return bool(self._poll.poll(1000 * max(seconds, 0)))
