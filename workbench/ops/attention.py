"""Attention, written plainly: scores, a softmax of each row, and a product with the values."""

from __future__ import annotations

from math import inf, isfinite
from numbers import Integral, Real

from workbench.errors import WorkbenchError
from workbench.frontend.expressions import functions
from workbench.frontend.expressions.functions import Reduction
from workbench.frontend.expressions.tensors import Tensor, compute, placeholder, program, reduce_axis
from workbench.frontend.expressions.values import Value
from workbench.ir.definitions import ready_made
from workbench.ir.dtypes import FLOATS
from workbench.ir.program import Program
from workbench.ops.contractions import accumulator_type


def _is_count(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) > 0


@ready_made
def attention(
    batch: int,
    heads: int,
    length: int,
    depth: int,
    causal: bool = False,
    dtype: str = "float32",
    *,
    scale: float | None = None,
    key_heads: int | None = None,
    key_length: int | None = None,
    window: int | None = None,
    mask: bool = False,
    bias: bool = False,
) -> Program:
    """`O = softmax(scale * Q @ K.T) @ V` for each head, with Q, K, V and O as `[batch, heads, length, depth]`.

    `scale` is `depth ** -0.5` unless given. K and V may have another `key_length`, and fewer `key_heads`, each of which
    serves that many consecutive heads of Q. A 16-bit `dtype` is computed in float32, but for the weights, which are
    rounded to it before they multiply V.

    With `causal`, query i sees the keys up to i, as in PyTorch. With a `window`, it sees only those less than that far
    from i. `mask` adds the uint8 input `Mask[batch, length, key_length]`, whose zeros hide keys, and `bias` then adds
    the input `Bias[heads, length, key_length]`, which is added to the scaled scores. A query that sees no key gets NaN.
    """
    query = placeholder((batch, heads, length, depth), dtype, name="Q")
    key_heads = heads if key_heads is None else key_heads
    key_length = length if key_length is None else key_length
    key = placeholder((batch, key_heads, key_length, depth), dtype, name="K")
    value = placeholder(key.shape, dtype, name="V")
    if query.dtype not in FLOATS:
        raise WorkbenchError(f"attention needs a floating-point type, not {query.dtype}.")
    if heads % key_heads:
        raise WorkbenchError(f"key_heads must divide heads, and {key_heads} does not divide {heads}.")
    if window is not None and not _is_count(window):
        raise WorkbenchError(f"window must be a positive integer, not {window!r:.80}.")
    if scale is not None and not (isinstance(scale, Real) and isfinite(scale)):
        raise WorkbenchError(f"scale must be a finite number, not {scale!r:.80}.")
    if not all(isinstance(flag, bool) for flag in (causal, mask, bias)):
        raise WorkbenchError("causal, mask and bias must be True or False. A mask or a bias is an input of the kernel.")
    hidden = placeholder((batch, length, key_length), "uint8", name="Mask") if mask else None
    added = placeholder((heads, length, key_length), dtype, name="Bias") if bias else None
    wide, group = accumulator_type(dtype), heads // key_heads
    square = (batch, heads, length, key_length)
    d = reduce_axis(depth, name="d")

    def product(b: Value, h: Value, i: Value, j: Value) -> Reduction:
        return functions.sum(query[b, h, i, d].astype(wide) * key[b, h // group, j, d].astype(wide), d)

    products = compute(square, product, name="QK")

    def score(b: Value, h: Value, i: Value, j: Value) -> Value:
        result = products[b, h, i, j] * (depth**-0.5 if scale is None else scale)
        if added is not None:
            result = result + added[h, i, j].astype(wide)
        seen = [j <= i] if causal else []
        if window is not None:
            seen += [i - j < window] if causal else [i - j < window, j - i < window]
        if hidden is not None:
            seen.append(hidden[b, i, j] != 0)
        return functions.if_then_else(functions.all(seen), result, -inf) if seen else result

    weights = _softmax(compute(square, score, name="score"), dtype)
    k = reduce_axis(key_length, name="k")

    def weighted(b: Value, h: Value, i: Value, e: Value) -> Reduction:
        return functions.sum(weights[b, h, i, k].astype(wide) * value[b, h // group, k, e].astype(wide), k)

    result = compute(query.shape, weighted, name="O" if query.dtype == wide else "PV")
    if query.dtype != wide:
        total = result
        result = compute(query.shape, lambda b, h, i, e: total[b, h, i, e].astype(dtype), name="O")
    return program([tensor for tensor in (query, key, value, hidden, added) if tensor is not None], [result])


def _softmax(score: Tensor, dtype: str) -> Tensor:
    *rows, length = score.shape
    km, ks = reduce_axis(length, name="km"), reduce_axis(length, name="ks")
    peak = compute(rows, lambda b, h, i: functions.max(score[b, h, i, km], km), name="row_max")
    shifted = compute(
        score.shape, lambda b, h, i, j: functions.exp(score[b, h, i, j] - peak[b, h, i]), name="shifted_exp"
    )
    total = compute(rows, lambda b, h, i: functions.sum(shifted[b, h, i, ks], ks), name="row_total")
    return compute(score.shape, lambda b, h, i, j: (shifted[b, h, i, j] / total[b, h, i]).astype(dtype), name="P")
