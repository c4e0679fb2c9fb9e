"""Where no copy turned out to be asynchronous, a pipeline's stages still overlap, but there is nothing to wait for."""

from __future__ import annotations

from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import no_staged_loops, no_vector_loops, waits_match_copies
from workbench.lower.state import State
from workbench.lower.statements import Body, Commit, Copy, Statement, Wait, rebuild_root, stores


@launch_pass(requires=[no_staged_loops, no_vector_loops], provides=[waits_match_copies])
def drop_idle_waits(function: Function, state: State) -> Function:
    """Drops the commits and waits of a launch that has no asynchronous copy."""
    if any(isinstance(store, Copy) and store.asynchronous for store in stores(function.root)):
        return function

    def rule(statement: Statement) -> Statement | Body:
        return () if isinstance(statement, Commit | Wait) else statement

    return function.with_root(rebuild_root(function.root, rule))
