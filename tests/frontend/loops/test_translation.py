"""Plain loops mean what Python does with them, and what is not supported is pointed at."""

import math
import re

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple, inputs_for, loops_around, refusal, witness
from support.random_loops import define, run_in_python
from workbench.ir.dtypes import TENSOR_DTYPES


def assert_means_what_python_does(function):
    program = wb.loops(function)
    arrays = inputs_for(program)
    expected = run_in_python(function, program, arrays)
    for outputs in (wb.evaluate(program, *arrays), wb.build(program, "cpu")(*arrays)):
        for got, want in zip(as_tuple(outputs), expected, strict=True):
            assert got.dtype == want.dtype
            np.testing.assert_allclose(got.astype(float), want.astype(float), rtol=1e-6)
    for array, untouched in zip(arrays, inputs_for(program), strict=True):
        np.testing.assert_array_equal(array, untouched)
    return program


def test_ranges_conditions_constants_and_functions():
    size, weights = 9, (0.25, 0.5)

    def everything(A: wb.float32[size, size], x: wb.float32[size], scale: wb.float32):
        """A docstring."""
        n, m = A.shape
        for i in reversed(range(1, len(x), 2)):
            last = min(i + 3, m)
            for j in range(max(i - 2, 0), last, 2):
                if i == j:
                    A[i][j] *= scale
                elif i == 1 or not 2 <= j < n - 2:
                    A[i, j] = weights[1] * math.sqrt(abs(x[-1])) + max(A[i - 1, j], j / 2) ** 2
                else:
                    A[i, j] -= 1 if j > 0 and A[i, j - 1] > 0 else np.exp(x[max(j - 3, 0)])
        for k in range(5, 5):
            x[k] = 0
        return A, x

    program = assert_means_what_python_does(everything)
    assert [site.block.name for site in program.sites] == ["A", "A_1", "A_2", "x"]


def test_variables_are_private_to_the_iterations_that_set_them_first():
    def rows(A: wb.float32[6, 5], B: wb.float32[6], C: wb.float32[6]):
        running = 0
        for i in range(6):
            acc = 0.0
            for k in range(5):
                acc += A[i, k]
            B[i] = acc
        for i in range(6):
            acc = B[i] * 2
            running += acc
            C[i] = running

    sch = wb.Schedule(assert_means_what_python_does(rows))
    assert {buffer.dtype for buffer in sch.program.buffers} == {"float32"}
    sch.parallel("i")
    assert witness(refusal(sch, "parallel", "i_1"))[2] == "running[()]"


@pytest.mark.parametrize("dtype", TENSOR_DTYPES)
def test_every_element_type(dtype):
    def prefix(A: getattr(wb, dtype)[12]):
        for i in range(1, 12):
            A[i] += A[i - 1]

    assert_means_what_python_does(prefix)


def test_postponed_annotations_see_the_callers_locals():
    source = """from __future__ import annotations
def f(n):
    @wb.loops
    def double(A: wb.int32[n + 1]):
        for i in range(3):
            A[i] *= 2
    return double
"""
    assert define(source)(2).inputs[0].shape == (3,)


def test_loops_and_counterexamples_have_the_users_values():
    @wb.loops
    def stencil(A: wb.float32[64, 64]):
        for i in range(1, 63):
            for j in range(62, 3, -2):
                A[i, j] = A[i - 1, j - 2]

    sch = wb.Schedule(stencil)
    assert loops_around(sch, "A") == [("i", 62), ("j", 30)]
    assert "for j in range(62, 2, -2):\n            A[i, j] = A[i - 1, j - 2]" in str(sch)
    assert witness(refusal(sch, "reorder", "j", "i")) == ("A(i=1, j=60)", "A(i=2, j=62)", "A[1, 60]")


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("while i < 3: pass", "does not support this statement"),
        ("break", "does not support this statement"),
        ("print(i)", "does not support this statement"),
        ("A[i] = sorted(i)", "sorted cannot be called"),
        ("A[i * i] = 0", "a scatter"),
        ("A[I[i]] = 0", "a scatter"),
        ("A[i + 1] = 0", r"A\(i=7\) writes A\[8\]"),
        ("A[i] = A[i - 1]", r"A\(i=0\) reads A\[-1\]"),
        ("A[min(i, 3)] = 0", "no min or max"),
        ("A[i:] = 0", "Slices"),
        ("A[i, i] = 0", "takes 1 indices"),
        ("A = 0", "Assign to one element"),
        ("A += 1", "Give it an index"),
        ("A[i], I[i] = 1, 2, 3", "3 values to 2 targets"),
        ("A[i], I[i] = A[0]", "can be unpacked"),
        ("if A[i] > 0: A[i + 1] = 0", r"writes A\[8\]"),
        ("z = [A[i], 0]; z[0] = 1", "Only an argument or a local array can be written"),
        ("z = np.zeros(i + 1)", "must be constant"),
        ("z = np.zeros(4, order='F')", "do not fit np.zeros"),
        ("z = np.zeros(4, complex)", "not an element type"),
        ("y = z = np.zeros(4)", "two names"),
        ("A[i] = np.zeros(4)[0]", "a name of its own"),
        ("z = np.empty(4); A[i] = z[0]", "nothing sets its elements"),
        ("z = np.zeros(4); A[i] = z[i]", "can leave z"),
        ("z = np.zeros(4); y = z; z = np.ones(4)", "cannot have a second name"),
        ("z = np.zeros(4); z = np.zeros(5)", "cannot come to stand for another array"),
        ("for j in range(I[i]): A[j] = 0", "bounds must be affine"),
        ("for j in range(0, 8, i): A[j] = 0", "step of a range"),
        ("for j in range(0, 8, 2**70): A[j] = 0", "size of a range's step"),
        ("for j in [1, 2]: A[j] = 0", "must run over range"),
        ("for i in range(2): A[i] = 0", "already in use"),
        ("i = 2", "counts a loop"),
        ("total += A[i]", "may have no value yet"),
        ("A[i] = missing", "missing is not defined"),
        ("A[i] = 1 // 0", "cannot be worked out"),
        ("A[i] = 9 ** 9 ** 9", "exponent"),
        ("A[i] = 2 ** (i - 1)", "exponent may be negative"),
        ("A[i] = sum(A[j] for j in range(i))", "Comprehensions"),
        ("A[i] = (1, 2)[i]", "Only an argument or a local array can be indexed"),
        ("A[i] = 'text'", "str cannot be part"),
    ],
)
def test_anything_else_is_an_error_that_shows_the_line(line, reason):
    function = define(f"def f(A: wb.float32[8], I: wb.int32[8]):\n    for i in range(8):\n        {line}\n", np=np)
    with pytest.raises(wb.WorkbenchError, match=f"(?s){reason}.*line 3, in f\n    {re.escape(line)}\n +\\^+$"):
        wb.loops(function)


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (define("def f(A):\n    A[0] = 1\n"), "A needs a type"),
        (define("def f(A: wb.int8[2], n=1):\n    A[0] = 1\n"), "no default"),
        (define("def f(A: wb.int8[2]):\n    pass\n"), "must write to one of its arguments"),
        (define("def f(A: wb.int8[2]):\n    A[0] = 1\n    return 3\n"), r"written \(A\) are returned"),
        (lambda: None, "written with def"),
    ],
)
def test_functions_that_are_no_program(function, reason):
    with pytest.raises(wb.WorkbenchError, match=reason):
        wb.loops(function)
