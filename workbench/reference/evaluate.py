"""What a program means, in NumPy: each block in turn, over its own axes.

Loops, bindings and guards are ignored, unless the program updates arrays in place (see `ordered`). Nothing is shared
with the simplifier or with lowering, so this is an independent judge of both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import Values, check_count, host_argument, require_memory
from workbench.errors import WorkbenchError
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, identity, itemsize, numpy_dtype
from workbench.ir.expr import COMBINERS, Binary, Cast, Const, Expr, Select, conjunction, identity_of, loads, vars_in
from workbench.ir.gathers import gathers, has_checks
from workbench.ir.index import Var
from workbench.ir.nodes import Block, map_blocks
from workbench.ir.program import Program
from workbench.reference.chunks import BINARY, Box, Chunk
from workbench.reference.indices import check_indices
from workbench.reference.noise import Noise, Terms, is_whole
from workbench.reference.ordered import depends_on_order, run_in_order

_CHUNK = 2**20  # elements in the largest intermediate array
_PRODUCT_CHUNK = 2**22  # BLAS wants larger operands
_FEW_POINTS = 2**14  # below this, planning a contraction costs more than it saves
_MAX_FACTORS = 8
_MAX_SPLIT_FACTORS = 3  # splitting each factor doubles the work


def evaluate(program: Program, *arrays: object) -> Any:
    """What `program` computes from these inputs, worked out in NumPy with no compiler.

    Pass an array for each of the program's inputs, in order, with exactly its shape and dtype. None is changed.
    The weights that a program remembers may be left out.
    Returns the output, or a tuple if there are several. Raises `WorkbenchError` for arrays that do not match, for
    an index from data that is out of range, and for a program whose buffers do not fit in memory.
    """
    values = evaluate_buffers(program, *arrays)
    outputs = tuple(values[buffer] for buffer in program.outputs)
    return outputs[0] if len(outputs) == 1 else outputs


def evaluate_buffers(program: Program, *arrays: object, noise: Noise | None = None) -> dict[Buffer, Values]:
    """The final contents of every buffer. An element that no block writes is 0."""
    if not isinstance(program, Program):
        raise WorkbenchError(f"evaluate takes a program, such as sch.program, not a {type(program).__name__}.")
    if program.weights and len(arrays) != len(program.inputs):
        check_count([buffer for buffer in program.inputs if buffer.name not in program.weights], arrays)
        given = iter(arrays)
        weights = program.weights_by_position
        arrays = tuple(weights[at] if at in weights else next(given) for at in range(len(program.inputs)))
    check_count(program.inputs, arrays)
    require_memory(sum(buffer.nbytes for buffer in program.buffers), "Evaluating this program")
    memory = {buffer: host_argument(buffer, array) for buffer, array in zip(program.inputs, arrays, strict=True)}
    try:
        written = [site.block.buffer for site in program.sites]
        for buffer in dict.fromkeys([*written, *program.outputs]):
            if buffer in memory:  # an input that is updated in place; the caller's array stays as it is
                memory[buffer] = memory[buffer].copy()
            else:
                memory[buffer] = np.zeros(buffer.shape, numpy_dtype(buffer.dtype))
        with np.errstate(all="ignore"):
            if depends_on_order(program):
                run_in_order(program.body, {}, memory, noise)
            else:
                for site in program.sites:
                    block_noise = noise.in_block(site.block.name) if noise else None
                    _check_indices(site.block, memory)
                    _run(site.block, memory, block_noise)
    except MemoryError as error:
        raise WorkbenchError(f"There is not enough free memory to evaluate this program. {error}") from None
    return memory


def require_valid_indices(program: Program, *arrays: object) -> None:
    """Raise what `evaluate` would for a bad index. Only the blocks that an index depends on are computed."""
    if depends_on_order(program):
        evaluate_buffers(program, *arrays)
        return
    checked = [site.block for site in program.sites if has_checks(site.block.value)]
    needed: set[Buffer] = set()
    for block in checked:
        for gather, branches in gathers(block.value):
            for expr in (gather.index, *(condition for condition, _ in branches)):
                needed.update(load.buffer for load, _ in loads(expr))
    for site in reversed(program.sites):
        if site.block.buffer in needed:
            needed.update(site.block.inputs)
    body = map_blocks(program.body, lambda block: block if block.buffer in needed else None)
    memory = evaluate_buffers(replace(program, outputs=(), body=body), *arrays)
    with np.errstate(all="ignore"):
        for block in checked:
            _check_indices(block, memory)


def _check_indices(block: Block, memory: dict[Buffer, Values]) -> None:
    if not has_checks(block.value):
        return
    groups = []
    for gather, branches in gathers(block.value):
        tests = (*block.domain, *(condition for condition, _ in branches))
        groups.append(vars_in(gather.index).union(*map(vars_in, tests)))
    varying = frozenset(block.axes).intersection(frozenset().union(*groups))
    for box in _boxes(block.axes, _chunk_sizes(block.axes, [varying], _CHUNK)):
        chunk = Chunk.over(box, memory)
        check_indices(block.value, chunk, chunk.value(conjunction(block.domain)), block.name)


def _run(block: Block, memory: dict[Buffer, Values], noise: Noise | None) -> None:
    """Run the whole block, a box of its spatial axes at a time."""
    factors = _summed_factors(block)
    if factors:
        groups = [frozenset(block.spatial_axes), *map(vars_in, factors)]
        sizes = _chunk_sizes(block.axes, groups, _PRODUCT_CHUNK)
    else:
        sizes = _chunk_sizes(block.axes, [frozenset(block.axes)], _CHUNK)
    for box in _boxes(block.spatial_axes, sizes):
        chunk = Chunk.over(box, memory, noise)
        if block.reducer:
            _run_reduction(block, block.reducer, chunk, factors, sizes)
        else:
            where, which = chunk.target(block)
            values = np.broadcast_to(chunk.value(block.value), chunk.shape)
            memory[block.buffer][where] = values[which]


def _run_reduction(block: Block, reducer: str, chunk: Chunk, factors: list[Expr], sizes: Mapping[Var, int]) -> None:
    """Reduce into the elements of `chunk`: in 64 bits, so that each result is rounded only once, at the end."""
    dtype = block.buffer.dtype
    wide = np.float64 if dtype in FLOATS else np.int64
    combine = BINARY[COMBINERS[reducer]]
    noise = chunk.noise if reducer == "sum" and dtype in FLOATS else None
    exprs = factors or [_term(block, reducer)]
    fold_over = _contract if factors else partial(_reduce, combine)

    total = np.full(chunk.shape, identity(reducer, dtype), wide)
    zeros = np.broadcast_to(0.0, chunk.shape)
    terms = Terms(zeros, zeros, whole=True)
    for reduction_box in _boxes(block.reduce_axes, sizes):
        part = Chunk.over({**chunk.box, **reduction_box}, chunk.memory, chunk.noise)
        values = [part.value(expr) for expr in exprs]
        fold = partial(fold_over, shape=part.shape, kept=len(chunk.box))
        combine(total, fold(values), out=total)
        if noise:
            count = prod(len(span) for span in reduction_box.values())
            terms += _terms(values, fold, count)

    array = chunk.memory[block.buffer]
    where, which = chunk.target(block)
    result = total[which]
    terms = Terms(terms.squares[which], terms.count[which], terms.whole)
    if block.accumulates:
        init = array[where].astype(wide)
        result = combine(init, result)
        if noise:
            terms += Terms(np.square(init), 1, is_whole(init).all())
    if noise:
        result = noise.disturb_sums(result, terms, dtype)
    array[where] = result.astype(array.dtype)


def _terms(factors: list[Values], add_up: Callable[[list[Values]], Values], count: int) -> Terms:
    """Describes `count` products of `factors`. Zeros are counted only in small factors, such as tables."""
    squares = add_up([np.square(factor.astype(np.float64)) for factor in factors])
    present = [(factor != 0).astype(np.float64) for factor in factors if factor.size <= _FEW_POINTS]
    whole = all(is_whole(factor).all() for factor in factors)
    nonzero = add_up(present) if present else count
    return Terms(squares, nonzero, whole)


def _chunk_sizes(axes: tuple[Var, ...], groups: list[frozenset[Var]], limit: int) -> dict[Var, int]:
    """Extents of a box in which an array over any one of `groups` has at most `limit` elements."""
    sizes = {axis: axis.extent for axis in axes}
    for group in groups:
        while prod(sizes[axis] for axis in group) > limit:
            members = [axis for axis in axes if axis in group]
            longest = max(members, key=lambda axis: sizes[axis])
            sizes[longest] = ceil_div(sizes[longest], 2)
    return sizes


def _boxes(axes: tuple[Var, ...], sizes: Mapping[Var, int]) -> Iterator[Box]:
    """Boxes of at most `sizes` that together cover the axes."""
    spans = []
    for axis in axes:
        whole, size = range(axis.extent), sizes[axis]
        spans.append([whole[start : start + size] for start in whole[::size]])
    for combination in product(*spans):
        yield dict(zip(axes, combination, strict=True))


def _term(block: Block, reducer: str) -> Expr:
    """The block's value, with the reducer's identity outside its domain."""
    term = block.value
    for bound in block.domain:
        term = Select(bound, term, identity_of(reducer, term.dtype))
    return term


def _reduce(combine: np.ufunc, values: list[Values], shape: tuple[int, ...], kept: int) -> Any:
    """Combines the one array of `values` over all but the first `kept` axes."""
    (terms,) = values
    wide = np.int64 if _is_integral(terms) else np.float64
    terms = np.broadcast_to(terms.astype(wide, copy=False), shape)
    return combine.reduce(terms, axis=tuple(range(kept, terms.ndim)))


def _is_integral(values: Values) -> bool:
    return values.dtype.kind in "biu"


def _summed_factors(block: Block) -> list[Expr]:
    """The factors of each term, if the block is a sum of products that is worth handing to BLAS."""
    factors = _factors(block.value) if block.reducer == "sum" else []
    points = prod(axis.extent for axis in block.axes)
    if not 2 <= len(factors) <= _MAX_FACTORS or points < _FEW_POINTS:
        return []
    for bound in block.domain:
        # Every factor that may read junk outside the domain becomes 0 there, since 0 × NaN would not.
        affected = [position for position, factor in enumerate(factors) if bound.vars & vars_in(factor)]
        for position in affected or [0]:
            factors[position] = Select(bound, factors[position], Const(0, factors[position].dtype))
    return factors


def _factors(expr: Expr) -> list[Expr]:
    match expr:
        case Binary("*", left, right):
            return _factors(left) + _factors(right)
        # A product under a cast stays one factor: it is rounded, or wraps, before it is widened.
        case Cast(value, dtype) if dtype in FLOATS and value.dtype in FLOATS:
            if itemsize(dtype) > itemsize(value.dtype):
                return [value]
    return [expr]


def _contract(values: list[Values], shape: tuple[int, ...], kept: int) -> Any:
    """The sum of the product of `values` over all but the first `kept` axes."""
    if not _is_integral(values[0]):
        return _einsum(values, shape, kept, np.float64, np.float64)
    # BLAS is far faster than integers are, and exact while no partial sum can reach 2⁵³.
    peaks = [max(-int(value.min()), int(value.max()), 1) for value in values]
    if prod(peaks) * prod(shape[kept:]) < 2**53:
        return _einsum(values, shape, kept, np.float64, np.int64)
    if len(values) > _MAX_SPLIT_FACTORS or max(peaks) < 2**16:
        return _einsum(values, shape, kept, np.int64, np.int64)  # int64 wraps as int32 does
    # x·y = (x >> 16)·y·2¹⁶ + (x & 0xFFFF)·y
    others = list(values)
    largest = others.pop(peaks.index(max(peaks)))
    high = _contract([largest >> 16, *others], shape, kept)
    low = _contract([largest & 0xFFFF, *others], shape, kept)
    return (high << 16) + low


def _einsum(
    values: list[Values], shape: tuple[int, ...], kept: int, working: type[np.generic], result: type[np.generic]
) -> Any:
    """The contraction, computed in the type `working` and returned in the type `result`."""
    # einsum has few labels, so only the axes along which some value varies get one.
    labels: dict[int, int] = {}
    for axis in range(len(shape)):
        if any(value.shape[axis] > 1 for value in values):
            labels[axis] = len(labels)
    operands: list[Any] = []
    for value in values:
        operands.append(value.squeeze().astype(working))
        operands.append([label for axis, label in labels.items() if value.shape[axis] > 1])
    kept_labels = [label for axis, label in labels.items() if axis < kept]
    total = np.asarray(np.einsum(*operands, kept_labels, optimize=("greedy", 4 * _PRODUCT_CHUNK)))
    total = total.reshape([shape[axis] if axis in labels else 1 for axis in range(kept)])
    # Along a reduction axis on which nothing varies, the same term is added again and again.
    repeats = prod(shape[axis] for axis in range(kept, len(shape)) if axis not in labels)
    return total.astype(result, copy=False) * repeats
