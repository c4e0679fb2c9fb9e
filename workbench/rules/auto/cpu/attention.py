"""Attention on a CPU, with a query in each lane of a vector.

parallel for head, tile of queries:
    pack the queries, transposed
    for each tile of keys that the mask leaves:
        scores, their maximum, weights, their sum, and the product with the values

A row's maximum and sum then need no step across lanes. Keys and values are read where they are, one number at a time,
each of which multiplies several vectors.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.roles import feeds
from workbench.integers import ceil_div
from workbench.ir.dtypes import itemsize
from workbench.ir.index import Var
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.report.display import format_bytes
from workbench.rules.auto.attention import (
    Attention,
    attentions,
    blocks_in,
    copy_operand,
    fuse_attention,
    fuse_in_parts,
    is_matmul,
    query_axes,
    query_operands,
    stays_inside,
)
from workbench.rules.auto.choices import powers_of_two
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import own_loops, reduces_over
from workbench.rules.common.schedule_helpers import fused, names, reorder_levels
from workbench.schedule import Schedule

_KEYS = 64
_PART = 1024  # keys, in the split form


def tile_attention(program: Program, context: Context) -> Iterator[Proposal]:
    for attention in attentions(program):
        lanes = context.cpu.vector_bytes // itemsize(attention.peak.buffer.dtype)
        name = attention.product.name
        is_few = attention.queries < max(lanes // 4, 2)
        if is_few and attention.rows // attention.queries < context.cores and attention.keys >= 2 * _PART:
            yield Proposal(
                f"Compute {name} in parts of {_PART} keys, and combine them",
                f"Its {attention.rows} rows would leave cores idle. Each part can have its own maximum and sums.",
                partial(_in_parts, attention=attention),
            )
            continue
        if is_few:
            keys = min(context.choose(f"{name}.keys", 4 * _KEYS, powers_of_two(16, 1024)), attention.keys)
            yield Proposal(
                f"Compute {name} online, {keys} keys at a time",
                f"The scores under {attention.peak.name} are passed over several times, each by a nest of its own. "
                "With a running maximum, one pass over the keys and the values does it all.",
                partial(_row_by_row, attention=attention, keys=keys),
            )
            continue
        most_vectors = min(context.cpu.vector_registers // 8, ceil_div(attention.queries, lanes))
        vectors = context.choose(f"{name}.query_vectors", most_vectors, range(1, most_vectors + 1))
        keys = context.choose(f"{name}.keys", _KEYS, powers_of_two(16, 512))
        queries, keys = min(vectors * lanes, attention.queries), min(keys, attention.keys)
        rows = context.choose(f"{name}.register_rows", 4, (2, 3, 4, 6, 8))
        yield Proposal(
            f"Compute {name} online, in tiles of {queries} queries and {keys} keys",
            f"The scores under {attention.peak.name} take {format_bytes(attention.score_bytes)}, and are passed over "
            "several times. With a running maximum, a tile of them stays in cache, and masked tiles are skipped.",
            partial(_tile, attention=attention, queries=queries, keys=keys, rows=rows),
        )


def _row_by_row(sch: Schedule, attention: Attention, keys: int) -> None:
    """With too few queries to fill a vector, the other rules vectorize each block along memory."""
    nest = fuse_attention(sch, attention, attention.queries, keys)
    sch.parallel(fused(sch, nest.outer))


def _in_parts(sch: Schedule, attention: Attention) -> None:
    nest = fuse_in_parts(sch, attention, _PART)
    sch.parallel(fused(sch, [*nest.outer, nest.tiles]))


def _tile(sch: Schedule, attention: Attention, queries: int, keys: int, rows: int) -> None:
    nest = fuse_attention(sch, attention, queries, keys)
    band = nest.outer[-1]
    for reader, operand in query_operands(sch, attention, nest):
        copy_operand(sch, reader, operand, "global", band)
    for site in blocks_in(sch, nest.tiles):
        if is_matmul(site) and not _has_write_back(sch.program, site):
            sch.reverse_compute_at(sch.cache_write(site.block.name, 0, "local"), nest.tiles)
    axes = query_axes(sch, attention, band)
    for site in blocks_in(sch, band):
        _store_queries_last(sch, site, band, axes.get(site.block.name))
    done = set()
    for site in blocks_in(sch, nest.tiles):
        if is_matmul(site):
            done |= _register_tile(sch, site.block.name, axes, rows)
    for site in blocks_in(sch, band):
        if site.block.name not in done:
            _vectorize(sch, site, band, axes.get(site.block.name))
    sch.parallel(fused(sch, nest.outer))


def _spatial_loops(site: Site) -> list[str]:
    return names(loop for loop in own_loops(site) if not reduces_over(site.block, loop))


def _reduction_loops(site: Site) -> list[str]:
    return names(loop for loop in own_loops(site) if reduces_over(site.block, loop))


def _lane_loop(site: Site, axis: Var | None) -> str | None:
    found = [loop.name for loop in own_loops(site) if axis and feeds(site.block, loop.var, (axis,))]
    return found[-1] if found else None


def _has_write_back(program: Program, site: Site) -> bool:
    """Whether one elementwise block reads each of its elements once."""
    reader, *others = program.readers(site.block.buffer)
    return not others and not reader.block.reducer and len(_spatial_loops(reader)) == len(_spatial_loops(site))


def _store_queries_last(sch: Schedule, site: Site, band: str, axis: Var | None) -> None:
    site = sch.step.block_named(site.block.name)
    block = site.block
    if axis is None or block.buffer.layout or not stays_inside(sch.program, site.block.buffer, band):
        return
    at = block.target.indices.index(axis.index)
    if at < len(block.buffer.shape) - 1:
        sch.transform_layout(block.name, ("write", 0), lambda *place: [*place[:at], *place[at + 1 :], place[at]])


def _register_tile(sch: Schedule, name: str, axes: dict[str, Var], rows: int) -> set[str]:
    """Sum some rows of vectors at a time, just before they are used. Returns the blocks that this has scheduled."""
    (reader,) = sch.program.readers(sch.step.block_named(name).block.buffer)
    lanes = _lane_loop(reader, axes.get(reader.block.name))
    *others, last = (loop for loop in _spatial_loops(reader) if loop != lanes)
    outer, inner = sch.split(last, [None, min(rows, sch.step.loop_named(last).extent)])
    reorder_levels(sch, others, [outer, inner, lanes])
    sch.compute_at(name, outer)
    sch.set_scope(name, 0, "local")
    sch.unroll(inner)
    if lanes:
        sch.vectorize(lanes)
    site = sch.step.block_named(name)
    for loop in _queries_innermost(sch, site, _lane_loop(site, axes.get(name))):
        sch.unroll(loop)
    return {name, reader.block.name}


def _queries_innermost(sch: Schedule, site: Site, lanes: str | None) -> list[str]:
    """Vectorize `lanes` inside the block's other loops. Returns its other spatial ones, which go just outside."""
    spatial = [loop for loop in _spatial_loops(site) if loop != lanes]
    order = [*_reduction_loops(site), *spatial, lanes]
    if lanes and order != names(own_loops(site)):
        reorder_levels(sch, order)
    if lanes:
        sch.vectorize(lanes)
    return spatial


def _vectorize(sch: Schedule, site: Site, band: str, axis: Var | None) -> None:
    """A block that writes an array in memory goes along its rows."""
    lanes = _lane_loop(site, axis) if stays_inside(sch.program, site.block.buffer, band) else None
    _queries_innermost(sch, site, lanes or next(reversed(_spatial_loops(site)), None))
