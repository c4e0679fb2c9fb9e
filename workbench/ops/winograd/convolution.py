"""Convolution by Winograd's minimal filtering: transform tiles, multiply them as matrices, transform back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import Parameter, Signature

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, compute, constant, placeholder, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.integers import ceil_div, round_up
from workbench.ir.definitions import ready_made
from workbench.ir.dtypes import FLOATS, numpy_dtype, tensor_dtype
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type
from workbench.ops.convolution import Padding, Pair, Window, arrange, checked_layout, padded, windows
from workbench.ops.winograd.matrices import Matrix, Point, matrices

# The axes of each stage in the order that a layout stores them. They also name its loops.
# eps and nu run over a transformed tile, vh and vw over a tile of outputs, and p over the tiles.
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
        self, stage: str, element: Callable[..., object], annotations: Mapping[str, str] | None = None, name: str = ""
    ) -> Tensor:
        axes = self.axes[stage].split()

        def in_order(*at: Value) -> object:
            return element(**dict(zip(axes, at, strict=True)))

        # `compute` names the loops after the function's parameters.
        vars(in_order)["__signature__"] = Signature([Parameter(axis, Parameter.POSITIONAL_ONLY) for axis in axes])
        return compute(self.shape(stage), in_order, name or stage, annotations)


def _float_type(dtype: object) -> str:
    name = tensor_dtype(dtype)
    if name not in FLOATS:
        raise WorkbenchError(f"Winograd's matrices hold fractions, so it needs a floating-point type, not {name}.")
    return name


def _table(matrix: Matrix, dtype: str, name: str) -> Tensor:
    values = np.array(matrix)
    with np.errstate(all="ignore"):
        if not np.isfinite(values.astype(numpy_dtype(dtype))).all():
            raise WorkbenchError(f"These points make entries of {name} too large for {dtype}. Choose ones nearer to 1.")
    return constant(values, dtype, name, _NO_RULE)


def _transformed_weight(weight: Tensor, layout: _Layout, g: Tensor, name: str) -> Tensor:
    """G g Gᵀ, for the kernel g of each pair of channels."""

    def element(eps: Value, nu: Value, co: Value, ci: Value) -> Reduction:
        r_kh, r_kw = reduce_axis(g.shape[1], "r_kh"), reduce_axis(g.shape[1], "r_kw")
        tap = weight[layout.index("weight", y=r_kh, x=r_kw, ci=ci, co=co)]
        return functions.sum(tap * g[eps, r_kh] * g[nu, r_kw], [r_kh, r_kw])

    return layout.compute("kernel_pack", element, name=name)


def _transformed_tile(element: Callable[[Value, Value], Value], table: Tensor, row: Value, column: Value) -> Reduction:
    """One entry of `table.T @ tile @ table`, where `element` reads the tile."""
    r_a, r_b = reduce_axis(table.shape[0], "r_a"), reduce_axis(table.shape[0], "r_b")
    return functions.sum(element(r_a, r_b) * table[r_a, row] * table[r_b, column], [r_a, r_b])


def _whole_tiles(window: Window, tile: int) -> Window:
    extra = round_up(window.outputs, tile) - window.outputs
    return replace(window, after=window.after + extra)


def _require_unit_steps(along_h: Window, along_w: Window, stride: Pair, dilation: Pair) -> None:
    steps = (
        ("stride", stride, (along_h.stride, along_w.stride)),
        ("dilation", dilation, (along_h.dilation, along_w.dilation)),
    )
    for what, given, pair in steps:
        if pair != (1, 1):
            raise WorkbenchError(
                f"Winograd shares work between neighbouring outputs, so its {what} must be 1, not {given}. Use "
                "wb.ops.conv2d."
            )


def _input_tiles(image: Tensor, layout: str, order: _Layout, tile: int, rows: int, columns: int) -> Tensor:
    """The overlapping patches of an image that has `rows` × `columns` tiles."""

    def element(eps: Value, nu: Value, p: Value, ci: Value) -> Value:
        n = p // (rows * columns)
        y = p // columns % rows * tile + eps
        x = p % columns * tile + nu
        return image[arrange(layout, n, y, x, ci)]

    return order.compute("input_tile", element, _NO_RULE)


def _data_pack(patches: Tensor, order: _Layout, b: Tensor, rule: str) -> Tensor:
    """Bᵀ d B, for each patch d."""

    def element(eps: Value, nu: Value, p: Value, ci: Value) -> Reduction:
        def pixel(y: Value, x: Value) -> Value:
            return patches[order.index("input_tile", eps=y, nu=x, p=p, ci=ci)]

        return _transformed_tile(pixel, b, eps, nu)

    return order.compute("data_pack", element, {"schedule_rule": rule})


def _batched_matmul(data_pack: Tensor, kernel_pack: Tensor, order: _Layout, wide: str) -> Tensor:
    """A matmul over the input channels, for each position in a transformed tile."""

    def element(**at: Value) -> Reduction:
        channel = reduce_axis(order.extents["ci"], "ci")
        left = data_pack[order.index("data_pack", **at, ci=channel)]
        right = kernel_pack[order.index("kernel_pack", **at, ci=channel)]
        return functions.sum(left.astype(wide) * right.astype(wide), channel)

    return order.compute("bgemm", element)


def _inverse(bgemm: Tensor, order: _Layout, a: Tensor, rule: str) -> Tensor:
    """Aᵀ m A, for each tile m of the matmuls' results."""

    def element(vh: Value, vw: Value, p: Value, co: Value) -> Reduction:
        def entry(y: Value, x: Value) -> Value:
            return bgemm[order.index("bgemm", eps=y, nu=x, p=p, co=co)]

        return _transformed_tile(entry, a, vh, vw)

    return order.compute("inverse", element, {"schedule_rule": rule})


def _untiled(inverse: Tensor, order: _Layout, tile: int, rows: int, columns: int) -> Tensor:
    def element(n: Value, h: Value, w: Value, co: Value) -> Value:
        p = n * (rows * columns) + h // tile * columns + w // tile
        return inverse[order.index("inverse", vh=h % tile, vw=w % tile, p=p, co=co)]

    return order.compute("conv2d_winograd", element)


@ready_made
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
    """`conv2d` as F(tile×tile, kernel×kernel), with the interpolation `points` of `wb.winograd.matrices`.

    Its stages are data_pad, input_tile, data_pack, kernel_pack, bgemm, inverse and conv2d_winograd. `stride` and
    `dilation` must be 1. `dtype` is a float type; one of 16 bits holds the transformed tiles, and their matmul is in
    float32.

    With `constant_weights`, their transform is a setup launch. With `pretransformed`, `weight` is what
    `winograd_weight_transform` gives, and is constant too.
    """
    if isinstance(kernel, tuple | list) and len(kernel) == 2 and kernel[0] == kernel[1]:
        kernel = kernel[0]
    exact = matrices(tile, kernel, points)
    dtype = _float_type(dtype)
    wide = accumulator_type(dtype)
    along_h, along_w = windows(h, w, kernel, stride, padding, dilation)
    _require_unit_steps(along_h, along_w, stride, dilation)
    data = placeholder(arrange(layout, n, h, w, ci), dtype, name="data")

    alpha = tile + kernel - 1
    rows = ceil_div(along_h.outputs, tile)
    columns = ceil_div(along_w.outputs, tile)
    layer = {"n": n, "h": along_h.outputs, "w": along_w.outputs, "ci": ci, "co": co, "y": kernel, "x": kernel}
    tiles = {"p": data.shape[0] * rows * columns, "eps": alpha, "nu": alpha, "vh": tile, "vw": tile}
    order = _Layout(_AXES[layout], layer | tiles)
    weight_shape = order.shape("kernel_pack" if pretransformed else "weight")
    weight = placeholder(weight_shape, dtype, "weight", constant=constant_weights or pretransformed)

    rule = f"conv2d_{layout.lower()}_winograd"
    pad_annotations = _NO_RULE if layout == "NHWC" else {}
    image = padded(data, layout, _whole_tiles(along_h, tile), _whole_tiles(along_w, tile), pad_annotations)
    patches = _input_tiles(image, layout, order, tile, rows, columns)
    data_pack = _data_pack(patches, order, _table(exact.B, dtype, "B"), f"{rule}_data_pack")
    kernel_pack = weight
    if not pretransformed:
        kernel_pack = _transformed_weight(weight, order, _table(exact.G, dtype, "G"), "kernel_pack")
    bgemm = _batched_matmul(data_pack, kernel_pack, order, wide)
    inverse = _inverse(bgemm, order, _table(exact.A, wide, "A"), f"{rule}_inverse")
    return program([data, weight], [_untiled(inverse, order, tile, rows, columns)])


@ready_made
def winograd_weight_transform(
    ci: int,
    co: int,
    kernel: int = 3,
    tile: int = 4,
    layout: str = "NHWC",
    dtype: str = "float32",
    points: Sequence[Point] | None = None,
) -> Program:
    """The program from OIHW weights to the `pretransformed` ones of `conv2d_winograd`, whose arguments it takes.

    With α = tile + kernel - 1, they are [α, α, co, ci] for NHWC, and [α, α, ci, co] for NCHW.
    """
    exact = matrices(tile, kernel, points)
    dtype = _float_type(dtype)
    weight = placeholder((co, ci, kernel, kernel), dtype, "weight")
    g = _table(exact.G, dtype, "G")
    axes = _AXES[checked_layout(layout)] | {"weight": _AXES["NCHW"]["weight"]}
    alpha = tile + kernel - 1
    order = _Layout(axes, {"eps": alpha, "nu": alpha, "ci": ci, "co": co})
    return program([weight], [_transformed_weight(weight, order, g, "transform_weight")])
