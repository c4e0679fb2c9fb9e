"""Rules for the two transforms of a Winograd convolution.

Each inlines the transform's matrix and unrolls the loops that index it, so that its entries fold to constants.
"""

from __future__ import annotations

from collections.abc import Callable

from workbench.errors import ScheduleError
from workbench.rules.common.queries import leaf_site
from workbench.rules.metaschedule.binding import bind_loop
from workbench.rules.metaschedule.locations import place_at_random
from workbench.rules.metaschedule.rule import split_perfectly
from workbench.rules.metaschedule.tiling import WRITE_CACHE_LEVEL
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.targets import Target


def _loops(sch: Schedule, block: BlockHandle, count: int) -> list[LoopHandle]:
    loops = sch.get_loops(block)
    if len(loops) != count:
        raise ScheduleError(f"The Winograd rules expect {block.name} to have {count} loops, not {len(loops)}.")
    return loops


def _data_producer(sch: Schedule, block: BlockHandle) -> BlockHandle:
    """Inline the matrices that the block reads, and return its other producer."""
    for producer in sch.get_producers(block):
        if not leaf_site(sch, producer).block.inputs:
            sch.compute_inline(producer)
    producers = sch.get_producers(block)
    if len(producers) != 1:
        raise ScheduleError(
            f"The Winograd rules expect {block.name} to have one producer besides its matrix, not {len(producers)}."
        )
    return producers[0]


def _tile_and_unroll(sch: Schedule, block: BlockHandle, first: int) -> list[LoopHandle]:
    """Tile the loops `first` and `first + 1`, unroll the others inside them, and return the four tile loops."""
    loops = _loops(sch, block, 6)
    tiled = loops[first : first + 2]
    a0, a1 = split_perfectly(sch, tiled[0], 2, max_innermost=64)
    b0, b1 = split_perfectly(sch, tiled[1], 2, max_innermost=64)
    unrolled = [loop for loop in loops if loop not in tiled]
    for loop in unrolled:
        sch.unroll(loop)
    sch.reorder(a0, b0, a1, b1, *unrolled)
    return [a0, b0, a1, b1]


def _bind(sch: Schedule, loops: list[LoopHandle], target: Target) -> list[LoopHandle]:
    most_threads = min(1024, target.max_threads_per_block or 1024)
    return bind_loop(sch, sch.fuse(*loops), max_threads_per_block=most_threads)


def _drop_write_cache_level(sch: Schedule, data_pack: BlockHandle, unless: list[int] | None = None) -> None:
    """Leave the place of the batched matmul's write cache to the tiling rule."""
    for matmul in sch.get_consumers(data_pack):
        annotations = leaf_site(sch, matmul).block.annotations
        if WRITE_CACHE_LEVEL in annotations and annotations[WRITE_CACHE_LEVEL] != unless:
            sch.unannotate(matmul, WRITE_CACHE_LEVEL)


def _keep_tile_in_registers(
    sch: Schedule, data_pack: BlockHandle, input_tile: BlockHandle, data_pad: BlockHandle, loop: LoopHandle
) -> None:
    # Level 3 is the threads'. One meant for a CPU would put registers outside the thread loop.
    _drop_write_cache_level(sch, data_pack, unless=[3])
    write_back = sch.cache_write(data_pack, 0, "local")
    sch.reverse_compute_at(write_back, loop, preserve_unit_loops=True)
    sch.compute_at(input_tile, loop, preserve_unit_loops=True)
    sch.set_scope(input_tile, 0, "local")
    sch.compute_inline(data_pad)


def _cuda_nhwc_data_pack(sch: Schedule, data_pack: BlockHandle, target: Target) -> None:
    input_tile = _data_producer(sch, data_pack)
    data_pad = _data_producer(sch, input_tile)
    tiles = _tile_and_unroll(sch, data_pack, first=2)
    _keep_tile_in_registers(sch, data_pack, input_tile, data_pad, tiles[-1])
    _bind(sch, tiles, target)


def _cuda_nhwc_inverse(sch: Schedule, inverse: BlockHandle, target: Target) -> None:
    _data_producer(sch, inverse)
    _bind(sch, _tile_and_unroll(sch, inverse, first=2), target)


def _cuda_nchw_data_pack(sch: Schedule, data_pack: BlockHandle, target: Target) -> None:
    input_tile = _data_producer(sch, data_pack)
    data_pad = _data_producer(sch, input_tile)
    eps, nu, ci, p, r_a, r_b = _loops(sch, data_pack, 6)
    sch.reorder(ci, p, eps, nu, r_a, r_b)
    for loop in (eps, nu, r_a, r_b):
        sch.unroll(loop)
    bound = _bind(sch, [ci, p], target)
    _keep_tile_in_registers(sch, data_pack, input_tile, data_pad, bound[-1])


def _cuda_nchw_inverse(sch: Schedule, inverse: BlockHandle) -> None:
    _data_producer(sch, inverse)
    side = _loops(sch, inverse, 6)[2].extent
    consumers = sch.get_consumers(inverse)
    if not consumers:
        raise ScheduleError(f"The Winograd rules expect a stage after {inverse.name} that puts its tiles together.")
    _, _, h, w = _loops(sch, consumers[0], 4)
    h0, h1 = sch.split(h, [None, side])
    w0, w1 = sch.split(w, [None, side])
    sch.reorder(h0, w0, h1, w1)
    sch.compute_at(inverse, w0, preserve_unit_loops=True)
    sch.set_scope(inverse, 0, "local")
    # Four loops of the consumer and two unit loops stand around those over the tile and its reduction.
    for loop in _loops(sch, inverse, 10)[6:]:
        sch.unroll(loop)


def _cpu_data_pack(sch: Schedule, data_pack: BlockHandle) -> None:
    input_tile = _data_producer(sch, data_pack)
    data_pad = _data_producer(sch, input_tile)
    _tile_and_unroll(sch, data_pack, first=2)
    place_at_random(sch, input_tile)
    place_at_random(sch, data_pad)
    _drop_write_cache_level(sch, data_pack)  # the CPU space tries no write cache, and one at each level


def _cpu_nhwc_inverse(sch: Schedule, inverse: BlockHandle) -> None:
    _data_producer(sch, inverse)
    _tile_and_unroll(sch, inverse, first=2)


def _cpu_nchw_inverse(sch: Schedule, inverse: BlockHandle) -> None:
    _data_producer(sch, inverse)
    _tile_and_unroll(sch, inverse, first=0)


WINOGRAD_RULES: dict[tuple[str, str], Callable[..., None]] = {
    ("cuda", "conv2d_nhwc_winograd_data_pack"): _cuda_nhwc_data_pack,
    ("cuda", "conv2d_nhwc_winograd_inverse"): _cuda_nhwc_inverse,
    ("cuda", "conv2d_nchw_winograd_data_pack"): _cuda_nchw_data_pack,
    ("cuda", "conv2d_nchw_winograd_inverse"): _cuda_nchw_inverse,
    ("cpu", "conv2d_nhwc_winograd_data_pack"): _cpu_data_pack,
    ("cpu", "conv2d_nhwc_winograd_inverse"): _cpu_nhwc_inverse,
    ("cpu", "conv2d_nchw_winograd_data_pack"): _cpu_data_pack,
    ("cpu", "conv2d_nchw_winograd_inverse"): _cpu_nchw_inverse,
}
