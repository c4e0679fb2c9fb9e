"""Winograd on ResNet's 3×3 layers, in one launch and in three: estimates and machine code. `make gpu` times it."""

import argparse
from collections.abc import Sequence
from statistics import geometric_mean
from typing import Any

import workbench as wb
from benchmarks import common
from benchmarks.sass import float_instructions, marks
from workbench.report.launches import GpuLaunchReport
from workbench.winograd.scheduling import nearest_schedule

Layer = tuple[int, int, int, int, int]

# cuDNN 9.19's best float32 algorithm from raw weights, measured on an H200. An H100 is within 4% of it.
CUDNN_US = dict(zip(common.RESNET_LAYERS, (26.2, 29.6, 55.9, 108.0, 237.6, 123.3, 163.3, 291.4), strict=True))
_CARDS_OF_THOSE_TIMES = ("H100", "H200")


def show_kernel(label: str, kernel: wb.Kernel) -> None:
    print(f"  {label}: {kernel.estimate().us:,.1f} µs, estimated")
    counts, found = float_instructions(kernel), marks(kernel)
    for launch in kernel.report().launches:
        if launch.setup or not isinstance(launch, GpuLaunchReport):
            continue
        used = found[launch.name]
        occupancy = f"{launch.occupancy.warps_per_sm} warps an SM, {launch.shared_bytes / 1024:.0f} KB shared"
        if launch.name == "bgemm":
            print(f"    {launch.name}: {occupancy}, {used}", flush=True)
        else:
            spills = f"{used.registers} registers, {used.spill_bytes} bytes spilled"
            print(f"    {launch.name}: {occupancy}, {spills}; {counts[launch.name]} float instructions a thread in PTX")


def show_layer(program: wb.Program, target: wb.Target) -> float:
    """Prints both schedules, and returns the estimate for the one that `autoschedule` takes."""
    _, takes_fused = nearest_schedule(program, target, None)
    estimates = {}
    for fused, label in ((False, "unfused"), (True, "fused")):
        sch, is_fused = nearest_schedule(program, target, fused)
        if is_fused != fused:
            print(f"  {label}: does not fit the card")
            continue
        kernel = wb.build(sch, target)
        estimates[fused] = kernel.estimate().us
        show_kernel(f"{label} (autoschedule's choice)" if fused == takes_fused else label, kernel)
    return estimates[takes_fused]


def show_marks(layers: Sequence[Layer], target: wb.Target, **options: Any) -> None:
    """`options` are those of `conv2d_winograd`."""
    has_baseline = target.gpu.card in _CARDS_OF_THOSE_TIMES and options.get("dtype", "float32") == "float32"
    ratios = []
    for layer in layers:
        print(f"{'x'.join(map(str, layer))}: not measured")
        us = show_layer(wb.ops.conv2d_winograd(*layer, constant_weights=True, **options), target)
        if has_baseline and layer in CUDNN_US:
            ratios.append(CUDNN_US[layer] / us)
            print(f"  estimated {ratios[-1]:.2f}× cuDNN, which took {CUDNN_US[layer]} µs from raw weights on an H200")
    if ratios:
        print(f"Geometric mean: estimated {geometric_mean(ratios):.2f}× cuDNN. The aims are 3.3×, and 3× on 32x56x56.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", default="H100")
    parser.add_argument("--tile", type=int, default=4)
    parser.add_argument("--layout", choices=("NHWC", "NCHW"), default="NHWC")
    parser.add_argument("--dtype", default="float32")
    options = vars(parser.parse_args())
    target = wb.Target("cuda", card=options.pop("card"))
    print(
        f"F({options['tile']}×{options['tile']}, 3×3) in {options['dtype']} and {options['layout']}, with constant "
        f"weights, for the {target.gpu.card}. Our times are estimates: no kernel is run."
    )
    show_marks(common.RESNET_LAYERS, target, **options)


if __name__ == "__main__":
    common.run_from_a_checkout(main)
