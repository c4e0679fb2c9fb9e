"""The benchmarks' schedule and their plumbing. Nothing here asserts a time."""

import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from benchmarks import calls, common, compiler, cpu
from benchmarks.polybench import KERNELS
from benchmarks.polybench import cpu as polybench
from benchmarks.sass import marks
from benchmarks.schedules import gpu_matmul
from support.tools import needs_nvrtc

ROOT = Path(__file__).parents[2]


@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_80", "sm_90"])
@pytest.mark.parametrize("size", [1024, 4096])
def test_the_hand_schedule_compiles_to_a_loop_of_little_but_multiplies(size, arch):
    kernel = wb.build(gpu_matmul(size, size, size), wb.Target("cuda", arch=arch))
    found = marks(kernel)["C"]

    assert found.spill_bytes == 0 and found.registers <= 128
    assert found.async_copies and found.count(r"LDG\b") == found.count("STS") == 0
    assert set(re.findall(r"copy_async<(\d+)>", kernel.source)) == {"16"}
    # Every load that we ask for is a vector. NVRTC's output varies between runs, and in some has a stray narrow one.
    reads = re.findall(r" = (\S+ \S+&)?[AB]_shared\[", kernel.source)
    assert set(reads) == {"*(const float4*)&"}
    assert found.wide_shared_loads >= 0.92 * found.shared_loads > 0
    assert found.count("FFMA") >= 10 * found.shared_loads and found.ffma_share > 0.85
    assert found.count(r"BAR\.") == 1
    assert found.divisions == 0


@needs_nvrtc
def test_the_marks_tell_a_slow_kernel_apart():
    A, D = wb.placeholder((64, 999), "float32", name="A"), wb.placeholder((999,), "float32", name="D")
    k = wb.reduce_axis(999, name="k")
    sch = wb.Schedule(wb.program([A, D], [wb.compute((64,), lambda i: wb.sum(A[i, k] / D[k], axis=k), name="S")]))
    sch.bind("i", "threadIdx.x")
    found = marks(wb.build(sch, "cuda -arch=sm_90"))["S"]

    assert found.divisions > 0 and found.ffma_share < 0.5 and found.async_copies == found.shared_loads == 0


@pytest.mark.parametrize("shape", [(128, 192, 96), (100, 67, 45)])
@pytest.mark.parametrize("options", [{}, {"block": (128, 128), "thread": (16, 8), "stages": 3}])
def test_the_hand_schedule_computes_the_product(shape, options):
    m, n, k = shape
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-9, 10, size).astype("float32") for size in ((m, k), (k, n)))

    np.testing.assert_array_equal(wb.build(gpu_matmul(m, n, k, **options))(a, b), a @ b)


def test_the_hand_schedule_is_right_at_the_benchmarks_size():
    assert wb.build(gpu_matmul(1024, 1024, 1024)).check().ok


def test_the_hand_schedule_has_no_wasted_sector_or_bank_conflict():
    (launch,) = wb.build(gpu_matmul(1024, 1024, 1024)).report().launches

    assert {(each.bytes, each.sectors or each.bank_ways) for each in launch.accesses} == {(16, 16), (16, 1)}


@pytest.mark.parametrize("wrong", [1.01, np.nan])
def test_a_wrong_result_ends_a_benchmark(wrong):
    with pytest.raises(SystemExit, match="product is wrong"):
        common.checked_error("product", np.array([1, wrong]), np.ones(2))


@needs_nvrtc
def test_with_no_gpu_a_bare_checkout_shows_the_marks_and_no_time():
    script = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['islpy', 'platformdirs', 'IPython', 'torch']));"
        "import os; del os.environ['WORKBENCH_CACHE_DIR']; runpy.run_module('benchmarks.gpu', run_name='__main__')"
    )
    shown = subprocess.check_output([sys.executable, "-c", script, "hand", "1024"], cwd=ROOT, text=True)

    assert "hand matmul 1024x1024x1024: not measured" in shown and "% FFMA" in shown and "µs" not in shown


def test_the_cpu_benchmark_gives_a_ratio(monkeypatch, capsys):
    monkeypatch.setattr(cpu, "_ROUNDS", 1)

    case = cpu.Case("small", wb.ops.matmul(48, 40, 56), cpu._multiplying)

    assert cpu.compare(case, wb.Target("cpu")) > 0
    assert re.search(r"small .* (NumPy|PyTorch) .* \d+\.\d\d×", capsys.readouterr().out)


def test_the_polybench_benchmark_checks_against_gcc_and_gives_a_ratio(monkeypatch, tmp_path):
    monkeypatch.setattr(polybench, "_ROUNDS", 1)
    monkeypatch.setitem(KERNELS, "syrk", replace(KERNELS["syrk"], timed_size=24))

    assert polybench.compare("syrk", tmp_path) > 0


def test_the_compiler_benchmark_runs_on_huge_tensors(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)
    *times, _ = compiler.in_new_process(1_000_000, str(tmp_path))

    assert len(times) == 4 and all(each > 0 for each in times)


def test_the_loops_that_are_timed_under_load_are_parallel_and_right():
    for sch in (calls.stencil(20, 3), calls.triangle(12)):
        kernel = wb.build(sch, "cpu")
        with calls.busy(1):
            assert "workbench_parallel_for" in kernel.source and kernel.check().ok
