"""The reference evaluator for programs whose result depends on the order of their loops.

Iterations that plainly touch different elements run together, as arrays. The rest run one by one. The test for that
is this module's own, so that a fault in the dependence analysis cannot hide here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache
from math import prod
from typing import Any

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.chunks import BINARY, UNARY, Box, Chunk, Values
from workbench.ir.dtypes import identity, numpy_dtype
from workbench.ir.expr import COMBINERS, Binary, Cast, Const, Expr, Load, Select, Unary, conjunction, loads, substitute
from workbench.ir.index import Bound, Index, Var, row_major
from workbench.ir.program import Block, Loop, Node, Program, blocks_of, loops_of

Memory = Mapping[Buffer, Values]
_MOST_TOGETHER = 2**18
_FEWEST_TOGETHER = 16  # below this, NumPy's cost for each call outweighs what it saves
# On NumPy's scalars these mean what the ufuncs do, at a tenth of the cost.
_ON_SCALARS: dict[str, Callable[[Any, Any], Any]] = {
    **BINARY,
    **{"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv, "<": operator.lt},
}


def depends_on_order(program: Program) -> bool:
    """Whether running each block whole, one after another, might give something else."""
    finished = set(program.inputs)
    for block in (site.block for site in program.sites):
        overwrites = block.buffer in finished and not block.accumulates
        if overwrites or block.partial or not finished.issuperset(block.inputs):
            return True
        finished.add(block.buffer)
    return False


@dataclass(frozen=True, slots=True)
class _Assignment:
    """A block in terms of its loops."""

    target: Load
    value: Expr
    condition: Expr


@lru_cache(1024)
def _assignment(block: Block) -> _Assignment:
    value = block.stored_value
    if block.reducer and not block.accumulates:
        starts = conjunction(tuple(Bound.zero(axis.index) for axis in block.reduce_axes))
        before = Select(starts, Const(identity(block.reducer, value.dtype), value.dtype), block.target)
        value = Binary(COMBINERS[block.reducer], before, block.value)
    target = Load(block.buffer, tuple(index.substitute(block.bindings) for index in block.target.indices))
    return _Assignment(target, substitute(value, block.bindings), conjunction(block.conditions))


def run_in_order(body: tuple[Node, ...], box: Box, memory: Memory) -> None:
    """`box` has the iterations of the loops around `body` that are running together."""
    together = prod(map(len, box.values()))
    for node in body:
        if isinstance(node, Block):
            _assign_together(_assignment(node), Chunk.over(box, memory))
            continue
        innermost = all(isinstance(child, Block) for child in node.body)
        independent = _is_independent(node) and (innermost or together * node.extent >= _FEWEST_TOGETHER)
        one_by_one = innermost and together == 1 and not independent
        stride = max(_MOST_TOGETHER // together, 1) if independent or one_by_one else 1
        for first in range(0, node.extent, stride):
            inner = {**box, node.var: range(first, min(first + stride, node.extent))}
            if one_by_one:
                _assign_one_by_one([*map(_assignment, blocks_of(node))], Chunk.over(inner, memory))
            else:
                run_in_order(node.body, inner, memory)


@lru_cache(1024)
def _is_independent(loop: Loop) -> bool:
    """Whether each buffer written in the loop has a dimension along which its iterations keep apart."""
    assignments = [_assignment(block) for block in blocks_of(loop)]
    touched = [load for own in assignments for load in (own.target, *(read for read, _ in loads(own.value)))]
    inner = frozenset(other.var for other in loops_of(loop.body))
    return all(
        any(
            _keeps_apart([load.indices[dimension] for load in touched if load.buffer is buffer], loop.var, inner)
            for dimension in range(len(buffer.shape))
        )
        for buffer in {own.target.buffer for own in assignments}
    )


def _keeps_apart(indices: list[Index], var: Var, inner: frozenset[Var]) -> bool:
    """Whether a step of `var` moves all of `indices` further than the `inner` loops and the constants can."""
    moving, outer_parts, ends = inner | {var}, set(), []
    for index in indices:
        if any(not isinstance(atom, Var) and atom.vars & moving for atom, _ in index.terms):
            return False
        outer_parts.add(tuple(term for term in index.terms if term[0] not in inner))
        reaches = [index.coefficient(other) * (other.extent - 1) for other in inner]
        ends += [index.const + sum(min(r, 0) for r in reaches), index.const + sum(max(r, 0) for r in reaches)]
    return len(outer_parts) == 1 and abs(indices[0].coefficient(var)) > max(ends) - min(ends)


def _everywhere(expr: Expr, chunk: Chunk) -> Values:
    return np.broadcast_to(chunk.value(expr), chunk.shape)


def _position(load: Load) -> Index:
    return row_major(load.indices, load.buffer.shape)


def _assign_together(assignment: _Assignment, chunk: Chunk) -> None:
    target, runs = assignment.target, _everywhere(assignment.condition, chunk)
    array = chunk.memory[target.buffer]
    if runs.all() and array.ndim and (view := chunk.view(array, target.indices)) is not None:
        view[...] = chunk.value(assignment.value)
    elif runs.any():
        array.reshape(-1)[_everywhere(_position(target), chunk)[runs]] = _everywhere(assignment.value, chunk)[runs]


def _assign_one_by_one(assignments: list[_Assignment], chunk: Chunk) -> None:
    changing = {assignment.target.buffer for assignment in assignments}
    runs = np.stack([_everywhere(assignment.condition, chunk).ravel() for assignment in assignments], axis=1)
    points, statements = np.nonzero(runs)
    arrays = [chunk.memory[assignment.target.buffer].reshape(-1) for assignment in assignments]
    places = [_everywhere(_position(assignment.target), chunk).ravel().tolist() for assignment in assignments]
    values = [_at_point(assignment.value, chunk, changing) for assignment in assignments]
    for point, statement in zip(points.tolist(), statements.tolist(), strict=True):
        arrays[statement][places[statement][point]] = values[statement](point)


def _at_point(expr: Expr, chunk: Chunk, changing: set[Buffer]) -> Callable[[int], Any]:
    """The value at the chunk's nth point. What reads none of the `changing` buffers is worked out beforehand."""
    if changing.isdisjoint(load.buffer for load, _ in loads(expr)):
        return _everywhere(expr, chunk).ravel().__getitem__
    match expr:
        case Load(buffer):
            array, places = chunk.memory[buffer].reshape(-1), _everywhere(_position(expr), chunk).ravel().tolist()
            return lambda n: array[places[n]]
        case Cast(value, dtype):
            operand, wanted = _at_point(value, chunk, changing), numpy_dtype(dtype)
            return lambda n: operand(n).astype(wanted)
        case Unary(name, value):
            function, operand = UNARY[name], _at_point(value, chunk, changing)
            return lambda n: function(operand(n))
        case Binary(name, left, right):
            combine, first, second = _ON_SCALARS[name], *(_at_point(side, chunk, changing) for side in (left, right))
            return lambda n: combine(first(n), second(n))
    assert isinstance(expr, Select)
    test, then, otherwise = (_at_point(part, chunk, changing) for part in (expr.condition, expr.then, expr.otherwise))
    return lambda n: then(n) if test(n) else otherwise(n)
