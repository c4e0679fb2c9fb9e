"""The reads and writes of a lowered CPU program, in the order in which one core makes them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.integers import round_up
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Branches, Load, loads
from workbench.ir.gathers import scattered
from workbench.ir.index import ZERO, Var
from workbench.lower.function import Function
from workbench.lower.host import HostLoop, Lowered
from workbench.lower.statements import Body, For, If, Let, Statement, Store, VectorStore, stores
from workbench.report.iterations import taken

SKIPPED = -1
_AT_ONCE = 1 << 16
Addresses = NDArray[np.int64]
_Values = Mapping[Var, Any]


@dataclass
class AddressTrace:
    """Lays the arrays one after another, each from a multiple of `alignment`, and follows the program over them."""

    lowered: Lowered
    alignment: int
    starts: dict[Buffer, int] = field(init=False, default_factory=dict)
    _lengths: dict[int, int] = field(init=False, default_factory=dict)

    def __post_init__(self) -> None:
        self._body = _as_loops(self.lowered.steps)
        used = [load.buffer for store in stores(*self._body) for load, _ in _touched(store)]
        end = 0
        for buffer in dict.fromkeys([*self.lowered.arrays.values(), *used]):
            self.starts[buffer] = end
            end += round_up(buffer.nbytes, self.alignment)
        for constant, source in self.lowered.constants.items():  # a CPU reads the array itself
            self.starts[constant] = self.starts[source]

    def __iter__(self) -> Iterator[Addresses]:
        """Byte addresses, a stretch at a time. An access under a condition that fails is there as `SKIPPED`."""
        return self._stretches(self._body, {})

    def _stretches(self, body: Body, values: _Values) -> Iterator[Addresses]:
        for statement in body:
            match statement:
                case Let():
                    values = _after(statement, values)
                case If(condition, then, otherwise):
                    for arm, truth in ((then, True), (otherwise, False)):
                        if taken(((condition, truth),), values):
                            yield from self._stretches(arm, values)
                case For(var, inner) if self._length(inner) > _AT_ONCE:
                    for counter in range(var.extent):
                        yield from self._stretches(inner, {**values, var: counter})
                case For(var, inner):
                    count = _AT_ONCE // max(self._length(inner), 1)
                    for start in range(0, var.extent, count):
                        counters = np.arange(start, min(start + count, var.extent))
                        running = np.ones(len(counters), bool)
                        yield self._table(inner, {**values, var: counters}, running).ravel()
                case Store():
                    yield self._table((statement,), values, np.ones(1, bool)).ravel()

    def _length(self, body: Sequence[Statement]) -> int:
        """The accesses in `body`, skipped or not."""
        if id(body) not in self._lengths:
            self._lengths[id(body)] = sum(map(self._own_length, body))
        return self._lengths[id(body)]

    def _own_length(self, statement: Statement) -> int:
        match statement:
            case For(var, body):
                return var.extent * self._length(body)
            case If(_, then, otherwise):
                return self._length(then) + self._length(otherwise)
            case VectorStore(lane=lane):
                return len(_touched(statement)) * lane.extent
            case Store():
                return len(_touched(statement))
        return 0

    def _table(self, body: Body, values: _Values, running: NDArray[np.bool_]) -> Addresses:
        """A row of addresses for each of several iterations of `body`, whose counters are arrays in `values`."""
        rows = len(running)
        columns = [np.empty((rows, 0), np.int64)]
        for statement in body:
            match statement:
                case Let():
                    values = _after(statement, values)
                case If(condition, then, otherwise):
                    for arm, truth in ((then, True), (otherwise, False)):
                        in_arm = running & taken(((condition, truth),), values)
                        columns.append(self._table(arm, values, in_arm))
                case For(var, inner):
                    table = self._table(inner, _spread(values, var, rows), np.repeat(running, var.extent))
                    columns.append(table.reshape(rows, var.extent * table.shape[1]))
                case VectorStore(lane=lane):
                    by_lane = self._store(statement, _spread(values, lane, rows), np.repeat(running, lane.extent))
                    columns += (column.reshape(rows, lane.extent) for column in by_lane)
                case Store():
                    columns += (column[:, None] for column in self._store(statement, values, running))
        return np.concatenate(columns, axis=1)

    def _store(self, store: Store, values: _Values, running: NDArray[np.bool_]) -> Iterator[Addresses]:
        guards = tuple((guard, True) for guard in store.when)
        for load, branches in _touched(store):
            address = self.starts[load.buffer] + load.indices[0].evaluate(values) * itemsize(load.dtype)
            yield np.where(running & taken(guards + branches, values), address, SKIPPED)


def _as_loops(steps: Sequence[Function | HostLoop]) -> Body:
    return tuple(For(step.var, _as_loops(step.body)) if isinstance(step, HostLoop) else step.root for step in steps)


def _touched(store: Store) -> list[tuple[Load, Branches]]:
    """Each distinct read, from left to right, and then the write."""
    return [*dict.fromkeys(loads(scattered(store.value))), (store.target, ())]


def _after(let: Let, values: _Values) -> _Values:
    return {**values, let.var: (let.value or ZERO).evaluate(values)}


def _spread(values: _Values, var: Var, rows: int) -> _Values:
    """Each of `rows` iterations once for every value of `var`."""
    repeated = {other: np.repeat(value, var.extent) if np.ndim(value) else value for other, value in values.items()}
    return repeated | {var: np.tile(np.arange(var.extent), rows)}
