"""Turns digits into variables, so that neither the prover nor isl meets a division."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import pairwise, product

from workbench.ir.index import Digit, Index, Var
from workbench.ir.simplify import Facts, quotient_interval


class Flattening:
    """Gives the digits of each `e` their own variables, tied to it by `e == sum(stride * variable)`.

        e // 32,  e // 4 % 8,  e % 4   ->   a,  b,  c      with  e - (32 * a + 4 * b + c) == 0,  b < 8,  c < 4

    `definitions` are the resulting linear forms, each equal to 0 wherever `facts` hold. Nothing is lost or added: a
    number has exactly one spelling in a mixed radix, so the variables can take only the values of the true digits.
    """

    def __init__(self, indices: Iterable[Index], facts: Facts) -> None:
        self._facts = facts
        self._digits: dict[Index, list[Digit]] = {}
        self._values: dict[Digit, Index] = {}
        self.definitions: list[Index] = []
        for index in indices:
            self._collect(index)
        for whole, digits in self._digits.items():
            for strides, members in _chains(digits):
                self._define(whole, strides, members)

    def _collect(self, index: Index) -> None:
        for atom, _ in index.terms:
            if isinstance(atom, Digit) and atom not in self._digits.get(atom.of, ()):
                self._collect(atom.of)  # inner digits are defined first
                self._digits.setdefault(atom.of, []).append(atom)

    def _define(self, whole: Index, strides: list[int], digits: list[Digit]) -> None:
        """Spell `whole` in the radix with these `strides`, and each of `digits` as a run of its places."""
        places = [Var("digit", above // stride).index for stride, above in pairwise(strides)]
        # The top place has no modulus. It takes every quotient that `whole` can have, negative ones too.
        low, high = quotient_interval(whole, strides[-1], self._facts)
        places.append(Var("digit", max(high - low + 1, 1)).index + low)
        self.definitions.append(self.linear(whole) - Index.combine(zip(places, strides, strict=True)))
        for digit in digits:
            end = digit.step * digit.count if digit.count else None
            run = []
            for place, stride in zip(places, strides, strict=True):
                if stride >= digit.step and (end is None or stride < end):
                    run.append((place, stride // digit.step))
            self._values[digit] = Index.combine(run)

    def linear(self, index: Index) -> Index:
        """One of the indices given at first, with variables in place of its digits."""
        parts = []
        for atom, coefficient in index.terms:
            value = self._values[atom] if isinstance(atom, Digit) else atom.index
            parts.append((value, coefficient))
        return Index.combine(parts, index.const)


def _chains(digits: list[Digit]) -> list[tuple[list[int], list[Digit]]]:
    """Groups of digits that belong to one mixed radix, with its strides, each of which divides the next.

    `e % 4` and `e % 6` fit no one radix, so each gets a definition of its own.
    """
    chains: list[tuple[set[int], list[Digit]]] = []
    for digit in digits:
        own = {digit.step, digit.step * (digit.count or 1)}
        for strides, members in chains:
            if all(max(a, b) % min(a, b) == 0 for a, b in product(own, strides)):
                strides |= own
                members.append(digit)
                break
        else:
            chains.append((own | {1}, [digit]))
    return [(sorted(strides), members) for strides, members in chains]
