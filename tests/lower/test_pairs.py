"""Vectorized arithmetic on 16-bit floats takes two lanes at a time, and gives the very values that one lane does."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_nvrtc_is_silent
from support.ptx import require_nvrtc, run_ptx
from workbench.ir.dtypes import numpy_dtype
from workbench.lower.verifier import verify_lowering
from workbench.winograd.scheduling import scheduled

ROWS, COLUMNS = 6, 24
ELEMENTS = {
    "arithmetic": lambda a, b, i, j: a[i, j] * b[i, j] + 0.3 * a[i, j] - b[i, 0],
    "signs and extremes": lambda a, b, i, j: wb.maximum(-a[i, j], wb.minimum(abs(b[i, j]), 0.5)),
    "padded rows": lambda a, b, i, j: wb.if_then_else(i >= 1, a[i - 1, j], 0.0) - b[i, j],
    "padded lanes": lambda a, b, i, j: wb.if_then_else(j >= 1, a[i, j - 1], 0.0) * b[i, j],
    "arithmetic in an arm": lambda a, b, i, j: wb.if_then_else(i >= 1, a[i - 1, j] * 3, 1.0) + b[i, j],
    "reversed and divided": lambda a, b, i, j: a[i, COLUMNS - 1 - j] + a[i, j] / b[i, j],
}


def vectorized(element, dtype, lanes, columns=COLUMNS):
    a, b = (wb.placeholder((ROWS, COLUMNS), dtype, name=name) for name in "AB")
    sch = wb.Schedule(wb.program([a, b], [wb.compute((ROWS, columns), lambda i, j: element(a, b, i, j), name="C")]))
    thread, vector = sch.split("j", [None, lanes])
    sch.bind("i", "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(vector)
    return sch


def awkward_inputs(dtype):
    """Every result must be rounded, and some overflow, are subnormal or are NaN."""
    a, b = np.random.default_rng(0).standard_normal((2, ROWS, COLUMNS))
    a[2, :6] = np.nan, np.inf, 6e4, 1e-7, -6e4, 0
    b[2, 3:8] = 1e-3, 6e4, 2, np.nan, -np.inf
    return a.astype(numpy_dtype(dtype)), b.astype(numpy_dtype(dtype))


def assert_same(got, want):
    np.testing.assert_array_equal(got.astype("float32"), want.astype("float32"))


@pytest.mark.parametrize("name", ELEMENTS)
@pytest.mark.parametrize(("dtype", "lanes"), [("float16", 8), ("bfloat16", 2)])
def test_pairs_round_as_the_program_does(name, dtype, lanes):
    sch = vectorized(ELEMENTS[name], dtype, lanes)
    kernel = wb.build(sch, "cuda -arch=sm_90")
    verify_lowering(kernel.program, kernel.target)
    arrays = awkward_inputs(dtype)
    scalar = wb.build(sch, "cpu")(*arrays)

    assert "2_rn(" in kernel.source or "2_nan(" in kernel.source
    assert_same(kernel(*arrays), scalar)
    assert_nvrtc_is_silent(kernel)
    assert_same(*run_ptx(kernel.module, *arrays), scalar)


@pytest.mark.parametrize(("lanes", "columns"), [(3, 24), (4, 23), (6, 21)])
def test_odd_vectors_and_tails_are_right(lanes, columns):
    sch = vectorized(ELEMENTS["padded rows"], "float16", lanes, columns)
    a, b = awkward_inputs("float16")

    with np.errstate(all="ignore"):
        assert_same(wb.build(sch, "cuda")(a, b), (np.pad(a, ((1, 0), (0, 0)))[:-1] - b)[:, :columns])


@pytest.mark.parametrize(
    ("target", "dtype", "paired"),
    [("cuda -arch=sm_75", "float16", True), ("cuda -arch=sm_75", "bfloat16", False), ("opencl", "float16", False)],
)
def test_only_a_device_with_the_instructions_gets_pairs(target, dtype, paired):
    assert ("__hadd2_rn" in wb.build(vectorized(ELEMENTS["arithmetic"], dtype, 4), target).source) == paired


def test_winograds_input_transform_moves_vectors_and_converts_nothing():
    require_nvrtc()
    program = wb.ops.conv2d_winograd(32, 56, 56, 64, 64, tile=2, dtype="float16", constant_weights=True)
    kernel = wb.build(scheduled(program, "cuda -arch=sm_90", fused=False), "cuda -arch=sm_90")
    (launch,) = (launch for launch in kernel.report().launches if launch.name == "data_pack")
    machine_code = wb.runtime.disassemble(wb.runtime.compile_cuda(kernel.module))["data_pack"]

    assert {access.bytes for access in launch.accesses} == {16}
    assert "HADD2 " in machine_code
    assert "F32" not in machine_code
