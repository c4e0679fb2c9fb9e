"""Matmuls and convolutions of bytes on a processor's dot-product instruction."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.contraction import contraction_of
from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.integers import ceil_div
from workbench.ir.expr import vars_in
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.common.queries import is_untouched, loops_match_axes
from workbench.rules.common.schedule_helpers import Handle, fused, if_legal, own_loops_of, reorder_levels
from workbench.rules.common.tensorization import (
    Fit,
    cache_output,
    fits,
    has_arithmetic,
    pack_inputs,
    pad,
    split_off_tile,
)
from workbench.schedule import Schedule
from workbench.targets import Target

# The best first, each with the vector registers that it needs besides the accumulators.
_SPARE_REGISTERS = {"dot_16x4_vnni": 4, "dot_32x4_vrmpy": 4, "dot_16x4_avx512": 8, "dot_16x4_avx2": 8}
_ACCUMULATOR_BYTES = 4
_MOST_TILE_ROWS = 8
_MOST_GROWTH = 8  # a sum of bytes with no such instruction is at least that much slower
_PANEL_BYTES = 256 * 1024


def use_dot_product(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        if not (block.reducer and is_untouched(site) and loops_match_axes(site) and contraction_of(block)):
            continue
        intrinsic = _best_intrinsic(block, context.target)
        if intrinsic and (_best_fit(block, intrinsic, context.target) or as_matmul(block)):
            yield Proposal(
                f"Compute {block.name} with {intrinsic}, from packed bytes",
                f"{block.name} widens each byte to 32 bits before it multiplies. This processor multiplies and adds "
                "four pairs of bytes in each lane, once the operands are packed along the reduction axis.",
                partial(_tensorize, name=block.name, intrinsic=intrinsic, context=context),
            )


def _best_intrinsic(block: Block, target: Target) -> str | None:
    for intrinsic in _SPARE_REGISTERS:
        if has_arithmetic(block, intrinsic, target):
            return intrinsic
    return None


def _best_fit(block: Block, intrinsic: str, target: Target) -> Fit | None:
    found = fits(block, intrinsic, target)
    return found[0] if found and found[0].growth(block) <= _MOST_GROWTH else None


def _register_tile(name: str, m: int, n_calls: int, lanes: int, intrinsic: str, context: Context) -> tuple[int, int]:
    """The rows, and the calls along N, whose accumulators stay in registers. A call makes `lanes` outputs."""
    registers_per_call = max(_ACCUMULATOR_BYTES * lanes // context.cpu.vector_bytes, 1)
    widths = [width for width in (1, 2, 4) if n_calls % width == 0]
    usual_width = 2 if registers_per_call == 1 and 2 in widths else 1
    calls = context.choose(f"{name}.tiles_across", usual_width, widths)

    free_registers = context.cpu.vector_registers - _SPARE_REGISTERS[intrinsic]
    most_rows = min(free_registers // (registers_per_call * calls), _MOST_TILE_ROWS, m)
    without_tail = [rows for rows in range(ceil_div(most_rows, 2), most_rows + 1) if m % rows == 0]
    rows = context.choose(f"{name}.rows", max(without_tail, default=most_rows), range(1, most_rows + 1))
    return rows, calls


def _panel_width(weight_bytes: int, n_calls: int, calls_per_tile: int) -> int:
    """The register tiles along N whose weights stay in cache while all the rows pass over them."""
    tile_bytes = weight_bytes // n_calls * calls_per_tile
    most = max(_PANEL_BYTES // tile_bytes, 1)
    tiles = n_calls // calls_per_tile
    return max(width for width in range(1, most + 1) if tiles % width == 0)


def _fit_and_pack(sch: Schedule, name: str, intrinsic: str, target: Target) -> Fit:
    """Pad the block to whole calls, and pack its inputs as the intrinsic reads them."""
    fit = _best_fit(sch.step.block_named(name).block, intrinsic, target)
    if not fit:
        sch.to_matmul(name)  # too few channels, or none: the whole window as K may do
        fit = _best_fit(sch.step.block_named(name).block, intrinsic, target)
    if not fit:
        raise ScheduleError(f"{name} is too small for {intrinsic}.")
    pad(sch, name, fit)
    for packer, sizes in pack_inputs(sch, name, fit).items():
        if is_untouched(sch.step.block_named(packer)):
            with if_legal(sch):
                _, tile = split_off_tile(sch, packer, sizes)
                sch.unroll(tile[-1])
    return fit


def _tensorize(sch: Schedule, name: str, intrinsic: str, context: Context) -> None:
    fit = _fit_and_pack(sch, name, intrinsic, context.target)
    write_back = cache_output(sch, name, fit, "local")

    # N is the axis of the instruction's lanes, and M the innermost whose outputs share their weights.
    site = sch.step.block_named(name)
    axes = list(site.block.bindings)
    _, weights = fit.pairs(site.block)[-1]
    n_axis = fit.axes(site.block)[fit.form.axes[0]]
    m_axes = [axis for axis in site.block.spatial_axes if axis.extent > 1 and axis not in vars_in(weights)]
    outer, call = split_off_tile(sch, name, fit.tile_sizes)
    spatial = [handle for handle, loop in zip(outer, site.loops, strict=True) if is_spatial(loop)]
    reduction = [loop for loop in outer if loop not in spatial]
    n_loop = outer[axes.index(n_axis)]
    m_loop = outer[axes.index(m_axes[-1])] if m_axes else None

    m = m_loop.extent if m_loop else 1
    rows, calls = _register_tile(name, m, n_loop.extent, call[0].extent, intrinsic, context)
    panel = _panel_width(weights.buffer.nbytes, n_loop.extent, calls)
    n0, n1, n2 = sch.split(n_loop, [None, panel, calls])
    m0, m1 = sch.split(m_loop, [None, rows]) if m_loop else (None, None)
    jobs = [n0]
    for loop in spatial:
        if loop != n_loop:
            jobs.append(m0 if loop == m_loop else loop)
    reorder_levels(sch, jobs, [n1], reduction, [m1, n2], call)
    if m1 is not None:
        sch.unroll(m1)
    sch.unroll(n2)

    sch.reverse_compute_at(write_back, n1)
    init = sch.decompose_reduction(name, reduction[0])
    sch.vectorize(sch.get_loops(init)[-1])
    _unroll_rows(sch, write_back)
    if context.cores > 1:
        sch.parallel(fused(sch, jobs))
    sch.tensorize(call[0], intrinsic)


def _unroll_rows(sch: Schedule, write_back: Handle) -> None:
    for loop in own_loops_of(sch, write_back)[:-1]:
        if loop.extent <= _MOST_TILE_ROWS:
            sch.unroll(loop.name)
