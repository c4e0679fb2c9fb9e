import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from runtime.handmade import cpu_doubling, cpu_kernel, cuda_kernel, doubling, parallel_kernel, ramp
from workbench.errors import WorkbenchError
from workbench.runtime import KernelFault
from workbench.runtime.worker import in_worker

ENDLESS = "for (volatile int on = 1; on;) {}"
TESTS = str(Path(__file__).parents[1])


def worker_id():
    return in_worker(os.getpid, time_limit=60)


def alive(process_id):
    state = subprocess.run(["ps", "-o", "stat=", "-p", str(process_id)], capture_output=True, text=True).stdout
    return state.strip()[:1] not in ("", "Z")


@pytest.mark.parametrize("body", ["B[1000000] = 1;", "((float*)A)[0] = 1;", "__builtin_trap();"])
def test_a_crash_is_reported_and_the_next_call_works(body):
    with pytest.raises(KernelFault, match=r"crashed .* while running the launch work"):
        cpu_kernel(doubling(8), body)(ramp(8))

    assert cpu_doubling().check().ok


def test_a_hang_is_stopped_at_the_time_limit(monkeypatch):
    stuck = worker_id()
    monkeypatch.setenv("WORKBENCH_TIME_LIMIT", "0.5")

    with pytest.raises(KernelFault, match=r"time limit of 0\.5 s"):
        cpu_kernel(doubling(8), ENDLESS).measure()

    assert not alive(stuck)
    assert cpu_doubling().check(time_limit=60).ok


@pytest.mark.parametrize("limit", [0, -1, "soon", float("nan")])
def test_a_time_limit_must_be_a_positive_number(limit):
    with pytest.raises(WorkbenchError, match="positive number of seconds"):
        cpu_doubling().check(time_limit=limit)


def test_an_interrupt_stops_the_job():
    stuck = worker_id()
    timer = threading.Timer(0.3, signal.pthread_kill, (threading.main_thread().ident, signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            cpu_kernel(doubling(8), ENDLESS)(ramp(8))
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, previous)

    assert not alive(stuck)
    assert cpu_doubling().check().ok


def test_a_worker_that_died_while_idle_is_replaced():
    first = worker_id()
    os.kill(first, signal.SIGKILL)
    os.waitid(os.P_PID, first, os.WEXITED | os.WNOWAIT)

    assert worker_id() != first


def test_threads_each_get_their_own_answer():
    kernel = cpu_doubling()

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: kernel(ramp(8) * n)[0], range(40)))

    assert results == [2 * n for n in range(40)]


def test_large_local_arrays_fit_on_the_stack():
    body = "volatile float L[1 << 23]; L[i] = A[i]; B[i] = L[i] * 2; int usleep(unsigned); usleep(1000);"

    assert parallel_kernel(doubling(8), body).check().ok


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_worker_keeps_nothing_of_finished_kernels():
    def held_after(sizes):
        for n in sizes:
            assert cpu_doubling(n).check().ok
            assert cuda_kernel(doubling(n), "B[t] = A[t] * 2;", n).check().ok
        folder = Path(f"/proc/{worker_id()}")
        maps = (folder / "maps").read_text()
        return maps.count("code.so"), maps.count("---p"), len(list((folder / "fd").iterdir()))

    assert held_after([9]) == held_after(range(1, 6))


def test_an_unguarded_script_works_and_its_worker_dies_with_it(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(f"""
import os, sys
sys.path.append({TESTS!r})
from runtime.handmade import *
from workbench.runtime.worker import in_worker
print(in_worker(os.getpid, time_limit=60), {TESTS!r} in in_worker(eval, "__import__('sys').path", time_limit=60))
sys.stdout.flush()
cpu_kernel(doubling(8), {ENDLESS!r})(ramp(8))
""")
    with subprocess.Popen([sys.executable, script], stdout=subprocess.PIPE, text=True) as parent:
        worker, inherited = parent.stdout.readline().split()
        time.sleep(0.3)
        parent.kill()
    deadline = time.monotonic() + 10
    while alive(worker) and time.monotonic() < deadline:
        time.sleep(0.05)

    assert inherited == "True"
    assert not alive(worker)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_gets_a_worker_of_its_own():
    ours = worker_id()
    child = os.fork()
    if not child:
        try:
            os._exit(0 if worker_id() != ours else 1)
        finally:
            os._exit(2)

    assert os.waitpid(child, 0)[1] == 0
    assert worker_id() == ours
