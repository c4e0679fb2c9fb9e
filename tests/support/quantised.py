"""Matmuls with quantised weights, in the ways that users write them."""

import numpy as np

import workbench as wb
from workbench.integers import ceil_div


def matmul(
    m,
    n,
    k,
    *,
    word="uint8",
    bits=4,
    along="k",
    group=32,
    transposed=False,
    inline=False,
    constant=False,
    dtype="float16",
):
    """`A @ ((codes - z) * s)`. The codes are packed `along` k or n, and with `transposed` N is the outer dimension."""
    per_word = 8 * np.dtype(word).itemsize // bits

    def stored(row, column):
        return (column, row) if transposed else (row, column)

    a = wb.placeholder((m, k), dtype, name="A")
    words = stored(ceil_div(k, per_word), n) if along == "k" else stored(k, ceil_div(n, per_word))
    q = wb.placeholder(words, word, name="q", constant=constant)
    s, z = (wb.placeholder(stored(ceil_div(k, group), n), dtype, name=name, constant=constant) for name in "sz")

    def weight(r, j):
        if per_word == 1:
            code = q[stored(r, j)]
        elif along == "k":
            code = q[stored(r // per_word, j)] >> bits * (r % per_word) & 2**bits - 1
        else:
            code = q[stored(r, j // per_word)] >> bits * (j % per_word) & 2**bits - 1
        return (code.astype(dtype) - z[stored(r // group, j)]) * s[stored(r // group, j)]

    unpacked = wb.compute((k, n), weight, name="W")
    r = wb.reduce_axis(k, "k")

    def element(i, j):
        return wb.sum(a[i, r].astype("float32") * (weight(r, j) if inline else unpacked[r, j]).astype("float32"), r)

    return wb.program([a, q, s, z], [wb.compute((m, n), element, name="C")])
