"""`split_phases` and `multiply_first`."""

from math import prod

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, inputs_for, refusal
from support.interpreter import interpret
from support.transposed import transposed_convolution


def rewritten(spelling, primitive, *sizes, **options):
    sch = wb.Schedule(transposed_convolution(spelling, *sizes, **options))
    if spelling == "stages":
        sch.compute_inline("P")
        sch.compute_inline("Z")
    getattr(sch, primitive)("Y")
    return sch


def test_any_geometry_keeps_its_values_and_its_nans(cases):
    for _, rng in cases.each(range(120)):
        spelling = rng.choice(["factor", "stages", "negated", "product"])
        primitive = rng.choice(["multiply_first", "split_phases"]) if spelling == "product" else "split_phases"
        stride = rng.choice([2, 3, 4])
        geometry = {"padding": rng.randrange(2), "dilation": rng.randint(1, 3), "extra": rng.randrange(stride)}
        sch = rewritten(spelling, primitive, rng.randint(4, 5), 2, 2, rng.randint(1, 6), stride, **geometry)
        arrays = inputs_for(sch.original)
        for array in arrays:
            if rng.random() < 0.6:
                array.flat[rng.randrange(array.size)] = rng.choice([np.inf, -np.inf, np.nan])
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(interpret(sch.program, arrays)[0], wb.evaluate(sch.original, *arrays))


@pytest.mark.parametrize(("kernel", "stride", "sums"), [(4, 2, 1), (3, 2, 2), (8, 4, 1), (2, 3, 1)])
def test_the_phases_do_only_the_real_products(kernel, stride, sums):
    extra = -kernel % stride
    sch = rewritten("factor", "split_phases", 6, 2, 3, kernel, stride, padding=0, extra=extra, dtype="int8")
    phases = [site.block for site in sch.program.sites if site.block.reducer]
    assert len(phases) == sums
    outputs = sch.original.outputs[0].shape[0]
    assert sum(prod(axis.extent for axis in block.axes) for block in phases) == outputs // stride * kernel * 2 * 3
    assert_keeps_meaning(sch)


def test_an_ordinary_convolution_has_no_phases():
    sch = wb.Schedule(wb.ops.conv2d(1, 4, 4, 2, 2, stride=2))
    sch.compute_inline("data_pad")
    assert "has no phases" in str(refusal(sch, "split_phases", "conv2d"))


def test_a_zero_that_is_multiplied_cannot_be_left_out_by_multiplying_first():
    sch = wb.Schedule(transposed_convolution("factor", 4, 2, 2, 3))
    assert "cannot be multiplied first" in str(refusal(sch, "multiply_first", "Y"))


@pytest.mark.parametrize(("kernel", "stride", "count"), [(3, 2, 2), (4, 3, 3)])
def test_each_case_writes_its_own_elements(kernel, stride, count):
    sch = rewritten("factor", "split_phases", 4, 2, 2, kernel, stride)
    sch.split_cases("Y")
    assert len(sch.program.writers(sch.program.outputs[0])) == count
    assert_keeps_meaning(sch)


def test_a_block_that_tests_no_remainder_has_no_cases():
    assert "has no cases" in str(refusal(wb.Schedule(wb.ops.conv2d(1, 4, 4, 2, 2)), "split_cases", "data_pad"))
