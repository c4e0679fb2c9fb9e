"""The c and hexagon targets: their language, their entry points, and the emulated run."""

import ctypes
import math
import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, inputs_for
from support.fuzz import run_case
from support.tools import needs_hexagon
from support.workloads import add
from workbench.runtime import Kernel, KernelFault, assembly

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a system compiler")
BOTH = ["c", pytest.param("hexagon", marks=needs_hexagon)]
STRICT = ["-std=c99", "-pedantic-errors", "-ffreestanding", "-nostdinc", "-Wall", "-Werror", "-Wno-unused-function"]


def firmware(kernel, folder, *flags):
    (folder / "kernel.c").write_text(kernel.source)
    command = ["cc", *STRICT, "-O1", "-shared", "-fPIC", "kernel.c", "-o", "kernel.so", *flags]
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    return ctypes.CDLL(str(folder / "kernel.so"))


def size_of(area, kernel):
    return int(re.search(rf"#define WORKBENCH_{area}_BYTES (\d+)", kernel.source)[1])


def elementwise(array, *functions):
    x = wb.placeholder(array.shape, array.dtype, name="X")
    return wb.program([x], [wb.compute(x.shape, lambda i, f=f: f(x[i])) for f in functions])


@needs_cc
def test_firmware_calls_the_entry_points_with_its_own_workspace(tmp_path):
    program = wb.ops.conv2d_winograd(1, 6, 6, 4, 8, tile=2, constant_weights=True)
    kernel = wb.build(wb.autoschedule(program, "cpu -cores=4"), "c")
    assert not re.search(r"#include|omp|vector_size|_Alignas|alloc", kernel.source.replace("compute", ""))
    library, (data, weight) = firmware(kernel, tmp_path), inputs_for(program)
    expected, size = wb.evaluate(program, data, weight), size_of("WORKSPACE", kernel)
    for entries in (["run"], ["setup", "compute", "compute"]):
        result, workspace = np.full_like(expected, np.nan), np.full(size + 64, 0xFF, "uint8")
        for entry in entries:
            getattr(library, f"workbench_{entry}")(data.ctypes, weight.ctypes, result.ctypes, workspace.ctypes)
        np.testing.assert_array_equal(result, expected)
        assert (workspace[size:] == 0xFF).all()


@needs_cc
def test_an_array_that_is_updated_in_place_is_passed_once(tmp_path):
    @wb.loops
    def running_sum(workspace: wb.int32[8], unused: wb.float16[2]):
        for i in range(1, 8):
            workspace[i] += workspace[i - 1]

    values = np.full(8, 2**30, "int32")
    firmware(wb.build(running_sum, "c"), tmp_path).workbench_run(None, values.ctypes, None)
    np.testing.assert_array_equal(values, np.cumsum(np.full(8, 2**30), dtype="int32"))


@needs_cc
def test_math_functions_and_halves_need_no_header(tmp_path):
    values = np.arange(4, dtype="float16")
    program = elementwise(values, wb.tanh, lambda x: (x.astype("float64") // 3).astype("float16"), lambda x: x - np.inf)
    results = np.zeros((3, 4), "float16")
    library = firmware(wb.build(program, "c"), tmp_path, "-lm")
    library.workbench_run(values.ctypes, *(row.ctypes for row in results), None)
    np.testing.assert_array_equal(results, [np.tanh(values), values // 3, values - np.inf])


def test_software_halves_convert_as_numpy_does():
    halves = np.arange(2**16, dtype="uint16").view("float16")
    widened = wb.build(elementwise(halves, lambda x: x.astype("float32")), "c")(halves)
    np.testing.assert_array_equal(widened, halves.astype("float32"))
    finite = np.sort(widened[np.isfinite(widened)])
    for dtype in ("float32", "float64"):
        ties = np.concatenate(
            [(finite[1:] + finite[:-1]) / 2, [65520, -65520, 1e30, 1e-30, np.inf, np.nan]], dtype=dtype
        )
        values = np.concatenate([ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)])
        narrowed = wb.build(elementwise(values, lambda x: x.astype("float16")), "c")(values)
        with np.errstate(over="ignore"):
            expected = values.astype("float16")
        np.testing.assert_array_equal(narrowed, expected)
        np.testing.assert_array_equal(np.signbit(narrowed[expected == 0]), np.signbit(expected[expected == 0]))


def test_a_large_tile_goes_to_the_workspace_and_not_on_the_stack():
    sch = wb.Schedule(add(4, 2048))
    sch.compute_at(sch.cache_read("C", 0, "local"), "i")
    kernel = assert_kernel_is_right(sch, "c")
    assert size_of("WORKSPACE", kernel) == 8192 and kernel.module.launches[0].local_bytes == 0
    assert kernel.measure().median_us > 0


@pytest.mark.parametrize("target", BOTH)
def test_random_schedules_are_right(target, cases):
    for _, rng in cases.each(range(1, 5)):
        run_case(rng, target)


@needs_hexagon
def test_hexagon_has_every_math_function():
    values = np.array([-30, -1, -0.99, -1e-9, 0, 1e-3, 0.5, 1, 2.5, 19, 400, np.inf, np.nan])
    ours = [wb.tanh, wb.exp, wb.log, wb.sqrt, lambda x: x // 0.3, lambda x: x % 0.3]
    ours += [np.sin, np.cos, np.floor, np.rint, lambda x: 1.7**x, lambda x: x**x, wb.erf]
    theirs = [np.tanh, np.exp, np.log, np.sqrt, *ours[4:-1], np.vectorize(math.erf)]
    for dtype, tolerance in (("float32", 1e-6), ("float64", 1e-14)):
        given = values.astype(dtype)
        for got, function in zip(wb.build(elementwise(given, *ours), "hexagon")(given), theirs, strict=True):
            with np.errstate(all="ignore"):
                np.testing.assert_allclose(got, function(given), rtol=tolerance)


@needs_hexagon
def test_hexagon_keeps_nan_in_a_choice():
    a, b = np.array([1, np.nan, 3, 4], "float32"), np.array([np.nan, 2, 4, 3], "float32")
    x, y = wb.placeholder((4,), name="X"), wb.placeholder((4,), name="Y")
    choices = [
        wb.maximum,
        wb.minimum,
        lambda p, q: wb.if_then_else(p < q, p, q),
        lambda p, q: wb.if_then_else(p >= q, p, q),
    ]
    program = wb.program([x, y], [wb.compute((4,), lambda i, f=f: f(x[i], y[i])) for f in choices])
    expected = [np.maximum(a, b), np.minimum(a, b), np.where(a < b, a, b), np.where(a >= b, a, b)]
    np.testing.assert_array_equal(wb.build(program, "hexagon")(a, b), expected)


@needs_hexagon
def test_a_short_vector_at_the_end_of_an_array_is_loaded_whole():
    sch = wb.autoschedule(wb.ops.depthwise_conv2d(1, 6, 6, 64, dtype="int8"), "hexagon")
    assert "vectorize(enable)" in assert_kernel_is_right(sch, "hexagon").source


def staged_in_vtcm():
    sch = wb.Schedule(add(4, 512))
    sch.compute_at(sch.cache_read("C", 0, "shared"), "i")
    return sch


def test_shared_buffers_must_fit_the_vtcm():
    kernel = wb.build(staged_in_vtcm(), "hexagon -vtcm-capacity=2048")
    assert (size_of("VTCM", kernel), size_of("WORKSPACE", kernel)) == (2048, 0)
    with pytest.raises(wb.BuildError, match=r"2,048 bytes in VTCM, and the limit is 2,047.*A_shared"):
        wb.build(staged_in_vtcm(), "hexagon -vtcm-capacity=2047")


@needs_hexagon
def test_an_emulated_hexagon_checks_and_is_never_timed():
    kernel = wb.build(staged_in_vtcm(), "hexagon -mcpu=v73")
    check = kernel.check()
    assert check.ok and "qemu-hexagon, compiled for v66" in check.where
    with pytest.raises(wb.WorkbenchError, match="never a timing"):
        kernel.measure()


@needs_hexagon
@pytest.mark.parametrize(
    ("old", "new"), [("C[i * 32 + j] =", "C[i * 32 + j + 33] ="), ("C[i * 32 + j] =", "*(float*)A =")]
)
def test_a_stray_write_faults_under_qemu(old, new):
    right = wb.build(add(4, 32), "hexagon")
    assert old in right.source
    stray = Kernel(replace(right.module, source=right.source.replace(old, new)), right.program, right.reference)
    with pytest.raises(KernelFault, match="crashed under qemu-hexagon"):
        stray.check()


def test_a_missing_emulator_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(wb.BuildError, match="apt-get install qemu-user"):
        wb.build(add(4, 4), "hexagon").check()


@pytest.mark.parametrize(
    ("program", "target", "message"),
    [(add(4, 4), "hexagon -mcpu=v55", "not a Hexagon with HVX"), (add(2**15, 2**15), "hexagon", "32 bits")],
)
def test_what_no_hexagon_can_run_is_refused(program, target, message):
    with pytest.raises(wb.BuildError, match=message):
        wb.build(program, target)


def test_assembly_is_for_processors():
    with pytest.raises(wb.WorkbenchError, match="compile_cuda"):
        assembly(wb.build(wb.autoschedule(add(4, 4), "cuda"), "cuda").module)
