"""A transform as the sums that lowering leaves of it, to be counted, or run in NumPy with a kernel's rounding."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir.dtypes import numpy_dtype
from workbench.lower.linear_forms import LinearForm
from workbench.lower.sums import starting_order, with_shared_sums

Array = NDArray[Any]


@dataclass(frozen=True, slots=True)
class Operations:
    """The arithmetic of a transform, for one tile of one channel."""

    additions: int
    """Additions and subtractions."""
    multiplications: int
    """Products with an entry other than 0 and ±1."""
    instructions: int
    """Both together, where a multiplication and the addition that takes it count as one."""


def rounded(values: Array, dtype: str) -> Array:
    """`values` as `dtype` holds them. Types of 16 bits come back in float32, in which NumPy is fast."""
    if dtype == "float16" and values.dtype == "float32":
        return _to_half(values)
    held = values.astype(numpy_dtype(dtype), copy=False)
    return held.astype("float32") if held.itemsize == 2 else held


def _to_half(values: Array) -> Array:
    """Adding a number whose last place is float16's rounds there. NumPy's conversion takes several times as long."""
    powers_of_two = (values.view("uint32") & np.uint32(0x7F800000)).view("float32")
    shift = np.clip(powers_of_two, np.float32(2**-14), np.float32(2**16)) * np.float32(1.5 * 2**13)
    # Scaling float16's range up to float32's and back turns what is beyond it into infinity.
    with np.errstate(over="ignore"):
        return np.asarray((values + shift - shift) * np.float32(2**112) * np.float32(2**-112))


@dataclass(frozen=True, slots=True)
class Pass:
    """The product of a matrix with one line of a tile.

    Values are numbered: first the `inputs` that the matrix reads, then the `shared` sums.
    """

    dtype: str
    size: int
    inputs: tuple[int, ...]
    shared: tuple[LinearForm, ...]
    results: tuple[LinearForm, ...]

    @classmethod
    def of(cls, matrix: Array, dtype: str) -> Pass:
        rows = rounded(matrix, dtype).tolist()
        inputs = list(dict.fromkeys(place for row in rows for place, entry in enumerate(row) if entry))
        forms = tuple(tuple((inputs.index(place), entry) for place, entry in enumerate(row) if entry) for row in rows)
        shared, results = with_shared_sums(forms, len(inputs), dtype)
        return cls(dtype, matrix.shape[1], tuple(inputs), _in_order(shared), _in_order(results))

    @property
    def operations(self) -> Operations:
        forms = [form for form in self.shared + self.results if form]
        additions = sum(len(form) - 1 for form in forms)
        multiplications = sum(abs(scale) != 1 for form in forms for _, scale in form)
        unfused = sum(abs(form[0][1]) != 1 for form in forms)
        return Operations(additions, multiplications, additions + unfused)

    def __call__(self, lines: Array) -> Array:
        """Transforms along the first axis."""
        values = [lines[place] for place in self.inputs]
        for form in self.shared:
            values.append(self._sum(form, values))
        return np.stack([self._sum(form, values) if form else np.zeros_like(lines[0]) for form in self.results])

    def _sum(self, form: LinearForm, values: Sequence[Array]) -> Array:
        (number, scale), *later = form
        total = self._product(values[number], scale)
        for number, scale in later:
            if self.dtype == "float32" and abs(scale) != 1:  # a fused multiply-add, which rounds once
                total = (values[number] * np.float64(scale) + total).astype("float32")
            else:
                total = rounded(total + self._product(values[number], scale), self.dtype)
        return total

    def _product(self, value: Array, scale: float) -> Array:
        if abs(scale) == 1:
            return value if scale == 1 else -value
        return rounded(value * scale, self.dtype)


def _in_order(forms: Sequence[LinearForm]) -> tuple[LinearForm, ...]:
    return tuple(tuple(sorted(form, key=lambda term: starting_order(term[1]))) for form in forms)


@dataclass(frozen=True, slots=True)
class Transform:
    """A pass along each axis of a tile, with the axes in the `order` that `factorize` gives them."""

    passes: tuple[Pass, ...]
    order: tuple[int, ...]

    @classmethod
    def of(cls, matrices: Sequence[Array], dtype: str) -> Transform:
        order = sorted(range(len(matrices)), key=lambda axis: len(matrices[axis]))
        return cls(tuple(Pass.of(matrix, dtype) for matrix in matrices), tuple(order))

    @property
    def operations(self) -> Operations:
        shape = [each.size for each in self.passes]
        additions = multiplications = instructions = 0
        for axis in self.order:
            lines = int(np.prod(shape)) // shape[axis]
            line = self.passes[axis].operations
            additions += lines * line.additions
            multiplications += lines * line.multiplications
            instructions += lines * line.instructions
            shape[axis] = len(self.passes[axis].results)
        return Operations(additions, multiplications, instructions)

    def __call__(self, tiles: Array) -> Array:
        """Transforms along the first axes."""
        for axis in self.order:
            tiles = np.moveaxis(self.passes[axis](np.moveaxis(tiles, axis, 0)), 0, axis)
        return tiles
