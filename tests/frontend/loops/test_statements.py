"""Local arrays, ifs on data, assignments to several targets, and calls of the user's own functions."""

import math

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple, inputs_for, refusal
from support.random_loops import define, random_source, run_in_python
from workbench.schedule.formats.program_python import program_python

N = 8
f32, i32 = wb.float32, wb.int32


def assert_equals_python(function, arrays=None):
    """As written and as `autoschedule` has it, and exactly."""
    program = wb.loops(function)
    arrays = arrays or inputs_for(program)
    expected = run_in_python(function, program, arrays)
    for outputs in (wb.evaluate(program, *arrays), wb.build(wb.autoschedule(program, "cpu"), "cpu")(*arrays)):
        for got, want in zip(as_tuple(outputs), expected, strict=True):
            np.testing.assert_allclose(got, want, rtol=2e-6, atol=1e-6, strict=True)
    return program


def block_names(program):
    return [site.block.name for site in program.sites]


def test_local_arrays_have_numpys_values_and_types():
    def f(A: f32[N, N], out: wb.float64[N]):
        wide, bytes_ = np.zeros(N), np.full((2, N), 100, dtype=np.int8)
        seen, sevens = np.zeros(N, bool), np.full(A.shape[0], 7)
        ones, kept = np.ones_like(A), A.copy()
        halves = np.full_like(A[0], 0.5, dtype="float16")
        for i in range(len(wide)):
            wide[i] += A[i, 0] / 3
            seen[i] = A[i, 1] > 0
            A[i, 0] = ones[i, i] + halves[i] / 3
        for i in range(wide.size):
            out[i] = wide[i] + bytes_[-1, i] // 3 + sevens[i] // 2 + kept[i][0] + (seen[i] + seen[0])

    dtypes = {buffer.name: buffer.dtype for buffer in assert_equals_python(f).buffers}
    assert (dtypes["wide"], dtypes["bytes_"], dtypes["sevens"], dtypes["ones"]) == (
        "float64",
        "int8",
        "int64",
        "float32",
    )


def test_an_array_made_in_a_loop_is_that_iterations_own():
    def f(A: f32[N, N]):
        for i in range(N):
            row, flipped = A[i], np.empty(N, A.dtype)
            for j in range(N):
                flipped[N - 1 - j] = row[j]
            for j in range(N):
                row[j] += flipped[j]

    sch = wb.Schedule(assert_equals_python(f))
    sch.bind("i", "threadIdx.x")
    assert wb.build(sch, "cuda").check().ok


def test_an_array_that_is_made_again_carries_values_between_iterations():
    def distance(a: i32[5], b: i32[6], out: i32[1]):
        above = np.zeros(7, int)
        for i in range(5):
            row = np.full(7, i + 1)
            for j in range(6):
                row[j + 1] = min(above[j] + (a[i] != b[j]), above[j + 1] + 1, row[j] + 1)
            above = row.copy()
        out[0] = above[-1]

    assert_equals_python(distance)


def test_local_arrays_can_be_returned():
    def f(A: f32[N, N]):
        sums, last = np.zeros(N, np.float32), np.empty(N, np.float32)
        for i in range(N):
            for j in range(N):
                last[j] = A[i, j]
            for j in range(N):
                sums[i] += last[j]
        return last, sums

    program = wb.loops(f)
    arrays = inputs_for(program)
    for outputs in (wb.evaluate(program, *arrays), wb.build(wb.autoschedule(program, "cpu"), "cpu")(*arrays)):
        np.testing.assert_allclose(outputs, f(*arrays), rtol=1e-5, atol=1e-6)


def test_a_test_on_data_is_made_once_and_guards_the_reads():
    def f(A: f32[N], ids: i32[N], table: f32[3], out: f32[N]):
        for i in range(N):
            if A[i] > 0:
                A[i] = -A[i]
                out[i] = A[i]
            elif i > 0 and A[i - 1] < -1:
                out[i - 1] = 5
            elif 0 <= ids[i] < 3:
                for k in range(2):
                    out[i] += table[ids[i]] * k
            else:
                ids[i] = 0

    A, ids = np.float32([0, 2, -1, -1, 0, 0.5, -3, np.nan]), np.int32([1, 9, 9, 2, -5, 9, 10**9, 0])
    assert_equals_python(f, [A, ids, np.float32([1, 2, 3]), np.zeros(N, "float32")])


def test_an_if_that_sets_one_element_is_one_block_and_an_update_stays_one():
    def f(A: f32[64], B: f32[64], I: i32[64], total: f32[1], top: i32[1]):  # noqa: E741
        for i in range(64):
            if A[i] < 0:
                B[i] = 0
            elif A[i] < 1:
                B[i] = A[i]
            else:
                B[i] = 1
        for j in range(64):
            if A[j] > 0:
                total[0] += A[j]
        for k in range(64):
            if I[k] > top[0]:
                top[0] = I[k]

    sch = wb.Schedule(assert_equals_python(f))
    assert block_names(sch.program) == ["B", "total", "top"]
    for loop in "jk":
        sch.rfactor(sch.split(loop, [None, 8])[1])
    assert wb.build(sch, "cpu").check().ok


def test_a_variable_may_change_its_type_under_a_test():
    def f(A: f32[N], out: wb.float64[3]):
        best, where, third = -math.inf, -1, 1
        for i in range(N):
            if A[i] > best:
                best, where = A[i], i
                third = A[i]
        out[0], out[1], out[2] = best, where, third / 3

    assert_equals_python(f)
    assert_equals_python(f, [np.full(N, np.nan, "float32"), np.zeros(3)])


def test_chained_and_tuple_assignments_take_their_values_first():
    def f(A: f32[N, 2], fib: i32[N]):
        a = b = 1
        for i in range(N):
            fib[i], (a, b) = a, (b, a + b)
            A[i, 0], A[N - 1 - i, 1] = A[N - 1 - i, 1], A[i, 0]
            A[i, 0] = A[i, 1] = A[i, 0] + A[i, 1]
            x, y = A[i]
            A[i, 0] = x = x * y

    assert_equals_python(f)


def test_values_that_no_earlier_target_changes_need_no_copy():
    def f(X: f32[N]):
        before = last = 0.0
        for i in range(N):
            before, last = last, X[i]
            X[i] = before + last

    assert block_names(assert_equals_python(f)) == ["before", "last", "before_1", "last_1", "X"]


def test_real_powers():
    def f(A: f32[N], B: wb.float64[N]):
        for i in range(N):
            B[i] = abs(A[i]) ** 1.5 + pow(2.0, -A[i]) + math.pow(i + 1, -0.75) + 10000 ** (-2 * i / N)

    assert_equals_python(f)


def activation(x, kind="relu", *, cap=None):
    """Settings choose among its branches."""
    if kind == "relu":
        y = max(x, 0.0)
    elif kind == "leaky":
        if x > 0:
            return x
        y = x / 8
    else:
        raise ValueError(kind)
    return y if cap is None else min(y, cap)


def scaled_by(factor):
    return lambda x, shift=1: factor * x + shift


def flat(i, j, width=2):
    return i * width + j


def test_functions_that_only_compute_become_part_of_the_expression():
    double, triple = scaled_by(2), scaled_by(3)

    def twice(function, x):
        return function(function(x))

    def f(A: f32[N], B: f32[N]):
        for i in range(N // 2):
            for j in range(2):
                B[flat(i, j)] = activation(A[i], cap=0.5) + activation(kind="leaky", x=A[j]) + twice(double, A[i])
                A[flat(j, i, width=4)] = triple(A[i], shift=j)

    assert block_names(assert_equals_python(f)) == ["B", "A"]


def dot(x, y, count=None):
    if count is None:
        count = len(x)
    total = 0.0
    for i in range(count):
        total += x[i] * y[i]
    return total


def find(row, wanted):
    for i in range(len(row)):
        if row[i] == wanted:
            return i, True
    return -1, False


def take_from(row, i):
    taken, row[i] = row[i], 0
    return taken


def squares(row):
    result = np.empty_like(row)
    for i in range(len(row)):
        result[i] = row[i] ** 2
    return result


def test_functions_with_loops_early_returns_and_effects():
    def f(A: f32[N, N], I: i32[N, N], out: f32[N]):  # noqa: E741
        for i in range(N):
            place, is_found = find(I[i], I[0, i])
            squared = squares(A[i])
            out[i] = dot(A[i], A[0]) + dot(squared, np.ones(3), 3) if is_found else place
            if i > 0 and I[i, 0] > 0 and take_from(out, i - 1) > 0:
                take_from(I[i], 1)

    assert_equals_python(f)


def test_inner_functions_see_the_present_values_of_variables():
    def f(A: f32[N], B: f32[N]):
        scale = 1.0

        def put(i, x=A[0]):
            B[i] = x * scale

        for i in range(N):
            scale, A[0] = A[i], 2
            near = lambda step: A[(i + step) % N]  # noqa: B023, E731
            put(i)
            A[i] = near(1) - near(-1)

    assert_equals_python(f)


def test_a_called_functions_variables_are_private_to_the_call():
    @wb.loops
    def f(A: f32[N, N], x: f32[N], y: f32[N]):
        for row in range(N):
            y[row] = dot(A[row], x)

    sch = wb.Schedule(f)
    sch.parallel("row")
    assert "total" in str(refusal(sch, "parallel", "i"))
    assert "def dot(x, y, count=None):" in program_python(f)


HELPERS = """
def even(n): return True if n == 0 else odd(n - 1)
def odd(n): return False if n == 0 else even(n - 1)
def ahead(A, i):
    A[i + 1] = 0
def maybe(x):
    if x > 0:
        return x
def clear(A):
    A[0] = 0
    return 1
def spin(x):
    while x > 1:
        x /= 2
    return x
"""


@pytest.mark.parametrize(
    ("line", "reason", "place"),
    [
        ("A[i] = even(i)", r"even is recursive \(even -> odd -> even\)", "line 3, in odd"),
        ("ahead(A, i)", r"writes A\[8\]", "line 5, in ahead"),
        ("A[i] = maybe(A[i])", "maybe may reach its end without a return", ""),
        ("A[i] = A[0] + clear(A)", "writes A, which the statement has read before", ""),
        ("A[i] = spin(A[i])", "does not support this statement", "line 13, in spin"),
        ("A[i] = spin(y=1)", "do not fit spin", ""),
        ("A[i] = spin", "function", ""),
    ],
)
def test_errors_show_the_line_in_the_callee_and_then_the_call(line, reason, place):
    function = define(f"{HELPERS}def f(A: wb.float32[8]):\n    for i in range(8):\n        {line}\n")
    with pytest.raises(wb.WorkbenchError, match=f"(?s){reason}.*{place}.*line 18, in f\n"):
        wb.loops(function)


def test_calls_that_multiply_are_refused_quickly():
    source = "def g0(x): return x\n" + "".join(f"def g{n + 1}(x): return g{n}(g{n}(x))\n" for n in range(30))
    with pytest.raises(wb.WorkbenchError, match="10,000 calls"):
        wb.loops(define(f"{source}def f(A: wb.float32[1]):\n    A[0] = g30(A[0])\n"))


def test_random_functions(cases):
    for _, rng in cases.each(range(40)):
        source = random_source(rng, rich=True)
        function = define(source)
        program, numbers = wb.loops(function), np.random.default_rng(0)
        arrays = [numbers.integers(0, 11, buffer.shape).astype("float32") for buffer in program.inputs]
        for got, want in zip(
            as_tuple(wb.evaluate(program, *arrays)), run_in_python(function, program, arrays), strict=True
        ):
            np.testing.assert_array_equal(got, want, err_msg=source)
