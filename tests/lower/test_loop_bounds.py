"""A triangular loop runs only its own iterations, with its fetches and barriers."""

import re

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, inputs_for
from support.ptx import has_nvrtc, run_ptx
from workbench.lower.driver import lower
from workbench.lower.host import functions_in
from workbench.report.estimate.source_counts import barriers_of
from workbench.runtime.steps import calls

TILES, TILE = 8, 8
N = TILES * TILE


def lower_tiles(A: wb.float32[N, N], x: wb.float32[N], y: wb.float32[N]):
    for ib in range(TILES):
        for jb in range(ib + 1):
            for i in range(TILE):
                for j in range(TILE):
                    y[ib * TILE + i] += A[ib * TILE + i, jb * TILE + j] * x[jb * TILE + j]


def upper_tiles(A: wb.float32[N, N], x: wb.float32[N], y: wb.float32[N]):
    for ib in range(TILES):
        for jb in range(ib + 1, TILES):
            for i in range(TILE):
                for j in range(TILE):
                    y[ib * TILE + i] += A[ib * TILE + i, jb * TILE + j] * x[jb * TILE + j]


def band(A: wb.float32[N, N], x: wb.float32[N], y: wb.float32[N]):
    for ib in range(TILES):
        for jb in range(TILES):
            for i in range(TILE):
                for j in range(TILE):
                    if ib - 1 <= jb <= ib + 1:
                        y[ib * TILE + i] += A[ib * TILE + i, jb * TILE + j] * x[jb * TILE + j]


def lower_elements(A: wb.float32[N, N], x: wb.float32[N], y: wb.float32[N]):
    for i in range(N):
        for j in range(i + 1):
            y[i] += A[i, j] * x[j]


def staged(function, stages):
    """A thread block for each tile of rows, which fetches x a tile at a time."""
    sch = wb.Schedule(wb.loops(function))
    if function is lower_elements:
        ib, i = sch.split("i", [None, TILE])
        jb, _ = sch.split("j", [None, TILE])
        sch.reorder(jb, i)
    else:
        ib, jb, i, _ = sch.get_loops("y")
    sch.bind(ib, "blockIdx.x")
    sch.bind(i, "threadIdx.x")
    fetch = sch.cache_read("y", "x", "shared")
    sch.compute_at(fetch, jb)
    sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
    if stages > 1:
        sch.pipeline(jb, stages)
    return sch


@pytest.mark.parametrize("stages", [1, 3])
@pytest.mark.parametrize(
    ("function", "tiles"), [(lower_tiles, 36), (upper_tiles, 28), (band, 22), (lower_elements, 36)]
)
def test_only_the_tiles_of_the_triangle_are_fetched(function, tiles, stages):
    sch = staged(function, stages)
    kernel = assert_kernel_is_right(sch, "cuda -arch=sm_80")
    (launch,) = kernel.report().launches
    assert sum(access.count for access in launch.accesses if access.buffer == "x") == tiles * TILE
    (header,) = re.findall(r"for \(int j[b0] = .*", kernel.source)
    assert re.search(r"\bi[b0]\b", header), kernel.source
    if has_nvrtc() and stages > 1:
        arrays = inputs_for(sch.original)
        np.testing.assert_array_equal(*run_ptx(kernel.module, *arrays), wb.evaluate(sch.original, *arrays))


def test_the_estimate_counts_the_barriers_that_are_reached():
    (function,) = functions_in(lower(staged(lower_tiles, 1).program, wb.Target("cuda")).steps)
    assert barriers_of(function) == pytest.approx(2 * 36 / TILES)


def test_a_loop_that_may_be_empty_does_not_stand_in_for_a_barrier():
    @wb.loops
    def around(A: wb.float32[4, 8], B: wb.float32[4, 8], C: wb.float32[4, 8], D: wb.float32[4, 8]):
        for b in range(4):
            for i in range(8):
                B[b, i] = A[b, i] + 1
            for _k in range(b):
                for p in range(8):
                    C[b, p] += A[b, p]
                for q in range(8):
                    A[b, q] += C[b, 7 - q]
            for j in range(8):
                D[b, j] = B[b, 7 - j]

    sch = wb.Schedule(around)
    sch.bind("b", "blockIdx.x")
    for loop in "ipqj":
        sch.bind(loop, "threadIdx.x")
    assert "k < b;" in assert_kernel_is_right(sch, "cuda").source


def test_the_host_launches_only_the_triangle():
    sch = wb.Schedule(wb.loops(lower_tiles))
    sch.bind("i", "blockIdx.x")
    kernel = assert_kernel_is_right(sch, "cuda")
    assert [counters for _, counters in calls(kernel.module.steps)] == [
        (ib, jb) for ib in range(TILES) for jb in range(ib + 1)
    ]
    (launch,) = kernel.report().launches
    assert (launch.repeats, launch.flops) == (36, 2 * TILE * TILE)


def test_a_thread_block_above_the_diagonal_fetches_nothing():
    @wb.loops
    def outer_product(x: wb.float32[N], A: wb.float32[N, N]):
        for i in range(N):
            for j in range(i + 1):
                A[i, j] = x[j] * i

    sch = wb.Schedule(outer_product)
    ib, i = sch.split("i", [None, TILE])
    jb, _ = sch.split("j", [None, TILE])
    sch.reorder(jb, i)
    for loop, axis in ((ib, "blockIdx.y"), (jb, "blockIdx.x"), (i, "threadIdx.x")):
        sch.bind(loop, axis)
    fetch = sch.cache_read("A", "x", "shared")
    sch.compute_at(fetch, jb)
    sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
    (launch,) = assert_kernel_is_right(sch, "cuda").report().launches
    assert sum(access.count for access in launch.accesses if access.buffer == "x") == 36 * TILE
