"""Packed, register-tiled matrix products on a CPU."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import product

from workbench.analysis.contraction import Contraction
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.program import Program, Site
from workbench.primitives.sampling import divisors
from workbench.rules.auto.choices import choose, powers_of_two
from workbench.rules.auto.contractions import STARTS_OVER, is_fresh, product_loops, products, write_back_of
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import first_reduction, names, only_moves, own_loops, times_read
from workbench.rules.common.schedule_helpers import Handle, arrange, cached, fused, if_legal
from workbench.schedule import Schedule
from workbench.targets import Cpu, Target

# A panel is read from end to end for each tile of rows, so it should fit a second-level cache.
_PANEL_BYTES = 512 * 1024
_MOST_ROWS = 12
_SHORTEST_BLOCK, _LONGEST_BLOCK = 32, 2048
_ROW_PACKING, _STRIP_PACKING = 0.3, 2


def _register_tile(name: str, rows: int, columns: int, dtype: str, cpu: Cpu) -> tuple[int, int]:
    """Two vectors across, and as many rows as leave registers for a row of the panel and two more."""
    lanes = cpu.vector_bytes // itemsize(dtype)
    vectors = choose(f"{name}.vectors", 2 if columns > lanes else 1, range(1, min(-(-columns // lanes), 4) + 1))
    most = min((cpu.vector_registers - 2 - max(vectors, 2)) // max(vectors, 2), _MOST_ROWS, rows)
    fitting = min((cpu.vector_registers - 1 - vectors) // vectors, rows)
    return choose(
        f"{name}.rows", -(-rows // -(-rows // most)), range(max(fitting // 3, 1), fitting + 1)
    ), vectors * lanes


def _has_register_tile(site: Site) -> bool:
    vectors = any(loop.kind == "vectorized" for loop in site.loops[first_reduction(site) :])
    return vectors and write_back_of(site) is not None


def tile_product(program: Program, target: Target) -> Iterator[Proposal]:
    for site, found in products(program):
        if _has_register_tile(site):
            continue
        block = site.block
        down, across = _register_tile(block.name, *found.sizes[1:3], block.buffer.dtype, target.cpu)
        yield Proposal(
            f"Tile {block.name}: {down}×{across} in vector registers, from packed panels",
            f"Each element of {found.right.buffer.name} is read {times_read(block, found.right.buffer):,} times. "
            f"A packed panel stays in cache, and each vector loaded from it feeds {down} "
            f"multiplications.{'' if is_fresh(site) else f' {STARTS_OVER}'}",
            partial(_tile, name=block.name, down=down, across=across, cpu=target.cpu),
        )


def _division(batches: int, strips: int, tiles: int, widest: int, cores: int) -> tuple[int, int]:
    """The strips in a panel and the row tiles in a band, for jobs of one panel and one band each.

    The busiest core decides. Packing a tile's rows, or a strip, costs a few register tiles' worth of arithmetic.
    """

    def cost(option: tuple[int, int]) -> float:
        panel, band = option
        jobs = batches * -(-strips // panel) * -(-tiles // band)
        return -(-jobs // cores) * (panel * band + _ROW_PACKING * band + _STRIP_PACKING * panel)

    panels = {-(-strips // count) for count in range(-(-strips // widest), -(-strips // widest) + 2 * cores)}
    return min(product(sorted(panels), sorted({-(-tiles // count) for count in range(1, cores + 1)})), key=cost)


def _tile(sch: Schedule, name: str, down: int, across: int, cpu: Cpu) -> None:
    left_behind = write_back_of(sch.step.block_named(name))
    found, batch, i, j, k = product_loops(sch, name)
    batches, rows, columns, depth = found.sizes
    lengths = [n for n in divisors(depth) if _SHORTEST_BLOCK <= n <= _LONGEST_BLOCK and not left_behind]
    terms = choose(f"{name}.depth", depth, [*lengths, depth])
    strips, tiles = -(-columns // across), -(-rows // down)
    widest = max(_PANEL_BYTES // (terms * across * itemsize(found.right.dtype)), 1)
    panel_strips, band_tiles = _division(batches, strips, tiles, widest, cpu.cores)
    panel_strips = choose(f"{name}.panel", panel_strips, _even_shares(strips))
    band_tiles = choose(f"{name}.band", band_tiles, _even_shares(tiles))

    inner, rounds = name, None
    if terms < depth:  # each block of terms is summed in registers, and then added to the result
        rounds = sch.split(k, factors=[None, terms])[0].name
        inner = sch.rfactor(rounds, factor_axis=0).name
    i0, i1, i2 = sch.split(i, factors=[None, band_tiles, down])
    j0, j1, j2 = sch.split(j, factors=[None, panel_strips, across])
    arrange(sch, batch, [j0, i0, rounds, i1, j1, None if rounds else k, i2, j2])
    outer = fused(sch, [*batch, j0, i0])
    sch.parallel(outer)
    sch.unroll(i2)
    sch.vectorize(j2)
    if rounds:
        k = _sum_in_registers(sch, inner, j1)
    else:
        _write_back(sch, name, j1, left_behind)
    if (unrolled := choose(f"{name}.unroll", 1, powers_of_two(1, min(terms, 8)))) > 1:
        sch.unroll(sch.split(k, factors=[None, unrolled])[1])
    _pack_operands(sch, inner, found, across, rounds or outer, i1)


def _even_shares(count: int) -> list[int]:
    """The sizes of 1, 2, 4 and so on equal parts of `count`."""
    return [-(-count // parts) for parts in powers_of_two(1, 2 * count)]


def _write_back(sch: Schedule, name: str, at: Handle, left_behind: str | None) -> None:
    write_back = sch.cache_write(name, 0, "local")
    sch.reverse_compute_at(write_back, at)
    *rest, last = own_loops(sch.step.block_named(write_back.name))
    sch.vectorize(last.name)
    for loop in rest:
        sch.unroll(loop.name)
    if left_behind:
        with if_legal(sch):
            sch.reverse_compute_inline(left_behind)


def _sum_in_registers(sch: Schedule, name: str, at: Handle) -> str:
    """Make the partial sums of one register tile at a time. Returns the loop over their terms."""
    sch.compute_at(name, at)
    sch.set_scope(name, 0, "local")
    *spatial, terms = names(own_loops(sch.step.block_named(name)))
    arrange(sch, [terms], spatial)
    for loop in spatial[:-1]:
        sch.unroll(loop)
    for loop in spatial[-1:]:
        sch.vectorize(loop)
    return terms


def _pack_operands(sch: Schedule, name: str, found: Contraction, across: int, panels: Handle, rows: Handle) -> None:
    column = _dimension_of(found.right, found.columns[0])
    panel = _pack(sch, name, found.right, panels)
    sch.transform_layout(
        panel, ("write", 0), lambda *at: [at[column] // across, *at[:column], *at[column + 1 :], at[column] % across]
    )
    # Rows that already lie along the sum are read where they are: a copy would be made again for every panel.
    gathered = any(only_moves(site.block) for site in sch.program.writers(found.left.buffer))
    if gathered or not found.runs_along_depth(found.left) or choose(f"{name.removesuffix('_rf')}.pack_rows", 0, (0, 1)):
        _pack(sch, name, found.left, rows)
    if not found.runs_along_depth(found.right):
        _, lanes = sch.split(own_loops(sch.step.block_named(panel.name))[-1].name, factors=[None, across])
        sch.vectorize(lanes)


def _dimension_of(operand: Load, axis: object) -> int:
    return next(dimension for dimension, index in enumerate(operand.indices) if index.as_var is axis)


def _pack(sch: Schedule, name: str, operand: Load, at: Handle) -> Handle:
    copy = cached(sch, name, operand.buffer.name, "global")
    sch.compute_at(copy, at, preserve_unit_loops=True)
    return copy
