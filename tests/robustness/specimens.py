"""Small schedules that between them hold everything that a file can."""

import workbench as wb
from intrinsics.by_hand import product, tiled


def relax_in_python(A: wb.float32[9, 9], Été: wb.float32[9]):
    for i in range(1, 8):
        for j in range(1, 8):
            A[i, j] = A[i - 1, j + 1] + A[i, j - 1]
    for n in range(8, 0, -2):
        Été[n] = A[n, n] * 2
        A[n, 0] = 1


relax = wb.loops(relax_in_python)


def plain_loops():
    sch = wb.Schedule(relax, seed=3)
    sch.skew("i", "j", 1)
    sch.reorder("j", "i")
    sch.fission("n", 1)
    sch.peel("n", 1)
    sch.annotate("Été", "remarque", ["déjà vu", 1.5])
    return sch


def sweeps_in_python(A: wb.float32[9], B: wb.float32[9]):
    for i in range(1, 8):
        B[i] = A[i - 1] + A[i + 1]
    for j in range(1, 8):
        A[j] = B[j]


sweeps = wb.loops(sweeps_in_python)


def tensor_cores():
    return tiled(product(15, 8, 16)[0], warps=(1, 1), calls=(1, 1), steps=1)


def sampled():
    sch = wb.Schedule(wb.ops.softmax(4, 6), seed=5)
    first, second, *_ = sch.blocks()
    rows = sch.get_loops(first)[0]
    outer, _ = sch.split(rows, sch.sample_perfect_tile(rows, 2))
    sch.annotate(outer, "unroll", sch.sample_categorical([1, 2], [0.5, 0.5]))
    sch.transform_layout(second, ("write", 0), lambda i, j: (j // 2, i, j % 2))
    sch.compute_at(second, sch.sample_compute_location(second))
    return sch


def restarted(sch):
    """Its file holds the scheduled loops themselves, and no trace."""
    return wb.Schedule(sch.program)


def three_stages():
    a = wb.placeholder((8,), name="A")
    return wb.program([a], [wb.compute((8,), lambda i, n=n: a[i] + n, name=name) for n, name in enumerate("BCD", 1)])
