"""Solving an access for the axes that it is indexed by."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.analysis.digits import Flattening
from workbench.analysis.solve import counterexample
from workbench.ir.index import ZERO, Bound, Index, Var
from workbench.ir.simplify import Facts, divide, interval, modulo, multiple_within, simplify


def invert(indices: Sequence[Index], element: Sequence[Var], facts: Facts = ()) -> dict[Var, Index] | None:
    """The axes that `indices` depend on, in terms of the `element` that they give; None if no inverse is found.

    Transposes, mirrors, shifts, strides and reshapes all have one. At an element that `indices` never reach, the
    result is arbitrary. It need only be right where `facts` hold, which gives a tile with a tail one too.

    The solving is a heuristic, and need not be trusted: its answer is returned only once the round trip is proved.
    """
    indices = [simplify(index) for index in indices]
    flat = Flattening(indices, ())
    equations = [flat.linear(index) - var.index for index, var in zip(indices, element, strict=True)]
    equations = _with_guarded_sums(equations + flat.definitions, facts)
    known = {var: var.index for var in element}
    for equation in equations:
        known |= {var: ZERO for var in equation.vars if var.extent == 1}
    while any(_solve_digits(equation, known) for equation in equations):
        pass

    axes = frozenset().union(*(index.vars for index in indices))
    if not axes <= known.keys():
        return None
    inverse = {axis: simplify(known[axis]) for axis in sorted(axes, key=lambda axis: axis.order)}
    there = dict(zip(element, indices, strict=True))
    round_trips = (Bound.zero(simplify(value.substitute(there) - axis.index)) for axis, value in inverse.items())
    if counterexample(round_trips, facts) is not None:
        return None
    return inverse


def _with_guarded_sums(equations: list[Index], facts: Facts) -> list[Index]:
    """A guarded sum spans less than its terms do, so it becomes one digit, with an equation for its own."""
    for fact in sorted(facts, key=lambda fact: -fact.index.size):
        part = fact.index
        if len(part.terms) > 1 and not part.depth and any(multiple_within(own, part) for own in equations):
            low, high = interval(part, facts)
            change = Var("guarded", max(high - low + 1, 1)).index + low - part
            equations = [own + change * multiple_within(own, part) for own in equations]
            equations.append(change)
    return equations


def _solve_digits(equation: Index, known: dict[Var, Index]) -> bool:
    """If the unknowns of `equation == 0` are the digits of one number, add them to `known`.

    8 * a + b - e == 0,  b < 8   ->   a = e // 8,  b = e % 8
    """
    unknown = [(var, weight) for var, weight in equation.terms if isinstance(var, Var) and var not in known]
    unknown.sort(key=lambda term: abs(term[1]))
    reach = 0
    for var, coefficient in unknown:
        if abs(coefficient) <= reach:
            return False
        reach += abs(coefficient) * (var.extent - 1)
    number = (Index.sum(unknown) - equation).substitute(known)
    for var, coefficient in unknown:
        if coefficient < 0:  # such a digit counts down from its last value
            number -= coefficient * (var.extent - 1)
    number = simplify(number)
    for var, coefficient in reversed(unknown):
        digit = divide(number, abs(coefficient))
        known[var] = digit if coefficient > 0 else digit * -1 + (var.extent - 1)
        number = modulo(number, abs(coefficient))
    return bool(unknown)
