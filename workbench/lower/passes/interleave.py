"""Moves loops of independent iterations inwards, to just around the stores that use them.

That is what a virtual thread means: its iterations advance together, and work that they have in common, such as a
shared fetch, is done once. A vectorized loop is moved the same way, so that each vector loop holds one store.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.program import VIRTUAL_TAGS
from workbench.lower.statements import Body, Call, For, Shuffle, Statement, Store, rebuild_root, scope

_LONGEST_UNROLLED = 64


def mark_interleaved(root: For) -> For:
    def rule(statement: Statement) -> Statement:
        if not isinstance(statement, For):
            return statement
        if statement.kind in VIRTUAL_TAGS:
            return replace(statement, kind="virtual")
        # Moving a long loop inwards would multiply the buffers inside it, and gain nothing.
        innermost = not statement.owns and all(isinstance(inner, Store) for inner in statement.body)
        if statement.kind == "vectorized" and statement.var.extent > _LONGEST_UNROLLED and not innermost:
            return replace(statement, kind="serial")
        return statement

    return rebuild_root(root, rule)


def interleave(root: For, unroll: bool) -> For:
    """Buffers must already have a slice for each iteration. With `unroll`, short virtual loops are unrolled."""

    def convert(body: Body, moving: tuple[For, ...]) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Store):
                result.append(_wrapped(statement, [loop for loop in moving if loop.var in statement.vars], unroll))
            elif isinstance(statement, For) and statement.kind in ("virtual", "vectorized"):
                inner = convert(statement.body, (*moving, statement))
                result += (scope(inner, statement.owns),) if statement.owns else inner
            elif isinstance(statement, For):
                unplaced = tuple(loop for loop in moving if loop.var is not statement.var)
                result.append(replace(statement, body=convert(statement.body, unplaced)))
        return tuple(result)

    return replace(root, body=convert(root.body, ()))


def _wrapped(store: Store, loops: list[For], unroll: bool) -> Statement:
    statement: Statement = store
    for loop in sorted(loops, key=lambda loop: loop.kind == "vectorized")[::-1]:
        if loop.kind == "vectorized" and statement is store and not isinstance(store, Shuffle | Call):
            kind = "vectorized"
        else:
            kind = "unrolled" if unroll and loop.var.extent <= _LONGEST_UNROLLED else "serial"
        statement = For(loop.var, (statement,), kind, origin=loop.origin)
    return statement
