"""The loads and stores that a lowered statement stands for."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Branches, Load, loads
from workbench.ir.index import Index
from workbench.lower.statements import Call, Copy, VectorStore
from workbench.report.iterations import Occurrence, resolved, share_taken
from workbench.targets.devices import VECTOR_BYTES, WARP


@dataclass(frozen=True, slots=True)
class MemoryInstruction:
    """Moves `lanes` elements of `buffer` from `offset` on, in those of `iterations` iterations that take the branches.

    If only the first `threads` of each warp count, as in `ldmatrix`, the others repeat their addresses for nothing.
    """

    buffer: Buffer
    writes: bool
    offset: Index
    lanes: int
    iterations: int
    branches: Branches
    threads: int | None = None

    @property
    def bytes(self) -> int:
        """What one thread moves."""
        return self.lanes * itemsize(self.buffer.dtype)

    @property
    def count(self) -> float:
        """The elements that all of its runs move."""
        share_of_warp = self.threads / WARP if self.threads else 1
        return self.iterations * share_taken(self.branches) * share_of_warp * self.lanes


def memory_instructions(occurrence: Occurrence) -> Iterator[MemoryInstruction]:
    """Those of one statement, reads first. Local buffers are taken to be in registers."""
    store = occurrence.store
    if isinstance(store, Call):
        yield from _of_call(store, occurrence)
        return
    for load, branches in dict.fromkeys(loads(store.value)):
        if load.buffer.scope != "local":
            yield _of_access(load, branches, occurrence, writes=False)
    if store.target.buffer.scope != "local":
        yield _of_access(store.target, (), occurrence, writes=True)


def _of_access(load: Load, branches: Branches, occurrence: Occurrence, writes: bool) -> MemoryInstruction:
    store = occurrence.store
    offset = load.indices[0].substitute(occurrence.lets)
    lanes = store.lanes if isinstance(store, Copy) and load in (store.target, store.source) else 1
    iterations = occurrence.iterations
    if isinstance(store, VectorStore) and store.lane in offset.vars:
        is_contiguous = store.lane not in (offset - store.lane.index).vars
        if is_contiguous:
            lanes = store.lane.extent
        else:
            iterations *= store.lane.extent  # an element at a time
    all_branches = occurrence.branches + resolved(branches, occurrence.lets)
    return MemoryInstruction(load.buffer, writes, offset, lanes, iterations, all_branches)


def _of_call(call: Call, occurrence: Occurrence) -> Iterator[MemoryInstruction]:
    """An operand that is one aligned vector takes one instruction, and any other is taken to be read by the element."""
    # By position, since an array may be both written and read.
    addresses = (call.target, *(load for load, _ in loads(call.value)))
    for position, (role, load) in enumerate(zip(call.roles, addresses, strict=True)):
        if load.buffer.scope == "local":
            continue
        operand = call.form.operands[role]
        shape = call.form.part_shape(role)
        elements = prod(shape)
        size = elements * itemsize(load.dtype)
        is_one_row = elements == shape[-1]
        is_vector = is_one_row and size.bit_count() == 1 and size <= min(operand.alignment, VECTOR_BYTES)
        lanes = elements if is_vector else 1
        yield MemoryInstruction(
            load.buffer,
            writes=position == 0,
            offset=load.indices[0].substitute(occurrence.lets),
            lanes=lanes,
            iterations=occurrence.iterations * elements // lanes,
            branches=occurrence.branches,
            threads=prod(count for _, _, count in operand.lanes) if operand.lanes else None,
        )
