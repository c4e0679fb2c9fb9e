"""Finding stages that work on each row by itself, such as those of a softmax or a layer norm."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, loads, simplify_expr, vars_in
from workbench.ir.gathers import data_loads
from workbench.ir.index import ZERO
from workbench.ir.linking import linked_groups
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.primitives.moving import fills, is_overwritten
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.common.queries import is_untouched, iterations
from workbench.rules.common.schedule_helpers import Handle, fused, names
from workbench.schedule import Schedule

_LEAST_WINDOW_STRIDE = 16
_MOST_WIDENING = 4


@dataclass(frozen=True, slots=True)
class RowGroup:
    """Blocks in program order, whose first `rank` axes pick a row.

    Only the last and the `other_outputs` are needed outside.
    """

    blocks: tuple[Block, ...]
    rank: int
    other_outputs: tuple[Block, ...] = ()

    @property
    def last(self) -> Block:
        return self.blocks[-1]

    @property
    def inner_stages(self) -> list[Block]:
        """Those that only the group reads."""
        return [block for block in self.blocks[:-1] if block not in self.other_outputs]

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
    if block.buffer in block.inputs:  # a scan, whose elements are not independent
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


def _rows_touched(block: Block, rank: int) -> set[Buffer]:
    row_shape = block.buffer.shape[:rank]
    inputs = [buffer for buffer in block.inputs if buffer.shape[:rank] == row_shape]
    return {block.buffer, *(buffer for buffer in inputs if _reads_own_row(block, buffer, rank))}


def _group_with_outputs(program: Program, last: Site, rank: int) -> RowGroup | None:
    """The group that also has the stages which share its rows and are needed outside, if their nests can merge."""
    blocks = [site.block for site in program.sites]
    end = blocks.index(last.block)
    later = set(blocks[end + 1 :])
    members = [last.block]
    for site in reversed(program.sites[:end]):
        buffer = site.block.buffer
        if buffer.shape[:rank] != last.block.buffer.shape[:rank] or not _can_join(site, rank):
            continue
        readers = [reader.block for reader in program.readers(buffer) if reader.block not in later]
        if all(reader in members and _reads_own_row(reader, buffer, rank) for reader in readers):
            members.insert(0, site.block)
    linked = linked_groups(members, lambda block: _rows_touched(block, rank))
    beside_last = next(group for _, group in linked if last.block in group)
    members = [block for block in members if block in beside_last]

    def is_needed_outside(block: Block) -> bool:
        return block.buffer in program.outputs or any(site.block in later for site in program.readers(block.buffer))

    outputs = tuple(filter(is_needed_outside, members[:-1]))
    if not outputs or not set(members).issuperset(blocks[blocks.index(outputs[0]) : end]):
        return None
    touched = {buffer for block in members for buffer in (block.buffer, *block.inputs)}
    if not all(map(fills, members)) or any(is_overwritten(program, buffer) for buffer in touched):
        return None
    group = RowGroup(tuple(members), rank, outputs)
    # A stage with much longer rows than the reductions would lose the threads that a launch of its own has.
    reduced = max((group.width(block) for block in members if block.reducer), default=0)
    return group if group.widest <= _MOST_WIDENING * reduced else None


def row_groups(
    program: Program, suits: Callable[[RowGroup], bool] = lambda _: True, several_outputs: bool = False
) -> Iterator[RowGroup]:
    """The largest suitable groups that hold a reduction."""
    ranks = {len(site.block.spatial_axes) for site in program.sites if site.block.reducer and is_untouched(site)}
    grouped: set[Block] = set()
    for last in reversed(program.sites):
        for rank in sorted(ranks, reverse=True):
            if last.block in grouped or rank > len(last.block.spatial_axes) or not _can_join(last, rank):
                continue
            group = _group_with_outputs(program, last, rank) if several_outputs and rank else None
            if not group or not suits(group):
                group = _group_ending_in(program, last, rank)
            if any(block.reducer for block in group.blocks) and suits(group):
                grouped.update(group.blocks)
                yield group


def merge_rows(sch: Schedule, group: RowGroup) -> Handle:
    """One loop over the rows, around the group's outputs and all that stands between them."""
    first = group.blocks.index(group.other_outputs[0]) if group.other_outputs else -1
    row_loops = []
    for block in group.blocks[first:]:
        site = sch.step.block_named(block.name)
        row_loops.append(fused(sch, names(site.loops[: group.rank])))
    return sch.merge(*row_loops) if group.other_outputs else row_loops[0]
