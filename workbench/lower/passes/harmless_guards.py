"""Lets a store run past the edge of a private buffer: it then fills elements that nothing reads.

if j < 83: C_local[j] += a * B_packed[j]   ->   C_local[j] += a * B_packed[j]

All that it reads must be allocated in the launch, and so will be sized to fit, or be kept inside its array by the
other guards.
"""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from itertools import islice, product

from workbench.analysis.layouts import whole_layout
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import HALVES
from workbench.ir.expr import Binary, Cast, Expr, Load, Lookup, Unary, loads
from workbench.ir.expr import walk as walk_expr
from workbench.ir.gathers import has_gathers
from workbench.ir.index import Bound, Var
from workbench.ir.simplify import Facts, holds, interval, simplify_bounds
from workbench.lower.declare import Problems, launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, memory_chosen, no_bound_loops
from workbench.lower.state import State
from workbench.lower.statements import PRIVATE_SCOPES, Store, TileCall, allocated_in, map_stores, stores
from workbench.targets.devices import WARP


def _only_drops_private_guards(before: Function, after: Function, state: State) -> Problems:
    for old, new in zip(stores(before.root), stores(after.root), strict=True):
        if not set(new.when) <= set(old.when):
            yield f"a store of {new.block.name} has a new guard"
        if new.when != old.when and new.target.buffer.scope not in PRIVATE_SCOPES:
            yield f"a store to {new.target.buffer.name}, which is not private, has lost a guard"


@launch_pass(requires=[guards_on_stores, memory_chosen, no_bound_loops], ensures=[_only_drops_private_guards])
def drop_harmless_guards(function: Function, state: State) -> Function:
    """Drops the guards that protect only unread elements of a private buffer."""
    root = function.root
    allocated = set(allocated_in(root))
    partly_written: set[Buffer] = set()
    # A table cannot grow to fit. The other stores to such a buffer keep their guards too, or `fold_tables` could not
    # merge a sum's init with its terms.
    from_tables = {store.target.buffer for store in stores(root) if _looks_up(store)}

    def visit(store: Store) -> Store:
        buffer = store.target.buffer
        if buffer.scope not in PRIVATE_SCOPES:
            return store
        if store.when and buffer not in from_tables and _can_run_past_edge(store, partly_written):
            store = replace(store, when=_needed_guards(store, allocated, function.threads))
        if store.when or _reads_any(store.value, partly_written):
            partly_written.add(buffer)
        return store

    return function.with_root(replace(root, body=map_stores(root.body, visit)))


def _looks_up(store: Store) -> bool:
    return any(isinstance(node, Lookup) for node in walk_expr(store.value))


def _reads_any(expr: Expr, buffers: Container[Buffer]) -> bool:
    return any(load.buffer in buffers for load, _ in loads(expr))


def _can_run_past_edge(store: Store, partly_written: Container[Buffer]) -> bool:
    if store.target.buffer.layout:  # past the edge, a layout need not be one-to-one
        return False
    if has_gathers(store.value):  # an index from past the edge would raise a false alarm
        return False
    if isinstance(store, TileCall):
        return True
    # LLVM would conclude that the guard on the write always holds, and drop it from stores to memory as well.
    return not any(_needs_defined(node) and _reads_any(node, partly_written) for node in walk_expr(store.value))


def _needs_defined(node: Expr) -> bool:
    """Whether it is printed as a call or a test. A compiler may assume that these never get an unwritten value."""
    if isinstance(node, Cast):
        return node.dtype in HALVES or node.value.dtype in HALVES
    if isinstance(node, Unary | Binary):
        return node.dtype in HALVES or node.operator not in ("+", "-", "*", "/")
    return False


def _needed_guards(store: Store, allocated: Container[Buffer], threads: Sequence[Var]) -> Facts:
    """A guard that holds at every element of the target fails only past its edge, so no real element changes."""
    in_range = simplify_bounds(_in_range(store.target))
    kept = store.when
    for guard in store.when:
        if not holds(guard, in_range) or _idles_a_warp(guard, threads):
            continue
        others = tuple(other for other in kept if other != guard)
        if all(load.buffer in allocated or _stays_inside(load, others + known) for load, known, _ in store.touches):
            kept = others
    return kept


def _idles_a_warp(guard: Bound, threads: Sequence[Var]) -> bool:
    """Whether the last warp never passes it. Without it, that warp would work, and its buffers would grow to fit."""
    if not threads or not guard.vars <= set(threads):
        return False
    last_warp = islice(product(*(reversed(range(var.extent)) for var in threads)), WARP)
    return not any(guard.evaluate(dict(zip(threads, thread, strict=True))) for thread in last_warp)


def _in_range(load: Load) -> list[Bound]:
    return [Bound(index, 0, size) for index, size in zip(load.indices, load.buffer.shape, strict=True)]


def _stays_inside(load: Load, facts: Facts) -> bool:
    if load.buffer.layout is None:
        return all(holds(bound, facts) for bound in _in_range(load))
    layout, size = whole_layout(load.buffer)
    (offset,) = layout.apply(load.indices)
    low, high = interval(offset, facts)
    return low >= 0 and high < size
