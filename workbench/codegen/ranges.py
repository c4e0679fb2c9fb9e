"""Loops that run only where their bodies do anything, in place of a rectangle scanned with an `if`.

for j < 64: if j < i: ...   ->   for j < i: ...
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

from workbench.ir.expr import Binary, Expr, conjunction, vars_in
from workbench.ir.index import ZERO, Bound, constant
from workbench.ir.ranges import Range, narrowed
from workbench.lower.statements import For, If, Let, stores, walk

_SHORT = 32


def _conjuncts(condition: Expr) -> list[Expr]:
    if isinstance(condition, Binary) and condition.operator == "and":
        return _conjuncts(condition.left) + _conjuncts(condition.right)
    return [condition]


def _wants_unrolling(loop: For) -> bool:
    """A local array stays in registers only if the compiler can unroll the short loops that index it."""
    if loop.kind == "unrolled":
        return True
    if loop.var.extent > _SHORT:
        return False
    for store in stores(loop):
        if any(load.buffer.scope == "local" and loop.var in vars_in(load) for load in store.elements):
            return True
    return False


def range_of(loop: For, root: For) -> Range:
    """The iterations that a loop of `root` runs in the source."""
    defined_inside = {statement.var for statement in loop.body if isinstance(statement, Let)}
    branch = loop.body[-1] if len(loop.body) == len(defined_inside) + 1 else None
    if not isinstance(branch, If) or branch.otherwise or _wants_unrolling(loop):
        return Range((ZERO,), (constant(loop.var.extent),), ())

    tests = _conjuncts(branch.condition)
    known_outside = [test for test in tests if isinstance(test, Bound) and test.vars.isdisjoint(defined_inside)]
    # The extent of a named index says nothing of its value.
    named = frozenset(statement.var for statement, _ in walk(root.body) if isinstance(statement, Let))
    return narrowed(loop.var, known_outside, named)


def with_bounds(loop: For, root: For) -> tuple[Expr, Expr, For]:
    """The first value of a loop of `root`, the one that it stops at, and the loop less the tests that these replace.

    C rounds a negative quotient the wrong way, which does no harm: no loop starts below 0.
    """
    iterations = range_of(loop, root)
    if iterations.absorbed:
        branch = loop.body[-1]
        assert isinstance(branch, If)
        rest = tuple(test for test in _conjuncts(branch.condition) if test not in iterations.absorbed)
        inner = (If(conjunction(rest), branch.then),) if rest else branch.then
        loop = replace(loop, body=loop.body[:-1] + inner)
    return _extreme("max", iterations.starts), _extreme("min", iterations.stops), loop


def _extreme(operator: str, values: tuple[Expr, ...]) -> Expr:
    return reduce(partial(Binary, operator), values)
