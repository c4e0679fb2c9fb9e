"""The tests' random schedules on the device, and a sample of them under NVIDIA's compute-sanitizer."""

import os
import pickle
import shutil
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import numpy as np

import workbench as wb
from benchmarks.common import Array, random_inputs
from benchmarks.hardware.device import ROOT, Device, Row, attempted
from workbench.runtime import compile_cuda, jobs
from workbench.runtime.backends.gpu import cuda_errors

COUNT, SANITIZED = 500, 48
TOOLS = ("memcheck", "racecheck", "synccheck")
_FIRST_SEED = 50_000  # past those that the tests take
_SANITIZER = "compute-sanitizer"
# Random programs are too small for pipelines, tensor cores and long shuffles. These have them, with tails.
_SCHEDULED = (
    lambda: wb.ops.matmul(130, 200, 300),
    lambda: wb.ops.matmul(130, 200, 300, "float16"),
    lambda: wb.ops.matmul(130, 200, 300, "int8"),
    lambda: wb.ops.softmax(9, 1000),
    lambda: wb.ops.conv2d(1, 13, 13, 32, 48),
    lambda: wb.ops.conv2d_winograd(1, 13, 13, 32, 48),
    lambda: wb.ops.conv2d_spatial_pack(1, 13, 13, 16, 32),
)


def _random_case(seed: int, target: wb.Target) -> tuple[wb.Kernel, wb.Schedule, list[Array], list[Array]]:
    """The kernel, its schedule, and inputs with the outputs that NumPy or Python gives."""
    if str(ROOT / "tests") not in sys.path:
        sys.path.append(str(ROOT / "tests"))
    fuzz = import_module("support.fuzz")
    generator = fuzz.random_loops if seed % 4 == 3 else fuzz.random_program
    scheduler = fuzz.deep_schedule if seed % 5 == 4 else fuzz.random_schedule
    sch, arrays, expected = fuzz.random_case(Random(seed), target, generator, scheduler)
    kernel, sch, _ = fuzz.build_what_fits(sch, target)
    return kernel, sch, arrays, expected


def random_schedules(device: Device) -> Iterator[Row]:
    yield from device.in_parallel(_run_seed, range(_FIRST_SEED, _FIRST_SEED + (5 if device.rehearsal else COUNT)))


def _run_seed(device: Device, seed: int) -> Row:
    return attempted({"name": f"seed {seed}"}, _compare, device, seed)


def _compare(device: Device, seed: int) -> Row:
    kernel, sch, arrays, expected = _random_case(seed, device.target)
    pairs = zip(device.outputs(kernel, arrays), expected, strict=True)
    if all(np.array_equal(got, want) for got, want in pairs):
        return {}
    return {"ok": False, "note": "wrong values", "schedule": f"{sch.original}\n{sch.trace}", "source": kernel.source}


def sanitized(device: Device) -> Iterator[Row]:
    """A rehearsal runs the same process on the PTX interpreter, with no sanitizer around it."""
    folders = os.pathsep.join((os.environ.get("PATH", ""), "/usr/local/cuda/bin"))
    sanitizer = shutil.which(_SANITIZER, path=folders)
    if sanitizer is None and not device.rehearsal:
        yield {"name": _SANITIZER, "ok": None, "note": "it is not installed; it comes with the CUDA toolkit"}
        return
    numbers = (0, len(_SCHEDULED)) if device.rehearsal else range(SANITIZED)
    with TemporaryDirectory() as folder:
        batch = Path(folder, "kernels.pickle")
        batch.write_bytes(pickle.dumps((device, list(device.in_parallel(_compiled, numbers)))))
        commands = {tool: [str(sanitizer), f"--tool={tool}", "--error-exitcode=1"] for tool in TOOLS}
        if device.rehearsal:
            commands = {"no sanitizer": []}
        with ThreadPoolExecutor(len(commands)) as pool:
            yield from pool.map(lambda tool: attempted({"name": tool}, _run_under, commands[tool], batch), commands)


def _compiled(device: Device, number: int) -> tuple[wb.Kernel, list[Array]]:
    """Compiled here, so that the sanitizer's process finds it in the cache."""
    if number < len(_SCHEDULED):
        kernel = wb.build(wb.autoschedule(_SCHEDULED[number](), device.target), device.target)
        arrays = random_inputs(kernel.reference)
    else:
        kernel, _, arrays, _ = _random_case(_FIRST_SEED + number, device.target)
    compile_cuda(kernel.module)
    return kernel, arrays


def _run_under(sanitizer: list[str], batch: Path) -> Row:
    command = [*sanitizer, sys.executable, "-m", __name__, str(batch)]
    done = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if "Device not supported" in done.stdout:
        return {"ok": None, "note": "the sanitizer does not support this device"}
    if done.returncode:
        return {"ok": False, "note": done.stdout[:4000]}
    return {"note": " ".join(done.stdout.splitlines()[-2:])}


def _run_batch(batch: Path) -> None:
    """In this very process, which is the one that the sanitizer watches."""
    device, kernels = pickle.loads(batch.read_bytes())
    if not device.rehearsal:
        with cuda_errors() as cupy:
            cupy.cuda.set_allocator(None)  # in a pool, an overrun would land in the next array
    for kernel, arrays in kernels:
        if device.rehearsal:
            device.outputs(kernel, arrays)
        else:
            jobs.run(kernel.module, kernel.module.steps, dict(enumerate(arrays)), ())
    print(f"{len(kernels)} kernels ran.")


if __name__ == "__main__":
    _run_batch(Path(sys.argv[1]))
