"""Exported CUDA, built as its README says and run by its own main. A rehearsal only builds one."""

import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import no_type_check

import numpy as np

import workbench as wb
from benchmarks.hardware.device import Device, Row, attempted


def winograd(target: wb.Target) -> wb.Kernel:
    program = wb.ops.conv2d_winograd(1, 8, 8, 16, 16, tile=2, constant_weights=True)
    return wb.build(wb.autoschedule(program, target), target)


def half_matmul(target: wb.Target) -> wb.Kernel:
    return wb.build(wb.autoschedule(wb.ops.matmul(48, 40, 64, "float16", out_dtype="float16"), target), target)


def lookup(target: wb.Target) -> wb.Kernel:
    table, ids = wb.placeholder((50, 8), name="table"), wb.placeholder((6,), "int32", name="ids")
    rows = wb.compute((6, 8), lambda i, j: table[ids[i], j], name="rows")
    kernel = wb.build(wb.autoschedule(wb.program([table, ids], [rows]), target), target)
    return kernel.bind(table=np.arange(400, dtype="float32").reshape(50, 8))


def scaling(target: wb.Target) -> wb.Kernel:
    """Y = X * T, where the setup computes T = 2 * W, and T is read from constant memory."""
    x, w = wb.placeholder((8,), name="X"), wb.placeholder((8,), name="W", constant=True)
    doubled = wb.compute((8,), lambda t: w[t] * 2, name="T")
    sch = wb.Schedule(wb.program([x, w], [wb.compute((8,), lambda i: x[i] * doubled[i], name="Y")]))
    sch.bind("i", "threadIdx.x")
    sch.cache_read("Y", 1, "constant")
    return wb.build(sch, target)


@no_type_check  # to mypy, a shape is no type
def factorization(target: wb.Target) -> wb.Kernel:
    def lu(A: wb.float64[12, 12]):  # type: ignore[valid-type]
        for k in range(12):
            for i in range(k + 1, 12):
                A[i, k] /= A[k, k]
            for i in range(k + 1, 12):
                for j in range(k + 1, 12):
                    A[i, j] -= A[i, k] * A[k, j]

    sch = wb.Schedule(wb.loops(lu))
    for block in sch.blocks():
        sch.bind(sch.get_loops(block)[1], "blockIdx.x")
    return wb.build(sch, target)


KERNELS: dict[str, Callable[[wb.Target], wb.Kernel]] = {
    "a setup launch, and large shared memory": winograd,
    "float16 on tensor cores": half_matmul,
    "weights, and an index from data": lookup,
    "constant memory": scaling,
    "host loops, in place": factorization,
}


def stated_command(folder: Path) -> list[str]:
    """What the README of the one kernel in `folder` says to build it with."""
    (readme,) = folder.glob("*README.md")
    (command,) = re.findall(r"```sh\n(.*)", readme.read_text(encoding="utf-8"))
    return shlex.split(command)


def exported_kernels(device: Device) -> Iterator[Row]:
    names = ["constant memory"] if device.rehearsal else list(KERNELS)
    with ThreadPoolExecutor(device.jobs) as pool:
        yield from pool.map(lambda name: attempted({"name": name}, _built_and_run, device, name), names)


def _built_and_run(device: Device, name: str) -> Row:
    with TemporaryDirectory() as temporary:
        folder = Path(temporary)
        KERNELS[name](device.target).export(folder, name="kernel")
        if not shutil.which("nvcc"):
            return {"ok": device.rehearsal or None, "note": "exported, but building it needs nvcc"}
        done = subprocess.run(stated_command(folder), cwd=folder, capture_output=True, text=True)
        if done.returncode or device.rehearsal:
            return {"ok": not done.returncode, "note": done.stderr[-2000:] or "built, and not run"}
        done = subprocess.run([folder / "kernel_main"], capture_output=True, text=True)
    return {"ok": not done.returncode, "note": " ".join((done.stdout + done.stderr).split())}
