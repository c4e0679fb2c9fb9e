"""Packed, register-tiled matmuls on a CPU.

parallel for panel, band:          a job: a panel of B's columns, and a band of A's rows
    pack the panel, unless B is constant and was packed beforehand
    for each M-tile of the band:
        for each N-tile of the panel:
            for k: the register tile, unrolled along M and vectorized along N
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

from workbench.analysis.contraction import Contraction
from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.primitives.sampling import divisors
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import make_plain_matmul, replacement_note, tileable_matmuls, write_back_of
from workbench.rules.auto.packed_operands import is_prepared_once
from workbench.rules.common.queries import (
    combining_block,
    dimensions_of,
    only_moves_data,
    outermost_reduction_depth,
    times_read,
)
from workbench.rules.common.schedule_helpers import (
    Handle,
    cache_operand,
    fused,
    if_legal,
    names,
    own_loops_of,
    reorder_levels,
)
from workbench.schedule import Schedule

# A panel is read from end to end for each M-tile, so it should fit a second-level cache.
_PANEL_BYTES = 512 * 1024
_MOST_TILE_ROWS = 12
_SHORTEST_K_TILE, _LONGEST_K_TILE = 32, 2048
# What packing an M-tile of A, or an N-tile of B, costs in register tiles' worth of arithmetic.
_M_TILE_PACKING, _N_TILE_PACKING = 0.3, 2


def tile_matmul(program: Program, context: Context) -> Iterator[Proposal]:
    for site, matmul in tileable_matmuls(program, context):
        if _has_register_tile(site):
            continue
        block = site.block
        packed = matmul.right.buffer
        tile_m, tile_n = _register_tile(block.name, matmul, block.buffer.dtype, context)
        yield Proposal(
            f"Tile {block.name}: {tile_m}×{tile_n} in vector registers, from packed panels",
            f"Each element of {packed.name} is read {times_read(block, packed):,} times. A packed panel stays in "
            f"cache, and each vector loaded from it feeds {tile_m} multiplications.{replacement_note(site)}",
            partial(_tile, name=block.name, tile_m=tile_m, tile_n=tile_n, context=context),
        )


def _has_register_tile(site: Site) -> bool:
    inside_k = site.loops[outermost_reduction_depth(site) :]
    return any(loop.kind == "vectorized" for loop in inside_k) and write_back_of(site) is not None


def _register_tile(name: str, matmul: Contraction, dtype: str, context: Context) -> tuple[int, int]:
    """Its M and N: two vectors wide, and as many rows as leave registers for a row of the panel and two more."""
    _, m, n, _ = matmul.sizes
    registers = context.cpu.vector_registers
    lanes = context.cpu.vector_bytes // itemsize(dtype)
    most_vectors = min(ceil_div(n, lanes), 4)
    vectors = context.choose(f"{name}.vectors", min(most_vectors, 2), range(1, most_vectors + 1))

    per_row = max(vectors, 2)
    most_rows = min((registers - 2 - per_row) // per_row, _MOST_TILE_ROWS, m)
    even_rows = ceil_div(m, ceil_div(m, most_rows))  # as few tiles, with the least waste in the tail
    rows_that_fit = min((registers - 1 - vectors) // vectors, m)
    rows = context.choose(f"{name}.rows", even_rows, range(max(rows_that_fit // 3, 1), rows_that_fit + 1))
    return rows, vectors * lanes


def _best_jobs(batch: int, m_tiles: int, n_tiles: int, widest_panel: int, cores: int) -> tuple[int, int]:
    """The N-tiles in a panel and the M-tiles in a band, with which the busiest core finishes first."""

    def cost(option: tuple[int, int]) -> float:
        panel, band = option
        jobs = batch * ceil_div(n_tiles, panel) * ceil_div(m_tiles, band)
        per_job = panel * band + _M_TILE_PACKING * band + _N_TILE_PACKING * panel
        return ceil_div(jobs, cores) * per_job

    fewest_panels = ceil_div(n_tiles, widest_panel)
    panels = {ceil_div(n_tiles, count) for count in range(fewest_panels, fewest_panels + 2 * cores)}
    bands = {ceil_div(m_tiles, count) for count in range(1, cores + 1)}
    return min(product(sorted(panels), sorted(bands)), key=cost)


def _even_shares(count: int) -> list[int]:
    """The sizes of 1, 2, 4 and so on equal parts of `count`."""
    return [ceil_div(count, parts) for parts in powers_of_two(1, 2 * count)]


def _choose_jobs(
    name: str, matmul: Contraction, tile_m: int, tile_n: int, tile_k: int, context: Context
) -> tuple[int, int]:
    batch, m, n, _ = matmul.sizes
    m_tiles, n_tiles = ceil_div(m, tile_m), ceil_div(n, tile_n)
    n_tile_bytes = tile_k * tile_n * itemsize(matmul.right.dtype)
    widest_panel = max(_PANEL_BYTES // n_tile_bytes, 1)
    panel, band = _best_jobs(batch, m_tiles, n_tiles, widest_panel, context.cpu.cores)
    panel = context.choose(f"{name}.panel", panel, _even_shares(n_tiles))
    band = context.choose(f"{name}.band", band, _even_shares(m_tiles))
    return panel, band


def _tile(sch: Schedule, name: str, tile_m: int, tile_n: int, context: Context) -> None:
    site = sch.step.block_named(name)
    old_write_back = write_back_of(site)
    combiner = combining_block(sch.program, site.block)
    loops = make_plain_matmul(sch, name)
    matmul = loops.matmul
    _, _, _, k = matmul.sizes
    k_tiles = [] if old_write_back else [n for n in divisors(k) if _SHORTEST_K_TILE <= n <= _LONGEST_K_TILE]
    tile_k = context.choose(f"{name}.depth", k, [*k_tiles, k])
    panel, band = _choose_jobs(name, matmul, tile_m, tile_n, tile_k, context)

    # With k-tiles, a new block sums each of them in registers, and the old one adds that to the result.
    multiplying, k_outer, k_inner = name, None, loops.k
    if tile_k < k:
        k_outer = sch.split(loops.k, factors=[None, tile_k])[0].name
        multiplying = sch.rfactor(k_outer, factor_axis=0).name
    m0, m1, m2 = sch.split(loops.m, factors=[None, band, tile_m])
    n0, n1, n2 = sch.split(loops.n, factors=[None, panel, tile_n])
    if k_outer:
        reorder_levels(sch, loops.batch, [n0, m0], [k_outer, m1, n1], [m2, n2])
    else:
        reorder_levels(sch, loops.batch, [n0, m0], [m1, n1], [k_inner, m2, n2])
    jobs = fused(sch, [*loops.batch, n0, m0])
    sch.parallel(jobs)
    sch.unroll(m2)
    sch.vectorize(n2)
    if k_outer:
        k_inner = _sum_k_tile_in_registers(sch, multiplying, n1)
    else:
        _accumulate_in_registers(sch, name, n1, old_write_back)
    unroll = context.choose(f"{name}.unroll", 1, powers_of_two(1, min(tile_k, 8)))
    if unroll > 1:
        _, unrolled = sch.split(k_inner, factors=[None, unroll])
        sch.unroll(unrolled)

    # Records name this choice after the block that holds the sum, which for partial results is the one that adds them.
    summing = combiner.name if combiner and not k_outer else name
    packer = _pack_panel(sch, multiplying, matmul, tile_n, k_outer or jobs)
    if _must_pack_rows(sch.program, matmul) or context.choose(f"{summing}.pack_rows", 0, (0, 1)):
        _pack(sch, multiplying, matmul.left, m1)
    if not matmul.is_k_major(matmul.right):
        _, vector = sch.split(own_loops_of(sch, packer)[-1].name, factors=[None, tile_n])
        sch.vectorize(vector)


def _accumulate_in_registers(sch: Schedule, name: str, at: Handle, old_write_back: str | None) -> None:
    write_back = sch.cache_write(name, 0, "local")
    sch.reverse_compute_at(write_back, at)
    *rows, columns = names(own_loops_of(sch, write_back))
    sch.vectorize(columns)
    for loop in rows:
        sch.unroll(loop)
    if old_write_back:
        with if_legal(sch):
            sch.reverse_compute_inline(old_write_back)


def _sum_k_tile_in_registers(sch: Schedule, name: str, at: Handle) -> str:
    """Make the partial sums of one register tile at a time. Returns their loop over the k-tile."""
    sch.compute_at(name, at)
    sch.set_scope(name, 0, "local")
    *spatial, k_inner = names(own_loops_of(sch, name))
    reorder_levels(sch, [k_inner], spatial)
    for loop in spatial[:-1]:
        sch.unroll(loop)
    if spatial:
        sch.vectorize(spatial[-1])
    return k_inner


def _must_pack_rows(program: Program, matmul: Contraction) -> bool:
    """Rows of A that are contiguous in K are best read where they are: a copy would be made again for every panel."""
    is_gathered = any(only_moves_data(site.block) for site in program.writers(matmul.left.buffer))
    return is_gathered or not matmul.is_k_major(matmul.left)


def _pack_panel(sch: Schedule, name: str, matmul: Contraction, tile_n: int, loop: Handle) -> Handle:
    """Copy B[k, n] to [n // tile_n, k, n % tile_n], so that a register tile reads one run of memory.

    That is done in each iteration of `loop`, or for a constant B, once for all calls.
    """
    (n,) = dimensions_of(matmul.right, matmul.columns[:1])
    if is_prepared_once(sch.program, matmul.right.buffer):
        packer = cache_operand(sch, name, matmul.right.buffer.name, "global")
    else:
        packer = _pack(sch, name, matmul.right, loop)
    sch.transform_layout(packer, ("write", 0), lambda *at: [at[n] // tile_n, *at[:n], *at[n + 1 :], at[n] % tile_n])
    return packer


def _pack(sch: Schedule, name: str, operand: Load, at: Handle) -> Handle:
    packer = cache_operand(sch, name, operand.buffer.name, "global")
    sch.compute_at(packer, at, preserve_unit_loops=True)
    return packer
