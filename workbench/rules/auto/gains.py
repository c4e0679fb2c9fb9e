"""What a step should gain, by quick estimates of the launches that it changes."""

from __future__ import annotations

from workbench.errors import BuildError, WorkbenchError
from workbench.ir.nodes import Node, blocks_of
from workbench.ir.program import Program
from workbench.rules.auto.feasibility import subprogram, with_all_bound, with_tied_nests
from workbench.rules.auto.heuristic import Context
from workbench.rules.common.queries import is_constant
from workbench.runtime.build import build
from workbench.schedule import Schedule

_MOST_NESTS = 64  # each takes 10 ms or more


class Gains:
    """Compares programs with `before`. The nests that they share with it are estimated only once."""

    def __init__(self, before: Program, context: Context) -> None:
        self._context = context
        self._us_of_nests: dict[frozenset[Node], float] = {}
        self._before_us = self._us(before) if len(before.body) <= _MOST_NESTS else None

    def of(self, after: Program) -> float | None:
        """The time before over the time after, or None unless both can be built once they are bound."""
        if not self._before_us:
            return None
        after_us = self._us(after)
        return self._before_us / after_us if after_us else None

    def _us(self, program: Program) -> float | None:
        us = 0.0
        counted: set[Node] = set()
        for nest in program.body:
            if nest in counted:
                continue
            nests = frozenset(with_tied_nests(program, [nest]))
            counted |= nests
            if nests not in self._us_of_nests:
                try:
                    self._us_of_nests[nests] = self._estimated(program, nests)
                except WorkbenchError:
                    return None
            us += self._us_of_nests[nests]
        return us

    def _estimated(self, program: Program, nests: frozenset[Node]) -> float:
        part = subprogram(program, nests)
        try:
            kernel = build(part, self._context.target)
        except BuildError:
            kernel = build(with_all_bound(Schedule(part), self._context), self._context.target)
        # Cut off from the constants that they come from, setup launches would pass for part of a call.
        if all(is_constant(program, block.buffer) for nest in nests for block in blocks_of(nest)):
            return 0
        return kernel.estimate(quick=True).us
