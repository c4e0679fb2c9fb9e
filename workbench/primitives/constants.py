"""What may be kept in constant memory, which is filled before a launch and which no launch can write.

Every step is checked, so it does not matter whether `cache_read`, `cache_write` or `set_scope` chose the scope.
"""

from __future__ import annotations

from collections.abc import Iterable

from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import blocks_of
from workbench.ir.program import Program


def check_constant_buffers(program: Program) -> None:
    """Refuse a constant-scope buffer unless nests of its own fill it, once, from constant inputs alone."""
    for buffer in program.buffers:
        if buffer.scope == "constant":
            _require_same_on_every_call(program, buffer)
            _require_own_nests(program, buffer)


def _varying_source(program: Program, buffers: Iterable[Buffer]) -> Buffer | None:
    """An input that is not constant, and is one of `buffers` or goes into one of them."""
    pending = list(buffers)
    seen = set(pending)
    while pending:
        buffer = pending.pop()
        if buffer in program.inputs and not buffer.constant:
            return buffer
        for writer in program.writers(buffer):
            sources = [source for source in writer.block.inputs if source not in seen]
            pending += sources
            seen.update(sources)
    return None


def _require_same_on_every_call(program: Program, buffer: Buffer) -> None:
    source = _varying_source(program, [buffer])
    if source:
        raise ScheduleError(
            f"{buffer.name} cannot be in constant memory: it depends on {source.name}, which is not a constant input.",
            hint=f"If {source.name} is the same on every call, declare it with wb.placeholder(..., constant=True). "
            "Otherwise use the scope 'shared' or 'local'.",
        )


def _require_own_nests(program: Program, buffer: Buffer) -> None:
    lead = f"{buffer.name} is in constant memory, which is filled whole before the launches that read it, so it cannot"
    hint = f"Leave {buffer.name} at the root. For a tile of it, add a cache_read to 'local' or 'shared' and place that."
    allocation = program.allocation_path(buffer)
    if allocation:
        loop = allocation[-1].name
        raise ScheduleError(f"{lead} be computed in each iteration of {loop}.", hint=hint, where=[loop])
    for writer in program.writers(buffer):
        for block in blocks_of(writer.node_at(0)):
            if block.buffer is buffer:
                continue
            if buffer in block.inputs:
                raise ScheduleError(f"{lead} be written in the loop nest where {block.name} reads it.", hint=hint)
            if _varying_source(program, [block.buffer]):
                raise ScheduleError(f"{lead} share a loop nest with {block.name}, which runs on every call.", hint=hint)
