"""What a call of a CPU kernel costs beside NumPy's and PyTorch's, and how much threads slow down under other work.

Each side is timed in turns with its peer. Run it on an idle machine, with any compiler in $CC.
"""

# To mypy, a shape such as `float32[size, size]` is no type.
# mypy: disable-error-code="index, no-untyped-def, valid-type"

import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from importlib.util import find_spec
from operator import matmul
from statistics import median
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.common import Array, checked_error, random_inputs, run_from_a_checkout

_ROUNDS = 5
_ROUND_SECONDS = 0.2
_SETTLE_SECONDS = 0.2  # OpenBLAS's idle threads spin for a while


def doubling(size: int) -> wb.Program:
    a = wb.placeholder((size,), name="A")
    return wb.program([a], [wb.compute((size,), lambda i: a[i] * 2, name="B")])


def stencil(size: int, steps: int) -> wb.Schedule:
    """Two short parallel loops in each of many time steps."""

    def jacobi(A: wb.float32[size, size], B: wb.float32[size, size]):
        for _ in range(steps):
            for i in range(1, size - 1):
                for j in range(1, size - 1):
                    B[i, j] = 0.25 * (A[i - 1, j] + A[i + 1, j] + A[i, j - 1] + A[i, j + 1])
            for y in range(1, size - 1):
                for x in range(1, size - 1):
                    A[y, x] = 0.25 * (B[y - 1, x] + B[y + 1, x] + B[y, x - 1] + B[y, x + 1])

    sch = wb.Schedule(wb.loops(jacobi))
    for rows, columns in (("i", "j"), ("y", "x")):
        sch.parallel(rows)
        sch.vectorize(sch.split(columns, [None, 16])[1])
    return sch


def triangle(size: int) -> wb.Schedule:
    """The last iteration of the parallel loop does the most work, and the first none."""

    def gram(A: wb.float32[size, size], C: wb.float32[size, size]):
        for i in range(size):
            for j in range(i):
                for k in range(size):
                    C[i, j] += A[i, k] * A[j, k]

    sch = wb.Schedule(wb.loops(gram))
    sch.parallel("i")
    return sch


def samples_us(call: Callable[[], object]) -> list[float]:
    time.sleep(_SETTLE_SECONDS)
    samples = []
    end = time.perf_counter() + _ROUND_SECONDS
    while (start := time.perf_counter()) < end:
        call()
        samples.append(1e6 * (time.perf_counter() - start))
    return samples


def call_cost(name: str, program: wb.Program, peer: Callable[..., Array]) -> str:
    kernel = wb.build(wb.autoschedule(program, "cpu"), "cpu")
    return cost_row(name, kernel, kernel, peer, random_inputs(program))


def operator_cost(name: str, program: wb.Program, peer: Callable[..., Any], as_parameters: bool = False) -> str:
    """With Parameters, autograd records the call."""
    import torch

    kernel = wb.build(wb.autoschedule(program, "cpu"), "cpu")
    inputs = [torch.tensor(values, requires_grad=as_parameters) for values in random_inputs(program)]
    return cost_row(name, kernel, kernel.as_torch(), peer, inputs)


def cost_row(
    name: str, kernel: wb.Kernel, ours: Callable[..., Any], peer: Callable[..., Any], inputs: Sequence[Any]
) -> str:
    results = [function(*inputs) for function in (ours, peer)]
    got, expected = (each if isinstance(each, np.ndarray) else each.numpy(force=True) for each in results)
    checked_error(name, got, expected)
    calls, peers = [], []
    for _ in range(_ROUNDS):
        calls += samples_us(partial(ours, *inputs))
        peers += samples_us(partial(peer, *inputs))
    time.sleep(_SETTLE_SECONDS)
    own, call, theirs = kernel.measure().median_us, median(calls), median(peers)
    return f"{name:<22}{own:>10.1f}{call:>10.1f}{call - own:>10.1f}{theirs:>10.1f}{call / theirs:>15.2f}x"


def cost_heading(caller: str, peer: str) -> str:
    return f"{f'{caller}, µs':<22}{'kernel':>10}{'call':>10}{'added':>10}{peer:>10}{f'call / {peer}':>16}"


def operator_costs() -> None:
    if not find_spec("torch"):
        print("\nas_torch is not measured, since PyTorch is not installed.")
        return
    print(f"\n{cost_heading('as_torch', 'PyTorch')}")
    for size in (16, 128, 512):
        print(operator_cost(f"matmul {size}", wb.ops.matmul(size, size, size), matmul), flush=True)
    print(operator_cost("matmul 16, Parameters", wb.ops.matmul(16, 16, 16), matmul, as_parameters=True), flush=True)
    for size in (2**10, 2**18):
        print(operator_cost(f"2 * a, {size:,}", doubling(size), lambda a: a * 2), flush=True)


@contextmanager
def busy(processes: int) -> Iterator[None]:
    """Other work on the cores. Each process has a session of its own, since Linux may share time out by session."""
    spin = "import os\nparent = os.getppid()\nprint(flush=True)\nwhile os.getppid() == parent: sum(range(100000))"
    start = partial(subprocess.Popen, [sys.executable, "-c", spin], stdout=subprocess.PIPE, start_new_session=True)
    others = [start() for _ in range(processes)]
    try:
        for other in others:
            assert other.stdout
            other.stdout.readline()
        yield
    finally:
        for other in others:
            other.kill()
            other.communicate()


def mean_us(kernel: wb.Kernel) -> float:
    """A median would hide the runs that lost their core."""
    return float(np.mean(kernel.measure().samples_us))


def under_load(name: str, sch: wb.Schedule, cores: int) -> str:
    threaded, serial = (wb.build(sch, wb.Target("cpu", cores=count)) for count in (cores, 1))
    speedups, with_one, with_many = [], [], []
    for _ in range(_ROUNDS):
        idle = mean_us(threaded)
        speedups.append(mean_us(serial) / idle)
        with busy(1):
            with_one.append(mean_us(threaded) / idle)
        with busy(cores):
            with_many.append(mean_us(threaded) / idle)
    ratios = "".join(f"{median(each):>15.2f}x" for each in (speedups, with_one, with_many))
    return f"{name:<32}{idle / 1000:>8.2f}{ratios}"


def main() -> None:
    print(cost_heading("plain call", "NumPy"))
    for size in (16, 128, 512):
        print(call_cost(f"matmul {size}", wb.ops.matmul(size, size, size), np.matmul), flush=True)
    for size in (2**10, 2**18, 2**24):
        print(call_cost(f"2 * a, {size:,}", doubling(size), lambda a: a * 2), flush=True)
    operator_costs()

    cores = wb.Target("cpu").cpu.cores
    headings = "".join(f"{each:>16}" for each in ("over 1 thread", "beside 1 busy", f"beside {cores} busy"))
    print(f"\n{f'{cores} threads':<32}{'idle, ms':>8}{headings}")
    for name, sch in (
        ("matmul 1024", wb.autoschedule(wb.ops.matmul(1024, 1024, 1024), "cpu")),
        ("triangle 384", triangle(384)),
        ("stencil 256, 2,000 loops", stencil(258, 1000)),
        ("stencil 1024, 200 loops", stencil(1026, 100)),
    ):
        print(under_load(name, sch, cores), flush=True)
    print(f"Fair shares give {(cores + 1) / cores:.2f}x beside 1 busy process, and 2.00x beside {cores}.")


if __name__ == "__main__":
    run_from_a_checkout(main)
