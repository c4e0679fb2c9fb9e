"""A ready-made program can be stages of a larger one."""

import numpy as np
import pytest

import workbench as wb


def test_one_program_included_twice_and_fed_to_another():
    x, w = wb.placeholder((4, 4), name="X"), wb.placeholder((4, 4), name="W")
    product = wb.ops.matmul(4, 4, 4)
    program = wb.program([x, w], [wb.include(wb.ops.softmax(4, 4), wb.include(product, wb.include(product, x, w), w))])
    assert [block.name for block in wb.Schedule(program).blocks()][:3] == ["C", "C_1", "row_max"]
    a, b = np.random.default_rng(0).uniform(-1, 1, (2, 4, 4)).astype("float32")
    exps = np.exp(a @ b @ b)
    np.testing.assert_allclose(wb.build(program, "cpu")(a, b), exps / exps.sum(1, keepdims=True), rtol=1e-5)


def test_tensors_that_do_not_fit_are_refused():
    with pytest.raises(wb.WorkbenchError, match=r"takes the tensors X as float32\[4, 4\]"):
        wb.include(wb.ops.softmax(4, 4), wb.placeholder((4, 5)))


@pytest.mark.parametrize("tensorized", [False, True])
def test_a_scheduled_program_is_included_as_what_it_computes(tensorized):
    sch = wb.Schedule(wb.ops.matmul(6, 4, 4))
    sch.split("i", [None, 4])
    if tensorized:
        sch.tensorize("k", wb.intrinsics.define("left_behind", wb.ops.matmul(1, 1, 4), "not C"))
    x, w = wb.placeholder((6, 4), name="x"), wb.placeholder((4, 4), name="w")
    kernel = wb.build(wb.program([x, w], [wb.include(sch.program, x, w)]), "cpu")
    assert kernel(np.ones((6, 4), "float32"), np.ones((4, 4), "float32")).tolist() == [[4] * 4] * 6


def test_a_name_goes_to_the_output_and_before_each_other_stage():
    x = wb.placeholder((2, 3), name="x")

    program = wb.program([x], [wb.include(wb.ops.softmax(2, 3), x, name="head")])

    stages = [site.block.name for site in program.sites]
    assert stages == ["head.row_max", "head.shifted_exp", "head.row_total", "head"]
