"""CPU kernels stay loaded between calls, which must change nothing but the time that a call takes."""

import gc
import os
import pickle
import signal
import sys
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from runtime.handmade import cpu_doubling, cpu_kernel, doubling, ramp
from workbench.errors import BuildError
from workbench.runtime import KernelFault, resident
from workbench.runtime.worker import in_worker, stop_worker

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")


def counting():
    """Stores how many times it has been called since it was loaded."""
    return cpu_kernel(doubling(1), "static int calls; B[0] = ++calls;")


def shared_mappings():
    """In this process, and in the worker."""
    worker = in_worker(os.getpid, time_limit=60)
    return [Path(f"/proc/{process}/maps").read_text().count("workbench-arrays") for process in ("self", worker)]


def test_a_kernel_is_loaded_once_and_again_in_a_new_worker():
    stop_worker()
    kernel = counting()

    assert [kernel(ramp(1))[0] for _ in range(3)] == [1, 2, 3]
    worker = in_worker(os.getpid, time_limit=60)
    os.kill(worker, signal.SIGKILL)
    os.waitid(os.P_PID, worker, os.WEXITED | os.WNOWAIT)
    assert kernel(ramp(1))[0] == 1


def test_results_are_the_callers_own():
    kernel = cpu_doubling()

    first, second = kernel(ramp(8)), kernel(-ramp(8))

    assert first.flags.owndata and first.tolist() == (-second).tolist() == (2 * ramp(8)).tolist()
    assert pickle.loads(pickle.dumps(kernel))(first).tolist() == (4 * ramp(8)).tolist()


def test_an_update_in_place_starts_afresh_in_each_call():
    @wb.loops
    def add(A: wb.float32[4], B: wb.float32[4]):
        for i in range(4):
            B[i] += A[i]

    kernel = wb.build(add, "cpu")
    bound = kernel.bind(B=ramp(4))
    b = ramp(4)

    for _ in range(2):
        assert kernel(ramp(4), b).tolist() == bound(ramp(4)).tolist() == [2, 4, 6, 8]
    assert b.tolist() == [1, 2, 3, 4]


@pytest.mark.parametrize("fault", ["((float*)A)[0] = 1;", "B[64] = 1;", "for (volatile int on = 1; on;) {}"])
def test_a_fault_in_a_later_call_is_reported_and_the_kernel_works_again(fault):
    kernel = cpu_kernel(doubling(8), f"if (A[0] < 0) {{ {fault} }} B[0] = A[0];")
    assert kernel(ramp(8))[0] == 1

    with pytest.raises(KernelFault, match="while running the launch work"):
        kernel(-ramp(8), time_limit=0.3 if "for" in fault else None)

    assert kernel(ramp(8))[0] == 1


def test_a_kernel_that_does_not_compile_leaves_the_others_working():
    with pytest.raises(BuildError, match="could not compile"):
        cpu_kernel(doubling(8), "nonsense")(ramp(8))

    assert cpu_doubling()(ramp(8))[7] == 16


@needs_proc
def test_only_live_and_recent_kernels_stay_loaded(monkeypatch):
    stop_worker()
    gc.collect()
    here, _ = shared_mappings()
    monkeypatch.setattr(resident, "MOST_KERNELS", 3)
    kernels = [cpu_doubling() for _ in range(5)]
    descriptors = len(os.listdir("/proc/self/fd"))

    assert [kernel(ramp(8))[0] for kernel in kernels * 2] == [2] * 10
    assert shared_mappings() == [here + 6, 6]
    assert len(os.listdir("/proc/self/fd")) == descriptors
    del kernels
    cpu_doubling()(ramp(8))
    assert shared_mappings() == [here + 2, 2]


@needs_proc
def test_a_kernel_with_much_of_the_memory_keeps_none_of_it(monkeypatch):
    monkeypatch.setattr(resident, "installed_memory", lambda: 16)

    assert cpu_doubling()(ramp(8))[7] == 16
    assert shared_mappings()[1] == 0


def test_arrays_are_shared_through_a_temporary_file_where_there_is_no_memfd(monkeypatch):
    monkeypatch.delattr(os, "memfd_create", raising=False)

    np.testing.assert_array_equal(cpu_doubling()(ramp(8)), 2 * ramp(8))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_shares_no_arrays_with_its_parent():
    stop_worker()
    kernel = counting()
    result = kernel(ramp(1))
    child = os.fork()
    if not child:
        try:
            result[0] = -1
            os._exit(0 if kernel(ramp(1))[0] == 1 else 1)
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    assert (result[0], kernel(ramp(1))[0]) == (1, 2)
