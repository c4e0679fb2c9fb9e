"""How often a lowered statement runs. Large spaces are sampled, so the cost does not grow with the tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from workbench.ir.expr import Binary, Branches, Const, Expr, Unary, substitute, vars_in
from workbench.ir.gathers import has_gathers, scattered
from workbench.ir.index import Bound, Index, Var
from workbench.ir.linking import linked_groups
from workbench.ir.memo import memoized
from workbench.lower.function import Function
from workbench.lower.statements import Body, For, If, Let, Statement, Store

_COUNTED = 8192
_CORNERS = 32
_MOST_CALLS_COUNTED = 2**22


@dataclass(frozen=True, slots=True)
class Occurrence:
    """`store` runs in `iterations` iterations of its `loops`, less those where a branch fails. `lets` names indices."""

    store: Store
    loops: tuple[For, ...]
    iterations: int
    branches: Branches
    lets: Mapping[Var, Index]


class Reached(NamedTuple):
    """`statement` runs in each iteration of its `loops` in which all `branches` are taken. `lets` names indices."""

    statement: Statement
    loops: tuple[For, ...]
    branches: Branches
    lets: Mapping[Var, Index]


def occurrences(function: Function) -> list[Occurrence]:
    """Each store of a launch, in the order of the source. The counts are for an average call."""
    threads = prod(var.extent for var in function.hardware.values())
    scale = threads / _share_called(function)
    found = []
    for statement, loops, branches, lets in reached(function):
        if isinstance(statement, Store):
            guards = resolved([(guard, True) for guard in statement.when], lets)
            iterations = prod(loop.var.extent for loop in loops)
            iterations = round(iterations * scale) if function.when else iterations * threads
            found.append(Occurrence(statement, loops, iterations, branches + guards, lets))
    return found


def reached(function: Function) -> Iterator[Reached]:
    """Every statement of a launch, parents first, with what stands around it."""

    def visit(body: Body, loops: tuple[For, ...], branches: Branches, lets: Mapping[Var, Index]) -> Iterator[Reached]:
        for statement in body:
            if isinstance(statement, Store) and has_gathers(statement.value):
                statement = replace(statement, value=scattered(statement.value))
            yield Reached(statement, loops, branches, lets)
            match statement:
                case Let(var, Index() as value):
                    lets = {**lets, var: value.substitute(lets)}
                case For():
                    yield from visit(statement.body, (*loops, statement), branches, lets)
                case If(condition, then, otherwise):
                    yield from visit(then, loops, branches + resolved([(condition, True)], lets), lets)
                    yield from visit(otherwise, loops, branches + resolved([(condition, False)], lets), lets)

    return visit(function.root.body, (), _call_conditions(function), {})


def share_of_call(function: Function, branches: Branches) -> float:
    """`share_taken` for branches from `reached`, among the calls that the host makes."""
    return share_taken(branches) / _share_called(function)


def calls_of(function: Function) -> int:
    """How often the host launches it."""
    iterations = prod(counter.extent for counter in function.counters)
    conditions = _call_conditions(function)
    tested = list(branch_vars(conditions))
    extents = [var.extent for var in tested]
    if prod(extents) > _MOST_CALLS_COUNTED:
        return round(iterations * share_taken(conditions))
    values = dict(zip(tested, np.indices(extents, sparse=True), strict=True))
    return iterations // prod(extents) * int(np.sum(taken(conditions, values)))


def _call_conditions(function: Function) -> Branches:
    return tuple((bound, True) for bound in function.when)


def _share_called(function: Function) -> float:
    return share_taken(_call_conditions(function)) or 1


def resolved(branches: Iterable[tuple[Expr, bool]], lets: Mapping[Var, Index]) -> Branches:
    """The branches in terms of loop counters, with a conjunction as a branch for each of its parts."""
    result: Branches = ()
    for condition, truth in branches:
        # `a and b` is true, and `a or b` is false, only where both parts are.
        splitting = "and" if truth else "or"
        if isinstance(condition, Binary) and condition.operator == splitting:
            result += resolved([(condition.left, truth), (condition.right, truth)], lets)
        else:
            result += ((substitute(condition, lets), truth),)
    return result


def branch_vars(branches: Branches) -> frozenset[Var]:
    return frozenset().union(*(vars_in(condition) for condition, _ in branches))


def taken(branches: Branches, values: Mapping[Var, Any]) -> Any:
    """Where all of the branches can be taken. One that depends on data counts as taken."""
    result = True
    for condition, truth in branches:
        result = result & _can_be(condition, truth, values)
    return result


def _can_be(condition: Expr, truth: bool, values: Mapping[Var, Any]) -> Any:
    match condition:
        case Bound():
            return condition.evaluate(values) == truth
        case Const(value):
            return bool(value) == truth
        case Unary("not", inner):
            return _can_be(inner, not truth, values)
        case Binary("and" | "or" as operator, left, right):
            first = _can_be(left, truth, values)
            second = _can_be(right, truth, values)
            needs_both = (operator == "and") == truth
            return first & second if needs_both else first | second
    return True


def points(variables: Iterable[Var], budget: int) -> tuple[dict[Var, NDArray[np.int64]], NDArray[np.float64]]:
    """Values of the variables, and the share of the whole space that each point stands for. The same every time."""
    ordered = sorted(variables, key=lambda var: (var.extent, var.name))
    coordinates, weights = _points(tuple(var.extent for var in ordered), budget)
    return dict(zip(ordered, coordinates, strict=True)), weights


@memoized(32)
def _points(extents: tuple[int, ...], budget: int) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    total = prod(extents)
    if total <= budget:
        return np.indices(extents).reshape(len(extents), total), np.full(total, 1 / total)
    # A Latin hypercube covers each variable evenly. Tails are too rare for it, so the corners are added.
    rng = np.random.default_rng(0)
    sizes = np.array(extents)[:, None]
    strata = rng.permuted(np.tile(np.arange(budget), (len(extents), 1)), axis=1)
    inside = ((strata + rng.random(strata.shape)) / budget * sizes).astype(np.int64)
    # The bits of a corner's number say which variables are at their last value.
    numbers = np.arange(min(_CORNERS, 2 ** len(extents)))
    bits = np.arange(len(extents))[::-1, None]
    corners = (numbers >> bits & 1) * (sizes - 1)
    weights = np.concatenate([np.full(budget, 1 / budget), np.full(corners.shape[1], 1 / total)])
    return np.concatenate([inside, corners], axis=1), weights / weights.sum()


def share_taken(branches: Branches) -> float:
    """The fraction of iterations that take all the branches. Those with no variable in common are counted apart."""
    groups = linked_groups(branches, lambda branch: vars_in(branch[0]))
    return prod((_share_of_group(tuple(members)) for _, members in groups), start=1.0)


@memoized(64)
def _share_of_group(branches: Branches) -> float:
    values, weights = points(branch_vars(branches), _COUNTED)
    return float((weights * taken(branches, values)).sum())
