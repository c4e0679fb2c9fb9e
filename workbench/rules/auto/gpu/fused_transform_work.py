"""What a matmul between two tile transforms asks of the hardware, fused and not, in closed form."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd, prod

from workbench.integers import ceil_div, round_up
from workbench.ir.dtypes import FLOATS, itemsize
from workbench.report.estimate import hardware, time_us
from workbench.report.estimate.footprints import SECTOR
from workbench.report.estimate.traffic import cold_share
from workbench.report.estimate.work import Instructions, Traffic, Work
from workbench.report.occupancy import occupancy
from workbench.report.requests import BANK_BYTES, LINE_BYTES
from workbench.rules.auto.gpu.matmul_tiles import VECTOR
from workbench.rules.auto.gpu.matmul_work import access_cycles
from workbench.rules.auto.transform_chains import Chain, Stage
from workbench.rules.common.queries import iterations
from workbench.rules.metaschedule.tensor_cores import Instruction
from workbench.targets import Gpu
from workbench.targets.devices import VECTOR_BYTES, WARP

# As counted in the machine code of the rules' kernels.
_AT_THE_START, _FOR_A_K_TILE, _FOR_A_COPY, _FOR_A_TILE = 200, 30, 4, 40
_FOR_A_SUM = 2  # float instructions for each value that a pass of a transform makes
_WORKING_REGISTERS, _FOR_PADDING, _FOR_SPLIT_FRAGMENTS, _FOR_AN_ADDRESS = 24, 12, 24, 3
_TRANSFORM_THREADS, _TRANSFORM_REGISTERS = 128, 64  # of a transform that is a launch of its own


@dataclass(frozen=True, slots=True)
class TileSizes:
    """A transform makes a tile of `outputs` from one of `inputs`. Each is a shape."""

    inputs: tuple[int, ...]
    outputs: tuple[int, ...]

    @property
    def between(self) -> int:
        """The values that lie between its two passes."""
        return self.outputs[0] * self.inputs[-1] if len(self.inputs) > 1 else 0

    @property
    def arithmetic(self) -> int:
        """Float instructions for one tile. Longer sums take more for each value."""
        return (self.between + prod(self.outputs)) * max(self.inputs) * _FOR_A_SUM // 5


@dataclass(frozen=True, slots=True)
class FusedProblem:
    """All that the choice of tiles knows of a chain. There are `groups` matmuls at each position of a tile."""

    groups: int
    positions: tuple[int, ...]
    m: int
    n: int
    k: int
    forward: TileSizes
    inverse: TileSizes
    tiles_are_rows: bool
    input_runs_along_k: bool
    input_runs_along_rows: bool
    output_runs_along_n: bool
    input_bytes: int
    tile_bytes: int
    weight_bytes: int
    input_lanes: int
    output_lanes: int
    stored_input: int
    is_float: bool
    instruction: Instruction | None

    @property
    def stages_output(self) -> bool:
        """Whether results pass through shared memory, since a thread cannot store a row of its tile as one vector."""
        return not self.output_runs_along_n and self.output_lanes < self.inverse.outputs[-1]

    @property
    def input_copy_bytes(self) -> int:
        return self.input_lanes * self.input_bytes

    @property
    def tensor_products(self) -> int:
        """Those that the tensor cores make for each of the matmul's."""
        if not self.instruction:
            return 0
        return 3 if self.instruction.name == "mma_tf32x3" else 1

    @property
    def pair(self) -> int:
        """The tiles that a thread transforms at once: as many as fill a word."""
        return gcd(max(BANK_BYTES // self.tile_bytes, 1), self.input_lanes)

    def tile_count(self, m: int, n: int) -> int:
        """Of an `m` × `n` part of the matmul, the side along which the transformed tiles lie."""
        return m if self.tiles_are_rows else n

    def weight_count(self, m: int, n: int) -> int:
        """The other side."""
        return n if self.tiles_are_rows else m


def _tile_sizes(stage: Stage) -> TileSizes:
    block = stage.block
    made = [axis for axis in block.spatial_axes if axis in stage.transform.tile_axes]
    inputs, outputs = (tuple(axis.extent for axis in axes if axis.extent > 1) for axes in (block.reduce_axes, made))
    return TileSizes(inputs, outputs or (1,))


def fused_problem(chain: Chain, instruction: Instruction | None) -> FusedProblem:
    batch, m, n, k = chain.matmul.sizes
    source, output = chain.source, (chain.epilogue or chain.inverse.block).buffer
    inverse = _tile_sizes(chain.inverse)
    run = n if chain.output_runs_along_n else inverse.outputs[-1]
    input_lanes = gcd(VECTOR_BYTES // itemsize(source.dtype), source.shape[-1], k)
    return FusedProblem(
        groups=batch // iterations(chain.positions),
        positions=tuple(axis.extent for axis in chain.positions),
        m=m,
        n=n,
        k=k,
        forward=_tile_sizes(chain.forward),
        inverse=inverse,
        tiles_are_rows=chain.tiles_are_rows,
        input_runs_along_k=chain.input_runs_along_k,
        input_runs_along_rows=chain.input_runs_along_rows,
        output_runs_along_n=chain.output_runs_along_n,
        input_bytes=itemsize(source.dtype),
        tile_bytes=itemsize(chain.tiles.dtype),
        weight_bytes=itemsize(chain.weights.dtype),
        input_lanes=input_lanes if chain.input_runs_along_k else 1,
        output_lanes=gcd(VECTOR, output.shape[-1], run),
        stored_input=source.nbytes,
        is_float=chain.product.buffer.dtype in FLOATS,
        instruction=instruction,
    )


@dataclass(frozen=True, slots=True)
class FusedTiling:
    """A thread block makes `block_m` × `block_n` products at every position of a tile, from k-tiles of `tile_k`.

    A thread, or on the tensor cores a warp, makes `own_m` × `own_n` of them at each of so many `positions`.
    """

    block_m: int
    block_n: int
    own_m: int
    own_n: int
    positions: int
    tile_k: int = 0
    stages: int = 1
    stages_input: int = 1

    def blocks(self, problem: FusedProblem) -> int:
        return problem.groups * ceil_div(problem.m, self.block_m) * ceil_div(problem.n, self.block_n)

    def threads(self, problem: FusedProblem) -> int:
        return self.products(problem) // self.accumulators(problem)

    def products(self, problem: FusedProblem) -> int:
        """Those of one thread block."""
        return prod(problem.positions) * self.block_m * self.block_n

    def accumulators(self, problem: FusedProblem) -> int:
        """Those of one thread."""
        return self.positions * self.own_m * self.own_n // (WARP if problem.instruction else 1)

    def inverse_lanes(self, problem: FusedProblem) -> int:
        """The tiles that a thread inverts at once: a vector of them, if that leaves most threads some."""
        if not problem.output_runs_along_n:
            return 1
        lanes = problem.output_lanes
        while lanes > 1:
            has_work = 2 * self.block_m * self.block_n >= lanes * self.threads(problem)
            held = problem.inverse.between + max(problem.inverse.inputs)
            if has_work and lanes * held <= self.accumulators(problem) + _WORKING_REGISTERS:
                break
            lanes //= 2
        return lanes


def tiles_padding(problem: FusedProblem, tiling: FusedTiling) -> int:
    """What each row of transformed tiles is padded by: the neighbours that a warp writes in each of its rows."""
    return WARP // tiling.tile_k if problem.input_runs_along_k and not problem.instruction else 0


def input_padding(problem: FusedProblem) -> int:
    """What each staged row of an input tile is padded by, if it ends within a word: up to an odd number of words."""
    row_bytes = problem.forward.inputs[-1] * problem.input_bytes
    if not problem.input_runs_along_rows or row_bytes % BANK_BYTES == 0:
        return 0
    return (BANK_BYTES - row_bytes) % (2 * BANK_BYTES) // problem.input_bytes


def products_padding(problem: FusedProblem) -> int:
    """What each row of products is padded by, so that the rows that are written together lie in different banks.

    Those are four rows of a fragment's eight sums, or two rows of sixteen that lie four rows apart.
    """
    return 2 * VECTOR if problem.instruction else VECTOR


def k_tile_bytes(problem: FusedProblem, tiling: FusedTiling) -> int:
    """The shared memory that all stages of the k-tiles take."""
    m, n = tiling.block_m, tiling.block_n
    tiles, positions = problem.tile_count(m, n), prod(problem.positions)
    *rows, row = problem.forward.inputs
    inputs = prod(rows) * (row + input_padding(problem)) * tiles * problem.input_bytes * tiling.stages_input
    weights = positions * problem.weight_count(m, n) * problem.weight_bytes
    transformed = positions * (tiles + tiles_padding(problem, tiling)) * problem.tile_bytes
    return tiling.stages * tiling.tile_k * (inputs + weights + transformed)


def _shared_bytes(problem: FusedProblem, tiling: FusedTiling) -> int:
    """The products take the place of the k-tiles."""
    m, n = tiling.block_m, tiling.block_n
    results = prod(problem.positions) * m * (n + products_padding(problem))
    if problem.stages_output:
        results += prod(problem.inverse.outputs) * m * n
    return max(k_tile_bytes(problem, tiling), results * BANK_BYTES)


def _input_copies(problem: FusedProblem, tiling: FusedTiling) -> int:
    """Those that a thread makes to stage one k-tile of the input."""
    elements = problem.tile_count(tiling.block_m, tiling.block_n) * tiling.tile_k * prod(problem.forward.inputs)
    return ceil_div(elements, problem.input_lanes * tiling.threads(problem))


def _registers_needed(problem: FusedProblem, tiling: FusedTiling) -> int:
    """With so many, ptxas seldom spills. The accumulators stay while a thread transforms a tile."""
    transforming = max(problem.forward.between, prod(problem.forward.inputs)) + max(problem.forward.inputs)
    multiplying = (tiling.own_m + tiling.own_n) // (2 if problem.instruction else 1)
    registers = tiling.accumulators(problem) + max(transforming, multiplying) + _WORKING_REGISTERS
    copies_ahead = tiling.stages_input and tiling.stages > 1 and problem.input_copy_bytes >= BANK_BYTES
    if copies_ahead and ceil_div(problem.k, tiling.tile_k) == tiling.stages + 1:
        # Only the first iteration fetches input. So every address is invariant, and the compiler keeps them all.
        registers += _FOR_AN_ADDRESS * _input_copies(problem, tiling)
    if problem.tensor_products > 1:
        registers += _FOR_SPLIT_FRAGMENTS
    # A narrow load has a guard of its own, which the compiler keeps through the loop. A pipeline keeps its value too.
    inputs = prod(problem.forward.inputs)
    if not tiling.stages_input and tiling.stages > 1:
        tiles = problem.tile_count(tiling.block_m, tiling.block_n) * tiling.tile_k // problem.pair
        return registers + 2 * inputs * ceil_div(tiles, tiling.threads(problem))
    if not problem.instruction and not problem.tiles_are_rows and problem.n % VECTOR:
        registers += _FOR_PADDING
    is_narrow = not tiling.stages_input or problem.input_copy_bytes < VECTOR_BYTES // 2
    if is_narrow and (problem.input_runs_along_k or problem.input_bytes < BANK_BYTES):
        return registers + inputs // 2
    return registers


def resident_blocks(problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> int:
    """How many thread blocks an SM holds."""
    shared_bytes, registers = _shared_bytes(problem, tiling), _registers_needed(problem, tiling)
    if shared_bytes > gpu.shared_per_block or registers > gpu.registers_per_thread:
        return 0
    return occupancy(gpu, tiling.threads(problem), shared_bytes, registers).blocks_per_sm


@dataclass(slots=True)
class _Count:
    """What all the warps of a thread block issue, and the cycles that it takes the load-store unit."""

    gpu: Gpu
    arithmetic: float = 0
    calls: float = 0
    indexing: float = 0
    accesses: float = 0
    shared_cycles: float = 0
    l1_cycles: float = 0
    staging_cycles: float = 0

    def shared(self, size: float, width: int, lanes_alike: int = 1) -> float:
        """Count accesses of `width` bytes a lane to `size` bytes in all, and return their cycles."""
        requests = size / (width * WARP)
        self.accesses += requests
        return requests * access_cycles(width / BANK_BYTES / lanes_alike, self.gpu)

    def global_(self, size: float, width: int, run: float) -> float:
        """The same, where each `run` of bytes is in a line of its own."""
        requests = size / (width * WARP)
        self.accesses += requests
        self.indexing += requests * _FOR_A_COPY
        return requests * max(hardware.REQUEST_CYCLES, width * WARP / min(run, LINE_BYTES))


def _count_products(count: _Count, problem: FusedProblem, tiling: FusedTiling, k: int) -> None:
    products = tiling.products(problem) * k
    left, right = products / tiling.own_n, products / tiling.own_m
    if instruction := problem.instruction:
        count.calls += products * problem.tensor_products / (instruction.m * instruction.n * instruction.k)
        count.shared_cycles += count.shared((left + right) * problem.tile_bytes, VECTOR_BYTES)
    else:
        count.arithmetic += products / WARP
        count.shared_cycles += count.shared((left + right) * problem.tile_bytes, VECTOR * problem.tile_bytes, 2)


def _count_fetch(count: _Count, tiling: FusedTiling, size: int, width: int, run: float) -> None:
    """A cooperative copy to shared memory."""
    reading = count.global_(size, width, run)
    if tiling.stages > 1 and width >= BANK_BYTES and count.gpu.has_async_copy:
        count.shared_cycles += size / (width * WARP) * access_cycles(width / BANK_BYTES, count.gpu)
    else:
        count.staging_cycles += reading + count.shared(size, width)


def _count_forward(count: _Count, problem: FusedProblem, tiling: FusedTiling, k: int) -> float:
    """The fetches and the forward transform. Returns the bytes that they take from the L2."""
    m, n, positions = tiling.block_m, tiling.block_n, prod(problem.positions)
    tiles = problem.tile_count(m, n) * k
    fetched = tiles * prod(problem.forward.inputs) * problem.input_bytes
    weights = problem.weight_count(m, n) * k * positions * problem.weight_bytes
    run = tiling.tile_k * problem.input_bytes if problem.input_runs_along_k else LINE_BYTES / 2
    weight_run = tiling.tile_k if problem.instruction and problem.tiles_are_rows else problem.weight_count(m, n)
    _count_fetch(count, tiling, weights, VECTOR_BYTES, weight_run * problem.weight_bytes)
    width = problem.pair * problem.input_bytes
    if not problem.input_runs_along_k:
        width = gcd(problem.forward.inputs[-1] * problem.input_bytes, VECTOR_BYTES)
    if tiling.stages_input:
        _count_fetch(count, tiling, fetched, problem.input_copy_bytes, run)
        count.shared_cycles += count.shared(fetched, width)
    else:
        count.l1_cycles += count.global_(fetched, min(width, problem.input_copy_bytes), run)
    count.arithmetic += tiles / problem.pair / WARP * problem.forward.arithmetic
    count.staging_cycles += count.shared(tiles * positions * problem.tile_bytes, problem.pair * problem.tile_bytes)
    return weights + fetched * max(SECTOR / run, 1)


def _count_inverse(count: _Count, problem: FusedProblem, tiling: FusedTiling) -> float:
    """The way from the accumulators to the output. Returns the bytes that are stored."""
    tiles, lanes = tiling.block_m * tiling.block_n, tiling.inverse_lanes(problem)
    products = tiling.products(problem) * BANK_BYTES
    stored = tiles * prod(problem.inverse.outputs) * BANK_BYTES
    count.shared_cycles += count.shared(products, VECTOR_BYTES) + count.shared(products, lanes * BANK_BYTES)
    count.arithmetic += tiles / WARP * problem.inverse.arithmetic
    count.indexing += tiles / lanes / WARP * _FOR_A_TILE
    if problem.stages_output:
        count.shared_cycles += 2 * count.shared(stored, BANK_BYTES)
    width = (lanes if problem.output_runs_along_n else problem.output_lanes) * BANK_BYTES
    count.l1_cycles += count.global_(stored, width, tiling.block_n * BANK_BYTES)
    return stored


def _staging_trips(problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> float:
    """How often a thread block waits out a whole latency of global memory."""
    k_tiles = ceil_div(problem.k, tiling.tile_k)
    if tiling.stages > 1 and gpu.has_async_copy and problem.input_copy_bytes >= BANK_BYTES:
        return 1
    if problem.input_runs_along_k or problem.instruction or not problem.k % tiling.tile_k:
        return k_tiles
    # Under the guard of K's tail, a thread's loads go one by one. A kernel's estimate charges half the k-tiles so.
    return k_tiles * _input_copies(problem, tiling) / 2


def _stored_bytes(problem: FusedProblem) -> tuple[int, int]:
    """Those of the weights, and of the output."""
    weights = prod(problem.positions) * problem.weight_count(problem.m, problem.n) * problem.k * problem.weight_bytes
    output = problem.m * problem.n * prod(problem.inverse.outputs) * BANK_BYTES
    return problem.groups * weights, problem.groups * output


def fused_work(problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> Work | None:
    """The launch's work, or None if its thread block is too large for the card."""
    blocks_per_sm = resident_blocks(problem, tiling, gpu)
    if not blocks_per_sm:
        return None
    k = round_up(problem.k, tiling.tile_k)
    k_tiles = k // tiling.tile_k
    count = _Count(gpu)
    _count_products(count, problem, tiling, k)
    l2_bytes = _count_forward(count, problem, tiling, k) + _count_inverse(count, problem, tiling)

    threads = tiling.threads(problem)
    warps = threads // WARP
    # All wait at each barrier for the scheduler that has the most warps.
    resident = warps * blocks_per_sm
    per_warp = round_up(resident, hardware.SCHEDULERS) / resident / warps
    arithmetic = count.arithmetic * per_warp
    indexing = count.indexing * per_warp + _AT_THE_START + _FOR_A_K_TILE * k_tiles
    others = (count.calls + count.accesses) * per_warp + indexing
    sm = hardware.sm_of(gpu)
    tensor_flops = tiling.products(problem) * k * problem.tensor_products * problem.tile_bytes * per_warp
    unit_cycles = sm.float32_cycles if problem.is_float else sm.integer_cycles
    busy_cycles = arithmetic * unit_cycles + (tensor_flops / sm.tensor_flops if tensor_flops else 0)
    instructions = Instructions(
        total=arithmetic + others,
        float32=arithmetic if problem.is_float else 0,
        integer=indexing if problem.is_float else indexing + arithmetic,
        tensor_flops=tensor_flops,
        solo_cycles=busy_cycles * hardware.SCHEDULERS + 2 * others,
        staging_trips=_staging_trips(problem, tiling, gpu),
    )

    blocks = tiling.blocks(problem)
    touched = problem.stored_input + sum(_stored_bytes(problem))
    traffic = Traffic(
        shared_cycles=count.shared_cycles / warps,
        l1_cycles=count.l1_cycles / warps,
        staging_shared_cycles=count.staging_cycles / warps,
        l2_bytes=l2_bytes / warps,
        dram_bytes=touched * cold_share(touched, gpu) / (blocks * warps),
    )
    barriers = k_tiles * (1 if tiling.stages > 1 else 2 + tiling.stages_input) + 2
    return Work(
        blocks=blocks,
        threads=threads,
        blocks_per_sm=blocks_per_sm,
        barriers=barriers,
        instructions=instructions,
        traffic=traffic,
    )


def separate_transforms_us(problem: FusedProblem, gpu: Gpu) -> float:
    """The estimate for the two transforms as launches of their own, with a thread for each tile."""
    positions = prod(problem.positions)
    weights, output = _stored_bytes(problem)
    tiles = problem.groups * problem.tile_count(problem.m, problem.n) * problem.k
    results = problem.groups * problem.m * problem.n
    transformed, products = tiles * positions * problem.tile_bytes, results * positions * BANK_BYTES
    cold = cold_share(problem.stored_input + transformed + weights + products + output, gpu)
    forward = _transform_us(problem.forward, tiles, problem.stored_input + transformed, cold, gpu)
    return forward + _transform_us(problem.inverse, results, products + output, cold, gpu)


def _transform_us(sizes: TileSizes, tiles: int, moved_bytes: int, cold: float, gpu: Gpu) -> float:
    accesses = prod(sizes.inputs) + prod(sizes.outputs)
    issued = sizes.arithmetic + 2 * accesses + _FOR_A_TILE
    bytes_per_warp = moved_bytes / ceil_div(tiles, WARP)
    work = Work(
        blocks=ceil_div(tiles, _TRANSFORM_THREADS),
        threads=_TRANSFORM_THREADS,
        blocks_per_sm=occupancy(gpu, _TRANSFORM_THREADS, 0, _TRANSFORM_REGISTERS).blocks_per_sm,
        barriers=0,
        instructions=Instructions(total=issued, float32=sizes.arithmetic, solo_cycles=2 * issued, load_trips=1),
        traffic=Traffic(
            l1_cycles=accesses * hardware.REQUEST_CYCLES, l2_bytes=bytes_per_warp, dram_bytes=bytes_per_warp * cold
        ),
    )
    return time_us(work, gpu)
