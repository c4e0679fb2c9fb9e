"""Sums, means, extremes and variances over some dimensions."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from workbench.frontend.expressions import functions
from workbench.frontend.expressions.positions import argmax, argmin
from workbench.frontend.expressions.tensors import cumsum
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    View,
    cast,
    mapped,
    mean_of,
    of_tensor,
    reduced,
    reshaped,
    stored,
    tensor_of,
    working_type,
)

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


@converts("amax max.default")
def greatest(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _result(call, x, dims, functions.max)


@converts("amin min.default")
def least(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _result(call, x, dims, functions.min)


def _truth(call: Call, x: View, dims: Dims, reducer: Callable[..., Any]) -> View:
    """Of uint8 the result is uint8, and still 0 or 1. Here an empty list stands for no dimension."""
    truths = cast(x, "bool")
    return truths if dims == [] else _result(call, truths, dims, reducer)


@converts("any")
def any_true(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _truth(call, x, dims, functions.max)


@converts("all")
def all_true(call: Call, x: View, dims: Dims = None, keepdim: bool = False) -> View:
    return _truth(call, x, dims, functions.min)


def _position(call: Call, x: View, dim: int | None, reducer: Callable[..., Any], name: str) -> View:
    if dim is None or not x.rank:
        x, dim = reshaped(x, (prod(x.shape),)), 0
    terms = cast(x, "int32") if x.dtype == "bool" else x
    return reshaped(reduced(terms, [x.dimension(dim)], reducer, name, "int64"), call.shape)


@converts("argmax")
def position_of_greatest(call: Call, x: View, dim: int | None, keepdim: bool) -> View:
    return _position(call, x, dim, argmax, call.name)


@converts("argmin")
def position_of_least(call: Call, x: View, dim: int | None, keepdim: bool) -> View:
    return _position(call, x, dim, argmin, call.name)


@converts("cumsum")
def running_sum(call: Call, x: View, dim: int) -> View:
    terms = cast(cast(x, call.dtype), working_type(call.dtype))
    if not x.rank:
        return terms
    sums = cumsum(tensor_of(terms, call.part("terms")), terms.order.index(x.dimension(dim)), call.name)
    return of_tensor(sums, terms.order)


@converts("max.dim")
def greatest_along(call: Call, x: View, dim: int, keepdim: bool) -> list[View]:
    return [greatest(call, x, dim), _position(call, x, dim, argmax, call.part("indices"))]


@converts("min.dim")
def least_along(call: Call, x: View, dim: int, keepdim: bool) -> list[View]:
    return [least(call, x, dim), _position(call, x, dim, argmin, call.part("indices"))]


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
