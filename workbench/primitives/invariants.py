"""The check that follows every step: `legality.py`'s tests, with hints that have been tried on the program.

Trying a hint means taking its steps and testing them in turn. Those trials call `check_legal` with no hints, so the
tests know nothing of trials.
"""

from __future__ import annotations

from workbench.ir.program import Program
from workbench.primitives.legality import KindHints, check_legal
from workbench.primitives.loop_hints import other_axis_hint, race_hint

_HINTS = KindHints(race=race_hint, axis_taken=other_axis_hint)


def check_invariants(before: Program, after: Program) -> Program:
    """`after`, once the nests that differ from `before` are found legal. A refusal says what to try instead."""
    check_legal(before, after, _HINTS)
    return after
