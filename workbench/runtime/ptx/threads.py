"""The state of a batch of thread blocks that run in step."""

from __future__ import annotations

from dataclasses import dataclass
from math import prod

import numpy as np

from workbench.integers import round_up
from workbench.runtime.ptx.memory import Memory
from workbench.runtime.ptx.parser import Register
from workbench.runtime.ptx.types import WARP, Values

Shape = tuple[int, int, int]


@dataclass(frozen=True, slots=True)
class PendingCopy:
    """One `cp.async` of some threads. Each has put it in a group of its own numbering."""

    threads: Values
    groups: Values
    addresses: Values
    data: Values


def whole_warps(block: Shape) -> int:
    """The threads of a block, once it is padded to whole warps."""
    return round_up(prod(block), WARP)


class Threads:
    """A block is padded to whole warps with threads that have already exited.

    An instruction acts for the `active` threads. While those are `everyone` who is `alive`, it may overwrite whole
    registers, since nothing reads those of the others.
    """

    def __init__(self, grid: Shape, block: Shape, blocks: Values, memory: Memory) -> None:
        self.grid = grid
        self.block = block
        self.memory = memory
        self.per_block = whole_warps(block)
        self.count = self.per_block * len(blocks)
        self.in_block = np.tile(np.arange(self.per_block, dtype=np.uint32), len(blocks))
        self.lane = self.in_block % WARP
        self.block_number = np.repeat(blocks, self.per_block)
        self.alive = self.in_block < prod(block)
        self.registers: dict[Register, Values] = {}
        self.pending: list[PendingCopy] = []
        self.committed = np.zeros(self.count, np.int64)  # groups of asynchronous copies
        self.activate(self.alive)

    def activate(self, active: Values) -> None:
        self.active = active
        self.chosen = np.flatnonzero(active)
        self.everyone = len(self.chosen) == np.count_nonzero(self.alive)

    def spread(self, values: Values) -> Values:
        """An entry for each thread, where there may be one for all."""
        return values if len(values) == self.count else np.repeat(values, self.count, axis=0)

    def of_active(self, values: Values) -> Values:
        values = self.spread(values)
        return values if len(self.chosen) == self.count else values[self.chosen]

    def to_all(self, values: Values) -> Values:
        """The inverse of `of_active`, with zeros for the others."""
        if len(self.chosen) == self.count:
            return values
        whole = np.zeros((self.count, *values.shape[1:]), values.dtype)
        whole[self.chosen] = values
        return whole

    def by_warp(self, values: Values) -> Values:
        values = self.spread(values)
        return values.reshape(-1, WARP, *values.shape[1:])

    def lanes_where(self, condition: Values) -> Values:
        """For each thread, a bit for each lane of its warp in which `condition` holds."""
        words = np.packbits(self.spread(condition), bitorder="little").view(np.uint32)
        return np.repeat(words, WARP)

    def coordinate(self, register: str, axis: int) -> Values:
        """One of `%tid`, `%ntid`, `%ctaid` and `%nctaid`."""
        shape = self.block if register.endswith("tid") else self.grid
        if register.startswith("%n"):
            return np.array([shape[axis]], np.uint32)
        number = self.in_block if register == "%tid" else self.block_number
        return np.asarray(number // prod(shape[:axis]) % shape[axis], np.uint32)

    def place(self, thread: int) -> str:
        """Where a thread of the batch is in the grid, for a message."""

        def coordinates(register: str) -> tuple[int, ...]:
            return tuple(int(self.coordinate(register, axis)[thread]) for axis in range(3))

        return f"block {coordinates('%ctaid')}, thread {coordinates('%tid')}"
