"""Refuses a launch that would take too long to write out and compile."""

from __future__ import annotations

from math import prod

from workbench.errors import BuildError
from workbench.ir.limits import MAX_UNROLLED_STATEMENTS
from workbench.ir.nodes import loops_of
from workbench.lower.declare import checking_pass
from workbench.lower.function import Function
from workbench.lower.properties import interleaved, virtual_loops_marked
from workbench.lower.state import State
from workbench.lower.statements import placed_stores


@checking_pass(requires=[virtual_loops_marked])
def check_unrolling(state: State) -> None:
    """Refuses too many unrolled statements, before any is written out."""
    for function in state.functions:
        _require_few_statements(function)


@checking_pass(requires=[interleaved])
def recheck_unrolling(state: State) -> None:
    """Refuses the same again, now that interleaving has added its loops."""
    for function in state.functions:
        _require_few_statements(function)


def _require_few_statements(function: Function) -> None:
    unrolled = 0
    for _, path in placed_stores(function.root):
        unrolled += prod(loop.var.extent for loop in path if loop.kind == "unrolled")
    if unrolled > MAX_UNROLLED_STATEMENTS:
        raise BuildError(
            f"{function.name} would have {unrolled:,} statements after unrolling, past the limit of "
            f"{MAX_UNROLLED_STATEMENTS:,}.",
            advice="Split an unrolled loop, and unroll only its inner part.",
            cause="unrolling",
            amount=unrolled,
            loops=[loop.name for loop in loops_of((function.nest,)) if loop.kind == "unrolled"],
        )
