"""A float16 matmul in Triton, tuned over a few tiles, to time ours against. Importing this loads Triton."""

from typing import Any

import torch
import triton
import triton.language as tl

from benchmarks.common import Array, relative_error
from workbench.runtime.vendor import pytorch
from workbench.runtime.vendor.baselines import NoBaselineError

# Rows, columns, terms, stages and warps.
_TILES = ((128, 256, 64, 3, 8), (256, 128, 64, 3, 8), (128, 128, 64, 4, 4), (128, 64, 64, 4, 4), (64, 128, 64, 4, 4))
_CONFIGS = [
    triton.Config({"rows": rows, "columns": columns, "terms": terms}, num_stages=stages, num_warps=warps)
    for rows, columns, terms, stages, warps in _TILES
]


# Triton compiles annotations too, and knows only its own.
def _product(a, b, c, side, rows: tl.constexpr, columns: tl.constexpr, terms: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * rows + tl.arange(0, rows)[:, None]
    j = tl.program_id(1) * columns + tl.arange(0, columns)[None, :]
    total = tl.zeros((rows, columns), tl.float32)
    for start in range(0, side, terms):
        k = start + tl.arange(0, terms)
        total = tl.dot(tl.load(a + i * side + k[None, :]), tl.load(b + k[:, None] * side + j), total)
    tl.store(c + i * side + j, total.to(tl.float16))


_tuned = triton.autotune(_CONFIGS, key=["side"])(triton.jit(_product))


def matmul(a: Any, b: Any) -> Any:
    """For square matrices whose side 256 divides."""
    side, c = len(a), torch.empty_like(a)
    _tuned[lambda tile: (side // tile["rows"], side // tile["columns"])](a, b, c, side)
    return c


def median_us(*arrays: Array) -> float:
    a, b = (pytorch.to_tensor(array, "cuda") for array in arrays)
    expected = (a.double() @ b.double()).cpu().numpy()
    if not relative_error(matmul(a, b).cpu().numpy(), expected) <= 5e-3:
        raise NoBaselineError("Triton's matmul gives other values")
    return pytorch.median_us(lambda: matmul(a, b))
