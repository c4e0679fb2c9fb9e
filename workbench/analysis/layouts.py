"""Where an element lies in memory, once its buffer's layout and padding are applied."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.ir.buffer import Buffer, Layout
from workbench.ir.expr import Load
from workbench.ir.index import Index, Var
from workbench.ir.simplify import interval, simplify


def stored_indices(load: Load) -> tuple[Index, ...]:
    """The element's indices once its buffer's layout is applied."""
    layout = load.buffer.layout
    return layout.apply(load.indices) if layout else load.indices


def padded_strides(buffer: Buffer, dimensions: Sequence[Sequence[int]]) -> tuple[list[int], int]:
    """Row-major strides for the digits of each dimension, padded as the buffer asks, and the total size."""
    strides: list[int] = []
    size = 1
    for axis, counts in reversed(list(enumerate(dimensions))):
        for alignment in buffer.alignments:
            if alignment.axis == axis and counts:
                size += (alignment.offset - size) % alignment.factor
        for count in reversed(counts):
            strides.insert(0, size)
            size *= count
    return strides, size


def whole_layout(buffer: Buffer) -> tuple[Layout, int]:
    """The offset of each element of a buffer that is kept whole, and the size of its array."""
    axes = tuple(Var(f"i{number}", size) for number, size in enumerate(buffer.shape))
    element = Load(buffer, tuple(axis.index for axis in axes))
    from_zero = []
    dimensions = []
    for index in map(simplify, stored_indices(element)):
        low, high = interval(index)
        from_zero.append(index - low)
        dimensions.append([high - low + 1])
    strides, size = padded_strides(buffer, dimensions)
    offset = Index.combine(zip(from_zero, strides, strict=True))
    return Layout(axes, (offset,)), size
