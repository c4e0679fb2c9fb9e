"""Arithmetic, comparisons and activations, with broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions as f
from workbench.frontend.expressions.values import Value, as_value
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import Element, View, cast, combined, converted, expanded, reshaped, working_type
from workbench.ir.dtypes import FLOATS

Formula = Callable[..., Any]
where = f.if_then_else
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _enter(operators: str, formula: Formula, works_in: Callable[[Call], str]) -> None:
    @converts(operators, is_pointwise=True)
    def convert(call: Call, *arguments: Any, **keywords: Any) -> View:
        dtype = works_in(call)

        def operand(argument: Any, at: Element) -> Any:
            if isinstance(argument, View):
                return converted(argument[at], dtype)
            if not isinstance(argument, int) or dtype == "bool":
                return argument
            # PyTorch wraps a number that an integer type cannot hold: for uint8, -1 equals 255.
            return int(argument) if dtype in FLOATS else int(np.array(argument).astype(dtype))

        def element(at: Element) -> object:
            first, *others = (operand(argument, at) for argument in arguments)
            return formula(converted(first, dtype), *others, **keywords)

        return combined([each for each in arguments if isinstance(each, View)], call.shape, call.dtype, element)


def _scaled(x: Any, factor: float) -> Any:
    return x if factor == 1 else x * factor


def _divide(a: Value, b: Any, rounding_mode: str | None = None) -> Any:
    if rounding_mode is None:
        return a / b
    if rounding_mode == "floor":
        return a // b
    if a.dtype in FLOATS:
        return math.trunc(a / b)
    return where((a % b != 0) & ((a < 0) ^ (as_value(b) < 0)), a // b + 1, a // b)


def _clamp(x: Value, low: Any = None, high: Any = None) -> Value:
    x = x if low is None else f.maximum(x, low)
    return x if high is None else f.minimum(x, high)


def _expm1(x: Value) -> Value:
    """By tanh near 0, where exp(x) - 1 would cancel."""
    return where(abs(x) < 1, f.tanh(x * 0.5) * (f.exp(x) + 1), f.exp(x) - 1)


def _log1p(x: Value) -> Value:
    """The factor undoes the rounding of 1 + x."""
    whole = 1 + x
    return where(whole == 1, x, f.log(whole) * where(abs(x) < 1, x / (whole - 1), 1))


def _gelu(x: Value, approximate: str = "none") -> Value:
    if approximate == "tanh":
        return 0.5 * x * (1 + f.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)))
    return 0.5 * x * (1 + f.erf(x * math.sqrt(0.5)))


def _elu(x: Value, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Value:
    return where(x > 0, _scaled(x, scale), _scaled(_expm1(_scaled(x, input_scale)), alpha * scale))


def _softplus(x: Value, beta: float = 1, threshold: float = 20) -> Value:
    return where(_scaled(x, beta) > threshold, x, _scaled(_log1p(f.exp(_scaled(x, beta))), 1 / beta))


def _power(x: Value, exponent: Any) -> Value:
    return f.rsqrt(x) if isinstance(exponent, float) and exponent == -0.5 else f.pow(x, exponent)


_ARITHMETIC: dict[str, Formula] = {
    "add": lambda a, b, alpha=1: a + _scaled(b, alpha),
    "sub subtract": lambda a, b, alpha=1: a - _scaled(b, alpha),
    "rsub": lambda a, b, alpha=1: b - _scaled(a, alpha),
    "mul multiply": operator.mul,
    "div divide true_divide": _divide,
    "floor_divide": operator.floordiv,
    "remainder": operator.mod,
    "pow": _power,
    "square": lambda x: x * x,
    "neg negative": operator.neg,
    "abs absolute": abs,
    "sign": lambda x: where(x > 0, 1, where(x < 0, -1, 0)),
    "reciprocal": lambda x: 1 / x,
    "maximum max.other": f.maximum,
    "minimum min.other": f.minimum,
    "clamp clip hardtanh clamp_min": _clamp,
    "clamp_max": f.minimum,
    "floor": f.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round.default": f.round,
    "sqrt": f.sqrt,
    "rsqrt": f.rsqrt,
    "exp": f.exp,
    "exp2": lambda x: f.pow(2.0, x),
    "expm1": _expm1,
    "log": f.log,
    "log2": lambda x: f.log(x) / math.log(2),
    "log10": lambda x: f.log(x) / math.log(10),
    "log1p": _log1p,
    "sin": f.sin,
    "cos": f.cos,
    "tan": lambda x: f.sin(x) / f.cos(x),
    "tanh": f.tanh,
    "erf": f.erf,
    "sigmoid": f.sigmoid,
    "bitwise_and __and__": operator.and_,
    "bitwise_or __or__": operator.or_,
    "bitwise_xor __xor__": operator.xor,
    "bitwise_not": operator.invert,
    "bitwise_left_shift __lshift__": operator.lshift,
    "bitwise_right_shift __rshift__": operator.rshift,
    "relu": lambda x: f.maximum(x, 0),
    "relu6": lambda x: _clamp(x, 0, 6),
    "leaky_relu": lambda x, slope: where(x > 0, x, x * slope),
    "_prelu_kernel": lambda x, slope: where(x > 0, x, x * slope),
    "threshold": lambda x, threshold, value: where(x <= threshold, value, x),
    "gelu": _gelu,
    "silu": lambda x: x * f.sigmoid(x),
    "mish": lambda x: x * f.tanh(_softplus(x)),
    "elu": _elu,
    "selu": lambda x: _elu(x, _SELU_ALPHA, _SELU_SCALE),
    "celu": lambda x, alpha: _elu(x, alpha, 1, 1 / alpha),
    "softplus": _softplus,
    "log_sigmoid": lambda x: f.minimum(x, 0) - _log1p(f.exp(-abs(x))),
    "hardsigmoid": lambda x: _clamp(x + 3, 0, 6) / 6,
    "hardswish": lambda x: x * _clamp(x + 3, 0, 6) / 6,
}
_COMPARISONS: dict[str, Formula] = {
    "eq": operator.eq,
    "ne": operator.ne,
    "lt": operator.lt,
    "le": operator.le,
    "gt": operator.gt,
    "ge": operator.ge,
}
_LOGIC: dict[str, Formula] = {
    "logical_and": operator.and_,
    "logical_or": operator.or_,
    "logical_xor": operator.xor,
    "logical_not": operator.invert,
}

for _operators, _formula in _ARITHMETIC.items():
    _enter(_operators, _formula, lambda call: working_type(call.dtype))
for _operators, _formula in _COMPARISONS.items():
    _enter(_operators, _formula, lambda call: call.operand_type())
for _operators, _formula in _LOGIC.items():
    _enter(_operators, _formula, lambda call: "bool")


@converts("isnan", is_pointwise=True)
def is_nan(call: Call, x: View) -> View:
    return combined([x], call.shape, "bool", lambda at: x[at] != x[at])


@converts("isinf", is_pointwise=True)
def is_infinite(call: Call, x: View) -> View:
    return combined([x], call.shape, "bool", lambda at: x.dtype in FLOATS and abs(x[at]) == np.inf)


@converts("where.self where.ScalarSelf where.ScalarOther where.Scalar", is_pointwise=True)
def choose(call: Call, test: View, then: View | float, otherwise: View | float) -> View:
    def element(at: Element) -> Value:
        arms = [converted(arm[at] if isinstance(arm, View) else arm, call.dtype) for arm in (then, otherwise)]
        return where(converted(test[at], "bool"), *arms)

    views = [each for each in (otherwise, then, test) if isinstance(each, View)]
    return combined(views, call.shape, call.dtype, element)


@converts("masked_fill", is_pointwise=True)
def masked_fill(call: Call, x: View, mask: View, value: View | float) -> View:
    return choose(call, mask, value, x)


@converts("index_put.default")
def assign_by_mask(call: Call, x: View, indices: Sequence[View | None], value: View, accumulate: bool) -> View:
    """x[mask] = number"""
    *skipped, mask = indices
    if any(skipped) or not mask or mask.dtype != "bool" or math.prod(value.shape) != 1 or accumulate:
        raise WorkbenchError("Only slices can be assigned to, and by a mask only one number. Use torch.where.")
    trailing = x.rank - len(skipped) - mask.rank
    return choose(call, reshaped(mask, (*mask.shape, *[1] * trailing)), reshaped(value, ()), x)


@converts("_to_copy to type_as", is_pointwise=True)
def convert_type(call: Call, x: View, *_: object, **__: object) -> View:
    return cast(x, call.dtype)


@converts("copy")
def overwrite(call: Call, destination: View, source: View, non_blocking: bool = False) -> View:
    return cast(expanded(source, call.shape), call.dtype)


@converts("clone contiguous alias detach lift_fresh_copy positive resolve_conj resolve_neg")
def unchanged(call: Call, x: View) -> View:
    return x


@converts("dropout feature_dropout alpha_dropout feature_alpha_dropout")
def dropout(call: Call, x: View, p: float, train: bool) -> View:
    """One that drops anything has been refused by now."""
    return x
