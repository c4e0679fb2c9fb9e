"""The machine code of our float16 matmul and attention, and the errors of TF32 and its split. `make gpu` times them."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

import workbench as wb
from benchmarks import common
from benchmarks.common import ATTENTIONS, RESNET_LAYERS, Array, attention_name, checked_error, random_inputs
from benchmarks.sass import marks

SIDES = (1024, 4096)
PRECISIONS = (None, "mma_tf32x3", "mma_tf32")
_KINDS_SHOWN = 8


def half_matmul(side: int, target: wb.Target) -> wb.Kernel:
    """It sums in float32 and returns float16, as the libraries do."""
    return wb.build(wb.autoschedule(wb.ops.matmul(side, side, side, "float16", "float16"), target), target)


def with_precision(program: wb.Program, block: str, intrinsic: str | None, target: wb.Target) -> wb.Kernel:
    sch = wb.Schedule(program)
    if intrinsic:
        sch.annotate(block, "tensor_cores", intrinsic)
    return wb.build(wb.autoschedule(sch, target), target)


def half_precision(target: wb.Target) -> None:
    for side in SIDES:
        found = marks(half_matmul(side, target))
        print(f"float16 matmul {side}³: not measured; {'; '.join(map(str, found.values()))}", flush=True)


def attention(target: wb.Target, shapes: Sequence[tuple[int, int, int, int, bool]] = ATTENTIONS) -> None:
    """A causal mask counts as half of the work."""
    for shape in shapes:
        batch, heads, length, depth, causal = shape
        kernel = wb.build(wb.autoschedule(wb.ops.attention(*shape, "float16"), target), target)
        estimate = kernel.estimate()
        operations = (2 if causal else 4) * batch * heads * length**2 * depth
        print(f"float16 {attention_name(shape)}: not measured; {estimate.headline}", end="")
        print(f", or {operations / estimate.us / 1e6:.0f} TFLOP/s")
        for found in marks(kernel).values():
            mix = Counter(opcode.partition(".")[0] for opcode in found.main_loop).most_common(_KINDS_SHOWN)
            print(f"  {found}\n  {', '.join(f'{count} {kind}' for kind, count in mix)}", flush=True)


def _single_precision_cases() -> Iterator[tuple[str, str, wb.Program, wb.Program]]:
    """A name, the product's block, the program, and its direct form in float64. They are small, for the emulator."""
    for k in SIDES:
        yield f"matmul 64×64×{k}", "C", wb.ops.matmul(64, 64, k), wb.ops.matmul(64, 64, k, "float64")
    for _, _, _, channels, _ in RESNET_LAYERS[:4]:
        layer = 1, 14, 14, channels, 16
        winograd = wb.ops.conv2d_winograd(*layer, constant_weights=True)
        yield f"Winograd n 1, 14², c {channels}", "bgemm", winograd, wb.ops.conv2d(*layer, dtype="float64")


def _exact(direct: wb.Program, inputs: list[Array]) -> Array:
    return np.asarray(wb.evaluate(direct, *(array.astype("float64") for array in inputs)))


def single_precision(target: wb.Target) -> None:
    print("float32, with the largest error over the largest value:")
    for name, block, program, direct in _single_precision_cases():
        kernels = {intrinsic or "FFMA": with_precision(program, block, intrinsic, target) for intrinsic in PRECISIONS}
        inputs = random_inputs(program)
        expected, cells = _exact(direct, inputs), []
        for label, kernel in kernels.items():
            error = checked_error(f"{name} by {label}", kernel(*inputs), expected, tolerance=0.1)
            cells.append(f"{label} error {error:.0e}")
        print(f"  {name:<28} {';  '.join(cells)}", flush=True)


def main() -> None:
    target = wb.Target("cuda")
    half_precision(target)
    attention(target)
    single_precision(target)


if __name__ == "__main__":
    common.run_from_a_checkout(main)
