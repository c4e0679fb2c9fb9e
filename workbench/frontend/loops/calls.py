"""The user's own functions, as plain loops call them. Like the loops, they are parsed and never run."""

from __future__ import annotations

import ast
import inspect
import sys
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from inspect import Parameter
from types import FunctionType
from typing import Any

from workbench.errors import WorkbenchError
from workbench.frontend.loops.scopes import own_nodes
from workbench.frontend.loops.source import Source, body_of

_LIBRARIES = {"workbench", "numpy", "scipy", "torch", *sys.stdlib_module_names} - {"__main__", "test"}
_RETURNED = "has_returned"


def look_outside(node: ast.Name, names: Mapping[str, Any]) -> Any:
    """The value of a name that the function does not define."""
    if node.id not in names:
        raise WorkbenchError(f"{node.id} is not defined here.")
    return names[node.id]


def is_users(function: object) -> bool:
    """Whether it is a Python function that belongs to no library."""
    if not isinstance(function, FunctionType):
        return False
    module = str(function.__globals__.get("__name__"))
    return module.partition(".")[0] not in _LIBRARIES


@dataclass(frozen=True, eq=False)
class Callee:
    """`outside` gives the value of a name that the function does not define."""

    source: Source
    signature: inspect.Signature
    outside: Callable[[ast.Name], object]

    @staticmethod
    def of(function: FunctionType) -> Callee:
        source = Source(function)
        signature = inspect.signature(function, follow_wrapped=False)
        return Callee(source, signature, lambda node: look_outside(node, source.names))

    @property
    def misuse(self) -> str:
        return f"{self.source.name} is a function. Call it."

    def bound(self, arguments: Sequence[object], keywords: Mapping[str, object]) -> dict[str, object]:
        """The value of each parameter."""
        if self.source.definition.args.kwarg:
            raise WorkbenchError(f"{self.source.name} takes **keywords, so it cannot be inlined. Name each of them.")
        try:
            bound = self.signature.bind(*arguments, **keywords)
        except TypeError as error:
            raise WorkbenchError(f"These arguments do not fit {self.source.name}: {error}.") from None
        bound.apply_defaults()
        return dict(bound.arguments)


def signature_of(arguments: ast.arguments, default: Callable[[ast.expr], object]) -> inspect.Signature:
    """That of a function which is defined inside the loops. `default` gives the value of a default's expression."""
    positional: list[tuple[ast.arg, Any]] = [(each, Parameter.POSITIONAL_ONLY) for each in arguments.posonlyargs]
    positional += [(each, Parameter.POSITIONAL_OR_KEYWORD) for each in arguments.args]
    defaults = [None] * (len(positional) - len(arguments.defaults)) + list(arguments.defaults)
    rows = [(*pair, node) for pair, node in zip(positional, defaults, strict=True)]
    if arguments.vararg:
        rows.append((arguments.vararg, Parameter.VAR_POSITIONAL, None))
    for each, node in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True):
        rows.append((each, Parameter.KEYWORD_ONLY, node))
    parameters = []
    for each, kind, node in rows:
        parameters.append(Parameter(each.arg, kind, default=default(node) if node else Parameter.empty))
    return inspect.Signature(parameters)


def has_return(statements: Sequence[ast.stmt]) -> bool:
    return any(isinstance(node, ast.Return) for node in own_nodes(*statements))


def always_returns(statements: Sequence[ast.stmt]) -> bool:
    for statement in statements:
        if isinstance(statement, ast.Return | ast.Raise):
            return True
        if isinstance(statement, ast.If) and always_returns(statement.body) and always_returns(statement.orelse):
            return True
    return False


def given_as(parameter: str) -> str:
    """The name by which an inlined body finds what was passed. No user's name is like it."""
    return f"<{parameter}>"


def inlined_body(callee: Callee) -> list[ast.stmt]:
    """A copy of its statements for one call. They first set the parameters, and nothing follows a `return`."""
    definition = callee.source.definition
    body = deepcopy(body_of(definition))
    start = [_assignment(name, ast.Name(given_as(name), ast.Load()), body[0]) for name in callee.signature.parameters]
    if not _needs_flag(body):
        return start + _ending_at_returns(body, None)
    flag = _RETURNED
    while any(isinstance(node, ast.Name) and node.id == flag for node in ast.walk(definition)):
        flag += "_"
    return [*start, _assignment(flag, ast.Constant(False), body[0]), *_ending_at_returns(body, flag)]


def _assignment(name: str, value: ast.expr, place: ast.stmt) -> ast.stmt:
    return ast.fix_missing_locations(ast.copy_location(ast.Assign([ast.Name(name, ast.Store())], value), place))


def _needs_flag(statements: Sequence[ast.stmt]) -> bool:
    """Whether a `return` is in a loop, or in an `if` of which both sides may also go on to later statements."""
    for position, statement in enumerate(statements):
        if not has_return([statement]):
            continue
        if not isinstance(statement, ast.If):
            return not isinstance(statement, ast.Return)
        sides, rest = (statement.body, statement.orelse), statements[position + 1 :]
        if rest and not any(map(always_returns, sides)):
            return True
        return any(_needs_flag([*side, *rest]) for side in sides)
    return False


def _ending_at_returns(statements: list[ast.stmt], flag: str | None) -> list[ast.stmt]:
    """What follows an early return goes into the other side of its `if`, or else under a test of `flag`.

    if x < 0: return 0        if x < 0: return 0
    return x * x         ->   else: return x * x
    """
    for position, statement in enumerate(statements):
        if not has_return([statement]):
            continue
        head, rest = statements[: position + 1], statements[position + 1 :]
        if isinstance(statement, ast.Return):
            return [*head, _assignment(flag, ast.Constant(True), statement)] if flag else head
        if isinstance(statement, ast.If):
            if always_returns(statement.body):
                statement.orelse, rest = statement.orelse + rest, []
            elif always_returns(statement.orelse):
                statement.body, rest = statement.body + rest, []
            statement.body = _ending_at_returns(statement.body, flag)
            statement.orelse = _ending_at_returns(statement.orelse, flag)
        elif isinstance(statement, ast.For):
            statement.body = _unless_returned(statement.body, flag)
        return head + _unless_returned(rest, flag)
    return statements


def _unless_returned(statements: list[ast.stmt], flag: str | None) -> list[ast.stmt]:
    if not statements or not flag:
        return statements
    test = ast.UnaryOp(ast.Not(), ast.Name(flag, ast.Load()))
    guarded = ast.If(test, _ending_at_returns(statements, flag), [])
    return [ast.fix_missing_locations(ast.copy_location(guarded, statements[0]))]
