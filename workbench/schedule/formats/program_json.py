"""Programs as JSON data. Decoding checks all that the front end would have, since a file can be edited.

Tuning records and stored checks hold digests of `encode_program`, so it must go on giving the same data for the same
program. A new field is therefore written only where it differs from its default.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from workbench.analysis.solve import counterexample
from workbench.analysis.wellformed import check_block, check_expression_size, checked_annotations, checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.expressions.tensors import checked_shape, positive
from workbench.intrinsics.registry import named
from workbench.ir.buffer import SCOPES, Alignment, Buffer, Layout
from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES, numpy_dtype
from workbench.ir.expr import (
    BINARY_OPERATORS,
    BIT_OPERATORS,
    COMBINERS,
    REAL_FUNCTIONS,
    ROUNDINGS,
    SORT_KEY,
    UNARY_OPERATORS,
    Binary,
    Cast,
    Const,
    Expr,
    Gather,
    Load,
    Lookup,
    Select,
    Table,
    Unary,
    operands,
    vars_in,
    walk,
)
from workbench.ir.gathers import renamed
from workbench.ir.index import Bound, Index, Position, Var, constant
from workbench.ir.limits import MAX_BLOCKS, MAX_LOOP_DEPTH, MAX_TABLE_ENTRIES
from workbench.ir.names import Names
from workbench.ir.nodes import ORDERED_KINDS, TAGS, Block, Loop, Node, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.primitives.invariants import check_invariants
from workbench.schedule.formats.documents import typed

Scope = Mapping[str, Var]
_VALUE_DTYPES = (*TENSOR_DTYPES, "bool")


def encode_program(program: Program) -> dict[str, Any]:
    """The program as lists and dictionaries, in which buffers, tables and variables are referred to by name."""
    return {
        "buffers": [_buffer(buffer) for buffer in program.buffers],
        "tables": [_table(table) for table in _tables_of(program)],
        "inputs": [buffer.name for buffer in program.inputs],
        "outputs": [buffer.name for buffer in program.outputs],
        "annotations": program.annotations,
        "body": list(map(_node, program.body)),
    }


def _tables_of(program: Program) -> Iterable[Table]:
    tables = {}
    for site in program.sites:
        for node in walk(site.block.value):
            if isinstance(node, Lookup):
                tables[node.table.name] = node.table
    return tables.values()


def _table(table: Table) -> dict[str, Any]:
    return {"name": table.name, "shape": table.shape, "dtype": table.dtype, "values": list(map(_number, table.values))}


def _layout(layout: Layout | None) -> dict[str, Any] | None:
    if layout is None:
        return None
    return {"axes": _axes(layout.axes), "position": list(map(_index, layout.position))}


def _buffer(buffer: Buffer) -> dict[str, Any]:
    return {
        "name": buffer.name,
        "shape": buffer.shape,
        "dtype": buffer.dtype,
        "scope": buffer.scope,
        "constant": buffer.constant,
        "layout": _layout(buffer.layout),
        "alignments": list(map(astuple, buffer.alignments)),
        **_if_set(swizzled=buffer.swizzled, rolling=buffer.rolling),
    }


def _if_set(**entries: Any) -> dict[str, Any]:
    """Optional entries, which a file has only where they say something."""
    return {key: value for key, value in entries.items() if value}


def _counting(var: Var) -> list[int]:
    """Its start and step, unless it counts up from 0 by 1."""
    return [] if (var.start, var.step) == (0, 1) else [var.start, var.step]


def _axes(axes: Iterable[Var]) -> list[Any]:
    return [[axis.name, axis.extent, *_counting(axis)] for axis in axes]


def _node(node: Node) -> dict[str, Any]:
    if isinstance(node, Loop):
        return {
            "loop": node.name,
            "extent": node.extent,
            **_if_set(counting=_counting(node.var)),
            "kind": node.kind,
            "stages": node.stages,
            "owns": [buffer.name for buffer in node.allocates],
            "annotations": node.annotations,
            "body": list(map(_node, node.body)),
        }
    return {
        "block": node.name,
        "spatial": _axes(node.spatial_axes),
        "reduce": _axes(node.reduce_axes),
        "reducer": node.reducer,
        "accumulates": node.accumulates,
        "target": _expr(node.target),
        "value": _expr(node.value),
        "domain": list(map(_expr, node.domain)),
        "bindings": [[axis.name, _index(index)] for axis, index in node.bindings.items()],
        "guards": list(map(_expr, node.guards)),
        "annotations": node.annotations,
        **_if_set(partial=node.partial, intrinsic=node.intrinsic and node.intrinsic.name),
    }


def _number(value: int | float) -> int | float | str:
    """JSON has no infinity or NaN, so those are written as "inf", "-inf" and "nan"."""
    return value if math.isfinite(value) else str(value)


def _index(index: Index) -> Any:
    """A variable's name, a number, or a sum whose terms are `[coefficient, name or [index, divisor, modulus]]`."""
    if index.as_var:
        return index.as_var.name
    if not index.terms:
        return index.const
    terms: list[Any] = []
    # In the order in which the program's text made them, which stored digests depend on.
    for atom, coefficient in sorted(index.terms, key=lambda term: term[0].serial):
        if isinstance(atom, Var):
            terms.append([coefficient, atom.name])
        else:
            terms.append([coefficient, [_index(atom.of), atom.step, atom.count]])
    return {"terms": terms, "plus": index.const}


def _expr(expr: Expr) -> list[Any]:
    match expr:
        case Const(value, dtype):
            return ["const", dtype, _number(value)]
        case Index():
            return ["index", _index(expr)]
        case Bound(index, low, high):
            return ["bound", _index(index), low, high]
        case Load(buffer, indices):
            return ["load", buffer.name, *map(_index, indices)]
        case Lookup(table, indices):
            return ["lookup", table.name, *map(_index, indices)]
        case Cast(value, dtype):
            return ["cast", dtype, _expr(value)]
        case Unary(operator, value):
            return [operator, _expr(value)]
        case Binary(operator, left, right):
            return [operator, _expr(left), _expr(right)]
        case Select(condition, then, otherwise):
            return ["select", _expr(condition), _expr(then), _expr(otherwise)]
        case Gather(position, index):
            name = Names(var.name for var in vars_in(expr)).fresh("position")
            return ["gather", name, position.extent, _expr(index), _expr(renamed(expr, name).value)]


def decode_program(data: Any) -> Program:
    """The program that `encode_program` gave `data` for. Call it inside `documents.decoding`, which reports damage."""
    decoder = _Decoder(data)
    inputs = tuple(decoder.buffers[name] for name in data["inputs"])
    outputs = tuple(decoder.buffers[name] for name in data["outputs"])
    program = Program(inputs, outputs, decoder.body(data["body"], {}), checked_annotations(data["annotations"]))
    _unique(site.block.name for site in program.sites)
    _unique(var.name for var in program.path_to)
    _check_reads_follow_writes(program)
    _check_arguments(program)
    _check_allocation_scopes(program)
    _check_outputs_are_covered(program)
    # Against an empty program every loop counts as changed, so all of them are checked.
    return check_invariants(Program((), (), ()), program)


def _check_reads_follow_writes(program: Program) -> None:
    written = set(program.inputs)
    for site in program.sites:
        block = site.block
        if not written.issuperset(block.inputs):  # it may read what an earlier iteration wrote, as a scan does
            written.update(other.buffer for other in blocks_of(site.node_at(0)))
        # The load of a write cache may come before any write: what it copies is then overwritten, or never used.
        known = set(program.buffers) if isinstance(block.value, Load) else written
        _require(known.issuperset(block.inputs), f"{block.name} reads a buffer that nothing has written")
        written.add(block.buffer)
    _require(bool(program.outputs) and written.issuperset(program.outputs), "an output is missing, or never written")


def _check_arguments(program: Program) -> None:
    for buffer in (*program.inputs, *program.outputs):
        plain = buffer.scope == "global" and not buffer.layout and not buffer.alignments
        _require(plain, f"the argument {buffer.name} has a scope or a layout")
        _one_of(buffer.dtype, TENSOR_DTYPES)


def _check_allocation_scopes(program: Program) -> None:
    """Each iteration gets a fresh copy of a buffer that its loop allocates, so nothing outside may use that."""
    for loop in loops_of(program.body):
        for buffer in loop.allocates:
            problem = f"the loop {loop.name} cannot be the allocation scope of {buffer.name}"
            _require(buffer in program.buffers and not program.is_argument(buffer), problem)
            _require(program.allocation_path(buffer)[-1:] == (loop,), problem)
            _require(all(loop in site.loops for site in program.users(buffer)), problem)


def _check_outputs_are_covered(program: Program) -> None:
    """Only a producer that was placed in another's loops may compute less than all of itself."""
    for site in program.sites:
        block = site.block
        if block.buffer in program.outputs and block.buffer not in program.inputs and not block.partial:
            iterations = math.prod(var.extent for var in site.vars)
            points = math.prod(axis.extent for axis in block.axes)
            _require(iterations >= points, f"the loops of {block.name} do not cover its axes")


def _require(holds: bool, problem: str) -> None:
    if not holds:
        raise WorkbenchError(f"{problem}.")


def _unique(names: Iterable[str]) -> None:
    listed = list(names)
    _require(len(set(listed)) == len(listed), "a name is used twice")


def _one_of(value: Any, options: Iterable[Any]) -> Any:
    _require(value in options, f"{value!r:.60} is none of {', '.join(map(str, options))}")
    return value


def _name(value: Any) -> str:
    return checked_name(value, generated=True)


def _integer(value: Any) -> int:
    _require(type(value) is int and abs(value) < 2**62, f"{value!r:.60} is not an integer")
    return int(value)


def _constant(value: Any, dtype: str) -> int | float:
    """The number as its type holds it."""
    given = float(value) if dtype in FLOATS else int(value)
    with np.errstate(all="ignore"):
        number: int | float = numpy_dtype(dtype).type(given).item()
    return number


def _applicable(expr: Unary | Binary) -> Expr:
    dtype = operands(expr)[0].dtype
    if expr.operator in ("/", *REAL_FUNCTIONS, *ROUNDINGS):
        applies = dtype in FLOATS
    elif expr.operator == SORT_KEY:
        applies = dtype == "float32"
    elif expr.operator in ("~", *BIT_OPERATORS):
        applies = dtype not in (*FLOATS, "bool")
    elif expr.operator in ("and", "or", "not"):
        applies = dtype == "bool"
    else:
        applies = dtype != "bool"
    _require(applies, f"{expr.operator} does not apply to {dtype}")
    return expr


def _scope(axes: Any) -> dict[str, Var]:
    _unique(name for name, *_ in axes)
    return {axis[0]: _var(*axis) for axis in axes}


def _var(name: Any, extent: Any, start: Any = 0, step: Any = 1) -> Var:
    _require(step != 0, f"{name} has a step of 0")
    return Var(_name(name), positive(extent, f"The extent of {name}"), (), _integer(start), _integer(step))


class _Decoder:
    def __init__(self, data: Any) -> None:
        _unique(entry["name"] for entry in data["buffers"])
        self.buffers = {entry["name"]: self._buffer(entry) for entry in data["buffers"]}
        self.tables = {entry["name"]: self._table(entry) for entry in data["tables"]}
        self.blocks = 0

    def _buffer(self, entry: Any) -> Buffer:
        name = _name(entry["name"])
        shape = checked_shape(entry["shape"], name)
        layout = None
        if entry["layout"]:
            layout = self._layout(entry["layout"])
            _require(tuple(axis.extent for axis in layout.axes) == shape, f"the layout of {name} has another shape")
        alignments = []
        for axis, factor, offset in entry["alignments"]:
            alignments.append(Alignment(_integer(axis), positive(factor, "A factor"), _integer(offset)))
        dtype = _one_of(entry["dtype"], TENSOR_DTYPES)
        scope = _one_of(entry["scope"], SCOPES)
        is_constant = typed(entry["constant"], bool)
        swizzled = typed(entry.get("swizzled", False), bool)
        rolling = typed(entry.get("rolling", False), bool)
        return Buffer(name, shape, dtype, scope, is_constant, layout, tuple(alignments), swizzled, rolling)

    def _layout(self, entry: Any) -> Layout:
        axes = _scope(entry["axes"])
        position = tuple(self._index(index, axes) for index in entry["position"])
        return Layout(tuple(axes.values()), position)

    def _table(self, entry: Any) -> Table:
        name = _name(entry["name"])
        dtype = _one_of(entry["dtype"], TENSOR_DTYPES)
        shape = checked_shape(entry["shape"], name)
        _require(math.prod(shape) <= MAX_TABLE_ENTRIES, f"{name} is past the limit of {MAX_TABLE_ENTRIES:,} entries")
        _require(len(entry["values"]) == math.prod(shape), f"the table {name} has the wrong number of values")
        return Table(name, shape, dtype, tuple(_constant(value, dtype) for value in entry["values"]))

    def body(self, entries: Any, loops: Scope) -> tuple[Node, ...]:
        _require(bool(entries), "a loop or the program is empty")
        _require(len(loops) <= MAX_LOOP_DEPTH, f"loops are nested past the limit of {MAX_LOOP_DEPTH}")
        return tuple(self._loop(entry, loops) if "loop" in entry else self._block(entry, loops) for entry in entries)

    def _loop(self, entry: Any, loops: Scope) -> Loop:
        var = _var(entry["loop"], entry["extent"], *entry.get("counting", ()))
        _unique([*loops, var.name])
        return Loop(
            var,
            self.body(entry["body"], {**loops, var.name: var}),
            _one_of(entry["kind"], (*ORDERED_KINDS, "parallel", "vectorized", *TAGS)),
            tuple(self.buffers[name] for name in entry["owns"]),
            positive(entry["stages"], "A number of stages"),
            checked_annotations(entry["annotations"]),
        )

    def _block(self, entry: Any, loops: Scope) -> Block:
        self.blocks += 1
        _require(self.blocks <= MAX_BLOCKS, f"it has more than the limit of {MAX_BLOCKS:,} blocks")
        name = _name(entry["block"])
        axes = _scope(entry["spatial"] + entry["reduce"])
        target = self._expr(entry["target"], axes)
        value = self._expr(entry["value"], axes)
        if not isinstance(target, Load) or target.dtype != value.dtype:
            raise WorkbenchError(f"{name} does not store a value of its buffer's type.")
        check_expression_size(value, name)
        reducers = tuple(COMBINERS) if entry["reduce"] else (*COMBINERS, None)
        intrinsic = named(checked_name(entry["intrinsic"])) if "intrinsic" in entry else None
        block = Block(
            name,
            tuple(axes[axis] for axis, *_ in entry["spatial"]),
            target,
            value,
            tuple(axes[axis] for axis, *_ in entry["reduce"]),
            _one_of(entry["reducer"], reducers),
            typed(entry["accumulates"], bool),
            tuple(self._bound(index, low, high, axes) for _, index, low, high in entry["domain"]),
            {axes[axis]: self._index(index, loops) for axis, index in entry["bindings"]},
            tuple(self._bound(index, low, high, loops) for _, index, low, high in entry["guards"]),
            checked_annotations(entry["annotations"]),
            intrinsic=intrinsic,
            partial=typed(entry.get("partial", False), bool),
        )
        check_block(block)
        in_range = [Bound(block.bindings[axis], 0, axis.extent) for axis in block.axes]
        _require(counterexample(in_range, block.conditions) is None, f"the loops of {name} run past its axes")
        return block

    def _index(self, data: Any, scope: Scope) -> Index:
        if isinstance(data, str):
            return scope[data].index
        if not isinstance(data, dict):
            return constant(_integer(data))
        terms = [(self._atom(atom, scope), _integer(coefficient)) for coefficient, atom in data["terms"]]
        return Index.combine(terms, _integer(data["plus"]))

    def _atom(self, data: Any, scope: Scope) -> Index:
        if isinstance(data, str):
            return scope[data].index
        dividend, divisor, modulus = data
        if modulus is not None:
            modulus = positive(modulus, "A modulus")
        return self._index(dividend, scope).digit(positive(divisor, "A divisor"), modulus)

    def _bound(self, index: Any, low: Any, high: Any, scope: Scope) -> Bound:
        _require(low is not None or high is not None, "a condition has no limits")
        ends = [None if end is None else _integer(end) for end in (low, high)]
        return Bound(self._index(index, scope), *ends)

    def _expr(self, data: Any, axes: Scope) -> Expr:
        match data:
            case ["const", dtype, value]:
                return Const(_constant(value, _one_of(dtype, _VALUE_DTYPES)), dtype)
            case ["index", index]:
                return self._index(index, axes)
            case ["bound", index, low, high]:
                return self._bound(index, low, high, axes)
            case ["load", name, *indices] if len(indices) == len(self.buffers[name].shape):
                return Load(self.buffers[name], tuple(self._index(index, axes) for index in indices))
            case ["lookup", name, *indices] if len(indices) == len(self.tables[name].shape):
                return Lookup(self.tables[name], tuple(self._index(index, axes) for index in indices))
            case ["cast", dtype, value]:
                return Cast(self._expr(value, axes), _one_of(dtype, _VALUE_DTYPES))
            case ["select", *parts]:
                condition, then, otherwise = (self._expr(part, axes) for part in parts)
                _require(condition.dtype == "bool" and then.dtype == otherwise.dtype, "a select mixes types")
                return Select(condition, then, otherwise)
            case ["gather", name, extent, index, value]:
                position = Position(_name(name), positive(extent, "The range of an index"))
                gather = Gather(position, self._expr(index, axes), self._expr(value, {**axes, name: position}))
                _require(gather.index.dtype not in (*FLOATS, "bool"), "an index from data is not an integer")
                _require(gather.dtype != "bool", "a gather gives a condition")
                return gather
            case [operator, value] if operator in UNARY_OPERATORS:
                return _applicable(Unary(operator, self._expr(value, axes)))
            case [operator, left, right] if operator in BINARY_OPERATORS:
                expr = Binary(operator, self._expr(left, axes), self._expr(right, axes))
                _require(expr.left.dtype == expr.right.dtype, f"the operands of {operator} have different types")
                return _applicable(expr)
        raise WorkbenchError(f"{data!r:.80} is not an expression.")
