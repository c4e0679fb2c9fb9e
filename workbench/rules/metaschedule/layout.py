"""The postprocessor that packs constant inputs, such as weights, in the order in which they are read.

for j0, k, j1: W[j0 * 8 + j1, k]   ->   for j0, k, j1: W_global[j0, k, j1]
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

from workbench.analysis.accesses import reads_of
from workbench.frontend.expressions.values import Value
from workbench.ir.buffer import Buffer
from workbench.ir.index import Atom, Index, Var
from workbench.ir.nodes import Site
from workbench.rules.metaschedule.rule import Postprocessor
from workbench.schedule import Schedule

LAYOUT_PREPROCESSING = "meta_schedule.layout_rewrite_preproc"


@dataclass
class RewriteLayout(Postprocessor):
    """Packs each `constant` input that one block reads into a copy whose dimensions follow that block's loops."""

    def apply(self, sch: Schedule) -> None:
        for buffer in sch.program.inputs:
            users = sch.program.users(buffer)
            if buffer.constant and buffer.shape and len(users) == 1 and users[0].block.buffer is not buffer:
                _pack(sch, users[0], buffer)


@dataclass(frozen=True, slots=True)
class _Digit:
    """`index // step % count` of one dimension, which `atom` moves. The highest digit has no `count`."""

    dimension: int
    step: int
    count: int | None
    atom: Atom | None

    def of(self, indices: tuple[Value, ...]) -> Any:
        quotient = indices[self.dimension] // self.step
        return quotient % self.count if self.count else quotient

    def loop_order(self, reader: Site) -> tuple[int, int]:
        """Sorts by the innermost loop that moves the digit, and the digits of a fused loop from the highest."""
        if self.atom is None:
            return -1, 0
        innermost = max(reader.vars.index(var) for var in self.atom.vars)
        step = 1 if isinstance(self.atom, Var) else self.atom.step
        return innermost, -step


def _pack(sch: Schedule, reader: Site, buffer: Buffer) -> None:
    read = reads_of([reader], buffer)[0]
    digits = []
    for dimension, index in enumerate(read.simple_indices):
        digits += _digits(dimension, index)
    ordered = sorted(digits, key=lambda digit: digit.loop_order(reader))
    if ordered == digits:
        return

    def packed(*axes: Value) -> list[Any]:
        return [digit.of(axes) for digit in ordered]

    copy = sch.cache_read(reader.block.name, reader.block.inputs.index(buffer), "global")
    sch.annotate(copy, LAYOUT_PREPROCESSING, 1)
    sch.transform_layout(copy, ("write", 0), packed)


def _digits(dimension: int, index: Index) -> list[_Digit]:
    """An index as mixed-radix digits, highest first.

    One whose terms overlap or leave gaps, like a convolution's window, stays one digit.
    """
    terms = sorted(index.terms, key=lambda term: -abs(term[1]))
    if not terms:
        return [_Digit(dimension, 1, None, None)]
    digits = []
    for atom, step in terms:
        count = atom.extent if isinstance(atom, Var) else atom.count
        digits.append(_Digit(dimension, step, count, atom))
    if index.const or not _is_mixed_radix(digits):
        return [_Digit(dimension, 1, None, digits[-1].atom)]
    return [replace(digits[0], count=None), *digits[1:]]


def _is_mixed_radix(digits: list[_Digit]) -> bool:
    """The lowest digit steps by 1, and each other by the whole span of the one below it."""
    for high, low in pairwise(digits):
        if low.count is None or high.step != low.count * low.step:
            return False
    return digits[-1].step == 1
