"""Puts a call in place of each tensorized nest.

The call's operands are loads over all that it touches, so passes that only ask what a store reads and writes treat it
as any other. One that a warp makes stands in a threadIdx.x loop, and says what one lane touches.
"""

from __future__ import annotations

from workbench.analysis.matching import Match
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, loads, rewrite_loads
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.intrinsic import Digits
from workbench.ir.simplify import simplify
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, matched, no_tensorized_loops
from workbench.lower.state import State
from workbench.lower.statements import Body, For, Statement, Store, TileCall, rebuild_root, simplified, stores


@launch_pass(requires=[matched, guards_on_stores], provides=[no_tensorized_loops])
def call_intrinsics(function: Function, state: State) -> Function:
    """Replaces each tensorized nest by a call on tiles."""
    if not function.matches:
        return function

    def rule(statement: Statement) -> Statement | Body:
        if not isinstance(statement, For) or statement.kind != "tensorized":
            return statement
        (store,) = stores(statement)
        if isinstance(store, TileCall):  # an inner loop of the same nest has made it
            return statement.body
        match = function.matches[store.block]
        lane = Var("lane", match.form.lanes)
        call = simplified(_tile_call(store, match, lane))
        return For(lane, call, "threadIdx.x") if lane.extent > 1 else call

    return function.with_root(rebuild_root(function.root, rule))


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
