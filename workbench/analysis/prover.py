"""The fast proof that two iterations which touch one element must be the same iteration.

Take two points that agree on some indices, and let `d(v)` be the difference between their values of a variable `v`.
Any linear form that has one value at both points gives an equation, `sum(coefficient * d(v)) == 0`, in which
`|d(v)| < v.extent`. `pinned` looks for a variable whose difference such an equation forces to 0, strikes it from all
the equations, and repeats:

    A[32 * i + 2 * j + k],  i < 4, j < 16, k < 2      d(i) = 0, as 32 > 2 * 15 + 1; then d(j) = 0; then d(k) = 0

It only ever proves equality. A variable that it leaves out may still be equal, and callers then ask isl.
"""

from __future__ import annotations

from math import gcd

from workbench.analysis.digits import Flattening
from workbench.ir.index import Index, Var
from workbench.ir.memo import memoized
from workbench.ir.simplify import Facts, interval, multiple_within

_Term = tuple[Var, int]
"""A variable, and the size of its coefficient. Signs do not matter: a difference may have either sign."""


@memoized(4096)
def _equal_forms(indices: tuple[Index, ...], facts: Facts) -> tuple[tuple[_Term, ...], ...]:
    """Linear forms that have one value at any two points that satisfy `facts` and agree on `indices`."""
    flat = Flattening([*indices, *(fact.index for fact in facts)], facts)
    # The indices agree by assumption, and each digit's definition is 0 at both points.
    forms = [flat.linear(index) for index in indices] + flat.definitions

    # A guarded sum spans less than its terms do, so it stands in for them as one variable:
    #     10 * t + 4 * a + b  where  4 * a + b < 10   ->   10 * t + g,  g < 10
    # Here g is the sum less its least value, so `change`, which is g less the sum, is a constant. Adding a multiple
    # of a constant keeps a form equal at the two points, and leaves the span of another guarded sum as it was.
    guarded = [(flat.linear(fact.index), interval(fact.index, facts)) for fact in facts]
    guarded.sort(key=lambda entry: -len(entry[0].terms))
    while guarded:
        part, (low, high) = guarded.pop()  # the shortest, which may be a part of the others
        change = Var("guarded", max(high - low + 1, 1)).index - part
        for form in tuple(forms):
            if factor := multiple_within(form, part):
                forms.append(form + change * factor)
        guarded = [(other + change * multiple_within(other, part), ends) for other, ends in guarded]
        forms.append(change)
    return tuple(map(_varying_terms, forms))


def _varying_terms(form: Index) -> tuple[_Term, ...]:
    """The terms that can differ between two points. A variable of extent 1 is always 0."""
    terms = []
    for var, coefficient in form.terms:
        if isinstance(var, Var) and var.extent > 1:
            terms.append((var, abs(coefficient)))
    return tuple(terms)


def _cannot_differ(var: Var, coefficient: int, unknown: list[_Term]) -> bool:
    """Whether `d(var)` must be 0 for the differences of the terms `unknown`, its own among them, to cancel."""
    reach = 0
    step = 0
    for other, weight in unknown:
        if other is not var:
            reach += weight * (other.extent - 1)
            step = gcd(step, weight)
    # By size: any difference moves the form by `coefficient` or more, and the others can take back only `reach`.
    if coefficient > reach:
        return True
    # By divisibility: the others move it by a multiple of `step`, so `step` divides `coefficient * d(var)`. Then
    # `d(var)` is a multiple of `period`, and the only multiple that is smaller than the extent is 0.
    period = step // gcd(step, coefficient)
    return period >= var.extent


def pinned(indices: tuple[Index, ...], facts: Facts, equal: frozenset[Var]) -> frozenset[Var]:
    """Variables shown to be equal at any two points that satisfy `facts` and agree on `indices` and on `equal`."""
    known = set(equal)
    forms = _equal_forms(indices, facts)
    progress = True
    while progress:
        progress = False
        for form in forms:
            unknown = [term for term in form if term[0] not in known]
            # The list may keep a variable that has just been pinned, which only makes the tests harder to pass.
            for var, coefficient in unknown:
                if _cannot_differ(var, coefficient, unknown):
                    known.add(var)
                    progress = True
    return frozenset(known)
