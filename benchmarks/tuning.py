"""What `wb.tune` reaches, how its search compares with random sampling, what it gains with no GPU, and its memory.

A ratio is the vendor's median over ours, measured after tuning has ended. `make gpu` tunes on a GPU.
"""

import argparse
import json
import time
from statistics import geometric_mean, median

import workbench as wb
from benchmarks import common, recorded_space
from benchmarks.tuning_memory import memory
from workbench.runtime.vendor.baselines import vendor_time

_SEEDS = range(5)


def _against_vendor(name: str, program: wb.Program, plain: wb.Program, target: str, trials: int, goal: str) -> None:
    """`plain` is the same operator as the vendor's library knows it."""
    start = time.perf_counter()
    tuning = wb.tune(program, target, trials, records=False, progress=False)
    seconds = time.perf_counter() - start
    kernels = [wb.build(sch, target) for sch in (tuning.best, wb.autoschedule(program, target))]
    # Taking turns gives all sides the same share of whatever else the machine is doing.
    times: list[tuple[float, ...]] = []
    for _ in range(3):
        vendor = vendor_time(plain, target)
        assert vendor
        time.sleep(0.3)  # a library's idle threads spin for a while
        times.append((vendor.median_us, *(kernel.measure().median_us for kernel in kernels)))
    theirs, tuned, untuned = map(median, zip(*times, strict=True))
    print(
        f"{name}: {tuned:,.1f} µs, {theirs / tuned:.2f}x {vendor and vendor.name}, in {seconds:.0f} s ({goal}); "
        f"autoschedule {untuned:,.1f} µs, {theirs / untuned:.2f}x\n{tuning}",
        flush=True,
    )


def cpu(trials: int = 64) -> None:
    matmul = wb.ops.matmul(1024, 1024, 1024)
    _against_vendor(f"CPU matmul 1024³, {trials} trials", matmul, matmul, "cpu", trials, "goal 0.8x")


def search(trials: int = 40) -> None:
    times = recorded_space.recorded().values()
    device = json.loads(recorded_space.FILE.read_text())["device"]
    print(
        f"{len(times)} schedules recorded on the {device} take from {min(times)} µs, with a median of "
        f"{median(times):.0f}."
    )
    print(f"The best of {trials} trials, for each of {len(_SEEDS)} seeds:")
    for method in (recorded_space.guided, recorded_space.sampled):
        found = [method(trials, seed) for seed in _SEEDS]
        print(f"  {method.__name__:<8} {', '.join(map(str, found))} µs; geometric mean {geometric_mean(found):.0f}")


def estimate(trials: int = 32) -> None:
    """Both sides of each gain are estimates. The seconds are real, and fewer once the compiled code is cached."""
    programs = {"matmul 1024³": wb.ops.matmul(1024, 1024, 1024), "matmul 4096×64×4096": wb.ops.matmul(4096, 64, 4096)}
    for name, program in programs.items():
        start = time.perf_counter()
        tuning = wb.tune(program, "cuda -card=A100", trials, by="estimate", progress=False)
        print(f"{name}, searched in {time.perf_counter() - start:.0f} s: {tuning}", flush=True)


def main(arguments: list[str] | None = None) -> None:
    parts = {part.__name__: part for part in (cpu, search, estimate, memory)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all but memory")
    parser.add_argument("--trials", type=int, help="in place of each part's own number")
    options = parser.parse_args(arguments)
    if unknown := set(options.parts) - set(parts):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    for name in options.parts or ("cpu", "search", "estimate"):
        parts[name](*[options.trials] if options.trials else [])


if __name__ == "__main__":
    common.run_from_a_checkout(main)
