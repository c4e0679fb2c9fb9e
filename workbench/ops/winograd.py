"""Convolution by Winograd's minimal filtering: transform tiles, multiply them as matrices, transform back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend import functions
from workbench.frontend.functions import Reduction
from workbench.frontend.tensors import Tensor, compute, constant, placeholder, program, reduce_axis
from workbench.frontend.values import Value
from workbench.ir.dtypes import FLOATS, numpy_dtype, tensor_dtype
from workbench.ir.program import Program
from workbench.ops.convolution import Padding, Pair, Window, arrange, padded, windows
from workbench.ops.products import accumulator_type
from workbench.ops.winograd_matrices import Matrix, Point, matrices

_NO_RULE = {"schedule_rule": "None"}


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


def _weight_sum(element: Callable[[Value, Value], Value], g: Tensor, eps: Value, nu: Value) -> Reduction:
    r_kh, r_kw = reduce_axis(g.shape[1], "r_kh"), reduce_axis(g.shape[1], "r_kw")
    return functions.sum(element(r_kh, r_kw) * g[eps, r_kh] * g[nu, r_kw], [r_kh, r_kw])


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
    alpha, channels_last, wide = tile + kernel - 1, layout == "NHWC", accumulator_type(dtype, None)
    rows, columns = -(-down.outputs // tile), -(-across.outputs // tile)
    data = placeholder(arrange(layout, n, h, w, ci), dtype, name="data")
    tiles = data.shape[0] * rows * columns
    packed_shape = (alpha, alpha, co, ci) if channels_last else (alpha, alpha, ci, co)
    raw_shape = (kernel, kernel, ci, co) if channels_last else (co, ci, kernel, kernel)
    weight = placeholder(
        packed_shape if pretransformed else raw_shape, dtype, "weight", constant_weights or pretransformed
    )

    def rule(stage: str) -> dict[str, str]:
        return {"schedule_rule": f"conv2d_{layout.lower()}_winograd_{stage}"}

    image = padded(
        data, layout, _whole_tiles(down, tile), _whole_tiles(across, tile), _NO_RULE if channels_last else {}
    )

    def pixel(eps: Value, nu: Value, p: Value, ci: Value) -> Value:
        return image[
            arrange(layout, p // (rows * columns), p // columns % rows * tile + eps, p % columns * tile + nu, ci)
        ]

    patches = (
        compute((alpha, alpha, tiles, ci), pixel, "input_tile", _NO_RULE)
        if channels_last
        else compute((ci, tiles, alpha, alpha), lambda ci, p, eps, nu: pixel(eps, nu, p, ci), "input_tile", _NO_RULE)
    )
    b = _table(exact.B, dtype, "B")

    def packed(eps: Value, nu: Value, p: Value, ci: Value) -> Reduction:
        return _tile_sum(lambda y, x: patches[(y, x, p, ci) if channels_last else (ci, p, y, x)], b, eps, nu)

    shape = (alpha, alpha, tiles, ci) if channels_last else (alpha, alpha, ci, tiles)
    element: Callable[..., Reduction] = packed if channels_last else lambda eps, nu, ci, p: packed(eps, nu, p, ci)
    data_pack = compute(shape, element, "data_pack", rule("data_pack"))

    kernel_pack = (
        weight if pretransformed else _kernel_pack(weight, _table(exact.G, dtype, "G"), packed_shape, channels_last)
    )
    bgemm = _batched_product(data_pack, kernel_pack, wide, channels_last)

    a = _table(exact.A, wide, "A")

    def unpacked(vh: Value, vw: Value, p: Value, co: Value) -> Reduction:
        return _tile_sum(lambda y, x: bgemm[(y, x, p, co) if channels_last else (y, x, co, p)], a, vh, vw)

    shape = (tile, tile, tiles, co) if channels_last else (co, tiles, tile, tile)
    element = unpacked if channels_last else lambda co, p, vh, vw: unpacked(vh, vw, p, co)
    inverse = compute(shape, element, "inverse", rule("inverse"))

    def output(n: Value, h: Value, w: Value, co: Value) -> Value:
        p = n * (rows * columns) + h // tile * columns + w // tile
        return inverse[(h % tile, w % tile, p, co) if channels_last else (co, p, h % tile, w % tile)]

    shape = arrange(layout, n, down.outputs, across.outputs, co)
    result = compute(shape, output if channels_last else lambda n, co, h, w: output(n, h, w, co), "conv2d_winograd")
    return program([data, weight], [result])


def _kernel_pack(weight: Tensor, g: Tensor, shape: tuple[int, ...], channels_last: bool) -> Tensor:
    if channels_last:
        return compute(
            shape, lambda eps, nu, co, ci: _weight_sum(lambda y, x: weight[y, x, ci, co], g, eps, nu), "kernel_pack"
        )
    return compute(
        shape, lambda eps, nu, ci, co: _weight_sum(lambda y, x: weight[co, ci, y, x], g, eps, nu), "kernel_pack"
    )


def _batched_product(data: Tensor, weights: Tensor, wide: str, channels_last: bool) -> Tensor:
    alpha = data.shape[0]
    if channels_last:
        (tiles, depth), outputs = data.shape[2:], weights.shape[2]
        ci = reduce_axis(depth, "ci")
        return compute(
            (alpha, alpha, tiles, outputs),
            lambda eps, nu, p, co: functions.sum(
                data[eps, nu, p, ci].astype(wide) * weights[eps, nu, co, ci].astype(wide), ci
            ),
            "bgemm",
        )
    (depth, tiles), outputs = data.shape[2:], weights.shape[3]
    ci = reduce_axis(depth, "ci")
    return compute(
        (alpha, alpha, outputs, tiles),
        lambda eps, nu, co, p: functions.sum(
            data[eps, nu, ci, p].astype(wide) * weights[eps, nu, ci, co].astype(wide), ci
        ),
        "bgemm",
    )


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
    alpha, channels_last = tile + kernel - 1, arrange(layout, 0, 0, 0, 1)[-1] == 1

    def transformed(eps: Value, nu: Value, co: Value, ci: Value) -> Reduction:
        return _weight_sum(lambda y, x: weight[co, ci, y, x], g, eps, nu)

    shape = (alpha, alpha, co, ci) if channels_last else (alpha, alpha, ci, co)
    element = transformed if channels_last else lambda eps, nu, ci, co: transformed(eps, nu, co, ci)
    return program([weight], [compute(shape, element, "transform_weight")])
