"""Winograd in whole numbers: matrices without fractions, and the range of values that each stage then holds."""

from __future__ import annotations

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from math import gcd, lcm, prod
from typing import NamedTuple

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ops.winograd.matrices import Matrix, WinogradMatrices

BYTES = ("int8", "uint8")
_WIDEST = 32

# Each prefix keeps the matrices' entries and their divisor small.
_POINTS = ("0", "-1", "1", "2", "1/2", "-2", "-1/2", "3", "1/3", "-3", "-1/3", "3/2", "2/3")


def integer_points(count: int) -> Sequence[str]:
    return _POINTS[:count]


def _content(row: Sequence[Fraction]) -> Fraction:
    """The largest number that divides the row into whole numbers."""
    return Fraction(gcd(*(entry.numerator for entry in row)), lcm(*(entry.denominator for entry in row)))


def in_integers(exact: WinogradMatrices) -> WinogradMatrices:
    """The same algorithm with the least integers in B and G. Their factors go to A, and its fractions to `divisor`."""
    a_rows, b_columns, g_rows = [], [], []
    for a, b, g in zip(exact.A, exact.B.T, exact.G, strict=True):
        b_content, g_content = _content(b), _content(g)
        b_columns.append(tuple(entry / b_content for entry in b))
        g_rows.append(tuple(entry / g_content for entry in g))
        a_rows.append(tuple(entry * b_content * g_content / exact.divisor for entry in a))
    divisor = lcm(*(entry.denominator for row in a_rows for entry in row))
    whole = Matrix(tuple(entry * divisor for entry in row) for row in a_rows)
    return replace(exact, A=whole, B=Matrix(b_columns).T, G=Matrix(g_rows), divisor=divisor)


class Range(NamedTuple):
    """Bounds on a value, both included."""

    low: int
    high: int

    @property
    def bits(self) -> int:
        """Of a signed integer that holds both."""
        return max(self.high, -self.low - 1).bit_length() + 1

    def scaled(self, factor: int) -> Range:
        return Range(*sorted((self.low * factor, self.high * factor)))

    def times(self, other: Range) -> Range:
        return _hull([self.scaled(other.low), self.scaled(other.high)])


def _hull(ranges: Sequence[Range]) -> Range:
    return Range(min(each.low for each in ranges), max(each.high for each in ranges))


def _of_type(dtype: str) -> Range:
    limits = np.iinfo(dtype)
    return Range(int(limits.min), int(limits.max))


def _transformed(values: Range, along_h: Matrix, along_w: Matrix) -> list[Range]:
    """At each position of a transformed tile. Each matrix has a row for each position along its side."""
    ranges = []
    for upper in along_h:
        for lower in along_w:
            terms = [values.scaled(int(y) * int(x)) for y in upper for x in lower]
            ranges.append(Range(sum(term.low for term in terms), sum(term.high for term in terms)))
    return ranges


@dataclass(frozen=True, repr=False)
class BitWidths:
    """What the stages of an integer Winograd convolution hold, for the worst inputs. It displays as a table."""

    ranges: Mapping[str, tuple[int, int]]
    """The least and the greatest value of each stage, by name."""
    divisor: int
    """The inverse gives this multiple of the result."""
    most_terms: int
    """The most terms that bgemm may sum, which in a convolution are the input channels of a group."""

    @property
    def stages(self) -> dict[str, int]:
        """The bits that each stage needs, with the sign, by name."""
        return {name: Range(*values).bits for name, values in self.ranges.items()}

    @property
    def fits(self) -> bool:
        """Whether int32 holds every stage."""
        return max(self.stages.values()) <= _WIDEST

    @property
    def _caption(self) -> str:
        verdict = "Exact in int32" if self.fits else "Overflows int32"
        return f"{verdict}. bgemm may sum {self.most_terms:,} terms; the inverse is divided by {self.divisor:,}."

    def _cells(self) -> list[list[str]]:
        rows = [["stage", "bits", "least", "greatest"]]
        for name, bits in self.stages.items():
            low, high = self.ranges[name]
            rows.append([name, str(bits), f"{low:,}", f"{high:,}"])
        return rows

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
        return "\n".join([self._caption, *lines])

    def _repr_html_(self) -> str:
        lines = []
        for number, row in enumerate(self._cells()):
            tag = "td" if number else "th"
            lines.append("<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>")
        return f"<table><caption>{html.escape(self._caption)}</caption>{''.join(lines)}</table>"


def bit_widths(
    algorithms: Sequence[WinogradMatrices], dtypes: Sequence[str], terms: int, names: Sequence[str]
) -> BitWidths:
    """For data and weights of `dtypes`, where bgemm sums `terms`. `names` are the second transform's and the result's.

    Only finished values count: int32 wraps on every target, so a sum that passes its limits on the way ends right.
    """
    along_h, along_w = algorithms
    data, weight = map(_of_type, dtypes)
    data_pack = _transformed(data, along_h.B.T, along_w.B.T)
    kernel_pack = _transformed(weight, along_h.G, along_w.G)
    divisor = along_h.divisor * along_w.divisor

    # What each term of bgemm adds.
    product = _hull([left.times(right) for left, right in zip(data_pack, kernel_pack, strict=True)])
    result = data.times(weight).scaled(prod(each.kernel for each in algorithms))
    growing = _hull([product, result.scaled(divisor)])
    limits = _of_type("int32")
    most_terms = limits.high // growing.high
    if growing.low:
        most_terms = min(most_terms, limits.low // growing.low)

    pack_name, result_name = names
    ranges = {
        "data_pack": _hull(data_pack),
        pack_name: _hull(kernel_pack),
        "bgemm": product.scaled(terms),
        "inverse": result.scaled(terms * divisor),
        result_name: result.scaled(terms),
    }
    return BitWidths(ranges, divisor, most_terms)


def require_no_overflow(widths: BitWidths, terms: str) -> None:
    """`terms` says what bgemm sums over."""
    if widths.fits:
        return
    needs = ", ".join(f"{name} {bits}" for name, bits in widths.stages.items())
    fewer = f", or at most {widths.most_terms:,} {terms}" if widths.most_terms else ""
    raise WorkbenchError(
        f"This Winograd convolution could overflow int32. The bits that its stages need are: {needs}. Use a smaller "
        f"tile or a direct convolution{fewer}."
    )
