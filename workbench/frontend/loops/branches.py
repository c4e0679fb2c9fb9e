"""An `if` on data. Its statements always run, and where the test fails each stores what was there already.

if A[i] > 0:            condition[i] = A[i] > 0
    B[i] = A[i]    ->   B[i] = A[i] if condition[i] else B[i]
    A[i] = 0            A[i] = 0 if condition[i] else A[i]

A choice evaluates only the arm taken, so the statements' own reads are made only where Python makes them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.frontend.expressions.values import Value, derived
from workbench.frontend.loops.drafts import Draft, Nest, Store
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Const, Expr, Select, identity_of
from workbench.ir.simplify import Facts


def as_one_store(test: Value, then: Sequence[Draft], otherwise: Sequence[Draft], domain: Facts) -> Store | None:
    """The whole `if` as one statement, if it sets one element. Its test then needs no variable."""
    match then, otherwise:
        case [Store() as only], []:
            return _predicated_store(only, test, True)
        case [], [Store() as only]:
            return _predicated_store(only, test, False)
        case [Store() as first], [Store() as second] if first.target == second.target:
            if first.domain == second.domain == domain:
                return replace(first, value=_chosen(test, first.value, second.value))
    return None


def predicated(drafts: Sequence[Draft], test: Value, truth: bool) -> list[Draft]:
    """The statements, changing nothing unless `test` has the value `truth`."""
    changed: list[Draft] = []
    for draft in drafts:
        if isinstance(draft, Nest):
            changed.append(replace(draft, body=predicated(draft.body, test, truth)))
        else:
            changed.append(_predicated_store(draft, test, truth))
    return changed


def _predicated_store(store: Store, test: Value, truth: bool) -> Store:
    def either(taken: Value, skipped: Expr) -> Value:
        arms = (taken, Value(skipped)) if truth else (Value(skipped), taken)
        return _chosen(test, *arms)

    target = store.target
    match store.value.expr:
        case _ if store.is_first:
            value = either(store.value, identity_of("sum", target.dtype))
        case Binary("+" | "-" | "max" | "min" as operator, left, right) if left == target:
            # It stays an update, which rfactor knows:  x + (term if test else 0)
            term = either(replace(store.value, expr=right), _neutral(operator, target.dtype))
            value = derived(Binary(operator, target, term.expr), term)
        case _:
            value = either(store.value, target)
    return replace(store, value=value)


def _neutral(operator: str, dtype: str) -> Const:
    """The right operand that leaves any left one as it is, even -0.0."""
    if operator == "+" and dtype in FLOATS:
        return Const(-0.0, dtype)
    return identity_of("sum" if operator in ("+", "-") else operator, dtype)


def _chosen(test: Value, then: Value, otherwise: Value) -> Value:
    return as_extreme(derived(Select(test.expr, then.expr, otherwise.expr), test, then, otherwise, weak=False))


def as_extreme(value: Value) -> Value:
    """`b if a < b else a` of integers as `max(a, b)`, and likewise `min`. Floats differ there, by NaN."""
    match value.expr:
        case Select(Binary("<" | "<=", lesser, greater), then, otherwise) if then.dtype not in (*FLOATS, "bool"):
            if (then, otherwise) == (greater, lesser):
                return replace(value, expr=Binary("max", otherwise, then))
            if (then, otherwise) == (lesser, greater):
                return replace(value, expr=Binary("min", otherwise, then))
    return value
