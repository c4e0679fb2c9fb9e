"""Writes a program as tensor expressions. Not every program is one, so the caller tries what comes out."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES
from workbench.ir.expr import COMPARISONS, Binary, Cast, Const, Expr, Gather, Load, Lookup, Select, Unary
from workbench.ir.gathers import renamed
from workbench.ir.index import Bound, Index, Position, Var
from workbench.ir.names import Names, python_identifier
from workbench.ir.nodes import Block
from workbench.ir.printer import format_index, format_number
from workbench.ir.program import Program
from workbench.ir.scans import scan_of

LINE_WIDTH = 110
# Precedences, loosest first.
_COMPARE, _BIT_OR, _BIT_XOR, _BIT_AND, _SHIFT, _SUM, _PRODUCT, _SIGN, _ATOM = range(9)
_PRECEDENCE = {"+": _SUM, "-": _SUM} | dict.fromkeys(COMPARISONS, _COMPARE)
_PRECEDENCE |= {"|": _BIT_OR, "^": _BIT_XOR, "&": _BIT_AND, "<<": _SHIFT, ">>": _SHIFT}
_FUNCTIONS = {"**": "pow", "max": "maximum", "min": "minimum", "and": "all", "or": "any"}


def tensor_expressions(program: Program) -> list[str]:
    """Lines that define `program`, given `wb`. A user's name is in quotes, or else is made an identifier."""
    blocks = [site.block for site in program.sites]
    axes = [_axis(axis) for block in blocks for axis in block.axes]
    names = Names(["wb", "float", "program", "sch", *axes])
    tensors = {buffer: names.fresh(python_identifier(buffer.name)) for buffer in program.buffers}
    lines = []
    for buffer in program.inputs:
        arguments = [repr(buffer.shape), quoted(buffer.dtype), f"name={quoted(buffer.name)}"]
        if buffer.constant:
            arguments.append("constant=True")
        lines += call_lines(tensors[buffer], "wb.placeholder", arguments)
    for block in _as_written(blocks):
        lines += _Stage(block, tensors).lines()
    sides = [", ".join(tensors[buffer] for buffer in side) for side in (program.inputs, program.outputs)]
    return lines + call_lines("program", "wb.program", [f"[{side}]" for side in sides])


def _as_written(blocks: list[Block]) -> list[Block]:
    """With the blocks that a `wb.argmax` or a `wb.argmin` has made as one, whose reducer is that function."""
    written: list[Block] = []
    for block in blocks:
        keys = written[-1] if written else None
        if keys and keys.reducer == "min" and block.inputs == (keys.buffer,) and keys.name == f"{block.name}_key":
            match keys.value:
                case Binary("+", Binary("*", rank)):
                    written.pop()
                    source, reducer, term = keys, *_ranked(rank)
                    if written and written[-1].name in (f"{block.name}_max", f"{block.name}_min"):
                        source = written.pop()
                        reducer, term = str(source.reducer), source.value
                    block = replace(source, name=block.name, target=block.target, value=term, reducer=f"arg{reducer}")
                    block = replace(block, annotations=keys.annotations)
        written.append(block)
    return written


def _ranked(rank: Expr) -> tuple[str, Expr]:
    """Whether the least rank is that of a "max" or a "min", and of what."""
    match rank:
        case Cast(Unary("sort_key", Unary("-", term))) | Binary("-", _, Cast(term)):
            return "max", term
        case Cast(Unary("sort_key", term)) | Cast(term):
            return "min", term
    return "min", rank


def call_lines(target: str, function: str, arguments: list[str]) -> list[str]:
    """`target = function(arguments)`, with a line for each argument if that is long."""
    one_line = f"{target} = {function}({', '.join(arguments)})"
    if len(one_line) <= LINE_WIDTH:
        return [one_line]
    return [f"{target} = {function}(", *(f"    {argument}," for argument in arguments), ")"]


def quoted(text: str) -> str:
    """A string literal, in double quotes as a trace has them."""
    literal = str.__repr__(text)
    return literal if '"' in text else f'"{literal[1:-1]}"'


def _axis(axis: Var) -> str:
    return axis.name if isinstance(axis, Position) else python_identifier(axis.name)


def _index(index: Index) -> str:
    return format_index(index, _axis)


def _number(value: int | float, dtype: str) -> str:
    if dtype in FLOATS and not math.isfinite(value):
        return f'float("{value}")'
    return format_number(value, dtype)


def _nested_numbers(values: object, dtype: str) -> str:
    if isinstance(values, int | float):
        return _number(values, dtype)
    assert isinstance(values, list)
    return f"[{', '.join(_nested_numbers(value, dtype) for value in values)}]"


def _bound(bound: Bound, axes: tuple[Var, ...]) -> str:
    index = _index(bound.index)
    if axes and not bound.index.terms:  # or Python would decide it
        index = f"0 * {_axis(axes[0])}"
    if bound.low is None:
        return f"{index} < {bound.high}"
    if bound.high is None:
        return f"{index} >= {bound.low}"
    if bound.is_equality:
        return f"{index} == {bound.low}"
    return f"wb.all({index} >= {bound.low}, {index} < {bound.high})"


class _Stage:
    """Writes one block. `tensors` has each buffer's variable."""

    def __init__(self, block: Block, tensors: dict[Buffer, str]) -> None:
        self._block = block
        self._tensors = tensors

    def lines(self) -> Iterator[str]:
        block = self._block
        variable = self._tensors[block.buffer]
        keywords = [f"name={quoted(block.name)}"]
        if block.annotations:
            keywords.append(f"annotations={dict(block.annotations)!r}")
        if isinstance(block.value, Lookup):
            table = block.value.table
            values = _nested_numbers(np.reshape(table.values, table.shape).tolist(), table.dtype)
            yield from call_lines(variable, "wb.constant", [values, quoted(table.dtype), *keywords])
            return
        for axis in block.reduce_axes:
            yield f"{_axis(axis)} = wb.reduce_axis({axis.extent}, name={quoted(axis.name)})"
        head = f"lambda {', '.join(map(_axis, block.spatial_axes))}".rstrip()
        yield from call_lines(variable, "wb.compute", [repr(block.buffer.shape), f"{head}: {self._body()}", *keywords])

    def _body(self) -> str:
        block = self._block
        if scan := scan_of(block):
            return f"wb.cumsum({self._text(scan.term)}, axis={_axis(scan.axis)})"
        value = self._text(block.value)
        if not block.reducer:
            return value
        axes = ", ".join(map(_axis, block.reduce_axes))
        if len(block.reduce_axes) > 1:
            axes = f"[{axes}]"
        return f"wb.{block.reducer}({value}, axis={axes})"

    def _text(self, expr: Expr, within: int = _COMPARE) -> str:
        """In parentheses if its precedence is below `within`."""
        text, precedence = self._format(expr)
        return f"({text})" if precedence < within else text

    def _format(self, expr: Expr) -> tuple[str, int]:
        match expr:
            case Const(value, dtype):
                return _number(value, dtype), _SIGN
            case Index():
                return _index(expr), _ATOM if expr.as_var else _SUM
            case Bound():
                return _bound(expr, self._block.axes), _COMPARE
            case Load(buffer, indices):
                return f"{self._tensors[buffer]}[{', '.join(map(_index, indices)) or '()'}]", _ATOM
            case Gather():
                return self._format(renamed(expr, self._text(expr.index)).value)
            case Lookup():
                raise ValueError("A table is read only by its own stage.")
            case Cast(value, dtype) if dtype in TENSOR_DTYPES:
                return f'{self._text(value, _ATOM)}.astype("{dtype}")', _ATOM
            case Cast(value):  # to a type that only the front end's own rules choose
                return self._format(value)
            case Unary("-", value):
                return f"-{self._text(value, _ATOM)}", _SIGN
            case Unary("not" | "~", value):
                return f"~{self._text(value, _ATOM)}", _SIGN
            case Unary(function, value):
                return f"wb.{function}({self._text(value)})", _ATOM
            case Binary(operator, left, right) if operator in _FUNCTIONS:
                operands = [right]
                while operator in ("and", "or") and isinstance(left, Binary) and left.operator == operator:
                    operands.append(left.right)
                    left = left.left
                listed = ", ".join(map(self._text, [left, *reversed(operands)]))
                return f"wb.{_FUNCTIONS[operator]}({listed})", _ATOM
            case Binary(operator, left, right):
                precedence = _PRECEDENCE.get(operator, _PRODUCT)
                # Operators associate to the left, but Python would read two comparisons as a chain.
                left_text = self._text(left, _SUM if precedence == _COMPARE else precedence)
                return f"{left_text} {operator} {self._text(right, precedence + 1)}", precedence
            case Select(condition, then, otherwise):
                return f"wb.if_then_else({', '.join(map(self._text, (condition, then, otherwise)))})", _ATOM
