"""A function's syntax tree, and errors that point into it."""

from __future__ import annotations

import ast
import builtins
import inspect
from collections import ChainMap
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from types import FunctionType
from typing import Any

from workbench.errors import WorkbenchError


class Source:
    """`definition` is the parsed function, and `names` what it can see outside itself."""

    def __init__(self, function: object) -> None:
        if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
            raise WorkbenchError(f"@wb.loops goes on a function written with def, not on {function!r:.80}.")
        self.function = function
        try:
            self._lines, self._first_line = inspect.getsourcelines(function.__code__)
            # Indenting under an `if` keeps the columns, which dedenting would not.
            header = ["if 1:\n"] if self._lines[0][0].isspace() else []
            self._header_lines = len(header)
            tree = ast.parse("".join(header + self._lines))
            self.definition = next(n for n in ast.walk(tree) if isinstance(n, ast.FunctionDef | ast.AsyncFunctionDef))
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

    def outside_values(self) -> dict[str, Any]:
        """What the names that its body takes from outside stand for now."""
        own = self.function.__code__.co_varnames
        nodes = [node for statement in self.definition.body for node in ast.walk(statement)]
        used = [node.id for node in nodes if isinstance(node, ast.Name) and node.id not in own]
        return {name: self.names[name] for name in used if name in self.names}

    def error(self, node: ast.stmt | ast.expr | ast.arg, reason: str) -> WorkbenchError:
        """An error that gives `reason`, and shows the line of `node` with the node underlined."""
        position = node.lineno - 1 - self._header_lines
        line = self._lines[position].rstrip()
        end = node.end_col_offset if node.end_lineno == node.lineno else None
        encoded = line.encode()  # columns count bytes
        before = encoded[: node.col_offset].decode()
        marked = encoded[node.col_offset : end].decode()
        code = self.function.__code__
        self._pointed = WorkbenchError(
            f"{reason}\n  {code.co_filename}, line {self._first_line + position}, in {code.co_name}\n"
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
