"""Programs and schedules for the pictures to show."""

import pytest

import workbench as wb
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import random_schedule


@wb.loops
def stencil(A: wb.float32[64, 64]):
    for i in range(1, 63):
        for j in range(1, 63):
            A[i, j] = 0.5 * (A[i - 1, j + 1] + A[i, j - 1])


@wb.loops
def seidel(A: wb.float32[7, 7]):
    for i in range(1, 6):
        for j in range(1, 6):
            A[i, j] = 0.25 * (A[i - 1, j] + A[i, j - 1] + A[i + 1, j] + A[i, j + 1])


@wb.loops
def sweeps(A: wb.float32[40, 40]):
    for t in range(10):  # noqa: B007
        for i in range(1, 39):
            for j in range(1, 39):
                A[i, j] = A[i + 1, j + 1] + A[i - 1, j]


@wb.loops
def jacobi(A: wb.float32[10], B: wb.float32[10]):
    for t in range(3):  # noqa: B007
        for i in range(1, 9):
            B[i] = A[i - 1] + A[i + 1]
        for i in range(1, 9):
            A[i] = B[i]


@wb.loops
def solve(L: wb.float32[6, 6], x: wb.float32[6]):
    for i in range(6):
        for j in range(i):
            x[i] -= L[i, j] * x[j]
        x[i] = x[i] / L[i, i]


@wb.loops
def prefix(A: wb.float32[1000]):
    for i in range(1, 1000):
        A[i] += A[i - 1]


@wb.loops
def far(A: wb.float32[1000]):
    for i in range(700, 1000):
        A[i] = A[i - 200] + 1


@wb.loops
def backwards(A: wb.float32[100]):
    for i in range(97, 0, -2):
        A[i] = A[i + 2] * 2


def wavefront():
    sch = wb.Schedule(seidel)
    sch.skew("i", "j")
    sch.reorder("j", "i")
    sch.parallel("i")
    return sch


def tiled_matmul(n, tile, depth):
    sch = wb.Schedule(wb.ops.matmul(n, n, n))
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1), (k0, k1) = sch.split(i, [None, tile]), sch.split(j, [None, tile]), sch.split(k, [None, depth])
    sch.reorder(i0, j0, k0, i1, j1, k1)
    return sch


def blur(n=16):
    A = wb.placeholder((n + 2,), "float32", name="A")
    B = wb.compute((n + 2,), lambda i: A[i] * 2, name="B")
    return wb.Schedule(wb.program([A], [wb.compute((n,), lambda i: B[i] + B[i + 1] + B[i + 2], name="C")]))


def random_sample(seed, rng):
    """A random schedule of plain loops, or of tensor expressions, for a CPU or a GPU."""
    return random_schedule((random_loops if seed % 4 < 2 else random_program)(rng)[0], rng, ("cpu", "cuda")[seed % 2])


def refused(sch, step, *arguments):
    with pytest.raises(wb.ScheduleError) as caught:
        getattr(sch, step)(*arguments)
    return caught.value
