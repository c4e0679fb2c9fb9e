"""Convolution by Winograd's minimal filtering: transform tiles, multiply them as matrices, transform back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, Signature

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend import functions
from workbench.frontend.functions import Reduction
from workbench.frontend.tensors import Tensor, compute, constant, placeholder, program, reduce_axis
from workbench.frontend.values import Value
from workbench.ir.dtypes import FLOATS, numpy_dtype, tensor_dtype
from workbench.ir.program import Program
from workbench.ops.convolution import Padding, Pair, Window, arrange, checked_layout, padded, windows
from workbench.ops.products import accumulator_type
from workbench.ops.winograd.matrices import Matrix, Point, matrices

# The axes of each stage in the order that a layout stores them. They also name its loops.
_AXES = {
    "NHWC": {
        "weight": "y x ci co",
        "input_tile": "eps nu p ci",
        "data_pack": "eps nu p ci",
        "kernel_pack": "eps nu co ci",
        "bgemm": "eps nu p co",
        "inverse": "vh vw p co",
        "conv2d_winograd": "n h w co",
    },
    "NCHW": {
        "weight": "co ci y x",
        "input_tile": "ci p eps nu",
        "data_pack": "eps nu ci p",
        "kernel_pack": "eps nu ci co",
        "bgemm": "eps nu co p",
        "inverse": "co p vh vw",
        "conv2d_winograd": "n co h w",
    },
}
_NO_RULE = {"schedule_rule": "None"}


@dataclass(frozen=True, slots=True)
class _Layout:
    """Makes and reads stages by the names of their axes, so that each is written once for both layouts."""

    axes: Mapping[str, str]
    extents: Mapping[str, int]

    def shape(self, stage: str) -> tuple[int, ...]:
        return tuple(self.extents[axis] for axis in self.axes[stage].split())

    def index(self, stage: str, **at: Value) -> tuple[Value, ...]:
        return tuple(at[axis] for axis in self.axes[stage].split())

    def compute(
        self, stage: str, element: Callable[..., object], notes: Mapping[str, str] | None = None, name: str = ""
    ) -> Tensor:
        axes = self.axes[stage].split()

        def in_order(*at: Value) -> object:
            return element(**dict(zip(axes, at, strict=True)))

        vars(in_order)["__signature__"] = Signature([Parameter(axis, Parameter.POSITIONAL_ONLY) for axis in axes])
        return compute(self.shape(stage), in_order, name or stage, notes)


def _float_type(dtype: object) -> str:
    if (name := tensor_dtype(dtype)) not in FLOATS:
        raise WorkbenchError(f"Winograd's matrices hold fractions, so it needs a floating-point type, not {name}.")
    return name


def _table(matrix: Matrix, dtype: str, name: str) -> Tensor:
    values = np.array(matrix)
    with np.errstate(all="ignore"):
        if not np.isfinite(values.astype(numpy_dtype(dtype))).all():
            raise WorkbenchError(f"These points make entries of {name} too large for {dtype}. Choose ones nearer to 1.")
    return constant(values, dtype, name, _NO_RULE)


def _transformed_weight(weight: Tensor, layout: _Layout, g: Tensor, name: str) -> Tensor:
    def element(eps: Value, nu: Value, co: Value, ci: Value) -> Reduction:
        r_kh, r_kw = reduce_axis(g.shape[1], "r_kh"), reduce_axis(g.shape[1], "r_kw")
        tap = weight[layout.index("weight", y=r_kh, x=r_kw, ci=ci, co=co)]
        return functions.sum(tap * g[eps, r_kh] * g[nu, r_kw], [r_kh, r_kw])

    return layout.compute("kernel_pack", element, name=name)


def _tile_sum(element: Callable[[Value, Value], Value], table: Tensor, down: Value, across: Value) -> Reduction:
    r_a, r_b = reduce_axis(table.shape[0], "r_a"), reduce_axis(table.shape[0], "r_b")
    return functions.sum(element(r_a, r_b) * table[r_a, down] * table[r_b, across], [r_a, r_b])


def _whole_tiles(window: Window, tile: int) -> Window:
    return replace(window, after=window.after + -window.outputs % tile)


def conv2d_winograd(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: int = 3,
    padding: Padding = 1,
    tile: int = 4,
    layout: str = "NHWC",
    dtype: str = "float32",
    stride: Pair = 1,
    dilation: Pair = 1,
    points: Sequence[Point] | None = None,
    constant_weights: bool = False,
    pretransformed: bool = False,
) -> Program:
    """`conv2d` as F(tile×tile, kernel×kernel): data_pad, input_tile, data_pack, kernel_pack, bgemm, inverse, and last
    conv2d_winograd.

    With `constant_weights`, their transform is a setup launch. With `pretransformed`, `weight` is what
    `winograd_weight_transform` gives, and is constant too. A 16-bit `dtype` holds the transformed tiles; their
    product is in float32.
    """
    kernel = kernel[0] if isinstance(kernel, tuple | list) and len(kernel) == 2 and kernel[0] == kernel[1] else kernel
    exact, dtype = matrices(tile, kernel, points), _float_type(dtype)
    down, across = windows(h, w, kernel, stride, padding, dilation)
    if {down.stride, across.stride, down.dilation, across.dilation} != {1}:
        what, value = ("stride", stride) if down.stride * across.stride > 1 else ("dilation", dilation)
        raise WorkbenchError(
            f"Winograd shares work between neighbouring outputs, so its {what} must be 1, not {value}. Use "
            "wb.ops.conv2d."
        )
    data = placeholder(arrange(layout, n, h, w, ci), dtype, name="data")
    alpha, rows, columns = tile + kernel - 1, -(-down.outputs // tile), -(-across.outputs // tile)
    extents = {"n": n, "h": down.outputs, "w": across.outputs, "ci": ci, "co": co, "p": data.shape[0] * rows * columns}
    order = _Layout(
        _AXES[layout], extents | {"eps": alpha, "nu": alpha, "vh": tile, "vw": tile, "y": kernel, "x": kernel}
    )
    shape = order.shape("kernel_pack" if pretransformed else "weight")
    weight = placeholder(shape, dtype, "weight", constant_weights or pretransformed)
    wide, rule = accumulator_type(dtype, None), f"conv2d_{layout.lower()}_winograd"

    def pixel(eps: Value, nu: Value, p: Value, ci: Value) -> Value:
        y, x = p // columns % rows * tile + eps, p % columns * tile + nu
        return image[arrange(layout, p // (rows * columns), y, x, ci)]

    def packed(eps: Value, nu: Value, p: Value, ci: Value) -> Reduction:
        return _tile_sum(lambda y, x: patches[order.index("input_tile", eps=y, nu=x, p=p, ci=ci)], b, eps, nu)

    def product(**at: Value) -> Reduction:
        channel = reduce_axis(ci, "ci")
        left = data_pack[order.index("data_pack", **at, ci=channel)]
        right = kernel_pack[order.index("kernel_pack", **at, ci=channel)]
        return functions.sum(left.astype(wide) * right.astype(wide), channel)

    def unpacked(vh: Value, vw: Value, p: Value, co: Value) -> Reduction:
        return _tile_sum(lambda y, x: bgemm[order.index("bgemm", eps=y, nu=x, p=p, co=co)], a, vh, vw)

    def output(n: Value, h: Value, w: Value, co: Value) -> Value:
        p = n * (rows * columns) + h // tile * columns + w // tile
        return inverse[order.index("inverse", vh=h % tile, vw=w % tile, p=p, co=co)]

    notes = _NO_RULE if layout == "NHWC" else {}
    image = padded(data, layout, _whole_tiles(down, tile), _whole_tiles(across, tile), notes)
    patches = order.compute("input_tile", pixel, _NO_RULE)
    b = _table(exact.B, dtype, "B")
    data_pack = order.compute("data_pack", packed, {"schedule_rule": f"{rule}_data_pack"})
    kernel_pack = (
        weight if pretransformed else _transformed_weight(weight, order, _table(exact.G, dtype, "G"), "kernel_pack")
    )
    bgemm = order.compute("bgemm", product)
    a = _table(exact.A, wide, "A")
    inverse = order.compute("inverse", unpacked, {"schedule_rule": f"{rule}_inverse"})
    return program([data, weight], [order.compute("conv2d_winograd", output)])


def winograd_weight_transform(
    ci: int,
    co: int,
    kernel: int = 3,
    tile: int = 4,
    layout: str = "NHWC",
    dtype: str = "float32",
    points: Sequence[Point] | None = None,
) -> Program:
    """From OIHW weights to `pretransformed` ones: [α, α, co, ci] for NHWC, and [α, α, ci, co] for NCHW."""
    exact, dtype = matrices(tile, kernel, points), _float_type(dtype)
    weight, g = placeholder((co, ci, kernel, kernel), dtype, "weight"), _table(exact.G, dtype, "G")
    axes, alpha = _AXES[checked_layout(layout)] | {"weight": _AXES["NCHW"]["weight"]}, tile + kernel - 1
    order = _Layout(axes, {"eps": alpha, "nu": alpha, "ci": ci, "co": co})
    return program([weight], [_transformed_weight(weight, order, g, "transform_weight")])
