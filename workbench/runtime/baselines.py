"""How long a vendor's library takes over the same program, on the same device."""

from __future__ import annotations

import time
import timeit
from dataclasses import dataclass
from importlib.util import find_spec
from statistics import median
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.ir.evaluate import evaluate
from workbench.ir.program import Program
from workbench.runtime.operators import Matmul, Operator, guesses
from workbench.runtime.worker import DEFAULT_TIME_LIMIT, in_worker
from workbench.targets import Target, devices

_SECONDS = 0.5
_MOST_CALLS = 200


@dataclass(frozen=True, slots=True)
class Baseline:
    name: str
    median_us: float


def vendor_time(program: Program, target: Target | str) -> Baseline | None:
    """cuBLAS, cuDNN or PyTorch's softmax on a GPU, and NumPy's matmul on a CPU.

    None if the unscheduled `program` is not one of those, or if the GPU or PyTorch is missing.
    """
    device, operators = Target(target), guesses(program)
    if device.kind == "cpu" and program.inputs and program.inputs[0].dtype in ("float32", "float64"):
        operators = [operator for operator in operators if isinstance(operator, Matmul)]
    elif device.kind != "cuda" or devices.installed_gpu() is None or find_spec("torch") is None:
        return None
    return in_worker(_time, program, operators, device.cores, time_limit=DEFAULT_TIME_LIMIT) if operators else None


def _time(program: Program, operators: list[Operator], cores: int | None) -> Baseline | None:
    rng = np.random.default_rng(0)
    arrays = [rng.uniform(-1, 1, buffer.shape).astype(buffer.dtype) for buffer in program.inputs]
    expected = np.asarray(evaluate(program, *arrays), "float64")
    tolerance = (1e-2 if arrays[0].dtype == np.float16 else 1e-3) * np.linalg.norm(expected)
    for operator in operators:
        if cores:
            name, result, time_us = "NumPy", *_numpy_matmul(*arrays, cores=cores)
        else:
            from workbench.runtime import pytorch

            if not pytorch.has_gpu():
                return None
            name, result, time_us = pytorch.run(operator, *arrays)
        if result.shape == expected.shape and np.linalg.norm(result - expected) <= tolerance:
            return Baseline(name, time_us)
    return None


def _numpy_matmul(*arrays: NDArray[Any], cores: int) -> tuple[NDArray[Any], float]:
    from threadpoolctl import threadpool_limits

    a, b = arrays
    with threadpool_limits(cores, user_api="blas"):
        start = time.perf_counter()
        result = a @ b
        calls = min(max(int(_SECONDS / (time.perf_counter() - start)), 3), _MOST_CALLS)
        return result, 1e6 * median(timeit.repeat(lambda: np.matmul(a, b, out=result), number=1, repeat=calls))
