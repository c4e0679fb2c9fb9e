"""A sample of the requests that warps make at one instruction: what each lane asks for, and what that costs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.index import Index, Var
from workbench.report import requests
from workbench.report.instructions import MemoryInstruction
from workbench.report.iterations import branch_vars, points, share_taken, taken
from workbench.report.requests import Integers, MemoryModel

_REQUESTS_SAMPLED = 192


@dataclass(frozen=True, slots=True)
class Threads:
    """The indices of a GPU's thread block, fastest first, and how its memory serves them."""

    indices: Sequence[Var]
    model: MemoryModel


@dataclass(frozen=True, slots=True)
class Sample:
    """Some of an instruction's requests, a row each. One stands for `weights` of those that the launch makes.

    `values` are the loops' counters and the lanes' indices. `addresses` are in bytes, up to a shift of the whole warp.
    """

    values: Mapping[Var, Integers]
    warps: Integers
    active: NDArray[np.bool_]
    addresses: Integers
    weights: NDArray[np.float64]

    @property
    def requests(self) -> float:
        """How many the launch makes. A warp with no active lane makes none."""
        return self.total(np.count_nonzero(self.active, axis=1) > 0)

    def total(self, per_request: NDArray[np.generic]) -> float:
        """The sum over the whole launch of a figure that is given for each row."""
        return float(np.dot(per_request, self.weights))


def sample_requests(instruction: MemoryInstruction, threads: Threads, unit: int) -> Sample:
    """Shifting a warp's addresses by `unit` bytes must change no cost. Most loops do just that, and need no sample."""
    item = itemsize(instruction.buffer.dtype)
    lanes = threads.model.lanes
    indices = set(threads.indices)
    terms = [(atom, step) for atom, step in instruction.offset.terms if step * item % unit or atom.vars & indices]
    offset = Index(tuple(terms), instruction.offset.const)

    block_size = prod(var.extent for var in indices)
    warp = Var("warp", ceil_div(block_size, lanes))
    varying = {warp, *offset.vars, *branch_vars(instruction.branches)} - indices
    sampled, shares = points(varying, _REQUESTS_SAMPLED)
    values = {var: column[:, None] for var, column in sampled.items()}
    lane = np.arange(lanes)
    thread = values[warp] * lanes + lane
    present = (thread < block_size) & (lane < (instruction.threads or lanes))
    for var in threads.indices:
        thread, values[var] = np.divmod(thread, var.extent)
    active = present & taken(instruction.branches, values)
    if not active.any() and share_taken(instruction.branches):
        active = present  # the sample missed a rare branch

    addresses = np.broadcast_to(offset.evaluate(values) * item, active.shape)
    # The terms left out may be all that kept an address from being negative.
    first_line = addresses.min() // requests.LINE_BYTES * requests.LINE_BYTES
    addresses = np.where(active, addresses - first_line, requests.IDLE)
    warp_iterations = float(instruction.iterations // block_size * warp.extent)
    return Sample(values, sampled[warp], active, addresses, shares * warp_iterations)
