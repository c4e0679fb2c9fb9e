"""Cross-thread reductions: a partial result in each thread, then shuffles, then shared memory between warps.

for k0: for k1 in threadIdx.x: S += A[k0, k1]   ->   partial = 0
                                                     for k0: for k1 in threadIdx.x: partial += A[k0, k1]
                                                     partial = the total over threadIdx.x
                                                     S = partial
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import gcd, prod

from workbench.analysis.dependences import reduces_separately
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMBINERS, Binary, Load, identity_of
from workbench.ir.index import ZERO, Bound, Var
from workbench.ir.nodes import HARDWARE_TAGS, THREAD_TAGS
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, private_reductions, sized
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    Shuffle,
    Statement,
    Store,
    loop_over,
    map_stores,
    placed_stores,
    rebuild_root,
    scope,
    simplified,
    stores,
)


@launch_pass(requires=[sized, guards_on_stores], provides=[private_reductions])
def lower_allreduce(function: Function, state: State) -> Function:
    """Gives threads that share a reduction axis a partial result each, combined by shuffles and shared memory."""
    root = function.root
    for store, path in placed_stores(function.root):
        if not store.block.reducer:
            continue
        reducing = store.block.feeding(store.block.reduce_axes)
        depths = [depth for depth, loop in enumerate(path) if loop.var in reducing]
        if any(path[depth].kind in THREAD_TAGS for depth in depths):
            _require_separable(store, path[depths[0]])
            root = _rewrite(root, store, path[depths[0] :], function.hardware, state.target.gpu.warp)
    return function.with_root(root)


def _require_separable(update: Store, outermost: For) -> None:
    block = update.block
    if block.intrinsic:
        raise BuildError(
            f"{block.name} cannot be both tensorized and reduced across threads. Use rfactor, to give each its own sum."
        )
    if not reduces_separately(block):
        raise BuildError(
            f"{block.name} cannot be reduced across threads, because one of its loops runs over both a spatial axis "
            "and a reduction axis. Keep spatial and reduction loops apart instead of fusing them."
        )
    for store in stores(outermost):
        other = store.block
        if store is not update and block.buffer in (other.buffer, *other.inputs):
            raise BuildError(
                f"{block.name} cannot be reduced across threads, because {other.name} uses it inside the reduction "
                f"loop {outermost.var.name}, before the threads combine their parts. Place {other.name} further out."
            )


def _rewrite(root: For, update: Store, path: Sequence[For], hardware: Mapping[str, Var], warp: int) -> For:
    """`path` runs from the outermost reduction loop down to `update`."""
    block = update.block
    assert block.reducer and isinstance(update.value, Binary)
    operator = update.value.operator
    reducing = block.feeding(block.reduce_axes)
    spatial = [loop for loop in path if loop.var in update.vars - reducing]
    serial = [loop for loop in spatial if loop.kind not in HARDWARE_TAGS]

    # A thread has one partial result for each element that it goes through inside the reduction loop.
    shape = tuple(loop.var.extent for loop in serial)
    buffer = Buffer(f"{block.buffer.name}_partial", shape, block.buffer.dtype, "local")
    partial = Load(buffer, tuple(loop.var.index for loop in serial))
    # A thread in a tail adds nothing, and so offers the identity.
    init = Store(partial, identity_of(block.reducer, buffer.dtype), block, everywhere=True)
    accumulate = replace(update, target=partial, value=Binary(operator, partial, update.value.right))
    tags = {loop.kind for loop in path if loop.kind in THREAD_TAGS and loop.var in reducing}
    exchange, shared = _exchange(init, tags, hardware, warp)

    # Reduction loops on the host, outside the launch, still count for the guards.
    inner = {loop.var for loop in path} & reducing
    total = Binary(operator, update.target, partial) if block.accumulates else partial
    spatial_guards = tuple(bound for bound in update.when if bound.vars.isdisjoint(inner))
    at_first_iteration = block.substitute(dict.fromkeys(inner, ZERO))
    finish = replace(update, value=total, when=spatial_guards, block=at_first_iteration)

    def rule(statement: Statement) -> Statement:
        if not isinstance(statement, For) or statement.var is not path[0].var:
            return statement
        body = _nest(serial, (init,))
        body += map_stores((statement,), lambda store: accumulate if store is update else store)
        body += _nest(serial, exchange)
        body += _nest(spatial, simplified(finish), kept=("vectorized",))
        return scope(body, (buffer, *shared))

    return rebuild_root(root, rule)


def _nest(around: Sequence[For], body: Body, kept: Sequence[str] = ()) -> Body:
    for loop in reversed(around):
        kind = loop.kind if loop.kind in (*HARDWARE_TAGS, "unrolled", *kept) else "serial"
        body = (For(loop.var, body, kind),)
    return body


def _exchange(init: Store, tags: set[str], hardware: Mapping[str, Var], warp: int) -> tuple[Body, tuple[Buffer, ...]]:
    """Statements after which every thread holds the total along the axes `tags`, and the shared buffer they need."""
    block = init.block
    assert block.reducer
    partial = init.target
    threads = {tag: hardware[tag] for tag in THREAD_TAGS if tag in hardware}
    fastest = next(iter(threads))

    # `width` divides both a row of threads and a warp, so an aligned group of that many lies in one of each.
    width = gcd(threads[fastest].extent, warp) if fastest in tags else 1
    within_warp: Body = ()
    if width > 1:
        present = min(prod(var.extent for var in threads.values()), warp)
        shuffle = Shuffle(
            partial, partial, block, everywhere=True, reducer=block.reducer, width=width, lanes_present=present
        )
        within_warp = (shuffle,)

    group_sizes = {tag: width if tag == fastest else 1 for tag in reversed(threads)}
    groups = {tag: threads[tag].extent // size for tag, size in group_sizes.items()}
    others = {tag: Var("group", count) for tag, count in groups.items() if tag in tags}
    if all(var.extent == 1 for var in others.values()):
        return within_warp, ()

    # The first lane of each group publishes its total, and then every thread adds up the groups along `tags`.
    totals = Buffer(f"{block.buffer.name}_groups", tuple(groups.values()), partial.dtype, "shared")
    own = {tag: threads[tag].index.digit(size) for tag, size in group_sizes.items()}
    is_first_lane = Bound.zero(threads[fastest].index.digit(1, width))
    theirs = Load(totals, tuple(others[tag].index if tag in others else own[tag] for tag in groups))
    collect: Body = simplified(replace(init, value=Binary(COMBINERS[block.reducer], partial, theirs)))
    for var in others.values():
        collect = loop_over(var, collect)
    ours = Load(totals, tuple(own.values()))
    publish = simplified(replace(init, target=ours, value=partial, when=(is_first_lane,)))
    return (*within_warp, *publish, init, *collect), (totals,)
