"""An array that is smaller than a vector keeps what is stored to it under a guard."""

import pytest

import workbench as wb
from support.checks import assert_kernel_is_right


@pytest.mark.parametrize("vectorized", [False, True])
@pytest.mark.parametrize(("dtype", "width"), [*(("float32", width) for width in (2, 3, 7, 15, 16)), ("int32", 2)])
def test_a_row_that_a_skewed_loop_fills(dtype, width, vectorized):
    shape = 32 // width, width  # so few rows that the skewed loop keeps its test
    A = wb.placeholder(shape, dtype, name="A")
    B = wb.compute(shape, lambda i, j: A[i, j] + 1, name="B")
    sch = wb.Schedule(wb.program([A], [B]))
    sch.compute_at(copy := sch.cache_read("B", 0, "local"), "i")
    sch.skew("i", row := sch.get_loops(copy)[-1], factor=width)
    if vectorized:
        sch.vectorize(row)
    assert_kernel_is_right(sch, "cpu")
