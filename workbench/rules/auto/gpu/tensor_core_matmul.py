"""Matmuls on the tensor cores: a tile for each warp, fed by ldmatrix from swizzled, pipelined shared tiles."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from workbench.analysis.contraction import Contraction
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.rules.auto.gpu.matmul_work import problem_of
from workbench.rules.auto.gpu.shared_memory import distribute_fetch, fetch_lanes
from workbench.rules.auto.gpu.tensor_core_tiles import WarpTiling, choose_tiling, suits_tensor_cores
from workbench.rules.auto.gpu.transposes import tile_transpose
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import make_plain_matmul, replacement_note, tileable_matmuls, write_back_of
from workbench.rules.auto.transposes import transpose_in
from workbench.rules.common.queries import (
    is_constant,
    is_unscheduled,
    is_untouched,
    only_moves_data,
    own_loops,
    scatters,
)
from workbench.rules.common.schedule_helpers import (
    THREADS,
    Handle,
    aligned_lanes,
    bind_to_grid,
    fused,
    names,
    reorder_levels,
    split_off,
)
from workbench.rules.metaschedule.tensor_cores import (
    Instruction,
    contraction_named,
    instruction_for,
    padded_loops,
    stage_operand,
)
from workbench.schedule import Schedule
from workbench.targets import Gpu

_NARROWEST_FETCH_BYTES = 8
_REUSE_WORTH_A_PASS = 1024


class WarpLoops(NamedTuple):
    """The levels of a tiled matmul, outermost first. `in_call` is the first loop of one instruction."""

    warps: Handle
    k_tiles: Handle
    k_calls: Handle
    calls: Sequence[Handle | None]
    in_call: Handle


def tile_for_tensor_cores(program: Program, context: Context) -> Iterator[Proposal]:
    for site, matmul in tileable_matmuls(program, context):
        name = site.block.name
        instruction = instruction_for(site.block, context.target)
        if not instruction:
            continue
        problem = problem_of(program, site, matmul)
        if not suits_tensor_cores(problem, instruction):
            continue
        tiling = choose_tiling(name, problem, instruction, context)
        multiplications = instruction.m * instruction.n * instruction.k
        yield Proposal(
            f"Put {name} on the tensor cores: {tiling.block_m}×{tiling.block_n} for a thread block, "
            f"{tiling.warp_m}×{tiling.warp_n} for a warp",
            f"One {instruction.name} makes {multiplications:,} of {name}'s multiplications. Its operands come through "
            f"swizzled shared memory, in k-tiles of {tiling.tile_k}.{replacement_note(site)}",
            partial(_tile, name=name, instruction=instruction, tiling=tiling, gpu=context.gpu),
        )


def _tile(sch: Schedule, name: str, instruction: Instruction, tiling: WarpTiling, gpu: Gpu) -> None:
    old_write_back = _undo_staging(sch, name)
    old_blocks = {block.name for block in sch.blocks()}
    plain = make_plain_matmul(sch, name, repack_constants=False)
    _make_bytes_k_major(sch, name, plain.matmul)
    *batch, m, n, k = padded_loops(sch, name, (tiling.block_m, tiling.block_n, tiling.tile_k))
    _store_narrow_gathers(sch, name, old_blocks, gpu)

    m_loops = split_off(sch, m, [tiling.warps_m, tiling.warp_m // instruction.m, instruction.m])
    n_loops = split_off(sch, n, [tiling.warps_n, tiling.warp_n // instruction.n, instruction.n])
    k_tiles, k_calls, k_in_call = sch.split(k, factors=[None, tiling.tile_k // instruction.k, instruction.k])
    blocks, warps, calls, in_call = zip(m_loops, n_loops, strict=True)
    reorder_levels(sch, batch, blocks, warps, [k_tiles, k_calls], calls, in_call, [k_in_call])
    warp_loop = fused(sch, [*batch, *blocks])
    sch.bind(warp_loop, "blockIdx.x")
    if tiling.warps > 1:
        warp_loop = fused(sch, warps)
        sch.bind(warp_loop, "threadIdx.y")
    loops = WarpLoops(warp_loop, k_tiles, k_calls, calls, in_call[0])
    write_back = multiply_by_warps(
        sch, name, instruction, loops, tiling.stages, lambda _, fetch: make_cooperative(sch, fetch, tiling.warps, gpu)
    )
    while any(block.name == old_write_back for block in sch.blocks()):
        sch.reverse_compute_inline(sch.get_consumers(write_back)[0])


def multiply_by_warps(
    sch: Schedule,
    name: str,
    instruction: Instruction,
    loops: WarpLoops,
    stages: int,
    distribute: Callable[[int, str], None],
) -> Handle:
    """Stage and tensorize a tiled matmul, and return its write-back. `distribute` gets each side and its fetch."""
    write_back = sch.cache_write(name, 0, "local")
    sch.reverse_compute_at(write_back, loops.warps)
    for side in (0, 1):
        fetch = stage_operand(sch, name, side, instruction, loops.k_tiles, loops.k_calls, sampled=False)
        distribute(side, fetch.name)
    for loop in (loops.k_calls, *loops.calls):
        if loop is not None:
            sch.unroll(loop)
    sch.tensorize(loops.in_call, instruction.name)
    if stages > 1:
        sch.pipeline(loops.k_tiles, stages)
    return write_back


def _undo_staging(sch: Schedule, name: str) -> str | None:
    """Take back an earlier schedule's accumulators and pipeline. Returns its write-back, which is left to be merged."""
    site = sch.step.block_named(name)
    write_back = write_back_of(site) if site.block.buffer.scope != "global" else None
    if write_back:
        sch.set_scope(name, 0, "global")
    for loop in site.loops:
        if loop.stages > 1:
            sch.pipeline(loop.name, 1)
    return write_back


def _is_expanded(program: Program, buffer: Buffer) -> bool:
    """Whether it is gathered from far fewer elements, as an im2col matrix is, and so is best never stored."""
    source = buffer
    for site in reversed(program.sites):
        if site.block.buffer is source and only_moves_data(site.block):
            (source,) = site.block.inputs
    return buffer.size > 2 * source.size


def _make_bytes_k_major(sch: Schedule, name: str, matmul: Contraction) -> None:
    """ldmatrix transposes only 16-bit elements, so a matrix of bytes is transposed in a pass of its own."""
    wrong_way = [load.buffer for load in (matmul.left, matmul.right) if not matmul.is_k_major(load)]
    if itemsize(matmul.left.dtype) > 1 or not wrong_way:
        return
    if any(_is_expanded(sch.program, buffer) and not is_constant(sch.program, buffer) for buffer in wrong_way):
        return
    old_blocks = {block.name for block in sch.blocks()}
    sch.to_matmul(name, terms_last=True)
    for producer in sch.get_producers(name):
        transpose = transpose_in(sch.step.block_named(producer.name).block)
        if transpose and producer.name not in old_blocks:
            tile_transpose(sch, producer.name, transpose)


def _store_narrow_gathers(sch: Schedule, name: str, old_blocks: Container[str], gpu: Gpu) -> None:
    """A padding or a gather that cp.async could not do in wide pieces gets a pass of its own, if much reads it."""

    def new_writers(buffer: Buffer) -> list[Site]:
        writers = sch.program.writers(buffer)
        return [site for site in writers if site.block.name not in old_blocks and is_untouched(site)]

    matmul = contraction_named(sch, name)
    _, m, n, _ = matmul.sizes
    for operand, reuse in ((matmul.left.buffer, n), (matmul.right.buffer, m)):
        for gather in new_writers(operand):
            if reuse < _REUSE_WORTH_A_PASS or _is_expanded(sch.program, operand):
                continue
            lanes = fetch_lanes(sch.program, gather, gather.loops[-1].extent, gpu)
            if lanes * itemsize(operand.dtype) < _NARROWEST_FETCH_BYTES or scatters(gather.block):
                for source in new_writers(gather.block.inputs[0]):
                    sch.compute_inline(source.block.name)
                bind_to_grid(sch, names(gather.loops), min(THREADS, gpu.threads_per_block))


def make_cooperative(sch: Schedule, fetch: str, warps: int, gpu: Gpu) -> None:
    site = sch.step.block_named(fetch)
    loops = own_loops(site)
    if any(is_unscheduled(writer) for writer in sch.program.writers(site.block.inputs[0])):
        lanes = fetch_lanes(sch.program, site, loops[-1].extent, gpu)
    else:  # nothing will be inlined into the fetch
        lanes = aligned_lanes(site, loops[-1].extent, gpu.vector_bytes)
    distribute_fetch(sch, loops, [("threadIdx.y", warps), ("threadIdx.x", gpu.warp)], lanes)
