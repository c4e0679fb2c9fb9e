"""Schedules that between them give every pass something to do."""

import workbench as wb
from support.checks import row_reduction, two_stages


def tiled_matmul(m, n, k, dtype="float32", k_tile=8, stages=1, lanes=4):
    """16×16 tiles on 16 threads, each with two virtual threads; both operands go through shared memory."""
    sch = wb.Schedule(wb.ops.matmul(m, n, k, dtype))
    i0, iv, i1, i2 = sch.split("i", [None, 2, 4, 2])
    j0, j1, j2 = sch.split("j", [None, 4, 4])
    k0, k1 = sch.split("k", [None, k_tile])
    sch.reorder(i0, j0, iv, i1, j1, k0, k1, i2, j2)
    sch.bind(sch.fuse(i0, j0), "blockIdx.x")
    sch.bind(iv, "vthread.x")
    sch.bind(threads := sch.fuse(i1, j1), "threadIdx.x")
    store = sch.cache_write("C", 0, "local")
    sch.reverse_compute_at(store, threads)
    sch.vectorize(sch.get_loops(store)[-1])
    for operand in (0, 1):
        fetch = sch.cache_read("C", operand, "shared")
        sch.compute_at(fetch, k0, preserve_unit_loops=True)
        _, fetchers, vector = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 16, lanes])
        sch.bind(fetchers, "threadIdx.x")
        sch.vectorize(vector)
    sch.pipeline(k0, stages)
    return sch


def cross_thread_sum():
    sch = row_reduction(3, 100)
    sch.bind("i", "blockIdx.x")
    sch.bind(sch.split("k", [None, 64])[1], "threadIdx.x")
    return sch


def two_launches_in_a_host_loop():
    sch = two_stages(lambda p, q: p[q] + p[q + 2], size=22, produced=24)
    on_host, blocks, threads = sch.split("q", [None, 2, 4])
    sch.compute_at("P", on_host)
    sch.bind(sch.get_loops("P")[-1], "blockIdx.x")
    sch.bind(blocks, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    return sch


def warp_buffer():
    a = wb.placeholder((16,), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute((16,), lambda j: a[15 - j], name="B")]))
    whole = sch.add_unit_loop("j")
    sch.bind(whole, "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    fetch = sch.cache_read("B", 0, "warp")
    sch.compute_at(fetch, whole)
    sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
    return sch


def on_tensor_cores():
    return wb.autoschedule(wb.ops.matmul(256, 256, 256, "float16"), "cuda -arch=sm_80")


def with_a_table():
    x, table = wb.placeholder((3,), name="X"), wb.constant([1, 0, -1], name="T")
    sch = wb.Schedule(wb.program([x], [wb.compute((3,), lambda n: x[n] * table[n], name="Y")]))
    sch.compute_inline("T")
    sch.unroll("n")
    return sch


def off_the_stack():
    sch = two_stages(lambda p, q: p[q] + p[q + 1], size=400_000, produced=400_001)
    tiles, _ = sch.split("q", [4, None])
    sch.compute_at("P", tiles)
    sch.parallel(tiles)
    return sch
