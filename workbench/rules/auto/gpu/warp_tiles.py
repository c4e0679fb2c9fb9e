"""Chooses the tiles of a product on the tensor cores, from its shape and the device's figures."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import product

from workbench.rules.auto.choices import STAGES, choose, powers_of_two
from workbench.rules.auto.gpu.tiles import SCHEDULERS
from workbench.rules.metaschedule.tensor_cores import SIDE, Instruction
from workbench.targets import Gpu

_WARP_SIDES = (64, 32, SIDE)
_WARP_GRIDS = ((2, 2), (2, 4), (4, 2), (1, 4), (4, 1), (1, 2), (2, 1), (1, 1))
_ROW_BYTES = (128, 64, 32)  # the terms fetched in one round
# What a multiprocessor does in a cycle: bytes of one operand multiplied, read from shared memory, and fetched.
_MULTIPLIED, _READ, _FETCHED = 2500, 128, 40
_OTHER_REGISTERS = 64


@dataclass(frozen=True, slots=True)
class WarpTiling:
    """A thread block is `down` × `across` warps, and fetches `terms` terms in each round."""

    warp_rows: int
    warp_columns: int
    down: int
    across: int
    terms: int = 0
    stages: int = 1

    @property
    def rows(self) -> int:
        return self.warp_rows * self.down

    @property
    def columns(self) -> int:
        return self.warp_columns * self.across

    @property
    def warps(self) -> int:
        return self.down * self.across

    def blocks_that_fit(self, gpu: Gpu) -> int:
        """On one multiprocessor, by their registers."""
        registers = self.warp_rows * self.warp_columns + _OTHER_REGISTERS * gpu.warp
        return max(min(gpu.registers_per_sm // (registers * self.warps), gpu.blocks_per_sm), 1)


def _own_blocks(tiling: WarpTiling, sizes: tuple[int, int, int, int], gpu: Gpu) -> int:
    batch, rows, columns, _ = sizes
    return -(-batch * -(-rows // tiling.rows) * -(-columns // tiling.columns) // gpu.sms)


def _cost(tiling: WarpTiling, sizes: tuple[int, int, int, int], gpu: Gpu) -> float:
    """The cycles that the busiest multiprocessor spends on a byte of the terms: for ranking, not a time."""
    own_blocks = _own_blocks(tiling, sizes, gpu)
    resident = tiling.warps * min(own_blocks, tiling.blocks_that_fit(gpu))
    # Each scheduler has a tensor core of its own, and needs a second warp to cover the first one's waits.
    busy = min(resident / SCHEDULERS, 1) * min(0.6 + resident / 20, 1)
    fetched = tiling.rows + tiling.columns
    times = (
        tiling.rows * tiling.columns / _MULTIPLIED / busy,
        (tiling.warps * (tiling.warp_rows + tiling.warp_columns) + fetched) / _READ,
        fetched / _FETCHED,
    )
    return own_blocks * (max(times) + sum(times) / 8)


@lru_cache(256)
def _best_tile(sizes: tuple[int, int, int, int], widest: int, gpu: Gpu) -> WarpTiling:
    tilings = (
        WarpTiling(rows, columns, *grid) for rows, columns, grid in product(_WARP_SIDES, _WARP_SIDES, _WARP_GRIDS)
    )
    fitting = (
        tiling
        for tiling in tilings
        if tiling.warps * gpu.warp <= max(gpu.threads_per_block, gpu.warp)
        and tiling.warp_rows * tiling.warp_columns <= widest
        and tiling.rows < 2 * max(sizes[1], SIDE)
        and tiling.columns < 2 * max(sizes[2], SIDE)
    )
    return min(fitting, key=lambda tiling: _cost(tiling, sizes, gpu))


def choose_tiling(
    name: str, sizes: tuple[int, int, int, int], size: int, instruction: Instruction, gpu: Gpu
) -> WarpTiling:
    """`size` is the bytes of an operand's element. During a search, each figure is a choice."""
    _, rows, columns, terms = sizes
    # Floats are rounded or split in registers, which leaves room for half as many sums.
    best = _best_tile(sizes, 64 * (32 if size == 4 else 64), gpu)
    warp_rows = choose(f"{name}.warp_rows", best.warp_rows, powers_of_two(SIDE, min(2 * rows, 64)))
    warp_columns = choose(f"{name}.warp_columns", best.warp_columns, powers_of_two(SIDE, min(2 * columns, 128)))
    down = choose(f"{name}.warps_down", best.down, powers_of_two(1, min(2 * rows // warp_rows, 4)))
    across = choose(f"{name}.warps_across", best.across, powers_of_two(1, min(2 * columns // warp_columns, 4)))
    tiling = WarpTiling(warp_rows, warp_columns, down, across)

    resident = min(_own_blocks(tiling, sizes, gpu), tiling.blocks_that_fit(gpu), 2)
    room = min(gpu.shared_per_sm // resident - 1024, gpu.shared_per_block) // (tiling.rows + tiling.columns)
    wanted = 3 if gpu.has_async_copy else 1
    fitting = (row for row in _ROW_BYTES if wanted * row <= room and wanted * row <= terms * size)
    step = max(next(fitting, 0) // size, instruction.terms)
    step = choose(f"{name}.depth", step, powers_of_two(instruction.terms, min(terms, 256 // size)))
    stages = max(min(room // (step * size), -(-terms // step), 4), 1) if gpu.has_async_copy else 1
    return replace(tiling, terms=step, stages=choose(f"{name}.stages", stages, STAGES if gpu.has_async_copy else ()))
