"""`@wb.loops`: from a function to its checked program."""

from __future__ import annotations

import ast
import sys
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from types import FunctionType
from typing import Any

from workbench.analysis.wellformed import check_block, checked_name
from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.wide_integers import WideIntegers
from workbench.frontend.earlier import earlier_forms
from workbench.frontend.expressions.tensors import Tensor
from workbench.frontend.expressions.types import ArrayType
from workbench.frontend.loops.arrays import as_row
from workbench.frontend.loops.assignments import fill
from workbench.frontend.loops.calls import Callee, look_outside
from workbench.frontend.loops.drafts import Assembly, pointing_at, stores_in
from workbench.frontend.loops.earlier import earlier_form
from workbench.frontend.loops.expressions import Call, Expressions, Host
from workbench.frontend.loops.scopes import find_scalars, free_names, own_nodes
from workbench.frontend.loops.source import Source
from workbench.frontend.loops.storage import Storage
from workbench.frontend.loops.translation import Callees, Translation
from workbench.frontend.loops.variables import Plan
from workbench.ir.buffer import Buffer
from workbench.ir.definitions import LoopsFunction, definitions
from workbench.ir.nodes import blocks_of
from workbench.ir.program import Program


def loops(function: Callable[..., object]) -> Program:
    """The program that a function's nested `for` loops spell out. The function is parsed, and never run.

    Annotate each argument with its type, such as `wb.float32[64, 64]`. Every argument is an input, and those that
    are written are also returned; the caller's arrays stay as they are. So are the local arrays that a last
    `return` lists. Written indices and bounds must be affine. The user's own functions are inlined.
    What cannot be translated is refused, with the line that holds it.
    """
    if not isinstance(function, FunctionType) or function.__name__ == "<lambda>":
        raise WorkbenchError(f"@wb.loops goes on a function written with def, not on {function!r:.80}.")
    source = Source(function)
    definition = source.definition
    if not isinstance(definition, ast.FunctionDef):
        raise source.error(definition, "@wb.loops goes on an ordinary function, not an async one.")
    # A postponed annotation can name a local of the caller, which no closure holds.
    callers_names = dict(sys._getframe(1).f_locals)
    arguments = _arguments(source, ChainMap(callers_names, dict(source.names)))
    last = definition.body[-1]
    statements = definition.body[:-1] if isinstance(last, ast.Return) else definition.body
    plan, callees = Plan(), Callees()
    try:
        scalars = find_scalars(source, definition.body, list(arguments))
        while True:
            storage, callees.calls = Storage(arguments, plan), 0
            outside = partial(look_outside, names=source.names)
            translation = Translation(source, scalars, arguments, outside, storage, callees)
            translation.run(statements)
            outputs = _outputs(source, last, arguments, translation, storage)
            assembly = Assembly(storage.drafts, storage.unset)
            if not storage.revise_plan(frozenset(buffer for block in assembly.stores for buffer in block.inputs)):
                break
    except RecursionError:
        raise source.error(definition, "An expression of this function is nested too deeply.") from None
    program = Program(tuple(tensor.buffer for tensor in arguments.values()), outputs, assembly.body)
    _check_blocks(program, assembly)
    program = _with_wide_integers(program, assembly, storage)
    # This cannot wait, since the constants outside may change. A function that fails here is in no older file.
    with suppress(WorkbenchError, TypeError, ValueError, AttributeError, ArithmeticError, RecursionError):
        earlier_forms[program] = replace(program, body=earlier_form(source, statements, arguments, scalars))
    definitions[program] = _definition(source, callees.parsed)
    return program


def _outputs(
    source: Source, last: ast.stmt, arguments: Mapping[str, Tensor], translation: Translation, storage: Storage
) -> tuple[Buffer, ...]:
    """The arguments that are written. If a last `return` lists local arrays among them, what it lists."""
    written = {store.target.buffer for store in stores_in(storage.drafts)}
    outputs = tuple(tensor.buffer for tensor in arguments.values() if tensor.buffer in written)
    if isinstance(last, ast.Return) and last.value and ast.unparse(last.value) != "None":
        items = last.value.elts if isinstance(last.value, ast.Tuple) else [last.value]
        rows = [as_row(translation.value_of(item)) if isinstance(item, ast.Name) else None for item in items]
        listed = tuple(row.array.buffer for row in rows if row and not row.indices)
        local = [buffer for buffer in listed if arguments.get(buffer.name) is None]
        is_complete = len(set(listed)) == len(items) and set(listed) == {*outputs, *local}
        if not is_complete or (not local and listed != outputs):
            names = ", ".join(buffer.name for buffer in outputs)
            reason = f"The arguments that are written ({names}) are returned, and nothing else but whole local arrays."
            raise source.error(last, reason)
        outputs = listed
        for row in filter(None, rows):
            if row.array.buffer in storage.unset:  # a result has no undefined elements
                storage.unset.remove(row.array.buffer)
                with storage.apart() as zeros:
                    fill(storage, row, 0)
                storage.drafts[:0] = zeros
    if not outputs:
        raise source.error(source.definition, "The function must write to one of its arguments, or return an array.")
    return outputs


def _check_blocks(program: Program, assembly: Assembly) -> None:
    written = set(program.inputs)
    for node in program.body:
        written.update(block.buffer for block in blocks_of(node))
        for block in blocks_of(node):
            with pointing_at(assembly.stores[block].origin):
                check_block(block, "Narrow the loop's range, or put the statement under an if.")
                if unset := [buffer.name for buffer in block.inputs if buffer not in written]:
                    raise WorkbenchError(f"{unset[0]} is read, but nothing sets its elements before that.")


def _with_wide_integers(program: Program, assembly: Assembly, storage: Storage) -> Program:
    variables = [variable.place.buffer for variable in storage.variables.values() if variable.holds_integers]
    integers = WideIntegers(program, variables, {block: store.domain for block, store in assembly.stores.items()})
    while True:  # a later block may ask for the estimate of a variable that an earlier one sets
        known = len(integers.estimates)
        for block, store in assembly.stores.items():
            with pointing_at(store.origin):
                integers.rewrite(block)
        if len(integers.estimates) == known:
            return integers.program()


def _definition(source: Source, callees: Mapping[FunctionType, Callee]) -> LoopsFunction:
    """The function, with what it and the functions that it called take from outside now."""
    helpers = {function: LoopsFunction(callee.source.definition, {}) for function, callee in callees.items()}
    whole = LoopsFunction(source.definition, {})
    sources = [source, *(callee.source for callee in callees.values())]
    for each, function in zip(sources, [whole, *helpers.values()], strict=True):
        defaults = [*each.definition.args.defaults, *filter(None, each.definition.args.kw_defaults)]
        for node in [*free_names(each.definition), *own_nodes(*defaults)]:
            if isinstance(node, ast.Name) and node.id in each.names:
                value = each.names[node.id]
                function.outside[node.id] = helpers.get(value, value) if isinstance(value, FunctionType) else value
    return whole


class _Annotations(Host):
    """An annotation that is text can use `names`, and no function of the user's."""

    def __init__(self, names: Mapping[str, Any]) -> None:
        self._names = names

    def look_up(self, node: ast.Name) -> object:
        return look_outside(node, self._names)

    def call(self, call: Call) -> object:
        raise WorkbenchError("An annotation cannot call this function. Give its result a name first.")

    def define(self, definition: ast.Lambda | ast.FunctionDef) -> object:
        raise WorkbenchError("An annotation cannot define a function.")


def _arguments(source: Source, names: Mapping[str, Any]) -> dict[str, Tensor]:
    """A tensor for each argument. `names` are what the annotations can see."""
    definition = source.definition
    signature = definition.args
    if signature.vararg or signature.kwarg or signature.kwonlyargs or signature.defaults:
        raise source.error(definition, "Every argument must be a plain positional one, with no default.")
    tensors = {}
    for argument in (*signature.posonlyargs, *signature.args):
        with source.at(argument):
            declared = source.function.__annotations__.get(argument.arg)
            if isinstance(declared, str) and argument.annotation:
                value_of = Expressions(source, _Annotations(names))
                declared = value_of(argument.annotation)
            if not isinstance(declared, ArrayType):
                raise WorkbenchError(f"{argument.arg} needs a type, as in `{argument.arg}: wb.float32[64, 64]`.")
            tensors[argument.arg] = Tensor(Buffer(checked_name(argument.arg), declared.shape, declared.dtype))
    return tensors
