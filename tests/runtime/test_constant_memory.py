"""Who fills a GPU's constant memory, and when, against a stand-in for CuPy."""

import sys

import numpy as np
import pytest

import workbench as wb
from runtime.fake_cupy import DeviceArray, FakeGpu
from support.ptx import require_nvrtc
from workbench.targets import devices

require_nvrtc()
X = np.arange(8, dtype="float32")


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    def double(W, T):
        T[:8] = 2 * W
        return 30

    def scale(X, Y):
        (weights,) = fake.constants.values()
        Y[:] = X * weights[:8]
        return 5

    fake = FakeGpu({"T": double, "Y": scale})
    monkeypatch.setitem(sys.modules, "cupy", fake.cupy)
    monkeypatch.setattr(devices, "installed_gpu", lambda: devices.InstalledGpu("Fake H100", 90))
    monkeypatch.setattr("workbench.runtime.kernel.in_worker", lambda job, *arguments, time_limit: job(*arguments))
    return fake


def scaling(factor):
    """Y = X * W, or with a `factor` of 2, Y = X * T where a setup launch computes T = 2 * W."""
    x, w = wb.placeholder((8,), name="X"), wb.placeholder((8,), name="W", constant=True)
    used = w if factor == 1 else wb.compute((8,), lambda t: w[t] * 2, name="T")
    sch = wb.Schedule(wb.program([x, w], [wb.compute((8,), lambda i: x[i] * used[i], name="Y")]))
    sch.bind("i", "threadIdx.x")
    sch.cache_read("Y", 1, "constant")
    return wb.build(sch, "cuda -arch=sm_90")


def on_gpu(values):
    return DeviceArray(np.require(values, requirements="O").copy())


@pytest.mark.parametrize("factor", [1, 2])
def test_unbound_weights_are_filled_in_every_call(factor):
    kernel = scaling(factor)
    weights = on_gpu(X)

    for step in range(3):
        weights.values[:] = X + step
        np.testing.assert_array_equal(kernel(on_gpu(X), weights).get(), factor * X * (X + step))
        np.testing.assert_array_equal(kernel(X, X - step), factor * X * (X - step))
    assert kernel.check().ok


def test_a_call_that_fills_waits_for_the_last_one(gpu):
    kernel = scaling(1)
    for _ in range(3):
        kernel(on_gpu(X), on_gpu(X))

    assert gpu.waits == [1, 2]  # the launches before each event


@pytest.mark.parametrize("factor", [1, 2])
def test_bound_kernels_of_one_source_are_each_filled_once(gpu, factor):
    kernel = scaling(factor)
    bound = {step: kernel.bind(W=X + step) for step in (1, 2)}

    for step in (1, 2, 1, 2):
        np.testing.assert_array_equal(bound[step](on_gpu(X)).get(), factor * X * (X + step))
    assert gpu.fills == 2 and not gpu.waits


def test_only_a_bound_kernel_can_be_captured(gpu):
    kernel = scaling(1)
    bound = kernel.bind(W=X)
    bound(on_gpu(X))
    x = on_gpu(X)

    gpu.begin()
    with pytest.raises(wb.WorkbenchError, match=r"kernel\.bind"):
        kernel(x, x)
    y = bound(x)
    gpu.end().launch(None)
    np.testing.assert_array_equal(y.get(), X * X)
    assert gpu.graph_sizes == [1]


@pytest.mark.parametrize(("factor", "setup_us"), [(1, 0), (2, 30)])
def test_filling_is_not_timed(factor, setup_us):
    timing = scaling(factor).measure()

    assert (timing.median_us, timing.setup_us) == pytest.approx((5, setup_us))
