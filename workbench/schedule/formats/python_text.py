"""Reads a trace from Python text. The text is parsed and never executed."""

from __future__ import annotations

import ast
import operator
import re
import warnings
from itertools import islice
from typing import Any

from workbench.errors import WorkbenchError, did_you_mean
from workbench.frontend.expressions.values import Value, as_value
from workbench.ir.index import Index, Var
from workbench.ir.limits import MAX_FILE_BYTES, MAX_INTEGER_BITS, MAX_TRACE_INSTRUCTIONS, MAX_TRACE_TOKENS
from workbench.primitives import PRIMITIVES
from workbench.primitives.storage import IndexMap
from workbench.schedule.formats.pasted_text import flattened, steps_among
from workbench.schedule.instruction import QUERIES, Instruction, Item, Spread, Variable
from workbench.schedule.tvm.index_maps import placeholder_axis
from workbench.schedule.tvm.inputs import FROM_TVM_INDEX, renumbered
from workbench.schedule.tvm.text import SYNONYMS, is_from_tvm, without_wrappers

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
        first_line = ast.unparse(node).splitlines()[0]
        super().__init__(f"Line {node.lineno} of the trace, `{first_line:.120}`, {why}")


def check_size(text: str) -> None:
    """A syntax tree takes a hundred times the memory of its text, so the size is judged before parsing."""
    if len(text) > MAX_FILE_BYTES or _has_too_many_tokens(text):
        raise WorkbenchError(
            f"A trace may have {MAX_TRACE_INSTRUCTIONS:,} instructions, and {MAX_TRACE_TOKENS:,} words and signs in "
            f"{MAX_FILE_BYTES >> 20} MB of text. This one is longer."
        )


def _has_too_many_tokens(text: str) -> bool:
    if len(text) <= MAX_TRACE_TOKENS:  # a token has at least one character
        return False
    past_the_limit = islice(_TOKEN.finditer(text), MAX_TRACE_TOKENS, None)
    return any(past_the_limit)


def parse(text: str, dialect: str | None = None) -> list[Instruction]:
    """The calls in `text`. `dialect` says whose numbers its inputs have; with None, the text shows that."""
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
        raise WorkbenchError(_explained(error, source)) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise WorkbenchError(f"The trace cannot be read as Python: {error or 'it is nested too deeply'}.") from None
    except _UnsupportedError as error:
        raise WorkbenchError(str(error)) from None


def _explained(error: SyntaxError, source: str) -> str:
    # Indentation has been removed, so a `for` or an `if` shows as a block that lacks its body.
    opener = re.search(r"indented block .* on line (\d+)", error.msg)
    if opener:
        number = int(opener[1])
        line = source.split("\n")[number - 1]
        return f"Line {number} of the trace, `{line:.120}`, opens a block, and a trace is only a list of calls."
    return f"Line {error.lineno or 1} of the trace is not Python: {error.msg}."


def _instruction(statement: ast.stmt) -> Instruction:
    match statement:
        case ast.Expr(ast.Call() as call):
            return _call(call)
        case ast.Assign([ast.Name(name)], ast.Call() as call):
            return _call(call, name)
        case ast.Assign([ast.Tuple(targets) | ast.List(targets)], ast.Call() as call):
            names = tuple(map(_target_name, targets))
            starred = [position for position, target in enumerate(targets) if isinstance(target, ast.Starred)]
            if len(starred) <= 1:
                return _call(call, names, *starred)
    raise _UnsupportedError(statement, "is not a call on the schedule, such as `a, b = sch.split(i, [None, 4])`.")


def _target_name(node: ast.expr) -> str:
    match node:
        case ast.Name(name) | ast.Starred(ast.Name(name)):
            return name
    raise _UnsupportedError(node, "is not a name to assign to.")


def _call(call: ast.Call, targets: str | tuple[str, ...] = (), starred: int | None = None) -> Instruction:
    if not isinstance(call.func, ast.Attribute) or not isinstance(call.func.value, ast.Name):
        raise _UnsupportedError(call, "is not a call on the schedule.")
    method = SYNONYMS.get(call.func.attr, call.func.attr)
    known = [*QUERIES, *PRIMITIVES]
    if method not in known and method != FROM_TVM_INDEX:
        raise _UnsupportedError(
            call, f"calls {method:.80}, which is not a primitive here. {did_you_mean(method, known)}"
        )
    if any(keyword.arg is None for keyword in call.keywords):
        raise _UnsupportedError(call, "unpacks a dictionary.")
    keywords = {str(keyword.arg): _value(keyword.value) for keyword in call.keywords}
    keywords.pop("assume_injective_transform", None)  # TVM's way to skip a proof, which is always made here
    arguments = tuple(map(_element, call.args))
    return Instruction(method, arguments, keywords, targets, starred, line=call.lineno)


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
            items = _value(value)
            ends = [None if end is None else _integer(end) for end in (lower, upper, step)]
            return Item(items, slice(*ends))
        case ast.Subscript(value, index):
            return Item(_value(value), _integer(index))
        case ast.Lambda(ast.arguments(args=parameters, vararg=None, kwarg=None), body):
            index_map = _index_map(parameters, body)
            if index_map:
                return index_map
    raise _UnsupportedError(node, "is not a number, a string, a list, an earlier result or an index map.")


def _integer(node: ast.expr) -> int:
    number = _value(node)
    if not isinstance(number, int):
        raise _UnsupportedError(node, "is not an integer.")
    return number


def _index_map(parameters: list[ast.arg], body: ast.expr) -> IndexMap | None:
    """None if one of its results is not an index, as `i * j` is not."""
    axes = {parameter.arg: placeholder_axis(parameter.arg) for parameter in parameters}
    parts = body.elts if isinstance(body, ast.Tuple | ast.List) else [body]
    results = [_index(part, axes).expr for part in parts]
    indices = tuple(result for result in results if isinstance(result, Index))
    if len(indices) < len(results):
        return None
    return IndexMap(tuple(axes.values()), indices)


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
