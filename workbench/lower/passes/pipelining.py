"""Runs a loop's shared fetches ahead of the iterations that use them.

for k: fetch(k); use(k)   ->   for s < stages - 1: fetch(s); commit
                               for k: wait; barrier; fetch(k + stages - 1); commit; use(k)

The one barrier publishes tile k, and also frees the slot of tile k - 1 for the fetch that follows it.
A loop that skips its first iterations starts `stages - 1` before the first that it needs, and only fetches in those.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.index import Bound, Index, Var
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import compact, guards_on_stores, interleaved, no_staged_loops
from workbench.lower.state import State
from workbench.lower.statements import (
    Barrier,
    Body,
    Commit,
    For,
    Statement,
    Wait,
    rebuild_root,
    scope,
    stores,
    substituted,
)


@launch_pass(requires=[compact, interleaved, guards_on_stores], provides=[no_staged_loops])
def pipeline_fetches(function: Function, state: State) -> Function:
    """Writes out each software pipeline: a prologue, and a loop whose fetches run ahead."""

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement.stages > 1:
            return _pipelined(statement)
        return statement

    return function.with_root(rebuild_root(function.root, rule))


def _pipelined(loop: For) -> Statement:
    def runs_ahead(statement: Statement) -> bool:
        return any(store.ahead is loop.var for store in stores(statement))

    early = tuple(filter(runs_ahead, loop.body))
    rest = tuple(statement for statement in loop.body if statement not in early)
    lead = loop.stages - 1

    def fetch(iteration: Index) -> Body:
        exists = (Bound(iteration, None, loop.var.extent),)
        is_needed = tuple(bound.substitute({loop.var: iteration}) for bound in loop.when)
        return (*substituted(early, {loop.var: iteration}, exists + is_needed), Commit())

    # Every iteration from a tile's fetch to its use must run, since a wait counts the commits in between.
    starts = tuple(bound for bound in loop.when if _only_starts(bound, loop.var))
    when = tuple(bound.substitute({loop.var: loop.var.index + lead}) for bound in starts)
    when += tuple(bound for bound in loop.when if _only_stops(bound, loop.var))
    unchecked = tuple(bound for bound in loop.when if bound not in when)
    if unchecked:
        rest = substituted(rest, {}, unchecked)

    # The fetched buffers now carry values between iterations, so they are allocated outside the loop.
    filled = {store.target.buffer for store in stores(*early)}
    staged = tuple(buffer for buffer in loop.allocates if buffer in filled)
    unstaged = tuple(buffer for buffer in loop.allocates if buffer not in filled)

    stage = Var("stage", lead)
    prologue = For(stage, fetch(stage.index), "unrolled", origin=loop.origin)
    body = (Wait(lead - 1), Barrier(), *fetch(loop.var.index + lead), *rest)
    steady = replace(loop, body=body, stages=1, allocates=unstaged, when=when)
    return scope((prologue, steady), staged)


def _slope(bound: Bound, var: Var) -> int | None:
    """How a one-sided bound's margin changes in each iteration, or None if it does not change steadily."""
    (margin,) = bound.margins()
    slope = margin.coefficient(var)
    return None if var in (margin - var.index * slope).vars else slope


def _only_starts(bound: Bound, var: Var) -> bool:
    slope = _slope(bound, var)
    return slope is not None and slope > 0


def _only_stops(bound: Bound, var: Var) -> bool:
    slope = _slope(bound, var)
    return slope is not None and slope <= 0
