"""`skip_zeros`, against NumPy."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, refusal

R, C = wb.reduce_axis(3, name="r"), wb.reduce_axis(2, name="c")


def convolution(dtype="float32", wide="float32", fill=0, reducer=wb.sum):
    x, w = wb.placeholder((5, 2), dtype, name="X"), wb.placeholder((3, 2, 4), dtype, name="W")
    padded = wb.compute((7, 2), lambda p, q: wb.if_then_else((p >= 1) & (p < 6), x[p - 1, q], fill), name="P")

    def element(h, o):
        return reducer(w[R, C, o].astype(wide) * padded[h + R, C].astype(wide), [R, C])

    return wb.Schedule(wb.program([x, w], [wb.compute((5, 4), element, name="Y")]))


def inlined(sch):
    sch.compute_inline("P")
    return sch


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("odd", [1, np.inf, -np.inf, np.nan])
def test_a_weight_that_is_not_finite_spoils_the_same_outputs(dtype, odd):
    sch = inlined(convolution(dtype))
    assert sch.skip_zeros("Y").name == "Y_kept"

    x, w = np.arange(1, 11, dtype=dtype).reshape(5, 2), np.arange(24, dtype=dtype).reshape(3, 2, 4)
    w[0, 1, 2] = odd
    padded = np.pad(x, [(1, 1), (0, 0)]).astype("float32")
    with np.errstate(invalid="ignore"):
        expected = sum(padded[r : r + 5, c, None] * w[r, c] for r in range(3) for c in range(2))
    np.testing.assert_array_equal(wb.build(sch, "cpu")(x, w), expected)


def test_it_builds_for_a_gpu():
    sch = inlined(convolution())
    sch.skip_zeros("Y")
    assert_kernel_is_right(wb.autoschedule(sch, "cuda"), "cuda")


def test_integers_need_no_other_block():
    sch = inlined(convolution("int8", "int32"))
    assert sch.skip_zeros("Y").name == "Y"
    assert len(sch.blocks()) == 1
    assert_kernel_is_right(sch, "cpu")


@pytest.mark.parametrize(
    "sch",
    [convolution(), inlined(convolution(fill=1)), inlined(convolution(reducer=wb.max))],
    ids=["not inlined", "padded with ones", "a maximum"],
)
def test_what_has_no_zeros_to_skip_is_refused(sch):
    assert "no zeros to skip" in str(refusal(sch, "skip_zeros", "Y"))
