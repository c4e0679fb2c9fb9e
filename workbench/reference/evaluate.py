"""What a program means, in NumPy: each block in turn, over its own axes.

Loops, bindings and guards are ignored, unless the program updates arrays in place (see `ordered`). Nothing is shared
with the simplifier or with lowering, so this is an independent judge of both.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, identity, itemsize, numpy_dtype
from workbench.ir.expr import COMBINERS, Binary, Cast, Const, Expr, Select, identity_of, vars_in
from workbench.ir.index import Var
from workbench.ir.program import Block, Program
from workbench.reference.chunks import BINARY, Box, Chunk
from workbench.reference.chunks import Values as Values
from workbench.reference.noise import Noise, Terms, is_whole
from workbench.reference.ordered import depends_on_order, run_in_order

_CHUNK = 2**20  # elements in the largest intermediate array
_PRODUCT_CHUNK = 2**22  # BLAS wants larger operands
_FEW_POINTS = 2**14  # below this, planning a contraction costs more than it saves
_MAX_FACTORS = 8
_MAX_SPLIT_FACTORS = 3  # splitting each factor doubles the work


def evaluate(program: Program, *arrays: object) -> Any:
    """The program's output for these inputs, or a tuple if it has several."""
    values = evaluate_buffers(program, *arrays)
    outputs = tuple(values[buffer] for buffer in program.outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def evaluate_buffers(program: Program, *arrays: object, noise: Noise | None = None) -> dict[Buffer, Values]:
    """The final contents of every buffer. An element that no block writes is 0."""
    if not isinstance(program, Program):
        raise WorkbenchError(f"evaluate takes a program, such as sch.program, not a {type(program).__name__}.")
    check_count(program.inputs, arrays)
    require_memory(sum(buffer.nbytes for buffer in program.buffers), "Evaluating this program")
    memory = {buffer: host_argument(buffer, array) for buffer, array in zip(program.inputs, arrays, strict=True)}
    try:
        for buffer in dict.fromkeys([*(site.block.buffer for site in program.sites), *program.outputs]):
            given = memory.get(buffer)
            memory[buffer] = np.zeros(buffer.shape, numpy_dtype(buffer.dtype)) if given is None else given.copy()
        with np.errstate(all="ignore"):
            if depends_on_order(program):
                run_in_order(program.body, {}, memory, noise)
            else:
                for site in program.sites:
                    _run(site.block, memory, noise and noise.in_block(site.block.name))
    except MemoryError as error:
        raise WorkbenchError(f"There is not enough free memory to evaluate this program. {error}") from None
    return memory


def check_count(inputs: Sequence[Buffer], arguments: Sequence[object]) -> None:
    if len(arguments) != len(inputs):
        names = f" ({', '.join(buffer.name for buffer in inputs)})" if inputs else ""
        hint = " Outputs are returned, not passed in." if len(arguments) > len(inputs) else ""
        raise WorkbenchError(
            f"Expected {len(inputs)} input array{'s' * (len(inputs) != 1)}{names}, but got {len(arguments)}.{hint}"
        )


def check_argument(buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if shape != buffer.shape:
        raise WorkbenchError(f"The input {buffer.name} must have shape {buffer.shape}, but has shape {shape}.")
    if dtype.name != buffer.dtype:
        raise WorkbenchError(
            f"The input {buffer.name} must have dtype {buffer.dtype}, but has dtype {dtype.name}. "
            f"Convert it with .astype({buffer.dtype!r})."
        )


def host_argument(buffer: Buffer, argument: Any) -> Values:
    """`argument` as a NumPy array in native byte order, once it is known to fit `buffer`."""
    try:
        if hasattr(argument, "__dlpack__") and not isinstance(argument, np.ndarray):
            array = np.from_dlpack(argument)
        elif hasattr(argument, "__array__"):
            array = np.asarray(argument)
        else:
            raise WorkbenchError(
                f"The input {buffer.name} must be a {buffer.dtype} array of shape {buffer.shape}, "
                f"not a {type(argument).__name__}."
            )
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise WorkbenchError(f"The input {buffer.name} cannot be read as a NumPy array: {error}") from None
    check_argument(buffer, array.shape, array.dtype)
    return array.astype(numpy_dtype(buffer.dtype), copy=False)


def require_memory(nbytes: int, task: str) -> None:
    """Refuse at once what would otherwise end with the operating system killing a process."""
    if hasattr(os, "sysconf") and nbytes > (installed := os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")):
        raise WorkbenchError(
            f"{task} needs {nbytes / 2**30:,.1f} GiB of memory, and this machine has {installed / 2**30:,.1f} GiB. "
            "Try smaller tensors."
        )


def _run(block: Block, memory: dict[Buffer, Values], noise: Noise | None) -> None:
    array = memory[block.buffer]
    factors = _summed_factors(block)
    if factors:
        sizes = _chunk_sizes(block.axes, [frozenset(block.spatial_axes), *map(vars_in, factors)], _PRODUCT_CHUNK)
    else:
        sizes = _chunk_sizes(block.axes, [frozenset(block.axes)], _CHUNK)
    for box in _boxes(block.spatial_axes, sizes):
        chunk = Chunk.over(box, memory, noise)
        where, which = chunk.target(block)
        if block.reducer is None:
            array[where] = np.broadcast_to(chunk.value(block.value), chunk.shape)[which]
            continue
        combine = BINARY[COMBINERS[block.reducer]]
        wide = np.float64 if block.buffer.dtype in FLOATS else np.int64
        total = np.full(chunk.shape, identity(block.reducer, block.buffer.dtype), wide)
        rounding = noise if block.reducer == "sum" and block.buffer.dtype in FLOATS else None
        zeros = np.broadcast_to(0.0, chunk.shape)
        terms = Terms(zeros, zeros, whole=True)
        for rest in _boxes(block.reduce_axes, sizes):
            part = Chunk.over({**box, **rest}, memory, noise)
            values = [part.value(factor) for factor in factors or [_term(block, block.reducer)]]
            fold = partial(_contract if factors else partial(_reduce, combine), shape=part.shape, kept=len(box))
            combine(total, fold(values), out=total)
            if rounding:
                terms += _terms(values, fold, prod(map(len, rest.values())))
        result = total[which]
        terms = Terms(terms.squares[which], terms.count[which], terms.whole)
        if block.accumulates:
            start = array[where].astype(wide)
            result = combine(start, result)
            if rounding:
                terms += Terms(np.square(start), 1, is_whole(start).all())
        if rounding:
            result = rounding.disturb_sums(result, terms, block.buffer.dtype)
        array[where] = result.astype(array.dtype)


def _terms(factors: list[Values], add_up: Callable[[list[Values]], Values], count: int) -> Terms:
    """Describes `count` products of `factors`. Zeros are counted only in small factors, such as tables."""
    squares = add_up([np.square(factor.astype(np.float64)) for factor in factors])
    present = [(factor != 0).astype(np.float64) for factor in factors if factor.size <= _FEW_POINTS]
    whole = all(is_whole(factor).all() for factor in factors)
    return Terms(squares, add_up(present) if present else count, whole)


def _chunk_sizes(axes: tuple[Var, ...], groups: list[frozenset[Var]], limit: int) -> dict[Var, int]:
    """Extents of a box in which an array over any one of `groups` has at most `limit` elements."""
    sizes = {axis: axis.extent for axis in axes}
    for group in groups:
        while prod(sizes[axis] for axis in group) > limit:
            longest = max((axis for axis in axes if axis in group), key=sizes.__getitem__)
            sizes[longest] = (sizes[longest] + 1) // 2
    return sizes


def _boxes(axes: tuple[Var, ...], sizes: Mapping[Var, int]) -> Iterator[Box]:
    for corner in product(*(range(0, axis.extent, sizes[axis]) for axis in axes)):
        yield {axis: range(at, min(at + sizes[axis], axis.extent)) for axis, at in zip(axes, corner, strict=True)}


def _term(block: Block, reducer: str) -> Expr:
    term = block.value
    for bound in block.domain:
        term = Select(bound, term, identity_of(reducer, term.dtype))
    return term


def _reduce(combine: np.ufunc, values: list[Values], shape: tuple[int, ...], kept: int) -> Any:
    """Combines the one array of `values` over all but the first `kept` axes."""
    (terms,) = values
    terms = np.broadcast_to(terms.astype(np.int64 if _is_integral(terms) else np.float64, copy=False), shape)
    return combine.reduce(terms, axis=tuple(range(kept, terms.ndim)))


def _is_integral(values: Values) -> bool:
    return values.dtype.kind in "biu"


def _summed_factors(block: Block) -> list[Expr]:
    """The factors of each term, if the block is a sum of products that is worth handing to BLAS."""
    factors = _factors(block.value) if block.reducer == "sum" else []
    if not 2 <= len(factors) <= _MAX_FACTORS or prod(axis.extent for axis in block.axes) < _FEW_POINTS:
        return []
    for bound in block.domain:
        # Every factor that may read junk outside the domain becomes 0 there, since 0 × NaN would not.
        for position in [at for at, factor in enumerate(factors) if bound.vars & vars_in(factor)] or [0]:
            factors[position] = Select(bound, factors[position], Const(0, factors[position].dtype))
    return factors


def _factors(expr: Expr) -> list[Expr]:
    match expr:
        case Binary("*", left, right):
            return _factors(left) + _factors(right)
        # Only a widening of floats leaves a product as it is: narrow integers wrap before they are widened.
        case Cast(value, dtype) if (
            dtype in FLOATS and value.dtype in FLOATS and itemsize(dtype) > itemsize(value.dtype)
        ):
            return _factors(value)
    return [expr]


def _contract(values: list[Values], shape: tuple[int, ...], kept: int) -> Any:
    """The sum of the product of `values` over all but the first `kept` axes."""
    integral = _is_integral(values[0])
    wide: type[np.generic] = np.float64
    if integral:
        peaks = [max(-int(value.min()), int(value.max()), 1) for value in values]
        exact = prod(peaks) * prod(shape[kept:]) < 2**53
        if not exact and len(values) <= _MAX_SPLIT_FACTORS and max(peaks) >= 2**16:
            # BLAS is exact below 2⁵³, and far faster than integers are: x·y = (x >> 16)·y·2¹⁶ + (x & 0xFFFF)·y
            at = peaks.index(max(peaks))
            others = values[:at] + values[at + 1 :]
            high, low = (_contract([half, *others], shape, kept) for half in (values[at] >> 16, values[at] & 0xFFFF))
            return (high << 16) + low
        wide = np.float64 if exact else np.int64  # int64 wraps as int32 does
    used = [axis for axis in range(len(shape)) if any(value.shape[axis] > 1 for value in values)]
    operands: list[Any] = []
    for value in values:
        operands += [value.squeeze().astype(wide), [label for label, axis in enumerate(used) if value.shape[axis] > 1]]
    labels = [label for label, axis in enumerate(used) if axis < kept]
    total = np.asarray(np.einsum(*operands, labels, optimize=("greedy", 4 * _PRODUCT_CHUNK)))
    total = total.reshape([size if axis in used else 1 for axis, size in enumerate(shape[:kept])])
    repeats = prod(size for axis, size in enumerate(shape) if axis >= kept and axis not in used)
    return (total.astype(np.int64) if integral else total) * repeats
