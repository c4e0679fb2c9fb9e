"""Reductions shared out over threads: a partial result in each, then shuffles, then shared memory between warps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import gcd, prod

from workbench.analysis.dependences import reduces_separately
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import identity
from workbench.ir.expr import COMBINERS, Binary, Const, Load
from workbench.ir.index import ZERO, Bound, Var
from workbench.ir.program import HARDWARE_TAGS, THREAD_TAGS, Block, Site
from workbench.lower.statements import (
    Body,
    For,
    Shuffle,
    Statement,
    Store,
    loop_over,
    map_stores,
    rebuild_root,
    scope,
    simplified,
    stores,
    walk,
)


def reduces_across_threads(site: Site) -> bool:
    reducing = site.block.feeding(site.block.reduce_axes)
    return any(loop.kind in THREAD_TAGS and loop.var in reducing for loop in site.loops)


def combine_across_threads(root: For, hardware: Mapping[str, Var], warp: int) -> For:
    for statement, path in list(walk(root.body)):
        if isinstance(statement, Store) and statement.block.reducer:
            reducing = statement.block.feeding(statement.block.reduce_axes)
            if any(loop.kind in THREAD_TAGS and loop.var in reducing for loop in path):
                first = next(depth for depth, loop in enumerate(path) if loop.var in reducing)
                root = _rewrite(root, statement, path[first:], hardware, warp)
    return root


def _rewrite(root: For, update: Store, path: Sequence[For], hardware: Mapping[str, Var], warp: int) -> For:
    """`path` runs from the outermost reduction loop down to `update`."""
    block = update.block
    if block.intrinsic:
        raise BuildError(
            f"{block.name} cannot be both tensorized and reduced across threads. Use rfactor, to give each its own sum."
        )
    if not reduces_separately(block):
        raise BuildError(
            f"{block.name} cannot be reduced across threads, because one of its loops runs over both its elements "
            "and its terms. Keep spatial and reduction loops apart instead of fusing them."
        )
    if early := [
        s.block for s in stores(path[0]) if s is not update and block.buffer in (s.block.buffer, *s.block.inputs)
    ]:
        raise BuildError(
            f"{block.name} cannot be reduced across threads, because {early[0].name} uses it inside the reduction "
            f"loop {path[0].var.name}, before the threads combine their parts. Place {early[0].name} further out."
        )
    assert block.reducer and isinstance(update.value, Binary)
    reducing = block.feeding(block.reduce_axes)
    spatial = [loop for loop in path if loop.var in update.vars - reducing]
    serial = [loop for loop in spatial if loop.kind not in HARDWARE_TAGS]
    buffer = Buffer(
        f"{block.buffer.name}_partial", tuple(loop.var.extent for loop in serial), block.buffer.dtype, "local"
    )
    partial = Load(buffer, tuple(loop.var.index for loop in serial))
    start = Store(partial, Const(identity(block.reducer, buffer.dtype), buffer.dtype), block, everywhere=True)
    tags = {loop.kind for loop in path if loop.kind in THREAD_TAGS and loop.var in reducing}
    exchange, shared = _exchange(start, tags, hardware, warp)

    # Reduction loops on the host, outside the launch, still count for the guards.
    inner = {loop.var for loop in path} & reducing
    total = Binary(update.value.operator, update.target, partial) if block.accumulates else partial
    spatial_guards = tuple(bound for bound in update.when if bound.vars.isdisjoint(inner))
    at_first_term = block.substitute(dict.fromkeys(inner, ZERO))
    finish = replace(update, value=total, when=spatial_guards, block=at_first_term)
    gather = replace(update, target=partial, value=Binary(update.value.operator, partial, update.value.right))

    def rule(statement: Statement) -> Statement:
        if not isinstance(statement, For) or statement.var is not path[0].var:
            return statement
        terms = map_stores((statement,), lambda store: gather if store is update else store)
        steps = (*_nest(serial, (start,)), *terms, *_nest(serial, exchange), *_nest(spatial, simplified(finish)))
        return scope(steps, (buffer, *shared))

    return rebuild_root(root, rule)


def _nest(loops: Sequence[For], body: Body) -> Body:
    for loop in reversed(loops):
        body = (For(loop.var, body, loop.kind if loop.kind in (*HARDWARE_TAGS, "unrolled") else "serial"),)
    return body


def _exchange(start: Store, tags: set[str], hardware: Mapping[str, Var], warp: int) -> tuple[Body, tuple[Buffer, ...]]:
    """Statements after which every thread holds the total along the axes `tags`, and the shared buffer they need."""
    block: Block = start.block
    assert block.reducer
    partial = start.target
    threads = {tag: hardware[tag] for tag in THREAD_TAGS if tag in hardware}
    fastest = next(iter(threads))
    width = gcd(threads[fastest].extent, warp) if fastest in tags else 1
    present = min(prod(var.extent for var in threads.values()), warp)
    shuffle = Shuffle(
        partial, partial, block, everywhere=True, reducer=block.reducer, width=width, lanes_present=present
    )
    body: Body = (shuffle,) if width > 1 else ()

    groups = {tag: var.extent // (width if tag == fastest else 1) for tag, var in reversed(threads.items())}
    others = {tag: Var("group", count) for tag, count in groups.items() if tag in tags}
    if all(var.extent == 1 for var in others.values()):
        return body, ()
    totals = Buffer(f"{block.buffer.name}_groups", tuple(groups.values()), partial.dtype, "shared")
    own = {tag: threads[tag].index.digit(width if tag == fastest else 1) for tag in groups}
    leader = Bound.zero(threads[fastest].index.digit(1, width))
    theirs = Load(totals, tuple(others[tag].index if tag in others else own[tag] for tag in groups))
    collect: Body = simplified(replace(start, value=Binary(COMBINERS[block.reducer], partial, theirs)))
    for var in others.values():
        collect = loop_over(var, collect)
    publish = simplified(replace(start, target=Load(totals, tuple(own.values())), value=partial, when=(leader,)))
    return (*body, *publish, start, *collect), (totals,)
