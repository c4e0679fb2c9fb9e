"""How much of each PolyBench kernel `autoschedule` puts in wide launches on CUDA. It needs no GPU.

python -m benchmarks.polybench.gpu [--size N] [kernel ...]
"""

import argparse
import time
from math import prod

import workbench as wb
from benchmarks.polybench import KERNELS
from workbench.runtime.steps import nbytes

WIDE = 4096  # threads


def wide_share(kernel: wb.Kernel) -> float:
    """The share of its arithmetic that is done in launches of `WIDE` threads or more."""
    launches = kernel.report().launches
    work = [launch.flops * launch.repeats for launch in launches]
    wide = [prod(launch.grid) * prod(launch.block) >= WIDE for launch in launches]
    return sum(part for part, is_wide in zip(work, wide, strict=True) if is_wide) / max(sum(work), 1)


def temporary_share(kernel: wb.Kernel) -> float:
    """Its temporary memory, over that of its arguments."""
    arrays = kernel.module.arrays
    arguments = sum(nbytes(array) for array in arrays if array.role in ("input", "output") and array.copy_of is None)
    return sum(nbytes(array) for array in arrays if array.role in ("temporary", "scratch")) / arguments


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("kernels", nargs="*", metavar="kernel", help="all of them, if none is named")
    parser.add_argument("--size", type=int, help="in place of each kernel's own")
    parser.add_argument("--target", default="cuda")
    options = parser.parse_args()
    if unknown := [name for name in options.kernels if name not in KERNELS]:
        parser.error(f"there is no kernel {unknown[0]!r}; choose from {', '.join(KERNELS)}")

    names = options.kernels or list(KERNELS)
    print(f"{'kernel':15} {'size':>5} {'wide':>5} {'launches':>9} {'temporary':>10} {'scheduling':>11}  not measured")
    count = 0
    for name in names:
        size = options.size or KERNELS[name].timed_size
        function, _ = KERNELS[name].at(size)
        program = wb.loops(function)
        start = time.process_time()
        sch = wb.autoschedule(program, options.target)
        seconds = time.process_time() - start
        kernel = wb.build(sch, options.target)
        share = wide_share(kernel)
        count += share >= 0.5
        calls = sum(launch.repeats for launch in kernel.report().launches)
        figures = f"{size:5} {share:5.0%} {calls:9,} {temporary_share(kernel):9.2f}× {seconds:9.2f} s"
        print(f"{name:15} {figures}  {kernel.estimate(quick=True).headline}", flush=True)
    print(f"{count} of {len(names)} do half of their arithmetic in launches of {WIDE:,} threads or more.")


if __name__ == "__main__":
    main()
