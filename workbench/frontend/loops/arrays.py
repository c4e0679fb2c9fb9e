"""The arrays of plain loops: their rows and elements, and the calls of NumPy's that make local ones."""

from __future__ import annotations

import inspect
import numbers
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic import operations
from workbench.frontend.arithmetic.functions import kind_named
from workbench.frontend.arithmetic.numbers import Choice, Dynamic, Number, dynamic, leaves
from workbench.frontend.expressions.tensors import Tensor, checked_shape
from workbench.frontend.expressions.values import Value
from workbench.ir.buffer import Buffer
from workbench.ir.expr import loads


@dataclass(frozen=True, eq=False)
class Row:
    """An array with its first indices given, as in `A[i]` of `A[i][j]`. Its elements are numbers of `kind`.

    A local array is the row of its buffer that belongs to the current iteration.
    """

    array: Tensor
    indices: tuple[object, ...]
    kind: str

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape[len(self.indices) :]

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def dtype(self) -> str:
        return self.kind.removeprefix("numpy.")

    @property
    def misuse(self) -> str:
        return f"This part of {self.array.name} has shape {self.shape}. Give it an index for each dimension."


def as_row(thing: object) -> Row | None:
    """`thing` as a row, if it is an array of the kernel."""
    if isinstance(thing, Tensor):
        return Row(thing, (), thing.dtype)
    return thing if isinstance(thing, Row) else None


def element(row: Row, key: object) -> Row | Number:
    """`row[key]`. A negative constant counts from the end."""
    parts = key if isinstance(key, tuple) else (key,)
    if len(parts) > row.ndim:
        raise WorkbenchError(
            f"{row.array.name} has shape {row.shape} here, so it takes {row.ndim} indices, not {len(parts)}."
        )
    indices = list(row.indices)
    for index, size in zip(map(as_index, parts), row.shape, strict=False):
        is_from_the_end = isinstance(index, numbers.Integral) and -size <= int(index) < 0
        indices.append(size + int(index) if is_from_the_end else index)
    if len(parts) < row.ndim:
        return replace(row, indices=tuple(indices))
    return Number(row.kind, row.array[tuple(indices)])


def unboxed(thing: object) -> object:
    """An array with no dimensions as its one element, and anything else as it is."""
    row = as_row(thing)
    return element(row, ()) if row and not row.shape else thing


def scalar(operand: object) -> Dynamic:
    """`operand` as a number."""
    operand = unboxed(operand)
    return dynamic(as_row(operand) or operand)


def as_index(operand: object) -> Any:
    return operations.index_of(scalar(operand))


def buffers_read(thing: object) -> set[Buffer]:
    """The buffers whose contents it depends on. A row only says where its elements are."""
    match thing:
        case Value():
            return {load.buffer for load, _ in loads(thing.expr)}
        case Number():
            return buffers_read(thing.value)
        case Choice():
            return buffers_read((thing.test, thing.then, thing.otherwise, thing.merged))
        case Row():
            return buffers_read(thing.indices)
        case NewArray(fill=Row() as copied):
            return {copied.array.buffer} | buffers_read(copied)
        case NewArray():
            return buffers_read(thing.fill)
        case tuple():
            return set().union(*map(buffers_read, thing))
    return set()


@dataclass(frozen=True, eq=False)
class NewArray:
    """What `np.zeros` and its kin give. `fill` is a number, a row to copy, or None to leave the elements unset."""

    shape: tuple[int, ...]
    kind: str
    fill: Dynamic | Row | None

    @property
    def misuse(self) -> str:
        return "Give a new array a name of its own first, as in `z = np.zeros(n)`, and then use its elements."


def _of_shape(fill: object, shape: object, dtype: object = None) -> NewArray:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    if any(isinstance(size, Number | Choice) and _varies(size) for size in sizes):
        raise WorkbenchError("The shape of a local array must be constant. Give it the greatest size that it needs.")
    known = [size.constant if isinstance(size, Number) else size for size in sizes]
    kind = "float64" if dtype is None else kind_named(dtype)
    return NewArray(checked_shape(known, "a local array"), kind, None if fill is None else scalar(fill))


def _varies(size: Dynamic) -> bool:
    return isinstance(size, Choice) or size.constant is None


def _full(shape: object, fill_value: object, dtype: object = None) -> NewArray:
    if dtype is None:
        kinds = {leaf.kind for leaf in leaves(scalar(fill_value))}
        if len(kinds) > 1:
            raise WorkbenchError("The type of this value depends on the data, so give np.full a dtype.")
        dtype = kinds.pop()
    return _of_shape(scalar(fill_value), shape, dtype)


def _model(array: object) -> Row:
    row = as_row(array)
    if not row:
        raise WorkbenchError("This takes an argument of the function, a local array, or a row of one.")
    return row


def _like(fill: object, a: object, dtype: object = None, *, shape: object = None) -> NewArray:
    model = _model(a)
    return _of_shape(fill, model.shape if shape is None else shape, model.kind if dtype is None else dtype)


def _full_like(a: object, fill_value: object, dtype: object = None, *, shape: object = None) -> NewArray:
    return _like(scalar(fill_value), a, dtype, shape=shape)


def copy_of(a: object) -> NewArray:
    model = _model(a)
    return NewArray(model.shape, model.kind, model)


# Each function of NumPy's, ours for it, and the arguments that go before the user's.
_MAKERS: tuple[tuple[Any, Callable[..., NewArray], tuple[object, ...]], ...] = (
    (np.empty, _of_shape, (None,)),
    (np.zeros, _of_shape, (0,)),
    (np.ones, _of_shape, (1,)),
    (np.full, _full, ()),
    (np.empty_like, _like, (None,)),
    (np.zeros_like, _like, (0,)),
    (np.ones_like, _like, (1,)),
    (np.full_like, _full_like, ()),
    (np.copy, copy_of, ()),
)


def new_array(function: object, arguments: Sequence[object], keywords: Mapping[str, object]) -> NewArray | None:
    """What the call makes, if `function` is one that makes an array."""
    for theirs, ours, first in _MAKERS:
        name = theirs.__name__
        if function is theirs:
            try:
                inspect.signature(ours).bind(*first, *arguments, **keywords)
            except TypeError as error:
                raise WorkbenchError(f"These arguments do not fit np.{name} here: {error}.") from None
            return ours(*first, *arguments, **keywords)
    return None
