"""Tiles and filters on which to find an algorithm's error: random ones, or some of the user's own."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ops.convolution import checked_layout
from workbench.ops.winograd.matrices import WinogradMatrices
from workbench.winograd.transforms import Array, rounded

_CHANNELS = 64
SAMPLES_GROW_FROM = 512  # channels
_MOST_CHANNELS = 65_536
# The user's axes, and the order that makes them [n, h, w, ci] and [y, x, co, ci].
_AXES = {
    ("activations", "NHWC"): ("n, h, w, ci", (0, 1, 2, 3)),
    ("activations", "NCHW"): ("n, ci, h, w", (0, 2, 3, 1)),
    ("weights", "NHWC"): ("y, x, ci, co", (0, 1, 3, 2)),
    ("weights", "NCHW"): ("co, ci, y, x", (2, 3, 0, 1)),
}


@dataclass(frozen=True, slots=True)
class Sample:
    """`patches` [y, x, tiles, ci], `filters` [y, x, co, ci], and their `exact` convolution [m, m, tiles, co]."""

    patches: Array
    filters: Array
    exact: Array


@dataclass(frozen=True, slots=True)
class Source:
    """Where samples come from. What the user has not given is uniform in ±1."""

    dtype: str
    channels: int
    activations: Array | None = None
    weights: Array | None = None

    @property
    def description(self) -> str:
        given = [name for name in ("weights", "activations") if getattr(self, name) is not None]
        data = f"the given {' and '.join(given)}" if given else "random data"
        return f"{data} with {self.channels} input channel{'s' if self.channels > 1 else ''}"

    def sample(self, axes: Sequence[WinogradMatrices], tiles: int, filters: int, seed: Sequence[int]) -> Sample:
        """`tiles` is for the default channels. More channels get fewer, as far as the noise allows, and fewer more."""
        rng = np.random.default_rng(seed)
        tiles = tiles * _CHANNELS // min(max(self.channels, 8), SAMPLES_GROW_FROM)
        patches = rounded(self._patches(tuple(len(axis.B) for axis in axes), tiles, rng), self.dtype)
        weights = rounded(self._filters(tuple(axis.kernel for axis in axes), filters, rng), self.dtype)

        exact = np.zeros((*(axis.tile for axis in axes), tiles, weights.shape[2]))
        rows, columns = (np.arange(axis.tile) * stride_of(axis) for axis in axes)
        wide = patches.astype("float64")
        for y, x in np.ndindex(weights.shape[:2]):
            exact += wide[np.ix_(rows + y, columns + x)] @ weights[y, x].T
        if not exact.any():
            raise WorkbenchError(
                f"The convolution is zero in all {tiles} tiles that were drawn, so it has no relative error. Give "
                "activations and weights with fewer zeros."
            )
        return Sample(patches, weights, exact)

    def _patches(self, shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Array:
        if self.activations is None:
            return rng.uniform(-1, 1, (*shape, count, self.channels))
        image = self.activations
        missing = np.maximum(np.subtract(shape, image.shape[1:3]), 0)
        if missing.any():
            image = np.pad(image, [(0, 0), *((extra // 2, extra - extra // 2) for extra in missing), (0, 0)])
        windows = sliding_window_view(image, shape, axis=(1, 2))
        drawn = windows[tuple(rng.integers(extent, size=count) for extent in windows.shape[:3])]
        return np.ascontiguousarray(drawn.transpose(2, 3, 0, 1))

    def _filters(self, shape: tuple[int, ...], count: int, rng: np.random.Generator) -> Array:
        if self.weights is None:
            return rng.uniform(-1, 1, (*shape, count, self.channels))
        live = np.flatnonzero(self.weights.any(axis=(0, 1, 3)))
        return self.weights[:, :, rng.permutation(live)[:count]]


def stride_of(axis: WinogradMatrices) -> int:
    """It does not matter for a tile of 1."""
    return max((len(axis.B) - axis.kernel) // max(axis.tile - 1, 1), 1)


def source(
    dtype: str, kernel: tuple[int, ...], channels: object, activations: object, weights: object, layout: str
) -> Source:
    """Checks the user's arguments."""
    layout = checked_layout(layout)
    image = None if activations is None else _array(activations, "activations", layout, dtype)
    filters = None if weights is None else _array(weights, "weights", layout, dtype)
    if filters is not None and filters.shape[:2] != kernel:
        raise WorkbenchError(
            f"The kernel is {kernel[0]}×{kernel[1]}, but the weights hold {filters.shape[0]}×{filters.shape[1]} "
            f"filters: with layout={layout!r} their axes are [{_AXES['weights', layout][0]}]."
        )
    if channels is not None and (not isinstance(channels, numbers.Integral) or isinstance(channels, bool)):
        raise WorkbenchError(f"channels must be a whole number, not {channels!r:.60}.")

    counts = {} if channels is None else {"channels": int(channels)}
    for name, array in (("the activations", image), ("the weights", filters)):
        if array is not None:
            counts[name] = array.shape[-1]
    if len(set(counts.values())) > 1:
        listed = " and ".join(f"{count} in {name}" for name, count in counts.items())
        raise WorkbenchError(f"The numbers of input channels differ: {listed}, with layout={layout!r}.")
    count = next(iter(counts.values()), _CHANNELS)
    if not 1 <= count <= _MOST_CHANNELS:
        raise WorkbenchError(f"The input channels must number from 1 to {_MOST_CHANNELS:,}, not {count:,}.")
    return Source(dtype, count, image, filters)


def _array(given: object, name: str, layout: str, dtype: str) -> Array:
    axes, order = _AXES[name, layout]
    try:
        array = np.asarray(given)
    except (TypeError, ValueError, RuntimeError) as error:  # PyTorch raises the last for a tensor with a gradient
        raise WorkbenchError(f"The {name} cannot be read as a NumPy array: {error}") from None
    if array.dtype.name == "bfloat16":
        array = array.astype("float32")
    if array.dtype.kind not in "fiu":
        raise WorkbenchError(f"The {name} must be an array of real numbers, not of {array.dtype}.")
    if array.ndim != 4 or not array.size:
        raise WorkbenchError(
            f"With layout={layout!r} the {name} must have the axes [{axes}], none empty, not the shape {array.shape}."
        )
    ends = np.array([array.min(), array.max()], dtype="float64")
    if not np.isfinite(ends).all():
        raise WorkbenchError(f"The {name} hold NaN or infinity, so no error can be measured on them.")
    if not ends.any():
        raise WorkbenchError(f"The {name} are all zero, so the result has no relative error.")
    if dtype in FLOATS:
        with np.errstate(all="ignore"):
            held = ends.astype(numpy_dtype(dtype)).astype("float64")
        if not np.isfinite(held).all() or not held.any():
            raise WorkbenchError(f"The {name} reach {abs(ends).max():.3g}, which is outside the range of {dtype}.")
    return array.transpose(order)
