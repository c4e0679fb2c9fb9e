"""Keeps the guards of ragged edges out of the inner loops."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from workbench.analysis.layouts import whole_layout
from workbench.analysis.regions import span
from workbench.ir.buffer import Buffer
from workbench.ir.conditions import spelled_out
from workbench.ir.dtypes import HALVES
from workbench.ir.expr import Binary, Cast, Expr, Load, Lookup, Unary, conjunction, loads
from workbench.ir.expr import walk as walk_expr
from workbench.ir.index import Bound, Var
from workbench.ir.simplify import NEVER, Facts, holds, interval, simplify_bound, simplify_bounds
from workbench.lower.statements import (
    Body,
    Call,
    For,
    If,
    Statement,
    Store,
    loops,
    map_stores,
    owned,
    scope,
    synchronizes,
    walk,
)

_MAX_NESTED_VERSIONS = 3
_MANY_COPIES = 8


def _in_range(load: Load) -> list[Bound]:
    return [Bound(index, 0, size) for index, size in zip(load.indices, load.buffer.shape, strict=True)]


def _needs_defined(node: object) -> bool:
    """Whether it is printed as a call or a test. A compiler may assume that these never get an unwritten value."""
    if isinstance(node, Cast):
        return node.dtype in HALVES or node.value.dtype in HALVES
    return isinstance(node, Unary | Binary) and (node.dtype in HALVES or node.operator not in ("+", "-", "*", "/"))


def drop_harmless_guards(root: For) -> For:
    """Let a store run past the edge of a local buffer: it then fills elements that nothing reads.

    All that it reads must be owned, and so will be allocated to fit, or be kept inside its array by the other guards.
    """
    inside = set(owned(root))
    partly_written: set[Buffer] = set()

    def may_be_unwritten(expr: Expr) -> bool:
        return any(load.buffer in partly_written for load, _ in loads(expr))

    def safe(load: Load, facts: Facts) -> bool:
        if load.buffer in inside:
            return True
        if load.buffer.layout is None:
            return all(holds(bound, facts) for bound in _in_range(load))
        layout, size = whole_layout(load.buffer)
        low, high = interval(layout.apply(load.indices)[0], facts)
        return low >= 0 and high < size

    def relax(store: Store) -> Store:
        buffer: Buffer = store.target.buffer
        if not store.when or buffer.scope != "local" or buffer.layout:
            return store
        if any(isinstance(node, Lookup) for node in walk_expr(store.value)):
            return store
        # LLVM would conclude that the guard on the write always holds, and drop it from stores to memory as well.
        if not isinstance(store, Call) and any(map(may_be_unwritten, filter(_needs_defined, walk_expr(store.value)))):
            return store
        in_range, kept = simplify_bounds(_in_range(store.target)), store.when
        for guard in (guard for guard in store.when if holds(guard, in_range)):
            others = _without(kept, (guard,))
            if all(safe(load, others + known) for load, known, _ in store.touches):
                kept = others
        return replace(store, when=kept)

    def visit(store: Store) -> Store:
        relaxed = relax(store)
        if store.target.buffer.scope == "local" and (relaxed.when or may_be_unwritten(store.value)):
            partly_written.add(store.target.buffer)
        return relaxed

    return replace(root, body=map_stores(root.body, visit))


@dataclass(frozen=True, slots=True)
class _Interior:
    """Where `condition` holds, a guard holds in all of its nest. A `hot` one is tested as far out as can be."""

    condition: Bound
    hot: bool


def _is_nest(statement: Statement) -> bool:
    return isinstance(statement, For) and statement.kind in ("unrolled", "vectorized")


def _interiors(body: Body, threads: frozenset[Var]) -> dict[Bound, _Interior]:
    """The guards that cost: those that cut a vector, and those in the unrolled loops of a reduction or a long fetch."""
    interiors: dict[Bound, _Interior] = {}
    for store, path in ((statement, path) for statement, path in walk(body) if isinstance(statement, Store)):
        first = next((depth for depth, loop in enumerate(path) if _is_nest(loop)), len(path))
        inner, hot = {loop.var for loop in path[first:]}, store.block.reducer is not None
        costly = inner if hot else {loop.var for loop in path if loop.kind == "vectorized"}
        for guard in store.when:
            # The assembler works out each guarded copy's addresses afresh, in about ten instructions.
            many_copies = store.ahead is not None and prod(var.extent for var in guard.vars & inner) >= _MANY_COPIES
            if guard.vars.isdisjoint(costly) and not many_copies:
                continue
            reach = span(guard.index, guard.vars - inner)
            high = None if guard.high is None else guard.high - reach.extent + 1
            condition = simplify_bound(Bound(reach.base, guard.low, high))
            # A condition on the thread alone would only make each warp run both versions.
            if condition and condition != NEVER and not condition.vars <= threads and (hot or guard not in interiors):
                interiors[guard] = _Interior(condition, hot)
    return interiors


def split_interior(root: For, threads: frozenset[Var]) -> For:
    """Give unrolled and vector nests a second, unguarded version for the tiles that lie wholly inside."""

    def versions(body: Body, owns: tuple[Buffer, ...], pending: dict[Bound, _Interior], budget: int) -> Body:
        counters = {loop.var for loop in loops(*body)}
        present = {guard for s, _ in walk(body) if isinstance(s, Store) for guard in s.when}
        at_nest = len(body) == 1 and _is_nest(body[0])
        ready = {
            guard: interior.condition
            for guard, interior in pending.items()
            if guard in present and (interior.hot or at_nest) and interior.condition.vars.isdisjoint(counters)
        }
        if not ready or not budget or synchronizes(*body):
            inner = tuple(s for statement in body for s in descend(statement, pending, budget, len(body) > 1))
            return (scope(inner, owns),) if owns else inner
        later = {guard: interior for guard, interior in pending.items() if guard not in ready}
        bare = map_stores(body, lambda store: replace(store, when=tuple(g for g in store.when if g not in ready)))
        # Each version declares its own buffers, so that the guarded one cannot force the other's out of registers.
        test = conjunction(simplify_bounds(ready.values()))
        return (If(test, versions(bare, owns, later, budget - 1), versions(body, owns, later, budget - 1)),)

    def descend(statement: Statement, pending: dict[Bound, _Interior], budget: int, try_alone: bool) -> Body:
        if try_alone:
            return versions((statement,), (), pending, budget)
        if not isinstance(statement, For):
            return (statement,)
        return (replace(statement, body=versions(statement.body, statement.owns, pending, budget), owns=()),)

    if not (conditions := _interiors(root.body, threads)):
        return root
    return scope(versions(root.body, root.owns, conditions, _MAX_NESTED_VERSIONS))


def hoist_guards(root: For) -> For:
    """Turn guards into `if` statements, as far out as they go. A barrier has none, so none passes it."""

    def lift(statement: Statement) -> tuple[Facts, Statement]:
        if isinstance(statement, Store):
            return statement.when, replace(statement, when=())
        if isinstance(statement, If):
            return (), If(
                statement.condition, *(_grouped([*map(lift, arm)]) for arm in (statement.then, statement.otherwise))
            )
        if not isinstance(statement, For) or not statement.body:
            return (), statement
        parts = [lift(inner) for inner in statement.body]
        common = tuple(g for g in parts[0][0] if statement.var not in g.vars and all(g in own for own, _ in parts))
        return common, replace(statement, body=_grouped([(_without(own, common), inner) for own, inner in parts]))

    return replace(root, body=_grouped([lift(statement) for statement in root.body]))


def _without(guards: Facts, known: Facts) -> Facts:
    return tuple(guard for guard in guards if guard not in known)


def _plainly(guard: Bound) -> Expr:
    """`x < 1` reads better as `x == 0`."""
    first = guard.high == 1 and guard.low is None and interval(guard.index)[0] == 0
    spelled = spelled_out(guard)
    return Bound.zero(guard.index) if first and spelled is guard else spelled


def _grouped(parts: list[tuple[Facts, Statement]]) -> Body:
    """Neighbours that have guards in common share one `if`."""
    body: list[Statement] = []
    start = 0
    while start < len(parts):
        common, end = parts[start][0], start + 1
        while end < len(parts) and (shared := tuple(guard for guard in common if guard in parts[end][0])):
            common, end = shared, end + 1
        if common:
            body.append(
                If(
                    conjunction(tuple(map(_plainly, common))),
                    _grouped([(_without(own, common), s) for own, s in parts[start:end]]),
                )
            )
        else:
            body.append(parts[start][1])
        start = end
    return tuple(body)
