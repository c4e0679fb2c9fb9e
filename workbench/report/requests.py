"""What the memory system makes of a warp's request.

Each function takes a row of byte addresses per request, in which a thread that takes no part has `IDLE`. Every
thread moves `size` bytes, a power of two up to 16, and its address is a multiple of that.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from workbench.targets.devices import SUB_GROUP, WARP

Integers = NDArray[np.int64]
IDLE = -1
BANK_BYTES = 4
LINE_BYTES = 128  # a cache line, and a word from each of a warp's banks


@dataclass(frozen=True, slots=True)
class MemoryModel:
    """`lanes` threads make a request together. Global memory moves whole sectors, and shared memory has `banks`."""

    lanes: int
    sector_bytes: int
    banks: int


WARPS = MemoryModel(lanes=WARP, sector_bytes=32, banks=32)
SUB_GROUPS = MemoryModel(lanes=SUB_GROUP, sector_bytes=64, banks=16)  # OpenCL does not say; these are Intel's graphics


def _once_each(rows: Integers) -> Integers:
    """The rows with every repeat made idle."""
    rows = np.sort(rows, axis=1)
    rows[:, 1:][rows[:, 1:] == rows[:, :-1]] = IDLE
    return rows


def distinct(rows: Integers) -> Integers:
    """How many different values each row has."""
    counts: Integers = (_once_each(rows) != IDLE).sum(axis=1)
    return counts


def sectors(addresses: Integers, size: int, model: MemoryModel = WARPS) -> tuple[Integers, Integers]:
    """The sectors of global memory that each request touches, and the fewest that could hold its bytes."""
    touched = distinct(addresses // model.sector_bytes)
    wanted_bytes = distinct(addresses) * size
    return touched, (wanted_bytes + model.sector_bytes - 1) // model.sector_bytes


def broadcasts(addresses: Integers) -> tuple[Integers, Integers]:
    """The distinct addresses of each request, which the constant cache serves one at a time, and the ideal of one."""
    different = distinct(addresses)
    return different, np.minimum(different, 1)


def wavefronts(addresses: Integers, size: int, writes: bool, model: MemoryModel = WARPS) -> tuple[Integers, Integers]:
    """The passes over shared memory that each request takes, and those that it would take with no bank conflict."""
    served = served_together(addresses, size, writes, model)
    passes = np.zeros((2, len(addresses)), np.int64)
    for lanes in np.unique(served).tolist():
        rows = served == lanes
        passes[:, rows] = _passes(addresses[rows], size, lanes, model)
    return passes[0], passes[1]


def served_together(addresses: Integers, size: int, writes: bool, model: MemoryModel) -> Integers:
    """For each request, how many neighbouring threads share a pass. Only those can conflict with each other.

    A pass serves a word from each bank: a warp, or half a warp of 8-byte accesses, or a quarter of 16-byte ones. It
    serves twice as many threads where they read in pairs, each the same address as its neighbour or its neighbour
    but one.
    """
    served = model.banks * BANK_BYTES // max(size, BANK_BYTES)
    paired = np.zeros(len(addresses), bool)
    if model is WARPS and served < model.lanes and not writes:
        for distance in (1, 2):
            partner = addresses[:, np.arange(model.lanes) ^ distance]
            paired |= ((addresses == partner) | (addresses == IDLE) | (partner == IDLE)).all(axis=1)
    return np.where(paired, 2 * served, served)


def _passes(addresses: Integers, size: int, served: int, model: MemoryModel) -> tuple[Integers, Integers]:
    # Aligned accesses overlap in all of their banks or in none, so the banks are taken `size` bytes at a time.
    unit = max(size, BANK_BYTES)
    banks = model.banks * BANK_BYTES // unit
    words = _once_each(addresses.reshape(-1, served) // unit)  # threads that want the same word get it in one pass
    # A pass takes one word from each bank, so a group needs as many passes as its fullest bank has words.
    groups = len(words)
    slots = np.arange(groups)[:, None] * banks + words % banks
    words_in_bank = np.bincount(slots[words != IDLE], minlength=groups * banks).reshape(groups, banks)
    deepest = words_in_bank.max(axis=1)
    by_request = deepest.reshape(len(addresses), -1)
    return by_request.sum(axis=1), (by_request > 0).sum(axis=1)
