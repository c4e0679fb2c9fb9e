"""The vector functions against NumPy's in a wider type."""

import platform
import re

import numpy as np
import pytest

import workbench as wb
from benchmarks.vector_maths import FUNCTIONS, errors_in_ulp, exponents_for, pow_kernel, vector_kernel
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime import assembly

COUNT = 2**16 + 14  # leaves a vector of each narrower width
on_x86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="needs x86")


def hard_values(dtype):
    limits = np.finfo(dtype)
    ends = [limits.smallest_subnormal, limits.smallest_normal, limits.max]
    seams = [0, 1, 0.625, 0.5**0.5, 2**0.5, np.log(2) / 2, limits.nmant // 2, np.inf, np.nan, *ends, *np.log(ends)]
    seams += [0.5, 1.0625, 1.5, 2.5, 2, 3, 4, np.pi / 2, np.pi, 100 * np.pi, 2**23, 2**24, 2**52]
    seams = np.array(seams, dtype)
    with np.errstate(over="ignore"):
        near = np.concatenate([seams, np.nextafter(seams, np.inf), np.nextafter(seams, -np.inf)])
    return np.concatenate([near, -near])


def values(dtype):
    rng = np.random.default_rng(0)
    any_bits = np.frombuffer(rng.bytes(COUNT // 4 * np.dtype(dtype).itemsize), dtype)
    spread = [rng.uniform(-reach, reach, COUNT // 8).astype(dtype) for reach in (0.01, 1, 2, 12, 110, 750)]
    return np.concatenate([hard_values(dtype), any_bits, *spread])[:COUNT]


def assert_within_2_ulp(dtype, target):
    x = np.resize(values(dtype), COUNT)
    for name, got in zip(FUNCTIONS, vector_kernel(COUNT, dtype, target)(x), strict=True):
        errors = errors_in_ulp(name, x, got)
        assert errors.max() <= 2, (name, x[errors.argmax()], got[errors.argmax()])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu -mcpu=x86-64", marks=on_x86, id="with no FMA")])
def test_each_is_within_2_ulp_and_has_numpys_special_values(dtype, target):
    assert_within_2_ulp(dtype, target)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("target", ["cpu", pytest.param("cpu -mcpu=x86-64", marks=on_x86, id="with no FMA")])
def test_pow_is_within_2_ulp_and_has_numpys_special_values(dtype, target):
    hard, spread = hard_values(dtype), values(dtype)
    x = np.concatenate([np.repeat(hard, hard.size), spread])
    y = np.concatenate([np.tile(hard, hard.size), exponents_for(spread, np.random.default_rng(0))])
    got = pow_kernel(x.size, dtype, target)(x, y)
    errors = errors_in_ulp("pow", x, got, y)
    assert errors.max() <= 2, (x[errors.argmax()], y[errors.argmax()], got[errors.argmax()])


def test_erf_reaches_exactly_1():
    x = np.array([4, 5, 1e30, np.inf, -4, -5, -1e30, -np.inf], "float32")
    np.testing.assert_array_equal(vector_kernel(8, "float32", "cpu")(x)[FUNCTIONS.index("erf")], np.sign(x))


def test_a_wrong_special_value_would_be_noticed():
    x = np.array([-0.0, np.nan, 0, -1], "float32")
    assert np.isinf(errors_in_ulp("tanh", x[:2], np.array([0.0, 1], "float32"))).all()
    assert np.isinf(errors_in_ulp("log", x[2:], np.array([-1e38, -np.inf], "float32"))).all()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_float_gives_the_rounded_float32_result(dtype):
    x = np.arange(2**16, dtype="uint16").view(numpy_dtype(dtype))
    in_float32 = vector_kernel(x.size, "float32", "cpu")(x.astype("float32"))
    for got, wide in zip(vector_kernel(x.size, dtype, "cpu")(x), in_float32, strict=True):
        with np.errstate(over="ignore", invalid="ignore"):
            np.testing.assert_array_equal(got.astype("float32"), wide.astype(x.dtype).astype("float32"))


@on_x86
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_library_is_called_only_for_huge_angles_and_some_float64_functions(dtype):
    code = assembly(vector_kernel(64, dtype, "cpu -mcpu=haswell").module)
    assert re.search(r"vfmadd\w+p[sd]\s.*ymm", code)
    called = set(re.findall(r"\bcallq?\s+_?([a-z]+)\b", code))
    assert called <= ({"sinf", "cosf", "sincosf"} if dtype == "float32" else {"sin", "cos", "sincos", "erf"})


def test_an_array_may_be_named_like_a_helper():
    x = wb.placeholder((16,), name="exp_parts_float4")
    sch = wb.Schedule(wb.program([x], [wb.compute((4,), lambda i: wb.exp(x[i]), name="exp_float4")]))
    sch.vectorize("i")
    np.testing.assert_allclose(wb.build(sch, "cpu")(np.ones(16, "float32")), np.e, rtol=3e-7)
