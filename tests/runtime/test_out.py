"""Calls with `out=` on the host. test_tensors.py has PyTorch's arrays, and test_gpu_logic.py those on a GPU."""

from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided

import workbench as wb
from runtime.handmade import cpu_kernel, doubling, ramp
from workbench.runtime import KernelFault
from workbench.runtime.destinations import require_apart


def built(program, target):
    return wb.build(wb.autoschedule(program, target), target)


def sum_and_difference(target="cpu"):
    a, b = wb.placeholder((8,), name="A"), wb.placeholder((8,), name="B")
    stages = [wb.compute((8,), lambda i: a[i] + b[i], name="S"), wb.compute((8,), lambda j: a[j] - b[j], name="D")]
    return built(wb.program([a, b], stages), target)


@pytest.fixture(scope="module")
def pair():
    return sum_and_difference()


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_the_arrays_given_are_filled_and_returned(target):
    a, b, both = ramp(8), ramp(8)[::-1], np.zeros((8, 2), "float32")
    out = both[:, 0], both[::-1, 1]  # interleaved, and yet apart

    results = sum_and_difference(target).bind(B=b)(a, out=out)

    assert results[0] is out[0] and results[1] is out[1]
    np.testing.assert_array_equal(out, [a + b, a - b])


def test_one_output_is_an_array_or_a_tuple_of_one_in_any_layout():
    kernel, a = built(wb.ops.matmul(4, 4, 4), "cpu"), np.arange(16, dtype="float32").reshape(4, 4)
    transposed, swapped = np.zeros((4, 4), "float32", order="F"), np.zeros((4, 4), ">f4")

    assert kernel(a, a, out=transposed) is transposed and kernel(a, a, out=(swapped,)) is swapped
    np.testing.assert_array_equal([transposed, swapped], [a @ a, a @ a])


def read_only(values):
    values.flags.writeable = False
    return values


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (lambda a, first: np.zeros(9, "float32"), r"output D must have shape \(8,\), but has shape \(9,\)"),
        (lambda a, first: np.zeros(8), "output D must have dtype float32, but has dtype float64.$"),
        (lambda a, first: [0.0] * 8, "not a list"),
        (lambda a, first: None, "not a NoneType"),
        (lambda a, first: SimpleNamespace(__array__=lambda: ramp(8)), "not a SimpleNamespace"),
        (lambda a, first: read_only(ramp(8)), "output D is read-only"),
        (lambda a, first: np.ma.masked_equal(ramp(8), ramp(8)[1]), "masked"),
        (lambda a, first: a, "output D overlaps the input A"),
        (lambda a, first: a.base[7:15], "output D overlaps the input A"),
        (lambda a, first: first[::-1], "output D overlaps the output S"),
        (lambda a, first: as_strided(ramp(8), (8,), (0,)), "elements that share memory"),
    ],
)
def test_a_bad_output_is_refused_before_any_is_written(pair, second, message):
    a, first = ramp(16).copy()[:8], np.full(8, 7, "float32")

    with pytest.raises(wb.WorkbenchError, match=message):
        pair(a, ramp(8), out=(first, second(a, first)))
    assert (first == 7).all() and (a == ramp(16)[:8]).all()


def test_there_must_be_an_array_for_each_output(pair):
    with pytest.raises(wb.WorkbenchError, match=r"tuple of 2 arrays \(S, D\), but has 1"):
        pair(ramp(8), ramp(8), out=np.zeros((2, 8), "float32"))


def test_an_array_is_refused_just_when_two_of_its_elements_meet():
    buffer, memory = wb.ops.matmul(3, 2, 1).outputs[0], np.zeros(64, "float32")
    for strides in product(range(-12, 13, 2), repeat=2):
        starts = sorted(i * strides[0] + j * strides[1] for i, j in np.ndindex(3, 2))
        outputs = [(buffer, as_strided(memory[32:], (3, 2), strides))]
        if min(np.diff(starts)) >= 4:
            require_apart(outputs, [])
        else:
            with pytest.raises(wb.WorkbenchError, match="share memory"):
                require_apart(outputs, [])


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_bad_index_leaves_out_as_it_was(target):
    table, ids = wb.placeholder((8,), name="T"), wb.placeholder((2,), "int32", name="I")
    kernel = built(wb.program([table, ids], [wb.compute((2,), lambda i: table[ids[i]], name="R")]), target)
    out = np.full(2, 7, "float32")

    with pytest.raises(wb.WorkbenchError, match="9"):
        kernel(ramp(8), np.array([1, 9], "int32"), out=out)
    assert (out == 7).all()
    np.testing.assert_array_equal(kernel(ramp(8), np.array([1, 5], "int32"), out=out), ramp(8)[[1, 5]])


def test_a_crash_leaves_out_as_it_was():
    out = np.full(8, 7, "float32")

    with pytest.raises(KernelFault):
        cpu_kernel(doubling(8), "B[0] = 1; __builtin_trap();")(ramp(8), out=out)
    assert (out == 7).all()


def test_a_masked_input_is_refused(pair):
    with pytest.raises(wb.WorkbenchError, match="input A has masked elements"):
        pair(np.ma.masked_equal(ramp(8), ramp(8)[1]), ramp(8))
