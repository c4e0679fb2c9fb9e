"""A trace serves a smaller program, in which a move leaves out a loop of one iteration."""

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, assert_kernel_is_right, loops_around


def matrix_vector(n):
    def program(x: wb.float64[n], A: wb.float64[n, n], y: wb.float64[n]):
        for i in range(n):
            for j in range(n):
                x[i] += A[i, j] * y[j]

    return wb.loops(program)


def replayed(text, program):
    sch = wb.Schedule(program)
    wb.Trace.from_python(text).apply(sch)
    return sch


@pytest.mark.parametrize(
    ("make", "target", "size"),
    [
        (matrix_vector, "cpu", 32),
        (matrix_vector, "cpu", 13),
        (lambda n: wb.ops.matmul(n, 1, n), "cpu", 5),
        (lambda n: wb.ops.matmul(n, 256, 256) if n > 1 else wb.ops.matmul(1, 8, 8), "cuda", 1),
    ],
)
def test_an_automatic_trace_serves_a_smaller_size(make, target, size):
    sch = replayed(wb.autoschedule(make(1024), target).trace.as_python(), make(size))
    assert str(replayed(sch.trace.as_python(), sch.original)) == str(sch)
    assert_kernel_is_right(sch, target)


@pytest.mark.parametrize(("m", "k"), [(1, 4), (4, 1), (1, 1)])
def test_each_name_keeps_its_own_loop(m, k):
    large = wb.Schedule(wb.ops.matmul(8, 4, 8))
    large.reorder("j", "i")
    large.compute_at(large.cache_read("C", "A", "local"), "j")
    large.unroll("ai")
    large.vectorize("ak")

    sch = replayed(large.trace.as_python(), wb.ops.matmul(m, 4, k))
    found = [(loop.kind, loop.extent) for loop in sch.get_loops("A_local")]
    assert found == [("serial", 4), ("unrolled", m), ("vectorized", k)]
    assert_keeps_meaning(sch)


def test_a_reduction_is_factored_over_a_loop_that_was_put_back():
    sch = wb.Schedule(wb.ops.matmul(2, 2, 3))
    sch.rfactor(sch.add_unit_loop("C"))
    assert str(sch.trace).endswith("sch.rfactor(unit, factor_axis=0)")
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("lookup", ["*_, j, ak", "*_, around, inner"])
def test_a_typed_look_up_that_fits_is_left_alone(lookup):
    text = f"""
i, j, k = sch.get_loops("C")
sch.compute_at(sch.cache_read("C", "A", "local"), j)
{lookup} = sch.get_loops("A_local")"""
    assert loops_around(replayed(text, wb.ops.matmul(4, 4, 4)), "A_local") == [("i", 4), ("j", 4), ("ak", 4)]
