"""Small schedules whose memory behaviour is known."""

import workbench as wb


def mapped(shape, out_shape, rule, threads=128, dtype="float32", lanes=1):
    """B = rule(A, ...), with neighbouring threads on neighbouring elements of B."""
    A = wb.placeholder(shape, dtype, name="A")
    sch = wb.Schedule(wb.program([A], [wb.compute(out_shape, lambda i, j: rule(A, i, j), name="B")]))
    blocks, thread, lane = sch.split(sch.fuse(*sch.get_loops("B")), factors=[None, threads, lanes])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(thread, "threadIdx.x")
    sch.vectorize(lane)
    return sch


def staged_transpose(n, padding=0, tile=32):
    A = wb.placeholder((n, n), "float32", name="A")
    sch = wb.Schedule(wb.program([A], [wb.compute((n, n), lambda i, j: A[j, i], name="B")]))
    i, j = sch.get_loops("B")
    (i0, i1), (j0, j1) = sch.split(i, factors=[None, tile]), sch.split(j, factors=[None, tile])
    sch.reorder(i0, j0, i1, j1)
    staged = sch.cache_read("B", 0, "shared")
    sch.compute_at(staged, j0)
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    for rows, columns in (sch.get_loops(staged)[-2:], (i1, j1)):
        sch.bind(rows, "threadIdx.y")
        sch.bind(columns, "threadIdx.x")
    if padding:
        sch.storage_align(staged, 0, axis=0, factor=tile, offset=padding)
    return sch


def naive_matmul(m, n, k):
    sch = wb.Schedule(wb.ops.matmul(m, n, k))
    i, j, _ = sch.get_loops("C")
    blocks, threads = sch.split(sch.fuse(i, j), factors=[None, 128])
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    return sch
