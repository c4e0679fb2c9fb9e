"""Our float16 matmul beside cuBLAS and Triton, and what TF32 and its three-product split do for float32.

Timing is as in `benchmarks.gpu`. With no GPU it shows the machine code, and errors come from the emulator.
"""

import argparse
from collections.abc import Iterator
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import workbench as wb
from benchmarks import common
from benchmarks.common import RESNET_LAYERS, Array, checked_error, random_inputs, why_not_measured
from benchmarks.sass import marks
from workbench.runtime.operators import Matmul

SIDES = (1024, 4096)
GOAL = 0.55
PRECISIONS = (None, "mma_tf32x3", "mma_tf32")


def half_matmul(side: int, target: wb.Target) -> wb.Kernel:
    """It sums in float32 and returns float16, as the libraries do."""
    return wb.build(wb.autoschedule(wb.ops.matmul(side, side, side, "float16", "float16"), target), target)


def with_precision(program: wb.Program, block: str, intrinsic: str | None, target: wb.Target) -> wb.Kernel:
    sch = wb.Schedule(program)
    if intrinsic:
        sch.annotate(block, "tensor_cores", intrinsic)
    return wb.build(wb.autoschedule(sch, target), target)


def half_precision(target: wb.Target, timed: bool) -> None:
    for side in SIDES:
        kernel = half_matmul(side, target)
        if not timed:
            print(f"float16 matmul {side}³: not measured; {'; '.join(map(str, marks(kernel).values()))}", flush=True)
            continue
        inputs = random_inputs(kernel)
        _, expected, cublas = common.vendor().run(Matmul(), *inputs)
        checked_error(f"matmul {side}", kernel(*inputs), expected, tolerance=5e-3)
        times = {"cuBLAS": cublas}
        if find_spec("triton"):
            result, times["Triton"] = common.vendor().timed(import_module("benchmarks.triton_matmul").matmul, *inputs)
            checked_error("Triton's matmul", result, expected, tolerance=5e-3)
        ours = kernel.measure().median_us
        theirs = "  ".join(f"{name} {time:.1f} µs" for name, time in times.items())
        print(f"float16 matmul {side}³: {ours:.1f} µs  {theirs}  {min(times.values()) / ours:.2f}x (goal {GOAL})")


def _single_precision_cases(timed: bool) -> Iterator[tuple[str, str, wb.Program, wb.Program]]:
    """A name, the product's block, the program, and its direct form in float64. The emulator gets small ones."""
    for m, n, k in [(side,) * 3 for side in SIDES] if timed else [(64, 64, side) for side in SIDES]:
        yield f"matmul {m}×{n}×{k}", "C", wb.ops.matmul(m, n, k), wb.ops.matmul(m, n, k, "float64")
    for n, h, w, ci, co in RESNET_LAYERS if timed else [(1, 14, 14, ci, 16) for _, _, _, ci, _ in RESNET_LAYERS[:4]]:
        direct = wb.ops.conv2d(n, h, w, ci, co, dtype="float64")
        yield (
            f"Winograd n {n}, {h}², c {ci}",
            "bgemm",
            wb.ops.conv2d_winograd(n, h, w, ci, co, constant_weights=True),
            direct,
        )


def _exact(direct: wb.Program, inputs: list[Array]) -> Array:
    return np.asarray(wb.evaluate(direct, *(array.astype("float64") for array in inputs)))


def single_precision(target: wb.Target, timed: bool) -> None:
    print(f"float32, with the largest error over the largest value, {'on the GPU' if timed else 'on the emulator'}:")
    for name, block, program, direct in _single_precision_cases(timed):
        kernels = {intrinsic or "FFMA": with_precision(program, block, intrinsic, target) for intrinsic in PRECISIONS}
        inputs = random_inputs(kernels["FFMA"])
        expected, cells = _exact(direct, inputs), []
        for label, kernel in kernels.items():
            error = checked_error(f"{name} by {label}", kernel(*inputs), expected, tolerance=0.1)
            cells.append(f"{label} {f'{kernel.measure().median_us:.1f} µs, ' if timed else ''}error {error:.0e}")
        print(f"  {name:<28} {';  '.join(cells)}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    argparse.ArgumentParser(description=__doc__).parse_args(arguments)
    reason, target = why_not_measured(), wb.Target("cuda")
    print(f"Latency is not measured: {reason}." if reason else common.machine())
    half_precision(target, timed=not reason)
    single_precision(target, timed=not reason)


if __name__ == "__main__":
    common.run_from_a_checkout(main)
