"""The input values at which a program's conditions change, found by working back from each comparison.

if 2 * A[i] + 1 > 901   ->   A: 450
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice
from math import copysign, log, nan, sqrt

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.expr import COMPARISONS, Binary, Cast, Const, Expr, Gather, Load, Select, Unary, loads
from workbench.ir.program import Program
from workbench.runtime.checking.queries import expressions_in, reduction_length

_CHOICES = (*COMPARISONS, "max", "min")
_INVERSES = {"-": np.negative, "exp": np.log, "log": np.exp, "sqrt": np.square, "tanh": np.arctanh}
_INVERSES |= {"sin": np.arcsin, "cos": np.arccos, "erf": np.arctanh}  # tanh is close enough to erf
_MOST_STEPS = 200  # for each comparison, since stages that read each other twice have exponentially many paths

Goal = tuple[Expr, float]
"""An expression, and the value that it should have."""


def choices(program: Program) -> list[Binary]:
    """The comparisons, maxima and minima that depend on data."""
    found = []
    for node in expressions_in(program):
        if isinstance(node, Binary) and node.operator in _CHOICES and any(loads(node)):
            found.append(node)
    return found


def thresholds(program: Program) -> dict[Buffer, list[float]]:
    """For each input, values that bring some choice to its tipping point, if the other inputs are alike, 0 or 1."""
    found: dict[Buffer, dict[float, None]] = {buffer: {} for buffer in program.inputs}
    for choice in dict.fromkeys(choices(program)):
        goals = _worked_back(program, _tipping_points(choice))
        for expr, value in islice(goals, _MOST_STEPS):
            if isinstance(expr, Load) and expr.buffer in found:
                found[expr.buffer][value] = None
    return {buffer: list(values) for buffer, values in found.items()}


def _tipping_points(choice: Binary) -> list[Goal]:
    if choice.left == choice.right:  # a test for NaN
        return [(choice.left, nan)]
    goals = []
    for side, other in ((choice.left, choice.right), (choice.right, choice.left)):
        if isinstance(other, Const):
            goals.append((side, float(other.value)))
        else:
            # The other side's own constants matter, as in `a > b + 1000`.
            goals.append((side, 0.0))
    return goals


def _worked_back(program: Program, goals: list[Goal]) -> Iterator[Goal]:
    """`goals`, and all that they ask of their operands, nearest first."""
    queue = list(goals)
    for goal in queue:
        yield goal
        with np.errstate(all="ignore"):
            queue += [further for further in _operand_goals(program, *goal) if further not in queue]


def _operand_goals(program: Program, expr: Expr, value: float) -> list[Goal]:
    """Values of the operands of `expr` that may give it `value`. A wrong guess costs only a less telling input."""
    match expr:
        case Load(buffer):
            goals = []
            for site in program.writers(buffer):
                block = site.block
                goals.append((block.value, value))
                if block.reducer == "sum":
                    goals.append((block.value, value / reduction_length(block)))
            return goals
        case Cast(operand) | Gather(_, _, operand):
            return [(operand, value)]
        case Select(_, then, otherwise):
            return [(then, value), (otherwise, value)]
        case Unary("abs", operand):
            return [(operand, value), (operand, -value)]
        case Unary("rsqrt", operand) if value > 0:
            return [(operand, 1 / value / value)]
        case Unary("sigmoid", operand) if 0 < value < 1:
            return [(operand, log(value / (1 - value)))]
        case Unary(operator, operand) if operator in _INVERSES:
            inverse = float(_INVERSES[operator](value))
            return [(operand, inverse)] if np.isfinite(inverse) else []
        case Unary(_, operand):
            return [(operand, value)]
        case Binary(operator, left, Const(constant)):
            return [(left, _left_operand(operator, float(constant), value))]
        case Binary("-", Const(constant), right):
            return [(right, constant - value)]
        case Binary("/", Const(constant), right):
            return [(right, constant / value)] if value else []
        case Binary(operator, Const(constant), right):
            return [(right, _left_operand(operator, float(constant), value))]
        case Binary("*", left, right):
            root = sqrt(abs(value))
            return [(left, root), (right, copysign(root, value)), (left, value), (right, value)]
        case Binary("+", left, right):
            return [(left, value), (right, value), (left, value / 2), (right, value / 2)]
        case Binary("-", left, right):
            return [(left, value), (right, -value)]
        case Binary(_, left, right):
            return [(left, value), (right, value)]
    return []


def _left_operand(operator: str, right: float, result: float) -> float:
    """The x for which `x operator right` is `result`."""
    match operator:
        case "+":
            return result - right
        case "-":
            return result + right
        case "*" if right:
            return result / right
        case "/" | "//":
            return result * right
        case ">>" if 0 <= right < 64:
            return result * 2**right
        case "**" if right and result > 0:
            return float(np.power(result, 1 / right))
    return result
