"""The algorithm along each side of a tile, from options that may be given once or for each side."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import FLOATS, tensor_dtype
from workbench.ops.contractions import accumulator_type
from workbench.ops.convolution import Layer, Pair
from workbench.ops.winograd.integers import BYTES, in_integers, integer_points
from workbench.ops.winograd.matrices import (
    KERNELS,
    STRIDES,
    TILES,
    Point,
    Scales,
    WinogradMatrices,
    is_list,
    matrices,
    point_count,
    within,
)

Points = Sequence[Point] | Sequence[Sequence[Point] | None]
BothScales = Scales | Sequence[Scales | None]
Algorithms = tuple[WinogradMatrices, WinogradMatrices]


def _both(value: Pair, allowed: range, what: str) -> list[int]:
    given = value if is_list(value) and not isinstance(value, str) else (value, value)
    if len(given) != 2:
        raise WorkbenchError(f"{what} must be one number or a pair, not {value!r:.60}.")
    return [within(each, allowed, what) for each in given]


def _is_pair_of_lists(value: Any) -> bool:
    return is_list(value) and len(value) == 2 and any(each is None or is_list(each) for each in value)


def _is_for_each_side(scales: Any, points: Any) -> bool:
    """One algorithm's scales may be a pair too. They are taken so unless the points are a pair, or they cannot be."""
    if not _is_pair_of_lists(scales):
        return False
    if _is_pair_of_lists(points) or any(not is_list(each) or _is_pair_of_lists(each) for each in scales):
        return True
    first, second = (each.split(",") if isinstance(each, str) else each for each in scales)
    return len(first) != len(second)


def per_axis(
    tile: Pair,
    kernel: Pair,
    stride: Pair = 1,
    points: Points | None = None,
    scales: BothScales | None = None,
    dtype: str = "float32",
) -> Algorithms:
    """The matrices along the height and along the width, for the options of `conv2d_winograd`."""
    kernels = _both(kernel, KERNELS, "kernel")
    strides = _both(stride, STRIDES, "stride")
    tiles = _both(tile, TILES, "tile")
    if dtype not in FLOATS and scales is not None:
        raise WorkbenchError(f"scales are not supported with {dtype}: its matrices are scaled to the least integers.")

    found = []
    for side, (outputs, taps, step) in enumerate(zip(tiles, kernels, strides, strict=True)):
        # Along the short side of a 1×7 kernel there is no work to share, so what is given once is for the long side.
        if taps == 1 and max(kernels) > 1 and not is_list(tile):
            outputs = 1
        is_plain = outputs == taps == 1 and max(*kernels, *tiles) > 1
        own_points = _of_side(points, side, _is_pair_of_lists(points), is_plain)
        own_scales = _of_side(scales, side, _is_for_each_side(scales, points), is_plain)
        if dtype in FLOATS:
            found.append(matrices(outputs, taps, own_points, own_scales, step))
            continue
        if own_points is None:
            own_points = integer_points(point_count(outputs, taps, step))
        found.append(in_integers(matrices(outputs, taps, own_points, stride=step)))
    return found[0], found[1]


def _of_side(option: Any, side: int, is_pair: bool, is_plain: bool) -> Any:
    if is_pair:
        return option[side]
    return None if is_plain else option


def for_layer(layer: Layer, tile: Pair, points: Points | None, scales: BothScales | None, dtype: str) -> Algorithms:
    sides = layer.along_h, layer.along_w
    if dilated := [side.dilation for side in sides if side.dilation > 1]:
        raise WorkbenchError(
            f"Winograd shares work between neighbouring outputs, so its dilation must be 1, not {dilated[0]}. Use a "
            "direct convolution."
        )
    if "H" not in layer.layout:
        return for_sequences(tile, layer.along_w.kernel, layer.along_w.stride, points, scales, dtype)
    return per_axis(tile, [side.kernel for side in sides], [side.stride for side in sides], points, scales, dtype)


def for_sequences(tile: Any, kernel: Any, stride: Any, points: Any, scales: Any, dtype: str) -> Algorithms:
    """A sequence is an image of one row."""
    own_scales = None if scales is None else (None, scales)
    return per_axis((1, tile), (1, kernel), (1, stride), (None, points), own_scales, dtype)


class Types(NamedTuple):
    """The types of the two inputs, and the one in which their products are summed."""

    data: str
    weight: str
    sums: str

    @classmethod
    def of(cls, dtype: object, weight_dtype: object = None, out_dtype: object = None) -> Types:
        data, weight = tensor_dtype(dtype), tensor_dtype(weight_dtype or dtype)
        if data in FLOATS and weight in FLOATS:
            return cls(data, weight, accumulator_type(data, weight, out_dtype))
        if data in BYTES and weight in BYTES:
            return cls(data, weight, "int32")
        given = data if data == weight else f"{data} with {weight}"
        raise WorkbenchError(f"Winograd needs floating-point inputs, or int8 or uint8 ones, not {given}.")

    @property
    def is_integer(self) -> bool:
        return self.sums == "int32"

    def transformed(self, dtype: str) -> str:
        """The type that holds the transform of an input of `dtype`."""
        return self.sums if self.is_integer else dtype
