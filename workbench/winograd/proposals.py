"""Point sets and scalings that are worth assessing, picked by formulas that cost far less than a simulation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from math import gcd, lcm, log2

import numpy as np

from workbench.ops.winograd.matrices import WinogradMatrices
from workbench.winograd.transforms import Array

Points = tuple[Fraction, ...]
AxisScales = tuple[tuple[Fraction, ...], tuple[Fraction, ...]]
Score = Callable[[Array], Array]
"""Takes point sets as rows of floats, and gives a number for each. Lower is better."""

_BEAM = 12


def _fractions(numerators: Sequence[int], denominators: Sequence[int]) -> Points:
    """Those from 1/8 to 8, the simplest first."""
    values = {Fraction(top, bottom) for top, bottom in product(numerators, denominators)}
    inside = [value for value in values if Fraction(1, 8) <= value <= 8]
    return tuple(sorted(inside, key=lambda value: (value.numerator * value.denominator, value)))


# Simple points give cheap transforms, and those with a power of two below give exact tables. Each kind is searched
# by itself, or the most accurate kind would crowd out the others.
POOLS = (
    _fractions((1, 2, 4, 8), (1, 2, 4, 8)),
    _fractions(range(1, 5), range(1, 5)),
    _fractions(range(1, 16), (1, 2, 4, 8)),
    _fractions(range(1, 9), range(1, 9)),
)


@dataclass(frozen=True, slots=True)
class Amplification:
    """Scores point sets by how much F(tile, kernel) magnifies rounding errors, whatever its scales.

    Position i of a transformed tile is rounded in proportion to its size, |Bᵢ d| |Gᵢ g|, and the inverse multiplies
    that error by |Aᵢ|. The errors are independent, so their squares add up. `inputs` and `taps` are the means of
    d dᵀ and g gᵀ.
    """

    inputs: Array
    taps: Array

    def __call__(self, points: Array) -> Array:
        count = points.shape[1]
        kernel = len(self.taps)
        b, product_of_all = _numerators(points)
        powers = np.vander(points.ravel(), count + 1, increasing=True).reshape(b.shape)
        g = powers[..., :kernel] / (b * powers).sum(-1, keepdims=True)
        a = powers[..., : count + 2 - kernel]
        finite = (a * a).sum(-1) * _mean_square(b, self.inputs) * _mean_square(g, self.taps)
        at_infinity = _mean_square(product_of_all, self.inputs) * self.taps[-1, -1]
        return np.asarray(finite.sum(-1) + at_infinity)


@dataclass(frozen=True, slots=True)
class Growth:
    """Scores point sets by how far F(tile, kernel) with integer matrices magnifies a product of two inputs.

    With the points as p / q, and infinity as 1 / 0, the inverse gives its result times the least common multiple,
    over i, of the products of pᵢqⱼ - pⱼqᵢ. The matmul's factors grow by the sums of the sizes in a row of Bᵀ and of G.
    """

    kernel: int

    def __call__(self, points: Array) -> Array:
        values, places = np.unique(points, return_inverse=True)
        ratios = np.array([Fraction(value).limit_denominator(100).as_integer_ratio() for value in values])
        finite = ratios[places.reshape(points.shape)]
        p, q = np.moveaxis(np.hstack([finite, np.broadcast_to([1, 0], (len(points), 1, 2))]), -1, 0)

        differences = abs(p[:, :, None] * q[:, None, :] - q[:, :, None] * p[:, None, :])
        divisor = np.ones(len(points))
        for prime, exponents in _prime_exponents(int(differences.max())).items():
            divisor *= float(prime) ** exponents[differences].sum(-1).max(-1)

        b, product_of_all = _numerators(points)
        b_sizes = np.hstack([abs(b).sum(-1) / q[:, :-1], abs(product_of_all).sum(-1, keepdims=True)])
        b_sizes *= q[:, :-1].prod(-1, keepdims=True)
        g_sizes = sum(abs(p) ** power * q ** (self.kernel - 1 - power) for power in range(self.kernel))
        matmul = (b_sizes * g_sizes).max(-1)
        inverse = divisor * self.kernel
        return np.asarray(np.maximum(matmul, inverse) + 1e-3 * np.minimum(matmul, inverse))  # the lesser breaks ties


def _prime_exponents(largest: int) -> dict[int, Array]:
    """For each prime, how often it divides each number up to `largest`."""
    found: dict[int, Array] = {}
    for number in range(2, largest + 1):
        if all(number % prime for prime in found):
            found[number] = np.zeros(largest + 1, "int8")
            power = number
            while power <= largest:
                found[number][power::power] += 1
                power *= number
    return found


def _numerators(points: Array) -> tuple[Array, Array]:
    """The rows of Bᵀ: the products of t - x without each point in turn, and with all. The lowest power comes first."""
    sets, count = points.shape
    product_of_all = np.zeros((sets, count + 1))
    product_of_all[:, 0] = 1
    for x in points.T:
        product_of_all = np.roll(product_of_all, 1, axis=1) - x[:, None] * product_of_all
    without = np.zeros((sets, count, count + 1))
    for power in reversed(range(count)):  # synthetic division
        without[..., power] = product_of_all[:, None, power + 1] + points * without[..., power + 1]
    return without, product_of_all


def _mean_square(rows: Array, moments: Array) -> Array:
    flat = rows.reshape(-1, len(moments))
    return np.asarray(np.einsum("ij,ij->i", flat @ moments, flat)).reshape(rows.shape[:-1])


def pair_counts(count: int) -> tuple[int, ...]:
    """How many of `count` points to take in pairs ±x, whose transforms share sums. The list has a fixed length."""
    beside_zero = max(count - 1, 0) // 2
    return count // 2, beside_zero, max(beside_zero - 1, 0), 0


def best_sets(count: int, pairs: int, pool: Points, score: Score) -> list[Points]:
    """Sets of `count` points with sizes from `pool`, `pairs` of them as ±x, by a beam search. The best comes first."""
    if not count:
        return [()]
    choices = [Fraction(0), *(signed for size in pool for signed in (size, -size))]
    values = np.array(choices, dtype=float)
    singles = count - 2 * pairs

    # A state holds places in `choices`: first the positive point of each pair, then the single points.
    def spelled_out(states: Array) -> Array:
        return np.sort(np.hstack([states, states[:, :pairs] + 1]), axis=1)

    first_singles = [0, *range(2 * pairs + 1, count)][:singles]
    states = np.array([[*range(1, 2 * pairs, 2), *first_singles]])
    while True:
        neighbours = []
        for slot in range(pairs + singles):
            options = np.arange(1, len(choices), 2) if slot < pairs else np.arange(len(choices))
            changed = np.repeat(states, len(options), axis=0)
            changed[:, slot] = np.tile(options, len(states))
            neighbours.append(changed)
        tried = np.vstack(neighbours)
        tried = tried[np.diff(spelled_out(tried), axis=1).all(axis=1)]
        places = spelled_out(tried).astype("uint8")
        _, distinct = np.unique(places.view(f"V{count}"), return_index=True)
        # Rounded, so that ties between mirror images fall the same way on every machine.
        scores = np.round(np.log(score(values[places[distinct]])), 9)
        better = tried[distinct[np.argsort(scores, kind="stable")[:_BEAM]]]
        if np.array_equal(spelled_out(better), spelled_out(states)):
            return [in_order([choices[place] for place in row]) for row in spelled_out(states)]
        states = better


def in_order(points: Sequence[Fraction]) -> Points:
    return tuple(sorted(points, key=lambda point: (abs(point), point < 0)))


def _whole(row: Sequence[Fraction]) -> Fraction:
    """The scale that makes a row's entries exact in binary with the fewest digits, and its largest about 1."""
    scale = Fraction(lcm(*(entry.denominator for entry in row)), gcd(*(entry.numerator for entry in row)))
    return scale / Fraction(2) ** round(log2(scale * max(map(abs, row))))


def _most_ones(row: Sequence[Fraction]) -> Fraction:
    """The scale that turns the most entries into ±1, which need no multiplication."""
    counts = Counter(abs(entry) for entry in row if entry)
    return 1 / max(counts, key=lambda size: (counts[size], size == 1, size))


def _unchanged(row: Sequence[Fraction]) -> Fraction:
    return Fraction(1)


def scalings(plain: WinogradMatrices, data_gain: Fraction, weight_gain: Fraction) -> Iterator[AxisScales]:
    """Ways to scale `plain`. Two of its matrices can be made exact or cheap, and the third takes what is left over.

    With 16 bits the third had best be A, which is applied in float32. The last ways also multiply B and G by the
    gains, which bring the transformed tiles into the middle of the type's range.
    """

    def leaving_a(b_scales: Points, g_scales: Iterable[Fraction]) -> AxisScales:
        return b_scales, tuple(1 / (b * g) for b, g in zip(b_scales, g_scales, strict=True))

    for for_b in (_whole, _most_ones):
        b_scales = tuple(map(for_b, plain.B.T))
        for for_a in (_unchanged, _whole, _most_ones):
            yield b_scales, tuple(map(for_a, plain.A))
        for for_g in (_whole, _most_ones):
            yield leaving_a(b_scales, map(for_g, plain.G))
    for for_both in (_whole, _most_ones):
        b_scales = tuple(data_gain * for_both(row) for row in plain.B.T)
        yield leaving_a(b_scales, (weight_gain * for_both(row) for row in plain.G))
