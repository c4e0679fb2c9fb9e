"""Random inputs, and what counts as the same answer."""

from __future__ import annotations

from dataclasses import dataclass
from math import inf, prod, sqrt

import numpy as np

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, numpy_dtype
from workbench.ir.evaluate import Values
from workbench.ir.expr import Binary, Cast, Unary, walk
from workbench.ir.program import Program
from workbench.runtime.memory import element_name

# For each type: the error allowed whatever the program, and the rounding error of one addition.
_PRECISION = {
    "float64": (1e-11, 2**-53),
    "float32": (1e-4, 2**-24),
    "float16": (5e-3, 2**-11),
    "bfloat16": (4e-2, 2**-8),
}
_MAX_TOLERANCE = 0.25


def random_array(buffer: Buffer, rng: np.random.Generator, signed: bool = True) -> Values:
    """Floats keep away from 0, where one huge quotient would dwarf the errors in all the others."""
    dtype = numpy_dtype(buffer.dtype)
    if buffer.dtype not in FLOATS:
        limits = np.iinfo(dtype)
        return rng.integers(max(limits.min, -128) if signed else 1, min(limits.max, 255), buffer.shape, dtype, True)
    values = rng.random(buffer.size, np.float64 if buffer.dtype == "float64" else np.float32)
    values = values * 1.8 - 0.9 if signed else values * 0.9
    values += np.copysign(values.dtype.type(0.1), values)
    return values.astype(dtype, copy=False).reshape(buffer.shape)


def tolerance(*programs: Program) -> float:
    """The relative error allowed. The least precise type that is computed in decides; one only read does not."""
    allowed = 0.0
    for block in (site.block for program in programs for site in program.sites):
        if block.intrinsic:  # with room for a later stage, such as Winograd's inverse, to magnify its rounding
            allowed = max(allowed, *(32 * form.rounding for form in block.intrinsic.forms))
        for node in walk(block.value):
            if isinstance(node, Cast | Unary | Binary) and node.dtype in FLOATS:
                allowed = max(allowed, _PRECISION[node.dtype][0])
        if block.reducer == "sum" and block.buffer.dtype in FLOATS:
            floor, rounding = _PRECISION[block.buffer.dtype]
            allowed = max(allowed, floor, 4 * rounding * sqrt(prod(axis.extent for axis in block.reduce_axes)))
    return min(allowed, _MAX_TOLERANCE)


@dataclass(frozen=True, slots=True)
class Difference:
    """How far the array `name` is from what was expected. `detail` shows the worst element."""

    name: str
    error: float
    detail: str
    exact: bool

    def within(self, allowed: float) -> bool:
        return self.error <= (0 if self.exact else allowed)


def difference(name: str, got: Values, expected: Values, among: Values | None = None) -> Difference:
    """Compares the elements where `among` is true, or all."""
    with np.errstate(all="ignore"):
        ours, theirs = got.astype(np.float64).reshape(-1), expected.astype(np.float64).reshape(-1)
        gaps = np.abs(ours - theirs)
        gaps[np.isnan(gaps)] = inf
        gaps[(ours == theirs) | (np.isnan(ours) & np.isnan(theirs))] = 0
        if among is not None:
            gaps[~among.reshape(-1)] = 0
        scale = float(np.abs(theirs).max(where=np.isfinite(theirs), initial=0)) or 1.0
    worst = int(gaps.argmax())
    detail = f"{element_name(name, expected.shape, worst)} is {ours[worst]:.10g}, and should be {theirs[worst]:.10g}"
    return Difference(name, float(gaps[worst]) / scale, detail, exact=expected.dtype.name not in FLOATS)
