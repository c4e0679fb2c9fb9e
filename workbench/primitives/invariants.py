"""The check that follows every step: `legality.py`'s tests, with hints that have been tried on the program.

Trying a hint means taking its steps and testing them in turn. Those trials call `check_legal` with no hints, so the
tests know nothing of trials.
"""

from __future__ import annotations

from workbench.errors import ScheduleError
from workbench.ir.expr import vars_in
from workbench.ir.index import Position
from workbench.ir.program import Program
from workbench.primitives.legality import KindHints, check_legal
from workbench.primitives.loop_hints import other_axis_hint, race_hint

_HINTS = KindHints(race=race_hint, axis_taken=other_axis_hint)


def check_invariants(before: Program, after: Program) -> Program:
    """`after`, once the nests that differ from `before` are found legal. A refusal says what to try instead."""
    _check_gathers_are_whole(before, after)
    check_legal(before, after, _HINTS)
    return after


def _check_gathers_are_whole(before: Program, after: Program) -> None:
    """A step that took a read apart from its index would leave it with no meaning."""
    for site in after.sites:
        block = site.block
        old = before.site_of.get(block.key)
        is_new = old is None or old.block.value is not block.value
        if is_new and any(isinstance(var, Position) for var in vars_in(block.value)):
            raise ScheduleError(f"{block.name} would make a read without its index, which comes from data.")
