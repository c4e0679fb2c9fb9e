"""Inputs for `wb.ops.attention`, and its values from NumPy in float64."""

import numpy as np

import workbench as wb
from workbench.ir.dtypes import numpy_dtype

OPTIONS = [
    {},
    {"causal": True},
    {"causal": True, "dtype": "float16", "key_heads": 2},
    {"window": 3, "scale": 0.3, "key_length": 7},
    {"causal": True, "window": 4, "key_heads": 1, "mask": True, "bias": True},
]


def half_online():
    sch = wb.Schedule(wb.ops.attention(1, 2, 12, 4, causal=True))
    sch.compute_online("row_total", sch.split("km", [None, 4])[0])
    return sch


def attention_inputs(program, seed=0):
    rng = np.random.default_rng(seed)
    arrays = []
    for buffer in program.inputs:
        values = rng.random(buffer.shape) < 0.7 if buffer.name == "Mask" else rng.standard_normal(buffer.shape)
        arrays.append(values.astype(numpy_dtype(buffer.dtype)))
    return arrays


def in_float64(arrays, options):
    q, k, v, *rest = (array.astype("float64") for array in arrays)
    k, v = (np.repeat(array, q.shape[1] // array.shape[1], axis=1) for array in (k, v))
    i, j = np.ogrid[: q.shape[2], : k.shape[2]]
    seen = abs(i - j) < options.get("window", np.inf)
    if options.get("causal"):
        seen &= j <= i
    if options.get("mask"):
        seen = seen & (rest[0][:, None] != 0)
    with np.errstate(invalid="ignore"):
        scores = q @ k.swapaxes(2, 3) * options.get("scale", q.shape[3] ** -0.5)
        scores = np.where(seen, scores + rest[-1] if options.get("bias") else scores, -np.inf)
        weights = np.exp(scores - scores.max(axis=3, keepdims=True))
        return weights / weights.sum(axis=3, keepdims=True) @ v
