"""The values that a loop or an axis takes, as the user wrote it, where the compiler counts from 0."""

from collections.abc import Sequence
from math import gcd

from workbench.ir.index import Var


def values_of(var: Var) -> range:
    """The values that the user's own index takes, from the least."""
    ends = var.value(0), var.value(var.extent - 1)
    return range(min(ends), max(ends) + 1, abs(var.step))


def counter_at(var: Var, value: int) -> int:
    """The iteration, counted from 0, in which the user's own index has `value`."""
    return (value - var.start) // var.step


def joined(ranges: Sequence[range]) -> range:
    """The shortest range that holds all of them."""
    steps = [each.step for each in ranges]
    offsets = [each[0] - ranges[0][0] for each in ranges]
    first = min(each[0] for each in ranges)
    last = max(each[-1] for each in ranges)
    return range(first, last + 1, gcd(*steps, *offsets))
