"""Chooses the tiles of a matmul on the tensor cores: those with the least estimated time on the target's card."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product
from math import inf

from workbench.integers import ceil_div, round_up
from workbench.report.estimate import hardware, time_us
from workbench.report.estimate.work import Instructions
from workbench.report.requests import BANK_BYTES
from workbench.rules.auto.choices import PIPELINE_STAGES, powers_of_two
from workbench.rules.auto.gpu.matmul_work import NEAR_TIE, BlockTile, Multiplying, Problem, access_cycles, tiled_work
from workbench.rules.auto.heuristic import Context
from workbench.rules.metaschedule.tensor_cores import SIDE, Instruction
from workbench.targets import Gpu
from workbench.targets.devices import VECTOR_BYTES, WARP

_WARP_SIDES = (64, 32, SIDE)
_WARP_GRIDS = ((2, 2), (2, 4), (4, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1))
_K_TILE_BYTES = (128, 64, 32)  # in one row of an operand
_OTHER_REGISTERS = 64  # of a thread, besides its accumulators
_RESERVED_SHARED_BYTES = 1024  # for each thread block
_MOST_STAGES = 4
_ALIKE = 1.02
_TO_ROUND, _TO_SPLIT = 2, 6  # instructions that make one TF32 of a float, or two


@dataclass(frozen=True, slots=True)
class WarpTiling:
    """A warp makes `warp_m` × `warp_n` outputs, and a thread block is `warps_m` × `warps_n` warps."""

    warp_m: int
    warp_n: int
    warps_m: int
    warps_n: int
    tile_k: int = 0
    stages: int = 1

    @property
    def block_m(self) -> int:
        return self.warp_m * self.warps_m

    @property
    def block_n(self) -> int:
        return self.warp_n * self.warps_n

    @property
    def warps(self) -> int:
        return self.warps_m * self.warps_n

    @property
    def accumulators(self) -> int:
        """Those of one thread."""
        return self.warp_m * self.warp_n // WARP

    @property
    def registers(self) -> int:
        return self.accumulators + _OTHER_REGISTERS


def suits_tensor_cores(problem: Problem, instruction: Instruction) -> bool:
    """With less than half of one call to do, most of the work would be padding."""
    return 2 * min(problem.m, problem.n) >= SIDE and 2 * problem.k >= instruction.k


def _multiplying(
    problem: Problem, tiling: WarpTiling, block: BlockTile, instruction: Instruction, gpu: Gpu
) -> Multiplying:
    k = round_up(problem.k, tiling.tile_k)
    element_bytes = problem.left.element_bytes
    is_split = instruction.name == "mma_tf32x3"
    products = tiling.warp_m * tiling.warp_n * k * (3 if is_split else 1)
    loads = cycles = converting = 0.0
    for operand, side in ((problem.left, tiling.warp_m), (problem.right, tiling.warp_n)):
        # ldmatrix cannot transpose floats, so those that are not K-major are loaded one by one.
        is_scalar = element_bytes == BANK_BYTES and not operand.is_k_major
        load_bytes = BANK_BYTES if is_scalar else VECTOR_BYTES
        count = side * k * element_bytes / (WARP * load_bytes)
        loads += count
        cycles += count * access_cycles(load_bytes / BANK_BYTES, gpu)
        if element_bytes == BANK_BYTES:
            converting += side * k / WARP * (_TO_SPLIT if is_split else _TO_ROUND)
    calls = products / (instruction.m * instruction.n * instruction.k)
    tensor_flops = products * element_bytes
    # A warp alone has one scheduler's share of the tensor cores.
    solo_cycles = tensor_flops * hardware.SCHEDULERS / hardware.sm_of(gpu).tensor_flops + loads + 2 * converting
    instructions = Instructions(
        total=calls + loads + converting, integer=converting / 2, tensor_flops=tensor_flops, solo_cycles=solo_cycles
    )
    return Multiplying(instructions, cycles, tiling.registers, block.stage_bytes(problem) * tiling.stages)


def tiling_us(problem: Problem, tiling: WarpTiling, instruction: Instruction, gpu: Gpu) -> float:
    """The estimate for the kernel that the rule makes with this tiling. It is infinite if that would not fit."""
    block = BlockTile(tiling.block_m, tiling.block_n, tiling.tile_k, tiling.stages, tiling.warps * gpu.warp)
    work = tiled_work(problem, block, _multiplying(problem, tiling, block, instruction, gpu), gpu)
    return time_us(work, gpu) if work else inf


def _with_k_tile(tiling: WarpTiling, tile_k: int, problem: Problem, gpu: Gpu) -> WarpTiling:
    """Add a k-tile, and as many stages as leave room for a second thread block, if the SM could have one.

    The estimate sees whether there is a pipeline, and not how deep it needs to be.
    """
    if not gpu.has_async_copy:
        return replace(tiling, tile_k=tile_k, stages=1)
    blocks = problem.batch * ceil_div(problem.m, tiling.block_m) * ceil_div(problem.n, tiling.block_n)
    by_registers = gpu.registers_per_sm // (tiling.registers * tiling.warps * gpu.warp)
    resident = max(min(ceil_div(blocks, gpu.sms), by_registers, 2), 1)
    shared_bytes = min(gpu.shared_per_sm // resident - _RESERVED_SHARED_BYTES, gpu.shared_per_block)
    stage_bytes = (tiling.block_m + tiling.block_n) * tile_k * problem.left.element_bytes
    stages = min(shared_bytes // stage_bytes, ceil_div(problem.k, tile_k), _MOST_STAGES)
    return replace(tiling, tile_k=tile_k, stages=max(stages, 1))


def _with_best_k_tile(
    tiling: WarpTiling, problem: Problem, instruction: Instruction, gpu: Gpu
) -> tuple[WarpTiling, float]:
    """The best of the k-tiles that allow three stages, and its estimate. Tensor cores soon use up fewer."""
    wanted_stages = 3 if gpu.has_async_copy else 1
    lengths = sorted({max(size // problem.left.element_bytes, instruction.k) for size in _K_TILE_BYTES}, reverse=True)
    options = [_with_k_tile(tiling, length, problem, gpu) for length in lengths]
    best, best_us = options[-1], inf
    for option in [each for each in options if each.stages >= wanted_stages] or [best]:
        us = tiling_us(problem, option, instruction, gpu)
        if us * NEAR_TIE < best_us:
            best, best_us = option, us
    return best, best_us


def _warp_sides(extent: int) -> tuple[int, ...]:
    """Where three calls cover a side, a fourth would be all padding."""
    return (3 * SIDE, *_WARP_SIDES[1:]) if ceil_div(extent, SIDE) == 3 else _WARP_SIDES


@lru_cache(256)
def best_tiling(problem: Problem, instruction: Instruction, gpu: Gpu) -> tuple[WarpTiling, float]:
    """The tiling, and its estimate."""
    # Floats are rounded or split in registers, which leaves room for half as many accumulators.
    most_accumulators = 64 if problem.left.element_bytes == BANK_BYTES else 128
    times = {}
    for warp_m, warp_n, (warps_m, warps_n) in product(_warp_sides(problem.m), _warp_sides(problem.n), _WARP_GRIDS):
        tiling = WarpTiling(warp_m, warp_n, warps_m, warps_n)
        is_snug = tiling.block_m < 2 * max(problem.m, SIDE) and tiling.block_n < 2 * max(problem.n, SIDE)
        if is_snug and tiling.accumulators <= most_accumulators:
            tiling, us = _with_best_k_tile(tiling, problem, instruction, gpu)
            times[tiling] = us
    least = min(times.values())
    if least == inf:  # the last and smallest is the likeliest to fit the target's limits after all
        return tiling, inf
    # Of near ties, the first has the largest warp tile, and so leans least on shared memory.
    return next((tiling, us) for tiling, us in times.items() if us <= _ALIKE * least)


def choose_tiling(name: str, problem: Problem, instruction: Instruction, context: Context) -> WarpTiling:
    """The best tiling. During a search, each of its figures is a choice."""
    gpu = context.gpu
    m, n = problem.m, problem.n
    best, _ = best_tiling(problem, instruction, gpu)
    warp_m = context.choose(f"{name}.warp_rows", best.warp_m, powers_of_two(SIDE, min(2 * m, 64)))
    warp_n = context.choose(f"{name}.warp_columns", best.warp_n, powers_of_two(SIDE, min(2 * n, 128)))
    warps_m = context.choose(f"{name}.warps_down", best.warps_m, powers_of_two(1, min(2 * m // warp_m, 4)))
    warps_n = context.choose(f"{name}.warps_across", best.warps_n, powers_of_two(1, min(2 * n // warp_n, 4)))

    tiling, _ = _with_best_k_tile(WarpTiling(warp_m, warp_n, warps_m, warps_n), problem, instruction, gpu)
    lengths = powers_of_two(instruction.k, min(problem.k, 256 // problem.left.element_bytes))
    tile_k = context.choose(f"{name}.depth", tiling.tile_k, lengths)
    tiling = _with_k_tile(tiling, tile_k, problem, gpu)
    if not gpu.has_async_copy:
        return tiling
    return replace(tiling, stages=context.choose(f"{name}.stages", tiling.stages, PIPELINE_STAGES))
