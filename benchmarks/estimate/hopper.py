"""Ten float32 kernels that were written by hand in CUDA and timed on an H200, rebuilt from primitives.

Each has the tiles, k-tile and stages of the one that was timed. They were timed as `Kernel.measure` does.
"""

from collections.abc import Iterator

import workbench as wb
from benchmarks.schedules import gpu_matmul, tile_matmul

# The size, and microseconds.
_MATMULS = {1024: 54.3, 4096: 3125}
# Batch, side and channels of a 3×3 layer: microseconds, then the matmul's tile, k-tile, stages and thread tile.
_WINOGRADS = {
    (1, 56, 64): (8.7, (32, 64), 16, 3, (4, 4)),
    (1, 28, 128): (10.4, (64, 64), 16, 3, (8, 4)),
    (1, 14, 256): (12.1, (16, 64), 32, 2, (2, 4)),
    (1, 7, 512): (14.8, (4, 64), 32, 4, (1, 4)),
    (32, 56, 64): (98.1, (64, 64), 16, 3, (8, 8)),
    (32, 28, 128): (72.0, (64, 64), 32, 2, (8, 4)),
    (32, 14, 256): (75.2, (64, 64), 32, 2, (8, 4)),
    (32, 7, 512): (76.8, (64, 64), 32, 2, (8, 4)),
}


def kernels() -> Iterator[tuple[str, wb.Kernel, float]]:
    """Each one's name, kernel and measured microseconds."""
    target = wb.Target("cuda", card="H200")
    for size, us in _MATMULS.items():
        yield f"matmul {size}³", wb.build(gpu_matmul(size, size, size), target), us
    for (batch, side, channels), (us, block, depth, stages, thread) in _WINOGRADS.items():
        sch = wb.Schedule(wb.ops.conv2d_winograd(batch, side, side, channels, channels, constant_weights=True))
        sch.to_matmul("bgemm", columns_last=True)
        tile_matmul(sch, "bgemm", block, depth, stages, thread)
        yield f"Winograd, n {batch}, {side}², c {channels}", wb.build(wb.autoschedule(sch, target), target), us
