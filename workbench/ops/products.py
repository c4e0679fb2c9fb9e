"""Matrix products, and the rule for the type in which any sum of products accumulates."""

from __future__ import annotations

from workbench.frontend import functions
from workbench.frontend.tensors import Tensor, compute, placeholder, program, reduce_axis
from workbench.ir.dtypes import FLOATS, tensor_dtype
from workbench.ir.program import Program


def accumulator_type(dtype: object, *others: object) -> str:
    """Narrow floats accumulate in float32 and narrow integers in int32, unless a wider result is asked for."""
    types = {tensor_dtype(given or dtype) for given in (dtype, *others)}
    return "float64" if "float64" in types else "int32" if types.isdisjoint(FLOATS) else "float32"


def as_result(total: Tensor, out_dtype: object) -> Tensor:
    """`total`, through a stage that rounds it if `out_dtype` is another type."""
    if out_dtype is None or tensor_dtype(out_dtype) == total.dtype:
        return total
    return compute(total.shape, lambda *index: total[index].astype(out_dtype), name=f"{total.name}_cast")


def matmul(
    m: int, n: int, k: int, dtype: str = "float32", out_dtype: str | None = None, *, weight_dtype: str | None = None
) -> Program:
    """`C[m, n] = A[m, k] @ B[k, n]`. The result has the accumulator's type unless `out_dtype` names another.

    B has the type `weight_dtype` if one is given, as in uint8 × int8.
    """
    a, b = placeholder((m, k), dtype, name="A"), placeholder((k, n), weight_dtype or dtype, name="B")
    depth, wide = reduce_axis(k, name="k"), accumulator_type(dtype, weight_dtype, out_dtype)
    c = compute((m, n), lambda i, j: functions.sum(a[i, depth].astype(wide) * b[depth, j].astype(wide), depth), "C")
    return program([a, b], [as_result(c, out_dtype)])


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
    left, right = (
        placeholder((batch, m, k), dtype, name="A"),
        placeholder((batch, k, n), weight_dtype or dtype, name="B"),
    )
    depth, wide = reduce_axis(k, name="k"), accumulator_type(dtype, weight_dtype, out_dtype)
    c = compute(
        (batch, m, n),
        lambda b, i, j: functions.sum(left[b, i, depth].astype(wide) * right[b, depth, j].astype(wide), depth),
        name="C",
    )
    return program([left, right], [as_result(c, out_dtype)])
