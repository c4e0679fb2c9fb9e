"""The fragment layouts, against those that NVIDIA publishes in CUTLASS.

The numbers are from `mma_traits_sm80.hpp` and `copy_traits_sm75.hpp`, in NVIDIA/cutlass's `include/cute/atom`.
The emulator and the compiler are checked against each other elsewhere, which a mistake in both would pass. Each layout
here lists (count, stride), fastest first, from a lane's number and from a value's number in that lane to a position.
"""

import numpy as np
import pytest

from workbench.intrinsics.registry import named
from workbench.ir.dtypes import itemsize

WORDS_8X4 = [(4, 8), (8, 1)], [(2, 32)]
PAIRS_8X8 = [(4, 16), (8, 1)], [(2, 8)]
PAIRS_16X8 = [(4, 32), (8, 1)], [(2, 16), (2, 8)]
BYTES_8X16 = [(4, 32), (8, 1)], [(4, 8)]
# By M, K and the bytes of an input element. Positions are column-major in a (M × K), b transposed, and c.
MMA_LAYOUTS = {
    (16, 8, 2): (PAIRS_16X8, PAIRS_8X8, PAIRS_16X8),
    (16, 16, 2): (
        ([(4, 32), (8, 1)], [(2, 16), (2, 8), (2, 128)]),
        ([(4, 16), (8, 1)], [(2, 8), (2, 64)]),
        PAIRS_16X8,
    ),
    (16, 8, 4): (([(4, 16), (8, 1)], [(2, 8), (2, 64)]), WORDS_8X4, PAIRS_16X8),
    (8, 16, 1): (BYTES_8X16, BYTES_8X16, PAIRS_8X8),
    (16, 32, 1): (
        ([(4, 64), (8, 1)], [(4, 16), (2, 8), (2, 256)]),
        ([(4, 32), (8, 1)], [(4, 8), (2, 128)]),
        PAIRS_16X8,
    ),
}


def positions(digits):
    found = np.zeros(1, int)
    for count, stride in digits:
        found = np.add.outer(np.arange(count) * stride, found).ravel()
    return found


def published(lanes, values):
    return np.add.outer(positions(lanes), positions(values))


def ours(operand, strides):
    lanes, slots = (
        [(count, step * strides[of]) for of, step, count in d] for d in (operand.lanes, operand.slots or ())
    )
    return published(lanes, slots)


@pytest.mark.parametrize("name", ["mma_sync", "mma_tf32", "mma_tf32x3"])
def test_each_element_of_an_mma_is_in_the_lane_and_register_that_nvidia_gives_it(name):
    for form in named(name).forms:
        (c, sums), (a, left), (_, right) = form.operands.items()
        rows = c.shape[0]
        found = ours(left, (1, rows)), ours(right, (8, 1)), ours(sums, (1, rows))
        for got, layout in zip(found, MMA_LAYOUTS[(*a.shape, itemsize(a.dtype))], strict=True):
            np.testing.assert_array_equal(got, published(*layout), err_msg=form.function)


def test_ldmatrix_takes_each_element_from_the_row_that_nvidia_says():
    """Positions count through the rows that the lanes point to, lane 0's first."""
    for form in named("ldmatrix").forms:
        (array, fragment), (_, tile) = form.operands.items()
        strides, run = (array.shape[1], 1), 4 // itemsize(array.dtype)
        offered = (ours(tile, strides) + np.arange(4 * run)).ravel()
        matrices = (array.nbytes // 128, 32 * run)
        if form.function.endswith("trans"):
            taken = published([(4, 16), (8, 1)], [(2, 8), matrices])
        else:
            taken = published([(32, run)], [(run, 1), matrices])
        np.testing.assert_array_equal(ours(fragment, strides), offered[taken], err_msg=form.function)
