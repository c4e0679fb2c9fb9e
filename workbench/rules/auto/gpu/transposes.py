"""Elementwise stages that read their input across its rows."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, loads
from workbench.ir.index import Index, Var
from workbench.ir.program import Block, Program, Site
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_untouched, loop_of_each_axis, names, own_loops
from workbench.rules.common.schedule_helpers import arrange, cached, fused
from workbench.schedule import Schedule
from workbench.targets import Target

_SIDE, _ROWS_AT_ONCE = 32, 8
_SHORTEST_SIDE = 16
_BANK_BYTES = 4
_FITS_CACHE = 2**15


def _last_axis(indices: tuple[Index, ...]) -> Var | None:
    last = next((index.as_var for index in reversed(indices) if any(var.extent > 1 for var in index.vars)), None)
    return last if last and last.extent >= _SHORTEST_SIDE else None


def _transposed_read(block: Block) -> Load | None:
    """A tensor that is read once, by bare axes, with the output's last axis somewhere other than last."""
    across, reads = _last_axis(block.target.indices), list(loads(block.value))
    for load, ways in reads if across else ():
        axes = [index.as_var for index in load.indices if index.terms]
        once = not ways and sum(other.buffer is load.buffer for other, _ in reads) == 1
        bare = None not in axes and len(set(axes)) == len(axes) and load.buffer.scope == "global"
        if once and bare and across in axes and _last_axis(load.indices) not in (None, across):
            return load
    return None


def transpose_through_shared(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites if target.gpu.threads_per_block >= _SIDE * _ROWS_AT_ONCE else ():
        block = site.block
        if not block.reducer and is_untouched(site) and (load := _transposed_read(block)):
            yield Proposal(
                f"Transpose {load.buffer.name} into {block.name} through shared memory",
                f"Elements that are neighbours in {block.buffer.name} are not in {load.buffer.name}, so a warp would "
                f"scatter its reads or its writes. A {_SIDE}×{_SIDE} tile can be read by rows and written by columns.",
                partial(_transpose, name=block.name, load=load),
            )


def transpose_in_tiles(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        load = _transposed_read(block) if not block.reducer and is_untouched(site) else None
        if load and load.buffer.nbytes > _FITS_CACHE:
            yield Proposal(
                f"Transpose {load.buffer.name} into {block.name} in tiles",
                f"Elements that are neighbours in {block.buffer.name} are not in {load.buffer.name}, so each read "
                "fetches a cache line of its own. A small tile uses up its lines while they are in cache.",
                partial(_in_tiles, name=block.name, load=load),
            )


def _sides(site: Site, load: Load) -> tuple[list[str], str, str]:
    """The other loops, and those along the rows of the input and of the output."""
    loops, down, across = loop_of_each_axis(site), _last_axis(load.indices), _last_axis(site.block.target.indices)
    assert down and across
    return [loop for axis, loop in loops.items() if axis not in (down, across)], loops[down], loops[across]


def _in_tiles(sch: Schedule, name: str, load: Load) -> None:
    others, down, across = _sides(sch.step.block_named(name), load)
    pieces = sch.split(down, factors=[None, _SIDE]), sch.split(across, factors=[None, _ROWS_AT_ONCE])
    arrange(sch, others, *zip(*pieces, strict=True))


def transpose(sch: Schedule, name: str) -> None:
    """Give an untouched copy the tiled schedule, if it is a transposition large enough for one."""
    if load := _transposed_read(sch.step.block_named(name).block):
        _transpose(sch, name, load)


def _transpose(sch: Schedule, name: str, load: Load) -> None:
    site = sch.step.block_named(name)
    others, down, across = _sides(site, load)
    rows, steps, y = sch.split(down, factors=[None, _SIDE // _ROWS_AT_ONCE, _ROWS_AT_ONCE])
    columns, x = sch.split(across, factors=[None, _SIDE])
    outer = [*others, rows, columns]
    arrange(sch, outer, [y, x, steps])
    tile = fused(sch, outer)
    for loop, tag in ((tile, "blockIdx.x"), (y, "threadIdx.y"), (x, "threadIdx.x")):
        sch.bind(loop, tag)

    fetch = cached(sch, name, load.buffer.name, "shared")
    sch.compute_at(fetch, tile)
    *others, last = names(own_loops(sch.step.block_named(fetch.name)))
    rounds, fetch_y = sch.split(fused(sch, others), factors=[None, _ROWS_AT_ONCE])
    sch.bind(fetch_y, "threadIdx.y")
    sch.bind(sch.split(last, factors=[None, _SIDE])[1], "threadIdx.x")
    sch.unroll(rounds)
    sch.unroll(steps)
    word = max(_BANK_BYTES // itemsize(load.dtype), 1)
    axis = [index.as_var for index in load.indices].index(_last_axis(site.block.target.indices))
    sch.storage_align(fetch, 0, axis=axis, factor=2 * word, offset=word)
