"""Bit operations, powers, roundings and the real functions mean what NumPy means, on every back end."""

import math
import operator

import numpy as np
import pytest

import workbench as wb
from support.checks import as_tuple, assert_nvrtc_is_silent
from support.opencl import OPENCL, running_on, sharing_launches
from support.ptx import require_nvrtc, run_ptx
from workbench.ir.dtypes import FLOATS, TENSOR_DTYPES, numpy_dtype

place = running_on("cpu", "vectors", "c", "cuda", "ptx", *OPENCL)
INTEGERS = [dtype for dtype in TENSOR_DTYPES if dtype not in FLOATS]
COUNT = 256


def run(place, stages):
    """For each pair of a function and its arrays, the results of the kernel and of `wb.evaluate`."""
    arrays = {id(array): array for _, given in stages for array in given}
    inputs = {key: wb.placeholder((COUNT,), array.dtype) for key, array in arrays.items()}
    outputs = []
    for function, given in stages:
        tensors = [inputs[id(array)] for array in given]
        outputs.append(wb.compute((COUNT,), lambda i, f=function, xs=tensors: f(*(x[i] for x in xs))))
    sch = wb.Schedule(wb.program(list(inputs.values()), outputs))
    if place == "vectors":
        for block in sch.blocks():
            sch.vectorize(sch.get_loops(block)[0])
    elif place not in ("cpu", "c"):
        sharing_launches(sch)
    kernel = wb.build(sch, {"vectors": "cpu", "ptx": "cuda -arch=sm_90"}.get(place, place))
    if place == "ptx":
        require_nvrtc()
        assert_nvrtc_is_silent(kernel)
    got = run_ptx(kernel.module, *arrays.values()) if place == "ptx" else kernel(*arrays.values())
    return zip(got, as_tuple(wb.evaluate(sch.original, *arrays.values())), strict=True)


def integer_pairs(dtype):
    limits = np.iinfo(dtype)
    values = [0, 1, -1, 2, 3, -77, 7, 8, 16, 31, 32, 63, 64, 101, limits.min, limits.max]
    values = np.array(values).astype(dtype)
    return [np.repeat(values, len(values)), np.tile(values, len(values))]


def test_bit_operations_and_integer_powers(place):
    functions = [operator.and_, operator.or_, operator.xor, operator.lshift, operator.rshift]
    functions += [lambda a, b: ~a + b, lambda a, b: a >> 4 & 15 | b << 7, lambda a, b: a << 70 ^ b >> 70]
    functions += [lambda a, b: a ** (b & 63), lambda a, b: (1 << b) - (a ^ b) * a]
    stages = [(function, pair) for pair in map(integer_pairs, INTEGERS) for function in functions]
    for (function, pair), results in zip(stages, run(place, stages), strict=True):
        for got in results:
            np.testing.assert_array_equal(got, function(*pair), strict=True, err_msg=str(functions.index(function)))


REAL = {
    wb.erf: np.vectorize(math.erf),
    wb.sin: np.sin,
    wb.cos: np.cos,
    wb.rsqrt: lambda x: 1 / np.sqrt(x),
    wb.sigmoid: lambda x: 1 / (1 + np.exp(-x)),
    wb.floor: np.floor,
    wb.round: np.rint,
    (lambda x: x**1.25): lambda x: x**1.25,
    (lambda x: wb.pow(x, -7)): lambda x: x**-7,
    (lambda x: 2**x): np.exp2,
    (lambda x: wb.pow(x, x)): lambda x: x**x,
}


def test_real_functions_and_roundings(place):
    special = [0.0, -0.0, 0.5, -0.5, 1.5, 2.5, -3, 1, -1, 1000, 60000, np.inf, -np.inf, np.nan]
    values = np.concatenate([special, np.random.default_rng(0).uniform(-9, 9, COUNT - len(special))])
    arrays = [values.astype(numpy_dtype(dtype)) for dtype in FLOATS]
    stages = [(function, [array]) for array in arrays for function in REAL]
    for (function, (x,)), results in zip(stages, run(place, stages), strict=True):
        with np.errstate(all="ignore"):
            want = REAL[function](x.astype("float64")).astype(x.dtype).astype("float64")
        rtol = {"float16": 2**-10, "bfloat16": 2**-7, "float32": 1e-6, "float64": 2e-15}[x.dtype.name]
        for got in results:
            assert got.dtype == x.dtype
            np.testing.assert_allclose(got.astype("float64"), want, rtol, atol=1e-44, err_msg=function.__name__)
            np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


def test_an_integer_to_a_negative_power_is_rounded_towards_zero():
    base, exponent = integer_pairs("int32")
    is_negative = exponent < 0
    want = [
        math.trunc(float(a) ** n) if a else 0 for a, n in zip(base[is_negative], exponent[is_negative], strict=True)
    ]
    for got in next(run("cpu", [(wb.pow, [base, exponent]), (operator.add, [base, base])])):
        assert got[is_negative].tolist() == want


@pytest.mark.parametrize("dtype", ["int16", "uint32", "int64"])
@pytest.mark.parametrize("target", ["cpu", "cuda", "hexagon"])
def test_reductions_and_matmuls_of_the_wider_integers_pass_their_check(dtype, target):
    a, b = wb.placeholder((6, 96), dtype, name="A"), wb.placeholder((96, 20), dtype, name="B")
    k = wb.reduce_axis(96)
    total = wb.compute((6, 20), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="C")
    peak = wb.compute((6,), lambda i: wb.max(a[i, k] >> 3, k), name="M")
    kernel = wb.build(wb.autoschedule(wb.program([a, b], [total, peak]), target), target)
    if target == "hexagon":
        assert ">> 3" in kernel.source
    else:
        assert kernel.check().ok
