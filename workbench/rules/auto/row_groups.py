"""Finding stages that work on each row by itself, such as those of a softmax or a layer norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import prod

from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, loads, simplify_expr, vars_in
from workbench.ir.index import ZERO
from workbench.ir.program import Block, Program, Site
from workbench.rules.auto.reading import is_untouched, names, product_of
from workbench.rules.common.schedule_helpers import fused
from workbench.schedule import Schedule

_WINDOW = 16


@dataclass(frozen=True, slots=True)
class RowGroup:
    """Blocks in program order, whose first `rank` axes pick a row. Only the last is read from outside."""

    blocks: tuple[Block, ...]
    rank: int

    @property
    def rows(self) -> int:
        return prod(axis.extent for axis in self.blocks[-1].spatial_axes[: self.rank])

    def width(self, block: Block) -> int:
        """The work that `block` does in one row."""
        return prod(axis.extent for axis in block.axes[self.rank :])

    @property
    def widest(self) -> int:
        return max(map(self.width, self.blocks))


def _reads_own_row(block: Block, buffer: Buffer, rank: int) -> bool:
    row = tuple(axis.index if axis.extent > 1 else ZERO for axis in block.spatial_axes[:rank])
    reads = (load for load, _ in loads(simplify_expr(block.value)) if load.buffer is buffer)
    return len(row) == rank and all(load.indices[:rank] == row for load in reads)


def reduces_along_memory(block: Block) -> bool:
    """Whether consecutive terms are neighbours in each tensor that gives different elements different terms."""
    reads = [load for load, _ in loads(simplify_expr(block.value))]
    streamed = [x for x in reads if vars_in(x) & set(block.reduce_axes) and vars_in(x) & set(block.spatial_axes)]
    streamed = streamed or sorted(reads, key=lambda load: load.buffer.size)[-1:]
    return bool(streamed) and all(_runs_along_terms(block, load) for load in streamed)


def _runs_along_terms(block: Block, load: Load) -> bool:
    moving = [index for index in load.indices if index.terms]
    strides = [
        (abs(stride), atom.vars <= set(block.reduce_axes)) for index in moving[-1:] for atom, stride in index.terms
    ]
    # In a sliding window the next element is as near as the next term.
    return any(reduces for _, reduces in strides) and all(reduces or stride >= _WINDOW for stride, reduces in strides)


def in_two_passes(sch: Schedule, name: str, part: int) -> None:
    """Give each `part` terms of an untouched reduction a partial result, stored in the order that they are read."""
    site = sch.step.block_named(name)
    rank = len(site.block.spatial_axes)
    parts, _ = sch.split(fused(sch, names(site.loops[rank:])), factors=[None, part])
    if reduces_along_memory(site.block):
        sch.rfactor(parts, factor_axis=-1)
    else:
        sch.reorder(parts, *names(site.loops[:rank]))
        sch.rfactor(parts, factor_axis=0)


def _can_join(site: Site, rank: int) -> bool:
    block = site.block
    fits = not block.reducer or (len(block.spatial_axes) == rank and reduces_along_memory(block))
    return is_untouched(site) and block.buffer.scope == "global" and fits and product_of(block) is None


def _group_ending_in(program: Program, last: Site, rank: int) -> RowGroup:
    members, shape = [last.block], last.block.buffer.shape[:rank]
    for site in reversed(program.sites[: program.sites.index(last)]):
        buffer = site.block.buffer
        readers = [reader.block for reader in program.readers(buffer)]
        inside = readers and all(reader in members and _reads_own_row(reader, buffer, rank) for reader in readers)
        if inside and buffer not in program.outputs and buffer.shape[:rank] == shape and _can_join(site, rank):
            members.insert(0, site.block)
    return RowGroup(tuple(members), rank)


def row_groups(program: Program, suits: Callable[[RowGroup], bool] = lambda _: True) -> Iterator[RowGroup]:
    """The largest suitable groups that hold a reduction."""
    ranks = {len(site.block.spatial_axes) for site in program.sites if site.block.reducer and is_untouched(site)}
    grouped: set[Block] = set()
    for last in reversed(program.sites):
        for rank in sorted(ranks, reverse=True):
            if last.block not in grouped and rank <= len(last.block.spatial_axes) and _can_join(last, rank):
                group = _group_ending_in(program, last, rank)
                if any(block.reducer for block in group.blocks) and suits(group):
                    grouped.update(group.blocks)
                    yield group
