import numpy as np
import pytest

import workbench as wb
from support.dependent_sums import normal_inputs, program_of, weighted


def scaled_softmax(power):
    x, k = wb.placeholder((4, 70), name="X"), wb.reduce_axis(70)
    scaled = wb.compute(x.shape, lambda i, j: x[i, j] * 0.3, name="scaled")
    peak = wb.compute(4, lambda i: wb.max(scaled[i, k], k), name="peak")
    return wb.program([x], [wb.compute(x.shape, lambda i, j: power(scaled[i, j] - peak[i]), name="Y")])


def scaled_apart():
    return program_of(lambda x: weighted(x, lambda own, peak: own * 0.3 - peak * 0.3), 20, 20)


PROGRAMS = {
    "inlined": lambda: scaled_softmax(wb.exp),
    "base two": lambda: scaled_softmax(lambda difference: 2 ** (difference * 1.44)),
    "apart": scaled_apart,
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_largest_of_huge_scaled_scores_has_the_weight_one(name):
    program = PROGRAMS[name]()
    arrays = [array * np.float32(1e12) for array in normal_inputs(program)]
    kernel = wb.build(wb.autoschedule(program, "cpu"), "cpu")

    np.testing.assert_allclose(kernel(*arrays), wb.evaluate(program, *arrays), rtol=1e-5)


def test_a_score_in_registers_is_rounded_before_its_maximum_is_subtracted():
    """Only ptxas would contract the two, and no emulator runs what it makes."""
    kernel = wb.build(wb.autoschedule(wb.ops.attention(1, 1, 10, 12), "cuda"), "cuda")
    (line,) = (line for line in kernel.source.splitlines() if "expf(score[" in line)

    assert "] + 0.0f - row_max_base[" in line
