"""Float expressions as polynomials in exact arithmetic, for telling whether two of them are the same function."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from math import isfinite

from workbench.ir.dtypes import FLOATS
from workbench.ir.expr import Binary, Cast, Const, Expr, Unary

_MOST_TERMS = 64  # a product that would have more is not multiplied out

Monomial = frozenset[tuple[Expr, int]]
"""Atoms, each with a power that is not 0. An atom is any expression that is not taken apart."""


@dataclass(frozen=True, slots=True)
class Polynomial:
    """A sum of monomials, none with the coefficient 0."""

    terms: frozenset[tuple[Monomial, Fraction]]

    @staticmethod
    def of_terms(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
        merged: dict[Monomial, Fraction] = defaultdict(Fraction)
        for monomial, coefficient in terms:
            merged[monomial] += coefficient
        return Polynomial(frozenset(term for term in merged.items() if term[1]))

    @staticmethod
    def atom(expr: Expr, power: int = 1) -> Polynomial:
        return Polynomial.of_terms([(frozenset([(expr, power)]), Fraction(1))])

    @staticmethod
    def number(value: float | Fraction) -> Polynomial:
        return Polynomial.of_terms([(frozenset(), Fraction(value))])

    @property
    def atoms(self) -> set[Expr]:
        return {atom for monomial, _ in self.terms for atom, _ in monomial}

    @property
    def constant(self) -> Fraction | None:
        """Its value, if it has no atoms."""
        return None if self.atoms else sum((coefficient for _, coefficient in self.terms), Fraction(0))

    def coefficient(self, atom: Expr) -> Polynomial:
        """What multiplies the first power of `atom`."""
        linear = (atom, 1)
        return Polynomial.of_terms((monomial - {linear}, own) for monomial, own in self.terms if linear in monomial)

    def inverse(self) -> Polynomial | None:
        """One over it, if it has one term."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms
        return Polynomial.of_terms([(frozenset((atom, -power) for atom, power in monomial), 1 / coefficient)])

    def __add__(self, other: Polynomial) -> Polynomial:
        return Polynomial.of_terms([*self.terms, *other.terms])

    def __neg__(self) -> Polynomial:
        return self * Polynomial.number(-1)

    def __sub__(self, other: Polynomial) -> Polynomial:
        return self + -other

    def __mul__(self, other: Polynomial) -> Polynomial:
        pairs = product(self.terms, other.terms)
        return Polynomial.of_terms((_times(first, second), a * b) for (first, a), (second, b) in pairs)


def _times(first: Monomial, second: Monomial) -> Monomial:
    powers = dict(first)
    for atom, power in second:
        powers[atom] = powers.get(atom, 0) + power
    return frozenset(item for item in powers.items() if item[1])


def polynomial(expr: Expr, atoms: Container[Expr] = ()) -> Polynomial:
    """`expr` with no rounding, so that a cast between floats is nothing. The given `atoms` are not taken apart."""
    if expr in atoms or expr.dtype not in FLOATS:
        return Polynomial.atom(expr)
    match expr:
        case Const(value) if isfinite(value):
            return Polynomial.number(value)
        case Cast(value) if value.dtype in FLOATS:
            return polynomial(value, atoms)
        case Unary("-", value):
            return -polynomial(value, atoms)
        case Binary("+", left, right):
            return polynomial(left, atoms) + polynomial(right, atoms)
        case Binary("-", left, right):
            return polynomial(left, atoms) - polynomial(right, atoms)
        case Binary("*", left, right):
            first, second = polynomial(left, atoms), polynomial(right, atoms)
            if len(first.terms) * len(second.terms) <= _MOST_TERMS:
                return first * second
        case Binary("/", left, right):
            return polynomial(left, atoms) * (polynomial(right, atoms).inverse() or Polynomial.atom(right, -1))
    return Polynomial.atom(expr)


def without_casts(expr: Expr) -> Expr:
    """What is inside its outer casts between floats."""
    while isinstance(expr, Cast) and expr.dtype in FLOATS and expr.value.dtype in FLOATS:
        expr = expr.value
    return expr


def as_type(expr: Expr, dtype: str) -> Expr:
    return expr if expr.dtype == dtype else Cast(expr, dtype)


def is_zero(expr: Expr) -> bool:
    expr = without_casts(expr)
    return isinstance(expr, Const) and expr.value == 0
