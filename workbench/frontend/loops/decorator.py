"""`@wb.loops`: from a function to its checked program."""

from __future__ import annotations

import ast
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from workbench.analysis.wellformed import check_block, checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.wide_integers import WideIntegers
from workbench.frontend.earlier import earlier_forms
from workbench.frontend.expressions.tensors import Tensor
from workbench.frontend.expressions.types import ArrayType
from workbench.frontend.loops.earlier import earlier_form
from workbench.frontend.loops.expressions import Expressions
from workbench.frontend.loops.scopes import find_scalars
from workbench.frontend.loops.source import Source
from workbench.frontend.loops.translation import Translation, look_outside
from workbench.frontend.loops.variables import Plan
from workbench.ir.buffer import Buffer
from workbench.ir.definitions import LoopsFunction, definitions
from workbench.ir.program import Program


def loops(function: Callable[..., object]) -> Program:
    """The program that a function's nested `for` loops spell out. The function is parsed, and never run.

    Annotate each argument with its type, such as `wb.float32[64, 64]`. Every argument is an input, and those that
    are written are also returned; the caller's arrays stay as they are. Written indices, bounds and ifs must be
    affine. What cannot be translated is refused, with the line that holds it.
    """
    source = Source(function)
    # A postponed annotation can name a local of the caller, which no closure holds.
    callers_names = dict(sys._getframe(1).f_locals)
    arguments = _arguments(source, ChainMap(callers_names, dict(source.names)))
    try:
        scalars = find_scalars(source, list(arguments))
        plan = Plan()
        while True:
            translation = Translation(source, arguments, scalars, plan)
            program = translation.program()
            if not translation.revise_plan():
                break
    except RecursionError:
        raise source.error(source.definition, "An expression of this function is nested too deeply.") from None
    for block, statement in translation.statements.items():
        with source.at(statement):
            check_block(block, "Narrow the loop's range, or put the statement under an if.")
    program = _with_wide_integers(program, translation, source)
    # This cannot wait, since the constants outside may change. A function that fails here is in no older file.
    with suppress(WorkbenchError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        earlier_forms[program] = earlier_form(source, arguments, scalars)
    definitions[program] = LoopsFunction(source.definition, source.outside_values())
    return program


def _with_wide_integers(program: Program, translation: Translation, source: Source) -> Program:
    integers = WideIntegers(program, translation.integer_variables, translation.domains)
    while True:  # a later block may ask for the estimate of a variable that an earlier one sets
        known = len(integers.estimates)
        for block, statement in translation.statements.items():
            with source.at(statement):
                integers.rewrite(block)
        if len(integers.estimates) == known:
            return integers.program()


def _arguments(source: Source, names: Mapping[str, Any]) -> dict[str, Tensor]:
    """A tensor for each argument. `names` are what the annotations can see."""
    definition = source.definition
    signature = definition.args
    if isinstance(definition, ast.AsyncFunctionDef):
        raise source.error(definition, "@wb.loops goes on an ordinary function, not an async one.")
    if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.defaults:
        raise source.error(definition, "Every argument must be a plain positional one, with no default.")
    tensors = {}
    for argument in (*signature.posonlyargs, *signature.args):
        with source.at(argument):
            declared = source.function.__annotations__.get(argument.arg)
            if isinstance(declared, str) and argument.annotation:
                value_of = Expressions(source, lambda node: look_outside(node, names))
                declared = value_of(argument.annotation)
            if not isinstance(declared, ArrayType):
                raise WorkbenchError(f"{argument.arg} needs a type, as in `{argument.arg}: wb.float32[64, 64]`.")
            tensors[argument.arg] = Tensor(Buffer(checked_name(argument.arg), declared.shape, declared.dtype))
    return tensors
