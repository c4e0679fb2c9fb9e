"""Removes what surrounds a pasted trace: fences, prompts, imports and a `def`. Line numbers are kept."""

from __future__ import annotations

import ast
import re
from collections.abc import Mapping, Sequence
from itertools import islice

from workbench.errors import WorkbenchError

_COLOUR = re.compile(r"\x1b\[[0-9;]*m")
_FENCE = re.compile(r"(```|~~~)[\w`~ -]*")
_PROMPT = re.compile(r"^(>>>|\.\.\.)(\s+|$)")
_DEF = re.compile(r"^def +(\w+) *\([^()]*\)[^:\n]*:[ \t]*", re.MULTILINE)
_MOST_FUNCTIONS = 100  # a later `def` stays, and is refused as a block
_HARMLESS_MODULES = ("tvm", "workbench", "__future__")


def flattened(text: str) -> tuple[str, dict[int, str]]:
    """The text with no indentation, fences, prompts or `def` lines, and the names that those defined, by line.

    A trace has no nested blocks, so indentation means nothing, however unevenly it was pasted.
    """
    lines = re.split(r"\r\n?|\n", _COLOUR.sub("", text))
    source = "\n".join(map(_bare, lines))
    functions = {}
    for header in islice(_DEF.finditer(source), _MOST_FUNCTIONS):
        line_number = source.count("\n", 0, header.start()) + 1
        functions[line_number] = header[1]
    return _DEF.sub(_line_breaks, source, _MOST_FUNCTIONS), functions


def _bare(line: str) -> str:
    line = line.lstrip("\ufeff").strip()
    return "" if _FENCE.fullmatch(line) else _PROMPT.sub("", line)


def _line_breaks(match: re.Match[str]) -> str:
    return "\n" * match[0].count("\n")


def steps_among(statements: Sequence[ast.stmt], functions: Mapping[int, str]) -> list[ast.stmt]:
    """The statements that are steps of the trace. `functions` is as `flattened` gives it.

    They are taken from top to bottom, so text that Python would run in another way is refused.
    """
    defined = list(functions.values())
    called = []
    steps = []
    return_line = None
    for statement in statements:
        match statement:
            case ast.Expr(ast.Call(ast.Name(name), [ast.Name()], [])) if name in defined:
                called.append(name)
                return_line = None
            case ast.Return(None | ast.Name()):
                return_line = statement.lineno
            case _ if not _is_scaffolding(statement):
                # After a `return`, only the start of another function makes a line reachable again.
                if return_line and not any(return_line < start <= statement.lineno for start in functions):
                    raise WorkbenchError(f"Line {statement.lineno} of the trace follows a `return`. Remove either.")
                steps.append(statement)

    has_several = len(defined) > 1 or len(called) > 1
    calls_each_once_in_order = called == defined and len(set(defined)) == len(defined)
    if has_several and not calls_each_once_in_order:
        raise WorkbenchError(
            f"The text defines {', '.join(defined):.200} and calls {', '.join(called) or 'none':.200}, so it is not "
            "one trace. Keep the one function that you want."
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
