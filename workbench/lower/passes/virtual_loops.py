"""Decides which loops `interleave` will move inwards, before buffers are sized for that."""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.nodes import VIRTUAL_TAGS
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import no_bound_loops, virtual_loops_marked
from workbench.lower.state import State
from workbench.lower.statements import For, Statement, Store, rebuild_root

_LONGEST_MOVED = 64


@launch_pass(requires=[no_bound_loops], provides=[virtual_loops_marked])
def mark_virtual_loops(function: Function, state: State) -> Function:
    """Marks virtual threads for interleaving, and makes a long outer vectorized loop serial."""
    return function.with_root(rebuild_root(function.root, _marked))


def _marked(statement: Statement) -> Statement:
    if not isinstance(statement, For):
        return statement
    if statement.kind in VIRTUAL_TAGS:
        return replace(statement, kind="virtual")
    # Moving a long loop inwards would multiply the buffers inside it, and gain nothing.
    if statement.kind == "vectorized" and statement.var.extent > _LONGEST_MOVED:
        is_innermost = not statement.allocates and all(isinstance(inner, Store) for inner in statement.body)
        if not is_innermost:
            return replace(statement, kind="serial")
    return statement
