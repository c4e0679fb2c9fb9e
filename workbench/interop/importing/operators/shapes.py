"""Operators that only move elements: reshapes, permutes, slices, paddings and concatenation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import accumulate
from math import prod
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.values import Value
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    Element,
    View,
    combined,
    converted,
    expanded,
    moved,
    permuted,
    reshaped,
    with_index,
)
from workbench.ops.named_axes import Index


@converts("view.default _unsafe_view reshape reshape_as view_as flatten unflatten squeeze unsqueeze ravel")
def reshape(call: Call, x: View, *_: object) -> View:
    return reshaped(x, call.shape)


@converts("expand expand_as broadcast_to")
def expand(call: Call, x: View, _: object) -> View:
    return expanded(x, call.shape)


@converts("permute")
def permute(call: Call, x: View, dims: Sequence[int]) -> View:
    return permuted(x, [x.dimension(dim) for dim in dims])


@converts("transpose t")
def transpose(call: Call, x: View, first: int = 0, second: int = -1) -> View:
    swap = {x.dimension(first): x.dimension(second), x.dimension(second): x.dimension(first)}
    return permuted(x, [swap.get(dim, dim) for dim in range(x.rank)])


def sliced(x: View, dim: int, positions: range) -> View:
    if positions == range(x.shape[dim]):
        return x
    shape = (*x.shape[:dim], len(positions), *x.shape[dim + 1 :])
    return moved(x, shape, lambda at: with_index(at, dim, at[dim] * positions.step + positions.start))


@converts("slice.Tensor")
def slice_(call: Call, x: View, dim: int, start: int | None, end: int | None, step: int) -> View:
    return sliced(x, x.dimension(dim), range(x.shape[dim])[start:end:step])


@converts("select.int")
def select(call: Call, x: View, dim: int, index: int) -> View:
    return reshaped(sliced(x, x.dimension(dim), range(x.shape[dim])[index:][:1]), call.shape)


@converts("split split_with_sizes chunk unsafe_split unsafe_chunk")
def split(call: Call, x: View, _: object, dim: int) -> list[View]:
    sizes = [shape[dim] for shape in call.shapes]
    ends = accumulate(sizes)
    return [sliced(x, x.dimension(dim), range(end - size, end)) for size, end in zip(sizes, ends, strict=True)]


@converts("unbind.int")
def unbind(call: Call, x: View, dim: int) -> list[View]:
    return [select(call, x, dim, index) for index in range(x.shape[dim])]


@converts("flip")
def flip(call: Call, x: View, dims: Sequence[int]) -> View:
    for dim in dims if x.rank else ():
        x = sliced(x, x.dimension(dim), range(x.shape[dim])[::-1])
    return x


@converts("roll")
def roll(call: Call, x: View, shifts: Sequence[int], dims: Sequence[int]) -> View:
    if not dims:
        return reshaped(roll(call, reshaped(x, (prod(x.shape),)), shifts, [0]), x.shape)

    def source(at: Element) -> Element:
        for shift, dim in zip(shifts, map(x.dimension, dims), strict=True):
            at = with_index(at, dim, (at[dim] + -shift % x.shape[dim]) % x.shape[dim])
        return at

    return moved(x, x.shape, source)


@converts("repeat")
def repeat(call: Call, x: View, _: object) -> View:
    added = len(call.shape) - x.rank
    return moved(x, call.shape, lambda at: [index % size for index, size in zip(at[added:], x.shape, strict=True)])


@converts("diagonal.default")
def diagonal(call: Call, x: View, offset: int, first: int, second: int) -> View:
    starts = {x.dimension(first): max(-offset, 0), x.dimension(second): max(offset, 0)}

    def source(at: Element) -> Element:
        others = iter(at)
        return [at[-1] + starts[dim] if dim in starts else next(others) for dim in range(x.rank)]

    return moved(x, call.shape, source)


@converts("unfold")
def windows(call: Call, x: View, dim: int, size: int, step: int) -> View:
    along = x.dimension(dim)
    return moved(x, call.shape, lambda at: with_index(at[:-1], along, at[along] * step + at[-1]))


@converts("cat concat concatenate")
def concatenate(call: Call, parts: Sequence[View], dim: int) -> View:
    dim %= len(call.shape)
    parts = [part for part in parts if 0 not in part.shape]
    starts = [0, *accumulate(part.shape[dim] for part in parts)]

    def among(first: int, stop: int, at: Element) -> Value:
        """By halves, so that many parts make no deep expression."""
        if stop - first == 1:
            return converted(parts[first].read(with_index(at, dim, at[dim] - starts[first])), call.dtype)
        middle = (first + stop) // 2
        return functions.if_then_else(at[dim] < starts[middle], among(first, middle, at), among(middle, stop, at))

    return combined(parts, call.shape, call.dtype, lambda at: among(0, len(parts), at))


@converts("stack")
def stack(call: Call, parts: Sequence[View], dim: int) -> View:
    dim %= len(call.shape)
    shape = (*call.shape[:dim], 1, *call.shape[dim + 1 :])
    return concatenate(call, [reshaped(part, shape) for part in parts], dim)


@converts("slice_scatter")
def overwrite_slice(call: Call, x: View, part: View, dim: int, start: int | None, end: int | None, step: int) -> View:
    dim = x.dimension(dim)
    positions = range(x.shape[dim])[start:end:step]

    def element(at: Element) -> Value:
        offset = at[dim] - positions.start
        inside = [offset >= 0, offset < len(positions) * step, *([offset % step == 0] if step > 1 else [])]
        new = converted(part.read(with_index(at, dim, offset // step)), x.dtype)
        return functions.if_then_else(functions.all(inside), new, x.read(at))

    return combined([x, part], x.shape, x.dtype, element) if positions else x


@converts("select_scatter")
def overwrite_one(call: Call, x: View, part: View, dim: int, index: int) -> View:
    dim, index = x.dimension(dim), index % x.shape[dim]
    return overwrite_slice(call, x, reshaped(part, (*x.shape[:dim], 1, *x.shape[dim + 1 :])), dim, index, index + 1, 1)


def padded(x: View, margins: Sequence[tuple[int, int]], value: float) -> View:
    """With `value` before and after each of the last dimensions. A negative margin crops."""
    if not any(before or after for before, after in margins):
        return x
    margins = [(0, 0)] * (x.rank - len(margins)) + list(margins)

    def element(at: Element) -> Value:
        inside: list[Any] = []
        for index, size, (before, after) in zip(at, x.shape, margins, strict=True):
            inside += [index >= before] * (before > 0) + [index < before + size] * (after > 0)
        own = x.read([index - before for index, (before, _) in zip(at, margins, strict=True)])
        return functions.if_then_else(functions.all(inside), own, converted(value, x.dtype)) if inside else own

    shape = tuple(before + size + after for size, (before, after) in zip(x.shape, margins, strict=True))
    return combined([x], shape, x.dtype, element)


_EDGES: dict[str, Callable[[Index, int], Index]] = {
    "reflect": lambda i, size: functions.if_then_else(
        i < 0, -i, functions.if_then_else(i < size, i, 2 * (size - 1) - i)
    ),
    "replicate": lambda i, size: functions.if_then_else(i < 0, 0, functions.if_then_else(i < size, i, size - 1)),
    "circular": lambda i, size: i % size,
}


@converts("pad")
def pad(call: Call, x: View, amounts: Sequence[int], mode: str, value: float | None) -> View:
    margins = list(zip(amounts[::2], amounts[1::2], strict=True))[::-1]
    if mode == "constant":
        return padded(x, margins, value or 0)
    if mode == "circular" and min(amounts) < 0:
        raise WorkbenchError("A circular padding cannot be negative here. Slice the tensor first.")
    by_dim = {dim: before for dim, (before, _) in enumerate(margins, x.rank - len(margins))}

    def element(at: Element) -> Value:
        return x.read([_EDGES[mode](i - by_dim[d], x.shape[d]) if d in by_dim else i for d, i in enumerate(at)])

    return combined([x], call.shape, x.dtype, element)


@converts("constant_pad_nd")
def pad_with_constant(call: Call, x: View, amounts: Sequence[int], value: float) -> View:
    return pad(call, x, amounts, "constant", value)
