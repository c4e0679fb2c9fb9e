"""Spreads each fragment over the registers of a warp, and gives every statement on it to the lanes that hold it.

An ordinary statement, such as an init, a load or an epilogue, keeps its loops, less the digits that number the lanes.
If a lane held the columns 2 * lane and 2 * lane + 1:

    for j < 64: C[j] = F[j]   ->   for lane in threadIdx.x: for j < 2: C[lane * 2 + j] = F[0, j]
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.matching import Fragment
from workbench.analysis.prover import pinned
from workbench.errors import BuildError
from workbench.integers import ceil_div, round_up
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, rewrite_guarded_loads
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.intrinsic import Digits
from workbench.ir.simplify import Facts, simplify
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import no_fragments, no_tensorized_loops, sized
from workbench.lower.state import State
from workbench.lower.statements import Body, For, Statement, Store, allocated_in, loop_over, simplified, stores
from workbench.targets.devices import WARP

_OWN_KINDS = ("serial", "unrolled", "vectorized")
_LONGEST_UNROLLED = 64


@launch_pass(requires=[no_tensorized_loops, sized], provides=[no_fragments])
def distribute_fragments(function: Function, state: State) -> Function:
    """Gives each statement on a fragment to the lanes that hold its elements; a lane's part is then a local buffer."""
    if not function.fragments:
        return function
    threads = function.hardware["threadIdx.x"].extent
    if threads % WARP:
        raise BuildError(
            f"The launch {function.name} has {threads} threads along threadIdx.x, and its intrinsics need whole warps "
            f"of {WARP} there. Bind a loop of {WARP} to it."
        )
    distributor = _Distributor(_with_elementwise_stages(function.root, function.fragments))
    root = distributor.inside(function.root, in_lanes=False)
    return replace(function, root=root, lane_parts=frozenset(distributor.parts.values()))


class _Distributor:
    """Rewrites statements in terms of `parts`, the buffers that hold one lane's part of each fragment."""

    def __init__(self, fragments: Mapping[Buffer, Fragment]) -> None:
        self._fragments = fragments
        self.parts = {buffer: _lanes_part(buffer, fragment) for buffer, fragment in fragments.items()}

    def inside(self, loop: For, in_lanes: bool) -> For:
        """`in_lanes` says that the schedule has bound this loop, or one around it, to threadIdx.x."""
        body = tuple(self._statement(child, in_lanes) for child in loop.body)
        allocates = tuple(self.parts.get(buffer, buffer) for buffer in loop.allocates)
        return replace(loop, body=body, allocates=allocates)

    def _statement(self, statement: Statement, in_lanes: bool) -> Statement:
        chain, inner = _own_loops(statement)
        if isinstance(inner, Store):
            held = [load for load in inner.elements if load.buffer in self._fragments]
            if held and in_lanes:
                raise BuildError(
                    f"{inner.block.name} uses the fragment {held[0].buffer.name}, whose layout decides what each lane "
                    "does. Bind none of its loops to threadIdx.x."
                )
            if held:
                return self._over_lanes(chain, inner, held[0])
        if not isinstance(statement, For):
            return statement
        if statement.kind == "threadIdx.x" and statement.origin is None:  # a call's own lanes
            calls = tuple(self._localized(call, statement.var) for call in stores(statement))
            return replace(statement, body=calls)
        binds_lanes = statement.kind == "threadIdx.x" and statement.var.extent > 1
        return self.inside(statement, in_lanes or binds_lanes)

    def _over_lanes(self, chain: Sequence[For], store: Store, held: Load) -> For:
        """The nest of `store`, in which each lane goes through the elements of `held` that it holds."""
        lane = Var("lane", WARP)
        left, lane_stores = _by_lane(chain, store, held, self._fragments[held.buffer].lanes, lane)
        body: Body = tuple(self._localized(one, lane) for one in lane_stores)

        counters = {lane, *(loop.var for loop in left)}
        for one in lane_stores:
            # Outside a fragment, the element must determine the lane, or two lanes could race on it.
            is_fragment = one.target.buffer in self._fragments
            if not is_fragment and lane not in pinned(one.target.indices, one.when, one.vars - counters):
                raise _not_in_step(one, held.buffer)

        for loop in reversed(left):
            body = loop_over(loop.var, body, loop.kind, loop.origin)
        return For(lane, body, "threadIdx.x")

    def _localized(self, store: Store, lane: Var) -> Store:
        """The store on the lane's own parts. Each element of a fragment that it touches must be that lane's."""

        def in_part(load: Load, facts: Facts) -> Load:
            if load.buffer not in self._fragments:
                return load
            fragment = self._fragments[load.buffer]
            if _number(load, fragment.lanes, facts) != simplify(lane.index, facts):
                raise _not_in_step(store, load.buffer)
            sizes = _tile(load.buffer, fragment)
            tile = [simplify(index.digit(size), facts) for index, size in zip(load.indices, sizes, strict=True)]
            slot = _number(load, fragment.slots, facts)
            return Load(self.parts[load.buffer], (*tile, slot))

        return replace(store, target=in_part(store.target, ()), value=rewrite_guarded_loads(store.value, in_part, ()))


def _own_loops(statement: Statement) -> tuple[list[For], Statement]:
    """The unbound loops that each hold one statement and nothing else, and the statement inside them all."""
    chain = []
    while isinstance(statement, For) and statement.kind in _OWN_KINDS:
        if len(statement.body) != 1 or statement.allocates:
            break
        chain.append(statement)
        statement = statement.body[0]
    return chain, statement


def _not_in_step(store: Store, buffer: Buffer) -> BuildError:
    return BuildError(
        f"{store.block.name} cannot be distributed over the lanes that hold the fragment {buffer.name}. It must go "
        "through whole tiles of it element by element, in loops of its own that are not fused. Otherwise, copy "
        f"{buffer.name} to shared memory first."
    )


def _with_elementwise_stages(root: For, given: Mapping[Buffer, Fragment]) -> dict[Buffer, Fragment]:
    """A local buffer that is computed from a fragment, element for element, stays in the same lanes."""
    fragments = dict(given)
    local = {buffer for buffer in allocated_in(root) if buffer.scope == "local"}
    for store in stores(root):
        if store.target.buffer not in local:
            continue
        for load in store.elements:
            if load.buffer in fragments and load.indices == store.target.indices:
                fragments.setdefault(store.target.buffer, fragments[load.buffer])
    return fragments


def _tile(buffer: Buffer, fragment: Fragment) -> list[int]:
    """The shape that a warp holds in one set of registers."""
    shape = [1] * len(buffer.shape)
    for dimension, _, count in (*fragment.lanes, *fragment.slots):
        shape[dimension] *= count
    return shape


def _lanes_part(buffer: Buffer, fragment: Fragment) -> Buffer:
    tiles = (ceil_div(size, tile) for size, tile in zip(buffer.shape, _tile(buffer, fragment), strict=True))
    return Buffer(buffer.name, (*tiles, 2 ** len(fragment.slots)), buffer.dtype, "local")


def _number(load: Load, digits: Digits, facts: Facts) -> Index:
    """The lane or the slot of an element. Each of the `digits` is one bit of it."""
    bits = (simplify(load.indices[dimension].digit(step, count), facts) for dimension, step, count in digits)
    return simplify(Index.combine((bit, 2**place) for place, bit in enumerate(bits)), facts)


def _by_lane(
    chain: Sequence[For], store: Store, held: Load, lanes: Digits, lane: Var
) -> tuple[list[For], tuple[Store, ...]]:
    """The loops that are left for one lane, and the store in terms of them."""
    taken = _lane_bits(chain, store, held, lanes, lane)
    left: list[For] = []
    values = {}
    guards = []
    for loop in chain:
        value, pieces = _around_bits(loop.var, taken[loop.var])
        values[loop.var] = value
        guards.append(Bound(value, None, loop.var.extent))
        for piece in reversed(pieces):
            # Registers have no address, so every index of one must become a constant.
            kind = "unrolled" if piece.extent <= _LONGEST_UNROLLED else "serial"
            if piece.extent > 1:
                left.append(For(piece, (), kind, origin=loop.origin))

    lane_stores = simplified(store, values, tuple(guards))
    if left and lane_stores and _steps_along_a_row(lane_stores[0], left[-1].var):
        left[-1] = replace(left[-1], kind="vectorized")
    return left, lane_stores


def _lane_bits(chain: Sequence[For], store: Store, held: Load, lanes: Digits, lane: Var) -> dict[Var, dict[int, Index]]:
    """For each loop, the bits of its counter that the lane's number supplies, by their weight in the counter."""
    taken: dict[Var, dict[int, Index]] = {loop.var: {} for loop in chain}
    for place, (dimension, step, _) in enumerate(lanes):
        strides = {var: held.indices[dimension].coefficient(var) for var in taken}
        finer = [var for var, stride in strides.items() if 0 < stride <= step]
        supplier = max(finer, key=strides.__getitem__, default=None)
        if supplier is None or step % strides[supplier]:
            raise _not_in_step(store, held.buffer)
        taken[supplier][step // strides[supplier]] = lane.index.digit(2**place, 2)
    return taken


def _around_bits(var: Var, bits: Mapping[int, Index]) -> tuple[Index, list[Var]]:
    """A counter as the given `bits` and new counters for the stretches between them; and those, the fastest first."""
    whole = round_up(var.extent, 2 * max(bits)) if bits else var.extent
    value = ZERO
    pieces = []
    step = 1
    for end in (*sorted(bits), whole):
        piece = Var(var.name, end // step)
        pieces.append(piece)
        value += piece.index * step + bits.get(end, ZERO) * end
        step = 2 * end
    return simplify(value), pieces


def _steps_along_a_row(store: Store, var: Var) -> bool:
    return any(load.indices and load.indices[-1].coefficient(var) == 1 for load in store.elements)
