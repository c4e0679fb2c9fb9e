"""The largest error of the vector functions over every float32: python -m benchmarks.vector_maths"""

import argparse
import math

import numpy as np

import workbench as wb
from benchmarks.common import Array
from workbench.frontend.expressions.tensors import Tensor

FUNCTIONS = ("exp", "log", "tanh", "erf", "sin", "cos", "rsqrt", "sigmoid", "floor", "round")
_NOT_IN_NUMPY = {
    "erf": lambda x: np.vectorize(math.erf, otypes=[x.dtype])(x),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
}
_CHUNK = 2**22


def vector_kernel(length: int, dtype: str, target: wb.Target | str) -> wb.Kernel:
    x = wb.placeholder((length,), dtype, name="X")

    def stage(name: str) -> Tensor:
        return wb.compute((length,), lambda i: getattr(wb, name)(x[i]), name=f"{name}_of_X")

    sch = wb.Schedule(wb.program([x], [stage(name) for name in FUNCTIONS]))
    for block in sch.blocks():
        sch.vectorize(sch.get_loops(block)[0])
    return wb.build(sch, target)


def pow_kernel(length: int, dtype: str, target: wb.Target | str) -> wb.Kernel:
    x, y = wb.placeholder((length,), dtype, name="X"), wb.placeholder((length,), dtype, name="Y")
    sch = wb.Schedule(wb.program([x, y], [wb.compute((length,), lambda i: wb.pow(x[i], y[i]), name="P")]))
    sch.vectorize("i")
    return wb.build(sch, target)


def exponents_for(x: Array, rng: np.random.Generator) -> Array:
    """Those that spread the powers of `x` over all of float32's range. They are whole where it is negative."""
    with np.errstate(all="ignore"):
        y = rng.uniform(-152, 130, x.shape) / np.log2(np.abs(x.astype(np.float64)))
        return np.where(x < 0, np.rint(y), y).astype(x.dtype)


def errors_in_ulp(name: str, x: Array, got: Array, *others: Array) -> Array:
    """Against NumPy in a wider type. A wrong NaN, infinity or sign counts as an infinite error."""
    function = _NOT_IN_NUMPY.get(name) or getattr(np, name)
    wide = np.longdouble if x.dtype == np.float64 else np.float64
    with np.errstate(all="ignore"):
        exact = function(*(operand.astype(wide) for operand in (x, *others)))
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
    powers = pow_kernel(_CHUNK, "float32", arguments.target)
    rng = np.random.default_rng(0)
    worst = dict.fromkeys((*FUNCTIONS, "pow"), (0.0, 0.0))
    for first in range(0, 2**32, _CHUNK * arguments.stride):
        x = (first + np.arange(_CHUNK) * arguments.stride).astype(np.uint32).view(np.float32)
        found = {name: errors_in_ulp(name, x, got) for name, got in zip(FUNCTIONS, kernel(x), strict=True)}
        y = exponents_for(x, rng)
        found["pow"] = errors_in_ulp("pow", x, powers(x, y), y)
        for name, errors in found.items():
            worst[name] = max(worst[name], (float(errors.max()), float(x[errors.argmax()])))
    for name, (error, at) in worst.items():
        print(f"{name:7} at most {error:.2f} ulp, at {at!r}   goal 2")


if __name__ == "__main__":
    main()
