"""Random arrays of several kinds. Each kind shows faults that the others hide."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from workbench.arrays import Values
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, HALVES, numpy_dtype
from workbench.ir.program import Program
from workbench.runtime.checking.valid_indices import with_valid_indices
from workbench.runtime.memory import Arrays

Draw = Callable[[Buffer, "np.random.Generator"], Values]  # quoted, since NumPy loads that module on first use

_OCTAVES = {"float64": 24, "float32": 18, "bfloat16": 18, "float16": 8}  # on each side of 1; products stay finite
# Each is for a program that the one before would overflow. float32's second is past int32 and within int64.
_HUGE_OCTAVES = {
    "float64": (1000, 480, 56, 28),
    "float32": (120, 56, 28, 22),
    "bfloat16": (120, 56, 28, 22),
    "float16": (15.9, 14, 12, 10),
}
HUGE_LEVELS = 4


def random_inputs(program: Program, bound: Arrays, draw: Draw, rng: np.random.Generator) -> Arrays:
    """An array for each of the program's inputs: the one that is `bound`, or else one that `draw` makes."""
    arrays = {}
    for position, buffer in enumerate(program.inputs):
        if position in bound:
            arrays[position] = bound[position]
        else:
            arrays[position] = with_valid_indices(program, buffer, draw(buffer, rng), rng)
    return arrays


def ordinary(buffer: Buffer, rng: np.random.Generator) -> Values:
    """Floats of either sign from 0.1 to 1, so that every term of a sum counts. Integers of their whole range."""
    dtype = numpy_dtype(buffer.dtype)
    if buffer.dtype not in FLOATS:
        limits = np.iinfo(dtype)
        return rng.integers(limits.min, limits.max, buffer.shape, dtype, endpoint=True)
    working = np.float64 if buffer.dtype == "float64" else np.float32
    values = rng.random(buffer.size, working) * 1.8 - 0.9
    values += np.copysign(values.dtype.type(0.1), values)
    return values.astype(dtype, copy=False).reshape(buffer.shape)


def modest(buffer: Buffer, rng: np.random.Generator) -> Values:
    """As `ordinary`, with integers that still make sense as floats."""
    if buffer.dtype in FLOATS:
        return ordinary(buffer, rng)
    return _fitted(buffer, rng.integers(-100, 101, buffer.shape))


def positive(buffer: Buffer, rng: np.random.Generator) -> Values:
    """For logarithms and roots."""
    if buffer.dtype in FLOATS:
        return np.asarray(np.abs(ordinary(buffer, rng)))
    return _fitted(buffer, rng.integers(1, 101, buffer.shape))


def dominant(buffer: Buffer, rng: np.random.Generator) -> Values:
    """Square matrices with a large diagonal, which a solver can factor with no pivoting."""
    values = modest(buffer, rng)
    if is_square(buffer):
        diagonal = np.arange(buffer.shape[-1])
        values[..., diagonal, diagonal] = np.abs(values[..., diagonal, diagonal]) + len(diagonal)
    return values


def is_square(buffer: Buffer) -> bool:
    return buffer.dtype in FLOATS and len(buffer.shape) >= 2 and buffer.shape[-1] == buffer.shape[-2]


def whole(buffer: Buffer, rng: np.random.Generator) -> Values:
    """Small whole numbers. Their sums are exact in any order, so one lost term shows in even the longest."""
    largest = 1 if buffer.dtype in HALVES else 3
    nonzero = [*range(-largest, 0), *range(1, largest + 1)]
    numbers = _fitted(buffer, np.array(nonzero))
    picks = rng.integers(len(numbers), size=buffer.shape, dtype=np.uint8)
    return np.asarray(numbers[picks])


def sparse(buffer: Buffer, rng: np.random.Generator, density: float) -> Values:
    """As `whole`, but mostly 0, for a sum that would outgrow the whole numbers that its type can hold."""
    values = whole(buffer, rng)
    kept = rng.random(buffer.shape, np.float32) < density
    return np.where(kept, values, np.zeros_like(values))


def wide(buffer: Buffer, rng: np.random.Generator) -> Values:
    """Magnitudes from tiny to huge, with some zeros, and an integer type's ends."""
    signs = rng.choice([-1.0, 0.0, 1.0], buffer.shape, p=[0.46, 0.08, 0.46])
    if buffer.dtype in FLOATS:
        octaves = _OCTAVES[buffer.dtype]
        exponents = rng.uniform(-octaves, octaves, buffer.shape)
    else:
        bits = int(np.iinfo(buffer.dtype).max).bit_length()
        exponents = rng.uniform(0, 1.1 * bits, buffer.shape)  # those past `bits` stop at the ends
    return _fitted(buffer, signs * np.exp2(exponents))


def huge(buffer: Buffer, rng: np.random.Generator, level: int) -> Values:
    """Floats past the `wide` ones, among ordinary ones. At `level` 0 they go nearly to the end of their type."""
    values = modest(buffer, rng)
    if buffer.dtype not in FLOATS:
        return values
    octaves = rng.uniform(_OCTAVES[buffer.dtype], _HUGE_OCTAVES[buffer.dtype][level], buffer.shape)
    large = _fitted(buffer, np.copysign(np.exp2(octaves), values.astype(np.float64)))
    return np.where(rng.random(buffer.shape) < 0.7, large, values)


def sprinkled(values: Values, rng: np.random.Generator, specials: Sequence[float], density: float) -> Values:
    """A copy of the floats `values`, with some replaced by `specials`: by each of them, if there is room."""
    wanted = max(round(density * values.size), len(specials))
    count = min(wanted, values.size)
    places = rng.choice(values.size, count, replace=False)
    flat = values.flatten()
    flat[places] = np.resize(specials, count)
    return flat.reshape(values.shape)


def scaled(buffer: Buffer, rng: np.random.Generator, up: bool) -> Values:
    """All small or all large. Among `wide` values, a sum's largest terms hide what happens to the rest."""
    if buffer.dtype not in FLOATS:
        return wide(buffer, rng) if up else _fitted(buffer, rng.integers(-2, 3, buffer.shape))
    octaves = _OCTAVES[buffer.dtype] // 2 if up else -_OCTAVES[buffer.dtype]
    return _fitted(buffer, ordinary(buffer, rng).astype(np.float64) * 2.0**octaves)


def sorted_values(buffer: Buffer, rng: np.random.Generator, descending: bool) -> Values:
    """The first and the last of every row are its extremes, so that a maximum or a minimum cannot lose them."""
    values = np.sort(modest(buffer, rng).astype(np.float64), axis=None)
    values[[0, -1]] *= 1.25  # a narrow type has many ties
    if descending:
        values = values[::-1]
    return _fitted(buffer, values.reshape(buffer.shape))


def around(buffer: Buffer, rng: np.random.Generator, thresholds: Sequence[float], in_runs: bool) -> Values:
    """Values at, just beside and well beside `thresholds`, with many ties, among ordinary ones.

    `in_runs`, whole rows or columns share a threshold and a side of it, which is what tips a sum or a maximum.
    """
    shape = buffer.shape
    if in_runs:
        shape = tuple(size if rng.random() < 0.5 else 1 for size in shape)
    centres = rng.choice([*thresholds, *thresholds, 0.0, 1.0, -1.0], shape)
    sides = rng.choice([-1.0, 0.0, 1.0], shape)
    if buffer.dtype in FLOATS:
        one, two = np.array([1, 2], numpy_dtype(buffer.dtype))
        last_bit = float(np.nextafter(one, two)) - 1
        relative = rng.choice([last_bit, 1e-4, 1e-2, 0.3, 0.9], buffer.shape)
        scale = np.where(np.isfinite(centres) & (centres != 0), np.abs(centres), 1)
        distances = relative * scale
    else:
        is_adjacent = rng.random(buffer.shape) < 0.6
        further = rng.random(buffer.shape) * (np.abs(centres) + 4)
        distances = np.where(is_adjacent, 1, further)
    values = _fitted(buffer, centres + sides * distances)
    if in_runs:
        return values
    is_ordinary = rng.random(buffer.shape) < 0.2
    return np.where(is_ordinary, modest(buffer, rng), values)


def _fitted(buffer: Buffer, values: Values) -> Values:
    """`values` in the buffer's type. Integers stop at its ends."""
    if buffer.dtype not in FLOATS:
        limits = np.iinfo(buffer.dtype)
        if limits.min == 0:
            values = np.abs(values)
        values = np.nan_to_num(values).astype(np.float64)
        highest = np.nextafter(limits.max + 1.0, 0)  # int64's own would round up, out of the type
        values = np.clip(np.round(values), limits.min, highest)
    with np.errstate(over="ignore"):
        return np.asarray(values).astype(numpy_dtype(buffer.dtype))
