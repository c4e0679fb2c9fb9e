"""The functions that plain loops may call: Python's own, those of `math` and NumPy, and those of tensor expressions."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.numbers import (
    DTYPES,
    Choice,
    Dynamic,
    Number,
    as_expression,
    converted,
    dynamic,
    leaves,
)
from workbench.frontend.arithmetic.operations import (
    TRUTH,
    Operation,
    apply,
    conversion,
    extreme,
    power,
    to_integer,
    truth,
    ufunc,
)
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.advice import instead_of
from workbench.frontend.expressions.types import ArrayType
from workbench.frontend.expressions.ufuncs import UFUNCS, clip
from workbench.frontend.expressions.values import Value, select
from workbench.ir.dtypes import tensor_dtype
from workbench.ir.expr import REAL_FUNCTIONS, ROUNDINGS

Function = Callable[..., Any]
_LARGEST_COUNT = 1024  # of a factorial, so that working out a constant takes no time
_OF_FLOATS = ("exp", "log", "sqrt", "tanh", "sin", "cos", "erf", "fabs", "isnan", "isinf", "isfinite")
_OF_TENSOR_EXPRESSIONS = (*REAL_FUNCTIONS, *ROUNDINGS, "pow", "abs", "if_then_else", "all", "any")


def kind_named(dtype: Any) -> str:
    """The kind of the elements of a NumPy array of `dtype`."""
    name = dtype.dtype if isinstance(dtype, ArrayType) else getattr(dtype, "__name__", str(dtype))
    kind = {"bool": "numpy.bool", "int": "int64", "float": "float64"}.get(name, name)
    return kind if kind in DTYPES else tensor_dtype(name)


def converter(dtype: Any) -> Function:
    """For `x.astype(dtype)` and `dtype(x)`."""
    return partial(apply, conversion(kind_named(dtype)))


def _extreme(of_two: Function, *numbers: Dynamic) -> Any:
    if len(numbers) < 2:
        raise WorkbenchError("min and max take two or more numbers here. Write a loop for those of an array.")
    return reduce(of_two, numbers)


def _as_in_compute(function: Function, *numbers: Dynamic) -> Dynamic:
    return dynamic(function(*map(as_expression, numbers)))


def _log(x: Value, base: Value | None = None) -> Value:
    return functions.log(x) if base is None else functions.log(x) / functions.log(base)


def _round(number: Dynamic, *digits: Dynamic) -> Dynamic:
    if digits:
        return _of_constants(round, "round to digits", "For two, write `round(x * 100) / 100`.", number, *digits)
    return apply(to_integer(round, "rint"), number)


def _divmod(floor_divide: Function, remainder: Function, *numbers: Dynamic) -> tuple[Dynamic, Dynamic]:
    quotient = apply(ufunc("floor_divide", floor_divide), *numbers)
    rest = apply(ufunc("remainder", remainder), *numbers)
    return quotient, rest


def _where(test: Dynamic, then: Dynamic, otherwise: Dynamic) -> Dynamic:
    """Unlike `x if test else y`, `np.where` converts both arms to one type."""
    condition = truth(test)
    arms = Operation(lambda x, y: np.where([True], x, y)[0], partial(select, condition))
    return apply(arms, _as_unknown(then), _as_unknown(otherwise))


def _as_unknown(number: Dynamic) -> Dynamic:
    """With its constants as values, so that `apply` does not work the result out without the test."""
    if isinstance(number, Choice):
        return Choice(number.test, _as_unknown(number.then), _as_unknown(number.otherwise))
    return Number(number.kind, converted(number, DTYPES[number.kind]))


def _of_constants(function: Function, name: str, advice: str, *numbers: Dynamic) -> Dynamic:
    parts = [leaf for number in numbers for leaf in leaves(number)]
    if len(parts) != len(numbers) or any(part.value is not None for part in parts):
        raise WorkbenchError(f"@wb.loops can work out {name} only for constants. {advice}")
    if function in (math.factorial, math.comb, math.perm) and any(part.constant > _LARGEST_COUNT for part in parts):
        raise WorkbenchError("This integer is too large.")
    return apply(Operation(function, function), *numbers)


def _real(name: str) -> Function:
    """A function of `math` converts its arguments to Python floats, whatever they were."""
    own: dict[str, Function] = {"log": _log, "erf": functions.erf}
    symbolic = own.get(name) or UFUNCS[name]
    return partial(apply, Operation(getattr(math, name), symbolic, "float"))


# A later entry overrides an earlier one.
_FUNCTIONS: dict[object, Function] = {
    max: partial(_extreme, partial(extreme, "max")),
    min: partial(_extreme, partial(extreme, "min")),
    abs: partial(apply, ufunc("absolute", abs)),
    pow: lambda base, exponent: power(operator.pow, base, exponent),
    divmod: partial(_divmod, operator.floordiv, operator.mod),
    round: _round,
    bool: partial(apply, TRUTH),
    int: partial(apply, conversion("int")),
    float: partial(apply, conversion("float")),
    math.pow: lambda base, exponent: power(math.pow, base, exponent, "float"),
    **{getattr(math, name): _real(name) for name in _OF_FLOATS},
    math.floor: partial(apply, to_integer(math.floor, "floor")),
    math.ceil: partial(apply, to_integer(math.ceil, "ceil")),
    math.trunc: partial(apply, conversion("int")),
    **{getattr(np, name): partial(apply, ufunc(name, getattr(np, name))) for name in UFUNCS},
    np.power: lambda base, exponent: power(np.power, base, exponent),
    np.divmod: partial(_divmod, np.floor_divide, np.remainder),
    np.where: _where,
    np.clip: partial(apply, Operation(np.clip, clip)),
    np.round: lambda number: apply(ufunc("rint", np.round), number),
    **{getattr(functions, name): partial(_as_in_compute, getattr(functions, name)) for name in _OF_TENSOR_EXPRESSIONS},
    functions.maximum: partial(_extreme, partial(_as_in_compute, functions.maximum)),
    functions.minimum: partial(_extreme, partial(_as_in_compute, functions.minimum)),
}


def known_function(function: Any, name: str) -> Function:
    """What stands for `function`, which the source calls `name`. It takes numbers."""
    if isinstance(function, ArrayType) or (isinstance(function, type) and issubclass(function, np.generic)):
        return converter(function)
    for theirs, ours in _FUNCTIONS.items():  # by identity, since `function` may be any object
        if function is theirs:
            return ours
    if isinstance(function, np.ufunc) or getattr(function, "__self__", None) is math:
        return partial(_of_constants, function, name, instead_of(function.__name__))
    raise WorkbenchError(
        f"{name} cannot be called in @wb.loops, which is parsed and never run. The functions are min, max, abs, exp, "
        "log, sqrt, sin, cos, tanh, erf, pow, round, len, the conversions, np.zeros and its kin, and your own."
    )
