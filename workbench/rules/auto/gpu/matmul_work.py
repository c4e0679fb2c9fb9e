"""What a tiled matmul asks of the hardware, in closed form, so that a tile has an estimate before it has a kernel.

The fetches of k-tiles and the write-back are counted here. What a warp does with a k-tile is the caller's to say.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import gcd

from workbench.analysis.contraction import Contraction
from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.report.estimate import hardware
from workbench.report.estimate.footprints import SECTOR
from workbench.report.estimate.traffic import cold_share
from workbench.report.estimate.work import Instructions, Traffic, Work
from workbench.report.occupancy import occupancy
from workbench.report.requests import BANK_BYTES, LINE_BYTES
from workbench.rules.common.queries import only_moves_data
from workbench.targets import Gpu
from workbench.targets.devices import VECTOR_BYTES, WARP

NEAR_TIE = 1.05  # the estimate cannot rank tiles whose times are within this factor

# Instructions for indices, guards and addresses, as counted in the machine code of the rules' kernels.
_AT_THE_START, _FOR_A_K_TILE = 100, 30
_FOR_A_COPY, _FOR_A_GUARDED_COPY, _FOR_A_GATHER = 2.5, 5, 20
_WORDS_IN_FLIGHT = 32  # of a thread that copies through its registers


@dataclass(frozen=True, slots=True)
class Operand:
    """One copy moves `lanes` elements of it. The array behind it has `stored` elements."""

    dtype: str
    is_k_major: bool
    lanes: int
    stored: int
    is_gathered: bool

    @property
    def element_bytes(self) -> int:
        return itemsize(self.dtype)

    def is_asynchronous(self, stages: int) -> bool:
        """Whether its copies pass by the registers. Those of an NCHW image do not."""
        is_scattered = self.is_gathered and not self.is_k_major
        return stages > 1 and self.lanes * self.element_bytes >= BANK_BYTES and not is_scattered


@dataclass(frozen=True, slots=True)
class Problem:
    """All that the choice of a tile knows of a matmul. `dtype` is that of its sums."""

    batch: int
    m: int
    n: int
    k: int
    left: Operand
    right: Operand
    dtype: str

    @property
    def outputs(self) -> int:
        return self.batch * self.m * self.n

    def in_slices(self, slices: int) -> Problem:
        """The matmul that split-K makes of it."""
        k = self.k // slices
        left, right = (
            replace(operand, lanes=gcd(operand.lanes, k)) if operand.is_k_major else operand
            for operand in (self.left, self.right)
        )
        return replace(self, batch=self.batch * slices, k=k, left=left, right=right)


def problem_of(program: Program, site: Site, matmul: Contraction) -> Problem:
    batch, m, n, k = matmul.sizes
    left = _operand(program, matmul, matmul.left, m * k, batch)
    right = _operand(program, matmul, matmul.right, n * k, batch)
    return Problem(batch, m, n, k, left, right, site.block.buffer.dtype)


def _operand(program: Program, matmul: Contraction, load: Load, elements: int, batch: int) -> Operand:
    """The copies that lead to it will be inlined into its fetch, so it is described by where they start."""
    source = load.buffer
    lanes = VECTOR_BYTES // itemsize(load.dtype)
    for site in reversed(program.sites):
        if site.block.buffer is source and only_moves_data(site.block):
            lanes = gcd(lanes, source.shape[-1])
            (source,) = site.block.inputs
    lanes = gcd(lanes, source.shape[-1])
    return Operand(load.dtype, matmul.is_k_major(load), lanes, source.size, batch * elements > 2 * source.size)


@dataclass(frozen=True, slots=True)
class BlockTile:
    """A thread block makes `m` × `n` outputs from k-tiles of `k`, with `stages` of those in shared memory at once."""

    m: int
    n: int
    k: int
    stages: int
    threads: int

    def sides(self, problem: Problem) -> tuple[tuple[Operand, int], tuple[Operand, int]]:
        """Each operand, and its rows or columns in the tile."""
        return (problem.left, self.m), (problem.right, self.n)

    def has_tail(self, problem: Problem) -> bool:
        return bool(problem.m % self.m or problem.n % self.n or problem.k % self.k)

    def stage_bytes(self, problem: Problem) -> int:
        return self.k * sum(side * operand.element_bytes for operand, side in self.sides(problem))

    def copies(self, operand: Operand, side: int) -> int:
        """Those of one thread, for one k-tile."""
        return ceil_div(side * self.k, self._lanes(operand, side) * self.threads)

    def copy_bytes(self, operand: Operand, side: int) -> int:
        return self._lanes(operand, side) * operand.element_bytes

    def row_length(self, operand: Operand, side: int) -> int:
        return self.k if operand.is_k_major else side

    def _lanes(self, operand: Operand, side: int) -> int:
        return gcd(operand.lanes, self.row_length(operand, side))


@dataclass(frozen=True, slots=True)
class Multiplying:
    """What a warp issues over all of K to read its operands from shared memory and multiply them."""

    instructions: Instructions
    shared_cycles: float
    registers: int
    shared_bytes: int


def access_cycles(passes: float, gpu: Gpu) -> float:
    """Those of the load-store unit, for a request that takes so many passes over the banks."""
    return max(passes * hardware.sm_of(gpu).pass_cycles, hardware.REQUEST_CYCLES)


def tiled_work(problem: Problem, tile: BlockTile, multiplying: Multiplying, gpu: Gpu) -> Work | None:
    """The launch's work, or None if its thread block is too large for the card."""
    blocks_per_sm = occupancy(gpu, tile.threads, multiplying.shared_bytes, multiplying.registers).blocks_per_sm
    if not blocks_per_sm or multiplying.shared_bytes > gpu.shared_per_block or tile.threads > gpu.threads_per_block:
        return None
    blocks = problem.batch * ceil_div(problem.m, tile.m) * ceil_div(problem.n, tile.n)
    k_tiles = ceil_div(problem.k, tile.k)
    traffic = _traffic(problem, tile, multiplying.shared_cycles, gpu)
    cold_bytes = _cold_bytes(problem, tile, min(blocks, blocks_per_sm * gpu.sms), gpu) * WARP / tile.threads
    return Work(
        blocks=blocks,
        threads=tile.threads,
        blocks_per_sm=blocks_per_sm,
        barriers=k_tiles if tile.stages > 1 else 2 * k_tiles,
        instructions=_instructions(problem, tile, multiplying.instructions),
        traffic=replace(traffic, dram_bytes=cold_bytes),
    )


def _stores(problem: Problem, tile: BlockTile) -> tuple[float, int]:
    """How many a thread makes, and the elements of each."""
    lanes = gcd(VECTOR_BYTES // itemsize(problem.dtype), problem.n)
    return tile.m * tile.n / (tile.threads * lanes), lanes


def _instructions(problem: Problem, tile: BlockTile, multiplying: Instructions) -> Instructions:
    k_tiles = ceil_div(problem.k, tile.k)
    stores, _ = _stores(problem, tile)
    for_a_copy = _FOR_A_GUARDED_COPY if tile.has_tail(problem) else _FOR_A_COPY
    accesses = stores
    indexing = _AT_THE_START + _FOR_A_K_TILE * k_tiles + for_a_copy * stores
    trips: float = tile.stages > 1
    for operand, side in tile.sides(problem):
        copies = tile.copies(operand, side) * k_tiles
        accesses += copies
        indexing += copies * (_FOR_A_GATHER if operand.is_gathered else for_a_copy)
        if not operand.is_asynchronous(tile.stages):
            accesses += copies
            words = copies * ceil_div(tile.copy_bytes(operand, side), BANK_BYTES)
            trips = max(trips, k_tiles, words / _WORDS_IN_FLIGHT)
    return replace(
        multiplying,
        total=multiplying.total + accesses + indexing,
        integer=multiplying.integer + indexing,
        solo_cycles=multiplying.solo_cycles + 2 * (accesses + indexing),
        staging_trips=trips,
    )


def _traffic(problem: Problem, tile: BlockTile, reading_cycles: float, gpu: Gpu) -> Traffic:
    stores, lanes = _stores(problem, tile)
    output_bytes = itemsize(problem.dtype)
    shared_cycles, l1_cycles = reading_cycles, stores * access_cycles(lanes * output_bytes / BANK_BYTES, gpu)
    staging_shared_cycles = staging_l1_cycles = 0.0
    block_bytes: float = min(tile.m, problem.m) * min(tile.n, problem.n) * output_bytes
    for (operand, side), extent in zip(tile.sides(problem), (problem.m, problem.n), strict=True):
        copies = tile.copies(operand, side) * problem.k / tile.k
        copy_bytes = tile.copy_bytes(operand, side)
        row_bytes = tile.row_length(operand, side) * operand.element_bytes
        writing = access_cycles(copy_bytes / BANK_BYTES, gpu)
        # Each of a request's rows is in a line of its own.
        reading = max(writing, WARP * copy_bytes / min(row_bytes, LINE_BYTES))
        if operand.is_asynchronous(tile.stages):
            shared_cycles += copies * writing
            l1_cycles += copies * reading
        else:
            staging_shared_cycles += copies * writing
            staging_l1_cycles += copies * reading
        block_bytes += min(side, extent) * problem.k * operand.element_bytes * max(SECTOR / row_bytes, 1)
    return Traffic(
        shared_cycles=shared_cycles,
        l1_cycles=l1_cycles,
        staging_shared_cycles=staging_shared_cycles,
        staging_l1_cycles=staging_l1_cycles,
        l2_bytes=block_bytes * WARP / tile.threads,
    )


def _cold_bytes(problem: Problem, tile: BlockTile, wave: int, gpu: Gpu) -> float:
    """A thread block's share of what the `wave` that run together move through DRAM. They follow N first, then M."""
    blocks_m, blocks_n = ceil_div(problem.m, tile.m), ceil_div(problem.n, tile.n)
    share_of_n = min(wave / blocks_n, 1)
    share_of_m = min(ceil_div(wave, blocks_n) / blocks_m, 1)
    share_of_batch = max(wave / (blocks_m * blocks_n), 1) / problem.batch
    left, right = (operand.stored * operand.element_bytes for operand in (problem.left, problem.right))
    output = problem.outputs * itemsize(problem.dtype)
    moved = share_of_batch * (left * share_of_m + right * share_of_n + output * share_of_m * share_of_n)
    return moved / wave * cold_share(left + right + output, gpu)
