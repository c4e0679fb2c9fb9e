"""Spreads each fragment over the registers of a warp, and gives every statement on it to the lanes that hold it.

An ordinary statement, such as a start, a load or an epilogue, keeps its loops, less the digits that number the lanes.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from workbench.analysis.matching import Fragment
from workbench.analysis.prover import pinned
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, rewrite_guarded_loads
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.intrinsic import Digits
from workbench.ir.simplify import Facts, simplify
from workbench.lower.statements import Body, For, Statement, Store, loop_over, owned, simplified, stores
from workbench.targets.devices import WARP

_OWN_KINDS = ("serial", "unrolled", "vectorized")
_LONGEST_UNROLLED = 64


def share_out_fragments(
    root: For, given: Mapping[Buffer, Fragment], hardware: Mapping[str, Var], name: str
) -> tuple[For, set[Buffer]]:
    """Also returns the buffers that stand for one lane's part of each fragment."""
    if not given:
        return root, set()
    if (threads := hardware["threadIdx.x"].extent) % WARP:
        raise BuildError(
            f"The launch {name} has {threads} threads along threadIdx.x, and its intrinsics need whole warps of "
            f"{WARP} there. Bind a loop of {WARP} to it."
        )
    fragments = _with_elementwise_stages(root, given)
    parts = {buffer: _lanes_part(buffer, fragment) for buffer, fragment in fragments.items()}

    def localized(store: Store, lane: Var) -> Store:
        def rule(load: Load, facts: Facts) -> Load:
            if load.buffer not in fragments:
                return load
            fragment = fragments[load.buffer]
            if _number(load, fragment.lanes, facts) != simplify(lane.index, facts):
                raise _not_in_step(store, load.buffer)
            tiles = (
                simplify(index.digit(size), facts)
                for index, size in zip(load.indices, _tile(load.buffer, fragment), strict=True)
            )
            return Load(parts[load.buffer], (*tiles, _number(load, fragment.slots, facts)))

        return replace(store, target=rule(store.target, ()), value=rewrite_guarded_loads(store.value, rule, ()))

    def convert(statement: Statement, in_lanes: bool) -> Body:
        chain: list[For] = []
        inner = statement
        while isinstance(inner, For) and len(inner.body) == 1 and inner.kind in _OWN_KINDS and not inner.owns:
            chain, inner = [*chain, inner], inner.body[0]
        if isinstance(inner, Store) and (held := [x for x, _, _ in inner.touches if x.buffer in fragments]):
            if in_lanes:
                raise BuildError(
                    f"{inner.block.name} uses the fragment {held[0].buffer.name}, whose layout decides what each lane "
                    "does. Bind none of its loops to threadIdx.x."
                )
            lane = Var("lane", WARP)
            loops, own = _by_lane(chain, inner, held[0], fragments[held[0].buffer].lanes, lane)
            body: Body = tuple(localized(store, lane) for store in own)
            for store in (store for store in own if store.target.buffer not in fragments):
                if lane not in pinned(store.target.indices, store.when, store.vars - {lane, *(lp.var for lp in loops)}):
                    raise _not_in_step(store, held[0].buffer)
            for loop in reversed(loops):
                body = loop_over(loop.var, body, loop.kind, loop.origin)
            return (For(lane, body, "threadIdx.x"),)
        if not isinstance(statement, For):
            return (statement,)
        if statement.kind == "threadIdx.x" and statement.origin is None:  # a call's own lanes
            return (replace(statement, body=tuple(localized(call, statement.var) for call in stores(statement))),)
        in_lanes |= statement.kind == "threadIdx.x" and statement.var.extent > 1
        body = tuple(new for child in statement.body for new in convert(child, in_lanes))
        return (replace(statement, body=body, owns=tuple(parts.get(buffer, buffer) for buffer in statement.owns)),)

    body = tuple(new for child in root.body for new in convert(child, False))
    return replace(root, body=body, owns=tuple(parts.get(b, b) for b in root.owns)), set(parts.values())


def _not_in_step(store: Store, buffer: Buffer) -> BuildError:
    return BuildError(
        f"{store.block.name} cannot be shared out among the lanes that hold the fragment {buffer.name}. It must go "
        "through whole tiles of it element by element, in loops of its own that are not fused. Otherwise, copy "
        f"{buffer.name} to shared memory first."
    )


def _with_elementwise_stages(root: For, given: Mapping[Buffer, Fragment]) -> dict[Buffer, Fragment]:
    """A local buffer that is computed from a fragment, element for element, stays in the same lanes."""
    fragments, local = dict(given), {buffer for buffer in owned(root) if buffer.scope == "local"}
    for store in (store for store in stores(root) if store.target.buffer in local):
        for load, _, _ in store.touches:
            if load.buffer in fragments and load.indices == store.target.indices:
                fragments.setdefault(store.target.buffer, fragments[load.buffer])
    return fragments


def _tile(buffer: Buffer, fragment: Fragment) -> list[int]:
    digits = (*fragment.lanes, *fragment.slots)
    return [prod(count for of, _, count in digits if of == dimension) for dimension in range(len(buffer.shape))]


def _lanes_part(buffer: Buffer, fragment: Fragment) -> Buffer:
    tiles = (-(-size // tile) for size, tile in zip(buffer.shape, _tile(buffer, fragment), strict=True))
    return Buffer(buffer.name, (*tiles, 2 ** len(fragment.slots)), buffer.dtype, "local")


def _number(load: Load, digits: Digits, facts: Facts) -> Index:
    bits = (simplify(load.indices[dimension].digit(step, count), facts) for dimension, step, count in digits)
    return simplify(Index.combine((bit, 2**place) for place, bit in enumerate(bits)), facts)


def _by_lane(
    chain: Sequence[For], store: Store, held: Load, lanes: Digits, lane: Var
) -> tuple[list[For], tuple[Store, ...]]:
    """The loops that are left for one lane, and the store in terms of them."""
    taken: dict[Var, dict[int, Index]] = {loop.var: {} for loop in chain}
    for place, (dimension, step, _) in enumerate(lanes):
        moving = [(by, var) for var in taken if 0 < (by := held.indices[dimension].coefficient(var)) <= step]
        if not moving or step % (supplier := max(moving, key=lambda pair: pair[0]))[0]:
            raise _not_in_step(store, held.buffer)
        taken[supplier[1]][step // supplier[0]] = lane.index.digit(2**place, 2)

    loops: list[For] = []
    values, guards = {}, []
    for loop in chain:
        var, bits = loop.var, taken[loop.var]
        whole = var.extent + -var.extent % (2 * max(bits)) if bits else var.extent
        value, pieces, step = ZERO, [], 1
        for end in (*sorted(bits), whole):
            pieces.append(Var(var.name, end // step))
            value += pieces[-1].index * step + bits.get(end, ZERO) * end
            step = 2 * end
        values[var] = simplify(value)
        guards.append(Bound(values[var], None, var.extent))
        # Registers have no address, so every index of one must become a constant.
        loops += (
            For(p, (), "unrolled" if p.extent <= _LONGEST_UNROLLED else "serial", origin=loop.origin)
            for p in reversed(pieces)
        )
    loops = [loop for loop in loops if loop.var.extent > 1]
    own = simplified(store, values, tuple(guards))
    if loops and own and any(x.indices and x.indices[-1].coefficient(loops[-1].var) == 1 for x, _, _ in own[0].touches):
        loops[-1] = replace(loops[-1], kind="vectorized")
    return loops, own
