"""How a program was defined, where that is more than its loops tell: it gives the program a name and its Python."""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, NamedTuple, ParamSpec
from weakref import WeakKeyDictionary

from workbench.ir.program import Program

P = ParamSpec("P")


class OperatorCall(NamedTuple):
    """A call of the function `name` of `wb.ops`."""

    name: str
    arguments: tuple[Any, ...]
    keywords: Mapping[str, Any]


class Inclusion(NamedTuple):
    """A ready-made program inside a larger one, where it reads the buffers named `inputs` and fills `output`."""

    call: OperatorCall
    inputs: tuple[str, ...]
    output: str


class LoopsFunction(NamedTuple):
    """A function of plain loops, with the values that it took from `outside`, by name.

    A function that it calls is among them, in this same form.
    """

    tree: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda
    outside: dict[str, Any]

    @property
    def name(self) -> str:
        return "lambda" if isinstance(self.tree, ast.Lambda) else self.tree.name


definitions: WeakKeyDictionary[Program, OperatorCall | LoopsFunction] = WeakKeyDictionary()
inclusions: WeakKeyDictionary[Program, tuple[Inclusion, ...]] = WeakKeyDictionary()


def ready_made(operator: Callable[P, Program]) -> Callable[P, Program]:
    """Declares a function of `wb.ops`, whose programs remember the call that made them."""

    @wraps(operator)
    def remembering(*arguments: P.args, **keywords: P.kwargs) -> Program:
        program = operator(*arguments, **keywords)
        definitions[program] = OperatorCall(operator.__name__, arguments, keywords)
        return program

    return remembering


def program_name(program: Program) -> str:
    """The name of an unscheduled program's operator or function, or else those of its outputs."""
    if program in definitions:
        return definitions[program].name
    return "_".join(buffer.name for buffer in program.outputs)
