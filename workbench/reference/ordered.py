"""The reference evaluator for programs whose result depends on the order of their loops.

Iterations that plainly touch different elements run together, as arrays. The rest run one by one. The test for that
is this module's own, so that a fault in the dependence analysis cannot hide here.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import product
from math import prod
from typing import Any

import numpy as np

from workbench.arrays import Values
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.expr import (
    COMBINERS,
    Binary,
    Cast,
    Expr,
    Gather,
    Load,
    Lookup,
    Select,
    Unary,
    conjunction,
    identity_of,
    loads,
    operands,
    substitute,
    vars_in,
)
from workbench.ir.gathers import gathers, has_checks
from workbench.ir.index import ZERO, Bound, Index, Position, Var, row_major
from workbench.ir.memo import memoized
from workbench.ir.nodes import Block, Loop, Node, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.reference.chunks import BINARY, UNARY, Box, Chunk
from workbench.reference.indices import check_indices, refuse_index
from workbench.reference.noise import Noise

Memory = Mapping[Buffer, Values]
_MOST_TOGETHER = 2**18
_FEWEST_TOGETHER = 128  # below this, NumPy's cost for each call outweighs what it saves
# On NumPy's scalars these mean what the ufuncs do, at a tenth of the cost.
_ON_SCALARS: dict[str, Callable[[Any, Any], Any]] = {
    **BINARY,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
}


def depends_on_order(program: Program) -> bool:
    """Whether running each block whole, one after another, might give something else."""
    finished = set(program.inputs)
    for site in program.sites:
        block = site.block
        overwrites = block.buffer in finished and not block.accumulates
        if overwrites or block.partial or not finished.issuperset(block.inputs):
            return True
        finished.add(block.buffer)
    return False


def runs_one_by_one(program: Program) -> int:
    """About how many statements cannot run together as arrays."""
    if not depends_on_order(program):
        return 0
    serial = [node for node in program.body if _most_together(node) < _FEWEST_TOGETHER]
    return sum(map(_runs, serial))


@dataclass(frozen=True, slots=True)
class _Assignment:
    """A block in terms of its loops: `if condition: target = value`. It `updates` if the value reads the target."""

    name: str
    target: Load
    value: Expr
    condition: Expr
    updates: bool

    def chunk(self, box: Box, memory: Memory, noise: Noise | None) -> Chunk:
        block_noise = noise.in_block(self.name, self.updates) if noise else None
        return Chunk.over(box, memory, block_noise)


@memoized(1024)
def _assignment(block: Block) -> _Assignment:
    value = block.stored_value
    if block.reducer and not block.accumulates:
        # The reduction init is folded in:  C = (0 if k == 0 else C) + term
        at_zero = tuple(Bound.zero(axis.index) for axis in block.reduce_axes)
        before = Select(conjunction(at_zero), identity_of(block.reducer, value.dtype), block.target)
        value = Binary(COMBINERS[block.reducer], before, block.value)
    indices = tuple(index.substitute(block.bindings) for index in block.target.indices)
    return _Assignment(
        name=block.name,
        target=Load(block.buffer, indices),
        value=substitute(value, block.bindings),
        condition=conjunction(block.conditions),
        updates=any(load == block.target for load, _ in loads(value)),
    )


def run_in_order(body: tuple[Node, ...], box: Box, memory: Memory, noise: Noise | None = None) -> None:
    """Run `body`. `box` has the iterations of the loops around it that are running together."""
    for node in body:
        if isinstance(node, Block):
            assignment = _assignment(node)
            _assign_together(assignment, assignment.chunk(box, memory, noise))
        else:
            _run_loop(node, box, memory, noise)


def _run_loop(loop: Loop, box: Box, memory: Memory, noise: Noise | None) -> None:
    """Run the loop in batches: of statements to run one by one, of independent iterations, or of one iteration."""
    together = prod(map(len, box.values()))
    size = _runs(loop) // loop.extent
    one_by_one = together == 1 and _most_together(loop) < _FEWEST_TOGETHER and size <= _MOST_TOGETHER
    if one_by_one:
        batch = _MOST_TOGETHER // size
    elif _is_independent(loop):
        batch = max(_MOST_TOGETHER // together, 1)
    else:
        batch = 1
    span = _iterations(loop, box)
    for first in span[::batch]:
        stop = min(first + batch, span.stop)
        inner = {**box, loop.var: range(first, stop)}
        if one_by_one:
            statements = list(_timed(loop.body, loop.var.index * size, inner))
            _assign_one_by_one(statements, memory, noise)
        else:
            run_in_order(loop.body, inner, memory, noise)


def _iterations(loop: Loop, box: Box) -> range:
    """The iterations in which something may run, such as a row's share of a triangle."""
    starts, stops = [], []
    for margins in _margins(loop):
        start, stop = 0, loop.extent
        for margin in margins:
            # The margin is slack + factor·i. Taking the corner of the box with the most slack loses no iteration.
            corner = {loop.var: 0}
            for var, span in box.items():
                corner[var] = span[-1] if margin.coefficient(var) > 0 else span[0]
            slack = margin.evaluate(corner)
            factor = margin.coefficient(loop.var)
            if factor > 0:
                start = max(start, ceil_div(-slack, factor))
            else:
                stop = min(stop, slack // -factor + 1)
        starts.append(start)
        stops.append(stop)
    return range(min(starts), max(stops))


@memoized(1024)
def _margins(loop: Loop) -> list[list[Index]]:
    """For each block, indices that must be at least 0, and are linear in this loop and those around it."""
    inner = frozenset(other.var for other in loops_of(loop.body))
    found = []
    for block in blocks_of(loop):
        margins = []
        for margin in _margins_of(block.conditions):
            if loop.var in margin.vars and not margin.depth and inner.isdisjoint(margin.vars):
                margins.append(margin)
        found.append(margins)
    return found


def _margins_of(bounds: Iterable[Bound]) -> Iterator[Index]:
    for bound in bounds:
        yield from bound.margins()


@memoized(1024)
def _runs(node: Node) -> int:
    """How many statements it runs or skips."""
    return 1 if isinstance(node, Block) else node.extent * sum(map(_runs, node.body))


@memoized(1024)
def _most_together(node: Node) -> int:
    """About how many runs of one statement can share an array."""
    if isinstance(node, Block):
        return 1
    inside = max(map(_most_together, node.body))
    if not _is_independent(node):
        return inside
    usual = ceil_div(node.extent, 3) if _is_triangular(node) else node.extent
    return usual * inside


def _is_triangular(loop: Loop) -> bool:
    """Whether each block has a bound that ties this loop to one around it."""
    return all(any(len(margin.terms) > 1 for margin in margins) for margins in _margins(loop))


@memoized(1024)
def _is_independent(loop: Loop) -> bool:
    """Whether each buffer written in the loop has a dimension along which its iterations keep apart.

    No iteration then writes an element that another touches, so all may run together, a statement at a time.
    """
    inner = frozenset(other.var for other in loops_of(loop.body))
    blocks = blocks_of(loop)
    inner |= {gather.position for block in blocks for gather, _ in gathers(block.value)}

    def apart(uses: list[_Use]) -> bool:
        dimensions = zip(*(use.load.indices for use in uses), strict=True)
        return any(_keeps_apart(indices, loop.var, inner) for indices in dimensions)

    for buffer in {block.buffer for block in blocks}:
        writes, reads = _uses(buffer, blocks, inner | {loop.var})
        if apart(writes + reads):
            continue
        # A read that misses every write sees the same value in any order.
        exposed = [read for read in reads if not all(map(read.misses, writes))]
        if not apart(writes + exposed):
            return False
    return True


def _uses(buffer: Buffer, blocks: Iterable[Block], moving: frozenset[Var]) -> tuple[list[_Use], list[_Use]]:
    """The writes of `buffer`, and its reads."""
    writes, reads = [], []
    for block in blocks:
        assignment = _assignment(block)
        if block.buffer is buffer:
            writes.append(_Use(assignment.target, block, moving))
        for load, _ in loads(assignment.value):
            if load.buffer is buffer:
                reads.append(_Use(load, block, moving))
    return writes, reads


@dataclass(frozen=True, slots=True)
class _Ends:
    """Indices that stand still, and that an access's own is never below (`floors`) and never above (`ceilings`)."""

    floors: list[Index]
    ceilings: list[Index]

    def is_above(self, other: _Ends) -> bool:
        # Two indices with the same terms differ by their constants alone.
        pairs = product(self.floors, other.ceilings)
        return any(low.terms == high.terms and low.const > high.const for low, high in pairs)


@dataclass(frozen=True)
class _Use:
    """An access by `block`, while the loops `moving` run and the others stand still."""

    load: Load
    block: Block
    moving: frozenset[Var]

    def misses(self, other: _Use) -> bool:
        """Whether one stays below the other in some dimension, as a pivot's row is above those that it updates."""
        for own, theirs in zip(self._ends, other._ends, strict=True):
            if own.is_above(theirs) or theirs.is_above(own):
                return True
        return False

    @cached_property
    def _ends(self) -> list[_Ends]:
        """The ends of each dimension."""
        ends = []
        for index in self.load.indices:
            extents = [Bound(var.index, 0, var.extent) for var in index.vars]
            floors, ceilings = [], []
            # A margin is at least 0 wherever the block runs, so index - margin <= index <= index + margin.
            for margin in (ZERO, *_margins_of([*self.block.conditions, *extents])):
                floor, ceiling = index - margin, index + margin
                if floor.vars.isdisjoint(self.moving):
                    floors.append(floor)
                if ceiling.vars.isdisjoint(self.moving):
                    ceilings.append(ceiling)
            ends.append(_Ends(floors, ceilings))
        return ends


def _keeps_apart(indices: tuple[Index, ...], var: Var, inner: frozenset[Var]) -> bool:
    """Whether a step of `var` moves all of `indices` further than the `inner` loops and the constants can.

    Each index is then c·var + rest + offset, with one c and one rest for all, and offsets that span less than |c|.
    Two values of `var` are at least |c| apart in the first term, which no two offsets can make up for.
    """
    moving = inner | {var}
    outer_parts = set()
    offsets = []
    for index in indices:
        if any(not isinstance(atom, Var) and atom.vars & moving for atom, _ in index.terms):
            return False
        outer_parts.add(tuple((atom, factor) for atom, factor in index.terms if atom not in inner))
        reaches = [index.coefficient(other) * (other.extent - 1) for other in inner]
        offsets.append(index.const + sum(reach for reach in reaches if reach < 0))
        offsets.append(index.const + sum(reach for reach in reaches if reach > 0))
    step = abs(indices[0].coefficient(var))
    return len(outer_parts) == 1 and step > max(offsets) - min(offsets)


def _everywhere(expr: Expr, chunk: Chunk) -> Values:
    return np.broadcast_to(chunk.value(expr), chunk.shape)


def _where(runs: Values, chunk: Chunk, expr: Expr) -> Values:
    """The values of `expr` at the points where `runs` is true, flat."""
    values: Values = _everywhere(expr, chunk)[runs]
    return values


def _position(load: Load) -> Index:
    return row_major(load.indices, load.buffer.shape)


def _assign_together(assignment: _Assignment, chunk: Chunk) -> None:
    target = assignment.target
    array = chunk.memory[target.buffer]
    runs = chunk.value(assignment.condition)
    check_indices(assignment.value, chunk, runs, assignment.name)
    view = chunk.view(array, target.indices) if runs.all() and array.ndim else None
    if view is not None:
        view[...] = chunk.value(assignment.value)
    elif runs.any():
        runs = np.broadcast_to(runs, chunk.shape)
        values = _where(runs, chunk, assignment.value)
        places = _where(runs, chunk, _position(target))
        array.reshape(-1)[places] = values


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
    """List the runs of all the statements, sort them by their time, and make each assignment in that order."""
    changing = {assignment.target.buffer for assignment, _, _ in statements}
    times, arrays, places, values = [], [], [], []
    for assignment, time, box in statements:
        chunk = assignment.chunk(box, memory, noise)
        runs = _everywhere(assignment.condition, chunk)
        listed = partial(_where, runs, chunk)
        times.append(listed(time))
        arrays.append(memory[assignment.target.buffer].reshape(-1))
        places.append(listed(_position(assignment.target)).tolist())
        values.append(_Runs(assignment.name, listed, chunk, changing).value(assignment.value))
    order = np.argsort(np.concatenate(times), kind="stable")
    counts = [len(own) for own in times]
    statement_numbers = np.repeat(np.arange(len(counts)), counts)[order]
    run_numbers = np.concatenate([np.arange(count) for count in counts])[order]
    for statement, run in zip(statement_numbers.tolist(), run_numbers.tolist(), strict=True):
        arrays[statement][places[statement][run]] = values[statement](run)


@dataclass(frozen=True, slots=True)
class _Runs:
    """A statement's runs, in order. What reads none of the `changing` buffers is `listed` beforehand.

    `positions` holds those of the gathers that are being worked out.
    """

    block: str
    listed: Callable[[Expr], Values]
    chunk: Chunk
    changing: set[Buffer]
    positions: dict[Var, int] = field(default_factory=dict)

    def value(self, expr: Expr) -> Callable[[int], Any]:
        """The value at the nth run."""
        is_inside_gather = any(isinstance(var, Position) for var in vars_in(expr))
        is_settled = self.changing.isdisjoint(load.buffer for load, _ in loads(expr))
        if is_settled and not is_inside_gather and not has_checks(expr):
            return self.listed(expr).__getitem__
        parts = [self.value(part) for part in operands(expr)]
        if self.chunk.noise and isinstance(expr, Cast | Unary | Binary):
            return partial(_with_noise, expr, parts, self.chunk.noise.for_scalars(expr))
        match expr:
            case Load(buffer) if not is_inside_gather:
                array = self.chunk.memory[buffer].reshape(-1)
                places = self.listed(_position(expr)).tolist()
                return lambda n: array[places[n]]
            case Load() | Lookup() | Index() | Bound():
                return self._inside_gather(expr)
            case Gather():
                index, value = parts
                return partial(self._gathered, expr, index, value)
            case Cast(_, dtype):
                return lambda n: parts[0](n).astype(numpy_dtype(dtype))
            case Unary(name):
                return lambda n: UNARY[name](parts[0](n))
            case Binary(name):
                combine = _ON_SCALARS[name]
                first, second = parts
                return lambda n: combine(first(n), second(n))
        test, then, otherwise = parts
        return lambda n: then(n) if test(n) else otherwise(n)

    def _gathered(self, gather: Gather, index: Callable[[int], Any], value: Callable[[int], Any], run: int) -> Any:
        found = int(index(run))
        if not 0 <= found < gather.position.extent:
            point = {var: self.listed(var.index)[run] for var in self.chunk.box}
            refuse_index(gather, found, self.block, point)
        self.positions[gather.position] = found
        return value(run)

    def _inside_gather(self, leaf: Load | Lookup | Index | Bound) -> Callable[[int], Any]:
        counters = {var: self.listed(var.index).tolist() for var in vars_in(leaf) if not isinstance(var, Position)}

        def point(run: int) -> dict[Var, int]:
            return self.positions | {var: values[run] for var, values in counters.items()}

        if isinstance(leaf, Index | Bound):
            return lambda n: numpy_dtype(leaf.dtype).type(leaf.evaluate(point(n)))
        array = self.chunk.array(leaf)
        flat, place = array.reshape(-1), row_major(leaf.indices, array.shape)
        return lambda n: flat[place.evaluate(point(n))]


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
