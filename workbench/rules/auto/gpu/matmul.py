"""Warp-shaped tiling of matrix products, batched products and convolutions."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.contraction import Contraction
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load
from workbench.ir.program import HARDWARE_TAGS, Program, Site
from workbench.rules.auto.choices import choose, powers_of_two
from workbench.rules.auto.contractions import STARTS_OVER, is_fresh, product_loops, products, write_back_of
from workbench.rules.auto.gpu.staging import write_back_at
from workbench.rules.auto.gpu.tiles import REGISTERS, VECTOR, Tile, choose_depth, choose_tile, tuned_tile
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import first_reduction, is_bound, is_untouched, thread_tile
from workbench.rules.common.schedule_helpers import Handle, arrange, fused, name_of, split_off
from workbench.rules.metaschedule.tensor_cores import WANTED_INTRINSIC
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target

_WORTH_STARTING_OVER = 4
_FULL_TILE = 64
_FEW_ROWS = 8  # cannot be cut into more tiles, and make thread blocks so small that a multiprocessor needs several
_DEEP, _SHORTEST_PART, _FEWEST_PARTS = 2048, 128, 4


def split_deep_product(program: Program, target: Target) -> Iterator[Proposal]:
    sms = target.gpu.sms
    for site, found in products(program):
        name, (batch, rows, columns, depth) = site.block.name, found.sizes
        tiles = batch * -(-rows // _FULL_TILE) * -(-columns // _FULL_TILE)
        if tiles > sms or not is_untouched(site):
            continue
        # Equal parts are a batch of products. Those made of whole vectors are fetched by vectors.
        deep = depth >= _DEEP and _FEWEST_PARTS * tiles <= sms * (2 if rows <= _FEW_ROWS else 1)
        counts = range(_FEWEST_PARTS, min(depth // _SHORTEST_PART, 2 * sms // tiles) + 1) if deep else ()
        parts = max((n for n in counts if depth % n == 0), key=lambda n: (depth // n % 4 == 0, n), default=1)
        options = [n for n in powers_of_two(1, min(depth // _SHORTEST_PART, 4 * sms // tiles)) if depth % n == 0]
        if (parts := choose(f"{name}.parts", parts, () if name.endswith("_rf") else options)) > 1:
            yield Proposal(
                f"Cut the terms of {name} into {parts} parts",
                f"{name} has {depth:,} terms, but too few elements to fill {sms} multiprocessors with tiles. The "
                "parts are multiplied side by side, and a second launch adds them up.",
                partial(_split_terms, name=name, parts=parts),
            )


def _split_terms(sch: Schedule, name: str, parts: int) -> None:
    *_, k = product_loops(sch, name)
    wanted = sch.step.block_named(name).block.annotations.get(WANTED_INTRINSIC)
    in_parts = sch.rfactor(sch.split(k, factors=[parts, None])[0], factor_axis=0)
    if wanted is not None:
        sch.annotate(in_parts, WANTED_INTRINSIC, wanted)


def _finding(site: Site, tile: Tile) -> str | None:
    """Why the product should be tiled, unless it has been, and well enough for the other rules to finish it."""
    if not is_bound(site):
        return f"{site.block.name} is not on the GPU yet."
    own, best = thread_tile(site), tile.thread_rows * tile.thread_columns
    shares_terms = any(loop.kind in HARDWARE_TAGS for loop in site.loops[first_reduction(site) :])
    if best > VECTOR and best >= _WORTH_STARTING_OVER * own and not shares_terms:
        elements = "one element" if own == 1 else f"only {own} elements"
        return f"A thread sums {elements} of {site.block.buffer.name} at a time, and mostly waits for loads."
    return None


def tile_product(program: Program, target: Target) -> Iterator[Proposal]:
    for site, found in products(program):
        name, (batch, rows, columns, _) = site.block.name, found.sizes
        tile = choose_tile(batch, rows, columns, target.gpu)
        if _finding(site, tile):
            tile = tuned_tile(name, tile, rows, columns, target.gpu)
        if not (finding := _finding(site, tile)):
            continue
        shape = "" if found.is_plain else f"Seen as a {rows:,}×{columns:,} matrix product, its operands can be tiled. "
        yield Proposal(
            f"Tile {name}: {tile.rows}×{tile.columns} for a thread block, "
            f"{tile.thread_rows}×{tile.thread_columns} for a thread",
            f"{finding} {shape}With a tile of its own, a thread makes "
            f"{tile.thread_rows * tile.thread_columns} multiplications from "
            f"{tile.thread_rows + tile.thread_columns} loads.{'' if is_fresh(site) else f' {STARTS_OVER}'}",
            partial(_tile, name=name, tile=tile, gpu=target.gpu),
        )


def _side(
    sch: Schedule, loop: Handle, found: Contraction, operand: Load, own: int, threads: int, lanes: int
) -> list[Handle]:
    """The loops over thread blocks, virtual threads, warps, lanes, and adjacent elements.

    A thread's elements are adjacent where the operand's are, so that one load brings several. Otherwise they are
    spread out by virtual threads, and neighbouring lanes take neighbouring rows.
    """
    adjacent = 1 if found.runs_along_depth(operand) else min(own, VECTOR)
    return split_off(sch, loop, [own // adjacent, threads // lanes, lanes, adjacent])


def _tile(sch: Schedule, name: str, tile: Tile, gpu: Gpu) -> None:
    write_back = write_back_of(sch.step.block_named(name))
    found, batch, i, j, k = product_loops(sch, name)
    lanes_down, lanes_across = tile.warp_shape(gpu.warp, choose(f"{name}.warp_columns", 8, (4, 8, 16, 32)))
    rows = _side(sch, i, found, found.left, tile.thread_rows, tile.down, lanes_down)
    columns = _side(sch, j, found, found.right, tile.thread_columns, tile.across, lanes_across)
    blocks, virtual, warps, lanes, adjacent = zip(rows, columns, strict=True)
    bytes_per_term = tile.rows * itemsize(found.left.dtype) + tile.columns * itemsize(found.right.dtype)
    terms = found.sizes[3]
    step = choose(f"{name}.depth", choose_depth(terms, bytes_per_term, gpu), powers_of_two(VECTOR, min(terms, 64)))
    depth = split_off(sch, k, [step // VECTOR, VECTOR])
    arrange(sch, batch, blocks, virtual, warps, lanes, depth, adjacent)
    sch.bind(grid := fused(sch, [*batch, *blocks]), "blockIdx.x")
    # Left to itself, ptxas spills a large tile to fit one more block. Doubles need more registers than this allows.
    narrow = itemsize(sch.step.block_named(name).block.buffer.dtype) <= 4
    capped = tile.is_large and narrow and 2 * tile.thread_rows * tile.thread_columns <= REGISTERS
    registers = choose(f"{name}.registers", REGISTERS if capped else 0, (0, 64, 96, REGISTERS, 168, 255))
    if registers:
        sch.annotate(grid, "min_blocks_per_sm", max(tile.blocks_that_fit(gpu, registers), 1))
    for loop, tag in zip(virtual, ("vthread.y", "vthread.x"), strict=True):
        if loop is not None:
            sch.bind(loop, tag)
    threads = fused(sch, [*warps, *lanes])
    sch.bind(threads, "threadIdx.x")
    if write_back and sch.step.block_named(name).block.buffer.scope != "global":
        write_back_at(sch, write_back, name_of(threads))
