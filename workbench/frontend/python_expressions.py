"""The value of a Python expression inside plain loops: a constant, an array, or a `Value` of the kernel."""

from __future__ import annotations

import ast
import math
import numbers
import operator
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend import functions
from workbench.frontend.source import Source
from workbench.frontend.tensors import Tensor
from workbench.frontend.types import ArrayType
from workbench.frontend.values import Value, as_value, select

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv, ast.Mod: operator.mod, ast.Pow: operator.pow,
    ast.BitAnd: operator.and_, ast.BitOr: operator.or_, ast.LShift: operator.lshift, ast.RShift: operator.rshift,
    ast.Lt: operator.lt, ast.LtE: operator.le, ast.Gt: operator.gt, ast.GtE: operator.ge,
    ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.USub: operator.neg, ast.UAdd: operator.pos,
    ast.Invert: operator.invert,
}  # fmt: skip
_LARGEST_EXPONENT = 1024


def _as_type(dtype: object, value: object) -> Value:
    return as_value(value).astype(dtype)


def _as_float(value: object) -> object:
    return float(value) if isinstance(value, numbers.Real | str) else as_value(value) * 1.0


def _as_int(value: Any) -> object:
    if isinstance(value, numbers.Real):
        return math.trunc(value)
    return value if as_value(value).dtype == "int64" else value.astype("int32")


def _extreme(of_numbers: Callable[..., object], of_two: Callable[..., Value], *values: Any) -> object:
    if len(values) < 2:
        raise WorkbenchError("min and max take two or more numbers here. Write a loop for those of an array.")
    return reduce(of_two, values) if any(isinstance(value, Value) for value in values) else of_numbers(values)


def _length(array: Any) -> int:
    return array.shape[0] if isinstance(array, Tensor) else len(array)


_FUNCTIONS: list[tuple[tuple[object, ...], Callable[..., object]]] = [
    ((max, np.maximum, functions.maximum), partial(_extreme, max, functions.maximum)),
    ((min, np.minimum, functions.minimum), partial(_extreme, min, functions.minimum)),
    ((abs, math.fabs, np.abs, functions.abs), abs),
    *(
        ((getattr(math, name), getattr(np, name), getattr(functions, name)), getattr(functions, name))
        for name in ("exp", "log", "sqrt", "tanh")
    ),
    *(((function,), function) for function in (functions.if_then_else, functions.all, functions.any)),
    ((pow, math.pow), lambda base, power: apply(ast.Pow(), base, power)),
    ((float,), _as_float),
    ((int,), _as_int),
    ((len,), _length),
]


@dataclass(frozen=True, slots=True)
class Row:
    """An array with its first indices given, as in `A[i]` of `A[i][j]`."""

    array: Tensor
    indices: tuple[object, ...]

    @property
    def misuse(self) -> str:
        return f"{self.array.name} has shape {self.array.shape}. Give it an index for each dimension."


def element(row: Row, key: object) -> Row | Value:
    if len(indices := row.indices + (key if isinstance(key, tuple) else (key,))) < len(row.array.shape):
        return Row(row.array, indices)
    from_the_end = (
        size + int(index) if isinstance(index, numbers.Integral) and -size <= int(index) < 0 else index
        for index, size in zip(indices, row.array.shape, strict=False)
    )
    return row.array[(*from_the_end, *indices[len(row.array.shape) :])]


def scalar(operand: object) -> Any:
    """`operand` as a number or a `Value`."""
    if isinstance(operand, Tensor):
        operand = element(Row(operand, ()), ())
    return operand if isinstance(operand, numbers.Real) else as_value(operand)


def truth(operand: object) -> Value:
    value = as_value(scalar(operand))
    return value if value.dtype == "bool" else value != 0


def apply(kind: ast.AST, *operands: object) -> object:
    if type(kind) not in _OPERATORS:
        raise WorkbenchError("This operator is not supported in @wb.loops.")
    values = [value.item() if isinstance(value, np.generic) else value for value in map(scalar, operands)]
    if isinstance(kind, ast.Pow | ast.LShift) and not isinstance(values[1], Value) and values[1] > _LARGEST_EXPONENT:
        raise WorkbenchError(f"An exponent may be at most {_LARGEST_EXPONENT}.")
    if isinstance(kind, ast.Pow):
        base, power = values
        if isinstance(power, Value):
            raise WorkbenchError("An exponent must be a constant. Keep a running product, or use exp and log.")
        if isinstance(base, Value) and power == 0.5:
            return functions.sqrt(base)
    try:
        result = _OPERATORS[type(kind)](*values)
    except (TypeError, ArithmeticError, ValueError) as error:
        raise WorkbenchError(f"This cannot be worked out: {error}.") from None
    if isinstance(result, int) and result.bit_length() > _LARGEST_EXPONENT:
        raise WorkbenchError("This integer is too large.")
    return result


class Expressions:
    """`look_up` gives the value of a name. No function of the user's is ever called."""

    def __init__(self, source: Source, look_up: Callable[[ast.Name], object]) -> None:
        self._source, self._look_up = source, look_up

    def __call__(self, node: ast.expr) -> Any:
        with self._source.at(node):
            return self._value(node)

    def _value(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name():
                return self._look_up(node)
            case ast.Tuple(items) | ast.List(items):
                return tuple(map(self, items))
            case ast.Attribute(owner, name):
                if not hasattr(found := self(owner), name):
                    raise WorkbenchError(f"{ast.unparse(owner)} has no attribute {name}.")
                return getattr(found, name)
            case ast.Subscript(owner, key):
                return self._item(self(owner), self(key))
            case ast.Slice():
                raise WorkbenchError("Slices are not supported in @wb.loops. Write a loop over the elements.")
            case ast.UnaryOp(ast.Not(), operand):
                return ~truth(self(operand))
            case ast.UnaryOp(kind, operand):
                return apply(kind, self(operand))
            case ast.BinOp(left, kind, right):
                return apply(kind, self(left), self(right))
            case ast.BoolOp(kind, operands):
                return self._connected(isinstance(kind, ast.And), operands)
            case ast.Compare(first, kinds, rest):
                sides = [self(side) for side in (first, *rest)]
                return functions.all(*map(apply, kinds, sides, sides[1:]))
            case ast.IfExp(test, then, otherwise):
                return select(truth(self(test)), scalar(self(then)), scalar(self(otherwise)))
            case ast.Call(callee, arguments, []):
                return self._call(callee, [self(argument) for argument in arguments])
            case ast.GeneratorExp() | ast.ListComp():
                raise WorkbenchError("Comprehensions are not supported in @wb.loops. Write a loop.")
        raise WorkbenchError("This kind of expression is not supported in @wb.loops.")

    def _connected(self, is_and: bool, operands: list[ast.expr]) -> Value:
        """Python stops at the first operand that decides, so an operand may guard the reads of a later one."""
        values = [as_value(scalar(self(operand))) for operand in operands]
        if any(value.dtype != "bool" for value in values):
            raise WorkbenchError(
                "`and` and `or` join conditions here. Compare a number with something, as in `x != 0`."
            )
        result = values[0]
        for value in values[1:]:
            if value.weak:
                result = result & value if is_and else result | value
            else:
                result = select(result, value, False) if is_and else select(result, True, value)
        return result

    def _item(self, owner: Any, key: Any) -> object:
        if isinstance(owner, Tensor | Row):
            return element(owner if isinstance(owner, Row) else Row(owner, ()), key)
        if not isinstance(owner, ArrayType | tuple | list | dict | np.ndarray):
            raise WorkbenchError("This is not an array, so it cannot be indexed.")
        if any(isinstance(part, Value) for part in (key if isinstance(key, tuple) else (key,))):
            raise WorkbenchError("Only an argument can be indexed by a loop's counter. Pass this array as one.")
        try:
            return owner[key]
        except (LookupError, TypeError) as error:
            raise WorkbenchError(f"There is no such item: {error}.") from None

    def _call(self, callee: ast.expr, arguments: list[Any]) -> object:
        if isinstance(callee, ast.Attribute) and callee.attr == "astype" and len(arguments) == 1:
            return _as_type(arguments[0], scalar(self(callee.value)))
        function = self(callee)
        known = next((ours for theirs, ours in _FUNCTIONS if any(function is one for one in theirs)), None)
        if isinstance(function, ArrayType) or (isinstance(function, type) and issubclass(function, np.generic)):
            known = partial(_as_type, function)
        if known is None:
            raise WorkbenchError(
                f"{ast.unparse(callee)} cannot be called in @wb.loops, which is parsed and never run. The functions "
                "are min, max, abs, exp, log, sqrt, tanh, pow, len and the conversions."
            )
        if known is not _length:
            arguments = [scalar(argument) if isinstance(argument, Tensor) else argument for argument in arguments]
        try:
            return known(*arguments)
        except (TypeError, ValueError, LookupError, OverflowError):
            raise WorkbenchError(f"These arguments do not fit {ast.unparse(callee)}.") from None
