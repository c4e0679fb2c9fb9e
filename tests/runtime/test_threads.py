"""Parallel loops on the thread pool. Nothing is timed: where threads must overlap, they wait for each other."""

import shutil
import subprocess
import sys
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from runtime.handmade import doubling, parallel_kernel, ramp
from support.fuzz import run_case
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import random_schedule
from workbench.runtime import KernelFault, backends
from workbench.targets.cpus import host_cores

FOUR = wb.Target("cpu", cores=4)
NAP = "int usleep(unsigned); usleep(100);"
needs_two_cores = pytest.mark.skipif(host_cores() < 2, reason="needs two cores")
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="needs a system compiler")


def meeting(target):
    """Each iteration waits for all the others to begin, and then stores its thread's number."""
    body = f"static _Atomic int arrived; for (++arrived; arrived % {target.cores};) {{ {NAP} }} B[i] = worker;"
    return parallel_kernel(doubling(target.cores), body, target)


def lower_triangle():
    @wb.loops
    def sums(A: wb.float32[40, 40], B: wb.float32[40, 40]):
        for t in range(40):
            for i in range(t):
                B[t, i] = B[t - 1, i] + A[t, i]

    sch = wb.Schedule(sums)
    sch.parallel("i")
    return sch


@pytest.mark.parametrize("compiler", ["", "ziglang"])
def test_every_compiler_runs_a_loop_on_all_of_its_threads(compiler, monkeypatch):
    if compiler:
        if not find_spec(compiler):
            pytest.skip("needs ziglang")
        monkeypatch.setenv("CC", f"{sys.executable} -m ziglang cc")
    cores = host_cores()

    assert sorted(meeting(wb.Target("cpu"))(ramp(cores))) == list(range(cores))
    check = wb.build(lower_triangle(), FOUR).check()
    assert check.ok and f", {min(4, cores)} thread" in check.where


def test_there_are_no_more_threads_than_cores():
    kernel = parallel_kernel(doubling(64), "B[i] = A[i] * 2;", wb.Target("cpu", cores=host_cores() + 3))

    assert f", {host_cores()} thread" in kernel.check().where


@needs_two_cores
def test_the_others_take_over_the_range_of_a_thread_that_is_held_up():
    # An even deal would leave 63 iterations behind the one that waits.
    body = f"static _Atomic int done; while (i == 0 && done < 96) {{ {NAP} }} ++done; B[i] = A[i] * 2;"
    kernel = parallel_kernel(doubling(128), body, wb.Target("cpu", cores=2))

    np.testing.assert_array_equal(kernel(ramp(128)), 2 * ramp(128))


@needs_two_cores
@pytest.mark.parametrize(("fault", "message"), [("__builtin_trap();", "crashed"), (f"for (;;) {{ {NAP} }}", "limit")])
def test_a_fault_on_another_thread_is_reported(fault, message):
    body = f"if (A[0] && worker) {{ {fault} }} while (A[0]) {{ {NAP} }}"
    kernel = parallel_kernel(doubling(8), body)
    kernel(np.zeros(8, "float32"))

    with pytest.raises(KernelFault, match=f"{message}.* while running the launch work"):
        kernel(ramp(8), time_limit=0.3 if message == "limit" else None)


STRESS = """
#include <stdlib.h>
static int runs[700], limit;
static atomic_int busy[8];
static void count(const void* arguments, long long first, long long last, int worker) {
  if (worker >= limit || busy[worker]++) abort();
  for (long long i = first; i < last; ++i) ++runs[i];
  --busy[worker];
}
int main(void) {
  start_threads(8, 1 << 20);
  for (int round = 0; round < 20000; ++round) {
    const int start = rand() % 20, stop = rand() % (round % 2 ? 700 : 30);
    parallel_for(count, 0, start, stop, limit = 1 + rand() % 8);
    for (int i = 0; i < 700; runs[i++] = 0)
      if (runs[i] != (start <= i && i < stop)) abort();
  }
}
"""


@needs_cc
def test_each_iteration_runs_once_in_loops_of_every_size_back_to_back(tmp_path):
    (tmp_path / "stress.c").write_text(Path(backends.__file__).with_name("threads.c").read_text() + STRESS)
    subprocess.run(["cc", "-O1", "-pthread", "stress.c", "-o", "stress"], cwd=tmp_path, check=True)

    assert subprocess.run([tmp_path / "stress"], timeout=100).returncode == 0


@needs_cc
@pytest.mark.parametrize("flags", [[], ["-fopenmp"]], ids=["serial", "openmp"])
def test_the_source_runs_without_the_runtime(flags, tmp_path):
    if flags and sys.platform == "darwin":
        pytest.skip("Apple's compiler has no OpenMP")
    kernel = wb.build(lower_triangle(), FOUR)
    main = f"""
static float a[1600], b[1600];
int main(void) {{
  for (int at = 0; at < 1600; ++at) a[at] = 1;
  {kernel.module.launches[0].name}(a, b);
  for (int at = 0; at < 1600; ++at) if (b[at] != (at / 40 > at % 40 ? at / 40 - at % 40 : 0)) return 1;
}}
"""
    (tmp_path / "kernel.c").write_text(kernel.source + main)
    subprocess.run(["cc", "-Wall", "-Werror", *flags, "kernel.c", "-o", "kernel"], cwd=tmp_path, check=True)

    assert subprocess.run([tmp_path / "kernel"]).returncode == 0


def test_the_lines_of_a_parallel_loop_know_their_loops():
    module = wb.build(lower_triangle(), FOUR).module
    lines = list(zip(module.source.splitlines(), module.origins, strict=True))[module.helper_lines :]

    def loops_of(text):
        return [origin.loops for line, origin in lines if text in line]

    assert loops_of("for (int i = first;") == loops_of("workbench_parallel_for(") == [("t", "i")]
    assert loops_of("for (int t =") == [("t",)]
    assert [origin.block for line, origin in lines if " + A[" in line] == ["B"]


def test_the_names_of_a_loops_function_do_not_hide_the_programs():
    first, worker = wb.placeholder((8, 8), name="first"), wb.placeholder((8,), name="worker")
    total = wb.compute((8, 8), lambda given, last: first[given, last] + worker[given], name="WORKBENCH_OWN_THREADS")
    sch = wb.Schedule(wb.program([first, worker], [total]))
    sch.parallel("last")

    assert wb.build(sch, FOUR).check().ok


def with_parallel_loops(program, rng, target):
    """A random schedule in which loops at any depth are then made parallel."""
    sch = random_schedule(program, rng, target)
    for block in sch.blocks():
        loops = sch.get_loops(block)
        for loop in rng.sample(loops, min(2, len(loops))):
            with suppress(wb.ScheduleError):
                sch.parallel(loop)
    return sch


@pytest.mark.parametrize("generator", [random_program, random_loops])
def test_a_parallel_loop_gets_all_that_it_needs_from_around_it(generator, cases):
    kernels = [run_case(rng, FOUR, generator, with_parallel_loops)[0] for _, rng in cases.each(range(8))]

    assert any("{.index = " in kernel.source for kernel in kernels)
