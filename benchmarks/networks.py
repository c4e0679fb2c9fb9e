"""Whole networks through `wb.from_torch` and `autoschedule`, against eager PyTorch on the same cores.

python -m benchmarks.networks [--cores N] [--launches]

ResNet-18 runs at batch 8, with PyTorch in channels-last. A ratio is PyTorch's time over ours.
"""

import argparse
import resource
import time
import timeit
from collections.abc import Callable
from copy import deepcopy
from functools import partial
from typing import Any

import torch

import workbench as wb
from benchmarks.common import checked_error
from benchmarks.models import ResNet18, TransformerBlock, calibrated

_ROUNDS = 12
_REST_S = 0.05  # for the other side's threads to stop spinning


def _least_ms(*calls: Callable[[], object]) -> list[float]:
    """The calls take turns, so that a busy spell slows all of them."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(_ROUNDS):
        for samples, call in zip(times, calls, strict=True):
            time.sleep(_REST_S)
            samples += timeit.repeat(call, number=1, repeat=2)
    return [1000 * min(samples) for samples in times]


def compare(name: str, model: Any, x: Any, target: wb.Target, by_launch: bool, **options: Any) -> None:
    start = time.perf_counter()
    kernel = wb.build(wb.autoschedule(wb.from_torch(model, x, **options), target), target)
    operator = kernel.as_torch()
    ours = operator(x)
    first_result = time.perf_counter() - start

    eager = partial(model, x)
    if x.ndim == 4:
        eager = partial(deepcopy(model).to(memory_format=torch.channels_last), x.to(memory_format=torch.channels_last))
    expected = eager()
    error = checked_error(name, ours.numpy(), expected.numpy())
    if x.ndim == 4 and not torch.equal(ours.argmax(1), expected.argmax(1)):
        raise SystemExit(f"{name} is wrong: it gives another top class.")
    our_ms, their_ms = _least_ms(partial(operator, x), eager)
    print(
        f"{name:24} {our_ms:7.1f} ms, PyTorch {their_ms:7.1f} ms, {their_ms / our_ms:.2f}×; "
        f"error {error:.1e}; first result after {first_result:.1f} s"
    )
    if by_launch:
        for launch in kernel.measure().launches:
            if not launch.setup:
                print(f"    {launch.name:36} {launch.median_us / 1000:7.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cores", type=int, default=wb.Target("cpu").cores)
    parser.add_argument("--launches", action="store_true", help="also time each launch")
    arguments = parser.parse_args()
    target = wb.Target("cpu", cores=arguments.cores)
    torch.set_num_threads(arguments.cores)
    torch.set_grad_enabled(False)
    torch.manual_seed(0)
    run = partial(compare, target=target, by_launch=arguments.launches)

    images = torch.randn(8, 3, 224, 224)
    resnet = calibrated(ResNet18(), images)
    run("ResNet-18, F(4)", resnet, images, winograd=4)
    print(f"peak memory so far: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GiB (on Linux)")
    run("ResNet-18, F(2)", resnet, images, winograd=2)
    run("ResNet-18, direct", resnet, images)
    run("transformer block", TransformerBlock(512, 8).eval(), torch.randn(4, 256, 512))


if __name__ == "__main__":
    main()
