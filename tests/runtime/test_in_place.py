"""An array that plain loops update is copied first, wherever the kernel runs."""

import sys

import numpy as np
import pytest

import workbench as wb
from runtime.fake_cupy import DeviceArray, FakeGpu
from support.checks import bound
from support.ptx import require_nvrtc
from workbench.analysis.arithmetic import arithmetic
from workbench.runtime import jobs
from workbench.targets import devices


@wb.loops
def doubling(A: wb.float32[64]):
    for i in range(64):
        A[i] *= 2


def test_a_device_array_is_left_as_it_was(monkeypatch):
    require_nvrtc()

    def launch(A):
        A[:64] *= 2
        return 1

    monkeypatch.setitem(sys.modules, "cupy", FakeGpu({"A": launch}).cupy)
    monkeypatch.setattr(devices, "installed_gpu", lambda: devices.InstalledGpu("Fake H100", 90))
    given = DeviceArray(np.arange(64, dtype="float32"))

    result = wb.build(bound(doubling), "cuda -arch=sm_90")(given)

    np.testing.assert_array_equal([given.get(), result.get()], [np.arange(64), 2 * np.arange(64)])


def test_a_sample_of_thread_blocks_is_checked(monkeypatch):
    monkeypatch.setattr("workbench.runtime.checking.sampling.MAX_WORK", 100)

    @wb.loops
    def shifted(A: wb.float32[65], B: wb.float32[64]):
        for i in range(64):
            B[i] += A[i + 1]

    sch = wb.Schedule(shifted)
    sch.cache_read("B", "A", "global")
    kernel = wb.build(bound(sch.program), "cuda")

    result = jobs.check(kernel.module, jobs.for_evaluating(kernel.program), shifted, {}, 0)

    assert result.ok and "a sample of" in result.where


def test_a_triangle_counts_half_the_arithmetic_of_its_box():
    @wb.loops
    def lower_half(A: wb.float32[100, 100]):
        for i in range(100):
            for j in range(i + 1):
                A[i, j] *= 2

    assert arithmetic(lower_half) == pytest.approx(5050, rel=0.01)
