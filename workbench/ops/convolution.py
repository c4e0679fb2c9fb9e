"""Direct two-dimensional convolutions."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import ReduceAxis, Reduction
from workbench.frontend.expressions.tensors import Tensor, compute, placeholder, positive, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type, as_result

Pair = int | Sequence[int]
Padding = int | str | Sequence[int]
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Window:
    """How a kernel slides along one side of an image, which has the padding `before` and `after` it.

    The keys of stored tuning records hold these fields, in this order.
    """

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
        """The padded position that an output reads for one of the kernel's taps."""
        return output * self.stride + tap * self.dilation

    def inside(self, position: Value) -> list[Value]:
        """The conditions for a padded position to be in the image, less those that always hold."""
        conditions = []
        if self.before:
            conditions.append(position >= self.before)
        if self.after:
            conditions.append(position < self.before + self.size)
        return conditions


def _pair(value: Pair, what: str) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2:
        raise WorkbenchError(f"{what} must be one number or a pair, not {value!r}.")
    return positive(pair[0], what), positive(pair[1], what)


def _same_padding(size: int, kernel: int, stride: int, dilation: int) -> int:
    """The padding, of both ends together, that gives a side ⌈size / stride⌉ outputs."""
    last_start = (size - 1) // stride * stride
    reach = (kernel - 1) * dilation + 1
    return max(last_start + reach - size, 0)


def _margins(padding: Padding, same: list[int]) -> list[int]:
    """(top, left, bottom, right). `same` has the `_same_padding` of the height and of the width."""
    if isinstance(padding, str) and padding.lower() in ("same", "valid"):
        totals = same if padding.lower() == "same" else [0, 0]
        before = [total // 2 for total in totals]
        after = [total - total // 2 for total in totals]
        return before + after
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
    kernels = _pair(kernel, "kernel")
    strides = _pair(stride, "stride")
    dilations = _pair(dilation, "dilation")
    vertical, horizontal = zip(sizes, kernels, strides, dilations, strict=True)
    top, left, bottom, right = _margins(padding, [_same_padding(*vertical), _same_padding(*horizontal)])
    along_h = Window(*vertical, top, bottom)
    along_w = Window(*horizontal, left, right)
    if along_h.outputs < 1 or along_w.outputs < 1:
        raise WorkbenchError(
            f"The dilated kernel is larger than the padded image, which is {along_h.padded}×{along_w.padded}."
        )
    return along_h, along_w


def checked_layout(layout: str) -> str:
    if layout not in ("NHWC", "NCHW"):
        raise WorkbenchError(f"layout must be 'NHWC' or 'NCHW', not {layout!r}.")
    return layout


def arrange(layout: str, n: T, h: T, w: T, c: T) -> tuple[T, T, T, T]:
    """An image's sizes or indices, in the order of `layout`."""
    return (n, h, w, c) if checked_layout(layout) == "NHWC" else (n, c, h, w)


def _arrange_weight(layout: str, h: T, w: T, ci: T, co: T) -> tuple[T, T, T, T]:
    return (h, w, ci, co) if layout == "NHWC" else (co, ci, h, w)


def padded(data: Tensor, layout: str, along_h: Window, along_w: Window, annotations: dict[str, str]) -> Tensor:
    """The stage data_pad: `data` with zeros around it."""

    def nhwc(pn: Value, ph: Value, pw: Value, pc: Value) -> Value:
        pixel = data[arrange(layout, pn, ph - along_h.before, pw - along_w.before, pc)]
        inside = [*along_h.inside(ph), *along_w.inside(pw)]
        return functions.if_then_else(functions.all(inside), pixel, 0) if inside else pixel

    def nchw(pn: Value, pc: Value, ph: Value, pw: Value) -> Value:
        return nhwc(pn, ph, pw, pc)

    channels = data.shape[layout.index("C")]
    shape = arrange(layout, data.shape[0], along_h.padded, along_w.padded, channels)
    element = nhwc if layout == "NHWC" else nchw
    return compute(shape, element, "data_pad", annotations)


def _summand(
    data: Tensor, weight: Tensor, layout: str, along_h: Window, along_w: Window, out_dtype: str | None
) -> tuple[Callable[..., Value], ReduceAxis, ReduceAxis]:
    """A pixel times a tap, as a function of their indices, and the two reduction axes that run over the taps."""
    unpadded = (along_h.padded, along_w.padded) == (along_h.size, along_w.size)
    image = data if unpadded else padded(data, layout, along_h, along_w, {})
    rh, rw = reduce_axis(along_h.kernel, "rh"), reduce_axis(along_w.kernel, "rw")
    wide = accumulator_type(data.dtype, weight.dtype, out_dtype)

    def term(n: Value, h: Value, w: Value, channel: Value, ci: Value, co: Value) -> Value:
        pixel = image[arrange(layout, n, along_h.source(h, rh), along_w.source(w, rw), channel)]
        return pixel.astype(wide) * weight[_arrange_weight(layout, rh, rw, ci, co)].astype(wide)

    return term, rh, rw


@ready_made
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
    constant_weights: bool = False,
) -> Program:
    """A convolution of `n` images of `h` × `w` from `ci` to `co` channels, in the stages data_pad and conv2d.

    `layout` is "NHWC", with HWIO weights, or "NCHW", with OIHW. `kernel`, `stride` and `dilation` are each a number
    or a pair. `padding` may also be (top, left, bottom, right), "same" or "valid". The types are those of `matmul`.
    With `constant_weights`, whatever a schedule makes of the weights alone is a setup launch.
    """
    along_h, along_w = windows(h, w, kernel, stride, padding, dilation)
    data = placeholder(arrange(layout, n, h, w, ci), dtype, name="data")
    weight_shape = _arrange_weight(layout, along_h.kernel, along_w.kernel, ci, co)
    weight = placeholder(weight_shape, weight_dtype or dtype, name="weight", constant=constant_weights)
    term, rh, rw = _summand(data, weight, layout, along_h, along_w, out_dtype)
    rc = reduce_axis(ci, "rc")
    axes = [rh, rw, rc] if layout == "NHWC" else [rc, rh, rw]

    def nhwc(n: Value, h: Value, w: Value, co: Value) -> Reduction:
        return functions.sum(term(n, h, w, rc, rc, co), axes)

    def nchw(n: Value, co: Value, h: Value, w: Value) -> Reduction:
        return nhwc(n, h, w, co)

    shape = arrange(layout, n, along_h.outputs, along_w.outputs, co)
    element = nhwc if layout == "NHWC" else nchw
    total = compute(shape, element, name="conv2d")
    return program([data, weight], [as_result(total, out_dtype)])


@ready_made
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
    """Each of `c` channels convolved with its own kernel. The other arguments are those of `conv2d`.

    The weight is [kh, kw, 1, c] for NHWC and [c, 1, kh, kw] for NCHW.
    """
    along_h, along_w = windows(h, w, kernel, stride, padding, dilation)
    data = placeholder(arrange(layout, n, h, w, c), dtype, name="data")
    weight = placeholder(_arrange_weight(layout, along_h.kernel, along_w.kernel, 1, c), dtype, name="weight")
    term, rh, rw = _summand(data, weight, layout, along_h, along_w, out_dtype)

    def nhwc(n: Value, h: Value, w: Value, c: Value) -> Reduction:
        return functions.sum(term(n, h, w, c, 0, c), [rh, rw])

    def nchw(n: Value, c: Value, h: Value, w: Value) -> Reduction:
        return nhwc(n, h, w, c)

    shape = arrange(layout, n, along_h.outputs, along_w.outputs, c)
    element = nhwc if layout == "NHWC" else nchw
    total = compute(shape, element, name="depthwise_conv2d")
    return program([data, weight], [as_result(total, out_dtype)])
