"""Replaces bound loops by the launch's own indices, and decides which threads run each store.

A store inherits a bound loop's limit only if its work varies with that loop; a cooperative fetch does not. Along an
axis that it ignores, every thread runs it if each has its own copy of the target, and otherwise the first one does.

    for i < 24 in threadIdx.x: B[i] = A[i]   ->   if tx < 24: B[tx] = A[tx]      (in a block of 32 threads)
    S[0] = B[5]                                   if tx < 1: S[0] = B[5]
"""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.ir.buffer import Buffer
from workbench.ir.index import Bound, Var
from workbench.ir.nodes import HARDWARE_TAGS, Node, loops_of
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import (
    distributed,
    guards_on_stores,
    memory_chosen,
    no_bound_loops,
    no_fragments,
    private_reductions,
    sized,
)
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    Statement,
    Store,
    allocated_in,
    loops,
    scoped,
    simplified,
    stores,
    varying_with,
)

_LONGEST_NAME = 8  # it is repeated in many lines, so a longer one gives way to bx, tx and so on


def hardware_indices(node: Node, lanes: int = 1) -> dict[str, Var]:
    """A variable for each axis of the launch that is longer than 1, as long as the longest loop bound to it.

    `lanes` is how many threads along x its intrinsics need.
    """
    indices = {}
    for tag in HARDWARE_TAGS:
        bound = [loop.var for loop in loops_of((node,)) if loop.kind == tag and loop.extent > 1]
        if tag == "threadIdx.x" and lanes > 1:
            bound.append(Var("lane", lanes))
        if len(bound) == 1 and len(bound[0].name) <= _LONGEST_NAME:
            indices[tag] = Var(bound[0].name, bound[0].extent, bound[0].parts)
        elif bound:
            longest = max(bound, key=lambda var: var.extent)
            indices[tag] = Var(tag[0] + tag[-1], longest.extent, longest.parts)
    return indices


@launch_pass(
    requires=[sized, no_fragments, memory_chosen, private_reductions, guards_on_stores],
    provides=[no_bound_loops, distributed],
)
def distribute_threads(function: Function, state: State) -> Function:
    """Replaces bound loops by the launch's indices, and guards each store for the threads that must not run it."""
    private_to: dict[Buffer, frozenset[Var]] = {}

    def convert(body: Body, around: tuple[_BoundLoop, ...]) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Store):
                result += _placed(statement, around, function)
            elif isinstance(statement, For) and statement.kind in HARDWARE_TAGS:
                result += scoped(unbound(statement, around), statement.allocates)
            elif isinstance(statement, For):
                result.append(replace(statement, body=convert(statement.body, around)))
        return tuple(result)

    def unbound(loop: For, around: tuple[_BoundLoop, ...]) -> Body:
        if loop.kind not in function.hardware:  # the launch has one thread along that axis
            return convert(loop.body, around)
        index = function.hardware[loop.kind]
        followers, differing = varying_with(loop)
        for buffer in differing:
            private_to[buffer] = private_to.get(buffer, frozenset()) | {index}
        private = differing
        if loop.var.extent == 1:
            private = set(allocated_in(loop))
            if all(inner.kind != loop.kind for inner in loops(*loop.body)):
                followers = set(stores(loop))  # nothing uses a unit loop's counter, yet only its one thread is meant
        return convert(loop.body, (*around, _BoundLoop(loop.var, index, followers, private)))

    body = convert(function.root.body, ())
    for store in stores(*body):
        if store.everywhere:  # a reduction's exchange lays out its own slices
            private_to.pop(store.target.buffer, None)
    return replace(function, root=replace(function.root, body=body), private_to=private_to)


@dataclass(frozen=True, slots=True)
class _BoundLoop:
    """`index` replaces `var`. The `followers` vary with it, and each iteration has `private` buffers of its own."""

    var: Var
    index: Var
    followers: set[Store]
    private: set[Buffer]


def _placed(store: Store, around: tuple[_BoundLoop, ...], function: Function) -> Body:
    """The store in terms of the launch's indices, for just the threads that are to run it."""
    buffer = store.target.buffer
    followed = [loop for loop in around if store in loop.followers]
    values = {loop.var: loop.index.index for loop in followed}
    block = store.block.substitute(values)
    if store.everywhere:
        return simplified(replace(store, block=block), values)

    limits = {loop.index: loop.var.extent for loop in followed}
    replicated = function.replicated_over(buffer)
    guards = []
    for var in function.hardware.values():
        if var in limits:
            guards.append(Bound(var.index, None, limits[var]))
        elif var not in replicated:
            guards.append(Bound(var.index, None, 1))

    spread = {loop.index for loop in followed if buffer not in loop.private}
    if buffer in function.lane_parts:  # the lanes fill a fragment together, but each its own part
        spread.discard(function.hardware["threadIdx.x"])
    return simplified(replace(store, block=block, spread=frozenset(spread)), values, tuple(guards))
