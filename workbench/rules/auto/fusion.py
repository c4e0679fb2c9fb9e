"""Merging elementwise stages into their neighbours, so that they never touch memory."""

from __future__ import annotations

from collections.abc import Iterator
from operator import methodcaller

from workbench.ir.expr import loads, walk
from workbench.ir.program import Block, Program, Site
from workbench.report.display import format_bytes
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import (
    is_constant,
    is_unscheduled,
    only_moves,
    product_of,
    remembered,
    times_read,
)
from workbench.rules.common.queries import calls
from workbench.targets import Target

_COSTLY = ("exp", "log", "sqrt", "tanh")
_MOST_RECOMPUTED_NODES = 64
_MOST_NODES = 120


def _free_stages(program: Program) -> Iterator[Site]:
    """Elementwise blocks that still have a nest of their own, the last first."""
    for site in reversed(program.sites):
        if not site.block.reducer and is_unscheduled(site) and len(program.writers(site.block.buffer)) == 1:
            yield site


@remembered
def _nodes(block: Block) -> int:
    return sum(1 for _ in walk(block.value))


def _worth_recomputing(program: Program, block: Block) -> bool:
    readers = [site.block for site in program.readers(block.buffer)]
    if any(_nodes(block) + _nodes(reader) > _MOST_NODES for reader in readers):
        return False
    repeats = sum(max(times_read(reader, block.buffer), 1) for reader in readers)
    return (
        repeats == 1
        or only_moves(block)
        or not block.inputs
        or (not calls(block, _COSTLY) and repeats * _nodes(block) <= _MOST_RECOMPUTED_NODES)
    )


def _inline(program: Program, block: Block) -> Proposal:
    readers = " and ".join(site.block.name for site in program.readers(block.buffer))
    return Proposal(
        f"Inline {block.name} into {readers}",
        f"{block.name} is a pass of its own that writes {format_bytes(block.buffer.nbytes)} only for {readers} to "
        "read back.",
        methodcaller("compute_inline", block.name),
    )


def inline_elementwise(program: Program, target: Target) -> Iterator[Proposal]:
    """An operand of a matrix product is left alone: it belongs in the copy of that operand's tile."""
    for site in _free_stages(program):
        block, readers = site.block, program.readers(site.block.buffer)
        free = all(is_unscheduled(reader) and product_of(reader.block) is None for reader in readers)
        # On a CPU a padding's test would stay in the inner loop of a reduction, and keep it from vectorizing.
        slows = (
            target.kind != "cuda"
            and any(reader.block.reducer for reader in readers)
            and any(ways for _, ways in loads(block.value))
        )
        plain = block.buffer not in program.outputs and block.buffer.scope == "global" and not block.buffer.layout
        if plain and free and not slows and _worth_recomputing(program, block):
            yield _inline(program, block)


def _transposes(block: Block) -> bool:
    """Whether elements that are neighbours in its output are not in its input."""
    along = {var for index in block.target.indices[-1:] for var in index.vars}
    return any(along.isdisjoint(load.indices[-1].vars) for load, _ in loads(block.value) if load.indices)


def inline_into_copies(program: Program, target: Target) -> Iterator[Proposal]:
    """Gathers and paddings go into the copy that fetches or packs their tiles."""
    for site in _free_stages(program):
        block, readers = site.block, program.readers(site.block.buffer)
        copies = all(only_moves(reader.block) and program.owner_path(reader.block.buffer) for reader in readers)
        if _transposes(block) and is_constant(program, block.buffer):
            continue  # done once, it spares every call a scattered fetch
        if copies and block.buffer not in program.outputs and block.buffer.scope == "global" and only_moves(block):
            yield _inline(program, block)


def fuse_epilogue(program: Program, target: Target) -> Iterator[Proposal]:
    order = {site.block: place for place, site in enumerate(program.sites)}
    for site in (site for site in program.sites if not site.block.reducer and is_unscheduled(site)):
        block = site.block
        producers = [w for buffer in block.inputs for w in program.writers(buffer) if order[w.block] < order[block]]
        last = max(producers, key=lambda writer: order[writer.block], default=None)
        if last and not last.block.reducer and not is_unscheduled(last) and times_read(block, last.block.buffer) <= 1:
            yield Proposal(
                f"Fuse {block.name} into {last.block.name}",
                f"{last.block.name} writes {format_bytes(last.block.buffer.nbytes)} that {block.name} reads straight "
                "back; it can apply that stage while it still holds the values.",
                methodcaller("reverse_compute_inline", block.name),
            )
