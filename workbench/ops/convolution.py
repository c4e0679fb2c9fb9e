"""Direct convolutions, and the layer that they share with Winograd's."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import ReduceAxis, Reduction
from workbench.frontend.expressions.tensors import Tensor, placeholder, positive, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type, as_result
from workbench.ops.named_axes import At, Index, Stages, stage

Pair = int | Sequence[int]
Padding = int | str | Sequence[int]
T = TypeVar("T")

IMAGE_LAYOUTS = ("NHWC", "NCHW")
SEQUENCE_LAYOUTS = ("NWC", "NCW")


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

    def source(self, output: Index, tap: Index) -> Index:
        """The padded position that an output reads for one of the kernel's taps."""
        return output * self.stride + tap * self.dilation

    def inside(self, position: Index) -> list[Value | bool]:
        """The conditions for a padded position to be in the image, less those that always hold."""
        conditions: list[Value | bool] = []
        if self.before:
            conditions.append(position >= self.before)
        if self.after:
            conditions.append(position < self.before + self.size)
        return conditions


def pair_of(value: Pair, what: str) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, list | tuple) else (value, value)
    if len(pair) != 2:
        raise WorkbenchError(f"{what} must be one number or a pair, not {value!r}.")
    return positive(pair[0], what), positive(pair[1], what)


def _same_padding(size: int, kernel: int, stride: int, dilation: int) -> int:
    """The padding, of both ends together, that gives a side ⌈size / stride⌉ outputs."""
    last_start = (size - 1) // stride * stride
    reach = (kernel - 1) * dilation + 1
    return max(last_start + reach - size, 0)


def margins_of(padding: Padding, same: list[int]) -> list[int]:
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
    kernels = pair_of(kernel, "kernel")
    strides = pair_of(stride, "stride")
    dilations = pair_of(dilation, "dilation")
    vertical, horizontal = zip(sizes, kernels, strides, dilations, strict=True)
    top, left, bottom, right = margins_of(padding, [_same_padding(*vertical), _same_padding(*horizontal)])
    along_h = Window(*vertical, top, bottom)
    along_w = Window(*horizontal, left, right)
    if along_h.outputs < 1 or along_w.outputs < 1:
        raise WorkbenchError(
            f"The dilated kernel is larger than the padded image, which is {along_h.padded}×{along_w.padded}."
        )
    return along_h, along_w


def checked_layout(layout: str, allowed: tuple[str, ...] = IMAGE_LAYOUTS) -> str:
    if layout not in allowed:
        raise WorkbenchError(f"layout must be {' or '.join(map(repr, allowed))}, not {layout!r}.")
    return layout


def arrange(layout: str, n: T, h: T, w: T, c: T) -> tuple[T, ...]:
    """An image's sizes or indices, in the order of `layout`. A sequence has no height."""
    by_letter = {"N": n, "H": h, "W": w, "C": c}
    return tuple(by_letter[letter] for letter in layout)


def arrange_weight(layout: str, h: T, w: T, ci: T, co: T) -> tuple[T, ...]:
    taps = (h, w) if "H" in layout else (w,)
    return (*taps, ci, co) if layout.endswith("C") else (co, ci, *taps)


def channels_of_a_group(ci: int, co: int, groups: int) -> tuple[int, int]:
    ci, co, groups = positive(ci, "ci"), positive(co, "co"), positive(groups, "groups")
    if ci % groups or co % groups:
        raise WorkbenchError(f"groups must divide both ci and co, and {groups} does not divide both {ci} and {co}.")
    return ci // groups, co // groups


@dataclass(frozen=True, slots=True)
class Layer:
    """The sizes of a convolution. A sequence is an image of one row, and `ci` and `co` are those of one group."""

    layout: str
    n: int
    along_h: Window
    along_w: Window
    groups: int
    ci: int
    co: int

    @classmethod
    def of_images(cls, layout: str, n: int, sides: tuple[Window, Window], ci: int, co: int, groups: int = 1) -> Layer:
        own_ci, own_co = channels_of_a_group(ci, co, groups)
        return cls(checked_layout(layout), positive(n, "n"), *sides, int(groups), own_ci, own_co)

    @classmethod
    def of_sequences(cls, layout: str, n: int, along_w: Window, ci: int, co: int, groups: int) -> Layer:
        one_row = Window(size=1, kernel=1, stride=1, dilation=1, before=0, after=0)
        layer = cls.of_images("NHWC", n, (one_row, along_w), ci, co, groups)
        return replace(layer, layout=checked_layout(layout, SEQUENCE_LAYOUTS))

    @property
    def data_shape(self) -> tuple[int, ...]:
        return arrange(self.layout, self.n, self.along_h.size, self.along_w.size, self.groups * self.ci)

    @property
    def weight_shape(self) -> tuple[int, ...]:
        return arrange_weight(self.layout, self.along_h.kernel, self.along_w.kernel, self.ci, self.groups * self.co)

    @property
    def result_shape(self) -> tuple[int, ...]:
        return arrange(self.layout, self.n, self.along_h.outputs, self.along_w.outputs, self.groups * self.co)

    def group_of(self, co: Index) -> tuple[Index, Index]:
        """The group of an output channel, and its number within that."""
        return (0, co) if self.groups == 1 else (co // self.co, co % self.co)

    @property
    def weight_axes(self) -> tuple[str, ...]:
        return arrange_weight(self.layout, "y", "x", "ci", "co")

    @property
    def result_axes(self) -> tuple[str, ...]:
        return arrange(self.layout, "n", "h", "w", "co")


def sequence_window(w: int, kernel: int, stride: int, padding: Padding, dilation: int) -> Window:
    """The window of a convolution in one dimension, whose `padding` may be (left, right)."""
    if isinstance(padding, list | tuple) and len(padding) not in (1, 2):
        raise WorkbenchError(f"padding must be a number, (left, right), 'same' or 'valid', not {padding!r}.")
    if not isinstance(padding, str):
        ends: Sequence[Any] = padding if isinstance(padding, list | tuple) else [padding]
        padding = [0, ends[0], 0, ends[-1]]
    _, along_w = windows(1, w, (1, kernel), (1, stride), padding, (1, dilation))
    return along_w


def padded(data: Tensor, layout: str, along_h: Window, along_w: Window, annotations: dict[str, str]) -> Tensor:
    """`data` with zeros around it, in a stage named as data_pad is."""

    def element(at: At) -> Value:
        pixel = data[arrange(layout, at.pn, at.ph - along_h.before, at.pw - along_w.before, at.pc)]
        inside = [*along_h.inside(at.ph), *along_w.inside(at.pw)]
        return functions.if_then_else(functions.all(inside), pixel, 0) if inside else pixel

    channels = data.shape[layout.index("C")]
    shape = arrange(layout, data.shape[0], along_h.padded, along_w.padded, channels)
    return stage(f"{data.name}_pad", arrange(layout, "pn", "ph", "pw", "pc"), shape, element, annotations)


def _image(data: Tensor, layer: Layer) -> Tensor:
    if all(window.padded == window.size for window in (layer.along_h, layer.along_w)):
        return data
    return padded(data, layer.layout, layer.along_h, layer.along_w, {})


def _by_groups(
    layer: Layer,
    name: str,
    axes: Sequence[str],
    shape: Sequence[int],
    channel: str,
    element: Callable[[At, Index, Index], Reduction],
) -> Tensor:
    """A stage whose axis `channel` runs over all output channels. `element` also takes the group and that channel."""

    def whole(at: At) -> Reduction:
        co = getattr(at, channel)
        return element(at, layer.group_of(co)[0], co)

    if layer.groups == 1 or 1 in (layer.ci, layer.co):
        return stage(name, axes, shape, whole)

    # With an axis of its own for the groups it is a batched matmul, which the rules can tile.
    split = {"sums": " ".join(axes).replace(channel, f"g {channel}")}
    stages = Stages(split, dict(zip(axes, shape, strict=True)) | {"g": layer.groups, channel: layer.co})
    sums = stages.compute("sums", lambda at: element(at, at.g, at.g * layer.co + at.co), name=name)

    def joined(at: At) -> Value:
        group, co = layer.group_of(at.co)
        return sums[stages.index("sums", at.but(g=group, co=co))]

    return stage(f"{name}_joined", axes, shape, joined)


def _convolved(layer: Layer, data: Tensor, weight: Tensor, out_dtype: str | None, name: str, channel: str) -> Tensor:
    layout, along_h, along_w = layer.layout, layer.along_h, layer.along_w
    image = _image(data, layer)
    wide = accumulator_type(data.dtype, weight.dtype, out_dtype)
    rh = reduce_axis(along_h.kernel, "rh") if "H" in layout else 0
    rw = reduce_axis(along_w.kernel, "rw")
    is_depthwise = layer.ci == 1 and (layer.groups > 1 or name == "depthwise_conv2d")
    rc = 0 if is_depthwise else reduce_axis(layer.ci, "rc")
    axes = [axis for axis in arrange(layout, 0, rh, rw, rc) if isinstance(axis, ReduceAxis)]

    def element(at: At, group: Index, co: Index) -> Reduction:
        y, x = along_h.source(at.h, rh), along_w.source(at.w, rw)
        pixel = image[arrange(layout, at.n, y, x, group * layer.ci + rc)]
        return functions.sum(pixel.astype(wide) * weight[arrange_weight(layout, rh, rw, rc, co)].astype(wide), axes)

    axes_of_result = [channel if axis == "co" else axis for axis in layer.result_axes]
    return as_result(_by_groups(layer, name, axes_of_result, layer.result_shape, channel, element), out_dtype)


def _direct(
    layer: Layer, name: str, dtype: str, out_dtype: str | None, weight_dtype: str | None, constant_weights: bool
) -> Program:
    data = placeholder(layer.data_shape, dtype, name="data")
    weight = placeholder(layer.weight_shape, weight_dtype or dtype, name="weight", constant=constant_weights)
    return program([data, weight], [_convolved(layer, data, weight, out_dtype, name, "co")])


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
    groups: int = 1,
) -> Program:
    """A convolution of `n` images of `h` × `w` from `ci` to `co` channels, in the stages data_pad and conv2d.

    `layout` is "NHWC", with HWIO weights, or "NCHW", with OIHW. `kernel`, `stride` and `dilation` are each a number
    or a pair. `padding` may also be (top, left, bottom, right), "same" or "valid". The types are those of `matmul`.
    With `constant_weights`, whatever a schedule makes of the weights alone is a setup launch. With `groups`, each
    group of output channels reads its own `ci // groups` input channels, and the weight has that many. If a group has
    several inputs and outputs, conv2d has an axis g for the groups, and conv2d_joined merges it with the channels.
    """
    layer = Layer.of_images(layout, n, windows(h, w, kernel, stride, padding, dilation), ci, co, groups)
    return _direct(layer, "conv2d", dtype, out_dtype, weight_dtype, constant_weights)


@ready_made
def conv1d(
    n: int,
    w: int,
    ci: int,
    co: int,
    kernel: int = 3,
    stride: int = 1,
    padding: Padding = 1,
    layout: str = "NWC",
    dilation: int = 1,
    dtype: str = "float32",
    out_dtype: str | None = None,
    *,
    weight_dtype: str | None = None,
    constant_weights: bool = False,
    groups: int = 1,
) -> Program:
    """`conv2d` for `n` sequences of length `w`, in the stages data_pad and conv1d.

    `layout` is "NWC", with WIO weights, or "NCW", with OIW. `padding` is a number, (left, right), "same" or "valid".
    """
    layer = Layer.of_sequences(layout, n, sequence_window(w, kernel, stride, padding, dilation), ci, co, groups)
    return _direct(layer, "conv1d", dtype, out_dtype, weight_dtype, constant_weights)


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
    layer = Layer.of_images(layout, n, windows(h, w, kernel, stride, padding, dilation), c, c, groups=c)
    data = placeholder(layer.data_shape, dtype, name="data")
    weight = placeholder(layer.weight_shape, dtype, name="weight")
    return program([data, weight], [_convolved(layer, data, weight, out_dtype, "depthwise_conv2d", "c")])


@ready_made
def conv2d_weight_gradient(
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
    groups: int = 1,
) -> Program:
    """The gradient of a loss by the weights of the `conv2d` with these arguments, in the weight's shape.

    Its inputs are `data` and `gradient`, which is the loss's gradient by that convolution's result.
    """
    layer = Layer.of_images(layout, n, windows(h, w, kernel, stride, padding, dilation), ci, co, groups)
    data = placeholder(layer.data_shape, dtype, name="data")
    gradient = placeholder(layer.result_shape, dtype, name="gradient")
    image = _image(data, layer)
    wide = accumulator_type(dtype, out_dtype)
    rn = reduce_axis(layer.n, "rn")
    rh, rw = reduce_axis(layer.along_h.outputs, "rh"), reduce_axis(layer.along_w.outputs, "rw")

    def element(at: At, group: Index, co: Index) -> Reduction:
        y, x = layer.along_h.source(rh, at.y), layer.along_w.source(rw, at.x)
        pixel = image[arrange(layout, rn, y, x, group * layer.ci + at.ci)]
        slope = gradient[arrange(layout, rn, rh, rw, co)]
        return functions.sum(pixel.astype(wide) * slope.astype(wide), [rn, rh, rw])

    total = _by_groups(layer, "weight_gradient", layer.weight_axes, layer.weight_shape, "co", element)
    return program([data, gradient], [as_result(total, out_dtype)])
