"""What one Winograd algorithm costs and how accurate it is, found in NumPy with no compiler."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import FLOATS, tensor_dtype
from workbench.ops.contractions import accumulator_type
from workbench.ops.winograd.matrices import WinogradMatrices, matrices
from workbench.winograd.samples import Sample, Source
from workbench.winograd.transforms import Operations, Transform

_TILES = 32
_FILTERS = 16


@dataclass(frozen=True, slots=True)
class Assessment:
    """The cost and the accuracy of one algorithm in one type."""

    error: float
    """The norm of the error over the norm of the float64 result. It is infinite if the type overflows."""
    operations: Mapping[str, Operations]
    """The arithmetic of "data_pack", "kernel_pack" and "inverse", for one tile of one channel."""

    @property
    def cost(self) -> int:
        """The instructions of the two transforms that run on every call, data_pack and inverse."""
        return self.operations["data_pack"].instructions + self.operations["inverse"].instructions


def assessed(axes: Sequence[WinogradMatrices], dtype: str, sample: Sample) -> Assessment:
    wide = accumulator_type(dtype)
    with np.errstate(all="ignore"):
        data_pack = Transform.of([np.array(axis.B).T for axis in axes], dtype)
        kernel_pack = Transform.of([np.array(axis.G) for axis in axes], dtype)
        inverse = Transform.of([np.array(axis.A).T for axis in axes], wide)

        left = np.moveaxis(data_pack(sample.patches), -1, 0)[..., :, None]
        right = np.moveaxis(kernel_pack(sample.filters), -1, 0)[..., None, :]
        # One channel after another, as a kernel adds them: BLAS would keep partial sums, and be more accurate.
        products = left[0] * right[0]
        for channel in range(1, len(left)):
            products += left[channel] * right[channel]
        error = float(np.linalg.norm(inverse(products) - sample.exact) / np.linalg.norm(sample.exact))
    transforms = {"data_pack": data_pack, "kernel_pack": kernel_pack, "inverse": inverse}
    operations = {name: transform.operations for name, transform in transforms.items()}
    return Assessment(error if np.isfinite(error) else np.inf, operations)


def assess(
    tile: int = 4, kernel: int = 3, points: Any = None, scales: Any = None, dtype: str = "float32", channels: int = 64
) -> Assessment:
    """The operations and the error of `wb.ops.conv2d_winograd` with these arguments, in a few milliseconds.

    Operations are those that lowering leaves after folding the tables and sharing sums. The error is on uniform
    inputs in ±1 with `channels` input channels, rounded at each step as a suggested schedule's kernel rounds.
    """
    dtype = tensor_dtype(dtype)
    if dtype not in FLOATS:
        raise WorkbenchError(f"assess needs a floating-point type, not {dtype}.")
    axes = [matrices(tile, kernel, points, **({} if scales is None else {"scales": scales}))] * 2
    patch = tuple(len(axis.B) for axis in axes)
    taps = tuple(len(axis.G[0]) for axis in axes)
    return assessed(axes, dtype, Source(dtype, channels).sample(patch, taps, _TILES, _FILTERS, seed=0))
