"""Finding a place for on-chip buffers that have been made but not yet put inside their users' loops."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from operator import methodcaller

from workbench.analysis.roles import ON_CHIP_SHARED
from workbench.ir.program import Program, common_loops
from workbench.rules.auto.gpu.staging import fetch_at_rounds, write_back_at
from workbench.rules.auto.proposal import Proposal, Steps
from workbench.rules.auto.reading import first_reduction, is_bound, is_unscheduled
from workbench.targets import Target


def _reason(name: str, scope: str) -> str:
    return (
        f"{name} is in {scope} memory, which does not outlive a launch, yet it is written in one and read in another."
    )


def place_caches(program: Program, target: Target) -> Iterator[Proposal]:
    for buffer in (b for b in reversed(program.buffers) if b.scope != "global"):
        writer, reader = program.writers(buffer)[-1], program.readers(buffer)[0]
        if common_loops(writer.loops, reader.loops):
            continue
        title, reason = "Move {} into the loops of {}", _reason(buffer.name, buffer.scope)
        steps: Steps
        if is_unscheduled(writer) and is_bound(reader):
            if buffer.scope in ON_CHIP_SHARED and first_reduction(reader):
                steps = partial(fetch_at_rounds, fetches=[writer.block.name], reader=reader.block.name, gpu=target.gpu)
            else:
                steps = methodcaller("compute_at", writer.block.name, reader.loops[-1].name)
            yield Proposal(title.format(writer.block.name, reader.block.name), reason, steps)
        elif is_unscheduled(reader) and is_bound(writer):
            at = writer.loops[(first_reduction(writer) or len(writer.loops)) - 1].name
            steps = partial(write_back_at, write_back=reader.block.name, at=at)
            yield Proposal(title.format(reader.block.name, writer.block.name), reason, steps)


def keep_in_global(program: Program, target: Target) -> Iterator[Proposal]:
    """The last resort, for a buffer that could not be placed."""
    for buffer in (buffer for buffer in program.buffers if buffer.scope != "global"):
        if not common_loops(*(site.loops for site in program.users(buffer))):
            name = program.writers(buffer)[0].block.name
            yield Proposal(
                f"Keep {buffer.name} in global memory",
                _reason(buffer.name, buffer.scope),
                methodcaller("set_scope", name, 0, "global"),
            )
