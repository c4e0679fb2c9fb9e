"""cuBLAS, cuDNN and PyTorch's own kernels, through PyTorch, timed as our kernels are. Importing this loads PyTorch."""

from __future__ import annotations

from collections.abc import Callable
from statistics import median
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from workbench.runtime.gpu import CALLS_PER_GRAPH, REPLAYS
from workbench.runtime.operators import Convolution, Matmul, Operator

Array = NDArray[Any]


def versions() -> str:
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"


def has_gpu() -> bool:
    return bool(torch.cuda.is_available())


def run(operator: Operator, *arrays: Array) -> tuple[str, Array, float]:
    """The library's name, its result, and the median microseconds for one call with its best algorithm and no TF32."""
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    if isinstance(operator, Convolution):
        return "cuDNN", *_convolve(operator, *arrays)
    if isinstance(operator, Matmul):
        return "cuBLAS", *timed(torch.matmul, *arrays)
    return "PyTorch", *timed(lambda rows: torch.softmax(rows, dim=1), *arrays)


def _convolve(how: Convolution, *arrays: Array) -> tuple[Array, float]:
    """In NCHW, cuDNN's faster layout for float32. Transposing, and padding unevenly, are not timed."""
    data, weight = arrays
    if how.channels_last:
        data, weight = data.transpose(0, 3, 1, 2), weight.transpose(3, 2, 0, 1)
    top, left, bottom, right = how.padding
    even = min(top, bottom), min(left, right)
    data = np.pad(data, [(0, 0), (0, 0), (top - even[0], bottom - even[0]), (left - even[1], right - even[1])])
    result, time_us = timed(
        lambda x, w: torch.nn.functional.conv2d(x, w, None, how.stride, even, how.dilation), data, weight
    )
    return result.transpose(0, 2, 3, 1) if how.channels_last else result, time_us


def timed(function: Callable[..., Any], *arrays: Array) -> tuple[Array, float]:
    """The result of a function of tensors, and the median microseconds of a call."""
    tensors = [torch.from_numpy(array.copy(order="C")).cuda() for array in arrays]
    torch.cuda.synchronize()
    # Libraries choose algorithms and allocate in their first calls on a stream, which cannot be captured.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        for _ in range(3):
            result = function(*tensors)
    torch.cuda.synchronize()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(CALLS_PER_GRAPH):
            function(*tensors)

    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    samples = []
    for _ in range(1 + REPLAYS):
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        samples.append(1000 * start.elapsed_time(end) / CALLS_PER_GRAPH)
    return result.cpu().numpy(), median(samples[1:])
