"""Every operator, builtin, `math` function and ufunc of a value works, or says what to write; and the advice works."""

import math
import operator
import re
import warnings

import numpy as np
import pytest

import workbench as wb
from support.random_loops import define
from workbench.frontend.expressions.advice import FORMULAS
from workbench.frontend.expressions.ufuncs import UFUNCS
from workbench.ir.dtypes import OTHER_DTYPES

NAMES = {"np": np, "math": math, "wb": wb}
INPUTS = {"float32": [0.5, 1.5, 2.5, 0.25, -0.5, -1.5, -2.75, 7], "int32": [1, 2, 3, 5, -1, -2, -7, 9]}
SYMBOLS = ["+", "-", "*", "/", "//", "%", "**", "@", "<<", ">>", "&", "|", "^", "<", "==", "in", "and"]
BUILTINS = "abs all any bin bool chr complex divmod float hex int len list max min pow range reversed round sorted sum"


def calls(name):
    return [f"{name}({arguments})" for arguments in ("x", "x, 2", "2, x", "x, x")]


EXPRESSIONS = {
    "operators": [
        *(
            f"{a} {symbol} {b}"
            for symbol in SYMBOLS
            for a, b in (("x", 2), (10, "x"), ("x", "x"), ("np.float32(2)", "x"))
        ),
        *(
            "-x",
            "+x",
            "~x",
            "not x",
            "x[0]",
            "x ** 0",
            "x ** -1",
            "x ** 2.0",
            "x ** 0.5",
            "x ** 1.5",
            "(x > 0) ^ (x > 1)",
        ),
    ],
    "builtins": [*(call for name in BUILTINS.split() for call in calls(name)), "pow(x, 2, 3)", "divmod(x, 2)[1]"],
    "math": [
        call for name in dir(math) if callable(getattr(math, name)) and name[0] != "_" for call in calls(f"math.{name}")
    ],
    "numpy": [
        *(call for name, f in vars(np).items() if isinstance(f, np.ufunc) for call in calls(f"np.{name}")),
        *("np.where(x > 1, x, 0)", "np.clip(x, -1, 2)", "np.round(x)", "np.round(x, 1)", "np.sum(x)", "np.float32(x)"),
        *("np.add.reduce(x)", "np.exp(x, dtype='float64')", "np.array([1, 2])[0] * x", "np.dot(x, 2)"),
    ],
}


def in_compute(text, dtype):
    A = wb.placeholder((8,), dtype, name="A")
    return wb.program([A], [wb.compute((8,), lambda i: eval(text, {**NAMES, "x": A[i], "y": A[7 - i]}))]), ()


def in_loops(text, dtype):
    head = f"def f(A: wb.{dtype}[8], out: wb.float64[8]):\n    for i in range(8):\n"
    return wb.loops(define(f"{head}        x = A[i]; y = A[7 - i]; out[i] = {text}\n", **NAMES)), (np.zeros(8),)


def in_python(text, values):
    """None where Python has no number to give."""
    results = []
    for x, y in zip(values, values[::-1], strict=True):
        try:
            with warnings.catch_warnings(action="ignore"):
                results.append(float(eval(text, {**NAMES, "x": x, "y": y})))
        except (ArithmeticError, TypeError, ValueError, IndexError):
            results.append(None)
    return results


def assert_gives(expected, program, *arrays):
    pairs = [(got, want) for got, want in zip(wb.evaluate(program, *arrays), expected, strict=True) if want is not None]
    np.testing.assert_allclose([got for got, _ in pairs], [want for _, want in pairs], rtol=2e-6, err_msg=str(program))


@pytest.mark.parametrize("translate", [in_compute, in_loops])
@pytest.mark.parametrize("group", EXPRESSIONS)
def test_it_works_or_is_explained(group, translate):
    for dtype, text in ((dtype, text) for dtype in INPUTS for text in EXPRESSIONS[group]):
        values = np.array(INPUTS[dtype], dtype)
        expected = in_python(text, values)
        if not any(want is not None for want in expected):
            continue  # Python itself refuses it
        try:
            program, outputs = translate(text, dtype)
        except wb.WorkbenchError:
            continue
        except Exception as error:
            raise AssertionError(f"{text} of a {dtype}") from error
        assert_gives(expected, program, values, *outputs)


@pytest.mark.parametrize("translate", [in_compute, in_loops])
def test_the_listed_functions_work(translate):
    texts = ["round(x)", "math.floor(x)", "math.ceil(x)", "math.trunc(x)", "np.where(x > 1, x, y)", "np.clip(x, 0, 1)"]
    for name in UFUNCS.keys() - {"power", "divmod", "invert", "left_shift", "right_shift"}:
        arguments = "x > 0, y > 1" if name.startswith("bitwise") else "x, y" if getattr(np, name).nin == 2 else "x"
        texts.append(f"np.{name}({arguments})")
    values = np.float32(INPUTS["float32"])
    for text in texts:
        program, outputs = translate(text, "float32")
        assert_gives(in_python(text, values), program, values, *outputs)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_a_kernel_rounds_as_numpy_does(dtype):
    below_half = np.nextafter(np.array(0.5, dtype), 0)
    sizes = np.array(
        [0, 1e-7, below_half, 0.5, 1.5, 2.5, 3.49, 1023.5, 2047, np.finfo(dtype).max, np.inf, np.nan], dtype
    )
    values, functions = np.concatenate([sizes, -sizes]), (np.rint, np.floor, np.ceil, np.trunc)
    A = wb.placeholder(values.shape, dtype)
    program = wb.program([A], [wb.compute(values.shape, lambda i, f=f: f(A[i])) for f in functions])
    np.testing.assert_array_equal(wb.build(program, "cpu")(values), [f(values) for f in functions])


def refused_calls():
    for name in FORMULAS:
        function = getattr(np, name)
        yield f"np.{name}({'x, y' if function.nin == 2 else 'x'})"
    yield "round(x, 2)"


@pytest.mark.parametrize("translate", [in_compute, in_loops])
def test_the_formula_in_a_refusal_gives_what_was_asked_for(translate):
    values = np.array([0.3, 0.6, 0.9, 1.2, 1.7, 2.5, 3.141, 0.05])
    for text in refused_calls():
        with pytest.raises(wb.WorkbenchError) as refused:
            translate(text, "float64")
        formula = re.search(r"(?:[Ww]rite|as) `(.+?)`", str(refused.value))[1]
        program, outputs = translate(formula, "float64")
        assert_gives(in_python(text, values), program, values, *outputs)


@pytest.mark.parametrize(
    "function", [np.exp, math.exp, math.floor, round, abs, lambda x: 2**x, operator.invert, np.sum]
)
def test_a_whole_tensor_or_a_reduction_is_no_number(function):
    A, k = wb.placeholder((8,), name="A"), wb.reduce_axis(8)
    for thing, advice in ((A, "whole tensor"), (wb.sum(A[k], k), "second stage")):
        with pytest.raises(wb.WorkbenchError, match=advice):
            function(thing)


@pytest.mark.parametrize("name", [name for name in OTHER_DTYPES if name in np.sctypeDict and "complex" not in name])
def test_another_type_is_offered_one_that_holds_its_values(name):
    with pytest.raises(wb.WorkbenchError) as refused:
        wb.placeholder((8,), name)
    offered = [wb.placeholder((8,), offer).dtype for offer in re.findall(r"'(\w+)'", str(refused.value))[1:]]
    widest = max(offered, key=lambda offer: np.dtype(offer).itemsize)
    assert np.can_cast(name, widest) or (widest == "float64" and np.dtype(name).itemsize > 8)


@pytest.mark.parametrize(("name", "advice"), [("uint16", "'int32'"), ("ceil", "np.ceil"), ("atan", "beforehand")])
def test_a_name_that_the_package_lacks_gets_advice_and_no_guess(name, advice):
    with pytest.raises(AttributeError, match=advice) as missing:
        getattr(wb, name)
    assert missing.value.name is None


@pytest.mark.parametrize(
    ("element", "advice"),
    [
        (lambda x, i: np.arange(8.0)[i], "wb.constant"),
        (lambda x, i: np.eye(8)[i, 0], "wb.constant"),
        (lambda x, i: list(range(8))[i], "wb.constant"),
        (lambda x, i: np.take(np.arange(8.0), i), "wb.constant"),
        (lambda x, i: np.mean([x[i], x[0]]), r"sum\(values\) / len\(values\)"),
        (lambda x, i: np.max([x[i], x[0]]), "wb.max"),
        (lambda x, i: np.dot([1, 2], [x[i], x[0]]), "wb.sum"),
        (lambda x, i: np.asarray(x)[i], "whole tensor"),
        (lambda x, i: x[i][0], "all its indices at once"),
        (lambda x, i: len(wb.placeholder(())), "has no length"),
    ],
)
def test_arrays_and_lists_around_a_value_get_advice(element, advice):
    x = wb.placeholder((8,), name="x")
    with pytest.raises(wb.WorkbenchError, match=advice):
        wb.compute((8,), lambda i: element(x, i))


def test_the_length_of_a_tensor_is_its_first_dimension():
    x, given = wb.placeholder((4, 2), name="x"), np.arange(8, dtype="float32").reshape(4, 2)
    y = wb.compute((len(x),), lambda i: sum([x[i, 0], x[i, 1]]) / len(x))
    np.testing.assert_array_equal(wb.evaluate(wb.program([x], [y]), given), given.sum(axis=1) / 4)
