"""The functions and reductions of tensor expressions. Several shadow Python's own, so they stand apart."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.frontend.expressions.values import (
    NotAValue,
    Value,
    as_value,
    binary,
    condition,
    logical,
    power,
    real_function,
    rounded,
    select,
)
from workbench.ir.dtypes import NARROW_INTEGERS
from workbench.ir.index import Index, Var


class ReduceAxis(Value):
    """An index that a reduction runs over."""

    @property
    def var(self) -> Var:
        assert isinstance(self.expr, Index) and self.expr.as_var
        return self.expr.as_var


@dataclass(frozen=True, eq=False)
class Reduction(NotAValue):
    """`term`, reduced over `axes` by "sum", "max" or "min". `wb.compute` makes a block of it."""

    reducer: str
    term: Value
    axes: tuple[Var, ...]

    @property
    def misuse(self) -> str:
        return "A reduction must be the whole body of a wb.compute. Put what is done with its result in a second stage."


Axes = ReduceAxis | Sequence[ReduceAxis]


def reduction_vars(function: str, axis: Axes | None) -> tuple[Var, ...]:
    axes = list(axis) if isinstance(axis, Sequence) else [axis]
    variables = tuple(one.var for one in axes if isinstance(one, ReduceAxis))
    if not axes or len(set(variables)) != len(axes):
        other = f" For the {function} of two values, use wb.{function}imum." if function in ("max", "min") else ""
        raise WorkbenchError(f"wb.{function} needs axis= one wb.reduce_axis or a list of different ones.{other}")
    return variables


def summand(term: object) -> Value:
    """Narrow integers are summed in int32."""
    value = as_value(term)
    return value.astype("int32") if value.dtype in NARROW_INTEGERS else value


def _reduce(reducer: str, term: object, axis: Axes | None) -> Reduction:
    variables = reduction_vars(reducer, axis)
    return Reduction(reducer, summand(term) if reducer == "sum" else as_value(term), variables)


def sum(term: object, axis: Axes | None = None) -> Reduction:
    """The sum of `term` over `axis`, which is one `wb.reduce_axis` or a list. Narrow integers are summed in int32.

    Like every reduction, it must be the whole body of its `wb.compute`.
    """
    return _reduce("sum", term, axis)


def max(term: object, axis: Axes | None = None) -> Reduction:
    """The greatest `term` over `axis`, as for `wb.sum`. It starts from -inf and keeps NaN."""
    return _reduce("max", term, axis)


def min(term: object, axis: Axes | None = None) -> Reduction:
    """The least `term` over `axis`, as for `wb.sum`. It starts from +inf and keeps NaN."""
    return _reduce("min", term, axis)


def maximum(a: object, b: object) -> Value:
    """The greater of two values, or NaN if either is."""
    return binary("max", a, b)


def minimum(a: object, b: object) -> Value:
    """The lesser of two values, or NaN if either is."""
    return binary("min", a, b)


def abs(x: object) -> Value:
    """The absolute value."""
    return as_value(x).__abs__()


def exp(x: object) -> Value:
    """e to the power `x`."""
    return real_function("exp", x)


def log(x: object) -> Value:
    """The natural logarithm."""
    return real_function("log", x)


def sqrt(x: object) -> Value:
    """The square root."""
    return real_function("sqrt", x)


def tanh(x: object) -> Value:
    """The hyperbolic tangent."""
    return real_function("tanh", x)


def erf(x: object) -> Value:
    """The error function."""
    return real_function("erf", x)


def sin(x: object) -> Value:
    """The sine of `x` radians."""
    return real_function("sin", x)


def cos(x: object) -> Value:
    """The cosine of `x` radians."""
    return real_function("cos", x)


def rsqrt(x: object) -> Value:
    """`1 / sqrt(x)`."""
    return real_function("rsqrt", x)


def sigmoid(x: object) -> Value:
    """`1 / (1 + exp(-x))`, with no overflow on the way."""
    return real_function("sigmoid", x)


def pow(x: object, y: object) -> Value:
    """`x` to the power `y`, as `np.power`. Either may come from data. A negative `x` to a fraction gives NaN."""
    return power(x, y)


def floor(x: object) -> Value:
    """The greatest whole number that is at most `x`, in the type of `x`."""
    return rounded("floor", x)


def round(x: object) -> Value:
    """The nearest whole number, in the type of `x`. A tie goes to the even one."""
    return rounded("round", x)


def if_then_else(test: object, then: object, otherwise: object) -> Value:
    """`then` where `test` holds and `otherwise` elsewhere. Only the arm taken is evaluated, so it can guard a read."""
    return select(test, then, otherwise)


def _connect(operator: str, conditions: tuple[object, ...]) -> Value:
    if len(conditions) == 1 and isinstance(conditions[0], list | tuple | Iterator):
        conditions = tuple(conditions[0])
    if not conditions:
        return condition(operator == "and")  # all of none is true, and any of none is false
    result = condition(conditions[0])
    for other in conditions[1:]:
        result = logical(operator, result, other)
    return result


def all(*conditions: object) -> Value:
    """True where every condition is. They may be given one by one, or as a list."""
    return _connect("and", conditions)


def any(*conditions: object) -> Value:
    """True where at least one condition is. They may be given one by one, or as a list."""
    return _connect("or", conditions)
