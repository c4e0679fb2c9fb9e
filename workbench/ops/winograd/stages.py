"""The stages that Winograd's convolution and its weight gradient share, for any layout, rank and number of groups."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import reduce
from math import prod
from operator import mul

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, constant, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.integers import ceil_div
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ops.convolution import Layer, Window, arrange, padded
from workbench.ops.named_axes import At, Index, Stages
from workbench.ops.winograd.algorithms import Algorithms
from workbench.ops.winograd.matrices import Matrix

NO_RULE = {"schedule_rule": "None"}
_UNCHANGED = Matrix([(Fraction(1),)])


def _table(matrix: Matrix, dtype: str, name: str) -> Tensor | None:
    if matrix == _UNCHANGED:
        return None
    values = np.array(matrix)
    if dtype not in FLOATS:
        return constant(values.astype("int64"), dtype, name, NO_RULE)
    with np.errstate(all="ignore"):
        if not np.isfinite(values.astype(numpy_dtype(dtype))).all():
            raise WorkbenchError(
                f"These points or scales make entries of {name} too large for {dtype}. Choose ones nearer to 1."
            )
    return constant(values, dtype, name, NO_RULE)


@dataclass(frozen=True, slots=True)
class Transform:
    """A table for each side of a tile, or None for a side of one element that stays as it is."""

    along_h: Tensor | None
    along_w: Tensor | None
    dtype: str
    summed: int
    """Which of a table's two dimensions runs over the tile that is transformed."""

    @classmethod
    def of(cls, algorithms: Algorithms, letter: str, dtype: str, summed: int, name: str = "") -> Transform:
        """By the matrices called `letter`, in tables named so or `name`. The sides share a table if they can."""
        name = name or letter
        along_h, along_w = (getattr(algorithm, letter) for algorithm in algorithms)
        if along_h == along_w:
            table = _table(along_h, dtype, name)
            return cls(table, table, dtype, summed)
        names = (name, name) if _UNCHANGED in (along_h, along_w) else (f"{name}_h", f"{name}_w")
        return cls(_table(along_h, dtype, names[0]), _table(along_w, dtype, names[1]), dtype, summed)

    def entry(
        self, tile: Callable[[Index, Index], Value], row: Index, column: Index, names: tuple[str, str] = ("r_a", "r_b")
    ) -> Reduction | Value:
        """One entry of the transform of a tile, which `tile` reads. `names` are for the reduction axes."""
        sources: list[Index] = []
        axes, weights = [], []
        for table, position, name in zip((self.along_h, self.along_w), (row, column), names, strict=True):
            if table is None:
                sources.append(0)
                continue
            axis = reduce_axis(table.shape[self.summed], name)
            axes.append(axis)
            sources.append(axis)
            weights.append(table[position, axis] if self.summed else table[axis, position])
        term = reduce(mul, weights, tile(*sources).astype(self.dtype))
        return functions.sum(term, axes) if axes else term


def group_extents(groups: int, ci: int, co: int) -> dict[str, int]:
    """Only a grouped convolution has the axis g, and it has no axis for a group's channels if there is just one."""
    if groups == 1:
        return {"ci": ci, "co": co}
    return {axis: extent for axis, extent in {"g": groups, "ci": ci, "co": co}.items() if extent > 1}


def stage_axes(layout: str, axes: Mapping[str, Mapping[str, str]]) -> Mapping[str, str]:
    """`axes` has those of NHWC and of NCHW. A sequence's stages lack the ones along the height."""
    of_images = axes["NHWC" if layout.endswith("C") else "NCHW"]
    if "H" in layout:
        return of_images
    return {
        kind: " ".join(axis for axis in names.split() if axis not in ("eps", "vh")) for kind, names in of_images.items()
    }


@dataclass(frozen=True, slots=True)
class Tiling:
    """A layer's outputs, cut into tiles of `height` × `width` that are numbered by image, row and column."""

    layer: Layer
    height: int
    width: int

    @property
    def rows(self) -> int:
        return ceil_div(self.layer.along_h.outputs, self.height)

    @property
    def columns(self) -> int:
        return ceil_div(self.layer.along_w.outputs, self.width)

    @property
    def count(self) -> int:
        return self.layer.n * self.rows * self.columns

    def number(self, n: Index, h: Index, w: Index) -> Index:
        """Of the tile that holds an output."""
        return n * (self.rows * self.columns) + h // self.height * self.columns + w // self.width

    def patches(self, stages: Stages, name: str, tensor: Tensor, sides: Sequence[Window], channel: str) -> Tensor:
        """The stage with each tile's patch of `tensor`, after one that pads it. `sides` slide over `tensor`."""
        layout = self.layer.layout
        along_h = _with_outputs(sides[0], self.rows * self.height)
        along_w = _with_outputs(sides[1], self.columns * self.width)
        image = padded(tensor, layout, along_h, along_w, NO_RULE if layout.endswith("C") else {})

        def element(at: At) -> Value:
            n = at.p // (self.rows * self.columns)
            y = at.p // self.columns % self.rows * (self.height * along_h.stride) + at.eps
            x = at.p % self.columns * (self.width * along_w.stride) + at.nu
            return image[arrange(layout, n, y, x, at.g * getattr(self.layer, channel) + getattr(at, channel))]

        height = (self.height - 1) * along_h.stride + along_h.kernel
        width = (self.width - 1) * along_w.stride + along_w.kernel
        return stages.sized(eps=height, nu=width).compute(name, element, NO_RULE)


def _with_outputs(window: Window, outputs: int) -> Window:
    return replace(window, after=window.after + (outputs - window.outputs) * window.stride)


def exactly_divided(value: Value, algorithms: Algorithms) -> Value:
    """Takes out the factor that scaling the matrices to integers brought in."""
    divisor = prod(algorithm.divisor for algorithm in algorithms)
    return value if divisor == 1 else value // divisor


def transformed_tiles(
    stages: Stages, stage: str, tiles: Tensor, transform: Transform, annotations: Mapping[str, str] | None = None
) -> Tensor:
    """Bᵀ d B or its like, for each tile d. `tiles` has the name of its stage."""

    def element(at: At) -> Reduction | Value:
        def pixel(y: Index, x: Index) -> Value:
            return tiles[stages.index(tiles.name, at.but(eps=y, nu=x))]

        return transform.entry(pixel, at.eps, at.nu)

    return stages.compute(stage, element, annotations)


def batched_matmul(stages: Stages, left: Tensor, right: Tensor, right_stage: str, summed: str, wide: str) -> Tensor:
    """A matmul for each position in a transformed tile, or where there is no axis `summed`, a product."""

    def element(at: At) -> Reduction | Value:
        axis = reduce_axis(stages.extents[summed], summed) if summed in stages.extents else None
        term = at if axis is None else at.but(**{summed: axis})
        first = left[stages.index("data_pack", term)].astype(wide)
        second = right[stages.index(right_stage, term)].astype(wide)
        return first * second if axis is None else functions.sum(first * second, axis)

    return stages.compute("bgemm", element)


def inverse(stages: Stages, bgemm: Tensor, transform: Transform, annotations: Mapping[str, str] | None) -> Tensor:
    """Aᵀ m A or its like, for each tile m of the matmuls' results."""

    def element(at: At) -> Reduction | Value:
        def product(y: Index, x: Index) -> Value:
            return bgemm[stages.index("bgemm", at.but(eps=y, nu=x))]

        return transform.entry(product, at.vh, at.vw)

    return stages.compute("inverse", element, annotations)
