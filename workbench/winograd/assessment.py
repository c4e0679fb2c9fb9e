"""What one Winograd algorithm costs and how accurate it is, found in NumPy with no compiler."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import inf, isfinite

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import FLOATS, tensor_dtype
from workbench.ops.contractions import accumulator_type
from workbench.ops.convolution import Pair
from workbench.ops.winograd.algorithms import Algorithms, BothScales, Points, per_axis
from workbench.ops.winograd.integers import BYTES, BitWidths, bit_widths
from workbench.winograd.samples import Sample, source
from workbench.winograd.transforms import Operations, Transform

TILES = 32
FILTERS = 16


@dataclass(frozen=True, slots=True)
class Assessment:
    """The cost and the accuracy of one algorithm in one type."""

    error: float
    """The norm of the error over the norm of the float64 result: 0 for integers, and infinite on overflow."""
    operations: Mapping[str, Operations]
    """The arithmetic of "data_pack", "kernel_pack" and "inverse", for one tile of one channel."""
    bits: Mapping[str, int] | None
    """For integers, the bits that each stage needs, by name. It is None for floats."""

    @property
    def cost(self) -> int:
        """The instructions of the two transforms that run on every call, data_pack and inverse."""
        return self.operations["data_pack"].instructions + self.operations["inverse"].instructions


def checked_dtype(dtype: object) -> str:
    name = tensor_dtype(dtype)
    if name not in FLOATS and name not in BYTES:
        raise WorkbenchError(f"Winograd needs a floating-point type, int8 or uint8, not {name}.")
    return name


def _transforms(axes: Algorithms, dtype: str, wide: str) -> dict[str, Transform]:
    return {
        "data_pack": Transform.of([np.array(axis.B).T for axis in axes], dtype),
        "kernel_pack": Transform.of([np.array(axis.G) for axis in axes], dtype),
        "inverse": Transform.of([np.array(axis.A).T for axis in axes], wide),
    }


def _operations(transforms: Mapping[str, Transform]) -> dict[str, Operations]:
    return {name: transform.operations for name, transform in transforms.items()}


def assessed_in_floats(axes: Algorithms, dtype: str, sample: Sample) -> Assessment:
    with np.errstate(all="ignore"):
        transforms = _transforms(axes, dtype, accumulator_type(dtype))
        left = np.moveaxis(transforms["data_pack"](sample.patches), -1, 0).copy()[..., None, :]
        right = np.moveaxis(transforms["kernel_pack"](sample.filters), -1, 0).copy()[..., None]
        # One channel after another, as a kernel adds them: BLAS would keep partial sums, and be more accurate.
        products = left[0] * right[0]
        for channel in range(1, len(left)):
            products += left[channel] * right[channel]
        difference = transforms["inverse"](products).swapaxes(-1, -2) - sample.exact
        error = float(np.sqrt(np.square(difference).sum() / np.square(sample.exact).sum()))
    return Assessment(error if isfinite(error) else inf, _operations(transforms), None)


def assessed_in_integers(axes: Algorithms, dtype: str, channels: int) -> Assessment:
    widths: BitWidths = bit_widths(axes, (dtype, dtype), channels, ("kernel_pack", "conv2d_winograd"))
    with np.errstate(all="ignore"):
        operations = _operations(_transforms(axes, "int64", "int64"))
    return Assessment(0.0 if widths.fits else inf, operations, widths.stages)


def assess(
    tile: Pair = 4,
    kernel: Pair = 3,
    points: Points | None = None,
    scales: BothScales | None = None,
    dtype: str = "float32",
    channels: int | None = None,
    *,
    stride: Pair = 1,
    activations: object = None,
    weights: object = None,
    layout: str = "NHWC",
) -> Assessment:
    """The operations and the error of `wb.ops.conv2d_winograd` with these arguments, in milliseconds.

    Operations are those that lowering leaves after folding the tables and sharing sums. The error comes from running
    them in NumPy, rounded at each step as a suggested schedule's kernel rounds.

    It is found on tiles drawn from `activations` and `weights`, which are arrays as the convolution takes them in
    `layout`. One that is not given is uniform in ±1, with 64 input `channels` by default.
    """
    dtype = checked_dtype(dtype)
    axes = per_axis(tile, kernel, stride, points, scales, dtype)
    data = source(dtype, tuple(axis.kernel for axis in axes), channels, activations, weights, layout)
    if dtype in BYTES:
        return assessed_in_integers(axes, dtype, data.channels)
    return assessed_in_floats(axes, dtype, data.sample(axes, TILES, FILTERS, seed=[0]))
