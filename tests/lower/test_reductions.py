"""Reductions that are distributed over threads."""

import numpy as np
import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, assert_nvrtc_is_silent, row_reduction, whole_numbers


@pytest.mark.parametrize(
    ("threads", "columns", "shuffles", "barriers"),
    [
        (2, 5, True, False),
        (13, 13, False, True),
        (32, 100, True, False),
        (48, 50, True, True),
        (1024, 1500, True, True),
    ],
)
def test_any_number_of_threads_finds_the_greatest_of_negatives(threads, columns, shuffles, barriers):
    sch = row_reduction(3, columns, wb.max)
    sch.bind("i", "blockIdx.x")
    sch.bind(sch.split("k", [None, threads])[1], "threadIdx.x")
    kernel = wb.build(sch, "cuda")

    a = whole_numbers((3, columns), low=-90, high=-10)
    a[0, 0], a[1, -1], a[2, columns // 2] = -1, -2, np.nan
    np.testing.assert_array_equal(kernel(a), a.max(axis=1))
    assert ("__shfl" in kernel.source, "__syncthreads" in kernel.source) == (shuffles, barriers)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint8", "int32"])
def test_every_type_crosses_lanes_and_warps(dtype):
    sch = row_reduction(2, 70, wb.max if "8" in dtype else wb.sum, dtype)
    sch.bind("i", "threadIdx.y")
    sch.bind(sch.split("k", [None, 64])[1], "threadIdx.x")
    assert_nvrtc_is_silent(assert_kernel_is_right(sch, "cuda"))


@pytest.mark.parametrize(
    ("rows", "outer", "inner"),
    [
        ("threadIdx.y", None, "threadIdx.x"),
        ("threadIdx.x", None, "threadIdx.y"),
        ("threadIdx.y", "threadIdx.z", "threadIdx.x"),
        ("blockIdx.x", "threadIdx.x", "threadIdx.y"),
        ("vthread.x", "threadIdx.x", None),
        (None, "threadIdx.x", None),
    ],
)
def test_spatial_and_reduction_loops_on_any_axes(rows, outer, inner):
    sch = row_reduction(5, 22)
    for loop, tag in zip(["i", *sch.split("k", [None, 4])], [rows, outer, inner], strict=True):
        if tag:
            sch.bind(loop, tag)
    assert_kernel_is_right(sch, "cuda")


def test_a_decomposed_reduction_still_crosses_threads():
    sch = row_reduction(3, 40)
    sch.bind("i", "blockIdx.x")
    k_tiles, lanes = sch.split("k", [None, 32])
    sch.decompose_reduction("S", k_tiles)
    sch.bind(lanes, "threadIdx.x")
    assert_kernel_is_right(sch, "cuda")


def test_a_reduction_loop_outside_the_grid_runs_on_the_host():
    sch = row_reduction(3, 40)
    k_tiles, lanes = sch.split("k", [None, 16])
    sch.reorder(k_tiles, "i")
    sch.bind("i", "blockIdx.x")
    sch.bind(lanes, "threadIdx.x")
    assert assert_kernel_is_right(sch, "cuda").module.steps[-1].extent == 3


@pytest.mark.parametrize("scope", ["shared", "local"])
def test_softmax_in_one_launch(scope):
    sch = wb.Schedule(wb.ops.softmax(3, 100))
    sch.compute_inline("shifted_exp")
    sch.bind("i", "blockIdx.x")
    for block in ("softmax", "row_total", "row_max"):
        if block != "softmax":
            sch.compute_at(block, "i")
            sch.set_scope(block, 0, scope)
        sch.bind(sch.split(sch.get_loops(block)[-1], [None, 64])[1], "threadIdx.x")
    kernel = wb.build(sch, "cuda")

    x = whole_numbers((3, 100))
    assert len(kernel.module.launches) == 1
    np.testing.assert_allclose(kernel(x), np.exp(x) / np.exp(x).sum(axis=1, keepdims=True), rtol=1e-5)


def consumer_inside_an_overlong_reduction_loop():
    sch = row_reduction(3, 4, epilogue=True)
    once, lanes = sch.split("k", [1, 4])
    sch.bind("i", "blockIdx.x")
    sch.set_scope("S", 0, "local")
    sch.reverse_compute_at("R", once)
    sch.split(once, [None, 2])
    return sch, lanes


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_reduction_loop_that_runs_once_may_hold_the_consumer(target):
    assert_kernel_is_right(consumer_inside_an_overlong_reduction_loop()[0], target)


def test_a_consumer_does_not_read_before_the_threads_combine():
    sch, lanes = consumer_inside_an_overlong_reduction_loop()
    sch.bind(lanes, "threadIdx.x")
    with pytest.raises(wb.BuildError, match="R uses it inside the reduction loop k0_1"):
        wb.build(sch, "cuda")


def test_thread_blocks_cannot_share_a_reduction():
    with pytest.raises(wb.ScheduleError, match=r"rfactor\(k\)"):
        row_reduction(3, 40).bind("k", "blockIdx.x")


def test_partial_results_can_go_to_thread_blocks():
    sch = row_reduction(2, 50)
    chunks, _ = sch.split("k", [None, 8])
    rows, chunk, lanes = sch.get_loops(sch.rfactor(chunks, 0))
    for loop, tag in ((rows, "blockIdx.y"), (chunk, "blockIdx.x"), (lanes, "threadIdx.x"), ("i", "threadIdx.x")):
        sch.bind(loop, tag)
    assert len(assert_kernel_is_right(sch, "cuda").module.launches) == 2


def test_an_init_is_not_moved_before_another_writer_in_its_loop():
    sch = wb.Schedule(wb.ops.matmul(2, 3, 4))
    first = sch.peel(sch.fuse("j", "k"), 1)
    sch.cache_write("C", 0, "global")
    rows, columns = sch.get_loops("C_global_load")
    sch.merge(rows, "i")
    sch.compute_at(fetch := sch.cache_read("C_peeled", 0, "local"), rows)
    sch.merge(columns, sch.merge(sch.get_loops(fetch)[-1], first))

    assert_kernel_is_right(sch, "cpu")


def test_columns_that_are_reduced_along_y_exchange_their_parts_with_no_bank_conflict():
    sch = wb.Schedule(wb.ops.matmul(1, 32, 64))
    sch.bind("j", "threadIdx.x")
    sch.bind(sch.split("k", [None, 16])[1], "threadIdx.y")
    (launch,) = assert_kernel_is_right(sch, "cuda").report().launches
    assert [access.bank_ways for access in launch.accesses if access.scope == "shared"] == [1, 1]
