"""Staging the tiles of a transform in shared memory, where a thread that fetched its own would not be coalesced.

In NCHW the tiles of neighbouring threads start several elements apart. The thread block instead fetches all of its
tiles in the order in which their elements are stored, and each thread then takes its own from shared memory.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import gcd, inf, prod

from workbench.integers import ceil_div, round_up
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.index import Var
from workbench.ir.nodes import Block
from workbench.rules.common.queries import iterations
from workbench.rules.common.schedule_helpers import (
    Handle,
    cache_operand,
    fused,
    if_legal,
    name_of,
    names,
    own_loops_of,
    reorder_levels,
)
from workbench.schedule import Schedule
from workbench.targets import Gpu

_MOST_BYTES = 32 * 1024  # leaves room for several thread blocks on a multiprocessor
_USUAL_THREADS, _MOST_THREADS = 128, 256
_COST_OF_A_TAIL = 1.3
_SECTOR = 8  # in floats

Route = Sequence[tuple[Block, Load]]
"""Blocks, each with its read of what the next one writes. Each writes at its bare spatial axes."""


def _element(route: Route, axis: Var | None) -> list[int]:
    """The indices of the last read, where the first block's `axis` is 1 and its other axes are 0."""
    point = {axis: 1}
    indices: list[int] = []
    for block, load in route:
        if indices:
            point = {index.as_var: value for index, value in zip(block.target.indices, indices, strict=True)}
        indices = [index.evaluate({own: point.get(own, 0) for own in block.axes}) for index in load.indices]
    return indices


def stride_along(route: Route, axis: Var) -> int:
    """How far the last read moves in memory with the first step of `axis`."""
    shape = route[-1][1].buffer.shape
    moves = [after - before for before, after in zip(_element(route, None), _element(route, axis), strict=True)]
    return abs(sum(move * prod(shape[dimension + 1 :]) for dimension, move in enumerate(moves)))


@dataclass(frozen=True, slots=True)
class Staging:
    """A thread block takes `chunks` of the axes over tiles, and a thread for each tile. The last axis is the lanes'.

    Of the dimensions of the tiles' buffer, `rows` are the sides of a tile that are far apart in the source. `along`
    has the others as the source stores them, and `lanes` is the one that the lanes take.
    """

    chunks: Mapping[Var, int]
    rows: tuple[int, ...]
    along: tuple[int, ...]
    lanes: int

    @property
    def threads(self) -> int:
        return prod(self.chunks.values())


def plan_staging(route: Route, gather: int, axes: Sequence[Var], gpu: Gpu) -> Staging | None:
    """For the transform that starts `route`, with `axes` over its tiles. The block at `gather` fills the tiles' buffer.

    It is None if neighbouring threads read neighbouring elements as it is, or if no staging would make them.
    """
    strides = {axis: stride_along(route, axis) for axis in axes if axis.extent > 1}
    if not strides:
        return None
    *others, lanes = strides
    gatherer = route[gather][0]
    dimensions = [index.as_var for index in gatherer.target.indices]
    moved = {axis: _moved_dimensions(route[:gather], axis) for axis in strides}
    if strides[lanes] <= 1 or None in dimensions or len(moved[lanes]) != 1 or route[-1][1].buffer.layout:
        return None
    own_strides = [stride_along(route[gather:], axis) if axis and axis.extent > 1 else 0 for axis in dimensions]
    within_tile = set(range(len(dimensions))).difference(*moved.values())
    if not any(own_strides[dimension] == 1 for dimension in within_tile):
        return None

    tile_bytes = prod(gatherer.buffer.shape[dimension] for dimension in within_tile) * itemsize(gatherer.buffer.dtype)
    most = min(_MOST_THREADS, gpu.threads_per_block, min(_MOST_BYTES, gpu.static_shared) // tile_bytes)
    if most < gpu.warp or iterations(axes) < gpu.warp:
        return None
    nearest = min((axis for axis in others if strides[axis]), key=strides.__getitem__, default=None)
    # Where the source runs along another axis than the result does, a block is a patch of both, as for a transpose.
    transposes = nearest is not None and strides[nearest] < strides[lanes]
    longest = gpu.warp if transposes else most
    across, along = _chunks(nearest.extent if nearest else 1, lanes.extent, longest, most, gpu.warp)
    chunks = {nearest: across, lanes: along} if nearest and across > 1 else {lanes: along}

    (of_lanes,) = moved[lanes]
    rows = [dimension for dimension in sorted(within_tile) if not 0 < own_strides[dimension] <= strides[lanes]]
    rest = [dimension for dimension in range(len(dimensions)) if dimension not in rows]
    rest.sort(key=lambda dimension: -(own_strides[dimension] or inf))
    return Staging(chunks, tuple(rows), tuple(rest), of_lanes)


def _moved_dimensions(route: Route, axis: Var) -> list[int]:
    pairs = zip(_element(route, None), _element(route, axis), strict=True)
    return [dimension for dimension, (before, after) in enumerate(pairs) if before != after]


def _chunks(outer: int, inner: int, longest: int, most: int, warp: int) -> tuple[int, int]:
    """How much of two axes a block of at most `most` threads takes, so that few of its warps' lanes are idle."""

    def cost(chunks: tuple[int, int]) -> tuple[float, int, int]:
        across, along = chunks
        lanes = ceil_div(outer, across) * ceil_div(inner, along) * round_up(across * along, warp)
        # A tail puts a branch around each row's loads, and they no longer wait together.
        tail = _COST_OF_A_TAIL if outer % across or inner % along else 1
        return round(lanes * tail / (outer * inner), 1), abs(across * along - _USUAL_THREADS), -along

    lengths = [length for length in range(1, min(inner, longest) + 1) if length == inner or length >= warp // 2]
    whole_sectors = [length for length in lengths if length == inner or length % gcd(inner, _SECTOR) == 0]
    options = [(across, along) for along in whole_sectors for across in range(1, min(outer, most // along) + 1)]
    return min(options, key=cost)


def bind_chunks(sch: Schedule, loop_of: Mapping[Var, str], staging: Staging) -> tuple[str, str]:
    """Bind the loops over tiles, which `loop_of` has in order. Returns the blockIdx.x and the threadIdx.x loop."""
    outer: dict[Var, Handle] = dict(loop_of)
    inner = []
    for axis, chunk in staging.chunks.items():
        outer[axis], within = sch.split(loop_of[axis], factors=[None, chunk])
        inner.append(within)
    reorder_levels(sch, list(outer.values()), inner)
    grid, threads = fused(sch, list(outer.values())), fused(sch, inner)
    sch.bind(grid, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    return name_of(grid), name_of(threads)


def read_from_shared(sch: Schedule, reader: str, gather: str) -> str:
    """Put a copy into registers between `gather` and its reader, and return it."""
    return name_of(cache_operand(sch, reader, sch.step.block_named(gather).block.buffer.name, "local"))


def fetch_tiles(sch: Schedule, gather: str, copy: str, grid: str, staging: Staging, gpu: Gpu) -> None:
    """Have the thread block run `gather` into shared memory, and `copy` take a thread's tile from there by vectors."""
    sch.compute_at(gather, grid, preserve_unit_loops=True)
    if sch.step.block_named(gather).block.buffer.scope != "shared":
        sch.set_scope(gather, 0, "shared")
    tiles = sch.step.block_named(gather).block.buffer
    order = (*staging.rows, *staging.along)
    if list(order) != sorted(order):
        sch.transform_layout(gather, ("write", 0), lambda *at: [at[dimension] for dimension in order])
    loops = own_loops_of(sch, gather)[-len(order) :]
    rows, along = (names(loops[dimension] for dimension in part) for part in (staging.rows, staging.along))
    # With the rows innermost, they share all but an offset of each address.
    reorder_levels(sch, along, rows)
    serial, threads = sch.split(fused(sch, along), factors=[None, staging.threads])
    sch.bind(threads, "threadIdx.x")
    for loop in (serial, *rows):
        sch.unroll(loop)

    # A warp's reads are free of bank conflicts if its tiles are an odd number of words, or of vectors, apart.
    if order[-2] != staging.lanes:
        word = max(4 // itemsize(tiles.dtype), 1)
        sch.storage_align(gather, 0, axis=order.index(staging.lanes), factor=2 * word, offset=word)
        return
    vector = gcd(tiles.shape[order[-1]], gpu.vector_bytes // itemsize(tiles.dtype))
    if vector > 1 and order[-1] == len(order) - 1:
        with if_legal(sch):
            _, lanes = sch.split(own_loops_of(sch, copy)[-1].name, factors=[None, vector])
            sch.vectorize(lanes)
