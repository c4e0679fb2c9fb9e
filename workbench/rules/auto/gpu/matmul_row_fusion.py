"""A matmul and the row-wise stages that follow it in one launch, such as attention scores and their softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from workbench.analysis.contraction import Contraction
from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.report.display import format_bytes
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.gpu.matmul_tiles import VECTOR
from workbench.rules.auto.gpu.reductions import distribute_rows, reads_elementwise
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import tileable_matmuls
from workbench.rules.auto.row_groups import RowGroup, row_groups
from workbench.rules.common.queries import is_untouched
from workbench.rules.common.schedule_helpers import fused, names, own_loops_of, reorder_levels, split_off
from workbench.rules.metaschedule.tensor_cores import instruction_for
from workbench.schedule import Schedule
from workbench.targets import Gpu

_WARPS = 4
_MOST_ACCUMULATORS, _MOST_ROWS = 32, 8  # of one thread
# Past these, a thread's tile is too flat to feed its multiplications, or they outweigh the traffic that is saved.
_LARGEST_N_THAT_PAYS, _LARGEST_K_THAT_PAYS = 256, 128


@dataclass(frozen=True, slots=True)
class _Fusion:
    block: Block
    matmul: Contraction
    group: RowGroup


def fuse_where_it_pays(program: Program, context: Context) -> Iterator[Proposal]:
    for fusion in _fusions(program, context):
        if context.choose(f"{fusion.block.name}.fused", int(_pays(fusion, context)), (0, 1)):
            yield _proposal(fusion, context)


def offer_to_fuse(program: Program, context: Context) -> Iterator[Proposal]:
    for fusion in _fusions(program, context):
        if not _pays(fusion, context):
            yield _proposal(fusion, context, caveat=" The matmul itself gets slower, so measure both ways.")


def _fusions(program: Program, context: Context) -> Iterator[_Fusion]:
    """The matmuls whose rows fit a warp's registers, and are read only by the stages of one group."""
    gpu = context.gpu
    if gpu.threads_per_block < _WARPS * gpu.warp:
        return
    for site, matmul in tileable_matmuls(program, context):
        block = site.block
        _, m, n, _ = matmul.sizes
        if not matmul.is_plain or not is_untouched(site) or block.buffer in program.outputs:
            continue
        is_row_major = block.spatial_axes[-2:] == (*matmul.rows, *matmul.columns)
        fits = m >= _WARPS and gpu.warp // 2 < n <= _MOST_ACCUMULATORS * gpu.warp
        if not is_row_major or not fits:
            continue
        readers = [reader.block for reader in program.readers(block.buffer)]
        for group in row_groups(program):
            if group.rank != len(block.spatial_axes) - 1 or group.widest != n:
                continue
            if all(reader in group.blocks and reads_elementwise(reader, block.buffer) for reader in readers):
                yield _Fusion(block, matmul, group)


def _pays(fusion: _Fusion, context: Context) -> bool:
    _, _, n, k = fusion.matmul.sizes
    is_small = n <= _LARGEST_N_THAT_PAYS and k <= _LARGEST_K_THAT_PAYS
    return is_small and not instruction_for(fusion.block, context.target)


def _proposal(fusion: _Fusion, context: Context, caveat: str = "") -> Proposal:
    block = fusion.block
    return Proposal(
        f"Compute {block.name} in the launch of {fusion.group.last.name}",
        f"{block.name} writes {format_bytes(block.buffer.nbytes)} only for the next launch to read back. A row of "
        f"{fusion.group.widest:,} fits a warp's registers, so it need never be stored.{caveat}",
        partial(_fuse, fusion=fusion, context=context),
    )


def _rows_per_warp(fusion: _Fusion, context: Context) -> int:
    """As many as its registers hold, but fewer where that would leave multiprocessors idle."""
    gpu = context.gpu
    batch, m, n, _ = fusion.matmul.sizes
    accumulators_per_row = ceil_div(n, gpu.warp)
    options = powers_of_two(1, min(_MOST_ACCUMULATORS // accumulators_per_row, _MOST_ROWS, m // _WARPS))
    filling = [rows for rows in options if batch * m >= rows * _WARPS * gpu.sms]
    return context.choose(f"{fusion.block.name}.rows_for_a_warp", max(filling, default=1), options)


def _fuse(sch: Schedule, fusion: _Fusion, context: Context) -> None:
    gpu = context.gpu
    name, matmul, group = fusion.block.name, fusion.matmul, fusion.group
    _, _, n, k = matmul.sizes
    rows_per_warp = _rows_per_warp(fusion, context)
    *batch, rows = names(sch.step.block_named(group.last.name).loops[: group.rank])
    blocks, warps, row_in_warp = split_off(sch, rows, [_WARPS, rows_per_warp])
    sch.bind(fused(sch, [*batch, blocks]), "blockIdx.x")
    sch.bind(warps, "threadIdx.y")
    # A thread's columns are adjacent only where the operand's are, so that one load brings several.
    is_adjacent = not matmul.is_k_major(matmul.right) and n % (VECTOR * gpu.warp) == 0
    lanes = VECTOR if is_adjacent else 1
    distribute_rows(sch, group, row_in_warp or warps, gpu.warp, lanes, in_place=fusion.block.buffer)

    sch.compute_at(name, warps)
    sch.set_scope(name, 0, "local")
    *m_loops, n_loop, k_loop = names(own_loops_of(sch, name))
    virtual, threads, vector = split_off(sch, n_loop, [gpu.warp, lanes])
    bytes_per_k = _WARPS * rows_per_warp * itemsize(matmul.left.dtype) + n * itemsize(matmul.right.dtype)
    tile_k = _k_tile(k, bytes_per_k, gpu)
    k_loops = split_off(sch, k_loop, [tile_k // VECTOR, VECTOR])
    reorder_levels(sch, [virtual, threads], k_loops, m_loops, [vector])
    sch.bind(virtual, "vthread.x")
    sch.bind(threads, "threadIdx.x")


def _k_tile(k: int, bytes_per_k: int, gpu: Gpu) -> int:
    """The longest k-tile that leaves shared memory for two thread blocks of two stages each."""
    tile_k = 32 if k >= 4 * 32 else 16  # a pipeline needs a few k-tiles to fill
    while tile_k > VECTOR and (tile_k >= 2 * k or 4 * tile_k * bytes_per_k > gpu.shared_per_sm):
        tile_k //= 2
    return tile_k
