"""Keeps the guards of tails out of hot loops, by giving whole tiles a version of their own.

for j < 8: if j0 * 8 + j < 83: ...   ->   if j0 < 10: for j < 8: ...
                                          else: for j < 8: if j0 * 8 + j < 83: ...
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import dropwhile
from math import prod

from workbench.analysis.regions import span
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Select, conjunction
from workbench.ir.index import Bound, Var
from workbench.ir.simplify import NEVER, simplify_bound, simplify_bounds
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import flat, guards_on_stores, interleaved, keeps_every_block
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    If,
    Statement,
    Store,
    loops,
    map_stores,
    placed_stores,
    scope,
    scoped,
    stores,
    synchronizes,
)

_MAX_NESTED_VERSIONS = 3
_MANY_COPIES = 8


@dataclass(frozen=True, slots=True)
class _Interior:
    """Where `condition` holds, a guard holds in all of its nest. A `hot` one is tested as far out as can be."""

    condition: Bound
    hot: bool


_Pending = Mapping[Bound, _Interior]
"""The guards that have no version without them yet."""


@launch_pass(requires=[flat, interleaved, guards_on_stores], destroys=[guards_on_stores], ensures=[keeps_every_block])
def split_interior(function: Function, state: State) -> Function:
    """Gives unrolled and vector nests a second, unguarded version for the tiles that lie wholly inside."""
    root = function.root
    pending = _interiors(root.body, frozenset(function.threads))
    if not pending:
        return function
    return function.with_root(scope(_versions(root.body, root.allocates, pending, _MAX_NESTED_VERSIONS)))


def _is_nest(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.kind in ("unrolled", "vectorized")


def _interiors(body: Body, threads: frozenset[Var]) -> _Pending:
    """The guards that cost: those that cut a vector, and those in the unrolled loops of a reduction or a long fetch."""
    interiors: dict[Bound, _Interior] = {}
    for store, path in placed_stores(*body):
        nest = {loop.var for loop in dropwhile(lambda loop: not _is_nest(loop), path)}
        hot = store.block.reducer is not None
        costly = nest if hot else {loop.var for loop in path if loop.kind == "vectorized"}
        from_global = any(buffer.scope == "global" for buffer in store.block.inputs)
        pads_tile = from_global and store.target.buffer.scope == "shared" and isinstance(store.value, Select)
        for guard in store.when:
            # The assembler works out each guarded copy's addresses afresh, in about ten instructions. Around a
            # padding's test, a guard that all threads share becomes a branch, and each load then waits for the last.
            is_fetch = store.ahead is not None or (pads_tile and guard.vars.isdisjoint(threads))
            many_copies = is_fetch and prod(var.extent for var in guard.vars & nest) >= _MANY_COPIES
            if guard.vars.isdisjoint(costly) and not many_copies:
                continue
            condition = _holds_throughout(guard, nest)
            # A condition on the thread alone would only make each warp run both versions.
            if condition is None or condition == NEVER or condition.vars <= threads:
                continue
            if hot or guard not in interiors:
                interiors[guard] = _Interior(condition, hot)
    return interiors


def _holds_throughout(guard: Bound, nest: set[Var]) -> Bound | None:
    """The nest keeps the guard's index in `[base, base + extent)`, so it is enough that both ends pass."""
    reach = span(guard.index, guard.vars - nest)
    high = None if guard.high is None else guard.high - reach.extent + 1
    return simplify_bound(Bound(reach.base, guard.low, high))


def _versions(body: Body, allocates: tuple[Buffer, ...], pending: _Pending, budget: int) -> Body:
    """`body` and its buffers, branched here or further in. `budget` is how many more branches may nest."""
    ready = _testable_before(body, pending)
    # A test may differ between threads, so nothing that all must reach can stand under it.
    if not ready or not budget or synchronizes(*body):
        return scoped(_versions_inside(body, pending, budget), allocates)

    def unguarded(store: Store) -> Store:
        return replace(store, when=tuple(guard for guard in store.when if guard not in ready))

    later = {guard: interior for guard, interior in pending.items() if guard not in ready}
    test = conjunction(simplify_bounds(ready.values()))
    # Each version declares its own buffers, so that the guarded one cannot force the other's out of registers.
    whole = _versions(map_stores(body, unguarded), allocates, later, budget - 1)
    tail = _versions(body, allocates, later, budget - 1)
    return (If(test, whole, tail),)


def _versions_inside(body: Body, pending: _Pending, budget: int) -> Body:
    result: list[Statement] = []
    for statement in body:
        if len(body) > 1:
            result += _versions((statement,), (), pending, budget)
        elif isinstance(statement, For):
            inner = _versions(statement.body, statement.allocates, pending, budget)
            result.append(replace(statement, body=inner, allocates=()))
        else:
            result.append(statement)
    return tuple(result)


def _testable_before(body: Body, pending: _Pending) -> dict[Bound, Bound]:
    """The guards that are to be tested just outside `body`, each with its test."""
    counters = {loop.var for loop in loops(*body)}
    present = {guard for store in stores(*body) for guard in store.when}
    at_nest = len(body) == 1 and _is_nest(body[0])
    ready = {}
    for guard, interior in pending.items():
        if guard in present and (interior.hot or at_nest) and interior.condition.vars.isdisjoint(counters):
            ready[guard] = interior.condition
    return ready
