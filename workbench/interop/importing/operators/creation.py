"""Tensors whose elements follow from their indices. They take no memory."""

from __future__ import annotations

from collections.abc import Callable

from workbench.frontend.expressions import functions
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    Element,
    View,
    cast,
    combined,
    converted,
    expanded,
    of_indices,
    working_type,
)
from workbench.ir.dtypes import FLOATS


@converts("full full_like fill scalar_tensor new_full")
def full(call: Call, *arguments: View | float) -> View:
    value = arguments[-1]
    if isinstance(value, View):
        return cast(expanded(value, call.shape), call.dtype)
    return of_indices(call.shape, call.dtype, lambda at: value)


@converts("zeros zeros_like new_zeros zero empty empty_like new_empty empty_strided empty_permuted")
def zeros(call: Call, *_: object) -> View:
    return full(call, 0)


@converts("ones ones_like new_ones")
def ones(call: Call, *_: object) -> View:
    return full(call, 1)


@converts("arange")
def arange(call: Call, *bounds: float) -> View:
    start = bounds[0] if bounds[1:] else 0
    step = bounds[2] if bounds[2:] else 1

    def element(at: Element) -> object:
        if call.dtype not in FLOATS:
            return at[0] * int(step) + int(start)
        if isinstance(start, int) and isinstance(step, int):
            return at[0] * step + start
        return converted(at[0], working_type(call.dtype)) * step + start

    return of_indices(call.shape, call.dtype, element)


@converts("eye")
def eye(call: Call, *_: int) -> View:
    return of_indices(call.shape, call.dtype, lambda at: at[0] == at[1])


@converts("tril", is_pointwise=True)
def lower_triangle(call: Call, x: View, diagonal: int) -> View:
    return _only(x, lambda at: at[-1] - at[-2] <= diagonal)


@converts("triu", is_pointwise=True)
def upper_triangle(call: Call, x: View, diagonal: int) -> View:
    return _only(x, lambda at: at[-1] - at[-2] >= diagonal)


def _only(x: View, is_kept: Callable[[Element], object]) -> View:
    def element(at: Element) -> object:
        if x.dtype == "bool":
            return functions.all(is_kept(at), x[at])
        return functions.if_then_else(is_kept(at), x[at], 0)

    return combined([x], x.shape, x.dtype, element)
