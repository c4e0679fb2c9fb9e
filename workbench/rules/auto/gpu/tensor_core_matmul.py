"""Products on the tensor cores: a tile for each warp, fed by ldmatrix from swizzled, pipelined shared tiles."""

from __future__ import annotations

from collections.abc import Container, Iterator
from functools import partial

from workbench.analysis.contraction import Contraction
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.program import Program
from workbench.rules.auto.contractions import STARTS_OVER, is_fresh, product_loops, products, write_back_of
from workbench.rules.auto.gpu.staging import fetch_lanes, share_fetch
from workbench.rules.auto.gpu.transposes import transpose
from workbench.rules.auto.gpu.warp_tiles import WarpTiling, choose_tiling
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_constant, is_unscheduled, is_untouched, names, only_moves, own_loops
from workbench.rules.common.schedule_helpers import THREADS, arrange, fused, lanes_that_align, split_off, spread
from workbench.rules.metaschedule.tensor_cores import (
    SIDE,
    Instruction,
    instruction_for,
    padded_loops,
    product_named,
    stage_operand,
)
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target

_NARROWEST_FETCH = 8  # in bytes
_READERS_WORTH_A_PASS = 1024


def tile_for_tensor_cores(program: Program, target: Target) -> Iterator[Proposal]:
    for site, found in products(program):
        block = site.block
        instruction = None if block.intrinsic else instruction_for(block, target)
        # With less than half of one call to do, most of the work would be padding.
        if not instruction or 2 * min(found.sizes[1:3]) < SIDE or 2 * found.sizes[3] < instruction.terms:
            continue
        size = itemsize(found.left.dtype)
        tiling = choose_tiling(block.name, found.sizes, size, instruction, target.gpu)
        yield Proposal(
            f"Put {block.name} on the tensor cores: {tiling.rows}×{tiling.columns} for a thread block, "
            f"{tiling.warp_rows}×{tiling.warp_columns} for a warp",
            f"One {instruction.name} makes {instruction.rows * instruction.columns * instruction.terms:,} of "
            f"{block.name}'s multiplications. Its operands come through swizzled shared tiles, {tiling.terms} terms "
            f"at a time.{'' if is_fresh(site) else f' {STARTS_OVER}'}",
            partial(_tile, name=block.name, instruction=instruction, tiling=tiling, gpu=target.gpu),
        )


def _repeats(program: Program, buffer: Buffer) -> bool:
    """Whether it is gathered from far fewer elements, as a convolution's windows are, and so is best never stored."""
    source = buffer
    for site in reversed(program.sites):
        if site.block.buffer is source and only_moves(site.block):
            (source,) = site.block.inputs
    return buffer.size > 2 * source.size


def _store_narrow_gathers(sch: Schedule, name: str, known: Container[str], gpu: Gpu) -> None:
    """A padding or a gather that cp.async could not do in wide pieces gets a pass of its own, if much reads it."""
    found = product_named(sch, name)
    for operand, readers in ((found.left, found.sizes[2]), (found.right, found.sizes[1])):
        for site in (site for site in sch.program.writers(operand.buffer) if site.block.name not in known):
            if not is_untouched(site) or readers < _READERS_WORTH_A_PASS or _repeats(sch.program, operand.buffer):
                continue
            if fetch_lanes(sch.program, site, site.loops[-1].extent, gpu) * itemsize(operand.dtype) < _NARROWEST_FETCH:
                for source in sch.program.writers(site.block.inputs[0]):
                    if source.block.name not in known and is_untouched(source):
                        sch.compute_inline(source.block.name)
                spread(sch, names(site.loops), min(THREADS, gpu.threads_per_block))


def _bytes_along_terms(sch: Schedule, name: str, found: Contraction) -> None:
    """ldmatrix transposes only 16-bit elements, so a matrix of bytes is transposed in a pass of its own."""
    across = [load for load in (found.left, found.right) if not found.runs_along_depth(load)]
    costly = any(_repeats(sch.program, x.buffer) and not is_constant(sch.program, x.buffer) for x in across)
    if itemsize(found.left.dtype) == 1 and across and not costly:
        known = {block.name for block in sch.blocks()}
        sch.to_matmul(name, terms_last=True)
        for block in sch.get_producers(name):
            if block.name not in known:
                transpose(sch, block.name)


def _tile(sch: Schedule, name: str, instruction: Instruction, tiling: WarpTiling, gpu: Gpu) -> None:
    site = sch.step.block_named(name)
    old_write_back = write_back_of(site) if site.block.buffer.scope != "global" else None
    if old_write_back:
        sch.set_scope(name, 0, "global")
    for loop in (loop for loop in site.loops if loop.stages > 1):
        sch.pipeline(loop.name, 1)
    known = {block.name for block in sch.blocks()}
    _bytes_along_terms(sch, name, product_loops(sch, name, repack_constants=False)[0])
    *batch, i, j, k = padded_loops(sch, name, (tiling.rows, tiling.columns, tiling.terms))
    _store_narrow_gathers(sch, name, known, gpu)
    rows = split_off(sch, i, [tiling.down, tiling.warp_rows // instruction.rows, instruction.rows])
    columns = split_off(sch, j, [tiling.across, tiling.warp_columns // instruction.columns, instruction.columns])
    rounds, steps, terms = sch.split(k, factors=[None, tiling.terms // instruction.terms, instruction.terms])
    blocks, warps, calls, call = zip(rows, columns, strict=True)
    arrange(sch, batch, blocks, warps, [rounds, steps], calls, call, [terms])
    sch.bind(owner := fused(sch, [*batch, *blocks]), "blockIdx.x")
    if tiling.warps > 1:
        sch.bind(owner := fused(sch, warps), "threadIdx.y")
    sch.reverse_compute_at(write_back := sch.cache_write(name, 0, "local"), owner)

    for side in (0, 1):
        _share(sch, stage_operand(sch, name, side, instruction, rounds, steps, sampled=False).name, tiling, gpu)
    for loop in (loop for loop in (steps, *calls) if loop is not None):
        sch.unroll(loop)
    sch.tensorize(call[0], instruction.name)
    if tiling.stages > 1:
        sch.pipeline(rounds, tiling.stages)
    while any(block.name == old_write_back for block in sch.blocks()):
        sch.reverse_compute_inline(sch.get_consumers(write_back)[0])


def _share(sch: Schedule, fetch: str, tiling: WarpTiling, gpu: Gpu) -> None:
    site = sch.step.block_named(fetch)
    loops = own_loops(site)
    if any(map(is_unscheduled, sch.program.writers(site.block.inputs[0]))):
        lanes = fetch_lanes(sch.program, site, loops[-1].extent, gpu)
    else:  # nothing will be inlined into the fetch
        lanes = lanes_that_align(site, loops[-1].extent, gpu.vector_bytes)
    share_fetch(sch, loops, [("threadIdx.y", tiling.warps), ("threadIdx.x", gpu.warp)], lanes)
