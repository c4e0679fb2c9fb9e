"""Split-K and warp-shaped tiling for matmuls, batched matmuls and convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.contraction import Contraction
from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.nodes import HARDWARE_TAGS, Site
from workbench.ir.program import Program
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.gpu.matmul_tiles import REGISTERS, VECTOR, Tile, best_k_tile, best_tile, tuned_tile
from workbench.rules.auto.gpu.registers import accumulator_count, write_back_at
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import make_plain_matmul, replacement_note, tileable_matmuls, write_back_of
from workbench.rules.common.queries import combining_block, is_bound, is_untouched, outermost_reduction_depth
from workbench.rules.common.schedule_helpers import Handle, fused, name_of, reorder_levels, split_off
from workbench.rules.metaschedule.tensor_cores import WANTED_INTRINSIC
from workbench.schedule import Schedule

_GAIN_WORTH_RETILING = 4  # times the accumulators that a thread has now
_FULL_TILE = 64
_FEW_ROWS = 8  # cannot be cut into more tiles, and make thread blocks so small that a multiprocessor needs several
_SHORTEST_K_TO_SPLIT, _SHORTEST_SLICE, _FEWEST_SLICES = 2048, 128, 4


def split_k(program: Program, context: Context) -> Iterator[Proposal]:
    """Equal slices of K become a batch of matmuls, and a second launch adds up their results."""
    sms = context.gpu.sms
    for site, matmul in tileable_matmuls(program, context):
        name = site.block.name
        batch, m, n, k = matmul.sizes
        tiles = batch * ceil_div(m, _FULL_TILE) * ceil_div(n, _FULL_TILE)
        if tiles > sms or not is_untouched(site):
            continue
        slices = _usual_slices(m, k, tiles, sms)
        # A search has chosen the slices of partial results already, under the name of the block that they came from.
        if not combining_block(program, site.block):
            most = min(k // _SHORTEST_SLICE, 4 * sms // tiles)
            options = [count for count in powers_of_two(1, most) if k % count == 0]
            slices = context.choose(f"{name}.parts", slices, options)
        if slices > 1:
            yield Proposal(
                f"Split-K: compute {name} in {slices} slices",
                f"{name} has a reduction axis of K = {k:,}, but too few output tiles to fill {sms} multiprocessors. "
                "The slices of K are multiplied side by side, and a second launch adds them up.",
                partial(_split_k, name=name, slices=slices),
            )


def _usual_slices(m: int, k: int, tiles: int, sms: int) -> int:
    room = 2 * sms if m <= _FEW_ROWS else sms
    if k < _SHORTEST_K_TO_SPLIT or _FEWEST_SLICES * tiles > room:
        return 1
    most = min(k // _SHORTEST_SLICE, 2 * sms // tiles)
    even = [count for count in range(_FEWEST_SLICES, most + 1) if k % count == 0]
    # Slices made of whole vectors are fetched by vectors.
    aligned = [count for count in even if k // count % VECTOR == 0]
    return max(aligned or even, default=1)


def _split_k(sch: Schedule, name: str, slices: int) -> None:
    loops = make_plain_matmul(sch, name)
    intrinsic = sch.step.block_named(name).block.annotations.get(WANTED_INTRINSIC)
    over_slices, _ = sch.split(loops.k, factors=[slices, None])
    partial_results = sch.rfactor(over_slices, factor_axis=0)
    if intrinsic is not None:
        sch.annotate(partial_results, WANTED_INTRINSIC, intrinsic)


def _why_tile(site: Site, tile: Tile) -> str | None:
    """Why the matmul should get this tile, unless it has one that is good enough for the other rules to finish."""
    if not is_bound(site):
        return f"{site.block.name} is not on the GPU yet."
    inside_k = site.loops[outermost_reduction_depth(site) :]
    if any(loop.kind in HARDWARE_TAGS for loop in inside_k):
        return None
    present = accumulator_count(site)
    if tile.accumulators > VECTOR and tile.accumulators >= _GAIN_WORTH_RETILING * present:
        elements = "one element" if present == 1 else f"only {present} elements"
        return f"A thread sums {elements} of {site.block.buffer.name} at a time, and mostly waits for loads."
    return None


def tile_matmul(program: Program, context: Context) -> Iterator[Proposal]:
    for site, matmul in tileable_matmuls(program, context):
        name = site.block.name
        batch, m, n, _ = matmul.sizes
        tile = best_tile(batch, m, n, context.gpu)
        if not _why_tile(site, tile):
            continue
        tile = tuned_tile(name, tile, m, n, context)
        finding = _why_tile(site, tile)
        if not finding:
            continue
        if not matmul.is_plain:
            finding += f" As an implicit GEMM with M = {m:,} and N = {n:,}, its operands can be tiled."
        yield Proposal(
            f"Tile {name}: {tile.block_m}×{tile.block_n} for a thread block, "
            f"{tile.thread_m}×{tile.thread_n} for a thread",
            f"{finding} With a tile of its own, a thread makes {tile.accumulators} multiplications from "
            f"{tile.thread_m + tile.thread_n} loads.{replacement_note(site)}",
            partial(_tile, name=name, tile=tile, context=context),
        )


def _split_side(
    sch: Schedule, loop: Handle, matmul: Contraction, operand: Load, per_thread: int, threads: int, lanes: int
) -> list[Handle]:
    """Split M or N into loops over thread blocks, virtual threads, warps, lanes, and adjacent elements.

    A thread's elements are adjacent where the operand's are, so that one load brings several. Otherwise they are
    spread out by virtual threads, and neighbouring lanes take neighbouring rows.
    """
    adjacent = 1 if matmul.is_k_major(operand) else min(per_thread, VECTOR)
    return split_off(sch, loop, [per_thread // adjacent, threads // lanes, lanes, adjacent])


def _tile(sch: Schedule, name: str, tile: Tile, context: Context) -> None:
    gpu = context.gpu
    old_write_back = write_back_of(sch.step.block_named(name))
    loops = make_plain_matmul(sch, name)
    matmul = loops.matmul
    wanted_lanes_n = context.choose(f"{name}.warp_columns", 8, (4, 8, 16, 32))
    lanes_m, lanes_n = tile.warp_shape(gpu.warp, wanted_lanes_n)
    m_loops = _split_side(sch, loops.m, matmul, matmul.left, tile.thread_m, tile.threads_m, lanes_m)
    n_loops = _split_side(sch, loops.n, matmul, matmul.right, tile.thread_n, tile.threads_n, lanes_n)
    blocks, virtual, warps, lanes, adjacent = zip(m_loops, n_loops, strict=True)

    _, _, _, k = matmul.sizes
    bytes_per_k = tile.block_m * itemsize(matmul.left.dtype) + tile.block_n * itemsize(matmul.right.dtype)
    tile_k = context.choose(f"{name}.depth", best_k_tile(k, bytes_per_k, gpu), powers_of_two(VECTOR, min(k, 64)))
    k_loops = split_off(sch, loops.k, [tile_k // VECTOR, VECTOR])
    reorder_levels(sch, loops.batch, blocks, virtual, warps, lanes, k_loops, adjacent)

    grid = fused(sch, [*loops.batch, *blocks])
    sch.bind(grid, "blockIdx.x")
    output = sch.step.block_named(name).block.buffer
    registers = _register_cap(name, tile, output.dtype, context)
    if registers:
        sch.annotate(grid, "min_blocks_per_sm", max(tile.blocks_per_sm(gpu, registers), 1))
    for loop, tag in zip(virtual, ("vthread.y", "vthread.x"), strict=True):
        if loop is not None:
            sch.bind(loop, tag)
    threads = fused(sch, [*warps, *lanes])
    sch.bind(threads, "threadIdx.x")
    if old_write_back and output.scope != "global":
        write_back_at(sch, old_write_back, name_of(threads))


def _register_cap(name: str, tile: Tile, dtype: str, context: Context) -> int:
    """The registers that a thread may use, or 0 to leave that to the compiler."""
    # Left to itself, ptxas spills a large tile to fit one more block. Doubles need more registers than this allows.
    needs_cap = tile.is_large and itemsize(dtype) <= 4 and 2 * tile.accumulators <= REGISTERS
    usual = REGISTERS if needs_cap else 0
    return context.choose(f"{name}.registers", usual, (0, 64, 96, REGISTERS, 168, 255))
