"""Loops that run only where their bodies do anything, in place of a rectangle scanned with an `if`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from workbench.ir.expr import Binary, Expr, conjunction, vars_in
from workbench.ir.index import ZERO, Bound, constant
from workbench.ir.ranges import narrowed
from workbench.lower.statements import For, If, Let, stores, walk

_SHORT = 32


def _conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Binary) and condition.operator == "and":
        return _conjuncts(condition.left) + _conjuncts(condition.right)
    return [condition]


def _wants_unrolling(loop: For) -> bool:
    """A local array stays in registers only if the compiler can unroll the short loops that index it."""
    local = (load for store in stores(loop) for load, _, _ in store.touches if load.buffer.scope == "local")
    indexes_local = any(loop.var in vars_in(load) for load in local)
    return loop.kind == "unrolled" or (loop.var.extent <= _SHORT and indexes_local)


def with_bounds(loop: For, root: For) -> tuple[Expr, Expr, For]:
    """The first value of a loop of `root`, the one that it stops at, and the loop less the tests that these replace.

    C rounds a negative quotient the wrong way, which does no harm: no loop starts below 0.
    """
    own = {statement.var for statement in loop.body if isinstance(statement, Let)}
    last = loop.body[-1] if len(loop.body) == len(own) + 1 else None
    if not isinstance(last, If) or last.otherwise or _wants_unrolling(loop):
        return ZERO, constant(loop.var.extent), loop
    named = frozenset(statement.var for statement, _ in walk(root.body) if isinstance(statement, Let))
    tests = _conjuncts(last.condition)
    iterations = narrowed(loop.var, (t for t in tests if isinstance(t, Bound) and t.vars.isdisjoint(own)), named)
    rest = tuple(test for test in tests if test not in iterations.absorbed)
    body = (*loop.body[:-1], *((If(conjunction(rest), last.then),) if rest else last.then))
    starts: tuple[Expr, ...] = iterations.starts
    stops: tuple[Expr, ...] = iterations.stops
    return reduce(partial(Binary, "max"), starts), reduce(partial(Binary, "min"), stops), replace(loop, body=body)
