"""The values that an input may have if the program indexes by it, found by working back from each gather.

table[2 * ids[i] + 1],  with 100 rows   ->   ids: 0 to 49
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice
from math import ceil, floor, inf, sqrt

import numpy as np

from workbench.arrays import Values
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Cast, Const, Expr, Gather, Load, Select, Unary, loads
from workbench.ir.gathers import clamped, gathers, has_checks, needs_check
from workbench.ir.index import Index
from workbench.ir.memo import memoized
from workbench.ir.nodes import map_blocks
from workbench.ir.program import Program
from workbench.ir.simplify import interval
from workbench.runtime.checking.queries import reduction_length

_MOST_STEPS = 200  # for each gather, since a variable of plain loops may be computed from itself
_SHARE_EXCLUDED = 0.25

Goal = tuple[Expr, float, float]
"""An expression, and the least and the greatest value that it should have."""


@dataclass(frozen=True, slots=True)
class Allowed:
    """From `low` to `high`. If the input `is_tested` on the way to each gather, it may have other values too."""

    low: float = -inf
    high: float = inf
    is_tested: bool = True


def clamping(program: Program) -> Program:
    """The program as a kernel runs it, with no error for a bad index. Working back cannot rule every one out."""
    if not any(has_checks(site.block.value) for site in program.sites):
        return program
    return replace(program, body=map_blocks(program.body, lambda block: replace(block, value=clamped(block.value))))


def with_valid_indices(program: Program, buffer: Buffer, values: Values, rng: np.random.Generator) -> Values:
    """`values` for the input `buffer`, with others drawn in place of those that would make a bad index."""
    allowed = _allowed(program).get(buffer)
    if allowed is None:
        return values
    low, high = allowed.low, allowed.high
    if buffer.dtype not in FLOATS:
        limits = np.iinfo(buffer.dtype)
        low, high = ceil(max(low, limits.min)), floor(min(high, limits.max))
    if not -inf < low <= high < inf:
        return values
    drawn: Values
    if buffer.dtype in FLOATS:
        drawn = rng.uniform(low, high, buffer.shape)
    else:
        drawn = rng.integers(int(low), int(high), buffer.shape, endpoint=True)
    drawn.flat[rng.integers(buffer.size, size=2)] = low, high
    wide = values.astype(np.float64)
    is_kept = (wide >= low) & (wide <= high) & (rng.random() < 0.5)  # small ones alone would miss most rows
    if allowed.is_tested:
        is_kept |= rng.random(buffer.shape) < _SHARE_EXCLUDED
    return np.where(is_kept, values, drawn.astype(values.dtype))


@memoized(16)
def _allowed(program: Program) -> dict[Buffer, Allowed]:
    found: dict[Buffer, Allowed] = {}
    for site in program.sites:
        for gather, branches in gathers(site.block.value):
            if not needs_check(gather):
                continue
            tested = {load.buffer for condition, _ in branches for load, _ in loads(condition)}
            goals = _worked_back(program, (gather.index, 0, gather.position.extent - 1))
            for expr, low, high in islice(goals, _MOST_STEPS):
                if isinstance(expr, Load) and expr.buffer in program.inputs:
                    old = found.get(expr.buffer, Allowed())
                    is_tested = old.is_tested and expr.buffer in tested
                    found[expr.buffer] = Allowed(max(old.low, low), min(old.high, high), is_tested)
    return found


def _worked_back(program: Program, first: Goal) -> Iterator[Goal]:
    queue = [first]
    for goal in queue:
        yield goal
        queue += [further for further in _operand_goals(program, *goal) if further not in queue]


def _known_ends(expr: Expr) -> tuple[float, float] | None:
    """Those of what reads no data."""
    match expr:
        case Const(value):
            return value, value
        case Index():
            return interval(expr)
        case Cast(value):
            return _known_ends(value)
    return None


def _operand_goals(program: Program, expr: Expr, low: float, high: float) -> list[Goal]:
    match expr:
        case Load(buffer):
            blocks = [site.block for site in program.writers(buffer)]
            shares = [reduction_length(block) if block.reducer == "sum" else 1 for block in blocks]
            return [(block.value, low / n, high / n) for block, n in zip(blocks, shares, strict=True)]
        case Unary("-", value):
            return [(value, -high, -low)]
        case Unary("abs", value):
            return [(value, -high if low <= 0 else low, high)]
        case Cast(value) | Gather(_, _, value) | Unary("floor" | "round", value):
            return [(value, low, high)]
        case Select(_, left, right) | Binary("max" | "min", left, right):
            return [(left, low, high), (right, low, high)]
        case Binary(operator, left, right):
            return _binary_goals(operator, left, right, low, high)
    return []


def _binary_goals(operator: str, left: Expr, right: Expr, low: float, high: float) -> list[Goal]:
    if operator in ("+", "*", "&") and _known_ends(left):
        left, right = right, left
    match operator, _known_ends(left), _known_ends(right):
        case "+", _, (least, most):
            return [(left, low - least, high - most)]
        case "-", _, (least, most):
            return [(left, low + most, high + least)]
        case "-", (least, most), _:
            return [(right, most - high, least - low)]
        case "*", _, (least, most) if least >= 0 and most > 0:
            return [(left, low / most, high / most)]
        case "<<", _, (_, most) if 0 <= most < 64:
            return [(left, low / 2**most, high / 2**most)]
        case "/" | "//", _, (least, _) if least > 0:
            return [(left, low * least, high * least)]
        case ">>", _, (least, _) if 0 <= least < 64:
            return [(left, low * 2**least, high * 2**least)]
        case "%" | "&", _, _:
            return [(left, low, high)]
        case "+" | "|" | "^", _, _:
            return [(left, low / 2, high / 2), (right, low / 2, high / 2)]
        case "-", _, _:
            middle = (high - low) // 2
            return [(left, low + middle, high), (right, 0, middle)]
        case "*", _, _ if high >= 0:
            return [(left, 0, sqrt(high)), (right, 0, sqrt(high))]
    return []
