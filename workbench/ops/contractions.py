"""Matmuls, and the rule for the type in which any contraction accumulates."""

from __future__ import annotations

import numpy as np

from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, compute, placeholder, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.dtypes import FLOATS, tensor_dtype
from workbench.ir.program import Program


def accumulator_type(dtype: object, *others: object) -> str:
    """Narrow floats accumulate in float32 and narrow integers in int32. Any of `others` may be None."""
    types = {tensor_dtype(given or dtype) for given in (dtype, *others)}
    if "float64" in types:
        return "float64"
    if not types.isdisjoint(FLOATS):
        return "float32"
    return "int32" if types.isdisjoint(("uint32", "int64")) else np.result_type(*types).name


def as_result(total: Tensor, out_dtype: object) -> Tensor:
    """`total`, through a stage that rounds it if `out_dtype` is another type."""
    if out_dtype is None or tensor_dtype(out_dtype) == total.dtype:
        return total
    return compute(total.shape, lambda *index: total[index].astype(out_dtype), name=f"{total.name}_cast")


@ready_made
def matmul(
    m: int, n: int, k: int, dtype: str = "float32", out_dtype: str | None = None, *, weight_dtype: str | None = None
) -> Program:
    """`C[m, n] = A[m, k] @ B[k, n]`.

    A has the type `dtype`, and so has B unless `weight_dtype` is given, as in uint8 × int8. 16-bit floats accumulate
    in float32, and 8-bit integers in int32. The result has that type unless `out_dtype` names another.
    """
    left = placeholder((m, k), dtype, name="A")
    right = placeholder((k, n), weight_dtype or dtype, name="B")
    axis = reduce_axis(k, name="k")
    wide = accumulator_type(dtype, weight_dtype, out_dtype)

    def element(i: Value, j: Value) -> Reduction:
        return functions.sum(left[i, axis].astype(wide) * right[axis, j].astype(wide), axis)

    total = compute((m, n), element, name="C")
    return program([left, right], [as_result(total, out_dtype)])


@ready_made
def batch_matmul(
    batch: int,
    m: int,
    n: int,
    k: int,
    dtype: str = "float32",
    out_dtype: str | None = None,
    *,
    weight_dtype: str | None = None,
) -> Program:
    """`C[batch, m, n] = A[batch, m, k] @ B[batch, k, n]`, with the types of `matmul`."""
    left = placeholder((batch, m, k), dtype, name="A")
    right = placeholder((batch, k, n), weight_dtype or dtype, name="B")
    axis = reduce_axis(k, name="k")
    wide = accumulator_type(dtype, weight_dtype, out_dtype)

    def element(b: Value, i: Value, j: Value) -> Reduction:
        return functions.sum(left[b, i, axis].astype(wide) * right[b, axis, j].astype(wide), axis)

    total = compute((batch, m, n), element, name="C")
    return program([left, right], [as_result(total, out_dtype)])
