"""`autoschedule`'s float32 kernels against the faster of NumPy and PyTorch, on the same cores.

python -m benchmarks.cpu [rows] [resnet] [winograd] [winograd_tiles] [convolutions] [depthwise] [matmuls]

A ratio is the library's time over ours. Without PyTorch, only the matmuls have a peer.
"""

import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import product
from statistics import geometric_mean, median
from typing import Any

import numpy as np
from threadpoolctl import threadpool_info, threadpool_limits

import workbench as wb
from benchmarks.common import Array, autoscheduled, checked_error, random_inputs

_ROUNDS = 3
_HANDICAPS = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")
_HAS_TORCH = find_spec("torch") is not None
Peers = dict[str, Callable[[], Any]]


@dataclass(frozen=True)
class Case:
    """`peers` takes the inputs, and gives each library's call. What a call returns is in our layout."""

    name: str
    program: wb.Program
    peers: Callable[..., Peers]


def gelu(m: int, n: int, exact: bool = False) -> wb.Program:
    x = wb.placeholder((m, n), name="X")

    def element(i: Any, j: Any) -> Any:
        if exact:
            return 0.5 * x[i, j] * (1 + wb.erf(0.7071067811865476 * x[i, j]))
        return 0.5 * x[i, j] * (1 + wb.tanh(0.7978845608 * (x[i, j] + 0.044715 * x[i, j] ** 3)))

    return wb.program([x], [wb.compute((m, n), element, name="gelu")])


def layer_norm(m: int, n: int) -> wb.Program:
    x, gain, bias = wb.placeholder((m, n), name="X"), wb.placeholder(n, name="gain"), wb.placeholder(n, name="bias")
    k, r = wb.reduce_axis(n, name="k"), wb.reduce_axis(n, name="r")
    total = wb.compute(m, lambda i: wb.sum(x[i, k], k), name="total")
    squares = wb.compute(m, lambda i: wb.sum((x[i, r] - total[i] / n) ** 2, r), name="squares")

    def element(i: Any, j: Any) -> Any:
        return (x[i, j] - total[i] / n) / wb.sqrt(squares[i] / n + 1e-5) * gain[j] + bias[j]

    return wb.program([x, gain, bias], [wb.compute((m, n), element, name="layer_norm")])


def _in_torch(function: Callable[..., Any], *arrays: Array) -> Peers:
    import torch

    return {"PyTorch": partial(function, *map(torch.from_numpy, arrays))}


def rows() -> Iterator[Case]:
    from torch.nn import functional

    def normalized(x: Any, gain: Any, bias: Any) -> Any:
        return functional.layer_norm(x, gain.shape, gain, bias)

    for m, n in ((1500, 1000), (8192, 128), (64, 30522), (20000, 49)):
        yield Case(f"tanh GELU {m}×{n}", gelu(m, n), partial(_in_torch, partial(functional.gelu, approximate="tanh")))
        yield Case(f"erf GELU {m}×{n}", gelu(m, n, exact=True), partial(_in_torch, functional.gelu))
        yield Case(f"softmax {m}×{n}", wb.ops.softmax(m, n), partial(_in_torch, partial(functional.softmax, dim=1)))
        yield Case(f"layer norm {m}×{n}", layer_norm(m, n), partial(_in_torch, normalized))


def _one_dnn(layout: str, stride: int, dilation: int, data: Array, weight: Array) -> Peers:
    """With packed weights and channels last, whatever our layout is. Neither conversion is timed."""
    import torch

    x, w = torch.from_numpy(data), torch.from_numpy(weight)
    if layout == "NHWC":
        x, w = x.permute(0, 3, 1, 2), w.permute(3, 2, 0, 1)
    x = x.contiguous(memory_format=torch.channels_last)
    window = ([w.shape[-1] // 2 * dilation] * 2, [stride] * 2, [dilation] * 2, x.shape[1] // w.shape[1])
    packed = torch.ops.mkldnn._reorder_convolution_weight(w.contiguous(), *window, list(x.shape))

    def convolve() -> Any:
        result = torch.ops.mkldnn._convolution_pointwise(x, packed, None, *window, "none", [], "")
        return result.permute(0, 2, 3, 1) if layout == "NHWC" else result

    return {"oneDNN": convolve}


def _convolutions(layers: list[tuple[int, ...]]) -> Iterator[Case]:
    """Each has its batch, side, channels in and out, kernel, stride and dilation. No channels out means depthwise."""
    for layout in ("NHWC", "NCHW"):
        for n, side, ci, co, kernel, stride, dilation in layers:
            window = (kernel, stride, kernel // 2 * dilation, layout, dilation)
            if co:
                program = wb.ops.conv2d(n, side, side, ci, co, *window, constant_weights=True)
            else:
                program = wb.ops.depthwise_conv2d(n, side, side, ci, *window)
            name = f"{layout} n{n} {side}² {ci}→{co or ci} k{kernel} s{stride} d{dilation}"
            yield Case(name, program, partial(_one_dnn, layout, stride, dilation))


def resnet() -> Iterator[Case]:
    return _convolutions([(n, 56 >> s, 64 << s, 64 << s, 3, 1, 1) for n in (1, 8) for s in range(4)])


def _winograd(tiles: Sequence[int]) -> Iterator[Case]:
    """With constant weights, against oneDNN's direct convolution. Of several tiles, a first timing picks one."""

    def latency(program: wb.Program) -> float:
        return wb.build(wb.autoschedule(program, "cpu"), "cpu").measure().median_us

    for n, stage in product((1, 8, 32), range(4)):
        side, channels = 56 >> stage, 64 << stage
        layer = partial(wb.ops.conv2d_winograd, n, side, side, channels, channels, constant_weights=True)
        tile = min(tiles, key=lambda tile: latency(layer(tile=tile))) if tiles[1:] else tiles[0]
        name = f"F({tile}×{tile}) NHWC n{n} {side}² {channels}"
        yield Case(name, layer(tile=tile), partial(_one_dnn, "NHWC", 1, 1))


def winograd() -> Iterator[Case]:
    return _winograd([4])


def winograd_tiles() -> Iterator[Case]:
    return _winograd(range(2, 7))


def convolutions() -> Iterator[Case]:
    strided = [(1, 224, 3, 64, 7, 2, 1), (1, 56, 64, 128, 3, 2, 1), (1, 28, 256, 512, 1, 2, 1)]
    return _convolutions([*strided, (1, 33, 48, 80, 3, 1, 2), (1, 56, 64, 256, 1, 1, 1), (1, 14, 1024, 256, 1, 1, 1)])


def depthwise() -> Iterator[Case]:
    return _convolutions([(1, 56, 144, 0, 3, 1, 1), (1, 14, 576, 0, 3, 1, 1), (1, 112, 96, 0, 3, 2, 1)])


def _multiplying(a: Array, b: Array) -> Peers:
    peers: Peers = {"NumPy": partial(np.matmul, a, b, out=a @ b)}
    if _HAS_TORCH:
        import torch

        peers |= _in_torch(partial(torch.mm, out=torch.from_numpy(a @ b)), a, b)
    return peers


def matmuls() -> Iterator[Case]:
    for shape in ((1024,) * 3, (1021, 1031, 1009), (256,) * 3, (128, 4096, 1024), (4096, 64, 4096), (1, 4096, 4096)):
        yield Case(f"matmul {'×'.join(map(str, shape))}", wb.ops.matmul(*shape), _multiplying)


def _median_us(call: Callable[[], Any]) -> float:
    time.sleep(0.1)  # idle threads spin for a while, and would slow the other side
    once = min(timeit.repeat(call, number=1, repeat=3))
    number = max(round(0.005 / once), 1)
    return 1e6 * median(timeit.repeat(call, number=number, repeat=15)) / number


def compare(case: Case, target: wb.Target) -> float:
    sch, note = autoscheduled(case.program, target)
    kernel = wb.build(sch, target)
    arrays = random_inputs(case.program)
    peers = case.peers(*arrays)
    error = checked_error(case.name, kernel(*arrays), np.asarray(next(iter(peers.values()))()))

    # Taking turns gives both sides the same share of whatever else the machine is doing.
    times: dict[str, list[float]] = {name: [] for name in ("ours", *peers)}
    for _ in range(_ROUNDS):
        time.sleep(0.1)
        times["ours"].append(kernel.measure().median_us)
        for name, call in peers.items():
            times[name].append(_median_us(call))
    ours = median(times.pop("ours"))
    theirs, peer = min((median(each), name) for name, each in times.items())
    line = f"{case.name:<36} {ours:8.0f} µs  {peer:>7} {theirs:8.0f} µs  {theirs / ours:5.2f}×  error {error:.0e}"
    print(f"{line}  {note}", flush=True)
    return theirs / ours


def main() -> None:
    groups = {
        group.__name__: group for group in (rows, resnet, winograd, winograd_tiles, convolutions, depthwise, matmuls)
    }
    wanted = sys.argv[1:] or (list(groups) if _HAS_TORCH else ["matmuls"])
    if not set(wanted) <= set(groups) or not (_HAS_TORCH or wanted == ["matmuls"]):
        raise SystemExit(f"Name some of {', '.join(groups)}. All but the last need PyTorch.")
    target = wb.Target("cpu")
    if _HAS_TORCH:
        import torch

        torch.set_num_threads(target.cores)
    with threadpool_limits(target.cores, user_api="blas"):
        for library in threadpool_info():
            kernel = library.get("architecture", "default")
            print(f"{library['internal_api']} {library['version']}: {kernel} kernel, {library['num_threads']} threads")
        for name in wanted:
            ratios = [compare(case, target) for case in groups[name]()]
            print(f"{name}: geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×\n", flush=True)


if __name__ == "__main__":
    # These hold OpenBLAS to an older kernel, and it has read them already.
    if any(name in os.environ for name in _HANDICAPS):
        os.execve(sys.executable, sys.orig_argv, {k: v for k, v in os.environ.items() if k not in _HANDICAPS})
    main()
