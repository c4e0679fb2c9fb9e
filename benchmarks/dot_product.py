"""An autoscheduled uint8 × int8 matmul and convolution on this machine, beside the same shapes in float32."""

from collections.abc import Callable

import workbench as wb
from workbench.runtime import Measurement

_BYTES = {"dtype": "uint8", "weight_dtype": "int8"}
WORKLOADS: dict[str, Callable[..., wb.Program]] = {
    "matmul 1024x1024x1024": lambda **types: wb.ops.matmul(1024, 1024, 1024, **types),
    "matmul 1021x1031x1009": lambda **types: wb.ops.matmul(1021, 1031, 1009, **types),
    "conv2d 28x28, 128 to 128": lambda **types: wb.ops.conv2d(1, 28, 28, 128, 128, **types),
}


def measured(program: wb.Program, target: wb.Target) -> Measurement:
    kernel = wb.build(wb.autoschedule(program, target), target)
    if not (check := kernel.check()):
        raise SystemExit(repr(check))
    return kernel.measure()


def main() -> None:
    target = wb.Target("cpu")
    for name, make in WORKLOADS.items():
        ours, floats = measured(make(**_BYTES), target), measured(make(), target)
        print(
            f"{name:<26} bytes {ours.median_us / 1000:6.2f} ms, {ours.gflops:5.0f} Gop/s  "
            f"float32 {floats.median_us / 1000:6.2f} ms  {floats.median_us / ours.median_us:.2f}x  on the "
            f"{ours.device}",
            flush=True,
        )


if __name__ == "__main__":
    main()
