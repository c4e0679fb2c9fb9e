"""Runs a loop's shared fetches ahead of the iterations that use them."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.prover import pinned
from workbench.ir.buffer import Buffer
from workbench.ir.expr import loads, vars_in
from workbench.ir.index import Bound, Var
from workbench.ir.program import Block, BlockKey
from workbench.lower.statements import (
    Barrier,
    Body,
    Commit,
    Copy,
    For,
    Statement,
    Wait,
    map_stores,
    rebuild_root,
    scope,
    simplified,
    stores,
)


def _pipelined(loop: For) -> Statement:
    """for k: fetch(k); use(k)   ->   for s < stages - 1: fetch(s); commit
                                      for k: wait; barrier; fetch(k + stages - 1); commit; use(k)

    The one barrier publishes tile k, and also frees the slot of tile k - 1 for the fetch that follows it.
    """
    fetches = tuple(s for s in loop.body if any(store.ahead is loop.var for store in stores(s)))
    rest = tuple(statement for statement in loop.body if statement not in fetches)
    lead = loop.stages - 1

    def fetch(var: Var, offset: int) -> Body:
        iteration = var.index + offset
        exists = (Bound(iteration, None, loop.var.extent),)
        return (*map_stores(fetches, lambda store: simplified(store, {loop.var: iteration}, exists)), Commit())

    stage = Var("stage", lead)
    prologue = For(stage, fetch(stage, 0), "unrolled", origin=loop.origin)
    staged = {store.target.buffer for store in stores(*fetches)}
    body = (Wait(lead - 1), Barrier(), *fetch(loop.var, lead), *rest)
    steady = replace(loop, body=body, stages=1, owns=tuple(buffer for buffer in loop.owns if buffer not in staged))
    return scope((prologue, steady), tuple(buffer for buffer in loop.owns if buffer in staged))


def pipeline(root: For) -> For:
    return rebuild_root(root, lambda s: _pipelined(s) if isinstance(s, For) and s.stages > 1 else s)


def unordered_blocks(root: For) -> set[BlockKey]:
    """The fetches that may be asynchronous. Such a copy reads and writes at any time until its wait.

    So no fetch of its pipeline may write what it reads, or give an element that it writes another value.
    """
    ahead = [store for store in stores(root) if store.ahead]
    writers: dict[tuple[Var | None, Buffer], list[Block]] = {}
    for store in ahead:
        writers.setdefault((store.ahead, store.target.buffer), []).append(store.block)
    return {
        store.block.key
        for store in ahead
        if _give_one_value(writers[store.ahead, store.target.buffer])
        and not any((store.ahead, load.buffer) in writers for load, _ in loads(store.value))
    }


def _give_one_value(blocks: list[Block]) -> bool:
    """Whether they are parts of one statement, in which the element determines the value."""
    target, value = blocks[0].target, blocks[0].value
    is_one = all((block.target, block.value) == (target, value) for block in blocks)
    return is_one and all(var.extent == 1 for var in vars_in(value) - pinned(target.indices, (), frozenset()))


def drop_idle_waits(root: For) -> For:
    """Where no copy turned out to be asynchronous, the stages still overlap, but there is nothing to wait for."""
    if any(isinstance(store, Copy) and store.asynchronous for store in stores(root)):
        return root
    return rebuild_root(root, lambda statement: () if isinstance(statement, Commit | Wait) else statement)
