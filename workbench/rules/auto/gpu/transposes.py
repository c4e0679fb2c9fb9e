"""Transposes through a padded tile of shared memory, so that both the reads and the writes are coalesced."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.ir.dtypes import itemsize
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.transposes import Transpose, transpose_in
from workbench.rules.common.queries import dimensions_of, is_untouched
from workbench.rules.common.schedule_helpers import cache_operand, fused, names, own_loops_of, reorder_levels
from workbench.schedule import Schedule

_SIDE, _ROWS_AT_ONCE = 32, 8
_BANK_BYTES = 4


def transpose_through_shared(program: Program, context: Context) -> Iterator[Proposal]:
    if context.gpu.threads_per_block < _SIDE * _ROWS_AT_ONCE:
        return
    for site in program.sites:
        block = site.block
        if block.reducer or not is_untouched(site):
            continue
        transpose = transpose_in(block)
        if transpose:
            source = transpose.read.buffer.name
            yield Proposal(
                f"Transpose {source} into {block.name} through shared memory",
                f"Elements that are neighbours in {block.buffer.name} are not in {source}, so a warp's reads or its "
                f"writes would be uncoalesced. A {_SIDE}×{_SIDE} tile can be read by rows and written by columns.",
                partial(tile_transpose, name=block.name, transpose=transpose),
            )


def tile_transpose(sch: Schedule, name: str, transpose: Transpose) -> None:
    """Give each tile of an untouched block to a thread block."""
    others, along_input, along_output = transpose.loops(sch.step.block_named(name))
    tile_row, serial, y = sch.split(along_input, factors=[None, _SIDE // _ROWS_AT_ONCE, _ROWS_AT_ONCE])
    tile_column, x = sch.split(along_output, factors=[None, _SIDE])
    over_tiles = [*others, tile_row, tile_column]
    reorder_levels(sch, over_tiles, [y, x, serial])
    tile = fused(sch, over_tiles)
    sch.bind(tile, "blockIdx.x")
    sch.bind(y, "threadIdx.y")
    sch.bind(x, "threadIdx.x")

    read = transpose.read
    fetch = cache_operand(sch, name, read.buffer.name, "shared")
    sch.compute_at(fetch, tile)
    *fetch_rows, fetch_columns = names(own_loops_of(sch, fetch))
    fetch_serial, fetch_y = sch.split(fused(sch, fetch_rows), factors=[None, _ROWS_AT_ONCE])
    sch.bind(fetch_y, "threadIdx.y")
    _, fetch_x = sch.split(fetch_columns, factors=[None, _SIDE])
    sch.bind(fetch_x, "threadIdx.x")
    sch.unroll(fetch_serial)
    sch.unroll(serial)

    # With rows an odd number of words long, the elements of a column lie in different banks.
    word = max(_BANK_BYTES // itemsize(read.dtype), 1)
    (axis,) = dimensions_of(read, [transpose.output_axis])
    sch.storage_align(fetch, 0, axis=axis, factor=2 * word, offset=word)
