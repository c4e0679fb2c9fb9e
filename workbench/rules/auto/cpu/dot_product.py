"""Products and convolutions of bytes on a processor's dot-product instruction."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.contraction import contraction_of
from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.expr import vars_in
from workbench.ir.program import Block, Program
from workbench.rules.auto.choices import choose
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_untouched, own_loops, product_of, usable_cores
from workbench.rules.common.fitting import Fit, cache_output, fits, has_arithmetic, pack_inputs, pad, split_off_tile
from workbench.rules.common.queries import loops_match_axes
from workbench.rules.common.schedule_helpers import arrange, fused, if_legal
from workbench.schedule import Schedule
from workbench.targets import Cpu, Target

# The best first, each with the vector registers that it needs besides the sums'.
_INTRINSICS = {"dot_16x4_vnni": 4, "dot_32x4_vrmpy": 4, "dot_16x4_avx512": 8, "dot_16x4_avx2": 8}
_MOST_ROWS = 8
_MOST_GROWTH = 8  # a sum of bytes with no such instruction is at least that much slower
_PANEL_BYTES = 256 * 1024


def use_dot_product(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        if not (block.reducer and is_untouched(site) and loops_match_axes(site) and contraction_of(block)):
            continue
        usable = (name for name in _INTRINSICS if has_arithmetic(block, name, target))
        if (intrinsic := next(usable, None)) and (_best_fit(block, intrinsic, target) or product_of(block)):
            yield Proposal(
                f"Compute {block.name} with {intrinsic}, from packed bytes",
                f"{block.name} widens each byte to 32 bits before it multiplies. This processor multiplies and adds "
                "four pairs of bytes in each lane, once a sum's neighbouring terms lie side by side.",
                partial(_use, name=block.name, intrinsic=intrinsic, target=target),
            )


def _best_fit(block: Block, intrinsic: str, target: Target) -> Fit | None:
    return next((fit for fit in fits(block, intrinsic, target) if fit.growth(block) <= _MOST_GROWTH), None)


def _register_tile(name: str, rows: int, strips: int, vectors: int, spare: int, cpu: Cpu) -> tuple[int, int]:
    """The rows, and the intrinsic's tiles across, whose sums stay in registers. Each tile takes `vectors` of them."""
    widths = [width for width in (1, 2, 4) if strips % width == 0]
    across = choose(f"{name}.tiles_across", 2 if vectors == 1 and 2 in widths else 1, widths)
    most = min((cpu.vector_registers - spare) // (vectors * across), _MOST_ROWS, rows)
    even = [down for down in range(-(-most // 2), most + 1) if rows % down == 0]
    return choose(f"{name}.rows", max(even, default=most), range(1, most + 1)), across


def _use(sch: Schedule, name: str, intrinsic: str, target: Target) -> None:
    if not _best_fit(sch.step.block_named(name).block, intrinsic, target):
        sch.to_matmul(name)  # too few channels, or none: a window's terms together may do
    if not (fit := _best_fit(sch.step.block_named(name).block, intrinsic, target)):
        raise ScheduleError(f"{name} is too small for {intrinsic}.")
    pad(sch, name, fit)
    for packer, sizes in pack_inputs(sch, name, fit).items():
        if is_untouched(sch.step.block_named(packer)):
            with if_legal(sch):
                sch.unroll(split_off_tile(sch, packer, sizes)[1][-1])
    write_back = cache_output(sch, name, fit, "local")

    site = sch.step.block_named(name)
    lane_axis, weights = fit.axes(site.block)[fit.form.axes[0]], fit.pairs(site.block)[-1][1]
    sharing = [axis for axis in site.block.spatial_axes if axis.extent > 1 and axis not in vars_in(weights)]
    places = list(site.block.bindings)
    outer, tile = split_off_tile(sch, name, fit.tile_sizes)
    spatial = [handle for handle, loop in zip(outer, site.loops, strict=True) if is_spatial(loop)]
    terms = [loop for loop in outer if loop not in spatial]
    strips = outer[places.index(lane_axis)]
    rows = outer[places.index(sharing[-1])] if sharing else None
    vectors = 4 * tile[0].extent // target.cpu.vector_bytes
    down, across = _register_tile(
        name, rows.extent if rows else 1, strips.extent, max(vectors, 1), _INTRINSICS[intrinsic], target.cpu
    )

    # A panel of the weights stays in cache while all the rows pass over it.
    strip_bytes = weights.buffer.nbytes // strips.extent * across
    fitting = range(1, max(_PANEL_BYTES // strip_bytes, 1) + 1)
    panel = max(width for width in fitting if strips.extent // across % width == 0)
    panels, in_panel, tiles = sch.split(strips, [None, panel, across])
    bands, in_band = sch.split(rows, [None, down]) if rows else (None, None)
    jobs = [panels, *(bands if loop == rows else loop for loop in spatial if loop != strips)]
    arrange(sch, jobs, [in_panel], terms, [in_band, tiles], tile)
    for loop in filter(None, (in_band, tiles)):
        sch.unroll(loop)
    sch.reverse_compute_at(write_back, in_panel)
    start = sch.decompose_reduction(name, terms[0])
    sch.vectorize(sch.get_loops(start)[-1])
    for loop in own_loops(sch.step.block_named(write_back.name))[:-1]:
        if loop.extent <= _MOST_ROWS:
            sch.unroll(loop.name)
    if usable_cores(target) > 1:
        sch.parallel(fused(sch, jobs))
    sch.tensorize(tile[0], intrinsic)
