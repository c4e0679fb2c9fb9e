"""The transposed convolution, written plainly: zeros between the pixels, and then a convolution."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, placeholder, positive, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type, as_result
from workbench.ops.convolution import Pair, arrange, channels_of_a_group, checked_layout, margins_of, pair_of
from workbench.ops.named_axes import At, Index, stage


@dataclass(frozen=True, slots=True)
class _Side:
    """Pixel `x` and tap `r` add to the output `x * stride + r * dilation - before`."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    extra: int

    @property
    def reach(self) -> int:
        return (self.kernel - 1) * self.dilation

    @property
    def outputs(self) -> int:
        return (self.size - 1) * self.stride + self.reach + 1 - self.before - self.after + self.extra

    def source(self, output: Index, tap: Index) -> Index:
        """The place in the spread image that an output reads for a tap."""
        return output + self.reach - tap * self.dilation

    def pixel(self, place: Index) -> tuple[Index, list[Value | bool]]:
        """The pixel at a place in the spread image, and the conditions for there to be one."""
        offset = place + self.before - self.reach
        conditions: list[Value | bool] = [offset >= 0, offset < self.size * self.stride]
        if self.stride == 1:
            return offset, conditions
        return offset // self.stride, [*conditions, offset % self.stride == 0]


def _output_padding(given: Pair, strides: Sequence[int], dilations: Sequence[int]) -> list[int]:
    pair = list(given) if isinstance(given, list | tuple) else [given, given]
    extras = [int(extra) for extra in pair if isinstance(extra, numbers.Integral)]
    if len(pair) != 2 or len(extras) != 2 or min(extras) < 0:
        raise WorkbenchError(f"output_padding must be a number or a pair, none negative, not {given!r}.")
    if any(extra >= max(limits) for extra, *limits in zip(extras, strides, dilations, strict=True)):
        raise WorkbenchError(f"output_padding must be less than the stride or the dilation, and {given!r} is not.")
    return extras


def _spread(data: Tensor, layout: str, along_h: _Side, along_w: _Side) -> Tensor:
    def element(at: At) -> Value:
        y, in_a_row = along_h.pixel(at.ph)
        x, in_a_column = along_w.pixel(at.pw)
        is_pixel = functions.all([*in_a_row, *in_a_column])
        return functions.if_then_else(is_pixel, data[arrange(layout, at.pn, y, x, at.pc)], 0)

    height, width = (side.outputs + side.reach for side in (along_h, along_w))
    shape = arrange(layout, data.shape[0], height, width, data.shape[layout.index("C")])
    return stage("data_spread", arrange(layout, "pn", "ph", "pw", "pc"), shape, element)


@ready_made
def conv2d_transpose(
    n: int,
    h: int,
    w: int,
    ci: int,
    co: int,
    kernel: Pair = 4,
    stride: Pair = 2,
    padding: Pair = 1,
    layout: str = "NHWC",
    dilation: Pair = 1,
    dtype: str = "float32",
    out_dtype: str | None = None,
    *,
    output_padding: Pair = 0,
    weight_dtype: str | None = None,
    constant_weights: bool = False,
    groups: int = 1,
) -> Program:
    """The transposed convolution of `n` images of `h` × `w`, in the stages data_spread and conv2d_transpose.

    Pixel y and tap r add to row `y * stride + r * dilation - padding`. So `padding`, which may also be (top, left,
    bottom, right), crops the result, and `output_padding` lengthens it at the bottom and the right. The weight is
    [kh, kw, ci, co // groups] for "NHWC", and PyTorch's [ci, co // groups, kh, kw] for "NCHW". The other arguments are
    those of `conv2d`. data_spread puts zeros between the pixels, and `split_phases` leaves their products out.
    """
    layout = checked_layout(layout)
    own_ci, own_co = channels_of_a_group(ci, co, groups)
    if isinstance(padding, str):
        raise WorkbenchError(f"padding must be a number, a pair or (top, left, bottom, right), not {padding!r}.")
    top, left, bottom, right = margins_of(padding, same=[])
    sizes = positive(h, "The height"), positive(w, "The width")
    kernels, strides, dilations = pair_of(kernel, "kernel"), pair_of(stride, "stride"), pair_of(dilation, "dilation")
    extras = _output_padding(output_padding, strides, dilations)
    along_h, along_w = map(_Side, sizes, kernels, strides, dilations, (top, left), (bottom, right), extras)
    if along_h.outputs < 1 or along_w.outputs < 1:
        raise WorkbenchError(f"A padding of {padding!r} crops away the whole result.")

    def in_weight(y: Index, x: Index, source: Index, target: Index) -> tuple[Index, ...]:
        return (y, x, source, target) if layout == "NHWC" else (source, target, y, x)

    data = placeholder(arrange(layout, positive(n, "n"), *sizes, ci), dtype, name="data")
    weight_shape = (*kernels, ci, own_co) if layout == "NHWC" else (ci, own_co, *kernels)
    weight = placeholder(weight_shape, weight_dtype or dtype, name="weight", constant=constant_weights)
    image = _spread(data, layout, along_h, along_w)
    wide = accumulator_type(data.dtype, weight.dtype, out_dtype)
    rh, rw, rc = reduce_axis(kernels[0], "rh"), reduce_axis(kernels[1], "rw"), reduce_axis(own_ci, "rc")

    def element(at: At) -> Reduction:
        source, target = (rc, at.co) if groups == 1 else (at.co // own_co * own_ci + rc, at.co % own_co)
        pixel = image[arrange(layout, at.n, along_h.source(at.h, rh), along_w.source(at.w, rw), source)]
        term = pixel.astype(wide) * weight[in_weight(rh, rw, source, target)].astype(wide)
        return functions.sum(term, [rh, rw, rc] if layout == "NHWC" else [rc, rh, rw])

    shape = arrange(layout, n, along_h.outputs, along_w.outputs, co)
    total = stage("conv2d_transpose", arrange(layout, "n", "h", "w", "co"), shape, element)
    return program([data, weight], [as_result(total, out_dtype)])
