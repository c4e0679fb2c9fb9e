"""Indexes every buffer by one offset, and moves those that cannot stay on the chip or the stack into arrays.

A[i, j]   ->   A[i * 64 + j]
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from math import prod

from workbench.analysis.layouts import whole_layout
from workbench.integers import round_up
from workbench.ir.buffer import Buffer, Layout
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.index import ZERO, Index, Var, row_major
from workbench.ir.simplify import Facts, simplify
from workbench.lower.buffers import PitchedBuffer, flat_size
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import compact, flat, guards_on_stores, interleaved
from workbench.lower.state import State
from workbench.lower.statements import (
    For,
    Statement,
    Store,
    allocated_in,
    loops,
    map_loads,
    rebuild_root,
    touched_buffers,
)
from workbench.targets.cpus import CACHE_LINE


@dataclass(frozen=True, slots=True)
class _Slice:
    """Which of `count` parts of an array a thread block or a core has to itself."""

    number: Index
    count: int


@dataclass(frozen=True, slots=True)
class _Place:
    """A buffer lies in `flat` from `start` on, by `layout`."""

    flat: Buffer
    layout: Layout
    start: Index = ZERO


@launch_pass(requires=[compact, interleaved, guards_on_stores], provides=[flat], destroys=[compact])
def flatten_buffers(function: Function, state: State) -> Function:
    """Indexes each buffer by one offset. Scratch memory, and what is too large for a stack, become arrays."""
    if state.target.is_gpu:
        worker = None
        in_arrays = _scratch_slices(function)
    else:
        cpu = state.target.cpu
        worker = Var("worker", cpu.cores)
        in_arrays = _off_the_stack(function.root, worker, cpu.stack_bytes)

    places: dict[Buffer, _Place] = {}
    for buffer in touched_buffers(function.root):
        if buffer in state.arrays:
            layout, _ = whole_layout(buffer)
            places[buffer] = _Place(state.arrays[buffer], layout)
        elif buffer in in_arrays:
            places[buffer] = _in_array(buffer, in_arrays[buffer])
        else:
            places[buffer] = _in_place(buffer)

    def flattened(load: Load, facts: Facts) -> Load:
        place = places[load.buffer]
        (offset,) = place.layout.apply(load.indices)
        return Load(place.flat, (simplify(offset + place.start, facts),))

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For):
            kept = [buffer for buffer in statement.allocates if buffer in places and buffer not in in_arrays]
            return replace(statement, allocates=tuple(places[buffer].flat for buffer in kept))
        if isinstance(statement, Store):
            return map_loads(statement, partial(flattened, facts=statement.when))
        return statement

    return replace(function, root=rebuild_root(function.root, rule), worker=worker)


def _scratch_slices(function: Function) -> dict[Buffer, _Slice]:
    extents = [var.extent for var in function.blocks]
    block = row_major([var.index for var in function.blocks], extents)
    return dict.fromkeys(function.buffers("scratch"), _Slice(block, prod(extents)))


def _off_the_stack(root: For, worker: Var, stack_bytes: int) -> dict[Buffer, _Slice]:
    """The buffers that become arrays: the largest, and those in VTCM. Inside a parallel loop, each core has a slice."""
    parallel = allocated_in(*[loop for loop in loops(root) if loop.kind == "parallel"])
    slices = {}
    used = 0
    for buffer in sorted(allocated_in(root), key=flat_size):
        if buffer.scope != "vtcm":
            used += flat_size(buffer) * itemsize(buffer.dtype)
        if buffer.scope == "vtcm" or used > stack_bytes:
            slices[buffer] = _Slice(worker.index, worker.extent) if buffer in parallel else _Slice(ZERO, 1)
    return slices


def _in_array(buffer: Buffer, own: _Slice) -> _Place:
    assert buffer.layout
    size = flat_size(buffer)
    if own.count > 1:  # no two slices share a cache line
        size = round_up(size, CACHE_LINE // itemsize(buffer.dtype))
    array = Buffer(buffer.name, (size * own.count,), buffer.dtype, "global")
    return _Place(array, buffer.layout, own.number * size)


def _in_place(buffer: Buffer) -> _Place:
    assert buffer.layout
    shape = (flat_size(buffer),)
    if not buffer.swizzled or buffer.scope != "shared":
        return _Place(Buffer(buffer.name, shape, buffer.dtype, buffer.scope), buffer.layout)
    (offset,) = buffer.layout.position
    row = min((stride for _, stride in offset.terms if stride > 1), default=1)
    pitched = PitchedBuffer(buffer.name, shape, buffer.dtype, buffer.scope, pitch=row * itemsize(buffer.dtype))
    return _Place(pitched, buffer.layout)
