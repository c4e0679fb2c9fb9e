"""`autoschedule`'s float32 attention against PyTorch's `scaled_dot_product_attention`, on the same cores.

python -m benchmarks.attention

A ratio is PyTorch's time over ours.
"""

from collections.abc import Iterator
from functools import partial
from statistics import geometric_mean

import workbench as wb
from benchmarks.common import Array
from benchmarks.cpu import Case, Peers, compare

# Each has its batch, heads, heads of K and V, queries, keys and depth.
_SQUARE = ((1, 32, 32, 1024, 1024, 64), (8, 12, 12, 197, 197, 64), (1, 8, 2, 2000, 2000, 128), (16, 8, 8, 128, 128, 32))
_DECODING = ((4, 32, 32, 1, 2048, 64), (1, 32, 8, 1, 8192, 128))


def _in_torch(causal: bool, *arrays: Array) -> Peers:
    import torch
    from torch.nn.functional import scaled_dot_product_attention

    query, key, value = map(torch.from_numpy, arrays)
    grouped = key.shape[1] != query.shape[1]
    return {"PyTorch": partial(scaled_dot_product_attention, query, key, value, is_causal=causal, enable_gqa=grouped)}


def cases() -> Iterator[Case]:
    shapes = [(shape, causal) for shape in _SQUARE for causal in (False, True)]
    for (batch, heads, key_heads, length, keys, depth), causal in shapes + [(shape, False) for shape in _DECODING]:
        program = wb.ops.attention(batch, heads, length, depth, causal, key_heads=key_heads, key_length=keys)
        name = f"n{batch} h{heads}/{key_heads} {length}×{keys} d{depth}{' causal' * causal}"
        yield Case(name, program, partial(_in_torch, causal))


def main() -> None:
    import torch

    target = wb.Target("cpu")
    torch.set_num_threads(target.cores)
    ratios = [compare(case, target) for case in cases()]
    print(f"geometric mean {geometric_mean(ratios):.2f}×, least {min(ratios):.2f}×")


if __name__ == "__main__":
    main()
