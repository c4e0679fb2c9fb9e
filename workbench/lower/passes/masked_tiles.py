"""Gives the tiles that no mask cuts a loop of their own, in a launch on tensor cores.

    for t <= b: S = j <= i ? x : -inf   ->   for t < b: S = x
                                             for t == b: S = j <= i ? x : -inf

The iterations keep their order, and the conditions name no thread, so barriers and pipelines stay as they are.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import isfinite

from workbench.analysis.regions import span
from workbench.analysis.solve import counterexample, solve
from workbench.ir.expr import Const, Expr, Select, identity_of, implied_bounds, rewrite, simplify_expr
from workbench.ir.expr import walk as walk_expr
from workbench.ir.index import Bound, Var
from workbench.ir.simplify import NEVER, Facts, simplify_bounds
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, no_staged_loops, synchronized
from workbench.lower.state import State
from workbench.lower.statements import Body, For, Statement, Store, map_stores, stores, substituted

_MOST_CUTS = 3  # each is another copy of the loop

_Masks = dict[Bound, list[Bound]]
"""Conditions on an iteration, each with the masks that then let all of its elements through."""


@launch_pass(requires=[no_staged_loops, synchronized, guards_on_stores])
def peel_masked_tiles(function: Function, state: State) -> Function:
    """On tensor cores, gives the iterations that a mask cuts loops of their own, and the others no mask."""
    if not function.fragments:
        return function
    root = function.root
    return function.with_root(replace(root, body=_peeled(root.body, frozenset(function.counters + function.blocks))))


def _peeled(body: Body, uniform: frozenset[Var]) -> Body:
    result: list[Statement] = []
    for statement in body:
        if not isinstance(statement, For):
            result.append(statement)
            continue
        inside = uniform | {statement.var}
        masks = _masks(statement, inside) if statement.kind == "serial" and statement.var.extent > 1 else {}
        if masks:
            result += _stretches(statement, masks)
        else:
            result.append(replace(statement, body=_peeled(statement.body, inside)))
    return tuple(result)


def _masks(loop: For, uniform: frozenset[Var]) -> _Masks:
    """Those of statements on registers, for which the condition changes once in the course of the loop."""
    masks: _Masks = {}
    for store in stores(loop):
        if store.target.buffer.scope != "local" or store.ahead:
            continue
        for margin in (margin for bound in _letting_through(store.value) for margin in bound.margins()):
            throughout = simplify_bounds([Bound(span(margin, uniform).base, 0, None)])
            if len(throughout) == 1 and throughout[0] != NEVER and throughout[0].slope(loop.var):
                masks.setdefault(throughout[0], []).append(Bound(margin, 0, None))
    return masks


def _letting_through(value: Expr) -> Iterator[Bound]:
    """What holds where each choice passes over its constant, or over its infinity if it has two."""
    for node in walk_expr(value):
        match node:
            case Select(condition, Const(first), Const(second)) if isfinite(first) != isfinite(second):
                yield from implied_bounds(condition, isfinite(first))
            case Select(condition, _, Const()):
                yield from implied_bounds(condition)
            case Select(condition, Const(), _):
                yield from implied_bounds(condition, False)


def _stretches(loop: For, masks: _Masks) -> Iterator[Statement]:
    """The iterations before each rising condition holds, those in which all do, and those after each other fails."""
    # One that follows from the others comes last, and spares some of the masked iterations its own mask.
    cuts = list(dict.fromkeys((*_essential(tuple(masks), loop.when), *masks)))
    rising = [cut for cut in cuts[:_MOST_CUTS] if (cut.slope(loop.var) or 0) > 0]
    falling = [cut for cut in cuts[:_MOST_CUTS] if cut not in rising]

    stretches: list[Facts] = [(*rising[:at], *cut.negations()) for at, cut in enumerate(rising)]
    stretches.append((*rising, *falling))
    stretches += [(*rising, *falling[at + 1 :], *cut.negations()) for at, cut in enumerate(falling)]
    for stretch in stretches:
        when = simplify_bounds(loop.when + stretch)
        if NEVER not in when and solve(when) is not None:
            passed = [mask for cut, own in masks.items() if _follows(cut, when) for mask in own]
            yield from _stretch(loop, _essential(when), simplify_bounds(dict.fromkeys(passed)))


def _follows(claim: Bound, facts: Facts) -> bool:
    return counterexample([claim], facts) is None


def _essential(bounds: Facts, known: Facts = ()) -> Facts:
    """Without those that follow from the others and from what is `known`."""
    kept = bounds
    for bound in bounds:
        others = tuple(other for other in kept if other != bound)
        if _follows(bound, known + others):
            kept = others
    return kept


def _stretch(loop: For, when: Facts, passed: Facts) -> Body:
    """The iterations that meet `when`, in which the masks `passed` hold. It is empty if they do nothing."""
    tested = frozenset().union(*(bound.vars for bound in when))
    guards = dict.fromkeys(guard for store in stores(loop) for guard in store.when if guard.vars <= tested)
    certain = {guard for guard in guards if _follows(guard, when)}
    impossible = {guard for guard in guards if solve((*when, guard)) is None}

    def unmasked(store: Store) -> Store | Body:
        if any(isinstance(node, Select) for node in walk_expr(store.value)):
            store = replace(store, value=_decided(store.value, passed, when))
        adds_nothing = store.block.reducer == "sum" and store.increment == identity_of("sum", store.target.dtype)
        if adds_nothing or not impossible.isdisjoint(store.when):
            return ()
        return replace(store, when=tuple(guard for guard in store.when if guard not in certain))

    var = Var(loop.var.name, loop.var.extent)
    renamed = {loop.var: var.index}
    body = substituted(map_stores(loop.body, unmasked), renamed)
    return (replace(loop, var=var, body=body, when=tuple(bound.substitute(renamed) for bound in when)),) if body else ()


def _decided(value: Expr, passed: Facts, when: Facts) -> Expr:
    """Only the conditions are simplified, so that each address keeps the form in which its alignment shows."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, Bound):
            for facts in (passed, when):
                if isinstance(known := simplify_expr(node, facts), Const):
                    return known
        return node

    return simplify_expr(rewrite(value, rule))
