"""Convolutions: those of `wb.ops` in one and two dimensions, directly or by Winograd's algorithm."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from workbench import ops
from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.inclusion import include
from workbench.frontend.expressions.tensors import Tensor, reduce_axis
from workbench.interop.importing.operators.norms import affine, by_channel
from workbench.interop.importing.operators.pooling import per_side
from workbench.interop.importing.operators.shapes import padded
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    Element,
    Order,
    Shape,
    View,
    channels_last,
    combined,
    converted,
    define,
    moved,
    of_tensor,
    reshaped,
    row_major,
    tensor_of,
    working_type,
)
from workbench.ir.program import Program

_LAYOUTS = {(1, True): "NWC", (1, False): "NCW", (2, True): "NHWC", (2, False): "NCHW"}


@dataclass(frozen=True, slots=True)
class _Convolution:
    """`x` has a batch dimension, and `weight` is [co, ci of a group, taps]. The lists have an entry for each side."""

    x: View
    weight: View
    stride: list[int]
    margins: list[tuple[int, int]]
    dilation: list[int]
    groups: int
    shape: Shape

    @property
    def kernel(self) -> Shape:
        return self.weight.shape[2:]

    @property
    def suits_winograd(self) -> bool:
        is_depthwise = self.groups > 1 and self.weight.shape[1] == 1
        return set(self.kernel) == {3} and {*self.stride, *self.dilation} == {1} and not is_depthwise


@converts("conv1d conv2d conv3d")
def convolve(
    call: Call,
    x: View,
    weight: View,
    bias: View | None,
    stride: Sequence[int],
    padding: Sequence[int] | str,
    dilation: Sequence[int],
    groups: int,
) -> View:
    rank = weight.rank - 2
    dilations = per_side(dilation, rank)
    if isinstance(padding, str):
        reaches = [(taps - 1) * gap for taps, gap in zip(weight.shape[2:], dilations, strict=True)]
        margins = [(reach // 2, reach - reach // 2) if padding == "same" else (0, 0) for reach in reaches]
    else:
        margins = [(margin, margin) for margin in per_side(padding, rank)]
    x, shape = _batched(call, x, rank)
    layer = _Convolution(x, weight, per_side(stride, rank), margins, dilations, groups, shape)
    tile = _winograd_tile(call, layer)
    return _finished(call, _ready_made(call, layer, tile) if rank <= 2 else _direct(call, layer), bias)


@converts("conv_transpose1d conv_transpose2d conv_transpose3d")
def convolve_transposed(
    call: Call,
    x: View,
    weight: View,
    bias: View | None,
    stride: Sequence[int],
    padding: Sequence[int],
    output_padding: Sequence[int],
    groups: int,
    dilation: Sequence[int],
) -> View:
    rank = weight.rank - 2
    _refuse_winograd(call, "transposed")
    strides, paddings, extras, dilations = (per_side(x, rank) for x in (stride, padding, output_padding, dilation))
    x, shape = _batched(call, x, rank)
    if rank <= 2:
        result = _ready_made_transposed(call, x, weight, groups, strides, paddings, extras, dilations)
        return _finished(call, reshaped(result, shape), bias)
    # It is a convolution by the flipped kernel, of the input with zeros between its pixels.
    margins = []
    for taps, gap, cropped, extra in zip(weight.shape[2:], dilations, paddings, extras, strict=True):
        margins.append(((taps - 1) * gap - cropped, (taps - 1) * gap - cropped + extra))
    layer = _Convolution(_spread(x, strides), _flipped(weight, groups), [1] * rank, margins, dilations, groups, shape)
    return _finished(call, _direct(call, layer), bias)


@converts("convolution _convolution")
def convolution(call: Call, x: View, weight: View, bias: View | None, *settings: Any) -> View:
    stride, padding, dilation, is_transposed, output_padding, groups, *_ = settings
    if is_transposed:
        return convolve_transposed(call, x, weight, bias, stride, padding, output_padding, groups, dilation)
    return convolve(call, x, weight, bias, stride, padding, dilation, groups)


def _batched(call: Call, x: View, rank: int) -> tuple[View, Shape]:
    """The input and the result's shape, with a batch of one if they have none."""
    if x.rank == rank + 2:
        return x, call.shape
    return reshaped(x, (1, *x.shape)), (1, *call.shape)


def _finished(call: Call, result: View, bias: View | None) -> View:
    return reshaped(affine(result, None, by_channel(bias, result)), call.shape)


def _refuse_winograd(call: Call, kind: str) -> None:
    call.convolutions.setdefault(call.layer, False)
    if call.layer and call.options.names_itself(call.layer) and call.options.tile(call.layer) is not None:
        raise WorkbenchError(f"A {kind} convolution cannot be taken as Winograd's.")


def _winograd_tile(call: Call, layer: _Convolution) -> Any:
    if len(layer.kernel) > 2:
        return _refuse_winograd(call, "three-dimensional")
    is_named = call.is_own_layer and call.options.names_itself(call.layer)
    tile = call.options.tile(call.layer) if is_named or layer.suits_winograd else None
    call.convolutions[call.layer] = call.convolutions.get(call.layer, False) or tile is not None
    return tile


def _orders(call: Call, rank: int) -> tuple[Order, Order]:
    """Of the images and of the weights."""
    if call.options.channels_last:
        return channels_last(rank), (*range(2, rank), 1, 0)
    return row_major(rank), row_major(rank)


def _ready_made(call: Call, layer: _Convolution, tile: Any) -> View:
    batch, channels, *sides = layer.x.shape
    rank = len(sides)

    def setting(values: Sequence[int]) -> Any:
        return values[0] if len(set(values)) == 1 else tuple(values)

    befores, afters = zip(*layer.margins, strict=True)
    keywords = {
        "kernel": setting(layer.kernel),
        "stride": setting(layer.stride),
        "padding": setting([*befores, *afters]),
        "dilation": setting(layer.dilation),
        "layout": _LAYOUTS[rank, call.options.channels_last],
        "dtype": layer.x.dtype,
        "groups": layer.groups,
    }
    make: Callable[..., Program] = ops.conv1d if rank == 1 else ops.conv2d
    if tile is not None:
        make = ops.conv1d_winograd if rank == 1 else ops.conv2d_winograd
        keywords |= {"tile": tile, "points": call.options.points(call.layer)}
    program = make(batch, *sides, channels, layer.shape[1], **keywords)
    order, weight_order = _orders(call, layer.x.rank)
    return _included(call, program, layer.x, order, layer.weight, weight_order)


def _ready_made_transposed(call: Call, x: View, weight: View, groups: int, *settings: list[int]) -> View:
    strides, paddings, extras, dilations = settings
    if x.rank == 3:  # a sequence is an image of one row
        x, weight = (reshaped(each, (*each.shape[:2], 1, each.shape[2])) for each in (x, weight))
        strides, paddings, extras, dilations = [1, *strides], [0, *paddings], [0, *extras], [1, *dilations]
    batch, channels, height, width = x.shape
    layout = _LAYOUTS[2, call.options.channels_last]
    program = ops.conv2d_transpose(
        batch,
        height,
        width,
        channels,
        weight.shape[1] * groups,
        kernel=weight.shape[2:],
        stride=strides,
        padding=paddings,
        layout=layout,
        dilation=dilations,
        dtype=x.dtype,
        output_padding=extras,
        groups=groups,
    )
    order, _ = _orders(call, 4)
    return _included(call, program, x, order, weight, (2, 3, 0, 1) if layout == "NHWC" else row_major(4))


def _included(call: Call, program: Program, x: View, order: Order, weight: View, weight_order: Order) -> View:
    data = tensor_of(x, call.part("data"), order)
    result = include(program, data, tensor_of(weight, call.part("filters"), weight_order), name=call.name)
    assert isinstance(result, Tensor)
    return of_tensor(result, order)


def _direct(call: Call, layer: _Convolution) -> View:
    """In any number of dimensions, and with margins that may be negative."""
    order, weight_order = _orders(call, layer.x.rank)
    image = of_tensor(tensor_of(padded(layer.x, layer.margins, 0), call.part("data_pad"), order), order)
    weight = of_tensor(tensor_of(layer.weight, call.part("filters"), weight_order), weight_order)
    outputs, inputs = weight.shape[:2]
    taps = [reduce_axis(size, f"r{side}") for size, side in zip(layer.kernel[::-1], "whd", strict=False)][::-1]
    channel = reduce_axis(inputs, "rc")
    wide = working_type(call.dtype)

    def element(at: Element) -> object:
        n, co, *place = at
        steps = zip(place, layer.stride, taps, layer.dilation, strict=True)
        first = co // (outputs // layer.groups) * inputs if layer.groups > 1 else 0
        pixel = image.read([n, first + channel, *(output * stride + tap * gap for output, stride, tap, gap in steps)])
        term = converted(pixel, wide) * converted(weight.read([co, channel, *taps]), wide)
        return functions.sum(term, [*taps, channel] if call.options.channels_last else [channel, *taps])

    return of_tensor(define(call.name, layer.shape, order, element), order)


def _spread(x: View, strides: Sequence[int]) -> View:
    shape = (*x.shape[:2], *((size - 1) * stride + 1 for size, stride in zip(x.shape[2:], strides, strict=True)))

    def element(at: Element) -> object:
        on_a_pixel = [index % stride == 0 for index, stride in zip(at[2:], strides, strict=True) if stride > 1]
        pixel = x.read([*at[:2], *map(operator.floordiv, at[2:], strides)])
        return functions.if_then_else(functions.all(on_a_pixel), pixel, 0) if on_a_pixel else pixel

    return combined([x], shape, x.dtype, element)


def _flipped(weight: View, groups: int) -> View:
    """[ci, co of a group, taps]   ->   [co, ci of a group, taps from the last]"""
    all_inputs, outputs, *kernel = weight.shape
    inputs = all_inputs // groups

    def source(at: Element) -> Element:
        co, ci, *taps = at
        return [co // outputs * inputs + ci, co % outputs, *(n - 1 - tap for n, tap in zip(kernel, taps, strict=True))]

    return moved(weight, (outputs * groups, inputs, *kernel), source)
