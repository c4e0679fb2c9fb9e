"""The ranges of plain loops and the tests of their ifs, as conditions on indices."""

from __future__ import annotations

from math import gcd

from workbench.analysis.solve import counterexample
from workbench.errors import WorkbenchError
from workbench.frontend.expressions.tensors import positive
from workbench.frontend.expressions.values import Value, arms
from workbench.integers import ceil_div
from workbench.ir.conditions import either, unequal
from workbench.ir.expr import Binary, Const, Expr, Select, Unary, implied_bounds, operands
from workbench.ir.index import Bound, Index, Var
from workbench.ir.simplify import NEVER, Facts, interval

_AFFINE = "made of loop counters and integers with +, -, min and max, and with *, // and % by a constant"


def bounds_of(condition: Expr, truth: bool = True) -> Facts:
    """A conjunction that holds where `condition` has the value `truth`, and if that `is_affine`, only there."""
    match condition:
        case Const(value):
            return () if bool(value) == truth else (NEVER,)
        case Bound() if truth:
            return (condition,)
        case Bound(index, int(low), int(high)) if high == low + 1:
            return (unequal(index - low),)
        case Bound():
            return either([(failure,) for failure in condition.negations()])
        case Unary("not", value):
            return bounds_of(value, not truth)
        case Binary("and" | "or" as operator, left, right):
            first, second = bounds_of(left, truth), bounds_of(right, truth)
            needs_both = (operator == "and") == truth  # a false `or` does too
            return first + second if needs_both else either([first, second])
        case Select(test, then, otherwise):
            first, second = bounds_of(then, truth), bounds_of(otherwise, truth)
            cases = [bounds_of(test) + first, bounds_of(test, False) + second]
            # Below a min, or above a max, is just both of two conditions. Both together always imply one of the
            # cases, so they are exact if each case implies both.
            convex = all(counterexample(first + second, case) is None for case in cases)
            return first + second if convex else either(cases)
    return ()


def is_affine(condition: Expr) -> bool:
    """Whether it is made of comparisons of indices alone."""
    match condition:
        case Unary("not") | Binary("and" | "or") | Select():
            return all(map(is_affine, operands(condition)))
    return isinstance(condition, Const | Bound)


def _ends(value: Value, facts: Facts) -> tuple[int, int]:
    """The least and the greatest that a loop's bound can be."""
    choice = arms(value)
    if choice and is_affine(choice[0].expr):
        test, then, otherwise = choice
        then_low, then_high = _ends(then, facts + implied_bounds(test.expr))
        other_low, other_high = _ends(otherwise, facts + implied_bounds(test.expr, False))
        return min(then_low, other_low), max(then_high, other_high)
    if not isinstance(value.expr, Index):
        raise WorkbenchError(f"A loop's bounds must be affine: {_AFFINE}. {value} is not.")
    return interval(value.expr, facts)


def counter_over(name: str, start: Value, stop: Value, step: int, facts: Facts) -> tuple[Var, Facts]:
    """A counter over all values that the range can hold where `facts` do, and the conditions for being in it.

    for j in range(i, 8, 2)   ->   for j in range(8): if j >= i and (j - i) % 2 == 0
    """
    least_start, most_start = _ends(start, facts)
    least_stop, most_stop = _ends(stop, facts)
    first, last = (least_start, most_stop) if step > 0 else (most_start, least_stop)
    stride = 1 if step > 0 else -1
    if isinstance(start.expr, Index):
        # Every value is the start's constant plus multiples of the step and of the start's coefficients.
        stride *= gcd(step, *(coefficient for _, coefficient in start.expr.terms))
        first += (start.expr.const - first) % stride
    iterations = max(ceil_div(last - first, stride), 1)
    var = Var(name, positive(iterations, f"The number of iterations of {name}"), (), first, stride)

    counter = Value(var.value(var.index), weak=True)
    tests = [counter >= start, counter < stop] if step > 0 else [counter <= start, counter > stop]
    on_a_step = (counter - start) % step == 0
    if stride != step:
        tests.append(on_a_step)
    return var, tuple(bound for test in tests for bound in bounds_of(test.expr))


def may_be_empty(start: Value, stop: Value, step: int, facts: Facts) -> bool:
    has_iterations = start < stop if step > 0 else start > stop
    return counterexample(bounds_of(has_iterations.expr), facts) is not None
