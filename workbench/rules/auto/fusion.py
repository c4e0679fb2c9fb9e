"""Fusing elementwise stages into their neighbours, so that they never touch memory."""

from __future__ import annotations

from collections.abc import Iterator
from operator import methodcaller

from workbench.ir.expr import REAL_FUNCTIONS, loads, walk
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.report.display import format_bytes
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.auto.packed_operands import is_prepared_once, unpacks
from workbench.rules.common.queries import (
    calls,
    is_unscheduled,
    memoized_per_block,
    only_moves_data,
    reads,
    scatters,
    times_read,
)

_COSTLY_FUNCTIONS = (*REAL_FUNCTIONS, "**")
_MOST_RECOMPUTED_NODES = 64
_MOST_NODES = 120


def _inlinable_stages(program: Program) -> Iterator[Block]:
    """Elementwise blocks that still have a nest of their own and fill a global temporary, the last first."""
    for site in reversed(program.sites):
        buffer = site.block.buffer
        if site.block.reducer or buffer in program.outputs or buffer.scope != "global":
            continue
        if is_unscheduled(site) and len(program.writers(buffer)) == 1:
            yield site.block


@memoized_per_block
def _node_count(block: Block) -> int:
    return sum(1 for _ in walk(block.value))


def _worth_recomputing(block: Block, readers: list[Block]) -> bool:
    if any(_node_count(block) + _node_count(reader) > _MOST_NODES for reader in readers):
        return False
    repeats = sum(max(times_read(reader, block.buffer), 1) for reader in readers)
    if repeats == 1 or only_moves_data(block) or not block.inputs:
        return True
    return not calls(block, _COSTLY_FUNCTIONS) and repeats * _node_count(block) <= _MOST_RECOMPUTED_NODES


def _inlining(program: Program, block: Block) -> Proposal:
    readers = " and ".join(site.block.name for site in program.readers(block.buffer))
    return Proposal(
        f"Inline {block.name} into {readers}",
        f"{block.name} is a pass of its own that writes {format_bytes(block.buffer.nbytes)} only for {readers} to "
        "read back.",
        methodcaller("compute_inline", block.name),
    )


def inline_elementwise(program: Program, context: Context) -> Iterator[Proposal]:
    """An operand of a matmul is left alone: it belongs in the copy of that operand's tile."""
    for block in _inlinable_stages(program):
        sites = program.readers(block.buffer)
        if block.buffer.layout or any(not is_unscheduled(site) or as_matmul(site.block) for site in sites):
            continue
        readers = [site.block for site in sites]
        # On a CPU a padding's test would stay in the inner loop of a reduction, and keep it from vectorizing.
        if context.target.kind != "cuda" and any(reader.reducer for reader in readers) and _reads_conditionally(block):
            continue
        # It costs nothing as an epilogue, while in a padding it would keep that from being fused or skipped.
        if any(map(_pads, readers)) and not only_moves_data(block) and _follows_a_reduction(program, block):
            continue
        if _worth_recomputing(block, readers):
            yield _inlining(program, block)


def _pads(block: Block) -> bool:
    return only_moves_data(block) and _reads_conditionally(block)


def _follows_a_reduction(program: Program, block: Block) -> bool:
    """Whether only elementwise blocks of its own size stand between a reduction and it."""
    pending, seen = [block], {block}
    while pending:
        for buffer in pending.pop().inputs:
            writers = {site.block for site in program.writers(buffer) if buffer.size == block.buffer.size} - seen
            if any(writer.reducer for writer in writers):
                return True
            pending += writers
            seen |= writers
    return False


def _reads_conditionally(block: Block) -> bool:
    return any(branches for _, branches in loads(block.value))


def _transposes(block: Block) -> bool:
    """Whether elements that are neighbours in its output are not in its input."""
    indices = block.target.indices
    along_rows = indices[-1].vars if indices else frozenset()
    return any(along_rows.isdisjoint(load.indices[-1].vars) for load in reads(block) if load.indices)


def inline_into_copies(program: Program, context: Context) -> Iterator[Proposal]:
    """Gathers, paddings and the unpacking of quantised values go into the copy that fetches or packs their tiles."""
    for block in _inlinable_stages(program):
        if not only_moves_data(block) and not unpacks(block):
            continue
        if (_transposes(block) or scatters(block)) and is_prepared_once(program, block.buffer):
            continue  # done once, it spares every call a scattered fetch
        readers = [site.block for site in program.readers(block.buffer)]
        if all(only_moves_data(reader) and program.allocation_path(reader.buffer) for reader in readers):
            yield _inlining(program, block)


def _last_producer(program: Program, block: Block, order: dict[Block, int]) -> Site | None:
    earlier = []
    for buffer in block.inputs:
        earlier += [writer for writer in program.writers(buffer) if order[writer.block] < order[block]]
    return max(earlier, key=lambda writer: order[writer.block], default=None)


def fuse_epilogue(program: Program, context: Context) -> Iterator[Proposal]:
    """An elementwise stage joins the scheduled write-back that it follows."""
    order = {site.block: position for position, site in enumerate(program.sites)}
    for site in program.sites:
        block = site.block
        if block.reducer or not is_unscheduled(site):
            continue
        last = _last_producer(program, block, order)
        if not last or last.block.reducer or is_unscheduled(last):
            continue
        producer = last.block
        if times_read(block, producer.buffer) <= 1:
            yield Proposal(
                f"Fuse {block.name} into {producer.name}",
                f"{producer.name} writes {format_bytes(producer.buffer.nbytes)} that {block.name} reads straight "
                "back; it can apply that epilogue while it still holds the values.",
                methodcaller("reverse_compute_inline", block.name),
            )
