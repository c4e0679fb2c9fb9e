"""Turns vectorized loops into the widest accesses that can be proved contiguous and aligned, down to scalars.

A GPU has wide moves and scalar arithmetic, so a computation goes through registers on either side:

    for lane < 4: B[at + lane] = A[at + lane] * 2   ->   copy(A_lanes[0], A[at], elements=4)
                                                         for lane < 4: B_lanes[lane] = A_lanes[lane] * 2
                                                         copy(B[at], B_lanes[0], elements=4)

On 16-bit floats the arithmetic takes two lanes at a time. It rounds each result, as it does one lane at a time.
"""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from math import copysign

from workbench.analysis.prover import pinned
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Binary, Const, Expr, Gather, Load, Select, Unary, loads, map_operands, operands, vars_in
from workbench.ir.gathers import gathers, innermost, with_reads_replaced
from workbench.ir.index import ZERO, Index, Var
from workbench.ir.nodes import Block, BlockKey
from workbench.ir.simplify import split_multiples
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import aligned_copies, flat, interleaved, no_vector_loops, no_warp_buffers, synchronized
from workbench.lower.state import State
from workbench.lower.statements import (
    Body,
    Copy,
    For,
    Statement,
    Store,
    VectorStore,
    loop_over,
    rebuild_root,
    scope,
    scoped,
    simplified,
    stores,
    touched_buffers,
)
from workbench.lower.vectors import by_arms, in_pieces, is_uniform, start_of_run
from workbench.targets import Gpu

_SMALLEST_ASYNC_COPY = 4  # bytes


@launch_pass(requires=[flat, interleaved, no_warp_buffers, synchronized], provides=[no_vector_loops, aligned_copies])
def vectorize_for_gpu(function: Function, state: State) -> Function:
    """Turns vectorized loops into wide copies and 16-bit pairs, and makes a pipeline's copies asynchronous."""
    gpu = state.target.gpu
    unordered = _unordered_blocks(function.root) if gpu.has_async_copy else set()
    vectorizer = _Vectorizer(gpu, unordered)
    root = rebuild_root(function.root, _one_choice)
    root = rebuild_root(root, vectorizer.vector_loop)
    if unordered:
        root = rebuild_root(root, vectorizer.scalar_fetch)
    return function.with_root(root)


@dataclass(frozen=True, slots=True)
class _Vectorizer:
    """The `unordered` blocks' copies to shared memory become asynchronous."""

    gpu: Gpu
    unordered: Container[BlockKey]

    def vector_loop(self, statement: Statement) -> Statement | Body:
        if not isinstance(statement, For) or statement.kind != "vectorized":
            return statement
        narrowest = min(itemsize(buffer.dtype) for buffer in touched_buffers(statement))
        return in_pieces(statement, self.gpu.vector_bytes // narrowest, self._widen, "serial")

    def scalar_fetch(self, statement: Statement) -> Statement | Body:
        if type(statement) is Store and self._can_run_ahead(statement, _copied(statement.value), 1):
            return _copy(statement, Var("lane", 1), 1, asynchronous=True)
        return statement

    def _can_run_ahead(self, store: Store, source: Load | None, width: int) -> bool:
        if source is None or store.block.key not in self.unordered:
            return False
        is_fetch = source.buffer.scope == "global" and store.target.buffer.scope == "shared"
        return is_fetch and width * itemsize(store.target.dtype) >= _SMALLEST_ASYNC_COPY

    def _widen(self, store: Store, lane: Var) -> Body | None:
        source = _copied(store.value, lane)
        if source:
            width = min(self._width(store.target, lane), self._width(source, lane))
            if self._can_run_ahead(store, source, width):
                return _copy(store, lane, width, asynchronous=True) if width == lane.extent else None
            # Where one side in memory could be wider than the other, going through registers lets it.
            in_memory = [self._width(load, lane) for load in store.elements if load.buffer.scope != "local"]
            if width > 1 and source is store.value and width == max(in_memory, default=0):
                return _copy(store, lane, width)
        if self._suits_pairs(store, lane):
            return self._in_pairs(store, lane)
        return by_arms(store, lane, self._widen) or self._through_registers(store, lane)

    def _is_paired(self, expr: Expr) -> bool:
        return isinstance(expr, Unary | Binary) and expr.operator in self.gpu.paired_operators(expr.dtype)

    def _is_in_pairs(self, expr: Expr, lane: Var) -> bool:
        """Whether each two lanes of it are one register."""
        return isinstance(expr, Load) and expr.buffer.scope == "local" and self._width(expr, lane) > 1

    def _suits_pairs(self, store: Store, lane: Var) -> bool:
        """Arithmetic does, and so does a move within registers, which would otherwise take their pairs apart."""
        value = store.value
        if type(store) is not Store or not self.gpu.paired_operators(value.dtype):
            return False
        if self._is_paired(value):
            return lane in vars_in(value)
        return self._is_in_pairs(store.target, lane) and (isinstance(value, Const) or self._is_in_pairs(value, lane))

    def _in_pairs(self, store: Store, lane: Var) -> Body:
        """Each operand that is not in registers yet is brought there, as widely as it can be, whatever it is."""
        registers: dict[Expr, Load] = {}

        def operand(expr: Expr) -> Expr:
            if lane not in vars_in(expr) or self._is_in_pairs(expr, lane):
                return expr
            if self._is_paired(expr):
                return map_operands(expr, operand)
            source = next((load.buffer for load, _ in loads(expr)), store.target.buffer)
            return registers.setdefault(expr, _lanes(source.name, expr.dtype, lane))

        def moved(target: Load, value: Expr) -> Body:
            move = replace(store, target=target, value=value)
            return self._widen(move, lane) or loop_over(lane, (move,), "unrolled")

        value = operand(store.value)
        body = [statement for expr, register in registers.items() for statement in moved(register, expr)]
        allocates = [register.buffer for register in registers.values()]
        result = store.target
        if not self._is_in_pairs(result, lane):
            result = _lanes(result.buffer.name, result.dtype, lane)
            allocates.append(result.buffer)

        pair, half = Var(f"{lane.name}_pair", lane.extent // 2), Var(lane.name, 2)
        paired = VectorStore(result, value, store.block, store.when, lane=half)
        body += loop_over(pair, simplified(paired, {lane: pair.index * 2 + half.index}), "unrolled")
        if result is not store.target:
            body += moved(store.target, result)
        return scoped(tuple(body), tuple(allocates))

    def _width(self, load: Load, lane: Var) -> int:
        """How many lanes one aligned access can serve: 1 if none."""
        start = start_of_run(load, lane)
        width = min(lane.extent, self.gpu.vector_bytes // itemsize(load.dtype))
        while width > 1 and (start is None or not _is_multiple(start, width)):
            width //= 2
        return width

    def _through_registers(self, store: Store, lane: Var) -> Body | None:
        """Wide loads into registers, the arithmetic lane by lane, and a wide store."""
        certain = list(_certain_reads(store.value, lane))
        widths: dict[Expr, int] = {}
        registers: dict[Expr, Load] = {}
        for access in (*certain, store.target):
            load = innermost(access)
            assert isinstance(load, Load)
            widths[access] = self._width(load, lane)
            if widths[access] > 1 and load.buffer.scope != "local":
                registers[access] = _lanes(load.buffer.name, load.dtype, lane)
        if not registers:
            return None

        body: list[Statement] = []
        loaded: dict[Expr, Load] = {load: register for load, register in registers.items() if load in certain}
        for load, register in loaded.items():
            body += _copy(replace(store, target=register, value=load), lane, widths[load])
        result = registers.get(store.target, store.target)
        value = with_reads_replaced(store.value, loaded)
        body += loop_over(lane, (replace(store, target=result, value=value),), "unrolled")
        if store.target in registers:
            body += _copy(replace(store, value=result), lane, widths[store.target])
        return (scope(body, tuple(register.buffer for register in registers.values())),)


def _lanes(name: str, dtype: str, lane: Var) -> Load:
    """A new register for each lane."""
    return Load(Buffer(f"{name}_lanes", (lane.extent,), dtype, "local"), (lane.index,))


def _certain_reads(value: Expr, lane: Var) -> Iterator[Load | Gather]:
    """The loads that all lanes make, and the gathers of one row for all. An arm of a choice may leave its array."""
    match value:
        case Load():
            yield value
        case Gather() if _is_row(value, lane):
            yield value
        case Gather(_, first) | Select(first):
            yield from _certain_reads(first, lane)
        case _:
            for operand in operands(value):
                yield from _certain_reads(operand, lane)


def _is_row(gather: Gather, lane: Var) -> bool:
    load = innermost(gather)
    if not isinstance(load, Load):
        return False
    return all(lane not in vars_in(each.index) and each.position in vars_in(load) for each, _ in gathers(gather))


def _is_multiple(index: Index, factor: int) -> bool:
    _, remainder = split_multiples(index, factor)
    return remainder == ZERO


def _copied(value: Expr, lane: Var | None = None) -> Load | None:
    """The load, if `value` is one, or is zero in its place for all lanes alike. A zero fill cannot give -0.0."""
    match value:
        case Load():
            return value
        case Select(condition, Load() as load, Const(zero)) if zero == 0 and copysign(1, zero) > 0:
            return load if is_uniform(condition, lane) else None
    return None


def _one_choice(statement: Statement) -> Statement:
    """Zero outside zero, as when a padded image is padded to whole tiles, is one condition."""
    while type(statement) is Store:
        match statement.value:
            # The constants are compared as text, since 0.0 == -0.0.
            case Select(outer, Select(inner, value, Const() as zero), Const() as other) if repr(zero) == repr(other):
                statement = replace(statement, value=Select(Binary("and", outer, inner), value, zero))
            case _:
                break
    return statement


def _copy(store: Store, lane: Var, width: int, asynchronous: bool = False) -> Body:
    piece = Var(f"{lane.name}_vector", lane.extent // width)
    copy = Copy(store.target, store.value, store.block, store.when, lanes=width, asynchronous=asynchronous)
    return loop_over(piece, simplified(copy, {lane: piece.index * width}), "unrolled")


def _unordered_blocks(root: For) -> set[BlockKey]:
    """The fetches that may be asynchronous. Such a copy reads and writes at any time until its wait.

    So its fetch may do nothing but copy, and may not give an element that it writes another value.
    """
    writers: dict[Buffer, list[Block]] = {}
    for store in stores(root):
        if store.ahead and store.ahead.only_copies:
            writers.setdefault(store.target.buffer, []).append(store.block)
    return {block.key for blocks in writers.values() if _give_one_value(blocks) for block in blocks}


def _give_one_value(blocks: list[Block]) -> bool:
    """Whether they are parts of one statement, in which the element determines the value."""
    first = blocks[0]
    if any(block.target != first.target or block.value != first.value for block in blocks):
        return False
    undetermined = vars_in(first.value) - pinned(first.target.indices, (), frozenset())
    return all(var.extent == 1 for var in undetermined)
