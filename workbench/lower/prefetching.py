"""Cuts a computed fetch in two, so that other work can stand between its loads and their first use.

    for j < 4: S[j] = f(X[j] if inside else 0)   ->   for j < 4: X_ahead[j] = X[j] if inside else 0
                                                      ...
                                                      for j < 4: S[j] = f(X_ahead[j])

A fetch's arrays do not change in its loop. Each load keeps the guards and the conditions that it stood under.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

from workbench.analysis.fetches import only_moves
from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer, Layout
from workbench.ir.dtypes import identity, itemsize
from workbench.ir.expr import Branches, Const, Expr, Gather, Load, Select, loads, map_operands, vars_in
from workbench.ir.index import Var, row_major
from workbench.lower.statements import Body, For, Statement, Store

_REGISTER_BYTES = 4


@dataclass(frozen=True, slots=True)
class Prefetch:
    """`loads` fill the `registers`, which take `words` in each thread, and `rest` does all else."""

    loads: Body
    rest: Body
    registers: tuple[Buffer, ...]
    words: int


def prefetch(body: Body) -> Prefetch:
    splitter = _Splitter()
    rest = splitter.body(body, ())
    registers = tuple(register.buffer for register in splitter.registers.values())
    return Prefetch(tuple(splitter.loads), rest, registers, splitter.words)


class _Splitter:
    def __init__(self) -> None:
        self.loads: list[Statement] = []
        self.registers: dict[object, Load] = {}
        self.words = 0
        self._indexing: set[Var] = set()

    def body(self, body: Body, path: tuple[For, ...]) -> Body:
        return tuple(self._statement(statement, path) for statement in body)

    def _statement(self, statement: Statement, path: tuple[For, ...]) -> Statement:
        if isinstance(statement, For):
            body = self.body(statement.body, (*path, statement))
            return replace(statement, body=body, kind=self._kind(statement))
        if type(statement) is Store:
            return replace(statement, value=self._from_registers(statement.value, (), statement, path))
        return statement

    def _kind(self, loop: For) -> str:
        """Only a constant can index registers."""
        return "unrolled" if loop.kind == "serial" and loop.var in self._indexing else loop.kind

    def _from_registers(self, value: Expr, branches: Branches, store: Store, path: Sequence[For]) -> Expr:
        sources = [load.buffer for load, _ in loads(value)]
        if all(source.scope != "global" for source in sources):
            return value
        if only_moves(value) and all(source.scope == "global" for source in sources):
            return self._register(_under(branches, value), sources[0], store, path)
        if isinstance(value, Gather):  # its reads cannot leave it
            if all(source.scope == "global" for source in sources):
                return self._register(_under(branches, value), sources[-1], store, path)
            return replace(value, index=self._from_registers(value.index, branches, store, path))
        if not isinstance(value, Select):
            return map_operands(value, lambda operand: self._from_registers(operand, branches, store, path))
        if any(loads(value.condition)):  # which arm's loads are in range is not known yet
            return replace(value, condition=self._from_registers(value.condition, branches, store, path))
        then = self._from_registers(value.then, (*branches, (value.condition, True)), store, path)
        otherwise = self._from_registers(value.otherwise, (*branches, (value.condition, False)), store, path)
        return Select(value.condition, then, otherwise)

    def _register(self, value: Expr, source: Buffer, store: Store, path: Sequence[For]) -> Load:
        """A written-out transform reads each element several times, and they all get one register."""
        used = vars_in(value).union(*(guard.vars for guard in store.when))
        around = [loop for loop in path if loop.var in used and loop.var.extent > 1]
        counters = tuple(loop.var for loop in around)
        key = value, store.when, counters
        if key in self.registers:
            return self.registers[key]

        shape = tuple(var.extent for var in counters)
        axes = tuple(Var("digit", extent) for extent in shape)
        layout = Layout(axes, (row_major([axis.index for axis in axes], shape),))
        buffer = Buffer(f"{source.name}_ahead", shape, value.dtype, "local", layout=layout)
        register = self.registers[key] = Load(buffer, tuple(var.index for var in counters))
        self._indexing.update(counters)
        is_packed = bool(around) and around[-1].kind == "vectorized"
        element_bytes = itemsize(buffer.dtype) if is_packed else max(itemsize(buffer.dtype), _REGISTER_BYTES)
        self.words += ceil_div(buffer.size * element_bytes, _REGISTER_BYTES)

        load: Statement = replace(store, target=register, value=value)
        for loop in reversed(around):
            load = For(loop.var, (load,), self._kind(loop), origin=loop.origin)
        self.loads.append(load)
        return register


def _under(branches: Branches, value: Expr) -> Expr:
    """`value` where the branches lead to it, and elsewhere a zero that nothing reads."""
    zero = Const(identity("sum", value.dtype), value.dtype)
    for condition, truth in reversed(branches):
        value = Select(condition, value, zero) if truth else Select(condition, zero, value)
    return value
