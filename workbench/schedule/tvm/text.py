"""How TVM prints a trace: the words that show that it is TVM's, and the wrappers around its numbers."""

from __future__ import annotations

import ast
import re

SYNONYMS = {"get_sblock": "get_block"}

_TYPED_LITERAL = re.compile(r"(u?int|float)(8|16|32|64)|bool")
_OPERATORS: dict[str, type[ast.operator]] = {"floordiv": ast.FloorDiv, "floormod": ast.Mod}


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
                operator = _OPERATORS[name.lower()]()
                return ast.copy_location(ast.BinOp(left, operator, right), node)
        return node


def without_wrappers(statement: ast.stmt) -> ast.stmt:
    """Its call's arguments with `T.int64(4)` as 4, `IndexMap.from_func(f)` as f, and so on."""
    call = getattr(statement, "value", None)
    if isinstance(call, ast.Call):
        _Unwrapper().generic_visit(call)
    return statement
