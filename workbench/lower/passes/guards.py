"""Turns guards into `if` statements, as far out as they go.

for j: if i < 37: B[i, j] = ...; if i < 37: C[i, j] = ...   ->   if i < 37: for j: B[i, j] = ...; C[i, j] = ...

A guard leaves a loop only if all of its statements have it. A barrier or a shuffle has none but those of
its loop's `when`, on which the whole thread block agrees.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from workbench.ir.conditions import spelled_out
from workbench.ir.expr import Expr, conjunction, implied_bounds
from workbench.ir.index import Bound
from workbench.ir.simplify import Facts, interval
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_hoisted, keeps_every_block, no_vector_loops
from workbench.lower.state import State
from workbench.lower.statements import Body, For, If, Statement, Store, VectorStore, scope, synchronizes

_Guarded = tuple[Facts, Statement]
"""A statement, and the guards that have been lifted out of it."""


@launch_pass(requires=[no_vector_loops], provides=[guards_hoisted], ensures=[keeps_every_block])
def hoist_guards(function: Function, state: State) -> Function:
    """Turns guards into `if` statements, as far out as they go."""
    root = function.root
    return function.with_root(replace(root, body=_hoisted(root.body)))


def _hoisted(body: Body) -> Body:
    return _grouped([_lift(statement) for statement in body])


def _lift(statement: Statement) -> _Guarded:
    if isinstance(statement, VectorStore):
        mask = statement.mask
        return tuple(guard for guard in statement.when if guard not in mask), replace(statement, when=mask)
    if isinstance(statement, Store):
        return statement.when, replace(statement, when=())
    if isinstance(statement, If):
        return _lift_from_branches(statement)
    if not isinstance(statement, For) or not statement.body:
        return (), statement

    parts = [_lift(inner) for inner in statement.body]
    skipping = _worth_testing(statement, parts)
    parts = [(skipping + guards, inner) for guards, inner in _without(parts, skipping)]
    first_guards, _ = parts[0]
    common = tuple(guard for guard in first_guards if statement.var not in guard.vars)
    for guards, _ in parts[1:]:
        common = _in_both(common, guards)
    return common, replace(statement, body=_grouped(_without(parts, common)), when=())


def _worth_testing(loop: For, parts: list[_Guarded]) -> Facts:
    """Those of the loop's `when` that save more than the guards of its `parts` do."""
    if not loop.when or synchronizes(loop):
        return loop.when
    shared = reduce(_in_both, (guards for guards, _ in parts))
    if loop.var.extent == 1:
        return () if shared else loop.when
    if loop.kind != "serial" or any(loop.var in guard.vars for guard in shared):
        return ()
    return tuple(bound for bound in loop.when if loop.var in bound.vars)


def _lift_from_branches(branch: If) -> _Guarded:
    """What both arms test leaves them. So does the condition of an `if` with no `else`, if it only tests indices."""
    then = [_lift(inner) for inner in branch.then]
    otherwise = [_lift(inner) for inner in branch.otherwise]
    common = reduce(_in_both, (guards for guards, _ in then + otherwise)) if then else ()
    bounds = implied_bounds(branch.condition)
    if not otherwise and conjunction(bounds) == branch.condition:
        return tuple(dict.fromkeys(bounds + common)), scope(_grouped(_without(then, common)))
    return common, If(branch.condition, _grouped(_without(then, common)), _grouped(_without(otherwise, common)))


def _in_both(first: Facts, second: Facts) -> Facts:
    return tuple(guard for guard in first if guard in second)


def _without(parts: list[_Guarded], known: Facts) -> list[_Guarded]:
    rest = []
    for guards, statement in parts:
        rest.append((tuple(guard for guard in guards if guard not in known), statement))
    return rest


def _grouped(parts: list[_Guarded]) -> Body:
    """Neighbours that have guards in common share one `if`."""
    body: list[Statement] = []
    start = 0
    while start < len(parts):
        common, statement = parts[start]
        end = start + 1
        while end < len(parts):
            shared = _in_both(common, parts[end][0])
            if not shared:
                break
            common = shared
            end += 1
        if common:
            condition = conjunction(tuple(map(_plainly, common)))
            statement = If(condition, _grouped(_without(parts[start:end], common)))
        body.append(statement)
        start = end
    return tuple(body)


def _plainly(guard: Bound) -> Expr:
    """`x < 1` reads better as `x == 0`."""
    is_first = guard.high == 1 and guard.low is None and interval(guard.index)[0] == 0
    spelled = spelled_out(guard)
    return Bound.zero(guard.index) if is_first and spelled is guard else spelled
