"""Loops that run only where their bodies do anything, in place of a rectangle scanned with an `if`."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from workbench.ir.expr import Binary, Expr, conjunction
from workbench.ir.index import ZERO, Bound, Var, constant
from workbench.ir.ranges import narrowed
from workbench.lower.statements import For, If, Let, walk


def _conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Binary) and condition.operator == "and":
        return _conjuncts(condition.left) + _conjuncts(condition.right)
    return [condition]


def with_bounds(loop: For, root: For) -> tuple[Expr, Expr, For]:
    """The first value of a loop of `root`, the one that it stops at, and the loop less the tests that these replace.

    C rounds a negative quotient the wrong way, which does no harm: no loop starts below 0.
    """
    *lets, last = loop.body or (None,)
    whole = isinstance(last, If) and not last.otherwise and all(isinstance(let, Let) for let in lets)
    if not whole or not isinstance(last, If) or loop.kind == "unrolled":
        return ZERO, constant(loop.var.extent), loop
    own: set[Var] = {let.var for let in lets if isinstance(let, Let)}
    named = frozenset(statement.var for statement, _ in walk(root.body) if isinstance(statement, Let))
    tests = _conjuncts(last.condition)
    iterations = narrowed(loop.var, (t for t in tests if isinstance(t, Bound) and t.vars.isdisjoint(own)), named)
    rest = tuple(test for test in tests if test not in iterations.absorbed)
    body = (*loop.body[:-1], *((If(conjunction(rest), last.then),) if rest else last.then))
    starts: tuple[Expr, ...] = iterations.starts
    stops: tuple[Expr, ...] = iterations.stops
    return reduce(partial(Binary, "max"), starts), reduce(partial(Binary, "min"), stops), replace(loop, body=body)
