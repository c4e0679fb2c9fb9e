"""The GPU path's own logic, against a stand-in for CuPy. test_gpu.py runs it on a real one."""

import pickle
import sys
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from runtime.fake_cupy import CudaError, DeviceArray, FakeGpu, OutOfMemoryError
from runtime.handmade import cpu_doubling, cuda_kernel, doubling, packed_product, ramp
from support.ptx import require_nvrtc
from workbench.codegen.module import Repeat
from workbench.errors import WorkbenchError
from workbench.runtime import Kernel, KernelFault
from workbench.runtime.backends import graph_timing
from workbench.runtime.backends.gpu import why_no_gpu
from workbench.targets import Target, devices

require_nvrtc()
HOPPER = Target("cuda", arch="sm_90")


def pack(W, P):
    P[:64] = 2 * W[::-1]
    return 30


def apply(A, P, C):
    C[:] = A * P[63::-1]
    return 5


def work(A, B):
    B[:] = 2 * A
    return 1e6


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    fake = FakeGpu({"pack": pack, "apply": apply, "work": work})
    monkeypatch.setitem(sys.modules, "cupy", fake.cupy)
    monkeypatch.setattr(devices, "installed_gpu", lambda: devices.InstalledGpu("Fake H100", 90))
    monkeypatch.setattr("workbench.runtime.kernel.in_worker", lambda job, *arguments, time_limit: job(*arguments))
    return fake


def gpu_doubling(target=HOPPER, **launch):
    return cuda_kernel(doubling(8), "B[t] = A[t] * 2;", 8, target=target, **launch)


def test_numpy_arrays_go_to_the_gpu_and_back():
    kernel = packed_product(HOPPER)

    np.testing.assert_array_equal(kernel(ramp(64)[::-1], ramp(64)), 2 * ramp(64)[::-1] * ramp(64))
    assert kernel.check().ok and kernel.check().where == "GPU (Fake H100)"


def test_gpu_outputs_start_poisoned(gpu):
    gpu.kernels["work"] = lambda A, B: 1

    assert np.isnan(gpu_doubling()(ramp(8))).all()


def test_timing_replays_a_graph_of_twenty_calls(gpu):
    timing = packed_product(HOPPER).measure()

    assert (timing.median_us, timing.setup_us, timing.spread) == pytest.approx((5, 30, 0))
    assert len(timing.samples_us) == 15 and gpu.graph_sizes[-1] == 20


def test_timing_a_slow_kernel_takes_few_calls(gpu):
    assert gpu_doubling().measure().median_us == pytest.approx(1e6)
    assert len(gpu.launched) < 10


def test_large_dynamic_shared_memory_is_requested_before_the_launch():
    assert gpu_doubling(dynamic_shared_bytes=100_000).check().ok


def test_host_loop_counters_reach_the_gpu_as_64_bit_integers(gpu):
    kernel = gpu_doubling()
    gpu.kernels["work"] = lambda A, B, k: np.put(B, k, 2 * A[k]) or 1
    module = replace(kernel.module, steps=(Repeat(8, kernel.module.steps),))

    assert Kernel(module, kernel.program, kernel.reference).check().ok


@pytest.mark.parametrize("values", [ramp(8), ramp(16)[::2], ramp(9)[1:]], ids=["plain", "strided", "misaligned"])
def test_device_arrays_come_back_as_device_arrays(values):
    result = gpu_doubling()(DeviceArray(values))

    assert isinstance(result, DeviceArray)
    np.testing.assert_array_equal(result.get(), 2 * values)


def test_foreign_device_arrays_mix_with_host_arrays():
    foreign = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=lambda: DeviceArray(ramp(64)))

    np.testing.assert_array_equal(packed_product(HOPPER)(foreign, ramp(64)).get(), 2 * ramp(64) ** 2)


def test_another_librarys_input_has_been_read_when_the_call_returns(gpu):
    """PyTorch may then reuse its memory on a stream that knows nothing of ours."""
    foreign = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=lambda: DeviceArray(ramp(8)))

    gpu_doubling()(DeviceArray(ramp(8)))
    assert (len(gpu.launched), gpu.finished) == (1, 0)
    gpu_doubling()(foreign)
    assert (len(gpu.launched), gpu.finished) == (2, 2)


@pytest.mark.parametrize("part", [slice(8), slice(0, 16, 2), slice(1, 9)], ids=["plain", "strided", "misaligned"])
def test_out_on_the_gpu_is_filled_and_returned(gpu, part):
    out = DeviceArray(np.zeros(16, "float32")[part])

    assert gpu_doubling()(ramp(8), out=out) is out and gpu.finished == 0
    np.testing.assert_array_equal(out.get(), 2 * ramp(8))


def test_another_librarys_out_has_been_written_when_the_call_returns(gpu):
    memory = DeviceArray(np.zeros(8, "float32"))
    foreign = SimpleNamespace(__dlpack_device__=lambda: (2, 0), __dlpack__=lambda: memory)

    assert gpu_doubling()(DeviceArray(ramp(8)), out=foreign) is foreign and gpu.finished == 1
    np.testing.assert_array_equal(memory.get(), 2 * ramp(8))


@pytest.mark.parametrize(
    ("out", "message"),
    [
        (lambda memory: DeviceArray(memory[4:12]), "overlaps the input A"),
        (lambda memory: DeviceArray(ramp(9)), "output B must have shape"),
        (lambda memory: DeviceArray(ramp(8), device=1), "different GPUs"),
        (lambda memory: ramp(8), "output B is on the host"),
        (lambda memory: SimpleNamespace(__cuda_array_interface__={"data": (64, True)}), "read-only"),
    ],
)
def test_a_bad_out_on_the_gpu_is_refused_before_any_launch(gpu, out, message):
    memory = ramp(16)

    with pytest.raises(WorkbenchError, match=message):
        gpu_doubling()(DeviceArray(memory[:8]), out=out(memory))
    assert not gpu.launched


def test_a_kernel_can_be_pickled_after_a_call_on_device_arrays():
    bound = packed_product(HOPPER).bind(W=DeviceArray(ramp(64)))
    expected = bound(DeviceArray(ramp(64))).get()

    np.testing.assert_array_equal(pickle.loads(pickle.dumps(bound))(DeviceArray(ramp(64))).get(), expected)


def test_a_timing_first_warms_the_clocks_of_a_gpu_that_has_been_idle(monkeypatch):
    monkeypatch.setattr(graph_timing, "_last_busy", float("-inf"))
    busy_us = 0

    def replay(calls):
        nonlocal busy_us
        taken = calls * (50 if busy_us < 100_000 else 10)
        busy_us += taken
        return taken

    assert graph_timing.sample_graph(lambda calls: lambda: replay(calls)) == [10] * 15


def test_a_bound_kernel_launches_its_setup_once_on_the_gpu(gpu):
    bound = packed_product(HOPPER).bind(W=DeviceArray(ramp(64)))

    results = [bound(DeviceArray(ramp(64) * n)).get()[3] for n in (1, 2)]

    assert results == [32, 64] and gpu.launched == ["pack", "apply", "apply"]


def test_device_arrays_are_validated():
    with pytest.raises(WorkbenchError, match="must have shape"):
        gpu_doubling()(DeviceArray(ramp(9)))
    with pytest.raises(WorkbenchError, match="different GPUs"):
        packed_product(HOPPER)(DeviceArray(ramp(64)), DeviceArray(ramp(64), device=1))
    with pytest.raises(WorkbenchError, match="CPU kernel cannot read arrays on a GPU"):
        cpu_doubling()(DeviceArray(ramp(8)))


@pytest.mark.parametrize(
    ("error", "kind", "message"),
    [
        (CudaError("cudaErrorIllegalAddress"), KernelFault, "launch work failed.*IllegalAddress"),
        (OutOfMemoryError("8 bytes"), WorkbenchError, "too little free memory"),
    ],
)
def test_cuda_errors_become_workbench_errors(gpu, error, kind, message):
    def broken(A, B):
        raise error

    gpu.kernels["work"] = broken

    with pytest.raises(kind, match=message):
        gpu_doubling()(ramp(8))


@pytest.mark.parametrize(("arch", "where"), [("sm_80", "GPU"), ("sm_90a", "GPU"), ("sm_100", "emulator")])
def test_only_a_newer_architecture_falls_back_to_the_emulator(arch, where):
    check = gpu_doubling(Target("cuda", arch=arch)).check()

    assert check.ok and check.where.startswith(where)


def test_a_gpu_without_cupy_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)

    assert "loop-workbench[gpu]" in why_no_gpu(gpu_doubling().module)


def test_a_cupy_that_does_not_load_is_not_to_be_installed_over(monkeypatch, tmp_path):
    (tmp_path / "cupy.py").write_text("raise ImportError('libcudart.so.12: cannot open shared object file')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "cupy")

    with pytest.raises(WorkbenchError, match="installed but does not load: libcudart") as failure:
        gpu_doubling()(ramp(8))
    assert "pip" not in str(failure.value)
