"""Which stores can run as one vector with some of its lanes switched off, on a processor.

A masked access touches no memory in those lanes, so it may hang over an array's edge. It also keeps its array out of
registers, and a load that follows a masked store must wait for the cache. So a small buffer that only one thread can
see is read and written in whole vectors, in which the idle lanes keep their values.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import replace

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Const, Gather, Load, Lookup, reads, vars_in, walk
from workbench.ir.gathers import gathers
from workbench.ir.index import Var
from workbench.ir.simplify import Facts, interval
from workbench.lower.statements import For, Statement, Store, VectorStore, loops, rebuild_root, stores
from workbench.lower.vectors import start_of_run

_NARROWEST_MASKED = 4  # bytes; AVX2 has no masks for narrower elements
_LARGEST_BLENDED = 2048  # bytes; such a buffer is cleared each time that it is allocated


def private_buffers(root: For) -> set[Buffer]:
    """The small ones on the stack that no other thread can reach."""
    private: set[Buffer] = set()
    for loop in loops(root):
        if all(inner.kind != "parallel" for inner in loops(*loop.body)):
            private.update(buffer for buffer in loop.allocates if buffer.scope == "local")
    return {buffer for buffer in private if buffer.nbytes <= _LARGEST_BLENDED}


def stays_inside(read: Load | Lookup, facts: Facts) -> bool:
    shape = read.buffer.shape if isinstance(read, Load) else read.table.shape
    ends = (interval(index, facts) for index in read.indices)
    return all(low >= 0 and high < size for (low, high), size in zip(ends, shape, strict=True))


def _accesses(store: Store) -> Iterator[Load | Lookup]:
    yield store.target
    for read, _ in reads(store.value):
        yield read


def can_be_masked(store: Store, lane: Var, known: Facts) -> bool:
    """Whether each access has a masked form or needs none. `known` holds in every lane, and perhaps no lane runs."""
    for gather, _ in gathers(store.value):
        if lane in vars_in(gather.index):  # an idle lane has no index
            return False
    if any(isinstance(node, Gather) for node in walk(store.value)):  # an idle lane's index would be used and checked
        return False
    for access in _accesses(store):
        is_run = isinstance(access, Load) and start_of_run(access, lane) is not None
        if is_run and itemsize(access.dtype) < _NARROWEST_MASKED:
            return False
        if not is_run and not stays_inside(access, known):
            return False
    return True


def whole_buffers(store: Store, lane: Var, known: Facts, private: Container[Buffer]) -> frozenset[Buffer]:
    """The private buffers that hold all the lanes of each vector that the store touches."""
    runs = [load for load in store.elements if lane in vars_in(load) and load.buffer in private]
    overrun = {load.buffer for load in runs if not stays_inside(load, known)}
    return frozenset(load.buffer for load in runs) - overrun


def with_blended_buffers_cleared(root: For) -> For:
    """Adds vectorized loops of zeros. To GCC, a whole vector is undefined if any lane of it was never written."""

    def rule(loop: Statement) -> Statement:
        if not isinstance(loop, For) or not loop.allocates:
            return loop
        vectors = [store for store in stores(loop) if isinstance(store, VectorStore)]
        blocks = {buffer: store.block for store in vectors for buffer in store.whole}
        clearing = []
        for buffer in loop.allocates:
            if buffer in blocks:
                at = Var("cleared", buffer.size)
                zero = Store(Load(buffer, (at.index,)), Const(0, buffer.dtype), blocks[buffer])
                clearing.append(For(at, (zero,), "vectorized"))
        return replace(loop, body=(*clearing, *loop.body))

    return rebuild_root(root, rule)
