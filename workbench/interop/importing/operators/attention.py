"""Scaled dot-product attention, in the stages of `wb.ops.attention`."""

from __future__ import annotations

from math import inf

from workbench.frontend.expressions import functions
from workbench.frontend.expressions.inclusion import include
from workbench.frontend.expressions.tensors import Tensor
from workbench.frontend.expressions.values import Value
from workbench.interop.importing.operators.contractions import matmul_of
from workbench.interop.importing.operators.norms import softmax_of
from workbench.interop.importing.table import Call, converts
from workbench.interop.importing.views import (
    Element,
    View,
    cast,
    combined,
    converted,
    mapped,
    moved,
    of_tensor,
    permuted,
    reduced,
    row_major,
    stored,
    tensor_of,
    with_index,
)
from workbench.ops import attention


@converts("scaled_dot_product_attention")
def scaled_dot_product_attention(
    call: Call,
    query: View,
    key: View,
    value: View,
    mask: View | None,
    dropout_p: float,
    is_causal: bool,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> View:
    scale = query.shape[-1] ** -0.5 if scale is None else scale
    is_standard = query.rank == 4 and key.shape == value.shape and key.rank == 4 and key.shape[0] == query.shape[0]
    if is_standard and not mask and query.shape[1] % key.shape[1] == 0:
        return _ready_made(call, query, key, value, is_causal, scale)
    if enable_gqa:
        key, value = (_with_heads(x, query.shape[-3]) for x in (key, value))
    q, k, v = (_row_major(x, call.part(name)) for x, name in zip((query, key, value), "QKV", strict=True))
    products = matmul_of(call.part("QK"), q, permuted(k, [*range(k.rank - 2), k.rank - 1, k.rank - 2]))

    def score(at: Element) -> Value:
        result = products[at] * scale
        if mask and mask.dtype != "bool":
            result = result + converted(mask[at], products.dtype)
        seen = [at[-1] <= at[-2]] if is_causal else []
        seen += [mask[at]] if mask and mask.dtype == "bool" else []
        return functions.if_then_else(functions.all(seen), result, -inf) if seen else result

    scores = stored(combined([products], products.shape, products.dtype, score), call.part("score"))
    weights = stored(cast(softmax_of(call, scores, -1), value.dtype), call.part("P"))
    result = matmul_of(call.name, weights, v)
    return _zero_where_all_is_hidden(call, result, mask) if mask else result


def _row_major(x: View, name: str) -> View:
    return of_tensor(tensor_of(x, name, row_major(x.rank)))


def _with_heads(x: View, heads: int) -> View:
    dim, group = x.rank - 3, heads // x.shape[-3]
    return moved(x, (*x.shape[:dim], heads, *x.shape[dim + 1 :]), lambda at: with_index(at, dim, at[dim] // group))


def _ready_made(call: Call, query: View, key: View, value: View, is_causal: bool, scale: float) -> View:
    batch, heads, length, depth = query.shape
    _, key_heads, key_length, _ = key.shape
    program = attention(
        batch, heads, length, depth, is_causal, query.dtype, scale=scale, key_heads=key_heads, key_length=key_length
    )
    operands = zip((query, key, value), "QKV", strict=True)
    result = include(program, *(tensor_of(x, call.part(name), row_major(4)) for x, name in operands), name=call.name)
    assert isinstance(result, Tensor)
    return of_tensor(result)


def _zero_where_all_is_hidden(call: Call, result: View, mask: View) -> View:
    """PyTorch gives zeros to a query that sees no key, where a softmax gives NaN."""
    seen = mask if mask.dtype == "bool" else combined([mask], mask.shape, "bool", lambda at: mask[at] != -inf)
    sees_any = reduced(seen, [mask.rank - 1], functions.max, call.part("sees_any"))
    return mapped(lambda value, is_live: functions.if_then_else(is_live != 0, value, 0), result, sees_any)
