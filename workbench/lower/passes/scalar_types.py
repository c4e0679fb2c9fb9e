"""Takes the vectors back where the processor has none of that type."""

from __future__ import annotations

from dataclasses import replace

from workbench.lower.declare import Problems, launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import interleaved
from workbench.lower.state import State
from workbench.lower.statements import For, Statement, loops, rebuild_root, touched_buffers


def _has_no_such_vectors(before: Function, after: Function, state: State) -> Problems:
    for loop in loops(after.root):
        if _lacks_vectors(loop, state):
            yield f"the loop {loop.var.name} is still vectorized"


@launch_pass(requires=[interleaved], ensures=[_has_no_such_vectors])
def keep_scalar_types(function: Function, state: State) -> Function:
    """Makes a vectorized loop serial if it touches a type that the processor has no vectors of."""
    if not state.target.cpu.scalar_types:
        return function

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For) and _lacks_vectors(statement, state):
            return replace(statement, kind="serial")
        return statement

    return function.with_root(rebuild_root(function.root, rule))


def _lacks_vectors(loop: For, state: State) -> bool:
    if loop.kind != "vectorized":
        return False
    return any(buffer.dtype in state.target.cpu.scalar_types for buffer in touched_buffers(loop))
