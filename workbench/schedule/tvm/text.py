"""Removes what surrounds a pasted trace, and the wrappers that TVM prints around its numbers. Line numbers are kept."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import islice

from workbench.errors import WorkbenchError

SYNONYMS = {"get_sblock": "get_block"}

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FENCE = re.compile(r"(```|~~~)[\w`~ -]*")
_PROMPT = re.compile(r"^(>>>|\.\.\.)(\s+|$)")
_DEF = re.compile(r"^def +(\w+) *\([^()]*\)[^:\n]*:[ \t]*", re.MULTILINE)
_MOST_FUNCTIONS = 100  # a later `def` stays, and is refused as a block
_HARMLESS_MODULES = ("tvm", "workbench", "__future__")
_TYPED_LITERAL = re.compile(r"(u?int|float)(8|16|32|64)|bool")
_OPERATORS: dict[str, type[ast.operator]] = {"floordiv": ast.FloorDiv, "floormod": ast.Mod}


def flattened(text: str) -> tuple[str, dict[int, str]]:
    """The text with no indentation, fences, prompts or `def` lines, and the names that those defined, by line.

    A trace has no nested blocks, so indentation means nothing, however unevenly it was pasted.
    """
    lines = (line.lstrip("\ufeff").strip() for line in re.split(r"\r\n?|\n", _COLOUR.sub("", text)))
    source = "\n".join("" if _FENCE.fullmatch(line) else _PROMPT.sub("", line) for line in lines)
    headers = islice(_DEF.finditer(source), _MOST_FUNCTIONS)
    functions = {source.count("\n", 0, header.start()) + 1: header[1] for header in headers}
    return _DEF.sub(lambda header: "\n" * header[0].count("\n"), source, _MOST_FUNCTIONS), functions


def is_from_tvm(module: ast.Module) -> bool:
    """Whether the text has words that TVM needs or prints, and that `as_python` never writes."""
    for node in ast.walk(module):
        match node:
            case ast.alias(name) | ast.ImportFrom(str() as name) if name.partition(".")[0] == "tvm":
                return True
            case ast.Attribute(_, "get_sblock" | "work_on") | ast.keyword("func_name"):
                return True
            case ast.Call(ast.Attribute(_, "get_block"), [_, _]) | ast.Call(ast.Attribute(ast.Name("T" | "tir"))):
                return True
            case ast.Call(_, [], [ast.keyword("block", ast.Name()), ast.keyword("read_buffer_index" | "buffer"), *_]):
                return True
    return False


def steps_among(statements: Sequence[ast.stmt], functions: Mapping[int, str]) -> list[ast.stmt]:
    """They are taken from top to bottom, so text that Python would run in another way is refused."""
    names, calls, steps, returned = list(functions.values()), [], [], 0
    for statement in statements:
        match statement:
            case ast.Expr(ast.Call(ast.Name(name), [ast.Name()], [])) if name in names:
                calls.append(name)
                returned = 0
            case ast.Return(None | ast.Name()):
                returned = statement.lineno
            case _ if not _is_scaffolding(statement):
                if returned and not any(returned < line <= statement.lineno for line in functions):
                    raise WorkbenchError(f"Line {statement.lineno} of the trace follows a `return`. Remove either.")
                steps.append(statement)
    if max(len(names), len(calls)) > 1 and (calls != names or len(set(names)) < len(names)):
        raise WorkbenchError(
            f"The text defines {', '.join(names):.200} and calls {', '.join(calls) or 'none':.200}, so it is not one "
            "trace. Keep the one function that you want."
        )
    return steps


def _is_scaffolding(statement: ast.stmt) -> bool:
    """Whether the statement stands around a trace and is no step of it."""
    match statement:
        case ast.Import(names):
            return all(alias.name.partition(".")[0] in _HARMLESS_MODULES for alias in names)
        case ast.ImportFrom(str() as module):
            return module.partition(".")[0] in _HARMLESS_MODULES
        case ast.Expr(ast.Call(ast.Attribute(ast.Name(), "work_on"))):  # a program here is one function
            return True
        case ast.Expr(ast.Call(ast.Attribute(ast.Name() | ast.Attribute(ast.Name(), "mod" | "trace"), "show"))):
            return True
        case ast.Pass() | ast.Expr(ast.Constant()):
            return True
    return False


class _Unwrapper(ast.NodeTransformer):
    def visit_Call(self, node: ast.Call) -> ast.expr:
        self.generic_visit(node)
        name = node.func.attr if isinstance(node.func, ast.Attribute) else getattr(node.func, "id", "")
        match name, node.args:
            case _, [value] if _TYPED_LITERAL.fullmatch(name):
                return value
            case "IntImm" | "FloatImm" | "Cast", [ast.Constant(str()), value]:
                return value
            case "from_func", [ast.Lambda() as index_map, *_]:
                return index_map
            case _, [left, right] if name.lower() in _OPERATORS:
                return ast.copy_location(ast.BinOp(left, _OPERATORS[name.lower()](), right), node)
        return node


def without_wrappers(statement: ast.stmt) -> ast.stmt:
    """Its call's arguments with `T.int64(4)` as 4, `IndexMap.from_func(f)` as f, and so on."""
    if isinstance(call := getattr(statement, "value", None), ast.Call):
        _Unwrapper().generic_visit(call)
    return statement
