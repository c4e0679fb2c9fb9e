"""Python's operators and functions on the numbers of plain loops.

The type of a result is never worked out here. Python is asked, by applying the operation to numbers of the same types.
"""

from __future__ import annotations

import math
import operator
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from workbench.errors import WorkbenchError
from workbench.frontend.arithmetic.conversions import cast, fits, holds, rounded, span
from workbench.frontend.arithmetic.numbers import (
    DTYPES,
    Choice,
    Dynamic,
    Number,
    as_expression,
    choose,
    constants_in,
    converted,
    dynamic,
    kind_of,
    leaves,
    of_kind,
    shared_dtype,
    with_merged,
)
from workbench.frontend.expressions import ufuncs
from workbench.frontend.expressions.ufuncs import UFUNCS
from workbench.frontend.expressions.values import Value, binary, derived, is_index, select
from workbench.ir.dtypes import FLOATS, UNSIGNED
from workbench.ir.expr import Binary, Cast, Const, Expr, Select, walk
from workbench.ir.index import ZERO

_FAILURES = (TypeError, ArithmeticError, ValueError)
_AFFINE = (operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod, operator.neg)


@dataclass(frozen=True, slots=True)
class Operation:
    """`python` works on numbers, and `symbolic` on values that have been converted to one type.

    That is the result's type, or for a comparison the one that the operands have in common, unless `works_in` names a
    kind. "own" leaves each operand as it is.
    """

    python: Callable[..., Any]
    symbolic: Callable[..., Any]
    works_in: str | None = None


@dataclass(frozen=True, slots=True)
class _Signature:
    """The kinds that an operation's operands are converted to, and the kind of its result."""

    operands: tuple[str, ...]
    result: str


def run(function: Callable[..., Any], *arguments: object) -> Any:
    """What Python gives, which may be an infinity or an integer that has wrapped."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        return function(*arguments)


def apply(operation: Operation, *operands: Dynamic) -> Dynamic:
    """What Python would give. A case is one of the combinations of numbers that the operands may turn out to be."""
    cases = list(product(*map(_distinct_leaves, operands)))
    if all(isinstance(operand, Number) for operand in operands):
        return _on_numbers(operation, cases[0])
    signature = _shared_signature(operation, cases)
    if signature is None:
        return _by_cases(operation, operands)
    # One formula serves for all the cases, unless what it gives for the constants is not what Python does.
    whole = _computed(operation, signature, operands)
    results = [_known_result(operation, signature, case) for case in cases if _are_constants(case)]
    if all(result is not None and result.kind == signature.result for result in results):
        return Number(signature.result, whole)
    separate = _by_cases(operation, operands)
    return separate if None in results else with_merged(separate, whole)


def _distinct_leaves(number: Dynamic) -> list[Number]:
    # Unlike ==, repr tells 0.0 from -0.0, and takes NaN for itself.
    distinct = {(leaf.kind, repr(leaf.constant)): leaf for leaf in leaves(number)}
    return list(distinct.values())


def _are_constants(case: Sequence[Number]) -> bool:
    return all(number.constant is not None for number in case)


def _by_cases(operation: Operation, operands: Sequence[Dynamic]) -> Dynamic:
    """f(a if c else b, x)   ->   f(a, x) if c else f(b, x)"""
    choices = [(position, operand) for position, operand in enumerate(operands) if isinstance(operand, Choice)]
    position, choice = choices[0]
    before, after = operands[:position], operands[position + 1 :]
    then = apply(operation, *before, _in_a_case(choice.then), *after)
    otherwise = apply(operation, *before, _in_a_case(choice.otherwise), *after)
    return choose(choice.test, then, otherwise)


def _in_a_case(arm: Dynamic) -> Dynamic:
    """A constant that may never be chosen is given a value, so that no error is raised for it now."""
    if isinstance(arm, Number) and arm.value is None:
        return replace(arm, value=converted(arm, DTYPES[arm.kind]))
    return arm


def _shared_signature(operation: Operation, cases: Sequence[Sequence[Number]]) -> _Signature | None:
    """The signature of all the cases that are not constants, if they have just one."""
    signatures = {_signature(operation, case) for case in cases if not _are_constants(case)}
    if len(signatures) != 1 or any(_outgrows_bytes(operation, case) for case in cases):
        return None
    return signatures.pop()


def _known_result(operation: Operation, signature: _Signature, case: Sequence[Number]) -> Number | None:
    """Python's result for constants, if computing with `signature` gives that too."""
    try:
        result = run(operation.python, *(number.constant for number in case))
        pairs = zip(signature.operands, case, strict=True)
        our_operands = [run(of_kind, kind, number.constant) for kind, number in pairs]
        ours = run(operation.python, *our_operands)
    except _FAILURES:
        return None
    dtype = DTYPES[signature.result]
    is_same = repr(rounded(result, dtype)) == repr(rounded(ours, dtype))
    return Number(kind_of(result), None, result) if is_same else None


def _on_numbers(operation: Operation, case: Sequence[Number]) -> Dynamic:
    if _are_constants(case):
        try:
            return dynamic(run(operation.python, *(number.constant for number in case)))
        except _FAILURES as error:
            if all(number.value is None for number in case):
                raise WorkbenchError(f"This cannot be worked out: {error}.") from None
        # The failure may be in an arm that is never taken, so it is left to the kernel.
        case = [number if number.value is None else replace(number, constant=None) for number in case]
    signature = _signature(operation, case)
    result = Number(signature.result, _computed(operation, signature, case))
    if index := _outgrows_bytes(operation, case):
        # Python raises an error where the index does not fit. There, it is taken as an int32.
        limits = np.iinfo(signature.result)
        position = converted(index, "int64")
        is_in_range = (position >= limits.min) & (position <= limits.max)
        wider = [replace(number, kind="int32") if number is index else number for number in case]
        return choose(is_in_range, result, _on_numbers(operation, wider))
    return result


def _outgrows_bytes(operation: Operation, case: Sequence[Number]) -> Number | None:
    """The operand, if one is an index that is converted to 8 bits and may not fit them."""
    if operation.works_in or _are_constants(case):
        return None
    for number in case:
        if number.kind != "int" or number.constant is not None or number.value is None:
            continue
        kind = _signature(operation, case).result
        if kind in ("int8", "uint8") and is_index(number.value.expr) and not fits(number.value.expr, kind):
            return number
    return None


def _signature(operation: Operation, case: Sequence[Number]) -> _Signature:
    kinds = [number.kind for number in case]
    samples = [of_kind(kind, 2) for kind in kinds]
    try:
        result = kind_of(run(operation.python, *samples))
    except TypeError as error:
        if "numpy.bool" not in kinds:
            raise WorkbenchError(f"This cannot be worked out: {error}.") from None
        # NumPy refuses to negate or subtract conditions. They count as 0 and 1.
        counted = [replace(x, kind="int32") if x.kind == "numpy.bool" else x for x in case]
        return _signature(operation, counted)
    except _FAILURES as error:
        raise WorkbenchError(f"This cannot be worked out: {error}.") from None
    if operation.works_in == "own":
        return _Signature(tuple(kinds), result)
    common = operation.works_in or result
    if not operation.works_in and DTYPES[result] == "bool":
        common = kind_of(run(operator.add, samples[0], samples[-1]))
        if all(DTYPES[kind] == "bool" for kind in kinds):
            common = "numpy.bool"
        elif DTYPES[common] not in FLOATS:  # integers are compared exactly
            common = "int"
    return _Signature((common,) * len(case), result)


def _computed(operation: Operation, signature: _Signature, operands: Sequence[Dynamic]) -> Value:
    """The formula for the operation, with the operands and the result converted as `signature` says."""
    dtypes = [DTYPES[kind] for kind in signature.operands]
    dtype = DTYPES[signature.result]
    # A NumPy integer from outside the function may be part of an index. What fits its type has not wrapped.
    is_narrow = signature.result in ("int8", "uint8", "int32", "uint32")
    if is_narrow and operation.symbolic in _AFFINE and all(map(_is_index, operands)):
        exact = _symbolically(operation, [converted(operand, "int64") for operand in operands])
        if is_index(exact.expr) and fits(exact.expr, dtype):
            return exact
    if not operation.works_in:
        for operand, wanted in zip(operands, dtypes, strict=True):
            require_fit(operand, wanted)
    values = [converted(operand, wanted) for operand, wanted in zip(operands, dtypes, strict=True)]
    if dtype == "bool" and set(dtypes) == {"int64"} and not all(is_index(value.expr) for value in values):
        values = _narrowed(values)
    result = _symbolically(operation, values)
    if signature.result == "int16":  # an int32 holds it, so it is wrapped by hand
        result = (result + 2**15) % 2**16 - 2**15
    # NumPy's sum of two conditions is a condition, and `round` gives an integer.
    if result.dtype != dtype:
        result = derived(cast(result.expr, dtype), result, weak=False)
    if signature.result == "int64" and not is_index(result.expr):
        return derived(Cast(result.expr, "int64"), result)  # tells `wide_integers` that it wraps
    return result


def _symbolically(operation: Operation, values: list[Value]) -> Value:
    if operation.symbolic in (operator.floordiv, operator.mod) and values[1].expr == ZERO:
        values = [values[0], Value(Const(0, "int64"))]  # as an index it would be refused, though it may never run
    result: Value = operation.symbolic(*values)
    return result


def _is_index(number: Dynamic) -> bool:
    if any(DTYPES[leaf.kind] in FLOATS for leaf in leaves(number)):
        return False
    return is_index(converted(number, "int64").expr)


def _narrowed(values: list[Value]) -> list[Value]:
    """The operands of a comparison as int32, if they all fit."""
    if all(fits(value.expr, "int32") for value in values):
        return [derived(cast(value.expr, "int32"), value) for value in values]
    return values


def require_fit(number: Dynamic, dtype: str) -> None:
    """NumPy refuses a Python int that an integer type cannot hold."""
    if isinstance(number, Choice) or number.kind != "int" or number.value is not None:
        return
    if dtype not in FLOATS and not holds(dtype, number.constant):
        advice = "Write it as a float." if dtype == "int64" else "Choose a wider type with .astype first."
        raise WorkbenchError(f"{number.constant} does not fit in {dtype}. {advice}")


def truth(number: Dynamic) -> Value:
    if isinstance(number, Number) and number.value is None:
        return Value(Const(bool(number.constant), "bool"))
    tested = apply(TRUTH, number)
    return converted(tested, "bool")


def extreme(name: str, first: Dynamic, second: Dynamic) -> Dynamic:
    """Python's `max` or `min`: the first, unless the second is strictly beyond it. So only a first NaN is kept."""
    less = ufunc("less", operator.lt)
    beyond = apply(less, first, second) if name == "max" else apply(less, second, first)
    if isinstance(beyond, Number) and beyond.constant is not None:
        return second if beyond.constant else first
    result = choose(truth(beyond), second, first)

    # Kept as a max or a min of the IR, an update is one that rfactor knows.
    dtype = shared_dtype(result)
    if dtype is None or dtype == "bool":
        return result
    if dtype not in FLOATS and not all(holds(dtype, constant) for constant in constants_in(result)):
        return result
    left, right = converted(first, dtype), converted(second, dtype)
    if dtype in FLOATS and not _is_a_number(right.expr):
        if isinstance(left.expr, Const):
            return result
        # The IR's max keeps either NaN, so a second one is replaced by what never wins.
        right = _unless_nan(right, -math.inf if name == "max" else math.inf)
    return with_merged(result, binary(name, left, right))


def _unless_nan(value: Value, otherwise: float) -> Value:
    source = _source_of_nan(value.expr)
    tested = replace(value, expr=source, nodes=sum(1 for _ in walk(source)))
    return select(tested == tested, value, otherwise)


def _is_a_number(expr: Expr) -> bool:
    """Whether it is plainly never NaN."""
    match expr:
        case Const(value):
            return not math.isnan(value)
        case Select(Binary("==", left, right), then, otherwise):
            return left == right == _source_of_nan(then) and _is_a_number(otherwise)
    return False


def _source_of_nan(expr: Expr) -> Expr:
    """The least part that is NaN exactly when `expr` is. Testing that keeps nested maxima from tripling in size."""
    while isinstance(expr, Binary) and expr.operator in ("max", "min") and _is_a_number(expr.right):
        expr = expr.left
    return expr


def _invert(x: Value) -> Value:
    if x.dtype == "bool":
        return ~x
    all_ones = np.iinfo(x.dtype).max if x.dtype in UNSIGNED else -1
    return all_ones - x


# Where NumPy's meaning is not that of a tensor expression.
_SYMBOLIC: dict[str, Callable[..., Any]] = {**UFUNCS, "invert": _invert}
_LOGICAL = ("logical_and", "logical_or", "logical_xor", "logical_not")
TRUTH = Operation(bool, ufuncs.truth, "own")


def ufunc(name: str, python: Callable[..., Any]) -> Operation:
    """`python` is the ufunc itself, or the operator that stands for it."""
    return Operation(python, _SYMBOLIC[name], "own" if name in _LOGICAL else None)


def power(python: Callable[..., Any], base: Dynamic, exponent: Dynamic, works_in: str | None = None) -> Dynamic:
    """`python(base, exponent)`, where that is `**`, `math.pow` or `np.power`."""
    if not isinstance(exponent, Number) or exponent.value is not None:
        result = apply(Operation(python, operator.pow, works_in), base, exponent)
        if any(leaf.kind == "int" for leaf in leaves(result)) and span(converted(exponent, "int64").expr)[0] < 0:
            raise WorkbenchError(
                "A Python int to a negative power is a float, and this exponent may be negative. Make the base a "
                "float, as in `2.0 ** n`."
            )
        return result
    constant = exponent.constant
    plain = float(constant) if DTYPES[exponent.kind] in FLOATS else int(constant)
    operation = Operation(lambda x: python(x, constant), lambda x: x**plain, works_in)
    return apply(operation, base)


def conversion(kind: str) -> Operation:
    return Operation(lambda x: of_kind(kind, x), lambda x: x, kind)


def to_integer(python: Callable[..., Any], name: str) -> Operation:
    """`round`, `math.floor` and their kin, which give a Python int."""
    return Operation(python, UFUNCS[name], "own")


def index_of(number: Dynamic) -> object:
    """A constant as it is, and anything else as a value, which is an index if it is affine."""
    if isinstance(number, Number) and number.value is None:
        return number.constant
    is_integer = all(DTYPES[leaf.kind] not in (*FLOATS, "bool") for leaf in leaves(number))
    value = converted(number, "int64") if is_integer else as_expression(number)
    return replace(value, weak=True)
