"""Finding stages that work on each row by itself, such as those of a softmax or a layer norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, loads, simplify_expr, vars_in
from workbench.ir.gathers import data_loads
from workbench.ir.index import ZERO
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.common.queries import is_untouched, iterations

_LEAST_WINDOW_STRIDE = 16


@dataclass(frozen=True, slots=True)
class RowGroup:
    """Blocks in program order, whose first `rank` axes pick a row. Only the last is read from outside."""

    blocks: tuple[Block, ...]
    rank: int

    @property
    def last(self) -> Block:
        return self.blocks[-1]

    @property
    def rows(self) -> int:
        return iterations(self.last.spatial_axes[: self.rank])

    def width(self, block: Block) -> int:
        """The work that `block` does in one row."""
        return iterations(block.axes[self.rank :])

    @property
    def widest(self) -> int:
        return max(self.width(block) for block in self.blocks)


def simplified_reads(block: Block, buffer: Buffer) -> list[Load]:
    """The block's reads of `buffer`, in which an axis of extent 1 is the index 0."""
    return [load for load, _ in loads(simplify_expr(block.value)) if load.buffer is buffer]


def _reads_own_row(block: Block, buffer: Buffer, rank: int) -> bool:
    row = tuple(axis.index if axis.extent > 1 else ZERO for axis in block.spatial_axes[:rank])
    return len(row) == rank and all(load.indices[:rank] == row for load in simplified_reads(block, buffer))


def reduces_along_memory(block: Block) -> bool:
    """Whether the reduction axis is the contiguous one, in each tensor of which each output reads a part of its own.

    If all outputs read the same elements, the largest tensor decides.
    """
    reads = data_loads(simplify_expr(block.value))
    streamed = []
    for load in reads:
        used = vars_in(load)
        if not used.isdisjoint(block.reduce_axes) and not used.isdisjoint(block.spatial_axes):
            streamed.append(load)
    if not streamed:
        streamed = sorted(reads, key=lambda load: load.buffer.size)[-1:]
    return bool(streamed) and all(_is_contiguous_in_reduction(block, load) for load in streamed)


def _is_contiguous_in_reduction(block: Block, load: Load) -> bool:
    varying = [index for index in load.indices if index.terms]
    if not varying:
        return False
    reduces = False
    for atom, stride in varying[-1].terms:
        if atom.vars.issubset(block.reduce_axes):
            reduces = True
        elif abs(stride) < _LEAST_WINDOW_STRIDE:
            return False  # a sliding window, in which the next output's values are as near as this one's
    return reduces


def _can_join(site: Site, rank: int) -> bool:
    block = site.block
    if not is_untouched(site) or block.buffer.scope != "global" or as_matmul(block):
        return False
    return not block.reducer or (len(block.spatial_axes) == rank and reduces_along_memory(block))


def _group_ending_in(program: Program, last: Site, rank: int) -> RowGroup:
    members = [last.block]
    row_shape = last.block.buffer.shape[:rank]
    for site in reversed(program.sites[: program.sites.index(last)]):
        buffer = site.block.buffer
        readers = [reader.block for reader in program.readers(buffer)]
        if not readers or buffer in program.outputs or buffer.shape[:rank] != row_shape:
            continue
        stays_inside = all(reader in members and _reads_own_row(reader, buffer, rank) for reader in readers)
        if stays_inside and _can_join(site, rank):
            members.insert(0, site.block)
    return RowGroup(tuple(members), rank)


def row_groups(program: Program, suits: Callable[[RowGroup], bool] = lambda _: True) -> Iterator[RowGroup]:
    """The largest suitable groups that hold a reduction."""
    ranks = {len(site.block.spatial_axes) for site in program.sites if site.block.reducer and is_untouched(site)}
    grouped: set[Block] = set()
    for last in reversed(program.sites):
        for rank in sorted(ranks, reverse=True):
            if last.block in grouped or rank > len(last.block.spatial_axes) or not _can_join(last, rank):
                continue
            group = _group_ending_in(program, last, rank)
            if any(block.reducer for block in group.blocks) and suits(group):
                grouped.update(group.blocks)
                yield group
