"""The reads and writes that a launch makes in global and shared memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import prod

import numpy as np
from numpy.typing import NDArray

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Branches, loads
from workbench.ir.index import Index, Var
from workbench.lower.statements import Call, Copy, VectorStore
from workbench.report import requests
from workbench.report.iterations import Occurrence, branch_vars, points, resolved, share_taken, taken
from workbench.report.requests import Integers, MemoryModel
from workbench.targets.devices import VECTOR_BYTES, WARP

_REQUESTS_SAMPLED = 192
# Smaller excesses come from ragged edges and unaligned rows, and no schedule removes them.
WASTEFUL = 1.5
_FEW_SECTORS = 4  # a warp that spans a few rows and takes one value from each is no cause for worry


@dataclass(frozen=True, slots=True)
class MemoryAccess:
    """All of `block`'s reads, or writes, of `buffer` that move `bytes` per thread and instruction.

    They move `count` elements in one launch, and `size` is the number that the buffer has (in shared memory, for one
    thread block). On a GPU, a warp's average request touches `sectors` of global memory where `ideal_sectors` could
    hold its bytes, or takes `bank_ways` times as many passes over shared memory as it would with no conflict.
    """

    block: str
    buffer: str
    scope: str
    writes: bool
    dtype: str
    bytes: int
    count: int
    size: int
    sectors: float | None = None
    ideal_sectors: float | None = None
    bank_ways: float | None = None

    @property
    def uncoalesced(self) -> bool:
        """Whether it touches so many more sectors than it needs that the schedule is to blame."""
        ideal = self.ideal_sectors or 0
        return bool(self.sectors and self.sectors >= max(WASTEFUL * ideal, ideal + _FEW_SECTORS))


@dataclass(frozen=True, slots=True)
class Threads:
    """The indices of a GPU's thread block, fastest first, and how its memory serves them."""

    indices: Sequence[Var]
    model: MemoryModel


@dataclass(frozen=True, slots=True)
class Request:
    """What each lane of `warp` asks for at one instruction, in bytes from the start of the buffer.

    It takes `cost` sectors or passes where `ideal` would do.
    """

    warp: int
    addresses: Integers
    cost: int
    ideal: int


@dataclass(frozen=True, slots=True)
class _Instruction:
    """Moves `lanes` elements from `offset` on, in those of `iterations` iterations that take the branches.

    If only the first `threads` of each warp count, as in `ldmatrix`, the others repeat their addresses for nothing.
    """

    offset: Index
    lanes: int
    iterations: int
    branches: Branches
    threads: int | None = None

    @property
    def count(self) -> float:
        share = self.threads / WARP if self.threads else 1
        return self.iterations * share_taken(self.branches) * share * self.lanes


@dataclass(frozen=True, slots=True)
class _Sample:
    """Some of an instruction's requests, a row each. One stands for `weights` of those that the launch makes."""

    offset: Index
    values: Mapping[Var, Integers]
    warps: Integers
    active: NDArray[np.bool_]
    cost: Integers
    ideal: Integers
    weights: NDArray[np.float64]

    @property
    def totals(self) -> NDArray[np.float64]:
        """The requests that warps make, their sectors or passes in all, and the ideal number of those."""
        totals: NDArray[np.float64] = np.dot([self.active.any(axis=1), self.cost, self.ideal], self.weights)
        return totals


def memory_accesses(found: Iterable[Occurrence], threads: Threads | None) -> tuple[MemoryAccess, ...]:
    accesses = []
    for (block, buffer, writes, lanes), instructions in _grouped(found).items():
        count = round(sum(each.count for each in instructions))
        if not count:
            continue
        figures = {}
        if threads is not None:
            totals = [_sample(each, buffer, writes, threads).totals for each in instructions]
            made, cost, ideal = np.sum(totals, 0).tolist()
            if buffer.scope == "shared":
                figures = {"bank_ways": round(cost / ideal, 2)}
            else:
                figures = {"sectors": round(cost / made, 2), "ideal_sectors": round(ideal / made, 2)}
        size = lanes * itemsize(buffer.dtype)
        accesses.append(
            MemoryAccess(block, buffer.name, buffer.scope, writes, buffer.dtype, size, count, buffer.size, **figures)
        )
    return tuple(accesses)


def typical_request(found: Iterable[Occurrence], threads: Threads, access: MemoryAccess) -> Request:
    """The request whose waste is nearest to the average of `access`; of those, one with most lanes, and the first."""
    item = itemsize(access.dtype)
    samples = [
        _sample(instruction, buffer, writes, threads)
        for (block, buffer, writes, lanes), instructions in _grouped(found).items()
        if (block, buffer.name, writes, lanes * item) == (access.block, access.buffer, access.writes, access.bytes)
        for instruction in instructions
    ]
    _, cost, ideal = np.sum([sample.totals for sample in samples], 0)

    def rank(candidate: tuple[_Sample, int]) -> tuple[float, int, int]:
        sample, row = candidate
        lateness = sum(int(column[row, 0]) for column in sample.values.values())
        return abs(sample.cost[row] / sample.ideal[row] - cost / ideal), -sample.active[row].sum(), lateness

    sample, row = min(((sample, row) for sample in samples for row in np.flatnonzero(sample.ideal).tolist()), key=rank)
    values = defaultdict(int, {var: column[row] for var, column in sample.values.items()})
    addresses = np.where(sample.active[row], sample.offset.evaluate(values) * item, requests.IDLE)
    return Request(int(sample.warps[row]), addresses, int(sample.cost[row]), int(sample.ideal[row]))


def _grouped(found: Iterable[Occurrence]) -> dict[tuple[str, Buffer, bool, int], list[_Instruction]]:
    groups: defaultdict[tuple[str, Buffer, bool, int], list[_Instruction]] = defaultdict(list)
    for occurrence in found:
        for buffer, writes, instruction in _instructions(occurrence):
            groups[occurrence.store.block.name, buffer, writes, instruction.lanes].append(instruction)
    return groups


def _instructions(occurrence: Occurrence) -> Iterator[tuple[Buffer, bool, _Instruction]]:
    store, lets = occurrence.store, occurrence.lets
    if isinstance(store, Call):
        yield from _instructions_of_call(store, occurrence)
        return
    reads = [(load, branches, False) for load, branches in dict.fromkeys(loads(store.value))]
    for load, branches, writes in (*reads, (store.target, (), True)):
        if load.buffer.scope == "local":
            continue
        offset, lanes = load.indices[0].substitute(lets), store.lanes if isinstance(store, Copy) else 1
        iterations = occurrence.iterations
        if isinstance(store, VectorStore) and store.lane in offset.vars:
            if store.lane in (offset - store.lane.index).vars:  # strided, so read an element at a time
                iterations *= store.lane.extent
            else:
                lanes = store.lane.extent
        branches = occurrence.branches + resolved(branches, lets)
        yield load.buffer, writes, _Instruction(offset, lanes, iterations, branches)


def _instructions_of_call(call: Call, occurrence: Occurrence) -> Iterator[tuple[Buffer, bool, _Instruction]]:
    """An operand that is one aligned vector takes one instruction, and any other is taken to be read by the element."""
    addresses = (call.target, *(load for load, _ in loads(call.value)))  # an array may be both written and read
    for position, (role, load) in enumerate(zip(call.roles, addresses, strict=True)):
        if load.buffer.scope == "local":
            continue
        operand, shape = call.form.operands[role], call.form.part_shape(role)
        elements, size = prod(shape), prod(shape) * itemsize(load.dtype)
        is_vector = elements == shape[-1] and size.bit_count() == 1 and size <= min(operand.alignment, VECTOR_BYTES)
        lanes = elements if is_vector else 1
        threads = prod(count for _, _, count in operand.lanes) if operand.lanes else None
        offset, iterations = load.indices[0].substitute(occurrence.lets), occurrence.iterations * elements // lanes
        yield load.buffer, position == 0, _Instruction(offset, lanes, iterations, occurrence.branches, threads)


def _sample(instruction: _Instruction, buffer: Buffer, writes: bool, threads: Threads) -> _Sample:
    item, shared, model = itemsize(buffer.dtype), buffer.scope == "shared", threads.model
    # Shifting a whole warp by whole sectors or banks changes nothing, so most loops need no sampling.
    size = instruction.lanes * item
    unit = max(size, requests.BANK_BYTES) if shared else model.sector_bytes
    indices = set(threads.indices)
    terms = ((atom, step) for atom, step in instruction.offset.terms if step * item % unit or atom.vars & indices)
    offset = Index(tuple(terms), instruction.offset.const)

    block_size = prod(var.extent for var in indices)
    warp = Var("warp", -(block_size // -model.lanes))
    sampled, weights = points({warp, *offset.vars, *branch_vars(instruction.branches)} - indices, _REQUESTS_SAMPLED)
    values = {var: column[:, None] for var, column in sampled.items()}
    thread = values[warp] * model.lanes + np.arange(model.lanes)
    present = (thread < block_size) & (np.arange(model.lanes) < (instruction.threads or model.lanes))
    for var in threads.indices:
        thread, values[var] = np.divmod(thread, var.extent)
    active = present & taken(instruction.branches, values)
    if not active.any() and share_taken(instruction.branches):
        active = present  # the sample missed a rare branch
    addresses = np.broadcast_to(offset.evaluate(values) * item, active.shape)
    # The terms left out may be all that kept it from being negative.
    addresses = np.where(active, addresses - addresses.min() // 128 * 128, requests.IDLE)

    cost = requests.wavefronts(addresses, size, writes, model) if shared else requests.sectors(addresses, size, model)
    made = float(instruction.iterations // block_size * warp.extent)
    return _Sample(instruction.offset, values, sampled[warp], active, *cost, weights * made)
