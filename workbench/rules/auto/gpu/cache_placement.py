"""Finding a place for on-chip buffers that have been made but not yet put inside their users' loops."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from operator import methodcaller

from workbench.analysis.roles import ON_CHIP_SHARED
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import common_loops
from workbench.ir.program import Program
from workbench.rules.auto.gpu.registers import write_back_at
from workbench.rules.auto.gpu.shared_memory import fetch_each_k_tile
from workbench.rules.auto.heuristic import Context, Proposal, Steps
from workbench.rules.common.queries import is_bound, is_unscheduled, outermost_reduction_depth


def _reason(buffer: Buffer) -> str:
    return (
        f"{buffer.name} is in {buffer.scope} memory, which does not outlive a launch, yet it is written in one and "
        "read in another."
    )


def place_caches(program: Program, context: Context) -> Iterator[Proposal]:
    for buffer in reversed(program.buffers):
        if buffer.scope in ("global", "constant"):
            continue
        writer = program.writers(buffer)[-1]
        reader = program.readers(buffer)[0]
        if common_loops(writer.loops, reader.loops):
            continue
        producer, consumer = writer.block.name, reader.block.name
        steps: Steps
        if is_unscheduled(writer) and is_bound(reader):
            if buffer.scope in ON_CHIP_SHARED and outermost_reduction_depth(reader):
                steps = partial(fetch_each_k_tile, fetches=[producer], reader=consumer, context=context)
            else:
                steps = methodcaller("compute_at", producer, reader.loops[-1].name)
            yield Proposal(f"Move {producer} into the loops of {consumer}", _reason(buffer), steps)
        elif is_unscheduled(reader) and is_bound(writer):
            depth = outermost_reduction_depth(writer) or len(writer.loops)
            steps = partial(write_back_at, write_back=consumer, at=writer.loops[depth - 1].name)
            yield Proposal(f"Move {consumer} into the loops of {producer}", _reason(buffer), steps)


def keep_in_global(program: Program, context: Context) -> Iterator[Proposal]:
    """The last resort, for a buffer that could not be placed."""
    for buffer in program.buffers:
        if buffer.scope in ("global", "constant"):
            continue
        if common_loops(*(site.loops for site in program.users(buffer))):
            continue
        writer = program.writers(buffer)[0].block.name
        yield Proposal(
            f"Keep {buffer.name} in global memory", _reason(buffer), methodcaller("set_scope", writer, 0, "global")
        )
