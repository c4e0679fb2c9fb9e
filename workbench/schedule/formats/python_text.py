"""Reads a trace from Python text. The text is parsed and never executed."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from itertools import islice
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.frontend.values import Value, as_value
from workbench.ir.index import Index, Var
from workbench.ir.limits import MAX_FILE_BYTES, MAX_INTEGER_BITS, MAX_TRACE_INSTRUCTIONS, MAX_TRACE_TOKENS
from workbench.primitives import PRIMITIVES
from workbench.primitives.storage import IndexMap
from workbench.schedule.instruction import QUERIES, Instruction, Item, Spread, Variable
from workbench.schedule.tvm.inputs import FROM_TVM_INDEX, renumbered
from workbench.schedule.tvm.text import SYNONYMS, flattened, is_from_tvm, steps_among, without_wrappers

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
_TOKEN = re.compile(r"\w+|[^ \t]")


class _UnsupportedError(Exception):
    def __init__(self, node: ast.stmt | ast.expr, why: str) -> None:
        super().__init__(f"Line {node.lineno} of the trace, `{ast.unparse(node).splitlines()[0]:.120}`, {why}")


def check_size(text: str) -> None:
    """A syntax tree takes a hundred times the memory of its text, so the size is judged before parsing."""
    if len(text) > MAX_FILE_BYTES or next(islice(_TOKEN.finditer(text), MAX_TRACE_TOKENS, None), None):
        raise WorkbenchError(
            f"A trace may have {MAX_TRACE_INSTRUCTIONS:,} instructions, and {MAX_TRACE_TOKENS:,} words and signs in "
            f"{MAX_FILE_BYTES >> 20} MB of text. This one is longer."
        )


def parse(text: str, dialect: str | None = None) -> list[Instruction]:
    if not isinstance(text, str):
        raise WorkbenchError(f"A trace is read from a string, not from {type(text).__name__}.")
    check_size(text)
    source, functions = flattened(text)
    try:
        with warnings.catch_warnings(action="ignore"):
            module = ast.parse(source)
        from_tvm = dialect == "tvm" if dialect else is_from_tvm(module)
        statements = steps_among(module.body, functions)
        if len(statements) > MAX_TRACE_INSTRUCTIONS:
            raise WorkbenchError(f"A trace may have {MAX_TRACE_INSTRUCTIONS:,} instructions, not {len(statements):,}.")
        instructions = [_instruction(without_wrappers(statement)) for statement in statements]
        return list(renumbered(instructions)) if from_tvm else instructions
    except SyntaxError as error:
        if opener := re.search(r"indented block .* on line (\d+)", error.msg):
            line = source.split("\n")[int(opener[1]) - 1]
            raise WorkbenchError(
                f"Line {opener[1]} of the trace, `{line:.120}`, opens a block, and a trace is only a list of calls."
            ) from None
        raise WorkbenchError(f"Line {error.lineno or 1} of the trace is not Python: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise WorkbenchError(f"The trace cannot be read as Python: {error or 'it is nested too deeply'}.") from None
    except _UnsupportedError as error:
        raise WorkbenchError(str(error)) from None


def _instruction(statement: ast.stmt) -> Instruction:
    match statement:
        case ast.Expr(ast.Call() as call):
            return _call(call)
        case ast.Assign([ast.Name(name)], ast.Call() as call):
            return _call(call, name)
        case ast.Assign([ast.Tuple(targets) | ast.List(targets)], ast.Call() as call):
            names = tuple(map(_target, targets))
            if sum(name.startswith("*") for name in names) <= 1:
                return _call(call, names)
    raise _UnsupportedError(statement, "is not a call on the schedule, such as `a, b = sch.split(i, [None, 4])`.")


def _target(node: ast.expr) -> str:
    match node:
        case ast.Name(name):
            return name
        case ast.Starred(ast.Name(name)):
            return f"*{name}"
    raise _UnsupportedError(node, "is not a name to assign to.")


def _call(call: ast.Call, targets: str | tuple[str, ...] = ()) -> Instruction:
    if not isinstance(call.func, ast.Attribute) or not isinstance(call.func.value, ast.Name):
        raise _UnsupportedError(call, "is not a call on the schedule.")
    method, known = SYNONYMS.get(call.func.attr, call.func.attr), [*QUERIES, *PRIMITIVES]
    if method not in known and method != FROM_TVM_INDEX:
        raise _UnsupportedError(
            call, f"calls {method:.80}, which is not a primitive here. {did_you_mean(method, known)}"
        )
    if any(keyword.arg is None for keyword in call.keywords):
        raise _UnsupportedError(call, "unpacks a dictionary.")
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    keywords.pop("assume_injective_transform", None)  # TVM's way to skip a proof, which is always made here
    return Instruction(method, tuple(map(_element, call.args)), keywords, targets, call.lineno)


def _element(node: ast.expr) -> Any:
    return Spread(_value(node.value)) if isinstance(node, ast.Starred) else _value(node)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(int() as number) if number.bit_length() > MAX_INTEGER_BITS:
            raise WorkbenchError(f"Line {node.lineno} of the trace has an integer of thousands of digits.")
        case ast.Constant(None | int() | float() | str() as literal):
            return literal
        case ast.UnaryOp(ast.USub(), ast.Constant(int() | float()) as magnitude):
            return -_value(magnitude)
        case ast.Name(name):
            return Variable(name)
        case ast.List(items):
            return list(map(_element, items))
        case ast.Tuple(items):
            return tuple(map(_element, items))
        case ast.Call():
            return _call(node)
        case ast.Subscript(value, ast.Slice(lower, upper, step)):
            return Item(_value(value), slice(*(end and _integer(end) for end in (lower, upper, step))))
        case ast.Subscript(value, index):
            return Item(_value(value), _integer(index))
        case ast.Lambda(ast.arguments(args=parameters, vararg=None, kwarg=None), body):
            axes = {parameter.arg: Var(parameter.arg, 2) for parameter in parameters}
            parts = body.elts if isinstance(body, ast.Tuple | ast.List) else [body]
            indices = [_index(part, axes).expr for part in parts]
            if all(isinstance(index, Index) for index in indices):
                return IndexMap(tuple(axes.values()), tuple(i for i in indices if isinstance(i, Index)))
    raise _UnsupportedError(node, "is not a number, a string, a list, an earlier result or an index map.")


def _integer(node: ast.expr) -> int:
    if isinstance(number := _value(node), int):
        return number
    raise _UnsupportedError(node, "is not an integer.")


def _index(node: ast.expr, axes: dict[str, Var]) -> Value:
    match node:
        case ast.Name(name) if name in axes:
            return Value(axes[name].index, weak=True)
        case ast.Constant(int()):
            return as_value(_value(node))
        case ast.UnaryOp(ast.USub(), operand):
            return -_index(operand, axes)
        case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
            result: Value = _ARITHMETIC[type(op)](_index(left, axes), _index(right, axes))
            return result
    raise _UnsupportedError(node, "is not index arithmetic on the map's own arguments.")
