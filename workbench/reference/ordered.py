"""The reference evaluator for programs whose result depends on the order of their loops.

Iterations that plainly touch different elements run together, as arrays. The rest run one by one. The test for that
is this module's own, so that a fault in the dependence analysis cannot hide here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.expr import (
    COMBINERS,
    Binary,
    Cast,
    Expr,
    Load,
    Select,
    Unary,
    conjunction,
    identity_of,
    loads,
    operands,
    substitute,
)
from workbench.ir.index import ZERO, Bound, Index, Var, row_major
from workbench.ir.program import Block, Loop, Node, Program, blocks_of, loops_of
from workbench.reference.chunks import BINARY, UNARY, Box, Chunk, Values
from workbench.reference.noise import Noise

Memory = Mapping[Buffer, Values]
_MOST_TOGETHER = 2**18
_FEWEST_TOGETHER = 128  # below this, NumPy's cost for each call outweighs what it saves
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


def runs_one_by_one(program: Program) -> int:
    """About how many statements cannot run together as arrays."""
    if not depends_on_order(program):
        return 0
    return sum(_runs(node) for node in program.body if _most_together(node) < _FEWEST_TOGETHER)


@dataclass(frozen=True, slots=True)
class _Assignment:
    """A block in terms of its loops."""

    name: str
    target: Load
    value: Expr
    condition: Expr
    updates: bool

    def chunk(self, box: Box, memory: Memory, noise: Noise | None) -> Chunk:
        return Chunk.over(box, memory, noise and noise.in_block(self.name, self.updates))


@lru_cache(1024)
def _assignment(block: Block) -> _Assignment:
    value = block.stored_value
    if block.reducer and not block.accumulates:
        starts = conjunction(tuple(Bound.zero(axis.index) for axis in block.reduce_axes))
        before = Select(starts, identity_of(block.reducer, value.dtype), block.target)
        value = Binary(COMBINERS[block.reducer], before, block.value)
    target = Load(block.buffer, tuple(index.substitute(block.bindings) for index in block.target.indices))
    updates = any(load == block.target for load, _ in loads(value))
    return _Assignment(block.name, target, substitute(value, block.bindings), conjunction(block.conditions), updates)


def run_in_order(body: tuple[Node, ...], box: Box, memory: Memory, noise: Noise | None = None) -> None:
    """`box` has the iterations of the loops around `body` that are running together."""
    together = prod(map(len, box.values()))
    for node in body:
        if isinstance(node, Block):
            assignment = _assignment(node)
            _assign_together(assignment, assignment.chunk(box, memory, noise))
            continue
        size = _runs(node) // node.extent
        one_by_one = together == 1 and _most_together(node) < _FEWEST_TOGETHER and size <= _MOST_TOGETHER
        room = _MOST_TOGETHER // (size if one_by_one else together)
        stride = max(room, 1) if one_by_one or _is_independent(node) else 1
        span = _iterations(node, box)
        for first in span[::stride]:
            inner = {**box, node.var: range(first, min(first + stride, span.stop))}
            if one_by_one:
                _assign_one_by_one(list(_timed(node.body, node.var.index * size, inner)), memory, noise)
            else:
                run_in_order(node.body, inner, memory, noise)


def _iterations(loop: Loop, box: Box) -> range:
    """Those in which something may run, such as a row's share of a triangle."""
    starts, stops = [], []
    for margins in _margins(loop):
        start, stop = 0, loop.extent
        for margin in margins:
            kindest = {var: span[-1 if margin.coefficient(var) > 0 else 0] for var, span in box.items()}
            slack, factor = margin.evaluate({**kindest, loop.var: 0}), margin.coefficient(loop.var)
            if factor > 0:
                start = max(start, -(slack // factor))
            else:
                stop = min(stop, slack // -factor + 1)
        starts.append(start)
        stops.append(stop)
    return range(min(starts), max(stops))


@lru_cache(1024)
def _margins(loop: Loop) -> list[list[Index]]:
    """For each block, indices that must be at least 0, and are linear in this loop and those around it."""
    inner = frozenset(other.var for other in loops_of(loop.body))
    return [
        [
            margin
            for bound in block.conditions
            for margin in bound.margins()
            if loop.var in margin.vars and not margin.depth and inner.isdisjoint(margin.vars)
        ]
        for block in blocks_of(loop)
    ]


@lru_cache(1024)
def _runs(node: Node) -> int:
    """How many statements it runs or skips."""
    return 1 if isinstance(node, Block) else node.extent * sum(map(_runs, node.body))


@lru_cache(1024)
def _most_together(node: Node) -> int:
    if isinstance(node, Block):
        return 1
    in_triangle = all(any(len(margin.terms) > 1 for margin in margins) for margins in _margins(node))
    usual = -(-node.extent // 3) if in_triangle else node.extent
    return (usual if _is_independent(node) else 1) * max(map(_most_together, node.body))


@lru_cache(1024)
def _is_independent(loop: Loop) -> bool:
    """Whether each buffer written in the loop has a dimension along which its iterations keep apart."""
    inner, blocks = frozenset(other.var for other in loops_of(loop.body)), blocks_of(loop)
    moving = inner | {loop.var}

    def apart(uses: list[_Use]) -> bool:
        dimensions = zip(*(use.load.indices for use in uses), strict=True)
        return any(_keeps_apart(indices, loop.var, inner) for indices in dimensions)

    for buffer in {block.buffer for block in blocks}:
        writes = [_Use(_assignment(b).target, b, moving) for b in blocks if b.buffer is buffer]
        reads = [_Use(x, b, moving) for b in blocks for x, _ in loads(_assignment(b).value) if x.buffer is buffer]
        if apart(writes + reads):
            continue
        if not apart(writes + [read for read in reads if not all(map(read.misses, writes))]):
            return False
    return True


@dataclass(frozen=True)
class _Use:
    """An access by `block`, while the loops `moving` run and the others stand still."""

    load: Load
    block: Block
    moving: frozenset[Var]

    def misses(self, other: _Use) -> bool:
        """Whether one stays below the other in some dimension, as a pivot's row is above those that it updates."""
        for own, theirs in zip(self._ends, other._ends, strict=True):
            for (floors, _), (_, ceilings) in ((own, theirs), (theirs, own)):
                if any(low.terms == high.terms and low.const > high.const for low, high in product(floors, ceilings)):
                    return True
        return False

    @cached_property
    def _ends(self) -> list[tuple[list[Index], list[Index]]]:
        """For each dimension, indices that stand still and that its own is never below, and never above."""
        ends = []
        for index in self.load.indices:
            bounds = (*self.block.conditions, *(Bound(var.index, 0, var.extent) for var in index.vars))
            margins = [ZERO, *(margin for bound in bounds for margin in bound.margins())]
            floors = [end for margin in margins if (end := index - margin).vars.isdisjoint(self.moving)]
            ceilings = [end for margin in margins if (end := index + margin).vars.isdisjoint(self.moving)]
            ends.append((floors, ceilings))
        return ends


def _keeps_apart(indices: tuple[Index, ...], var: Var, inner: frozenset[Var]) -> bool:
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


def _where(runs: Values, chunk: Chunk, expr: Expr) -> Values:
    values: Values = _everywhere(expr, chunk)[runs]
    return values


def _position(load: Load) -> Index:
    return row_major(load.indices, load.buffer.shape)


def _assign_together(assignment: _Assignment, chunk: Chunk) -> None:
    target, runs = assignment.target, chunk.value(assignment.condition)
    array = chunk.memory[target.buffer]
    if runs.all() and array.ndim and (view := chunk.view(array, target.indices)) is not None:
        view[...] = chunk.value(assignment.value)
    elif runs.any():
        listed = partial(_where, np.broadcast_to(runs, chunk.shape), chunk)
        array.reshape(-1)[listed(_position(target))] = listed(assignment.value)


def _timed(body: tuple[Node, ...], time: Index, box: Box) -> Iterator[tuple[_Assignment, Index, Box]]:
    """Each statement, with an index that puts all runs in order, and the box of its loops."""
    for node in body:
        if isinstance(node, Block):
            yield _assignment(node), time, box
        else:
            step = node.var.index * (_runs(node) // node.extent)
            yield from _timed(node.body, time + step, {**box, node.var: range(node.extent)})
        time += _runs(node)


def _assign_one_by_one(statements: list[tuple[_Assignment, Index, Box]], memory: Memory, noise: Noise | None) -> None:
    changing = {assignment.target.buffer for assignment, _, _ in statements}
    times, arrays, places, values = [], [], [], []
    for assignment, time, box in statements:
        chunk = assignment.chunk(box, memory, noise)
        listed = partial(_where, _everywhere(assignment.condition, chunk), chunk)
        times.append(listed(time))
        arrays.append(memory[assignment.target.buffer].reshape(-1))
        places.append(listed(_position(assignment.target)).tolist())
        values.append(_at_run(assignment.value, listed, chunk, changing))
    order = np.argsort(np.concatenate(times), kind="stable")
    whose = np.repeat(np.arange(len(times)), [len(own) for own in times])[order]
    which = np.concatenate([np.arange(len(own)) for own in times])[order]
    for statement, run in zip(whose.tolist(), which.tolist(), strict=True):
        arrays[statement][places[statement][run]] = values[statement](run)


def _at_run(expr: Expr, listed: Callable[[Expr], Values], chunk: Chunk, changing: set[Buffer]) -> Callable[[int], Any]:
    """The value at a statement's nth run. What reads none of the `changing` buffers is `listed` beforehand."""
    if changing.isdisjoint(load.buffer for load, _ in loads(expr)):
        return listed(expr).__getitem__
    parts = [_at_run(part, listed, chunk, changing) for part in operands(expr)]
    if chunk.noise and isinstance(expr, Cast | Unary | Binary):
        return partial(_with_noise, expr, parts, chunk.noise.for_scalars(expr))
    match expr:
        case Load(buffer):
            array, places = chunk.memory[buffer].reshape(-1), listed(_position(expr)).tolist()
            return lambda n: array[places[n]]
        case Cast(_, dtype):
            return lambda n: parts[0](n).astype(numpy_dtype(dtype))
        case Unary(name):
            return lambda n: UNARY[name](parts[0](n))
        case Binary(name):
            combine, (first, second) = _ON_SCALARS[name], parts
            return lambda n: combine(first(n), second(n))
    test, then, otherwise = parts
    return lambda n: then(n) if test(n) else otherwise(n)


def _with_noise(
    expr: Cast | Unary | Binary, parts: list[Callable[[int], Any]], disturb: Callable[..., Any], run: int
) -> Any:
    values = [part(run) for part in parts]
    if isinstance(expr, Cast):
        result = values[0].astype(numpy_dtype(expr.dtype))
    elif isinstance(expr, Unary):
        result = UNARY[expr.operator](*values)
    else:
        result = _ON_SCALARS[expr.operator](*values)
    return disturb(result, values)
