"""`distribute_sum`, against the unscheduled program."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, refusal

A, B, S = wb.placeholder((5, 7), name="A"), wb.placeholder((7, 6), name="B"), wb.placeholder((5,), name="S")
K = wb.reduce_axis(7, name="k")


def summing(term, reducer=wb.sum):
    return wb.Schedule(wb.program([A, B, S], [wb.compute((5, 6), lambda i, j: reducer(term(i, j), K), name="C")]))


@pytest.mark.parametrize(
    ("term", "shapes"),
    [
        (lambda i, j: S[i] * A[i, K] * B[K, j], [(5, 6)]),
        (lambda i, j: A[i, K] * B[K, j] * 2 - S[0] * B[K, j] + A[i, K], [(5, 6), (6,), (5,)]),
        (lambda i, j: A[i, K] - (B[K, j] - A[0, K]), [(5,), (6,)]),
        (lambda i, j: S[i] * A[0, K], [()]),
    ],
)
def test_each_term_is_summed_over_only_its_own_axes(term, shapes):
    sch = summing(term)
    first = sch.distribute_sum("C")

    *sums, total = (site.block for site in sch.program.sites)
    assert first.name == sums[0].name
    assert [block.buffer.shape for block in sums] == shapes
    assert not total.reducer
    assert_kernel_is_right(sch, "cpu")


@pytest.mark.parametrize(
    "sch",
    [
        summing(lambda i, j: A[i, K] * B[K, j]),
        summing(lambda i, j: A[i, K] + S[i]),
        summing(lambda i, j: S[i] * A[i, K], wb.max),
    ],
    ids=["nothing to take out", "a term that stays the same", "a maximum"],
)
def test_what_it_cannot_change_is_refused(sch):
    assert "cannot be distributed" in str(refusal(sch, "distribute_sum", "C"))


def divided_product(dtype):
    a, b, k = wb.placeholder((16, 64), dtype, name="A"), wb.placeholder((64, 16), dtype, name="B"), wb.reduce_axis(64)
    return wb.program([a, b], [wb.compute((16, 16), lambda i, j: wb.sum(a[i, k] * b[k, j] * 0.5 / 64, k), name="C")])


def test_a_divisor_is_taken_out_too():
    sch = wb.Schedule(divided_product("float32"))
    sch.distribute_sum("C")
    ones = np.ones((16, 64), "float32")

    assert "C[i, j] = 0.5 * C_sum[i, j] / 64.0" in str(sch.program)
    np.testing.assert_array_equal(wb.build(sch, "cpu")(ones, ones.T.copy()), 0.5)


def test_autoschedule_leaves_a_float16_sum_the_scale_that_holds_it_in_range():
    program, large = divided_product("float16"), np.full((16, 64), 64, "float16")

    np.testing.assert_array_equal(wb.build(wb.autoschedule(program, "cpu"), "cpu")(large, large.T.copy()), 2048)
