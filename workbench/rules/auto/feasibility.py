"""Whether a half-made schedule can still become a kernel within the target's limits."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import Node, blocks_of
from workbench.ir.program import Program
from workbench.rules.auto.gpu.binding import bind_unbound_loops
from workbench.rules.auto.heuristic import Context
from workbench.rules.metaschedule.rule import attempt
from workbench.runtime.limits import launch_needs
from workbench.schedule import Schedule


def with_all_bound(sch: Schedule, context: Context) -> Schedule:
    """A copy with whatever is not on the GPU yet bound, as far as that is legal."""
    bound = sch.copy()
    for proposal in bind_unbound_loops(sch.program, context):
        bound = attempt(bound, proposal.steps) or bound
    return bound


def can_be_finished(program: Program, context: Context) -> bool:
    """Whether it builds, once whatever is not on the GPU yet has been bound."""
    return _build_error(program, context) is None


def new_build_error(before: Program, after: Program, context: Context) -> WorkbenchError | None:
    """Why the nests that a step changed cannot be finished, if they could before. The others need no second look."""
    old, new = set(before.body), set(after.body)
    error = _build_error(subprogram(after, new - old), context)
    if error is not None and can_be_finished(subprogram(before, old - new), context):
        return error
    return None


def _build_error(program: Program, context: Context) -> WorkbenchError | None:
    if context.target.is_gpu:
        program = with_all_bound(Schedule(program), context).program
    try:
        launch_needs(program, context.target, quick=True)
    except WorkbenchError as error:
        return error
    return None


def with_tied_nests(program: Program, nests: Iterable[Node]) -> set[Node]:
    """Those nests, and the others that share their on-chip buffers or write the same buffers."""
    found = set()
    pending = list(nests)
    while pending:
        nest = pending.pop()
        if nest in found:
            continue
        found.add(nest)
        for block in blocks_of(nest):
            tied = list(program.writers(block.buffer))
            for buffer in (block.buffer, *block.inputs):
                if buffer.scope != "global":
                    tied += program.users(buffer)
            pending += [site.node_at(0) for site in tied]
    return found


def subprogram(program: Program, nests: Iterable[Node]) -> Program:
    """Those nests and the ones tied to them, as a program that lowers by itself as it would within the whole."""
    inside = with_tied_nests(program, nests)
    body = tuple(nest for nest in program.body if nest in inside)
    blocks = [block for nest in body for block in blocks_of(nest)]
    written = dict.fromkeys(block.buffer for block in blocks)
    used = dict.fromkeys(buffer for block in blocks for buffer in (*block.inputs, block.buffer))

    def is_read_outside(buffer: Buffer) -> bool:
        return any(site.node_at(0) not in inside for site in program.readers(buffer))

    inputs = tuple(buffer for buffer in used if buffer not in written or buffer in program.inputs)
    outputs = tuple(buffer for buffer in written if buffer in program.outputs or is_read_outside(buffer))
    return replace(program, inputs=inputs, outputs=outputs, body=body)
