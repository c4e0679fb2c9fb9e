"""`cp.async` reads and writes at any time until its wait, so a copy that must keep its place is an ordinary one."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right
from support.random_loops import define


@pytest.mark.parametrize("pieces", [1, 2])
def test_a_staging_buffer_is_read_after_it_is_filled_and_before_it_is_filled_again(pieces):
    shape, k, piece = (8, pieces, 32), wb.reduce_axis(8, name="k"), wb.reduce_axis(pieces)
    x = wb.placeholder(shape, name="X")
    doubled = wb.compute(shape, lambda *i: 2 * x[i], name="doubled")
    mirrored = wb.compute(shape, lambda row, part, column: doubled[row, part, 31 - column], name="mirrored")
    sch = wb.Schedule(wb.program([x], [wb.compute((32,), lambda j: wb.sum(mirrored[k, piece, j], [k, piece]))]))
    sch.bind("j", "threadIdx.x")
    sch.set_scope("mirrored", 0, "shared")
    sch.compute_at("mirrored", "k", preserve_unit_loops=True)
    *_, parts, columns = sch.get_loops("mirrored")
    sch.compute_at("doubled", parts)
    sch.bind(columns, "threadIdx.x")
    sch.bind(sch.get_loops("doubled")[-1], "threadIdx.x")
    sch.pipeline("k", stages=2)
    values = np.arange(256 * pieces, dtype="float32").reshape(shape)

    np.testing.assert_array_equal(wb.build(sch)(values), 2 * values[..., ::-1].sum(axis=(0, 1)))


@pytest.mark.parametrize(
    ("again", "asynchronous"),
    [
        ("", True),
        ("if j < 3: t = A[k, j, 1]", False),
        ("if j < 3: t = 0", False),
        ("for m in range(2): t = A[k, j, m]", False),
    ],
)
def test_the_last_value_that_a_fetch_gives_an_element_is_the_one_that_stays(again, asynchronous):
    source = f"""def f(A: wb.float32[8, 32, 2], out: wb.float32[32]):
    for k in range(8):
        for j in range(32):
            t = A[k, j, 0]
            {again}
            out[j] += t"""
    sch = wb.Schedule(wb.loops(define(source)))
    sch.set_scope("t", 0, "shared")
    sch.fission("j", -1)
    for block in ("t", "out"):
        sch.bind(sch.get_loops(block)[1], "threadIdx.x")
    sch.pipeline("k", stages=2)

    assert ("copy_async" in assert_kernel_is_right(sch, "cuda").source) == asynchronous
