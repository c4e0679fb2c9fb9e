"""Sums, means, extremes and variances over some dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from workbench.frontend.expressions import functions
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import View, cast, mapped, mean_of, reduced, reshaped, stored, working_type

Dims = int | Sequence[int] | None


def dimensions(x: View, dims: Dims) -> list[int]:
    """None, or an empty list, stands for all."""
    listed = [dims] if isinstance(dims, int) else dims or range(x.rank)
    return [x.dimension(dim) for dim in listed] if x.rank else []


def _result(call: Call, x: View, dims: Dims, reducer: Callable[..., Any]) -> View:
    terms = cast(cast(x, call.dtype), working_type(call.dtype))
    return reshaped(reduced(terms, dimensions(x, dims), reducer, call.name), call.shape)


@converts("sum")
def total(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _result(call, x, dims, functions.sum)


@converts("amax max.default any")
def greatest(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _result(call, x, dims, functions.max)


@converts("amin min.default all")
def least(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _result(call, x, dims, functions.min)


@converts("max.dim")
def greatest_along(call: Call, x: View, dim: int, keepdim: bool) -> list[View]:
    return [greatest(call, x, dim)]


@converts("min.dim")
def least_along(call: Call, x: View, dim: int, keepdim: bool) -> list[View]:
    return [least(call, x, dim)]


@converts("mean")
def mean(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return reshaped(mean_of(cast(x, call.dtype), dimensions(x, dims), call.part("sum")), call.shape)


def moments(call: Call, x: View, dims: Sequence[int], correction: float = 0) -> tuple[View, View]:
    """The mean and the variance. The squares are taken about the mean, since E[x²] - E[x]² would cancel."""
    average = stored(mean_of(x, dims, call.part("sum")), call.part("mean"))
    squares = mapped(lambda value, centre: (value - centre) * (value - centre), x, average)
    freedom = max(prod(x.shape[dim] for dim in dims) - correction, 0)
    return average, mapped(lambda value: value / freedom, reduced(squares, dims, functions.sum, call.part("squares")))


@converts("var_mean.correction")
def variance_and_mean(
    call: Call, x: View, dims: Dims, correction: float | None = None, keepdim: bool = False
) -> list[View]:
    average, spread = moments(call, x, dimensions(x, dims), 1 if correction is None else correction)
    return [reshaped(spread, call.shape), reshaped(average, call.shape)]


@converts("var.correction")
def variance(call: Call, x: View, dims: Dims, correction: float | None = None, keepdim: bool = False) -> View:
    return variance_and_mean(call, x, dims, correction)[0]


@converts("linalg_vector_norm")
def vector_norm(call: Call, x: View, order: float, dims: Dims, keepdim: bool) -> View:
    dtype, along = working_type(call.dtype), dimensions(x, dims)
    if order in (inf, -inf):
        norm = reduced(mapped(abs, x, dtype=dtype), along, functions.max if order > 0 else functions.min, call.name)
    elif order == 0:
        norm = reduced(mapped(lambda value: value != 0, x, dtype=dtype), along, functions.sum, call.name)
    else:
        powers = mapped(lambda value: functions.pow(abs(value), order), x, dtype=dtype)
        sums = reduced(powers, along, functions.sum, call.part("sum"))
        norm = mapped(lambda value: functions.pow(value, 1 / order), sums)
    return reshaped(norm, call.shape)
