"""Max and average pooling in one to three dimensions, with fixed or adaptive windows."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

from workbench.frontend.expressions import functions
from workbench.frontend.expressions.tensors import reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.integers import ceil_div
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    Element,
    View,
    axis_names,
    combined,
    converted,
    define,
    of_tensor,
    working_type,
)
from workbench.ir.dtypes import identity
from workbench.ops.named_axes import Index


@dataclass(frozen=True, slots=True)
class _Side:
    """The windows along one dimension. Each has `taps` positions, of which some may lie outside it."""

    taps: int
    position: Callable[[Index, Index], Index]
    """From an output and a tap."""
    inside: Callable[[Index, Index], list[Any]]
    """The conditions for that tap to count, less those that always hold."""
    count: Callable[[Index], Index]
    """What an average divides by."""


def per_side(values: Sequence[int], rank: int) -> list[int]:
    """PyTorch lets one number stand for all sides."""
    return list(values) * (rank if len(values) == 1 else 1)


def _fixed(size: int, outputs: int, taps: int, stride: int, padding: int, dilation: int, counts_padding: bool) -> _Side:
    def position(output: Index, tap: Index) -> Index:
        return output * stride + tap * dilation - padding

    overhang = (outputs - 1) * stride + (taps - 1) * dilation - padding + 1 - size

    def inside(output: Index, tap: Index) -> list[Any]:
        return [position(output, tap) >= 0] * (padding > 0) + [position(output, tap) < size] * (overhang > 0)

    def count(output: Index) -> Index:
        margin = padding if counts_padding else 0
        start = position(output, 0)
        stop = functions.minimum(start + taps, size + margin) if overhang > margin else start + taps
        return stop - (functions.maximum(start, 0) if padding > margin else start)

    return _Side(taps, position, inside, count)


def _adaptive(size: int, outputs: int) -> _Side:
    if size % outputs == 0:
        return _fixed(size, outputs, size // outputs, size // outputs, 0, 1, True)

    def start(output: Index) -> Index:
        return output * size // outputs

    def stop(output: Index) -> Index:
        return ((output + 1) * size + outputs - 1) // outputs

    taps = max(ceil_div((output + 1) * size, outputs) - output * size // outputs for output in range(outputs))
    return _Side(
        taps,
        lambda output, tap: start(output) + tap,
        lambda output, tap: [start(output) + tap < size, start(output) + tap < stop(output)],
        lambda output: stop(output) - start(output),
    )


def _pooled(call: Call, x: View, sides: Sequence[_Side], reducer: str, name: str) -> View:
    first = x.rank - len(sides)
    names = axis_names(x.order)[first:]
    taps = [reduce_axis(side.taps, f"r{axis}") for side, axis in zip(sides, names, strict=True)]
    dtype = working_type(x.dtype) if reducer == "sum" else x.dtype

    def element(at: Element) -> object:
        windows = list(zip(sides, at[first:], taps, strict=True))
        term = converted(x.read([*at[:first], *(side.position(output, tap) for side, output, tap in windows)]), dtype)
        inside = [test for side, output, tap in windows for test in side.inside(output, tap)]
        if inside:
            term = functions.if_then_else(functions.all(inside), term, identity(reducer, dtype))
        return getattr(functions, reducer)(term, taps)

    return of_tensor(define(name, call.shape, x.order, element), x.order)


def _averaged(call: Call, x: View, sides: Sequence[_Side], divisor: int | None = None) -> View:
    sums = _pooled(call, x, sides, "sum", call.part("sum"))

    def element(at: Element) -> Value:
        if divisor:
            return sums[at] / divisor
        counts = [side.count(output) for side, output in zip(sides, at[-len(sides) :], strict=True)]
        return sums[at] / reduce(operator.mul, (converted(count, sums.dtype) for count in counts))

    return combined([sums], call.shape, sums.dtype, element)


def _fixed_sides(call: Call, x: View, rank: int, *settings: Sequence[int], counts_padding: bool = True) -> list[_Side]:
    kernel, stride, padding, dilation = settings
    by_side = (per_side(values, rank) for values in (kernel, stride or kernel, padding, dilation))
    sides = zip(x.shape[-rank:], call.shape[-rank:], *by_side, strict=True)
    return [partial(_fixed, counts_padding=counts_padding)(*numbers) for numbers in sides]


def _adaptive_sides(call: Call, x: View, rank: int) -> list[_Side]:
    return list(map(_adaptive, x.shape[-rank:], call.shape[-rank:]))


def _enter(rank: int) -> None:
    """The shape of the result already tells whether `ceil_mode` has added a window."""

    @converts(f"max_pool{rank}d")
    def max_pool(call: Call, x: View, *settings: Any) -> View:
        return _pooled(call, x, _fixed_sides(call, x, rank, *settings[:4]), "max", call.name)

    @converts(f"max_pool{rank}d_with_indices")
    def max_pool_with_indices(call: Call, x: View, *settings: Any) -> list[View]:
        return [max_pool(call, x, *settings)]

    @converts(f"avg_pool{rank}d")
    def average_pool(call: Call, x: View, *settings: Any) -> View:
        kernel, stride, padding, _, counts_padding, *divisor = settings
        sides = _fixed_sides(call, x, rank, kernel, stride, padding, [1], counts_padding=counts_padding)
        return _averaged(call, x, sides, *divisor)

    @converts(f"adaptive_max_pool{rank}d")
    def adaptive_max_pool(call: Call, x: View, _: object) -> list[View]:
        return [_pooled(call, x, _adaptive_sides(call, x, rank), "max", call.name)]

    @converts(f"adaptive_avg_pool{rank}d _adaptive_avg_pool{rank}d")
    def adaptive_average_pool(call: Call, x: View, _: object) -> View:
        return _averaged(call, x, _adaptive_sides(call, x, rank))


for _rank in (1, 2, 3):
    _enter(_rank)
