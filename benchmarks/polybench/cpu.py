"""`autoschedule` against the same loops under `gcc -O3 -march=native`: python -m benchmarks.polybench.cpu [names]"""

import ctypes
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import geometric_mean, median

import numpy as np

import workbench as wb
from benchmarks.common import Array, autoscheduled, checked_error
from benchmarks.polybench import KERNELS

_ROUNDS = 3


def with_gcc(program: wb.Program, inputs: list[Array], library_path: Path) -> Callable[[], tuple[float, list[Array]]]:
    """A function that runs the unscheduled loops on fresh copies, and gives the microseconds and the outputs."""
    module = wb.build(program, "cpu").module
    command = ["gcc", "-O3", "-march=native", "-shared", "-fPIC", "-x", "c", "-", "-lm", "-o", str(library_path)]
    subprocess.run(command, input=module.source, text=True, check=True)
    library = ctypes.CDLL(str(library_path))

    def run() -> tuple[float, list[Array]]:
        arrays = [np.ones(array.shape, array.dtype) for array in module.arrays]
        for position, array in enumerate(module.arrays):
            source = position if array.role == "input" else array.copy_of
            if source is not None:
                arrays[position][...] = inputs[source]
        calls = [(library[each.name], [arrays[at].ctypes for at in each.arrays]) for each in module.launches]
        start = time.perf_counter()
        for function, arguments in calls:
            function(*arguments)
        elapsed = 1e6 * (time.perf_counter() - start)
        return elapsed, [values for values, array in zip(arrays, module.arrays, strict=True) if array.role == "output"]

    return run


def compare(name: str, folder: Path) -> float:
    function, given = KERNELS[name].at(KERNELS[name].timed_size)
    program, inputs = wb.loops(function), list(map(np.asarray, given))
    baseline = with_gcc(program, inputs, folder / f"{name}.so")
    target = wb.Target("cpu")
    sch, note = autoscheduled(program, target)
    kernel = wb.build(sch, target).bind(**{buffer.name: x for buffer, x in zip(program.inputs, inputs, strict=True)})

    results = kernel()
    pairs = zip(results if isinstance(results, tuple) else [results], baseline()[1], strict=True)
    error = max(checked_error(name, got, expected, tolerance=1e-9) for got, expected in pairs)
    ours, theirs = [], []
    for _ in range(_ROUNDS):
        ours.append(kernel.measure().median_us)
        time.sleep(0.05)  # idle threads spin for a while
        theirs.append(median(baseline()[0] for _ in range(3)))
    ratio = median(theirs) / median(ours)
    line = f"{name:<15} {median(ours):8.0f} µs  gcc {median(theirs):8.0f} µs  {ratio:6.2f}×  error {error:.0e}"
    print(f"{line}  {note}", flush=True)
    return ratio


def main() -> None:
    names = sys.argv[1:] or list(KERNELS)
    if not set(names) <= set(KERNELS):
        raise SystemExit(f"Name some of {', '.join(KERNELS)}.")
    with tempfile.TemporaryDirectory() as folder:
        ratios = [compare(name, Path(folder)) for name in names]
    print(f"geometric mean {geometric_mean(ratios):.2f}× (goal 3), least {min(ratios):.2f}× (goal 0.8)")


if __name__ == "__main__":
    main()
