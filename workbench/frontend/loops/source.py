"""A function's syntax tree, and errors that point into it."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from copy import copy
from types import CodeType, FunctionType
from typing import Any

from workbench.errors import WorkbenchError

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


def body_of(definition: Definition) -> list[ast.stmt]:
    if isinstance(definition, ast.Lambda):
        return [ast.copy_location(ast.Return(definition.body), definition.body)]
    return definition.body


def _lambda_of(code: CodeType, tree: ast.AST) -> ast.Lambda:
    """Several may share a line. It is the innermost whose body holds all of the code's instructions."""
    spans = [span for span in code.co_positions() if span[2] != span[3]]

    def holds_the_code(body: ast.expr) -> bool:
        start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
        return all(start <= (line, column) and (last, stop) <= end for line, last, column, stop in spans)

    on_its_line = [
        node for node in ast.walk(tree) if isinstance(node, ast.Lambda) and node.lineno == code.co_firstlineno
    ]
    candidates = [node for node in on_its_line if holds_the_code(node.body)]
    if not candidates or (not spans and len(candidates) > 1):
        raise OSError
    return candidates[-1]


class Source:
    """`definition` is the parsed function, and `names` what it can see outside itself."""

    def __init__(self, function: FunctionType) -> None:
        self.function = function
        self.definition: Definition
        code = function.__code__
        try:
            if code.co_name == "<lambda>":
                self._lines, _ = inspect.findsource(code)
                self._first_line, self._header_lines = 1, 0
                self.definition = _lambda_of(code, ast.parse("".join(self._lines)))
            else:
                self._lines, self._first_line = inspect.getsourcelines(code)
                # Indenting under an `if` keeps the columns, which dedenting would not.
                header = ["if 1:\n"] if self._lines[0][0].isspace() else []
                self._header_lines = len(header)
                nodes = ast.walk(ast.parse("".join(header + self._lines)))
                self.definition = next(n for n in nodes if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
        except (OSError, SyntaxError, StopIteration, RecursionError):
            raise WorkbenchError(
                f"@wb.loops reads the source of {function.__name__}, and cannot find it. "
                "Define the function in a file or a notebook cell."
            ) from None
        self._pointed: WorkbenchError | None = None
        enclosing = {}
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not assigned yet
                enclosing[name] = cell.cell_contents
        self.names: Mapping[str, Any] = ChainMap(enclosing, function.__globals__, vars(builtins))

    @property
    def name(self) -> str:
        return "lambda" if isinstance(self.definition, ast.Lambda) else self.definition.name

    def inner(self, definition: Definition) -> Source:
        """The source of a function that is defined inside this one."""
        inner = copy(self)
        inner.definition = definition
        return inner

    def error(self, node: ast.stmt | ast.expr | ast.arg, reason: str) -> WorkbenchError:
        """An error that gives `reason`, and shows the line of `node` with the node underlined."""
        position = node.lineno - 1 - self._header_lines
        line = self._lines[position].rstrip()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        encoded = line.encode()  # columns count bytes
        before = encoded[: node.col_offset].decode()
        marked = encoded[node.col_offset : end].decode()
        self._pointed = WorkbenchError(
            f"{reason}\n  {self.function.__code__.co_filename}, line {self._first_line + position}, in {self.name}\n"
            f"    {line.lstrip()}\n    {' ' * len(before.lstrip())}{'^' * len(marked)}"
        )
        return self._pointed

    @contextmanager
    def at(self, node: ast.stmt | ast.expr | ast.arg) -> Iterator[None]:
        """An error raised inside points at `node`, unless it already points at a part of it."""
        try:
            yield
        except WorkbenchError as error:
            if error is self._pointed:
                raise
            raise self.error(node, str(error)) from None
