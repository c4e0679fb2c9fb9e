"""The two kernel families of the published timings, as schedules with the same threads, tiles and access patterns."""

import workbench as wb
from workbench.schedule.handles import BlockHandle

SIZE, FILTER = 4096, 15


def gemm(
    tile_m: int,
    tile_n: int,
    threads_m: int,
    threads_n: int,
    fetch_m: int,
    fetch_n: int,
    vector_m: int,
    vector_n: int,
    shared_a: int,
    shared_b: int,
    size: int = SIZE,
) -> wb.Schedule:
    """out[n, m] = C[n, m] + sum over k of A[k, m] * B[k, n], in k-tiles of 32, unrolled by 2."""
    A, B, C = (wb.placeholder((size, size), name=name) for name in "ABC")
    axis = wb.reduce_axis(size, name="k")
    acc = wb.compute((size, size), lambda n, m: wb.sum(A[axis, m] * B[axis, n], axis=axis), name="acc")
    out = wb.compute((size, size), lambda y, x: acc[y, x] + C[y, x], name="out")
    sch = wb.Schedule(wb.program([A, B, C], [out]))
    n, m, k = sch.get_loops("acc")
    n0, n1, n2 = sch.split(n, [None, threads_n, tile_n // threads_n])
    m0, m1, m2 = sch.split(m, [None, threads_m, tile_m // threads_m])
    k0, k1, k2 = sch.split(k, [None, 16, 2])
    sch.reorder(n0, m0, n1, m1, k0, k1, k2, n2, m2)
    for loop, tag in ((n0, "blockIdx.y"), (m0, "blockIdx.x"), (n1, "threadIdx.y"), (m1, "threadIdx.x")):
        sch.bind(loop, tag)
    sch.reverse_compute_at("out", m1, preserve_unit_loops=True)
    sch.set_scope("acc", 0, "local")
    _unroll_by_vectors(sch, "out", vector_m)

    for operand, (shared, across, vector) in enumerate(((shared_a, fetch_m, vector_m), (shared_b, fetch_n, vector_n))):
        if shared:
            fetch = sch.cache_read("acc", operand, "shared")
            sch.compute_at(fetch, k0, preserve_unit_loops=True)
            rows, columns = sch.get_loops(fetch)[-2:]
            # Each thread copies one solid rectangle of the tile.
            down, own_rows = sch.split(rows, [threads_m * threads_n // across, None])
            along, own_columns = sch.split(columns, [across, None])
            sch.reorder(down, along, own_rows, own_columns)
            ty, tx = sch.split(sch.fuse(down, along), [threads_n, threads_m])
            sch.bind(ty, "threadIdx.y")
            sch.bind(tx, "threadIdx.x")
            _unroll_by_vectors(sch, fetch, vector)
        registers = sch.cache_read("acc", operand, "local")
        sch.compute_at(registers, k2, preserve_unit_loops=True)
        _unroll_by_vectors(sch, registers, vector)
    for loop in (k2, n2, m2):
        sch.unroll(loop)
    return sch


def convolution(threads_x: int, threads_y: int, tile_x: int, tile_y: int, padded: int, size: int = SIZE) -> wb.Schedule:
    """A 15×15 filter over one image, from a shared tile. A thread's outputs are a thread block's width apart."""
    image = wb.placeholder((size + FILTER - 1, size + FILTER - 1), name="image")
    weights = wb.placeholder((FILTER, FILTER), name="weights", constant=True)
    r, s = wb.reduce_axis(FILTER, name="i"), wb.reduce_axis(FILTER, name="j")
    out = wb.compute((size, size), lambda y, x: wb.sum(image[y + r, x + s] * weights[r, s], axis=[r, s]), name="out")
    sch = wb.Schedule(wb.program([image, weights], [out]))
    y, x, i, j = sch.get_loops("out")
    y0, y1, y2 = sch.split(y, [None, tile_y, threads_y])
    x0, x1, x2 = sch.split(x, [None, tile_x, threads_x])
    sch.reorder(y0, x0, y1, x1, y2, x2, i, j)
    tags = ("blockIdx.y", "blockIdx.x", "vthread.y", "vthread.x", "threadIdx.y", "threadIdx.x")
    for loop, tag in zip((y0, x0, y1, x1, y2, x2), tags, strict=True):
        sch.bind(loop, tag)
    sch.reverse_compute_at(sch.cache_write("out", 0, "local"), x2, preserve_unit_loops=True)
    fetch = sch.cache_read("out", 0, "shared")
    sch.compute_at(fetch, x2, preserve_unit_loops=True)
    rows, columns = sch.get_loops(fetch)[-2:]
    own_rows, ty = sch.split(rows, [None, threads_y])
    own_columns, tx = sch.split(columns, [None, threads_x])
    sch.bind(ty, "threadIdx.y")
    sch.bind(tx, "threadIdx.x")
    for loop in (own_rows, own_columns, i, j):
        sch.unroll(loop)
    if padded and threads_x % 32:
        sch.storage_align(fetch, 0, 0, 32, threads_x % 32)
    sch.cache_read("out", "weights", "constant")
    return sch


def _unroll_by_vectors(sch: wb.Schedule, block: BlockHandle | str, vector: int) -> None:
    rows, columns = sch.get_loops(block)[-2:]
    groups, lanes = sch.split(columns, [None, vector])
    sch.unroll(rows)
    sch.unroll(groups)
    sch.vectorize(lanes)
