"""What the benchmarks share."""

import os
import time
from collections.abc import Callable
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

import workbench as wb

Array = NDArray[Any]
# ResNet's 3×3 layers, as batch, height, width, and channels in and out.
RESNET_LAYERS = tuple((n, 56 >> s, 56 >> s, 64 << s, 64 << s) for n in (1, 32) for s in range(4))
# Each is a batch, heads, a length, a depth, and whether it is causal.
ATTENTIONS = ((1, 32, 1024, 64, True), (1, 32, 1024, 64, False), (1, 32, 1000, 64, True), (1, 16, 2048, 128, True))


def attention_name(shape: tuple[int, int, int, int, bool]) -> str:
    batch, heads, length, depth, causal = shape
    return f"attention n {batch}, h {heads}, {length}², d {depth}{', causal' * causal}"


def random_inputs(program: wb.Program) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.standard_normal(buffer.shape, np.float32).astype(buffer.dtype) for buffer in program.inputs]


def relative_error(got: Array, expected: Array) -> float:
    """The largest difference over the largest magnitude. Outputs start as NaN, so one that is not written shows."""
    return float(np.abs(got.astype("float64") - expected).max() / np.abs(expected).max())


def checked_error(name: str, got: Array, expected: Array, tolerance: float = 1e-4) -> float:
    """A wrong kernel is not worth timing, so it ends the run."""
    error = relative_error(got, expected)
    if not error <= tolerance:
        raise SystemExit(f"{name} is wrong: its relative error is {error:.2g}.")
    return error


def run_from_a_checkout(main: Callable[[], None]) -> None:
    with TemporaryDirectory() as cache:  # a checkout then runs without platformdirs
        os.environ.setdefault("WORKBENCH_CACHE_DIR", cache)
        main()


def autoscheduled(program: wb.Program, target: wb.Target) -> tuple[wb.Schedule, str]:
    """The schedule, and a note of how long it took to find."""
    start = time.perf_counter()
    sch = wb.autoschedule(program, target)
    return sch, f"scheduled in {time.perf_counter() - start:.2f} s"
