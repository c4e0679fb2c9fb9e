"""Einstein summation, as the stages that one would write by hand."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import mul
from typing import Any

import numpy as np

from workbench.analysis.wellformed import checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.tensors import Tensor, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.ops.contractions import accumulator_type, as_result
from workbench.ops.named_axes import At, stage

_TERM = re.compile(r"([a-zA-Z]*)(\.\.\.)?([a-zA-Z]*)")
_MOST_OPERANDS = 32
_MOST_AXES = 52
_MOST_ORDERED_EXACTLY = 5  # operands; the orders of more are too many to try


@dataclass(frozen=True, slots=True)
class _Operand:
    """A tensor, and the name of the axis along each of its dimensions."""

    tensor: Tensor
    axes: tuple[str, ...]


def einsum(subscripts: str, *tensors: Tensor, name: str = "einsum", out_dtype: object = None) -> Tensor:
    """The tensor that `np.einsum` would give, as a stage called `name` whose loops are named after the subscripts.

    As in NumPy, the output may be left out, `...` stands for further dimensions, a size of 1 is broadcast, and a letter
    that one tensor has twice takes a diagonal. Three or more tensors are contracted in pairs, in the order with the
    fewest operations, through stages such as `name_part1`.

    Types are as in `wb.ops.matmul`: 16-bit floats accumulate in float32, and narrow integers in int32. The result has
    that type unless `out_dtype` names another. A transpose or a diagonal keeps its type.
    """
    name = checked_name(name)
    operands, output = _parsed(subscripts, tensors)
    extents = _extents(operands)
    only_moves = len(operands) == 1 and set(operands[0].axes) == set(output)
    dtype = tensors[0].dtype if only_moves else accumulator_type(*(tensor.dtype for tensor in tensors), out_dtype)
    stages = _Stages(name, extents, dtype)

    *earlier, _ = _order(operands, output, extents)
    for chosen in earlier:
        group = [operands.pop(at) for at in sorted(chosen, reverse=True)][::-1]
        needed = {*output, *(axis for other in operands for axis in other.axes)}
        kept = dict.fromkeys(axis for operand in group for axis in operand.axes if axis in needed)
        operands.append(stages.contraction(group, tuple(kept)))
    return as_result(stages.contraction(operands, output, name).tensor, out_dtype)


def _parsed(subscripts: object, tensors: Sequence[object]) -> tuple[list[_Operand], tuple[str, ...]]:
    """The operands and the output's axes. Those of `...` are numbered from the last, as they are broadcast."""
    if not isinstance(subscripts, str):
        raise WorkbenchError(f'wb.einsum takes its subscripts first, as in "ik,kj->ij", not {subscripts!r:.80}.')
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(tensors):
        raise WorkbenchError(f"{subscripts!r:.80} has subscripts for {len(terms)} tensors, but got {len(tensors)}.")
    if len(terms) > _MOST_OPERANDS:
        raise WorkbenchError(f"wb.einsum takes at most {_MOST_OPERANDS} tensors.")
    operands = [_operand(term, tensor) for term, tensor in zip(terms, tensors, strict=True)]
    counts = Counter(axis for operand in operands for axis in operand.axes)
    if len(counts) > _MOST_AXES:
        raise WorkbenchError(f"wb.einsum takes at most {_MOST_AXES} different axes.")
    dotted = _dotted(sum(len(axis) > 1 for axis in counts))
    if not arrow:
        return operands, (*dotted, *sorted(axis for axis in counts if counts[axis] == 1 and axis not in dotted))

    before, dots, after = _parts(wanted)
    if dotted and not dots:
        raise WorkbenchError(f"The output of {subscripts!r:.80} needs `...` too, or else letters for what it sums.")
    for letter in before + after:
        if letter not in counts:
            raise WorkbenchError(f"The output of {subscripts!r:.80} has the subscript {letter}, which no tensor has.")
        if (before + after).count(letter) > 1:
            raise WorkbenchError(f"The output of {subscripts!r:.80} has the subscript {letter} twice.")
    return operands, (*before, *dotted, *after)


def _parts(term: str) -> tuple[str, str, str]:
    match = _TERM.fullmatch(term)
    if not match:
        raise WorkbenchError(f"The subscripts {term!r:.80} must be letters, with `...` at most once.")
    return match[1], match[2] or "", match[3]


def _dotted(count: int) -> tuple[str, ...]:
    return tuple(f"batch{number or ''}" for number in reversed(range(count)))


def _operand(term: str, tensor: object) -> _Operand:
    if not isinstance(tensor, Tensor):
        raise WorkbenchError(f"wb.einsum takes tensors, such as wb.placeholder gives, not a {type(tensor).__name__}.")
    before, dots, after = _parts(term)
    spare = len(tensor.shape) - len(before + after)
    if spare < 0 or (spare and not dots):
        raise WorkbenchError(f"{tensor.name} has shape {tensor.shape}, which the subscripts {term!r:.80} do not fit.")
    return _Operand(tensor, (*before, *_dotted(spare), *after))


def _extents(operands: Sequence[_Operand]) -> dict[str, int]:
    extents: dict[str, int] = {}
    for operand in operands:
        tensor = operand.tensor
        own: dict[str, int] = {}
        for axis, size in zip(operand.axes, tensor.shape, strict=True):
            if own.setdefault(axis, size) != size:
                raise WorkbenchError(f"{tensor.name} has no diagonal along {axis}: its shape is {tensor.shape}.")
            known = extents.get(axis, 1)
            if 1 not in (known, size) and known != size:
                what = f"The subscript {axis}" if len(axis) == 1 else "A dimension of `...`"
                raise WorkbenchError(f"{what} has size {size} in {tensor.name}, and {known} in an earlier tensor.")
            extents[axis] = max(known, size)
    return extents


def _order(operands: Sequence[_Operand], output: Sequence[str], extents: Mapping[str, int]) -> list[tuple[int, ...]]:
    """For each step, the positions of the operands that it takes. Its result then joins the end of the list."""
    numbers = {axis: number for number, axis in enumerate(extents)}
    arguments: list[Any] = []
    for operand in operands:
        arguments += [np.broadcast_to(False, operand.tensor.shape), [numbers[axis] for axis in operand.axes]]
    search = "optimal" if len(operands) <= _MOST_ORDERED_EXACTLY else "greedy"
    (_, *steps), _ = np.einsum_path(*arguments, [numbers[axis] for axis in output], optimize=(search, 2**48))
    return steps


@dataclass
class _Stages:
    """Makes the stages of one einsum, which compute in `dtype`."""

    name: str
    extents: Mapping[str, int]
    dtype: str
    parts: int = 0

    def contraction(self, operands: Sequence[_Operand], kept: tuple[str, ...], name: str = "") -> _Operand:
        """The product of `operands`, summed over all axes but those `kept`."""
        factors = [self._own_sums_first(operand, operands, kept) for operand in operands]
        axes = dict.fromkeys(axis for factor in factors for axis in factor.axes if axis not in kept)
        summed = {axis: reduce_axis(self.extents[axis], axis) for axis in axes}

        def element(at: At) -> object:
            at = at.but(**summed)
            term = reduce(mul, (_element(factor, at, self.extents).astype(self.dtype) for factor in factors))
            return functions.sum(term, list(summed.values())) if summed else term

        if not name:
            self.parts += 1
            name = f"{self.name}_part{self.parts}"
        return _Operand(stage(name, kept, [self.extents[axis] for axis in kept], element), kept)

    def _own_sums_first(self, operand: _Operand, together: Sequence[_Operand], kept: tuple[str, ...]) -> _Operand:
        """sum(A[i, j] * B[j, k]) over j and k   ->   sum(A[i, j] * sum(B[j, k]) over k) over j"""
        needed = {*kept, *(axis for other in together if other is not operand for axis in other.axes)}
        if len(together) == 1 or all(axis in needed or self.extents[axis] == 1 for axis in operand.axes):
            return operand
        return self.contraction([operand], tuple(dict.fromkeys(axis for axis in operand.axes if axis in needed)))


def _element(operand: _Operand, at: At, extents: Mapping[str, int]) -> Value:
    sizes = zip(operand.axes, operand.tensor.shape, strict=True)
    return operand.tensor[tuple(getattr(at, axis) if size == extents[axis] else 0 for axis, size in sizes)]
