"""`interpolate`, by the nearest element or linearly, one side after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from workbench.frontend.expressions import functions
from workbench.frontend.expressions.values import Value
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    Element,
    View,
    combined,
    converted,
    moved,
    stored,
    with_index,
    working_type,
)

Factors = Sequence[float] | None


def _by_sides(call: Call, x: View, factors: Factors, along: Callable[[View, int, int, float], View]) -> View:
    """`along` takes a stored view, a dimension, its new size, and the distance between two new elements."""
    for dim in range(2, x.rank):
        size = call.shape[dim]
        step = 1 / factors[dim - 2] if factors else x.shape[dim] / size
        if size != x.shape[dim]:
            x = along(stored(x, call.part("source")), dim, size, step)
    return x


def _with_size(x: View, dim: int, size: int) -> tuple[int, ...]:
    return (*x.shape[:dim], size, *x.shape[dim + 1 :])


def _element_at(x: View, at: Element, dim: int, position: Value) -> Value:
    return x.read(with_index(at, dim, functions.minimum(position.astype("int32"), x.shape[dim] - 1)))


def _nearest_along(x: View, dim: int, size: int, step: float) -> View:
    shape = _with_size(x, dim, size)
    if size % x.shape[dim] == 0 and (step == x.shape[dim] / size or size <= 2 * x.shape[dim]):
        return moved(x, shape, lambda at: with_index(at, dim, at[dim] // (size // x.shape[dim])))
    # PyTorch finds the position in float32, and exact arithmetic would sometimes find its neighbour.
    return combined([x], shape, x.dtype, lambda at: _element_at(x, at, dim, converted(at[dim], "float32") * step))


def _linear_along(x: View, dim: int, size: int, step: float, align_corners: bool) -> View:
    dtype = working_type(x.dtype)

    def element(at: Element) -> Value:
        index = converted(at[dim], dtype)
        if align_corners:
            position = index * ((x.shape[dim] - 1) / max(size - 1, 1))
        else:
            position = functions.maximum((index + 0.5) * step - 0.5, 0)
        before = functions.floor(position)
        first, second = (converted(_element_at(x, at, dim, place), dtype) for place in (before, before + 1))
        return first * (1 - (position - before)) + second * (position - before)

    return combined([x], _with_size(x, dim, size), dtype, element)


@converts("upsample_nearest1d.vec upsample_nearest2d.vec upsample_nearest3d.vec")
def nearest(call: Call, x: View, _: object, factors: Factors) -> View:
    return _by_sides(call, x, factors, _nearest_along)


@converts("upsample_linear1d.vec upsample_bilinear2d.vec upsample_trilinear3d.vec")
def linear(call: Call, x: View, _: object, align_corners: bool, factors: Factors) -> View:
    return _by_sides(call, x, factors, partial(_linear_along, align_corners=align_corners))
