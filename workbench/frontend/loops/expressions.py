"""The value of a Python expression inside plain loops: a constant, an array, or a number of the kernel."""

from __future__ import annotations

import ast
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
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
    dynamic,
    leaves,
    with_merged,
)
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.tensors import Tensor
from workbench.frontend.expressions.types import ArrayType
from workbench.frontend.expressions.values import Value, select
from workbench.frontend.loops.source import Source
from workbench.ir.expr import loads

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
_TAKE_A_TUPLE = (max, min, functions.all, functions.any)


@dataclass(frozen=True, slots=True)
class Row:
    """An array with its first indices given, as in `A[i]` of `A[i][j]`."""

    array: Tensor
    indices: tuple[object, ...]

    @property
    def misuse(self) -> str:
        return f"{self.array.name} has shape {self.array.shape}. Give it an index for each dimension."


def element(row: Row, key: object) -> Row | Number:
    """`row[key]`. A negative constant counts from the end."""
    parts = key if isinstance(key, tuple) else (key,)
    indices = [*row.indices, *map(as_index, parts)]
    if len(indices) < len(row.array.shape):
        return Row(row.array, tuple(indices))
    for position, size in enumerate(row.array.shape):
        index = indices[position]
        if isinstance(index, numbers.Integral) and -size <= int(index) < 0:
            indices[position] = size + int(index)
    return Number(row.array.dtype, row.array[tuple(indices)])


def scalar(operand: object) -> Dynamic:
    """`operand` as a number. An argument with no dimensions stands for its one element."""
    if isinstance(operand, Tensor):
        operand = element(Row(operand, ()), ())
    return dynamic(operand)


def as_index(operand: object) -> object:
    return operations.index_of(scalar(operand))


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

    `look_up` gives the value of a name. No function of the user's is ever called.
    """

    def __init__(self, source: Source, look_up: Callable[[ast.Name], object]) -> None:
        self._source = source
        self._look_up = look_up

    def __call__(self, node: ast.expr) -> Any:
        with self._source.at(node):
            return self._value(node)

    def condition(self, node: ast.expr) -> Value:
        return truth(self(node))

    def _value(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name():
                return self._look_up(node)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self, items))
            case ast.Attribute(owner, name):
                found = self(owner)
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
                return _connected(isinstance(kind, ast.And), [self(operand) for operand in operands])
            case ast.Compare(first, kinds, rest):
                sides = [self(side) for side in (first, *rest)]
                comparisons = list(map(apply, kinds, sides, sides[1:]))
                return unwrapped(_connected(True, comparisons))
            case ast.IfExp(test, then, otherwise):
                return choose(truth(self(test)), scalar(self(then)), scalar(self(otherwise)))
            case ast.Call(callee, arguments, []):
                return self._call(callee, [self(argument) for argument in arguments])
            case ast.Call():
                raise WorkbenchError("A call in @wb.loops takes no keywords. Give its arguments in order.")
            case ast.GeneratorExp() | ast.ListComp():
                raise WorkbenchError("Comprehensions are not supported in @wb.loops. Write a loop.")
        raise WorkbenchError("This kind of expression is not supported in @wb.loops.")

    def _item(self, owner: Any, key: Any) -> object:
        if isinstance(owner, Tensor):
            return element(Row(owner, ()), key)
        if isinstance(owner, Row):
            return element(owner, key)
        if not isinstance(owner, ArrayType | tuple | list | dict | np.ndarray):
            raise WorkbenchError("This is not an array, so it cannot be indexed.")
        parts = key if isinstance(key, tuple) else (key,)
        if any(isinstance(part, Number | Choice) for part in parts):
            raise WorkbenchError("Only an argument can be indexed by a loop's counter. Pass this array as one.")
        try:
            return owner[key]
        except (LookupError, TypeError) as error:
            raise WorkbenchError(f"There is no such item: {error}.") from None

    def _call(self, callee: ast.expr, arguments: list[Any]) -> object:
        name = ast.unparse(callee)
        if isinstance(callee, ast.Attribute) and callee.attr == "astype" and len(arguments) == 1:
            convert = converter(arguments[0])
            return unwrapped(convert(scalar(self(callee.value))))
        function = self(callee)
        try:
            if function is len:
                (array,) = arguments
                return array.shape[0] if isinstance(array, Tensor) else len(array)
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
