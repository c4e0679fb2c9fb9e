"""Spreads each fragment over the registers of a warp, and gives every statement on it to the lanes that hold it.

An ordinary statement, such as an init, a load or an epilogue, keeps its loops, less the digits that number the lanes.
If a lane held the columns 2 * lane and 2 * lane + 1:

    for j < 64: C[j] = F[j]   ->   for lane in threadIdx.x: for j < 2: C[lane * 2 + j] = F[0, j]

A reduction gives each lane a partial result, and shuffles combine those of the lanes that share a row:

    for j < 64: S += F[j]     ->   for lane in threadIdx.x: partial = F[0, 0] + F[0, 1]; S += total of partial
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from workbench.analysis.call_tails import fails_only_past_edge, in_range
from workbench.analysis.prover import pinned
from workbench.errors import BuildError
from workbench.integers import round_up
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import HALVES
from workbench.ir.expr import Binary, Load, Select, conjunction, identity_of, rewrite_guarded_loads, vars_in
from workbench.ir.gathers import has_gathers
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.nodes import sites_of
from workbench.ir.simplify import Facts, holds, simplify
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.lane_layouts import Bit, lane_layouts
from workbench.lower.launches import reduces_across_threads
from workbench.lower.properties import no_fragments, no_tensorized_loops, sized
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    For,
    Shuffle,
    Statement,
    Store,
    loop_over,
    loops,
    simplified,
    stores,
)
from workbench.targets.devices import WARP

_OWN_KINDS = ("serial", "unrolled", "vectorized")
_LONGEST_UNROLLED = 64
_LANE_BITS = WARP.bit_length() - 1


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
    distributor = _Distributor(function)
    root = distributor.inside(function.root, in_lanes=False)
    return replace(function, root=root, lane_parts=frozenset(distributor.parts.values()))


class _Distributor:
    """Rewrites statements in terms of `parts`, the buffers that hold one lane's part of each fragment."""

    def __init__(self, function: Function) -> None:
        self._layouts = lane_layouts(function.root, function.fragments)
        self._across_threads = {site.block.key for site in sites_of(function.nest) if reduces_across_threads(site)}
        self.parts = {buffer: layout.part(buffer) for buffer, layout in self._layouts.items()}

    def inside(self, loop: For, in_lanes: bool) -> For:
        """`in_lanes` says that the schedule has bound this loop, or one around it, to threadIdx.x."""
        children = [nest for child in loop.body for nest in self._apart_from_init(child)]
        body = tuple(self._statement(child, in_lanes) for child in children)
        allocates = tuple(self.parts.get(buffer, buffer) for buffer in loop.allocates)
        return replace(loop, body=body, allocates=allocates)

    def _apart_from_init(self, statement: Statement) -> Body:
        """A reduction of a fragment as two nests, if its init shares loops that each have elements of their own."""
        chain, loop = _own_loops(statement)
        if not isinstance(loop, For) or loop.kind not in _OWN_KINDS or loop.allocates or len(loop.body) != 2:
            return (statement,)
        (_, init), (_, update) = map(_own_loops, loop.body)
        if not isinstance(init, Store) or not isinstance(update, Store) or not update.block.reducer:
            return (statement,)
        is_its_init = init.target.buffer is update.target.buffer and len(init.elements) == 1
        if not is_its_init or init.block.name != update.block.name or self._layouts.keys().isdisjoint(update.buffers):
            return (statement,)
        shared = [*chain, loop]
        outside = update.vars - {inner.var for inner in loops(statement)}
        if not pinned(update.target.indices, update.when, outside).issuperset(each.var for each in shared):
            return (statement,)
        return tuple(_nest(shared, (part,))[0] for part in loop.body)

    def _statement(self, statement: Statement, in_lanes: bool) -> Statement:
        chain, inner = _own_loops(statement)
        if isinstance(inner, Store):
            held = [load for load in inner.elements if load.buffer in self._layouts]
            if held and in_lanes:
                raise BuildError(
                    f"{inner.block.name} uses the fragment {held[0].buffer.name}, whose layout decides what each lane "
                    "does. Bind none of its loops to threadIdx.x."
                )
            if held:
                most_spread = max(held, key=lambda load: len(self._layouts[load.buffer].lanes))
                return self._over_lanes(chain, self._past_the_edge(inner), most_spread)
        if not isinstance(statement, For):
            return statement
        if statement.kind == "threadIdx.x" and statement.origin is None:  # a call's own lanes
            calls = tuple(self._localized(call, statement.var) for call in stores(statement))
            return replace(statement, body=calls)
        binds_lanes = statement.kind == "threadIdx.x" and statement.var.extent > 1
        return self.inside(statement, in_lanes or binds_lanes)

    def _past_the_edge(self, store: Store) -> Store:
        """A store that fills whole tiles of a fragment, so that no call or shuffle gets an unwritten register."""
        if store.target.buffer not in self._layouts:
            return store
        edges = tuple(guard for guard in store.when if fails_only_past_edge(guard, store.target))
        if not edges:
            return store
        kept = tuple(guard for guard in store.when if guard not in edges)
        needed = []
        for load, known, _ in store.touches[1:]:
            grows_to_fit = load.buffer in self._layouts or (load.buffer.scope == "shared" and not load.buffer.layout)
            if not grows_to_fit:
                needed += [bound for bound in in_range(load) if not holds(bound, kept + known)]
        if not needed and not has_gathers(store.value):
            return replace(store, when=kept)
        if store.block.reducer and len(store.elements) > 1:  # its init has filled them
            return store
        value = Select(conjunction(edges), store.value, identity_of("sum", store.value.dtype))
        return replace(store, value=value, when=kept)

    def _over_lanes(self, chain: Sequence[For], store: Store, held: Load) -> For:
        """The nest of `store`, in which each lane goes through the elements of `held` that it holds."""
        lane = Var("lane", WARP)
        bits = self._layouts[held.buffer].lanes
        taken = _lane_bits(chain, store, held, bits)
        left, lane_stores = _by_lane(chain, store, taken, lane)
        if not lane_stores:
            return For(lane, (), "threadIdx.x")
        (own,) = lane_stores

        reducing = sorted(place for place, (var, _) in taken.items() if var not in vars_in(store.target))
        target_layout = self._layouts.get(own.target.buffer)
        if target_layout is None:
            alike = [place for place in range(_LANE_BITS) if place not in bits or place in reducing]
            first = tuple(Bound.zero(lane.index.digit(2**place, 2)) for place in alike)
            # Outside a fragment, the element must determine the lane, or two lanes could race on it.
            outside = own.vars - {lane, *(loop.var for loop in left)}
            if not _tells_lanes_apart(own, lane, alike, outside):
                raise _not_in_step(store, held.buffer)
        elif target_layout.lanes.keys() == bits.keys() - reducing:
            first = ()
        else:
            raise _not_in_step(store, held.buffer)

        if reducing:
            return self._reduced(left, own, held, lane, reducing, first)
        guarded = simplified(own, extra=first) if first else (own,)
        body = tuple(self._localized(one, lane) for one in guarded)
        return For(lane, _nest(_with_vector(left, own, body), body), "threadIdx.x")

    def _reduced(
        self, left: Sequence[For], update: Store, held: Load, lane: Var, places: Sequence[int], first: Facts
    ) -> For:
        """A reduction over the lanes whose numbers differ at `places`. The lanes that meet `first` keep the result."""
        block, value = update.block, update.value
        if not block.reducer or not isinstance(value, Binary) or places[-1] - places[0] >= len(places):
            raise _not_in_step(update, held.buffer)
        if block.key in self._across_threads:
            raise BuildError(
                f"{block.name} cannot be reduced both over the fragment {held.buffer.name} and across warps. Use "
                "rfactor, to give each warp a result of its own."
            )
        spatial = [loop for loop in left if loop.var in vars_in(update.target)]
        terms = {loop.var for loop in left if loop not in spatial}
        shape = tuple(loop.var.extent for loop in spatial)
        buffer = Buffer(f"{block.buffer.name}_partial", shape, block.buffer.dtype, "local")
        partial = Load(buffer, tuple(loop.var.index for loop in spatial))

        init = Store(partial, identity_of(block.reducer, buffer.dtype), block, everywhere=True)
        accumulate = replace(update, target=partial, value=Binary(value.operator, partial, value.right))
        shuffle = Shuffle(
            partial,
            partial,
            block,
            everywhere=True,
            reducer=block.reducer,
            width=2 ** (places[-1] + 1),
            nearest=2 ** places[0],
            lanes_present=WARP,
        )
        # A lane with no terms of its own must still keep the result.
        guards = tuple(guard for guard in update.when if _is_alike(guard, terms, lane, places)) + first
        if update.target.buffer not in self._layouts:
            guards += in_range(update.target)
        finish = simplified(replace(update, value=Binary(value.operator, update.target, partial), when=guards))

        body = _nest(spatial, (init,))
        body += _nest(left, (self._localized(accumulate, lane),))
        body += _nest(spatial, (shuffle,))
        body += _nest(spatial, tuple(self._localized(one, lane) for one in finish))
        return For(lane, body, "threadIdx.x", (buffer,))

    def _localized(self, store: Store, lane: Var) -> Store:
        """The store on the lane's own parts. Each element of a fragment that it touches must be that lane's."""

        def in_part(load: Load, facts: Facts) -> Load:
            layout = self._layouts.get(load.buffer)
            if layout is None:
                return load
            for known in ((), facts, store.when + facts):  # facts may hide the lane's digits, or be why it lacks some
                if layout.is_held_by(load, lane.index, known):
                    return Load(self.parts[load.buffer], layout.place(load, known))
            raise _in_other_lanes(store, load.buffer)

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


def _in_other_lanes(store: Store, buffer: Buffer) -> BuildError:
    return BuildError(
        f"{store.block.name} needs elements of {buffer.name} that other lanes hold. The fragments of one statement "
        "must agree in their rows and columns, as a matmul's result does with a left operand, and its loops must start "
        f"at whole tiles. Otherwise, copy {buffer.name} to shared memory first."
    )


def _nest(around: Sequence[For], body: Body) -> Body:
    for loop in reversed(around):
        body = loop_over(loop.var, body, loop.kind, loop.origin)
    return body


def _lane_from(bits: Mapping[int, Var]) -> Index:
    return Index.combine((bit.index, 2**place) for place, bit in bits.items())


def _tells_lanes_apart(store: Store, lane: Var, alike: Sequence[int], outside: frozenset[Var]) -> bool:
    """Whether its target determines the lane's number, but for the places `alike`."""
    if not alike:
        return lane in pinned(store.target.indices, store.when, outside)
    bits = {place: Var("bit", 2) for place in range(_LANE_BITS) if place not in alike}
    indices = tuple(simplify(index.substitute({lane: _lane_from(bits)})) for index in store.target.indices)
    return pinned(indices, (), outside).issuperset(bits.values())


def _is_alike(guard: Bound, terms: set[Var], lane: Var, places: Sequence[int]) -> bool:
    """Whether it is the same for all `terms`, and in the lanes whose numbers differ only at `places`."""
    bits = {place: Var("bit", 2) for place in range(_LANE_BITS)}
    index = simplify(guard.index.substitute({lane: _lane_from(bits)}))
    return index.vars.isdisjoint(terms) and index.vars.isdisjoint(bits[place] for place in places)


_Supplied = Mapping[int, tuple[Var, int]]
"""For places in a lane's number, the loop whose counter has that bit, and its weight there."""


def _by_lane(chain: Sequence[For], store: Store, taken: _Supplied, lane: Var) -> tuple[list[For], tuple[Store, ...]]:
    """The loops that are left for one lane, and the store in terms of them."""
    left: list[For] = []
    values = {}
    guards = []
    for loop in chain:
        bits = {weight: lane.index.digit(2**place, 2) for place, (var, weight) in taken.items() if var is loop.var}
        value, pieces = _around_bits(loop.var, bits)
        values[loop.var] = value
        guards.append(Bound(value, None, loop.var.extent))
        for piece in reversed(pieces):
            # Registers have no address, so every index of one must become a constant.
            kind = "unrolled" if piece.extent <= _LONGEST_UNROLLED else "serial"
            if piece.extent > 1:
                left.append(For(piece, (), kind, origin=loop.origin))
    return left, simplified(store, values, tuple(guards))


def _lane_bits(chain: Sequence[For], store: Store, held: Load, lanes: Mapping[int, Bit]) -> _Supplied:
    taken = {}
    for place, (dimension, step) in lanes.items():
        strides = {loop.var: held.indices[dimension].coefficient(loop.var) for loop in chain}
        finer = [var for var, stride in strides.items() if 0 < stride <= step]
        supplier = max(finer, key=strides.__getitem__, default=None)
        if supplier is None or step % strides[supplier]:
            raise _not_in_step(store, held.buffer)
        taken[place] = supplier, step // strides[supplier]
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


def _with_vector(left: list[For], store: Store, localized: Body) -> list[For]:
    """The loops with a vector innermost: along a row, or else along the two halves of the target's registers."""
    reads_other_elements = any(load.buffer is store.target.buffer and load != store.target for load in store.elements)
    if not left or reads_other_elements or any(loop.var not in vars_in(store.target) for loop in left):
        return left
    along = [left[-1]] if any(_steps_along_a_row(load, left[-1].var) for load in store.elements) else []
    for own in stores(*localized):
        if own.target.dtype in HALVES and all(buffer.scope == "local" for buffer in own.buffers):
            along += [loop for loop in left if _steps_along_a_row(own.target, loop.var) and len(own.elements) == 2]
    if not along:
        return left
    return [*(loop for loop in left if loop is not along[-1]), replace(along[-1], kind="vectorized")]


def _steps_along_a_row(load: Load, var: Var) -> bool:
    return bool(load.indices) and load.indices[-1].coefficient(var) == 1
