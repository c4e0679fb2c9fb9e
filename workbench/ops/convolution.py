"""Direct two-dimensional convolutions."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from workbench.errors import WorkbenchError
from workbench.frontend import functions
from workbench.frontend.functions import ReduceAxis, Reduction
from workbench.frontend.tensors import Tensor, compute, placeholder, positive, program, reduce_axis
from workbench.frontend.values import Value
from workbench.ir.program import Program
from workbench.ops.products import accumulator_type, as_result

Pair = int | Sequence[int]
Padding = int | str | Sequence[int]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Window:
    """How a kernel slides along one side of an image."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int

    @property
    def padded(self) -> int:
        return self.before + self.size + self.after

    @property
    def outputs(self) -> int:
        return (self.padded - (self.kernel - 1) * self.dilation - 1) // self.stride + 1

    def source(self, output: Value, tap: Value) -> Value:
        return output * self.stride + tap * self.dilation

    def inside(self, position: Value) -> list[Value]:
        """The conditions for a padded position to be in the image, less those that always hold."""
        return [position >= self.before] * bool(self.before) + [position < self.before + self.size] * bool(self.after)


def _pair(value: Pair, what: str) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2:
        raise WorkbenchError(f"{what} must be one number or a pair, not {value!r}.")
    return positive(pair[0], what), positive(pair[1], what)


def _margins(padding: Padding, same: list[int]) -> list[int]:
    """(top, left, bottom, right). `same` is the total that each side needs to keep its size."""
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        totals = same if padding.lower() == "same" else [0, 0]
        return [total // 2 for total in totals] + [total - total // 2 for total in totals]
    given = list(padding) if isinstance(padding, list | tuple) else [padding]
    margins = [int(margin) for margin in given if isinstance(margin, numbers.Integral) and int(margin) >= 0]
    if len(margins) != len(given) or len(given) not in (1, 2, 4):
        raise WorkbenchError(
            f"padding must be a number, a pair or (top, left, bottom, right), none negative, or 'same' or 'valid', "
            f"not {padding!r}."
        )
    return margins * (4 // len(margins))


def windows(h: int, w: int, kernel: Pair, stride: Pair, padding: Padding, dilation: Pair) -> tuple[Window, Window]:
    """The vertical and the horizontal window, with every way to write their arguments resolved."""
    sizes = positive(h, "The height"), positive(w, "The width")
    sides = list(zip(sizes, _pair(kernel, "kernel"), _pair(stride, "stride"), _pair(dilation, "dilation"), strict=True))
    margins = _margins(padding, [max((size - 1) // s * s + (k - 1) * d + 1 - size, 0) for size, k, s, d in sides])
    down, across = (Window(*side, margins[n], margins[n + 2]) for n, side in enumerate(sides))
    if down.outputs < 1 or across.outputs < 1:
        raise WorkbenchError(
            f"The dilated kernel is larger than the padded image, which is {down.padded}×{across.padded}."
        )
    return down, across


def checked_layout(layout: str) -> str:
    if layout not in ("NHWC", "NCHW"):
        raise WorkbenchError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}.")
    return layout


def arrange(layout: str, n: T, h: T, w: T, c: T) -> tuple[T, T, T, T]:
    return (n, h, w, c) if checked_layout(layout) == "NHWC" else (n, c, h, w)


def _filter(layout: str, h: T, w: T, ci: T, co: T) -> tuple[T, T, T, T]:
    return (h, w, ci, co) if layout == "NHWC" else (co, ci, h, w)


def padded(data: Tensor, layout: str, down: Window, across: Window, annotations: dict[str, str]) -> Tensor:
    def nhwc(pn: Value, ph: Value, pw: Value, pc: Value) -> Value:
        pixel = data[arrange(layout, pn, ph - down.before, pw - across.before, pc)]
        inside = [*down.inside(ph), *across.inside(pw)]
        return functions.if_then_else(functions.all(inside), pixel, 0) if inside else pixel

    shape = arrange(layout, data.shape[0], down.padded, across.padded, data.shape[layout.index("C")])
    return compute(
        shape, nhwc if layout == "NHWC" else lambda pn, pc, ph, pw: nhwc(pn, ph, pw, pc), "data_pad", annotations
    )


def _terms(
    data: Tensor, weight: Tensor, layout: str, down: Window, across: Window, out_dtype: str | None
) -> tuple[Callable[..., Value], ReduceAxis, ReduceAxis]:
    """The product of a pixel and a tap, and the two axes that run over the taps."""
    unpadded = (down.padded, across.padded) == (down.size, across.size)
    image = data if unpadded else padded(data, layout, down, across, {})
    rh, rw = reduce_axis(down.kernel, "rh"), reduce_axis(across.kernel, "rw")
    wide = accumulator_type(data.dtype, weight.dtype, out_dtype)

    def term(n: Value, h: Value, w: Value, channel: Value, ci: Value, co: Value) -> Value:
        pixel = image[arrange(layout, n, down.source(h, rh), across.source(w, rw), channel)]
        return pixel.astype(wide) * weight[_filter(layout, rh, rw, ci, co)].astype(wide)

    return term, rh, rw


def conv2d(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: Pair = 3,
    stride: Pair = 1,
    padding: Padding = 1,
    layout: str = "NHWC",
    dilation: Pair = 1,
    dtype: str = "float32",
    out_dtype: str | None = None,
    *,
    weight_dtype: str | None = None,
) -> Program:
    """A convolution of (data, weight) as NHWC and HWIO, or NCHW and OIHW, in the stages data_pad and conv2d."""
    down, across = windows(h, w, kernel, stride, padding, dilation)
    data = placeholder(arrange(layout, n, h, w, ci), dtype, name="data")
    weight = placeholder(_filter(layout, down.kernel, across.kernel, ci, co), weight_dtype or dtype, name="weight")
    term, rh, rw = _terms(data, weight, layout, down, across, out_dtype)
    rc = reduce_axis(ci, "rc")

    def nhwc(n: Value, h: Value, w: Value, co: Value) -> Reduction:
        return functions.sum(term(n, h, w, rc, rc, co), [rh, rw, rc] if layout == "NHWC" else [rc, rh, rw])

    shape = arrange(layout, n, down.outputs, across.outputs, co)
    total = compute(shape, nhwc if layout == "NHWC" else lambda n, co, h, w: nhwc(n, h, w, co), name="conv2d")
    return program([data, weight], [as_result(total, out_dtype)])


def depthwise_conv2d(
    n: int,
    h: int,
    w: int,
    c: int,
    kernel: Pair = 3,
    stride: Pair = 1,
    padding: Padding = 1,
    layout: str = "NHWC",
    dilation: Pair = 1,
    dtype: str = "float32",
    out_dtype: str | None = None,
) -> Program:
    """Each channel convolved with its own kernel. The weight is [kh, kw, 1, c] for NHWC and [c, 1, kh, kw] for NCHW."""
    down, across = windows(h, w, kernel, stride, padding, dilation)
    data = placeholder(arrange(layout, n, h, w, c), dtype, name="data")
    weight = placeholder(_filter(layout, down.kernel, across.kernel, 1, c), dtype, name="weight")
    term, rh, rw = _terms(data, weight, layout, down, across, out_dtype)

    def nhwc(n: Value, h: Value, w: Value, c: Value) -> Reduction:
        return functions.sum(term(n, h, w, c, 0, c), [rh, rw])

    shape = arrange(layout, n, down.outputs, across.outputs, c)
    total = compute(shape, nhwc if layout == "NHWC" else lambda n, c, h, w: nhwc(n, h, w, c), name="depthwise_conv2d")
    return program([data, weight], [as_result(total, out_dtype)])
