"""A search for the interpolation points and the scales that suit a type.

A formula proposes sets, a small sample screens them, and a larger one that had no part in the choice gives the errors.
"""

from __future__ import annotations

import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import cycle, islice, product
from math import isfinite, log2, prod
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.integers import ceil_div
from workbench.ops.convolution import Pair
from workbench.ops.winograd.algorithms import Algorithms, per_axis
from workbench.ops.winograd.integers import BYTES
from workbench.winograd.assessment import (
    FILTERS,
    TILES,
    Assessment,
    assessed_in_floats,
    assessed_in_integers,
    checked_dtype,
)
from workbench.winograd.candidates import Candidate, PointSearch, pareto_front
from workbench.winograd.naming import name_of
from workbench.winograd.proposals import (
    POOLS,
    Amplification,
    Growth,
    Points,
    Score,
    best_sets,
    in_order,
    pair_counts,
    scalings,
)
from workbench.winograd.samples import SAMPLES_GROW_FROM, Sample, Source, source, stride_of
from workbench.winograd.transforms import Array

BothPoints = tuple[Points, ...]

# Work is limited by counts and not by the clock, so that the result is the same on a busy machine.
_SCREENED_POSITIONS = 4000  # the sets that are screened, times the positions of a transformed tile
_KEPT_POSITIONS = 600  # the same for the most accurate ones, which are kept beside the Pareto front
_FRESH_POSITIONS = 12_000  # the tiles of the second sample, times their positions
_SCREENED = 16, 120  # the fewest and the most
_KEPT = 3, 12
_NOISE = 1.03  # the screening cannot tell apart errors within this factor
_FRESH_NOISE = 1.01
_LARGEST_GAIN = 12  # as a power of two; the tables must stay in float16's range too


@dataclass(frozen=True, slots=True)
class _Problem:
    tile: Pair
    kernel: Pair
    stride: Pair
    dtype: str

    def axes(self, points: BothPoints | None = None, scales: Any = None) -> Algorithms:
        return per_axis(self.tile, self.kernel, self.stride, points, scales, self.dtype)


def _within(value: int, limits: tuple[int, int]) -> int:
    return min(max(value, limits[0]), limits[1])


def _moments(values: Array, axis: int, stride: int, size: int) -> Array:
    """The mean of x xᵀ over the lines x along `axis`, up to a factor. With a stride, it is of their even places."""
    lines = np.moveaxis(values.astype("float64"), axis, 0)[::stride][:size].reshape(size, -1)
    moments = lines @ lines.T
    return np.asarray(moments / (np.trace(moments) or 1) + 1e-6 * np.eye(size))  # never singular


def _scores(default: Algorithms, data: Source, sample: Sample | None) -> list[Score]:
    scores: list[Score] = []
    for number, axis in enumerate(default):
        size = len(axis.points) + 1
        taps = size + 1 - axis.tile
        if sample is None:
            scores.append(Growth(taps))
            continue
        stride = stride_of(axis)
        inputs = np.eye(size) if data.activations is None else _moments(sample.patches, number, stride, size)
        weights = np.eye(taps) if data.weights is None else _moments(sample.filters, number, stride, taps)
        scores.append(Amplification(inputs, weights))
    return scores


def _without_mirror_images(sets: Iterable[Points]) -> list[Points]:
    """Negating every point changes only signs."""
    return list(dict.fromkeys(max(points, in_order([-point for point in points])) for points in sets))


def _is_same(one: BothPoints, other: BothPoints, is_even: bool) -> bool:
    pairs = [[in_order(left), in_order(right)] for left, right in zip(one, other, strict=True)]
    return all(len(_without_mirror_images(pair) if is_even else set(pair)) == 1 for pair in pairs)


def _proposed(default: Algorithms, scores: Sequence[Score], pools: Sequence[Points], is_even: bool) -> list[BothPoints]:
    """The best of each kind of set, then the second best of each, and so on. `is_even` is for data with no bias."""
    searched = default[:1] if default[0] == default[1] else default
    counts = [len(axis.points) for axis in searched]
    kinds = []
    for pool, pairs in product(pools, dict.fromkeys(zip(*map(pair_counts, counts), strict=True))):
        lists = [best_sets(count, pairs[axis], pool, scores[axis]) for axis, count in enumerate(counts)]
        if is_even:
            lists = [_without_mirror_images(sets) for sets in lists]
        longest = max(map(len, lists))
        kinds.append(list(islice(zip(cycle(lists[0]), cycle(lists[-1])), longest)))
    ranked = [kind[rank] for rank in range(max(map(len, kinds))) for kind in kinds if rank < len(kind)]
    return list(dict.fromkeys(ranked))


def _shortlist(found: dict[BothPoints, Assessment], default: BothPoints, count: int) -> list[BothPoints]:
    """The best few, the Pareto front and the default."""
    ranked = sorted(found, key=lambda points: _rank(found[points]))
    front = pareto_front([(found[points].cost, _rank(found[points])[0]) for points in ranked])
    kept = [*ranked[:count], *(ranked[place] for place in front)]
    return list(dict.fromkeys([default, *kept]))


def _rank(found: Assessment) -> tuple[float, ...]:
    if found.bits:
        return max(found.bits.values()), found.bits["data_pack"], found.bits["kernel_pack"], found.cost
    return found.error, found.cost if isfinite(found.error) else 0  # those that overflow keep the formula's order


def _gain(values: Array, passes: int, dtype: str) -> Fraction:
    """The power of two that brings `values` near to 1 if each pass applies it. Only float16's range calls for one."""
    if dtype != "float16":
        return Fraction(1)
    exponent = -round(log2(abs(values).max()) / passes)
    return Fraction(2) ** _within(exponent, (-_LARGEST_GAIN, _LARGEST_GAIN))


def _scaled_axes(problem: _Problem, points: BothPoints, sample: Sample) -> Iterator[tuple[Any, Algorithms]]:
    plain = problem.axes(points)
    passes = max(sum(axis.alpha > 1 for axis in plain), 1)
    gains = [_gain(values, passes, problem.dtype) for values in (sample.patches, sample.filters)]
    ways = [scalings(axis, *(gains if axis.alpha > 1 else [Fraction(1)] * 2)) for axis in plain]
    for scales in dict.fromkeys(zip(*ways, strict=True)):
        try:
            yield scales, problem.axes(points, scales)
        except WorkbenchError:  # a scale is outside the range that `matrices` takes
            continue


def _best_scales(problem: _Problem, points: BothPoints, plain: Assessment, sample: Sample) -> Any:
    """The cheapest of the scalings that are about the most accurate, or None if no scaling is among those."""
    found = {None: plain}
    for scales, axes in _scaled_axes(problem, points, sample):
        found[scales] = assessed_in_floats(axes, problem.dtype, sample)
    least = min(each.error for each in found.values())
    if not isfinite(least):
        return None
    close = [scales for scales, each in found.items() if each.error <= least * _NOISE]
    return min(close, key=lambda scales: found[scales].cost)


def _as_given(both: Any, default: Algorithms) -> Any:
    """Once, where the convolution takes that for both axes, and otherwise as a pair."""
    if both is None:
        return None
    for axis, other in ((0, 1), (1, 0)):
        if default[axis] == default[other] or default[other].alpha == 1:
            return both[axis]
    return both


def search_points(
    tile: Pair = 4,
    kernel: Pair = 3,
    dtype: str = "float32",
    *,
    activations: object = None,
    weights: object = None,
    layout: str = "NHWC",
    channels: int | None = None,
    stride: Pair = 1,
    seed: int = 0,
) -> PointSearch:
    """Rational points for F(tile, kernel) in `dtype`, the most accurate first. It takes a few seconds.

    The result holds the best sets, the default one, and those that trade error for cheaper transforms. Each `error`
    is that of its `points` alone; its `scales` come beside them. For int8 and uint8, which are exact, those that need
    the fewest bits come first.

    The data is as for `wb.winograd.assess`. The same arguments and `seed` give the same result.
    """
    dtype = checked_dtype(dtype)
    if not isinstance(seed, numbers.Integral) or seed < 0:
        raise WorkbenchError(f"seed must be a whole number, 0 or more, not {seed!r:.60}.")
    problem = _Problem(tile, kernel, stride, dtype)
    default = problem.axes()
    default_points = tuple(axis.points for axis in default)
    data = source(dtype, tuple(axis.kernel for axis in default), channels, activations, weights, layout)
    sample = None if dtype in BYTES else data.sample(default, TILES, FILTERS, seed=[seed, 1])

    def assessed(points: BothPoints, on: Sample | None, scales: Any = None) -> Assessment:
        axes = problem.axes(points, scales)
        return assessed_in_floats(axes, dtype, on) if on else assessed_in_integers(axes, dtype, data.channels)

    positions = prod(axis.alpha for axis in default)
    work = positions * ceil_div(data.channels, SAMPLES_GROW_FROM) if sample else positions
    is_even = not sample or (data.activations is None and data.weights is None)
    proposed = _proposed(default, _scores(default, data, sample), POOLS if sample else POOLS[1:2], is_even)
    others = [points for points in proposed if not _is_same(points, default_points, is_even)]
    screened = [default_points, *others[: _within(_SCREENED_POSITIONS // work, _SCREENED)]]
    found = {points: assessed(points, sample) for points in screened}

    fresh = (
        data.sample(default, max(_FRESH_POSITIONS // max(positions, 36), 4 * TILES), 2 * FILTERS, seed=[seed, 2])
        if sample
        else None
    )
    candidates = []
    for points in _shortlist(found, default_points, _within(_KEPT_POSITIONS // work, _KEPT)):
        alone = assessed(points, fresh)
        scales = _best_scales(problem, points, found[points], sample) if sample else None
        scaled = assessed(points, fresh, scales) if scales else alone
        if scaled.error * _FRESH_NOISE >= alone.error and scaled.cost >= alone.cost:
            scales, scaled = None, alone
        given = _as_given(points, default), _as_given(scales, default)
        candidates.append(
            Candidate(alone.error, alone.operations, alone.bits, *given, scaled, is_default=points == default_points)
        )
    candidates.sort(key=lambda candidate: (*_rank(candidate), candidate.scaled.error))
    inputs = f"on {data.description}" if sample else f"for the worst inputs with {data.channels} input channels"
    return PointSearch(f"{name_of(default)} in {dtype}, {inputs}", tuple(candidates))
