"""What the benchmarks share."""

import os
import time
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from tempfile import TemporaryDirectory
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

import workbench as wb
from workbench.targets.devices import installed_gpu

Array = NDArray[Any]
# ResNet's 3×3 layers, as batch, height, width, and channels in and out.
RESNET_LAYERS = tuple((n, 56 >> s, 56 >> s, 64 << s, 64 << s) for n in (1, 32) for s in range(4))


def random_inputs(kernel: wb.Kernel) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(buffer.shape, np.float32).astype(buffer.dtype) for buffer in kernel.inputs]


def checked_error(name: str, got: Array, expected: Array, tolerance: float = 1e-4) -> float:
    """The largest difference over the largest magnitude. A wrong kernel is not worth timing, so it ends the run.

    A kernel's outputs start as NaN, so an element that it never writes fails too.
    """
    error = float(np.abs(got.astype("float64") - expected).max() / np.abs(expected).max())
    if not error <= tolerance:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2g}.")
    return error


def why_not_measured() -> str | None:
    if installed_gpu() is None:
        return "this machine has no CUDA GPU"
    missing = [name for name in ("cupy", "torch") if find_spec(name) is None]
    return f"install {' and '.join(missing)} first" if missing else None


def vendor() -> ModuleType:
    """`workbench.runtime.pytorch`, which loads PyTorch."""
    return import_module("workbench.runtime.pytorch")


def machine() -> str:
    gpu = installed_gpu()
    return f"{gpu and gpu.name}; {vendor().versions()}, TF32 off"


def run_from_a_checkout(main: Callable[[], None]) -> None:
    with TemporaryDirectory() as cache:  # a checkout then runs without platformdirs
        os.environ.setdefault("WORKBENCH_CACHE_DIR", cache)
        main()


def autoscheduled(program: wb.Program, target: wb.Target) -> tuple[wb.Schedule, str]:
    """The schedule, and a note of how long it took to find."""
    start = time.perf_counter()
    sch = wb.autoschedule(program, target)
    return sch, f"scheduled in {time.perf_counter() - start:.2f} s"
