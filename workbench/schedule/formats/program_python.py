"""Writes a program as the Python that defined it, or as near to that as gives the very same program."""

from __future__ import annotations

import ast
import builtins
import json
import linecache
import math
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from copy import copy, deepcopy
from fractions import Fraction
from itertools import count
from types import ModuleType

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.definitions import LoopsFunction, OperatorCall, definitions
from workbench.ir.memo import memoized
from workbench.ir.names import python_identifier
from workbench.ir.program import Program
from workbench.schedule.formats.expression_python import call_lines, quoted, tensor_expressions
from workbench.schedule.formats.program_json import encode_program

IMPORT = "import workbench as wb"
_MODULES = {"workbench": "wb", "math": "math", "numpy": "np"}  # with their usual names
_IN_A_DEFAULT = (ast.arguments, ast.arg, ast.Constant, ast.Name, ast.Load, ast.Tuple, ast.UnaryOp, ast.USub)
_trials = count()


@memoized(8)
def program_python(program: Program) -> tuple[str, ...] | None:
    """Lines that need nothing else, and leave an equal program in `program`. None if there are none to be had."""
    writers: list[Callable[[], list[str]]] = [lambda: [IMPORT, "", *tensor_expressions(program)]]
    match definitions.get(program):
        case OperatorCall() as call:
            writers.insert(0, lambda: _operator_call(call))
        case LoopsFunction() as function:
            writers = [lambda: _loops_function(function, program)]
    for write in writers:
        with suppress(Exception):  # whatever went wrong, that text will not do
            lines = write()
            if _encoded(_defined_by(lines)) == _encoded(program):
                return tuple(lines)
    return None


def _encoded(program: Program) -> str:
    return json.dumps(encode_program(program), sort_keys=True)


def _defined_by(lines: list[str]) -> Program:
    """The lines are this module's own: literals, and calls of the front end. A user's function is parsed, not run."""
    text = "".join(f"{line}\n" for line in lines)
    path = f"<program {next(_trials)}>"
    linecache.cache[path] = len(text), None, text.splitlines(keepends=True), path  # where `wb.loops` will look
    namespace: dict[str, object] = {}
    try:
        exec(compile(text, path, "exec", dont_inherit=True), namespace)
    finally:
        linecache.cache.pop(path, None)
    program = namespace["program"]
    if namespace["wb"] is not sys.modules["workbench"] or not isinstance(program, Program):
        raise ValueError("One of the user's names hides one of the script's.")
    return program


def _operator_call(call: OperatorCall) -> list[str]:
    literals = _Literals()
    arguments = [literals.text(value) for value in call.arguments]
    arguments += [f"{name}={literals.text(value)}" for name, value in call.keywords.items()]
    return [*literals.imports(), "", *call_lines("program", f"wb.ops.{call.name}", arguments)]


def _loops_function(function: LoopsFunction, program: Program) -> list[str]:
    """The arguments' types are written out, since the names that they were given by may be gone."""
    literals = _Literals()
    constants: list[str] = []
    helpers: list[str] = []
    for name, value in _outside_values(function, {}).items():
        if isinstance(value, ModuleType):
            literals.need(value.__name__, name)
        elif isinstance(value, LoopsFunction):
            helpers += ["", *_helper(name, value), ""]
        elif value is not getattr(builtins, name, literals):
            constants.append(f"{name} = {literals.text(value)}")

    tree = copy(function.tree)
    assert isinstance(tree, ast.FunctionDef)
    tree.decorator_list = [ast.parse("wb.loops", mode="eval").body]
    tree.args = ast.arguments([], [_argument(buffer) for buffer in program.inputs], None, [], [], None, [])
    tree.returns = None
    head = [*literals.imports(), "", *constants, ""] if constants else [*literals.imports(), ""]
    return [*head, *helpers, "", *ast.unparse(tree).split("\n"), "", "", f"program = {tree.name}"]


def _outside_values(function: LoopsFunction, found: dict[str, object]) -> dict[str, object]:
    """Its own and those of the functions that it calls. Where two differ by one name, the text fails its trial."""
    for name, value in function.outside.items():
        if name not in found:
            found[name] = value
            if isinstance(value, LoopsFunction):
                _outside_values(value, found)
    return found


def _helper(name: str, function: LoopsFunction) -> list[str]:
    """The lines that define a called function. Running them must run nothing of the user's, such as a default."""
    tree = deepcopy(function.tree)
    for node in ast.walk(tree.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    if not all(isinstance(node, _IN_A_DEFAULT) for node in ast.walk(tree.args)):
        raise ValueError("A default is more than a name or a number.")
    if isinstance(tree, ast.Lambda):
        return [f"{name} = {ast.unparse(tree)}"]
    tree.name, tree.decorator_list, tree.returns = name, [], None
    return ast.unparse(tree).split("\n")


def _argument(buffer: Buffer) -> ast.arg:
    annotation = f"wb.{buffer.dtype}{list(buffer.shape) or ''}"
    return ast.arg(python_identifier(buffer.name), ast.parse(annotation, mode="eval").body)


class _Literals:
    """Writes plain values, and gathers the imports that they need. Any other value raises `ValueError`."""

    def __init__(self) -> None:
        self._imports: set[str] = set()

    def imports(self) -> list[str]:
        return [*sorted(self._imports - {IMPORT}), IMPORT]

    def need(self, module: str, name: str) -> None:
        if module not in _MODULES:
            raise ValueError(f"A script cannot count on finding {module}.")
        self._imports.add(f"import {module}" if name == module else f"import {module} as {name}")

    def text(self, value: object) -> str:
        match value:
            case np.ndarray():
                return f'{self._member(np.array)}({self.text(value.tolist())}, "{value.dtype}")'
            case np.number() | np.bool_():
                return f"{self._member(type(value))}({self.text(value.item())})"
            case np.dtype():
                return quoted(value.name)
            case float() if not math.isfinite(value):
                return f'float("{value}")'
            case str():
                return quoted(value)
            case _ if value is None or type(value) in (bool, int, float):
                return repr(value)
            case Fraction():
                self._imports.add("from fractions import Fraction")
                return f"Fraction({value.numerator}, {value.denominator})"
            case list():
                return f"[{', '.join(map(self.text, value))}]"
            case tuple([only]):
                return f"({self.text(only)},)"
            case tuple():
                return f"({', '.join(map(self.text, value))})"
            case Mapping():
                entries = [f"{self.text(key)}: {self.text(item)}" for key, item in value.items()]
                return f"{{{', '.join(entries)}}}"
        return self._member(value)

    def _member(self, value: object) -> str:
        """A function or a type such as `math.exp` or `wb.float16`."""
        for module, usual_name in _MODULES.items():
            for name, member in vars(sys.modules[module]).items():
                if member is value and not name.startswith("_"):
                    self.need(module, usual_name)
                    return f"{usual_name}.{name}"
        raise ValueError("It is not a plain value.")
