"""Batch, layer, group, instance and RMS norms, and softmax."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from workbench.frontend.expressions import functions
from workbench.interop.importing.operators.reductions import dimensions, moments
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import View, cast, mapped, mean_of, reduced, reshaped, stored, working_type


def by_channel(vector: View | None, x: View) -> View | None:
    """Shaped to be broadcast along dimension 1 of `x`."""
    return vector and reshaped(vector, (*vector.shape, *[1] * (x.rank - 2)))


def affine(x: View, weight: View | None, bias: View | None) -> View:
    x = mapped(operator.mul, x, weight) if weight else x
    return mapped(operator.add, x, bias) if bias else x


def _reciprocal_root(variance: View, eps: float, dtype: str | None = None) -> View:
    return mapped(lambda value: functions.rsqrt(value + eps), variance, dtype=dtype)


def _standardized(call: Call, x: View, dims: Sequence[int], eps: float) -> View:
    average, variance = moments(call, x, dims)
    scale = stored(_reciprocal_root(variance, eps), call.part("scale"))
    return mapped(lambda value, centre, factor: (value - centre) * factor, x, average, scale)


@converts("_native_batch_norm_legit_no_training")
def batch_norm(
    call: Call, x: View, weight: View | None, bias: View | None, mean: View, variance: View, _: float, eps: float
) -> list[View]:
    """As x * scale + shift, of which only the last step is taken in each call."""
    dtype = working_type(x.dtype)
    scale = stored(affine(_reciprocal_root(variance, eps, dtype), weight, None), call.part("scale"))
    shift = affine(mapped(lambda centre, factor: -centre * factor, mean, scale, dtype=dtype), None, bias)
    return [affine(x, by_channel(scale, x), by_channel(stored(shift, call.part("shift")), x))]


@converts("_native_batch_norm_legit.no_stats")
def batch_norm_by_own_statistics(
    call: Call, x: View, weight: View | None, bias: View | None, training: bool, _: float, eps: float
) -> list[View]:
    standard = _standardized(call, x, [0, *range(2, x.rank)], eps)
    return [affine(standard, by_channel(weight, x), by_channel(bias, x))]


@converts("layer_norm")
def layer_norm(
    call: Call, x: View, shape: Sequence[int], weight: View | None, bias: View | None, eps: float, *_: object
) -> View:
    return affine(_standardized(call, x, range(x.rank - len(shape), x.rank), eps), weight, bias)


@converts("native_layer_norm")
def layer_norm_with_statistics(call: Call, *arguments: Any) -> list[View]:
    return [layer_norm(call, *arguments)]


@converts("group_norm")
def group_norm(call: Call, x: View, groups: int, weight: View | None, bias: View | None, eps: float, _: bool) -> View:
    batch, channels, *sides = x.shape
    grouped = reshaped(x, (batch, groups, channels // groups, *sides))
    standard = reshaped(_standardized(call, grouped, range(2, grouped.rank), eps), x.shape)
    return affine(replace(standard, order=x.order), by_channel(weight, x), by_channel(bias, x))


@converts("instance_norm")
def instance_norm(
    call: Call,
    x: View,
    weight: View | None,
    bias: View | None,
    mean: View,
    variance: View,
    use_input_stats: bool,
    momentum: float,
    eps: float,
    _: bool,
) -> View:
    if not use_input_stats:
        return batch_norm(call, x, weight, bias, mean, variance, momentum, eps)[0]
    return affine(_standardized(call, x, range(2, x.rank), eps), by_channel(weight, x), by_channel(bias, x))


@converts("rms_norm")
def rms_norm(call: Call, x: View, shape: Sequence[int], weight: View | None, eps: float | None) -> View:
    if eps is None:
        eps = float(np.finfo(working_type(x.dtype)).eps)
    squares = mapped(lambda value: value * value, x)
    power = mean_of(squares, range(x.rank - len(shape), x.rank), call.part("squares"))
    return affine(mapped(operator.mul, x, stored(_reciprocal_root(power, eps), call.part("scale"))), weight, None)


def _exponentials(call: Call, x: View, dims: Sequence[int]) -> tuple[View, View, View]:
    """The greatest element, the exponential of each element's distance from that, and the sum of those."""
    peak = reduced(x, dims, functions.max, call.part("row_max"))
    shifted = stored(mapped(lambda value, top: functions.exp(value - top), x, peak), call.part("shifted_exp"))
    return peak, shifted, reduced(shifted, dims, functions.sum, call.part("row_total"))


def softmax_of(call: Call, x: View, dim: int) -> View:
    """`x` is in its working type."""
    _, shifted, total = _exponentials(call, x, dimensions(x, dim))
    return mapped(operator.truediv, shifted, total)


def _widened(call: Call, x: View) -> View:
    return cast(cast(x, call.dtype), working_type(call.dtype))


@converts("softmax _softmax")
def softmax(call: Call, x: View, dim: int, _: object) -> View:
    return softmax_of(call, _widened(call, x), dim)


@converts("log_softmax _log_softmax")
def log_softmax(call: Call, x: View, dim: int, _: object) -> View:
    wide = _widened(call, x)
    peak, _, total = _exponentials(call, wide, dimensions(x, dim))
    logarithm = stored(mapped(functions.log, total), call.part("log_total"))
    return mapped(lambda value, top, offset: value - top - offset, wide, peak, logarithm)
