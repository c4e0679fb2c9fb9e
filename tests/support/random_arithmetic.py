"""Random functions that mix every element type with Python's own numbers, and what Python computes for them."""

import math
import re
import warnings

import numpy as np

import workbench as wb
from support.random_loops import define
from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES, numpy_dtype

SIZE = 12
CONSTANTS = ["0", "1", "2", "3", "-7", "100", "0.0", "0.1", "-2.5", "300.0", "1e30", "True"]
CONSTANTS += ["np.float32(0.7)", "np.float64(0.1)", "np.float16(3)", "np.int8(100)", "np.int64(5)", "np.int32(2)"]
UNARY = ["-{}", "abs({})", "float({})", "float({})", "int({})", "round({})", "bool({})", "(not {})", "{} ** 2"]
UNARY += ["math.floor({})", "math.ceil({})", "math.fabs({})", "math.sqrt(abs({}))", "np.sqrt(abs({}))", "np.abs({})"]
UNARY += ["np.float32({})", "np.float16({})", "np.floor({})", "np.rint({})", "np.sign({})", "np.square({})"]
BINARY = [f"{{}} {operator} {{}}" for operator in ("+", "+", "-", "-", "*", "*", "/", "//", "%", "<", ">=", "==")]
BINARY += ["max({}, {})", "min({}, {})"] * 2 + ["np.maximum({}, {})", "np.fmin({}, {})", "np.add({}, {})"]
BITS = ["int({}) & int({})", "int({}) ^ int({})", "int({}) | 5", "~int({})", "int({}) >> 3", "int({}) << 7"]
BITS += [f"{{}} {operator} {{}}" for operator in ("&", "|", "^", "<<", ">>")]
TERNARY = ["{} if {} > 1 else {}", "{} if i % 3 == 0 or {} < 0 else {}", "np.where({} > 0, {}, {})", "0 < {} < {} + {}"]
# These may differ from NumPy's in the last bit, which a later step could magnify. So they only come last.
INEXACT = ["math.exp({} % 90)", "math.log(abs({}) + 1)", "math.tanh({})", "math.pow({}, 3)"]
INEXACT += ["math.erf({})", "math.sin({})", "math.cos({})", "abs({}) ** 1.7", "1.5 ** ({} % 90)"]
PICK = "def pick(x, y):\n    for k in range(2):\n        if y > k:\n            return x\n    return y\n"


def expression(rng, names, depth):
    if depth == 0 or rng.random() < 0.1:
        return rng.choice([rng.choice(CONSTANTS), *rng.choices(names, k=3)])
    form = rng.choice(rng.choice([UNARY, BINARY, BINARY + BITS, BINARY + TERNARY * 3]))
    return f"({form.format(*(f'({expression(rng, names, depth - 1)})' for _ in range(form.count('{}'))))})"


def random_source(rng):
    dtypes = rng.choices(TENSOR_DTYPES, k=3)
    arguments = [f"{name}: wb.{dtype}[{SIZE}]" for name, dtype in zip("ABC", dtypes, strict=True)]
    elements = ["A[i]", "B[i]", "C[i]", "i"]
    inner = ["A[k]", "B[k]", "k", "t", "t"]
    body = [f"t = {expression(rng, elements, rng.choice([0, 0, 1]))}"]
    if rng.random() < 0.5:
        body += [f"for k in range({rng.choice(['3', 'i % 3'])}):"]
        update = rng.choice(["t += {}", "t = max(t, {})", "t = t * 2 - {}", "t = {}"])
        body += ["    " + update.format(expression(rng, inner, rng.choice([0, 1])))]
    if rng.random() < 0.3:
        body += ["if i % 2:", f"    t = {expression(rng, [*elements, 't'], 1)}"]
    if rng.random() < 0.3:
        test, first, second = (expression(rng, [*elements, "t"], 1) for _ in range(3))
        body += ["u = 1", f"if {test} > 1:", f"    t, u = {first}, t", "elif t < 0:", f"    u = pick(t, {second})"]
        elements.append("u")
    body += [f"out[{row}, i] = {expression(rng, [*elements, 't', 't'], depth)}" for row, depth in enumerate((1, 2, 2))]
    body += [f"out[3, i] = {rng.choice(INEXACT).format(f'float({expression(rng, elements, 1)})')}"]
    head = PICK + f"def f({', '.join(arguments)}, out: wb.float64[4, {SIZE}]):\n    for i in range({SIZE}):\n"
    return head + "".join(f"        {line}\n" for line in body), dtypes


def random_values(rng, dtype):
    floats = [0.0, 1, -1, 0.1, 0.7, -2.5, 2.5, 3.5, 3, 100, 300, -250.5, 1e-3, *[np.nan] * (rng.random() < 0.2)]
    integers = {"int8": [-128, -3, 127], "uint8": [200, 255], "int32": [-3, 50_000, -(2**31), 2**24 + 1]}
    integers |= {"int16": [-(2**15), -3, 30_000], "uint32": [50_000, 2**32 - 1], "int64": [-3, 2**40 + 1, -(2**62)]}
    choices = floats if dtype in FLOATS else [1, 2, 7, 100, *integers[dtype]]
    return np.array(rng.choices(choices, k=SIZE)).astype(numpy_dtype(dtype))


def random_case(rng):
    """The source, the function, its arguments and Python's result. Functions that Python refuses are drawn again."""
    while True:
        source, dtypes = random_source(rng)
        function = define(source, np=np, math=_BoundedMath(), int=_bounded(int), round=_bounded(round))
        arrays = [*(random_values(rng, dtype) for dtype in dtypes), np.zeros((4, SIZE))]
        expected = np.zeros((4, SIZE))
        try:
            with warnings.catch_warnings(action="ignore"):
                function(*arrays[:3], expected)
        except (ArithmeticError, ValueError, TypeError):
            continue
        function = define(source, np=np, math=math)
        if not _is_rightly_refused(source, function):
            return source, function, arrays, expected


def _is_rightly_refused(source, function):
    """No type holds both floats and int64s, and a variable that may be a float has no bits."""
    if "wb.int64" not in source and not re.search("[&|^]|<<|>>", source):
        return False
    try:
        wb.loops(function)
    except wb.WorkbenchError as error:
        causes = ("holds both floats and integers", "not supported for the input types", "unsupported operand type")
        return any(cause in str(error) for cause in causes)
    return False


def _bounded(to_integer):
    """A kernel's integers have 64 bits, where Python's have no limit."""

    def bounded(x):
        if abs(result := to_integer(x)) > 2**31:
            raise OverflowError
        return result

    return bounded


class _BoundedMath:
    def __getattr__(self, name):
        return _bounded(getattr(math, name)) if name in ("floor", "ceil") else getattr(math, name)


def assert_computes_what_python_does(rng, target=None):
    source, function, arrays, expected = random_case(rng)
    try:
        program = wb.loops(function)
        got = wb.build(wb.autoschedule(program, target), target)(*arrays) if target else wb.evaluate(program, *arrays)
        np.testing.assert_array_equal(got[:3], expected[:3])
        np.testing.assert_allclose(got[3], expected[3], rtol=1e-14)
    except Exception as error:
        error.add_note(f"{source}{arrays[:3]}")
        raise
