"""Puts a call in place of each tensorized nest.

The call's operands are loads over all that it touches, so passes that only ask what a store reads and writes treat it
as any other. One that a warp makes stands in a threadIdx.x loop, and says what one lane touches.
Where a sum's terms end inside the tile, it gets copies of its factors with zeros from there on.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.matching import Fragment, Match, Window
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, Select, conjunction, identity_of, loads, rewrite_loads
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.intrinsic import Digits
from workbench.ir.simplify import simplify
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, matched, no_tensorized_loops
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    Statement,
    Store,
    TileCall,
    loop_over,
    rebuild_root,
    scoped,
    simplified,
    stores,
)


@launch_pass(requires=[matched, guards_on_stores], provides=[no_tensorized_loops])
def call_intrinsics(function: Function, state: State) -> Function:
    """Replaces each tensorized nest by a call on tiles."""
    if not function.matches:
        return function
    fragments = dict(function.fragments)

    def rule(statement: Statement) -> Statement | Body:
        if not isinstance(statement, For) or statement.kind != "tensorized":
            return statement
        store = stores(statement)[-1]
        if isinstance(store, TileCall):  # an inner loop of the same nest has made it
            return statement.body
        match = function.matches[store.block]
        tile = set(match.loop_of.values())
        store = replace(store, when=tuple(guard for guard in store.when if guard.vars.isdisjoint(tile)))
        copies: Body = ()
        if match.terms:
            copies, match = _with_zeros(store, match)
        masked: dict[Buffer, Fragment] = {buffer: own for buffer, own in match.fragments() if buffer not in fragments}
        fragments.update(masked)
        lane = Var("lane", match.form.lanes)
        call: Body = simplified(_tile_call(store, match, lane))
        if lane.extent > 1:
            call = (For(lane, call, "threadIdx.x"),)
        return scoped(copies + call, tuple(masked))

    root = rebuild_root(function.root, rule)
    return replace(function, root=root, fragments=fragments)


def _with_zeros(store: Store, match: Match) -> tuple[Body, Match]:
    """Statements that copy the factors of one call, with 0 for the terms that it lacks; and the match on the copies."""
    form = match.form
    factors = [load for load, _ in loads(form.value) if load != form.target]
    windows = dict(match.windows)
    statements: Body = ()
    for factor in factors:
        role, rank = factor.buffer, len(factor.indices)
        axes = {
            axis: Var(axis.name, axis.extent) for axis in form.axes if any(axis in at.vars for at in factor.indices)
        }
        place = [index.substitute({axis: own.index for axis, own in axes.items()}) for index in factor.indices]
        renamed = {match.loop_of[axis]: own.index for axis, own in axes.items()}
        is_term = conjunction(tuple(bound.substitute(renamed) for bound in match.terms))

        source = match.windows[role].at(place)
        copy = Buffer(f"{source.buffer.name}_masked", role.shape, role.dtype, "local")
        value = Select(is_term, source, identity_of("sum", role.dtype))
        nest: Body = simplified(Store(Load(copy, tuple(place)), value, store.block, store.when))
        for own in reversed(axes.values()):
            nest = loop_over(own, nest)
        statements += nest
        steps = tuple(tuple(int(row == column) for column in range(rank)) for row in range(rank))
        windows[role] = Window(copy, (ZERO,) * rank, steps)
    return statements, replace(match, windows=windows)


def _tile_call(store: Store, match: Match, lane: Var) -> TileCall:
    form = match.form
    axes: dict[Buffer, tuple[Var, ...]] = {}
    tiles: dict[Buffer, Load] = {}
    for role, operand in form.operands.items():
        rank = len(role.shape)
        start = _spelled(lane.index, operand.lanes, rank)
        if operand.slots is None:
            axes[role] = tuple(Var("within", size) for size in form.part_shape(role))
            within = [axis.index for axis in axes[role]]
        else:
            slot = Var("slot", 2 ** len(operand.slots))
            axes[role] = (slot,)
            within = _spelled(slot.index, operand.slots, rank)
        position = [first + offset for first, offset in zip(start, within, strict=True)]
        tiles[role] = match.windows[role].at(position)

    written = form.target.buffer
    read = [load.buffer for load, _ in loads(form.value)]
    value = rewrite_loads(form.value, lambda load: tiles[load.buffer])
    return TileCall(
        tiles[written], value, store.block, store.when, store.ahead, form=form, roles=(written, *read), axes=axes
    )


def _spelled(number: Index, digits: Digits, rank: int) -> list[Index]:
    """The indices whose `digits` spell `number`."""
    indices = [ZERO] * rank
    place = 1
    for dimension, step, count in digits:
        indices[dimension] += number.digit(place, count) * step
        place *= count
    return [simplify(index) for index in indices]
