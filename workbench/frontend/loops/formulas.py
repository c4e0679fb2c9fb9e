"""A call of a function that only computes a value, as one expression. The calling statement then stays one block.

def relu6(x):
    if x < 0: return 0.0      ->      B[i] = 0.0 if A[i] < 0 else min(A[i], 6.0)
    return min(x, 6.0)
"""

from __future__ import annotations

import ast
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.numbers import Choice, Number, choose, is_constant, leaves
from workbench.frontend.expressions.values import Value
from workbench.frontend.loops.arrays import NewArray, scalar, unboxed
from workbench.frontend.loops.branches import as_extreme
from workbench.frontend.loops.calls import Callee, has_return
from workbench.frontend.loops.expressions import Call, Expressions, Host, apply, known_truth, unpacked
from workbench.frontend.loops.scopes import local_names
from workbench.frontend.loops.source import body_of

_MOST_NODES = 200  # of a variable's value, which is written out at each use


class NoFormula(Exception):
    """The function has loops, writes an array or is long, so it needs statements of its own."""


class Formula(Host):
    """`nested` gives the value of a call that the function makes in turn."""

    def __init__(self, callee: Callee, nested: Callable[[Call], object]) -> None:
        self._callee = callee
        self._nested = nested
        self._locals = local_names(callee.source.definition)
        self._names: dict[str, object] = {}
        self._value = Expressions(callee.source, self, skips_dead_arms=True)
        self._statements = 0

    def result(self, arguments: Mapping[str, object]) -> object:
        if any(isinstance(value, NewArray) for value in arguments.values()):
            raise NoFormula
        return self._run(body_of(self._callee.source.definition), dict(arguments))

    def look_up(self, node: ast.Name) -> object:
        if node.id not in self._locals:
            return self._callee.outside(node)
        if node.id not in self._names:
            raise WorkbenchError(f"{node.id} may have no value yet. Give it one before the ifs that set it.")
        return self._names[node.id]

    def call(self, call: Call) -> object:
        return self._nested(call)

    def define(self, definition: ast.Lambda | ast.FunctionDef) -> object:
        raise NoFormula

    def _run(self, statements: Sequence[ast.stmt], names: dict[str, object]) -> object:
        """What the statements return. They leave their variables in `names`."""
        for position, statement in enumerate(statements):
            self._names = names
            self._statements += 1
            if self._statements > _MOST_NODES:
                raise NoFormula
            with self._callee.source.at(statement):
                match statement:
                    case ast.Return(value):
                        return self._evaluated(value) if value else None
                    case ast.If() if has_return([statement]):
                        return self._branch(statement, statements[position + 1 :], names)
                    case ast.If():
                        self._branch(statement, [], names)
                    case ast.Assign(targets, value):
                        given = self._evaluated(value)
                        for target in targets:
                            self._bind(target, given)
                    case ast.AnnAssign(target, _, ast.expr() as value):
                        self._bind(target, self._evaluated(value))
                    case ast.AugAssign(ast.Name() as target, kind, value):
                        self._bind(target, apply(kind, self._value(target), self._value(value)))
                    case ast.Pass() | ast.Expr(ast.Constant()):
                        pass
                    case _:
                        raise NoFormula
        return None

    def _evaluated(self, node: ast.expr) -> object:
        value = self._value(node)
        return _tidied(value) if isinstance(node, ast.IfExp) else value

    def _branch(self, statement: ast.If, rest: Sequence[ast.stmt], names: dict[str, object]) -> object:
        test = self._value.condition(statement.test)
        known = known_truth(test)
        if known is not None:
            return self._run([*(statement.body if known else statement.orelse), *rest], names)
        first, second = dict(names), dict(names)
        then = self._run([*statement.body, *rest], first)
        otherwise = self._run([*statement.orelse, *rest], second)
        if has_return([statement]):
            return _either(test, then, otherwise)
        for name in first.keys() & second.keys():
            names[name] = _small(_either(test, first[name], second[name]))
        return None

    def _bind(self, target: ast.expr, value: object) -> None:
        for part, given in unpacked(target, value):
            if not isinstance(part, ast.Name) or isinstance(given, NewArray):
                raise NoFormula
            self._names[part.id] = _small(unboxed(given))


def _small(value: object) -> object:
    if isinstance(value, Number | Choice):
        sizes = [1 + (0 if leaf.value is None else leaf.value.nodes) for leaf in leaves(value)]
        if sum(sizes) > _MOST_NODES:
            raise NoFormula
    return value


def _either(test: Value, then: object, otherwise: object) -> object:
    if then is otherwise:
        return then
    if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
        return tuple(_either(test, *pair) for pair in zip(then, otherwise, strict=True))
    if not all(isinstance(side, Number | Choice) or is_constant(side) for side in (then, otherwise)):
        raise NoFormula
    return _tidied(choose(test, scalar(then), scalar(otherwise)))


def _tidied(number: object) -> object:
    if isinstance(number, Number) and number.value is not None:
        return replace(number, value=as_extreme(number.value))
    return number
