"""Turns vectorized loops into the widest accesses that can be proved contiguous and aligned, down to scalars."""

from __future__ import annotations

from collections.abc import Callable, Container
from dataclasses import replace
from functools import partial
from math import copysign

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import (
    Binary,
    Const,
    Expr,
    Load,
    Select,
    conjunction,
    loads,
    rewrite_loads,
    vars_in,
)
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.program import BlockKey
from workbench.ir.simplify import split_multiples
from workbench.lower.statements import (
    Body,
    Copy,
    For,
    If,
    Statement,
    Store,
    loop_over,
    rebuild_root,
    scope,
    simplified,
    stores,
)

_LONGEST_UNROLLED = 16
Widen = Callable[[Store, Var], Body | None]
"""Statements that do a store for every value of its lane, or None if nothing can be made wide."""


def in_pieces(loop: For, widest: int, widen: Widen, fallback: str, start: int = 0, tests_lanes: bool = False) -> Body:
    """The iterations from `start` on: whole vectors of the greatest width that works, then the remainder.

    With `tests_lanes`, `widen` can also take a store whose guards differ between its lanes.
    """
    (store,) = loop.body
    assert isinstance(store, Store)
    remaining = loop.var.extent - start
    width = widest
    while width > 1:
        if width <= remaining:
            piece, lane = Var(f"{loop.var.name}_vector", remaining // width), Var(loop.var.name, width)
            pieces = simplified(store, {loop.var: piece.index * width + lane.index + start})
            rest = partial(in_pieces, loop, width // 2, widen, fallback, start + piece.extent * width, tests_lanes)
            if not pieces:
                return rest()
            guards_fit = tests_lanes or all(lane not in guard.vars for guard in pieces[0].when)
            if guards_fit and (wide := widen(pieces[0], lane)):
                return loop_over(piece, wide, _kind(piece, "serial"), loop.origin) + rest()
        width //= 2
    if not remaining:
        return ()
    lane = Var(loop.var.name, remaining)
    kind = fallback if fallback == "simd" else _kind(lane, fallback)
    return loop_over(lane, simplified(store, {loop.var: lane.index + start}), kind, loop.origin)


def _kind(var: Var, when_long: str) -> str:
    return "unrolled" if var.extent <= _LONGEST_UNROLLED else when_long


def start_of_run(load: Load, lane: Var) -> Index | None:
    """The offset of lane 0, if the lanes' elements are adjacent."""
    start = load.indices[0] - lane.index
    return None if lane in start.vars else start


def _width(load: Load, lane: Var, limit: int) -> int:
    """How many lanes one aligned access can serve: 1 if none."""
    width = min(lane.extent, limit // itemsize(load.dtype))
    start = start_of_run(load, lane)
    while width > 1 and (start is None or split_multiples(start, width)[1] != ZERO):
        width //= 2
    return width


def _copied(value: Expr, lane: Var | None = None) -> Load | None:
    """The load, if `value` is one, or is zero in its place for all lanes alike."""
    match value:
        case Load():
            return value
        case Select(condition, Load() as load, Const(zero)) if zero == 0 and copysign(1, zero) > 0:
            return None if lane in vars_in(condition) or any(loads(condition)) else load
    return None


def _one_choice(statement: Statement) -> Statement:
    """Zero outside zero, as when a padded image is padded to whole tiles, is one condition."""
    while type(statement) is Store:
        match statement.value:
            case Select(outer, Select(inner, value, Const() as zero), Const() as other) if repr(zero) == repr(other):
                statement = replace(statement, value=Select(Binary("and", outer, inner), value, zero))
            case _:
                break
    return statement


def _copy(store: Store, lane: Var, width: int, asynchronous: bool = False) -> Body:
    piece = Var(f"{lane.name}_vector", lane.extent // width)
    copy = Copy(store.target, store.value, store.block, store.when, lanes=width, asynchronous=asynchronous)
    return loop_over(piece, simplified(copy, {lane: piece.index * width}), "unrolled")


def by_arms(store: Store, lane: Var, widen: Widen) -> Body | None:
    """A choice that all lanes make alike, as in a padding, becomes a branch around each arm's own vectors."""
    choice = store.value
    if not isinstance(choice, Select) or lane in vars_in(choice.condition) or any(loads(choice.condition)):
        return None
    arms = [replace(store, value=arm, when=()) for arm in (choice.then, choice.otherwise)]
    if not any(wide := [widen(arm, lane) for arm in arms]):
        return None
    then, otherwise = (own or loop_over(lane, (arm,), "unrolled") for own, arm in zip(wide, arms, strict=True))
    branch = If(choice.condition, then, otherwise)
    return (If(conjunction(store.when), (branch,)) if store.when else branch,)


def vectorize_for_gpu(root: For, vector_bytes: int, unordered: Container[BlockKey]) -> For:
    """A GPU has wide moves and scalar arithmetic, so a computation goes through registers on either side.

    The `unordered` blocks' copies to shared memory become asynchronous.
    """

    def can_run_ahead(store: Store, source: Load | None, width: int) -> bool:
        size = width * itemsize(store.target.dtype)
        plain = source is not None and source.buffer.scope == "global" and store.target.buffer.scope == "shared"
        return store.block.key in unordered and store.ahead is not None and plain and size >= 4

    def widen(store: Store, lane: Var) -> Body | None:
        if source := _copied(store.value, lane):
            width = min(_width(load, lane, vector_bytes) for load in (store.target, source))
            if can_run_ahead(store, source, width):
                return _copy(store, lane, width, asynchronous=True) if width == lane.extent else None
            if (
                width > 1
                and source is store.value
                and width == max(_memory_widths(store, lane, vector_bytes), default=0)
            ):
                return _copy(store, lane, width)
        return by_arms(store, lane, widen) or _through_registers(store, lane, vector_bytes)

    def rule(statement: Statement) -> Statement | Body:
        if isinstance(statement, For) and statement.kind == "vectorized":
            narrowest = min(itemsize(load.dtype) for store in stores(statement) for load, _, _ in store.touches)
            return in_pieces(statement, vector_bytes // narrowest, widen, "serial")
        return statement

    def single(statement: Statement) -> Statement | Body:
        if type(statement) is Store and can_run_ahead(statement, _copied(statement.value), 1):
            return _copy(statement, Var("lane", 1), 1, asynchronous=True)
        return statement

    return rebuild_root(rebuild_root(rebuild_root(root, _one_choice), rule), single)


def _memory_widths(store: Store, lane: Var, limit: int) -> list[int]:
    return [_width(load, lane, limit) for load, _, _ in store.touches if load.buffer.scope != "local"]


def _through_registers(store: Store, lane: Var, limit: int) -> Body | None:
    """Wide loads into registers, the arithmetic lane by lane, and a wide store."""
    certain = [load for load, branches in loads(store.value) if not branches]
    widths = {load: _width(load, lane, limit) for load in (*certain, store.target) if load.buffer.scope != "local"}
    registers = {
        load: Load(Buffer(f"{load.buffer.name}_lanes", (lane.extent,), load.dtype, "local"), (lane.index,))
        for load, width in widths.items()
        if width > 1
    }
    if not registers:
        return None
    body: list[Statement] = []
    for load in (load for load in registers if load in certain):
        body += _copy(replace(store, target=registers[load], value=load), lane, widths[load])
    value = rewrite_loads(store.value, lambda load: registers[load] if load in registers and load in certain else load)
    body += loop_over(
        lane, (replace(store, target=registers.get(store.target, store.target), value=value),), "unrolled"
    )
    if store.target in registers:
        body += _copy(replace(store, value=registers[store.target]), lane, widths[store.target])
    return (scope(body, tuple(register.buffer for register in registers.values())),)
