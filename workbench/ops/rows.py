"""Operators that reduce each row of a matrix."""

from __future__ import annotations

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.tensors import compute, placeholder, program, reduce_axis
from workbench.ir.definitions import ready_made
from workbench.ir.dtypes import FLOATS
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type


@ready_made
def softmax(m: int, n: int, dtype: str = "float32") -> Program:
    """The softmax of each row of `X[m, n]`, in the stages row_max, shifted_exp, row_total and softmax.

    `dtype` is a float type. One of 16 bits is computed in float32, and rounded at the end.
    """
    x = placeholder((m, n), dtype, name="X")
    if x.dtype not in FLOATS:
        raise WorkbenchError(f"softmax needs a floating-point type, not {x.dtype}.")
    wide = accumulator_type(dtype)
    km, ks = reduce_axis(n, name="km"), reduce_axis(n, name="ks")
    peak = compute((m,), lambda im: functions.max(x[im, km].astype(wide), km), name="row_max")
    shifted = compute((m, n), lambda ie, je: functions.exp(x[ie, je].astype(wide) - peak[ie]), name="shifted_exp")
    total = compute((m,), lambda it: functions.sum(shifted[it, ks], ks), name="row_total")
    result = compute((m, n), lambda i, j: (shifted[i, j] / total[i]).astype(dtype), name="softmax")
    return program([x], [result])
