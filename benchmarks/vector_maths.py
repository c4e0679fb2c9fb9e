"""The largest error of the vector `exp`, `log` and `tanh` over every float32: python -m benchmarks.vector_maths"""

import argparse

import numpy as np

import workbench as wb
from benchmarks.common import Array
from workbench.frontend.expressions.tensors import Tensor

FUNCTIONS = ("exp", "log", "tanh")
_CHUNK = 2**22


def vector_kernel(length: int, dtype: str, target: wb.Target | str) -> wb.Kernel:
    x = wb.placeholder((length,), dtype, name="X")

    def stage(name: str) -> Tensor:
        return wb.compute((length,), lambda i: getattr(wb, name)(x[i]), name=f"{name}_of_X")

    sch = wb.Schedule(wb.program([x], [stage(name) for name in FUNCTIONS]))
    for block in sch.blocks():
        sch.vectorize(sch.get_loops(block)[0])
    return wb.build(sch, target)


def errors_in_ulp(name: str, x: Array, got: Array) -> Array:
    """Against NumPy in a wider type. A wrong NaN, infinity or sign counts as an infinite error."""
    with np.errstate(all="ignore"):
        exact = getattr(np, name)(x.astype(np.longdouble if x.dtype == np.float64 else np.float64))
        rounded = exact.astype(x.dtype)
        errors = np.abs(got - exact) / np.spacing(np.abs(rounded))
    is_same = (got == rounded) | (np.isnan(got) & np.isnan(rounded))
    errors = np.where(np.isfinite(errors), errors, np.where(is_same, 0, np.inf))
    return np.where(np.isnan(rounded) | (np.signbit(got) == np.signbit(rounded)), errors, np.inf)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", nargs="?", default="cpu")
    parser.add_argument("--stride", type=int, default=1, help="try only every so many values")
    arguments = parser.parse_args()

    kernel = vector_kernel(_CHUNK, "float32", arguments.target)
    worst = dict.fromkeys(FUNCTIONS, (0.0, 0.0))
    for first in range(0, 2**32, _CHUNK * arguments.stride):
        x = (first + np.arange(_CHUNK) * arguments.stride).astype(np.uint32).view(np.float32)
        for name, got in zip(FUNCTIONS, kernel(x), strict=True):
            errors = errors_in_ulp(name, x, got)
            worst[name] = max(worst[name], (float(errors.max()), float(x[errors.argmax()])))
    for name, (error, at) in worst.items():
        print(f"{name:5} at most {error:.2f} ulp, at {at!r}   goal 2")


if __name__ == "__main__":
    main()
