"""A warp-scope buffer lives in the lanes' registers and is read by shuffles, or the build says why it cannot."""

from itertools import pairwise

import pytest

import workbench as wb
from support.checks import assert_kernel_is_right, assert_nvrtc_is_silent
from support.opencl import OPENCL, running_on

target = running_on("cuda", *OPENCL)


def matmul(lanes=16, rows=1, k_tile=32, dtype="float32", columns=None, reduction=None, run=1, fetch=True):
    """A matmul with a row of threads across each row of C, which all need the same run of A."""
    sch = wb.Schedule(wb.ops.matmul(5, columns or lanes, reduction or 2 * k_tile, dtype))
    i, j, k = sch.get_loops("C")
    (i0, i1), (j0, j1), (k0, _) = (sch.split(loop, [None, n]) for loop, n in ((i, rows), (j, lanes), (k, k_tile)))
    sch.reorder(i0, j0, i1, j1)
    for loop, tag in ((i0, "blockIdx.y"), (j0, "blockIdx.x"), (i1, "threadIdx.y"), (j1, "threadIdx.x")):
        sch.bind(loop, tag)
    sch.compute_at(sch.cache_read("C", "A", "warp"), k0)
    if rows > 1:
        sch.bind(sch.get_loops("A_warp")[-2], "threadIdx.y")
    if fetch:
        sch.bind(sch.split(sch.get_loops("A_warp")[-1], [None, lanes, run])[1], "threadIdx.x")
    return sch


def assert_shuffles(sch, target, slots):
    kernel = assert_kernel_is_right(sch, target)
    assert f" A_warp[{slots}];" in kernel.source
    assert ("__shfl_sync(" if target == "cuda" else "intel_sub_group_shuffle(") in kernel.source
    assert not any(launch.static_shared_bytes for launch in kernel.module.launches)
    assert "__syncthreads" not in kernel.source and "barrier" not in kernel.source
    if target == "cuda":
        assert_nvrtc_is_silent(kernel)
    return kernel


def test_sixteen_lanes_share_a_buffer(target):
    source = assert_shuffles(matmul(), target, slots=2).source
    assert (", 16)" if target == "cuda" else "intel_reqd_sub_group_size(16)") in source


def test_a_whole_cuda_warp_shares_a_buffer():
    assert_shuffles(matmul(lanes=32, rows=2, k_tile=64), "cuda", slots=2)


@pytest.mark.parametrize("rows", [2, 3])
def test_each_row_of_threads_has_its_own_copy(rows, target):
    source = assert_shuffles(matmul(rows=rows), target, slots=2).source
    assert ("0xffffffffu" in source) == (target == "cuda" and rows == 2)  # a whole warp shuffles as one


def test_a_lane_may_store_neighbours(target):
    sch = matmul(k_tile=128, run=4)
    sch.vectorize(sch.get_loops("A_warp")[-1])
    assert_shuffles(sch, target, slots=8)


def test_lanes_in_a_tail_still_fetch_and_shuffle(target):
    assert_shuffles(matmul(k_tile=21, columns=19), target, slots=2)


@pytest.mark.filterwarnings("ignore:This kernel runs on the emulator")  # PoCL 7 lets a shuffle overtake the last
def test_a_reduction_with_a_tail_leaves_no_shuffle_under_a_condition(target):
    sch = matmul(reduction=40)
    sch.unroll("k1")
    lines = assert_shuffles(sch, target, slots=2).source.splitlines()
    assert not any("if (" in before and "_value[0] = " in line for before, line in pairwise(lines))


def test_each_lane_keeps_its_own_sums_between_shuffles(target):
    sch = wb.Schedule(wb.ops.matmul(4, 32, 5))
    lane, own = sch.split("j", [16, 2])
    sch.reorder("k", own)
    sch.bind("i", "blockIdx.x")
    sch.bind(lane, "threadIdx.x")
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), lane)
    sch.compute_at(sch.cache_read("C", "A", "warp"), lane)
    sch.bind(sch.split(sch.get_loops("A_warp")[-1], [None, 16, 2])[1], "threadIdx.x")
    assert_shuffles(sch, target, slots=2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float64", "int8", "uint8"])
def test_every_type_can_be_shuffled(dtype, target):
    assert_shuffles(matmul(dtype=dtype), target, slots=2)


def test_a_pipeline_around_a_warp_buffer(target):
    sch = matmul()
    k0 = sch.get_loops("C")[4]
    sch.compute_at(sch.cache_read("C", "B", "shared"), k0)
    sch.pipeline(k0, stages=2)
    assert " A_warp[2];" in assert_kernel_is_right(sch, target).source


def moved(position, size=16):
    """B[j] = A[position(j)], through a warp buffer."""
    a = wb.placeholder((size,), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute((16,), lambda j: a[position(j)], name="B")]))
    (j,) = sch.get_loops("B")
    whole = sch.add_unit_loop(j)
    sch.bind(whole, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    sch.compute_at(sch.cache_read("B", 0, "warp"), whole)
    sch.bind(sch.split(sch.get_loops("A_warp")[-1], [None, 16])[1], "threadIdx.x")
    return sch


def test_each_lane_may_read_from_a_different_one(target):
    assert_shuffles(moved(lambda j: 15 - j), target, slots=1)


def test_a_lane_reads_its_own_elements_without_a_shuffle():
    source = assert_kernel_is_right(moved(lambda j: j), "cuda").source
    assert "A_warp[1];" in source and "shfl" not in source


@pytest.mark.parametrize(
    ("make", "kind", "message"),
    [
        (lambda: matmul(lanes=8), "cuda", "threadIdx.x must have exactly the extent of a warp.* 16 or 32.* has 8"),
        (lambda: matmul(lanes=32), "opencl", "threadIdx.x must have exactly the extent of a warp.* is 16. .* has 32"),
        (lambda: matmul(fetch=False), "cuda", "a lane may store only its own elements"),
        (lambda: moved(lambda j: j + j // 8 * 5, size=21), "opencl", "slot depends on the lane"),
    ],
)
def test_a_broken_condition_is_named(make, kind, message):
    sch = make()
    with pytest.raises(wb.BuildError, match=f"A_warp has warp scope.*{message}"):
        wb.build(sch, kind)
    assert_kernel_is_right(sch, "cpu")
