"""A product and the row-wise stages that follow it in one launch, such as attention scores and their softmax."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

from workbench.analysis.contraction import Contraction
from workbench.ir.dtypes import itemsize
from workbench.ir.program import Block, Program
from workbench.report.display import format_bytes
from workbench.rules.auto.choices import choose, powers_of_two
from workbench.rules.auto.contractions import products
from workbench.rules.auto.gpu.reductions import is_elementwise_row, share_rows
from workbench.rules.auto.gpu.tiles import VECTOR, choose_depth
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_untouched, names, own_loops
from workbench.rules.auto.row_groups import RowGroup, row_groups
from workbench.rules.common.schedule_helpers import arrange, fused, split_off
from workbench.rules.metaschedule.tensor_cores import instruction_for
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target

_WARPS = 4
_SUMS, _MOST_ROWS = 32, 8  # of one thread
# Past these, a thread's tile is too flat to feed its multiplications, or they outweigh the traffic that is saved.
_WIDEST_THAT_PAYS, _DEEPEST_THAT_PAYS = 256, 128


@dataclass(frozen=True, slots=True)
class _Fusion:
    product: Block
    found: Contraction
    group: RowGroup


def _fusions(program: Program, gpu: Gpu) -> Iterator[_Fusion]:
    """The products whose rows fit a warp's registers, and are read only by the stages of one group."""
    for site, found in products(program) if gpu.threads_per_block >= _WARPS * gpu.warp else ():
        block, (_, rows, columns, _) = site.block, found.sizes
        rows_last = block.spatial_axes[-2:] == (*found.rows, *found.columns)
        fits = rows >= _WARPS and gpu.warp // 2 < columns <= _SUMS * gpu.warp
        if not (found.is_plain and rows_last and fits and is_untouched(site)) or block.buffer in program.outputs:
            continue
        readers = [reader.block for reader in program.readers(block.buffer)]
        for group in row_groups(program):
            same_rows = group.rank == len(block.spatial_axes) - 1 and group.widest == columns
            if same_rows and all(x in group.blocks and is_elementwise_row(x, block.buffer) for x in readers):
                yield _Fusion(block, found, group)


def _pays(fusion: _Fusion, target: Target) -> bool:
    _, _, columns, depth = fusion.found.sizes
    small = columns <= _WIDEST_THAT_PAYS and depth <= _DEEPEST_THAT_PAYS
    return small and not instruction_for(fusion.product, target)


def _proposal(fusion: _Fusion, gpu: Gpu, caveat: str = "") -> Proposal:
    product, last = fusion.product, fusion.group.blocks[-1]
    return Proposal(
        f"Compute {product.name} in the launch of {last.name}",
        f"{product.name} writes {format_bytes(product.buffer.nbytes)} only for the next launch to read back. A row of "
        f"{fusion.group.widest:,} fits a warp's registers, so it need never be stored.{caveat}",
        partial(_fuse, fusion=fusion, gpu=gpu),
    )


def fuse_where_it_pays(program: Program, target: Target) -> Iterator[Proposal]:
    for fusion in _fusions(program, target.gpu):
        if choose(f"{fusion.product.name}.fused", int(_pays(fusion, target)), (0, 1)):
            yield _proposal(fusion, target.gpu)


def offer_to_fuse(program: Program, target: Target) -> Iterator[Proposal]:
    for fusion in _fusions(program, target.gpu):
        if not _pays(fusion, target):
            yield _proposal(fusion, target.gpu, " The product itself gets slower, so measure both ways.")


def _rows_for_a_warp(fusion: _Fusion, gpu: Gpu) -> int:
    """As many as its registers hold, but fewer where that would leave multiprocessors idle."""
    batch, rows, columns, _ = fusion.found.sizes
    options = powers_of_two(1, min(_SUMS // -(-columns // gpu.warp), _MOST_ROWS, rows // _WARPS))
    filling = [count for count in options if batch * rows >= count * _WARPS * gpu.sms]
    return choose(f"{fusion.product.name}.rows_for_a_warp", max(filling, default=1), options)


def _fuse(sch: Schedule, fusion: _Fusion, gpu: Gpu) -> None:
    name, found, group = fusion.product.name, fusion.found, fusion.group
    _, _, columns, terms = found.sizes
    own_rows = _rows_for_a_warp(fusion, gpu)
    *batch, rows = names(sch.step.block_named(group.blocks[-1].name).loops[: group.rank])
    blocks, warps, row = split_off(sch, rows, [_WARPS, own_rows])
    sch.bind(fused(sch, [*batch, blocks]), "blockIdx.x")
    sch.bind(warps, "threadIdx.y")
    # A thread's columns are adjacent only where the operand's are, so that one load brings several.
    adjacent = not found.runs_along_depth(found.right) and columns % (VECTOR * gpu.warp) == 0
    lanes = VECTOR if adjacent else 1
    share_rows(sch, group, row or warps, gpu.warp, lanes, in_place=fusion.product.buffer)

    sch.compute_at(name, warps)
    sch.set_scope(name, 0, "local")
    *down, across, k = names(own_loops(sch.step.block_named(name)))
    runs, threads, vector = split_off(sch, across, [gpu.warp, lanes])
    bytes_per_term = _WARPS * own_rows * itemsize(found.left.dtype) + columns * itemsize(found.right.dtype)
    depth = split_off(sch, k, [choose_depth(terms, bytes_per_term, gpu) // VECTOR, VECTOR])
    arrange(sch, [runs, threads], depth, down, [vector])
    sch.bind(runs, "vthread.x")
    sch.bind(threads, "threadIdx.x")
