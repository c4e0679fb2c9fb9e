"""Finds the iterations in which a whole thread block has nothing to do, such as those past a triangle's diagonal.

for jb < 16: fetch; if jb <= ib: use   ->   for jb < 16 where jb <= ib: fetch; use

A store to a buffer that the loop allocates matters only to the other stores of its iteration. So an iteration can be
left out wherever the guards of all the others fail. The condition names no thread, so its barriers stay uniform.
Where only some of the others have such guards, the stores that serve just those get them too.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from workbench.analysis.regions import span
from workbench.ir.buffer import Buffer
from workbench.ir.index import Bound, Var
from workbench.ir.ranges import is_tail_guard
from workbench.ir.simplify import NEVER, Facts, holds, simplify_bounds
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, interleaved, keeps_every_block, no_bound_loops
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    Statement,
    Store,
    allocated_in,
    map_stores,
    scope,
    stores,
    touched_buffers,
)


@launch_pass(requires=[no_bound_loops, interleaved, guards_on_stores], ensures=[keeps_every_block])
def bound_loops(function: Function, state: State) -> Function:
    """Finds the iterations of each loop, and of the host's, in which a core or thread block stores nothing lasting."""
    root = function.root
    counters = frozenset(function.counters)
    # The host evaluates its conditions as linear forms.
    when = tuple(bound for bound in _needed_for_work(root, counters) if not bound.index.depth)
    uniform = counters.union(function.blocks)
    in_block = _worth_skipping(root, uniform, when)
    body = _bounded(root.body, uniform, when + in_block)
    if in_block:
        body = (replace(scope(body), when=in_block),)
    return replace(function, root=replace(root, body=body), when=when)


def _bounded(body: Body, uniform: frozenset[Var], known: Facts) -> Body:
    """`uniform` are the variables on which a thread block agrees, and `known` is what holds of them here."""
    result: list[Statement] = []
    for statement in body:
        if isinstance(statement, For) and statement.kind in ("serial", "unrolled", "parallel"):
            inside = uniform | {statement.var}
            when = _worth_skipping(statement, inside, known) if statement.var.extent > 1 else ()
            guarded = _with_feeders_guarded(statement, inside, known + when)
            statement = replace(statement, body=_bounded(guarded, inside, known + when), when=when)
        result.append(statement)
    return tuple(result)


def _with_feeders_guarded(loop: For, uniform: frozenset[Var], known: Facts) -> Body:
    """The loop's body, where a statement that only fills the loop's own buffers runs only if a reader of them does."""
    if not loop.allocates or not any(store.when for store in stores(loop)):
        return loop.body
    own = set(loop.allocates)
    needs: dict[Buffer, list[Facts]] = {}
    body: list[Statement] = []
    for statement in reversed(loop.body):
        written = {store.target.buffer for store in stores(statement)} - set(allocated_in(statement))
        if written and written <= own:
            when = _common([case for buffer in written for case in needs.get(buffer, [()])])
            when = tuple(bound for bound in when if not holds(bound, known) and not is_tail_guard(bound))
            if when:
                (statement,) = map_stores((statement,), partial(_guarded, when=when))
        else:
            when = _needed_for_work(scope((statement,)), uniform)
        for buffer in touched_buffers(statement):
            needs.setdefault(buffer, []).append(when)
        body.append(statement)
    return tuple(reversed(body))


def _guarded(store: Store, when: Facts) -> Store:
    return replace(store, when=tuple(dict.fromkeys(when + store.when)))


def _worth_skipping(loop: For, uniform: frozenset[Var], known: Facts) -> Facts:
    """The tail of a split is left alone: it is in one tile only, and `split_interior` frees the others of its test."""
    needed = _needed_for_work(loop, uniform)
    return tuple(bound for bound in needed if not holds(bound, known) and not is_tail_guard(bound))


def _needed_for_work(loop: For, uniform: frozenset[Var]) -> Facts:
    """One-sided conditions on `uniform` that hold in each iteration which writes a buffer from outside the loop."""
    own = set(allocated_in(loop))
    guards = dict.fromkeys(store.when for store in stores(loop) if store.target.buffer not in own)
    if () in guards:
        return ()
    return _common([tuple(_projected(when, uniform)) for when in guards])


def _common(cases: list[Facts]) -> Facts:
    """Those of their conditions that hold in every case."""
    candidates = dict.fromkeys(bound for case in cases for bound in case)
    common = [bound for bound in candidates if all(bound in case or holds(bound, case) for case in cases)]
    return tuple(bound for bound in common if bound != NEVER)


def _projected(guards: Facts, uniform: frozenset[Var]) -> Iterator[Bound]:
    """What the guards imply of `uniform`, whatever the other variables are.

    Each guard says that a margin is at least 0. So is the sum of two, from which other variables may cancel:
    `k < j` and `j < i` give `k + 1 < i`.
    """
    margins = [margin for guard in guards for margin in guard.margins()]
    sums = []
    for position, first in enumerate(margins):
        for second in margins[:position]:
            total = first + second
            if (first.vars & second.vars) - uniform - total.vars:
                sums.append(total)
    for margin in margins + sums:
        if not margin.vars.isdisjoint(uniform):
            reach = span(margin, uniform)
            yield from simplify_bounds([Bound(reach.base + (reach.extent - 1), 0, None)])
