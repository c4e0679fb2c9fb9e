"""Chooses the tiles of a fused launch of transforms and matmul: those with the least estimated time on the card."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache
from itertools import product
from math import inf

from workbench.report.estimate import time_us
from workbench.rules.auto.gpu.fused_transform_work import FusedProblem, FusedTiling, fused_work, k_tile_bytes
from workbench.rules.auto.gpu.matmul_tiles import VECTOR
from workbench.rules.auto.heuristic import Context
from workbench.rules.metaschedule.tensor_cores import SIDE
from workbench.targets import Gpu

_BLOCK_ROWS = (64, 32, 16, 8)
_BLOCK_COLUMNS = (64, 32)  # a row of products spans all the banks
_THREAD_TILES = ((8, 8), (8, 4), (4, 4))
_WARP_TILES = ((32, 64), (64, 32), (32, 32), (SIDE, 32), (32, SIDE), (SIDE, SIDE))
FEWEST_WARPS = 8  # on an SM. With fewer, nothing hides the barriers between the stages
_MOST_THREADS = 512


def _block_tilings(problem: FusedProblem, gpu: Gpu) -> Iterator[FusedTiling]:
    """The ways to share out a thread block's products, with no k-tile yet."""
    own_tiles = _WARP_TILES if problem.instruction else _THREAD_TILES
    counts = {count for side in problem.positions for count in range(1, side + 1) if side % count == 0}
    for (own_m, own_n), block_m, block_n in product(own_tiles, _BLOCK_ROWS, _BLOCK_COLUMNS):
        is_snug = block_m < 2 * max(problem.m, SIDE) and block_n < 2 * max(problem.n, _BLOCK_COLUMNS[-1])
        if is_snug and block_m >= own_m and block_n >= own_n:
            tilings = (FusedTiling(block_m, block_n, own_m, own_n, count) for count in sorted(counts))
            yield from (tiling for tiling in tilings if _has_whole_warps(problem, tiling, gpu))


def _with_fetches(problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> Iterator[FusedTiling]:
    """The ways to bring its k-tiles to a thread block."""
    # Threads that each load a tile of their own are coalesced only if neighbouring tiles are neighbours in memory.
    for stages_input in (1, 0) if problem.input_runs_along_k else (1,):
        single = replace(tiling, stages_input=stages_input)
        double = replace(single, stages=2)
        can_pipeline = problem.k > tiling.tile_k and k_tile_bytes(problem, double) <= gpu.shared_per_block
        if can_pipeline:
            yield double
        # With cp.async, the pipelining rule would add the second stage anyway.
        if not can_pipeline or not gpu.has_async_copy:
            yield single


def _k_tiles(problem: FusedProblem) -> list[int]:
    """A whole sector of each input element's neighbours along K, and else half of one."""
    if problem.instruction:
        return [problem.instruction.k]
    return [2 * VECTOR, VECTOR] if problem.k > VECTOR else [VECTOR]


def _has_whole_warps(problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> bool:
    threads = tiling.threads(problem)
    if threads % gpu.warp or threads > min(_MOST_THREADS, gpu.threads_per_block):
        return False
    if problem.instruction:
        return True
    # Half a warp shares a pass over the banks, so it must be at one position, with its lanes in pairs down M.
    threads_m, threads_n = tiling.block_m // tiling.own_m, tiling.block_n // tiling.own_n
    return threads_m >= 2 and threads_m * threads_n >= gpu.warp // 2


@lru_cache(256)
def _times(problem: FusedProblem, gpu: Gpu) -> dict[FusedTiling, float]:
    """The estimate for each tiling that fits the card with no spills, at the longest k-tile for which any does."""
    times = {}
    for tile_k in _k_tiles(problem):
        for block_tiling in _block_tilings(problem, gpu):
            for tiling in _with_fetches(problem, replace(block_tiling, tile_k=tile_k), gpu):
                work = fused_work(problem, tiling, gpu)
                if work and work.warps * work.blocks_per_sm >= FEWEST_WARPS:
                    times[tiling] = time_us(work, gpu)
        if times:
            break
    return times


def best_fused_us(problem: FusedProblem, gpu: Gpu) -> float:
    """The estimate for the best tiling. It is infinite if none fits the card."""
    return min(_times(problem, gpu).values(), default=inf)


def choose_fused_tiling(name: str, problem: FusedProblem, context: Context) -> FusedTiling:
    """The best tiling. During a search, each of its figures is a choice, among those that fit with the earlier ones."""
    times = _times(problem, context.gpu)
    fitting = sorted(times, key=times.__getitem__)
    figures = (
        ("fused_rows", "block_m"),
        ("fused_columns", "block_n"),
        ("fused_own_rows", "own_m"),
        ("fused_own_columns", "own_n"),
        ("fused_positions", "positions"),
        ("fused_stages", "stages"),
        ("fused_staged_input", "stages_input"),
    )
    for word, figure in figures:
        options = [getattr(tiling, figure) for tiling in fitting]
        value = context.choose(f"{name}.{word}", options[0], options)
        fitting = [tiling for tiling in fitting if getattr(tiling, figure) == value]
    return fitting[0]
