"""The list of the kernels, and their inputs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

import workbench as wb
from benchmarks.common import Array

f64, i32 = wb.float64, wb.int32
ALPHA, BETA = np.float64(1.5), np.float64(1.2)
Factory = Callable[[int], tuple[Callable[..., None], list[Any]]]


@dataclass(frozen=True)
class Kernel:
    """`at(size)` gives a plain function, which `wb.loops` takes, and its inputs. It is timed at `timed_size`."""

    at: Factory
    timed_size: int


KERNELS: dict[str, Kernel] = {}


def kernel(name: str, timed_size: int) -> Callable[[Factory], Factory]:
    def register(factory: Factory) -> Factory:
        KERNELS[name] = Kernel(factory, timed_size)
        return factory

    return register


def data(*shapes: int | tuple[int, ...]) -> list[Array]:
    rng = np.random.default_rng(0)
    return [rng.uniform(-1, 1, shape) for shape in shapes]


def positive_definite(n: int) -> Array:
    (a,) = data((n, n))
    return np.asarray((a + a.T) / 2 + n * np.eye(n))


def steps(size: int) -> int:
    return max(3, size // 10)


def run_in_python(function: Callable[..., None], inputs: list[Any]) -> dict[str, Array]:
    """Every argument after a plain Python run, by name."""
    copies = [x.copy() if x.ndim else x[()] for x in map(np.asarray, inputs)]
    function(*copies)
    return dict(zip(function.__code__.co_varnames, copies, strict=False))
