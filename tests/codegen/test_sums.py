"""A sum is right in whatever order it reads its terms."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right
from support.random_loops import define, run_in_python


@pytest.mark.parametrize(
    "body",
    [
        "for j in reversed(range(8)): S[0] += A[i, j]",
        "for j in range(8): S[0] += A[i, (j + 3) % 8]",
        "for j in range(8): S[0] += A[i, j // 4 + j % 4 * 2]",
        "S[0] = S[0] + A[i, 1] + A[i, 0] + A[i, 3] + A[i, 2] + A[i, 5] + A[i, 4] + A[i, 7] + A[i, 6]",
        "for j in range(8):\n            term = A[i, 7 - j]\n            S[0] += term",
        "for j in range(2):\n            for k in range(4): S[0] += A[i, 2 * k + j]",
        "t = S[0] + A[i, 1]; u = t + A[i, 0]; v = u + A[i, 3]; S[0] = v + A[i, 2]",
        "for j in range(8):\n            t = S[0] + A[i, 7 - j]\n            S[0] = t",
    ],
)
def test_terms_read_out_of_order_each_count_once(body):
    function = define(f"def f(A: wb.float32[104, 8], S: wb.float32[1]):\n    for i in range(104):\n        {body}\n")
    program, arrays = wb.loops(function), [np.arange(832, dtype="float32").reshape(104, 8), np.zeros(1, "float32")]
    assert wb.build(program, "cpu")(*arrays) == run_in_python(function, program, arrays)[0]


@pytest.mark.parametrize("order", ["ijk", "ikj"])
def test_a_sum_of_one_term_an_iteration_is_left_to_the_vectorizer(order):
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    sch.reorder(*order)
    assert "GCC_NOVECTOR" not in wb.build(sch, "cpu").source


def test_short_and_unrolled_sums_leave_the_loop_around_them_to_the_vectorizer():
    sch = wb.Schedule(wb.ops.matmul(4, 64, 48))
    sch.reorder("j", "k", "i")
    sch.unroll("k")
    sch.unroll("i")
    for each in (sch, wb.Schedule(wb.ops.depthwise_conv2d(1, 8, 8, 32, padding=0))):
        assert "GCC_NOVECTOR" not in assert_kernel_is_right(each, "cpu").source
