"""Lets a processor pass over the vectors in which no lane has anything to do, as beyond a triangle's edge.

for l < 8: if k * 8 + l < i: ...            ->   for l < 8: if k * 8 < i and k * 8 + l < i: ...
S[l] += A[k, l] if k * 8 + l < i else 0     ->   if k * 8 + l < i: S[l] += A[k, l]

The added guard does not depend on the lane, so it can leave the vector, and become a bound of the loops around it.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.expr import COMBINERS, Binary, Select, conjunction, identity_of, implied_bounds
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, interleaved, keeps_every_block
from workbench.lower.state import State
from workbench.lower.statements import For, Statement, Store, rebuild_root
from workbench.lower.vectors import in_some_lane


@launch_pass(requires=[interleaved, guards_on_stores], ensures=[keeps_every_block])
def skip_idle_vectors(function: Function, state: State) -> Function:
    """Guards each vector by a test of whether any of its lanes runs. A lane that would add an identity does not."""

    def rule(statement: Statement) -> Statement:
        match statement:
            case For(var, (Store() as store,), "vectorized"):
                store = _without_identities(store)
                any_lane = (in_some_lane(guard, var) for guard in store.when if var in guard.vars)
                when = tuple(dict.fromkeys((*filter(None, any_lane), *store.when)))
                return replace(statement, body=(replace(store, when=when),))
        return statement

    return function.with_root(rebuild_root(function.root, rule))


def _without_identities(store: Store) -> Store:
    reducer = store.block.reducer
    match store.value:
        case Binary(operator, own, Select(condition, term, otherwise)) if reducer and own == store.target:
            tests = implied_bounds(condition)
            is_identity = operator == COMBINERS[reducer] and otherwise == identity_of(reducer, own.dtype)
            if is_identity and conjunction(tests) == condition:
                return replace(store, value=Binary(operator, own, term), when=store.when + tests)
    return store
