"""The value of a Python expression inside plain loops: a constant, an array, or a number of the kernel."""

from __future__ import annotations

import ast
import operator
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise
from types import FunctionType
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic import operations
from workbench.frontend.arithmetic.functions import converter, known_function
from workbench.frontend.arithmetic.numbers import (
    DTYPES,
    Choice,
    Dynamic,
    Number,
    choose,
    constants_in,
    converted,
    leaves,
    with_merged,
)
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.types import ArrayType
from workbench.frontend.expressions.values import Value, select
from workbench.frontend.loops.arrays import NewArray, as_row, copy_of, element, new_array, scalar, unboxed
from workbench.frontend.loops.calls import Callee, is_users
from workbench.frontend.loops.source import Source
from workbench.ir.expr import Const, loads, simplify_expr

# Each operator's ufunc, and Python's own function for it.
OPERATORS: dict[type[ast.AST], tuple[str, Callable[..., Any]]] = {
    ast.Add: ("add", operator.add),
    ast.Sub: ("subtract", operator.sub),
    ast.Mult: ("multiply", operator.mul),
    ast.Div: ("divide", operator.truediv),
    ast.FloorDiv: ("floor_divide", operator.floordiv),
    ast.Mod: ("remainder", operator.mod),
    ast.Pow: ("power", operator.pow),
    ast.BitAnd: ("bitwise_and", operator.and_),
    ast.BitOr: ("bitwise_or", operator.or_),
    ast.BitXor: ("bitwise_xor", operator.xor),
    ast.LShift: ("left_shift", operator.lshift),
    ast.RShift: ("right_shift", operator.rshift),
    ast.Lt: ("less", operator.lt),
    ast.LtE: ("less_equal", operator.le),
    ast.Gt: ("greater", operator.gt),
    ast.GtE: ("greater_equal", operator.ge),
    ast.Eq: ("equal", operator.eq),
    ast.NotEq: ("not_equal", operator.ne),
    ast.USub: ("negative", operator.neg),
    ast.UAdd: ("positive", operator.pos),
    ast.Invert: ("invert", operator.invert),
}
_LARGEST_EXPONENT = 1024
_MOST_UNPACKED = 64
_TAKE_A_TUPLE = (max, min, functions.all, functions.any)


@dataclass(frozen=True, slots=True)
class Call:
    """A call of the user's own `function`. It is made only if all `conditions` hold.

    `waiting` has the values that its statement has worked out before it, and uses after it.
    """

    node: ast.Call
    function: FunctionType | Callee
    arguments: tuple[object, ...]
    keywords: Mapping[str, object]
    conditions: tuple[Value, ...]
    waiting: tuple[object, ...]


class Host(ABC):
    """What an expression needs of the function that it stands in."""

    @abstractmethod
    def look_up(self, node: ast.Name) -> object: ...

    @abstractmethod
    def call(self, call: Call) -> object: ...

    @abstractmethod
    def define(self, definition: ast.Lambda | ast.FunctionDef) -> object: ...


def unpacked(target: ast.expr, value: object) -> Iterator[tuple[ast.expr, object]]:
    """Each single target of an assignment, with its value."""
    if not isinstance(target, ast.Tuple | ast.List):
        yield target, value
        return
    values = _items(value)
    if len(values) != len(target.elts):
        raise WorkbenchError(f"This assigns {len(values)} values to {len(target.elts)} targets.")
    for part, given in zip(target.elts, values, strict=True):
        yield from unpacked(part, given)


def _items(sequence: object) -> tuple[object, ...]:
    row = as_row(sequence)
    if row and row.shape and row.shape[0] <= _MOST_UNPACKED:
        return tuple(element(row, position) for position in range(row.shape[0]))
    if isinstance(sequence, tuple | list) or (isinstance(sequence, np.ndarray) and sequence.ndim):
        return tuple(sequence)
    raise WorkbenchError("Only a tuple, a list or a short row can be unpacked.")


def chosen(test: Value, then: object, otherwise: object) -> object:
    """`then if test else otherwise`, of numbers or of tuples of them."""
    if isinstance(then, tuple) and isinstance(otherwise, tuple) and len(then) == len(otherwise):
        return tuple(chosen(test, *pair) for pair in zip(then, otherwise, strict=True))
    return choose(test, scalar(then), scalar(otherwise))


def known_truth(test: Value) -> bool | None:
    """The value of a condition that is plainly constant."""
    simple = simplify_expr(test.expr)
    return bool(simple.value) if isinstance(simple, Const) else None


def _is_setting(thing: object) -> bool:
    """Whether it is the kind of constant that chooses what a function does, and is no number."""
    return thing is None or isinstance(thing, str)


def _compared(kind: ast.cmpop, left: object, right: object) -> Any:
    if isinstance(kind, ast.Is | ast.IsNot) and (left is None or right is None):
        return (left is right) == isinstance(kind, ast.Is)
    if isinstance(kind, ast.Eq | ast.NotEq) and _is_setting(left) and _is_setting(right):
        return (left == right) == isinstance(kind, ast.Eq)
    return apply(kind, left, right)


def truth(operand: object) -> Value:
    return operations.truth(scalar(operand))


def unwrapped(result: Any) -> Any:
    """A constant as the Python object that it is, so that it can be a shape, a key or a step."""
    if isinstance(result, tuple):
        return tuple(map(unwrapped, result))
    return result.constant if isinstance(result, Number) and result.value is None else result


def apply(kind: ast.AST, *operands: object) -> Any:
    """The result of the operator `kind`."""
    if type(kind) not in OPERATORS:
        raise WorkbenchError("This operator is not supported in @wb.loops. Write it with arithmetic and comparisons.")
    name, python = OPERATORS[type(kind)]
    values = [scalar(operand) for operand in operands]
    if name in ("power", "left_shift") and all(map(_is_python_int, values)):
        _limit_exponent(values[1])
    if name in ("floor_divide", "remainder") and all(map(_is_python_int, values)) and unwrapped(values[1]) == 0:
        raise WorkbenchError("This cannot be worked out: it divides by zero.")
    if name == "power":
        result = unwrapped(operations.power(python, values[0], values[1]))
    else:
        result = unwrapped(operations.apply(operations.ufunc(name, python), *values))
    if isinstance(result, int) and result.bit_length() > _LARGEST_EXPONENT - 1:
        raise WorkbenchError("This integer is too large.")
    return result


def _is_python_int(number: Dynamic) -> bool:
    return all(leaf.kind == "int" for leaf in leaves(number))


def _limit_exponent(exponent: Dynamic) -> None:
    if any(constant > _LARGEST_EXPONENT for constant in constants_in(exponent)):
        raise WorkbenchError(f"An exponent may be at most {_LARGEST_EXPONENT}.")


def _connected(is_and: bool, operands: list[Any]) -> Dynamic:
    """Python stops at the first operand that decides, so an operand may guard the reads of a later one."""
    conditions = [scalar(operand) for operand in operands]
    if any(DTYPES[leaf.kind] != "bool" for condition in conditions for leaf in leaves(condition)):
        raise WorkbenchError("`and` and `or` join conditions here. Compare a number with something, as in `x != 0`.")
    result = conditions[0]
    for condition in conditions[1:]:
        first, second = converted(result, "bool"), converted(condition, "bool")
        needs_guard = any(loads(second.expr))
        if is_and:
            merged = select(first, second, False) if needs_guard else first & second
            choice = choose(first, condition, result)
        else:
            merged = select(first, True, second) if needs_guard else first | second
            choice = choose(first, result, condition)
        result = with_merged(choice, merged)
    return result


class Expressions:
    """Called with a node of the syntax tree, gives its value.

    No function of the user's is ever run. With `skips_dead_arms`, an operand that constants rule out is not looked at.
    """

    def __init__(self, source: Source, host: Host, skips_dead_arms: bool = False) -> None:
        self._source = source
        self._host = host
        self._skips_dead_arms = skips_dead_arms
        self._conditions: tuple[Value, ...] = ()
        self.waiting: list[object] = []  # the operands so far of the operations that are under way

    def __call__(self, node: ast.expr) -> Any:
        earlier = len(self.waiting)
        with self._source.at(node):
            value = self._value(node)
        self.waiting[earlier:] = [value]
        return value

    def is_inlined(self, callee: ast.expr) -> bool:
        if not isinstance(callee, ast.Name | ast.Attribute):
            return False
        function = self(callee)
        return isinstance(function, Callee) or is_users(function)

    def condition(self, node: ast.expr) -> Value:
        return truth(self(node))

    def _value(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name():
                return self._host.look_up(node)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self, items))
            case ast.Attribute(owner, name):
                found = self(owner)
                if name in ("ndim", "size"):
                    found = as_row(found) or found
                if isinstance(found, Number) and name == "dtype":
                    return "int16" if found.kind == "int16" else DTYPES[found.kind]
                if isinstance(found, Number | Choice) or not hasattr(found, name):
                    raise WorkbenchError(f"{ast.unparse(owner)} has no attribute {name}.")
                return getattr(found, name)
            case ast.Subscript(owner, key):
                return self._item(self(owner), self(key))
            case ast.Slice():
                raise WorkbenchError("Slices are not supported in @wb.loops. Write a loop over the elements.")
            case ast.UnaryOp(ast.Not(), operand):
                return Number("bool", ~truth(self(operand)))
            case ast.UnaryOp(kind, operand):
                return apply(kind, self(operand))
            case ast.BinOp(left, kind, right):
                return apply(kind, self(left), self(right))
            case ast.BoolOp(kind, operands):
                return self._in_turn(isinstance(kind, ast.And), map(self, operands))
            case ast.Compare(first, kinds, rest):
                pairs = pairwise(map(self, (first, *rest)))
                comparisons = (_compared(kind, *pair) for kind, pair in zip(kinds, pairs, strict=False))
                return unwrapped(self._in_turn(True, comparisons))
            case ast.IfExp(test, then, otherwise):
                return self._choice(truth(self(test)), then, otherwise)
            case ast.Lambda():
                return self._host.define(node)
            case ast.Call():
                return self._call(node)
            case ast.GeneratorExp() | ast.ListComp():
                raise WorkbenchError("Comprehensions are not supported in @wb.loops. Write a loop.")
        raise WorkbenchError("This kind of expression is not supported in @wb.loops.")

    def _in_turn(self, is_and: bool, operands: Iterator[Any]) -> Dynamic:
        """`and` or `or` of the operands, each of which is worked out only when it is taken from the iterator."""
        outer, taken = self._conditions, []
        for operand in operands:
            taken.append(operand)
            test = converted(scalar(operand), "bool")
            if self._skips_dead_arms and known_truth(test) is (not is_and):
                break
            self._conditions += (test if is_and else ~test,)
        self._conditions = outer
        return _connected(is_and, taken)

    def _choice(self, test: Value, then: ast.expr, otherwise: ast.expr) -> object:
        known = known_truth(test) if self._skips_dead_arms else None
        if known is not None:
            return self(then if known else otherwise)
        outer = self._conditions
        self._conditions = (*outer, test)
        first = self(then)
        self.waiting.pop()  # it is not used where the other arm runs
        self._conditions = (*outer, ~test)
        second = self(otherwise)
        self._conditions = outer
        return chosen(test, first, second)

    def _item(self, owner: Any, key: Any) -> object:
        if row := as_row(owner):
            return element(row, key)
        if isinstance(owner, NewArray):
            raise WorkbenchError(owner.misuse)
        if not isinstance(owner, ArrayType | tuple | list | dict | np.ndarray):
            raise WorkbenchError("This is not an array, so it cannot be indexed.")
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Number | Choice) for part in parts):
            raise WorkbenchError("Only an argument or a local array can be indexed by a counter. Pass this as one.")
        try:
            return owner[key]
        except (LookupError, TypeError) as error:
            raise WorkbenchError(f"There is no such item: {error}.") from None

    def _call(self, node: ast.Call) -> object:
        waiting = tuple(self.waiting)
        match node:
            case ast.Call(ast.Attribute(owner, "astype"), [dtype], []):
                return self._converted(self(owner), self(dtype))
            case ast.Call(ast.Attribute(owner, "copy"), [], []):
                return copy_of(self(owner))
        function = self(node.func)
        arguments: list[object] = []
        for argument in node.args:
            arguments += _items(self(argument.value)) if isinstance(argument, ast.Starred) else [self(argument)]
        keywords = {}
        for keyword in node.keywords:
            if keyword.arg is None:
                raise WorkbenchError("A call in @wb.loops cannot take **. Name each keyword.")
            keywords[keyword.arg] = self(keyword.value)
        if isinstance(function, Callee) or is_users(function):
            passed = {name: unboxed(value) for name, value in keywords.items()}
            call = Call(node, function, tuple(map(unboxed, arguments)), passed, self._conditions, waiting)
            return self._host.call(call)
        if made := new_array(function, arguments, keywords):
            return made
        if keywords:
            raise WorkbenchError(f"{ast.unparse(node.func)} takes no keywords here. Give its arguments in order.")
        return self._known_call(function, ast.unparse(node.func), arguments)

    def _converted(self, number: object, dtype: object) -> object:
        return unwrapped(converter(dtype)(scalar(number)))

    def _known_call(self, function: Any, name: str, arguments: list[Any]) -> object:
        try:
            if function is len:
                (array,) = arguments
                row = as_row(array)
                return row.shape[0] if row else len(array)
            if function is float and all(isinstance(argument, str) for argument in arguments):
                return float(*arguments)
            known = known_function(function, name)
            if function is pow and len(arguments) == 2:
                return apply(ast.Pow(), *arguments)
            if len(arguments) == 1 and isinstance(arguments[0], tuple) and function in _TAKE_A_TUPLE:
                arguments = list(arguments[0])
            return unwrapped(known(*map(scalar, arguments)))
        except (TypeError, ValueError, LookupError, OverflowError):
            raise WorkbenchError(f"These arguments do not fit {name}.") from None
