"""What the vector passes for a GPU and a CPU have in common, and what code generation must agree with them on."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace

from workbench.analysis.regions import span
from workbench.ir.dtypes import HALVES, itemsize
from workbench.ir.expr import Expr, Load, Select, conjunction, loads, vars_in
from workbench.ir.index import Bound, Index, Var
from workbench.ir.simplify import simplify_bound
from workbench.lower.statements import Body, For, If, Store, loop_over, simplified

_LONGEST_UNROLLED = 16
Widen = Callable[[Store, Var], Body | None]
"""Statements that do a store for every value of its lane, or None if nothing can be made wide."""


def in_pieces(loop: For, widest: int, widen: Widen, fallback: str, start: int = 0, tests_lanes: bool = False) -> Body:
    """The iterations from `start` on: whole vectors of the greatest width that works, then the remainder.

    What is left at the end is a loop of the kind `fallback`. With `tests_lanes`, `widen` can also take a store whose
    guards differ between its lanes.
    """
    (store,) = loop.body
    assert isinstance(store, Store)
    remaining = loop.var.extent - start
    for width in _halvings(widest):
        if width > remaining:
            continue
        piece = Var(f"{loop.var.name}_vector", remaining // width)
        lane = Var(loop.var.name, width)
        by_lane = simplified(store, {loop.var: piece.index * width + lane.index + start})
        vectors: Body = ()
        if by_lane:  # otherwise its guards exclude all of these iterations
            guards_fit = tests_lanes or all(lane not in guard.vars for guard in by_lane[0].when)
            wide = widen(by_lane[0], lane) if guards_fit else None
            if not wide:
                continue
            vectors = loop_over(piece, wide, _kind(piece, "serial"), loop.origin)
        return vectors + in_pieces(loop, width // 2, widen, fallback, start + piece.extent * width, tests_lanes)

    if not remaining:
        return ()
    lane = Var(loop.var.name, remaining)
    kind = fallback if fallback == "simd" else _kind(lane, fallback)
    return loop_over(lane, simplified(store, {loop.var: lane.index + start}), kind, loop.origin)


def _halvings(width: int) -> Iterator[int]:
    while width > 1:
        yield width
        width //= 2


def by_arms(store: Store, lane: Var, widen: Widen) -> Body | None:
    """A choice that all lanes make alike, as in a padding, becomes a branch around each arm's own vectors."""
    choice = store.value
    if not isinstance(choice, Select) or not is_uniform(choice.condition, lane):
        return None
    then = replace(store, value=choice.then, when=())
    otherwise = replace(store, value=choice.otherwise, when=())
    wide_then = widen(then, lane)
    wide_otherwise = widen(otherwise, lane)
    if not wide_then and not wide_otherwise:
        return None
    branch = If(
        choice.condition,
        wide_then or loop_over(lane, (then,), "unrolled"),
        wide_otherwise or loop_over(lane, (otherwise,), "unrolled"),
    )
    if store.when:
        branch = If(conjunction(store.when), (branch,))
    return (branch,)


def is_uniform(condition: Expr, lane: Var | None) -> bool:
    """Whether all lanes agree on it. One that reads memory does not count, since a lane's store may change it."""
    return lane not in vars_in(condition) and not any(loads(condition))


def in_some_lane(guard: Bound, lane: Var) -> Bound | None:
    """What must hold for the guard to hold in some lane. None if that says nothing."""
    reach = span(guard.index, guard.vars - {lane})
    low = None if guard.low is None else guard.low - reach.extent + 1
    return simplify_bound(Bound(reach.base, low, guard.high))


def _kind(var: Var, when_long: str) -> str:
    return "unrolled" if var.extent <= _LONGEST_UNROLLED else when_long


def start_of_run(load: Load, lane: Var) -> Index | None:
    """The offset of lane 0, if the lanes' elements are adjacent."""
    start = load.indices[0] - lane.index
    return None if lane in start.vars else start


def lane_bytes(dtype: str) -> int:
    """In a register, a 16-bit float is a float32."""
    return 4 if dtype in HALVES else itemsize(dtype)
