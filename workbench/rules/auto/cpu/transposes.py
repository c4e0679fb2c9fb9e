"""Cache-blocked transposes."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.transposes import Transpose, transpose_in
from workbench.rules.common.queries import is_untouched
from workbench.rules.common.schedule_helpers import reorder_levels
from workbench.schedule import Schedule

_ALONG_INPUT, _ALONG_OUTPUT = 32, 8  # the sides of a tile
_BYTES_THAT_FIT_CACHE = 2**15


def transpose_in_tiles(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        if block.reducer or not is_untouched(site):
            continue
        transpose = transpose_in(block)
        if transpose and transpose.read.buffer.nbytes > _BYTES_THAT_FIT_CACHE:
            source = transpose.read.buffer.name
            yield Proposal(
                f"Transpose {source} into {block.name} in tiles",
                f"Elements that are neighbours in {block.buffer.name} are not in {source}, so each read "
                "fetches a cache line of its own. A small tile uses up its lines while they are in cache.",
                partial(_tile, name=block.name, transpose=transpose),
            )


def _tile(sch: Schedule, name: str, transpose: Transpose) -> None:
    others, i, j = transpose.loops(sch.step.block_named(name))
    i0, i1 = sch.split(i, factors=[None, _ALONG_INPUT])
    j0, j1 = sch.split(j, factors=[None, _ALONG_OUTPUT])
    reorder_levels(sch, others, [i0, j0], [i1, j1])
