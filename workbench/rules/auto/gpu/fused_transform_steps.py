"""The primitives that make one launch of a tile transform, a batched matmul and the inverse transform."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.rules.auto.gpu.fused_transform_tiles import FEWEST_WARPS
from workbench.rules.auto.gpu.fused_transform_work import (
    FusedProblem,
    FusedTiling,
    input_padding,
    products_padding,
    resident_blocks,
    tiles_padding,
)
from workbench.rules.auto.gpu.matmul_tiles import VECTOR
from workbench.rules.auto.gpu.teams import Team
from workbench.rules.auto.transform_chains import Chain, epilogue_of
from workbench.rules.auto.transform_steps import (
    inline_gathers,
    inline_tables,
    unroll_stages,
)
from workbench.rules.auto.transforms import (
    sole_gather,
)
from workbench.rules.common.queries import dimensions_of
from workbench.rules.common.schedule_helpers import (
    THREADS,
    Handle,
    bind_to_grid,
    cache_operand,
    fused,
    if_legal,
    name_of,
    names,
    own_loops_of,
    reorder_levels,
    split_off,
)
from workbench.rules.metaschedule.tensor_cores import Instruction, contraction_named, load_fragments, padded_loops
from workbench.schedule import Schedule
from workbench.targets import Gpu
from workbench.targets.devices import VECTOR_BYTES


def fuse_chain(sch: Schedule, chain: Chain, problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> None:
    _Launch(sch, chain, problem, tiling, gpu).schedule()


@dataclass(frozen=True, slots=True)
class _Levels:
    """The pieces of M, N and K, outermost first. Those that would have one iteration are None."""

    blocks: Sequence[Handle | None]
    virtual: Sequence[Handle | None]
    workers: Sequence[Handle | None]
    k_tiles: Handle
    k_step: Handle
    repeats: Sequence[Handle | None]
    innermost: Sequence[Handle]


class _Launch:
    """Takes the steps. Padding renames buffers and axes but keeps their order, so a side is known by its dimension."""

    def __init__(self, sch: Schedule, chain: Chain, problem: FusedProblem, tiling: FusedTiling, gpu: Gpu) -> None:
        self._sch = sch
        self._chain = chain
        self._problem = problem
        self._tiling = tiling
        self._gpu = gpu
        self._product = chain.product.name
        self._team = Team(sch, tiling.threads(problem), by_warps=bool(problem.instruction))
        self._tile_count = problem.tile_count(tiling.block_m, tiling.block_n)

    def schedule(self) -> None:
        sch = self._sch
        for stage in (self._chain.forward, self._chain.inverse):
            inline_tables(sch, stage.block.name)
        grid, k_tiles, k_step, in_call = self._tile_product()
        self._fetch_weights(k_tiles)
        self._transform_input(k_tiles)
        self._load_operands(k_step)
        if instruction := self._problem.instruction:
            sch.tensorize(in_call, instruction.name)
        self._invert(grid)
        if self._tiling.stages > 1:
            sch.pipeline(k_tiles, self._tiling.stages)
        # Left to itself, ptxas spills to fit one more thread block.
        in_a_wave = ceil_div(self._tiling.blocks(self._problem), self._gpu.sms)
        needed = max(in_a_wave, ceil_div(FEWEST_WARPS * self._gpu.warp, self._team.threads))
        sch.annotate(grid, "min_blocks_per_sm", min(resident_blocks(self._problem, self._tiling, self._gpu), needed))

    def _operand(self, original: Load) -> Buffer:
        """What the matmul now reads in place of one of its operands."""
        matmul = contraction_named(self._sch, self._product)
        return (matmul.left if original is self._chain.matmul.left else matmul.right).buffer

    def _writer(self, buffer: Buffer) -> str:
        return self._sch.program.writers(buffer)[0].block.name

    def _side_and_k(self, operand: Load) -> list[int]:
        """An operand's dimensions for M or N, and for K."""
        matmul = self._chain.matmul
        return dimensions_of(operand, (*(matmul.rows if operand is matmul.left else matmul.columns), *matmul.k_axes))

    def _tile_product(self) -> tuple[Handle, Handle, Handle, Handle]:
        """Returns the loops over thread blocks, k-tiles and steps of k, and the outermost of one instruction."""
        sch, tiling, matmul = self._sch, self._tiling, self._chain.matmul
        instruction = self._problem.instruction
        *batch, m, n, k = padded_loops(sch, self._product, self._multiples())
        sides = (*matmul.rows, *matmul.columns)
        batch_axes = [axis for axis in self._chain.product.spatial_axes if axis not in sides]
        by_axis = dict(zip(batch_axes, batch, strict=False))
        positions: list[Handle] = [by_axis[axis] for axis in self._chain.positions]
        groups = [loop for loop in batch if loop not in positions]
        shared_out = max(at for at, loop in enumerate(positions) if loop.extent % tiling.positions == 0)
        positions[shared_out], own_positions = split_off(sch, positions[shared_out], [tiling.positions])

        levels = self._split_for_warps(m, n, k, instruction) if instruction else self._split_for_threads(m, n, k)
        # Thread blocks that run together share their tiles of the input, which is the larger operand.
        blocks = [*groups, *(levels.blocks if self._problem.tiles_are_rows else reversed(levels.blocks))]
        workers = [*positions, *levels.workers]
        own = [own_positions, levels.k_step, *levels.repeats]
        reorder_levels(sch, blocks, levels.virtual, workers, [levels.k_tiles], own, levels.innermost)
        grid, worker = fused(sch, blocks), fused(sch, workers)
        sch.bind(grid, "blockIdx.x")
        sch.bind(worker, "threadIdx.y" if instruction else "threadIdx.x")
        for loop, tag in zip(levels.virtual, ("vthread.y", "vthread.x"), strict=False):
            if loop is not None:
                sch.bind(loop, tag)
        for loop in own if instruction else (*own, *levels.innermost):
            if loop is not None:
                sch.unroll(loop)
        self._gather_products(worker)
        return grid, levels.k_tiles, levels.k_step, levels.innermost[0]

    def _multiples(self) -> tuple[int, int, int]:
        """What M, N and K are padded to. Threads can skip a tail, but move weights and products by whole vectors."""
        tiling = self._tiling
        if self._problem.instruction:
            return tiling.block_m, tiling.block_n, tiling.tile_k
        return 1 if self._problem.tiles_are_rows else VECTOR, VECTOR, 1

    def _split_for_threads(self, m: Handle, n: Handle, k: Handle) -> _Levels:
        """A thread's vectors lie apart, so that those of neighbouring lanes are adjacent.

        Lanes go in pairs down M. Then both operands are read in pairs, which halves their passes over the banks.
        """
        sch, tiling = self._sch, self._tiling
        threads_m, threads_n = tiling.block_m // tiling.own_m, tiling.block_n // tiling.own_n
        block_m, virtual_m, pairs, pair, vector_m = split_off(
            sch, m, [tiling.own_m // VECTOR, threads_m // 2, 2, VECTOR]
        )
        block_n, virtual_n, across, vector_n = split_off(sch, n, [tiling.own_n // VECTOR, threads_n, VECTOR])
        k_tiles, k_step = sch.split(k, factors=[None, tiling.tile_k])
        workers = [pairs, across, pair]
        return _Levels([block_m, block_n], [virtual_m, virtual_n], workers, k_tiles, k_step, [], [vector_m, vector_n])

    def _split_for_warps(self, m: Handle, n: Handle, k: Handle, instruction: Instruction) -> _Levels:
        sch, tiling = self._sch, self._tiling
        m_loops = split_off(sch, m, [tiling.block_m // tiling.own_m, tiling.own_m // instruction.m, instruction.m])
        n_loops = split_off(sch, n, [tiling.block_n // tiling.own_n, tiling.own_n // instruction.n, instruction.n])
        k_tiles, k_step, k_in_call = sch.split(k, factors=[None, tiling.tile_k // instruction.k, instruction.k])
        blocks, warps, calls, in_call = zip(m_loops, n_loops, strict=True)
        return _Levels(blocks, [], warps, k_tiles, k_step, calls, [*in_call, k_in_call])

    def _gather_products(self, worker: Handle) -> None:
        """Sum in registers, and then bring the positions of each tile together in shared memory."""
        sch, matmul = self._sch, self._chain.matmul
        gather = sch.cache_write(self._product, 0, "local")
        sch.reverse_compute_at(gather, worker)
        sch.set_scope(gather, 0, "shared")
        self._team.store_last(gather, dimensions_of(self._chain.product.target, (*matmul.rows, *matmul.columns)))
        padding = products_padding(self._problem)
        sch.storage_align(gather, 0, axis=-2, factor=2 * padding, offset=padding)
        if self._problem.instruction:
            for loop in own_loops_of(sch, gather)[:-2]:
                sch.unroll(loop.name)
        else:
            self._team.unroll_around_vector(gather)

    def _fetch_weights(self, k_tiles: Handle) -> None:
        sch, original = self._sch, self._chain.weights
        side, k = self._side_and_k(original)
        # A thread loads a vector along its side for each k. ldmatrix takes either order.
        is_k_last = bool(self._problem.instruction) and self._chain.matmul.is_k_major(original)
        last = [side, k] if is_k_last else [k, side]
        self._lay_out_weights(last)
        weights = self._operand(original)
        fetch = cache_operand(sch, self._product, weights.name, "shared")
        sch.compute_at(fetch, k_tiles)
        self._team.store_last(fetch, last)
        count = self._problem.weight_count(self._tiling.block_m, self._tiling.block_n)
        self._team.widen(fetch, {side: count, k: self._tiling.tile_k})
        self._team.distribute_copy(
            fetch, self._team.loops_at(fetch, last), self._gpu.vector_bytes // itemsize(weights.dtype)
        )
        if self._problem.instruction:
            sch.swizzle(fetch)

    def _lay_out_weights(self, last: list[int]) -> None:
        """Store them in whole tiles, with those dimensions last. If they are constant, that is done once."""
        sch, original = self._sch, self._chain.weights
        weights = self._operand(original)
        if last[-1] != len(weights.shape) - 1:
            if sch.program.is_argument(weights):
                cache_operand(sch, self._product, weights.name, "global")
            self._team.store_last(self._writer(self._operand(original)), last)
        if self._operand(original).name != original.buffer.name:
            copy = self._writer(self._operand(original))
            loops = self._team.in_order(copy, self._team.loops_at(copy, last))
            bind_to_grid(sch, names(loops), min(THREADS, self._gpu.threads_per_block))

    def _transform_input(self, k_tiles: Handle) -> None:
        """Fetch a k-tile of the input's tiles, and have each thread transform some of them."""
        sch, chain, problem = self._sch, self._chain, self._problem
        forward = chain.forward.block.name
        side, k = self._side_and_k(chain.tiles)
        store = self._writer(self._operand(chain.tiles))
        if store == forward:
            store = name_of(sch.cache_write(forward, 0, "local"))
        else:
            sch.set_scope(forward, 0, "local")
        sch.set_scope(store, 0, "shared")
        sch.compute_at(store, k_tiles)
        if problem.instruction:
            self._team.store_last(store, [side, k] if problem.input_runs_along_k else [k, side])
            sch.swizzle(store)
        else:
            self._team.store_last(store, [k, side])
        if padding := tiles_padding(problem, self._tiling):
            sch.storage_align(store, 0, axis=-2, factor=2 * padding, offset=padding)

        self._team.widen(store, {side: self._tile_count, k: self._tiling.tile_k})
        over_tiles = [side, k] if problem.input_runs_along_k else [k, side]
        thread = self._team.give_tiles_to_threads(store, self._team.loops_at(store, over_tiles), problem.pair)
        sch.compute_at(forward, thread)
        passes = self._team.in_passes(forward, thread)
        operand = chain.forward.transform.operand.buffer.name
        if self._tiling.stages_input:
            operand = self._stage_input(passes[0], k_tiles)
            load = name_of(cache_operand(sch, passes[0], operand, "local"))
        else:
            load = self._gather_input(passes[0], "local")
        sch.compute_at(load, thread)
        unroll_stages(sch, [*passes, store])
        self._team.unroll_access(load, by_rows=chain.input_runs_along_rows)

    def _gather_input(self, reader: str, scope: str) -> str:
        """The block that brings the input's tiles to `scope`, with all its gathers and paddings inlined."""
        sch, operand = self._sch, self._chain.forward.transform.operand.buffer.name
        fetch = sole_gather(sch.program, operand)
        if not fetch:
            return name_of(cache_operand(sch, reader, operand, scope))
        sch.set_scope(fetch, 0, scope)
        inline_gathers(sch, fetch)
        return fetch

    def _stage_input(self, reader: str, k_tiles: Handle) -> str:
        """Fetch the input's tiles cooperatively, and return the name of their shared buffer."""
        forward = self._chain.forward
        fetch = self._gather_input(reader, "shared")
        self._sch.compute_at(fetch, k_tiles)
        side, k = self._side_and_k(self._chain.tiles)
        axes = [forward.block.target.indices[dimension].as_var for dimension in (side, k)]
        side, k = dimensions_of(forward.transform.operand, axes)
        # Where a tile's rows are contiguous, a warp reads along one row of the input, through several tiles.
        last = [side, k] if self._problem.input_runs_along_k else [k, side]
        if self._chain.input_runs_along_rows:
            last.append(len(forward.transform.operand.indices) - 1)
        self._team.store_last(fetch, last)
        self._team.widen(fetch, {side: self._tile_count, k: self._tiling.tile_k})
        self._team.distribute_copy(fetch, self._team.loops_at(fetch, last), self._problem.input_lanes)
        tiles = self._team.block(fetch).buffer
        if self._chain.input_runs_along_rows and tiles.shape[-1] * itemsize(tiles.dtype) == 2 * VECTOR_BYTES:
            self._sch.swizzle(fetch)  # a row of two vectors would leave every other one of the banks idle
        if padding := input_padding(self._problem):
            row = tiles.shape[-1] + padding
            self._sch.storage_align(fetch, 0, axis=-2, factor=row, offset=0)
        return tiles.name

    def _load_operands(self, k_step: Handle) -> None:
        """From the shared tiles to registers, for each step of k."""
        sch, instruction = self._sch, self._problem.instruction
        for original in (self._chain.matmul.left, self._chain.matmul.right):
            tile = self._operand(original)
            load = cache_operand(sch, self._product, tile.name, "local")
            sch.compute_at(load, k_step)
            if instruction:
                load_fragments(sch, load, instruction, self._chain.matmul.is_k_major(original))
            else:
                self._team.unroll_around_vector(load)

    def _invert(self, grid: Handle) -> None:
        """Have each thread invert some tiles of products, and store them through the epilogue."""
        sch, chain, problem = self._sch, self._chain, self._problem
        inverse = chain.inverse.block.name
        products = self._team.block(inverse).inputs[0]
        if products.scope == "global":
            sch.compute_inline(self._writer(products))  # it only cuts off the padding
        sch.reverse_compute_at(inverse, grid)
        sides = dimensions_of(chain.product.target, (*chain.matmul.rows, *chain.matmul.columns))
        lanes = self._tiling.inverse_lanes(problem)
        operand = chain.inverse.transform.operand
        self._team.widen(inverse, {sides[0]: self._tiling.block_m, sides[1]: self._tiling.block_n}, operand)
        thread = self._team.give_tiles_to_threads(inverse, self._team.loops_at(inverse, sides, operand), lanes)

        if chain.epilogue and not problem.stages_output:
            store = chain.epilogue.name
            sch.set_scope(inverse, 0, "local")
        else:
            store = name_of(sch.cache_write(inverse, 0, "local"))
        sch.reverse_compute_at(store, thread)
        passes = self._team.in_passes(inverse, thread)
        load = name_of(cache_operand(sch, passes[0], self._team.block(passes[0]).inputs[0].name, "local"))
        sch.compute_at(load, thread)
        unroll_stages(sch, [load, *passes])
        self._team.unroll_access(store, by_rows=not problem.output_runs_along_n)
        if chain.epilogue and problem.stages_output:
            store = self._stage_output(store, chain.epilogue.name, grid)
        self._merge_epilogues(store)

    def _stage_output(self, writer: str, epilogue: str, grid: Handle) -> str:
        """Store the results from shared memory, with a warp along one row of the output, through several tiles."""
        sch, inverse = self._sch, self._chain.inverse
        made = [axis for axis in inverse.block.spatial_axes if axis in inverse.transform.tile_axes]
        (columns,) = dimensions_of(self._chain.product.target, self._chain.matmul.columns)
        last = dimensions_of(inverse.block.target, [inverse.transform.operand.indices[columns].as_var, made[-1]])
        sch.set_scope(writer, 0, "shared")
        self._team.store_last(writer, last)
        reader = cache_operand(sch, epilogue, self._team.block(writer).buffer.name, "local")
        sch.reverse_compute_at(reader, grid)
        self._team.widen(reader, {last[0]: self._tiling.block_n})
        loops = self._team.in_order(reader, self._team.loops_at(reader, last))
        # Whole rows at a time, so that a thread keeps to one column of one tile.
        row = self._tiling.block_n * made[-1].extent
        threads = self._team.threads // row * row or self._team.threads
        sch.reverse_compute_at(epilogue, self._team.distribute(fused(sch, names(loops)), threads))
        return epilogue

    def _merge_epilogues(self, store: str) -> None:
        sch = self._sch
        while epilogue := epilogue_of(sch.program, self._team.block(store)):
            start = sch.step
            with if_legal(sch):
                sch.reverse_compute_inline(epilogue.name)
            if sch.step is start:
                return
