"""Moves loops of independent iterations inwards, to just around the stores that use them.

That is what a virtual thread means: its iterations advance together, and work that they have in common, such as a
shared fetch, is done once. A vectorized loop is moved the same way, so that each vector loop holds one store.

    for v in virtual: for k: fetch(k); use(v, k)   ->   for k: fetch(k); for v: use(v, k)
"""

from __future__ import annotations

from dataclasses import replace

from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import compact, guards_on_stores, interleaved, virtual_loops_marked
from workbench.lower.state import State
from workbench.lower.statements import Body, For, Shuffle, Statement, Store, TileCall, scoped

_LONGEST_UNROLLED = 64


@launch_pass(requires=[virtual_loops_marked, compact, guards_on_stores], provides=[interleaved])
def interleave(function: Function, state: State) -> Function:
    """Moves virtual and vectorized loops inwards, to just around each store that uses them."""
    unroll = state.target.is_gpu  # there, a thread's slices must stay in registers

    def convert(body: Body, moving: tuple[For, ...]) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Store):
                used = [loop for loop in moving if loop.var in statement.vars]
                result.append(_wrapped(statement, used, unroll))
            elif isinstance(statement, For) and statement.kind in ("virtual", "vectorized"):
                inner = convert(statement.body, (*moving, statement))
                result += scoped(inner, statement.allocates)
            elif isinstance(statement, For):
                unplaced = tuple(loop for loop in moving if loop.var is not statement.var)
                result.append(replace(statement, body=convert(statement.body, unplaced)))
        return tuple(result)

    root = function.root
    return function.with_root(replace(root, body=convert(root.body, ())))


def _wrapped(store: Store, around: list[For], unroll: bool) -> Statement:
    """The store inside those loops, with the vectorized ones innermost. Only the very innermost stays so."""
    vectors_last = sorted(around, key=lambda loop: loop.kind == "vectorized")
    statement: Statement = store
    for loop in reversed(vectors_last):
        if loop.kind == "vectorized" and statement is store and not isinstance(store, Shuffle | TileCall):
            kind = "vectorized"
        elif unroll and loop.var.extent <= _LONGEST_UNROLLED:
            kind = "unrolled"
        else:
            kind = "serial"
        statement = For(loop.var, (statement,), kind, origin=loop.origin)
    return statement
