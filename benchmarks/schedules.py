"""The hand-written matmul schedule that the benchmarks time. `notebooks/10_matmul_by_hand.ipynb` explains it."""

import workbench as wb


def gpu_matmul(
    m: int,
    n: int,
    k: int,
    block: tuple[int, int] = (64, 64),
    depth: int = 32,
    stages: int = 2,
    thread: tuple[int, int] = (8, 4),
    blocks_per_sm: int | None = None,
) -> wb.Schedule:
    """A thread block computes a `block` tile, in k-tiles of `depth`; each thread holds a `thread` tile of it."""
    sch = wb.Schedule(wb.ops.matmul(m, n, k))
    tile_matmul(sch, "C", block, depth, stages, thread, blocks_per_sm)
    return sch


def tile_matmul(
    sch: wb.Schedule,
    name: str,
    block: tuple[int, int],
    depth: int,
    stages: int,
    thread: tuple[int, int],
    blocks_per_sm: int | None = None,
) -> None:
    """The steps of `gpu_matmul`, for a block whose last three loops are M, N and K."""
    threads_m, threads_n = block[0] // thread[0], block[1] // thread[1]
    *batch, i, j, reduction = sch.get_loops(name)
    i0, i1, warp_row, lane_row = sch.split(i, factors=[None, thread[0], threads_m // 4, 4])
    j0, j1, warp_column, lane_column, j4 = sch.split(j, factors=[None, thread[1] // 4, threads_n // 8, 8, 4])
    k0, k1, k2 = sch.split(reduction, factors=[None, depth // 4, 4])
    sch.reorder(i0, j0, i1, j1, warp_row, warp_column, lane_row, lane_column, k0, k1, k2, j4)
    blocks, threads = sch.fuse(*batch, i0, j0), sch.fuse(warp_row, warp_column, lane_row, lane_column)
    sch.bind(blocks, "blockIdx.x")
    sch.bind(i1, "vthread.y")
    sch.bind(j1, "vthread.x")
    sch.bind(threads, "threadIdx.x")
    for loop in (k1, k2, j4):
        sch.unroll(loop)

    write_back = sch.cache_write(name, 0, "local")
    sch.reverse_compute_at(write_back, threads)
    sch.vectorize(sch.get_loops(write_back)[-1])
    for operand, register_loop in enumerate((k1, k2)):
        tile = sch.cache_read(name, operand, "shared")
        registers = sch.cache_read(name, operand, "local")
        sch.compute_at(registers, register_loop)
        sch.vectorize(sch.get_loops(registers)[-1])
        sch.compute_at(tile, k0)
        serial, fetchers, lanes = sch.split(sch.fuse(*sch.get_loops(tile)[-2:]), factors=[None, threads.extent, 4])
        sch.unroll(serial)
        sch.bind(fetchers, "threadIdx.x")
        sch.vectorize(lanes)
        if operand == 0:
            sch.storage_align(tile, 0, axis=len(batch), factor=32, offset=4)
    sch.pipeline(k0, stages=stages)
    if blocks_per_sm:
        sch.annotate(blocks, "min_blocks_per_sm", blocks_per_sm)
