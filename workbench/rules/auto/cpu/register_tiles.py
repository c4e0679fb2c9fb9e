"""What a register tile costs on a CPU: rows of one operand, broadcast, by vectors of a packed panel of the other."""

from __future__ import annotations

from workbench.integers import ceil_div
from workbench.rules.auto.choices import powers_of_two
from workbench.targets import Cpu

CACHE_BYTES = 768 * 1024
"""The part of a second-level cache that a job's data may fill."""

MOST_VECTORS = 5

_BUSY_ACCUMULATORS = 10  # with fewer, multiply-adds wait for each other
_STREAMING = 4  # the multiply-adds' worth of time in which a second-level cache delivers a vector
_MULTIPLY_ADDS_PER_CYCLE = 2


def most_rows(vectors: int, cpu: Cpu) -> int:
    """As many as leave registers for a row of the panel, and one for the broadcast."""
    return (cpu.vector_registers - 1 - vectors) // vectors


def cycles_per_step(rows: int, vectors: int) -> float:
    """For one term of each of the tile's sums."""
    loads = rows + 2 * vectors  # the panel comes from further away than the rows
    slots = max(rows * vectors, _BUSY_ACCUMULATORS, loads, _STREAMING * vectors) + loads / 8
    return slots / _MULTIPLY_ADDS_PER_CYCLE


def shares(count: int, cores: int) -> list[int]:
    """The sizes of 1, 2, 3 and so on equal parts of `count`."""
    return sorted({ceil_div(count, parts) for parts in [*range(1, 9), *powers_of_two(1, 2 * count), cores]})
