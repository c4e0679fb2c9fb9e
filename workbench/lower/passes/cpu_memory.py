"""Maps a GPU's memory scopes to a processor's."""

from __future__ import annotations

from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import memory_chosen, no_bound_loops
from workbench.lower.state import State
from workbench.lower.statements import allocated_in, rescope


@launch_pass(requires=[no_bound_loops], provides=[memory_chosen])
def choose_cpu_memory(function: Function, state: State) -> Function:
    """Makes each buffer that a loop allocates local, except that a Hexagon keeps shared ones in its VTCM."""
    has_vtcm = state.target.kind == "hexagon"
    scopes = {}
    for buffer in allocated_in(function.root):
        scopes[buffer] = "vtcm" if has_vtcm and buffer.scope == "shared" else "local"
    return function.with_root(rescope(function.root, scopes))
