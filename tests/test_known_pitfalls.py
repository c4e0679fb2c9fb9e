"""Ways in which other tensor compilers have produced wrong code, each tried over a family of sizes."""

import numpy as np
import pytest

import workbench as wb
from support.checks import TARGETS, assert_kernel_is_right, bound, refusal, row_reduction, two_stages, whole_numbers


@pytest.mark.parametrize(("tile", "piece"), [(9, 4), (5, 7), (23, 2)])
def test_neither_tail_guard_is_lost_between_two_uneven_splits(tile, piece):
    sch = two_stages(lambda p, q: p[q] - p[q + 2], size=23, produced=25)
    sch.compute_at("P", sch.split("q", [None, tile])[0])
    sch.split("p", [None, piece])
    a = whole_numbers(25)
    np.testing.assert_array_equal(wb.build(sch, "cpu")(a), 2 * a[:-2] - 2 * a[2:])


def test_partial_sums_survive_an_outer_reduction_loop():
    sch = row_reduction(6, 12)
    (i0, i1), (k0, k1) = sch.split("i", [None, 2]), sch.split("k", [None, 4])
    sch.reorder(k0, i0, k1, i1)
    write_back = sch.cache_write("S", 0, "local")
    assert "before it is finished by S" in str(refusal(sch, "reverse_compute_at", write_back, i0))
    assert_kernel_is_right(sch, "cpu")


def test_a_refill_of_shared_tiles_with_a_tail_waits_for_their_readers():
    sch = wb.Schedule(wb.ops.matmul(10, 7, 13))
    (by, ty), (bx, tx), (k0, k1) = (sch.split(loop, [None, n]) for loop, n in zip("ijk", (4, 3, 5), strict=True))
    sch.reorder(by, bx, ty, tx, k0, k1)
    for loop, tag in ((by, "blockIdx.y"), (bx, "blockIdx.x"), (ty, "threadIdx.y"), (tx, "threadIdx.x")):
        sch.bind(loop, tag)
    for operand in (0, 1):
        fetch = sch.cache_read("C", operand, "shared")
        sch.compute_at(fetch, k0)
        _, y, x = sch.split(sch.fuse(*sch.get_loops(fetch)[-2:]), [None, 4, 3])
        sch.bind(y, "threadIdx.y")
        sch.bind(x, "threadIdx.x")
    assert assert_kernel_is_right(sch, "cuda").source.count("__syncthreads") == 2


@pytest.mark.parametrize(("reducer", "sign"), [("max", -1), ("min", 1)])
@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_idle_lanes_add_nothing_to_a_reduction(reducer, sign, dtype):
    sch = row_reduction(3, 13, getattr(wb, reducer), dtype)
    sch.bind("i", "blockIdx.x")
    sch.bind(sch.split("k", [None, 32])[1], "threadIdx.x")
    a = whole_numbers((3, 13), dtype, low=10, high=90) * sign
    np.testing.assert_array_equal(wb.build(sch, "cuda")(a), getattr(a, reducer)(axis=1))


def test_an_epilogue_is_not_applied_to_partial_sums():
    sch = row_reduction(4, 6, epilogue=True)
    assert "every partial result" in str(refusal(sch, "reverse_compute_inline", "R"))
    sch.decompose_reduction("S", "k")
    assert "every partial result" in str(refusal(sch, "reverse_compute_inline", "R"))


@pytest.mark.parametrize(("loop", "starved"), [("head", "Tail"), ("tail", "Head")])
def test_a_producer_does_not_starve_one_of_two_consumers(loop, starved):
    a = wb.placeholder((12,), name="A")
    p = wb.compute((12,), lambda i: a[i] + 20, name="P")
    ends = [
        wb.compute((5,), lambda head: p[head], name="Head"),
        wb.compute((5,), lambda tail: p[11 - tail], name="Tail"),
    ]
    assert f"by {starved}" in str(refusal(wb.Schedule(wb.program([a], ends)), "compute_at", "P", loop))


def test_no_later_step_makes_a_parallel_loop_race():
    sch = two_stages(lambda p, q: p[q] - p[q + 2], size=10, produced=12)
    tiles, _ = sch.split("p", [None, 4])
    sch.parallel(tiles)
    assert "p0 cannot be parallel" in str(refusal(sch, "reverse_compute_at", "Q", tiles))


@pytest.mark.parametrize("target", TARGETS)
def test_negative_indices_round_down(target):
    sch = bound(
        two_stages(lambda p, q: p[(q - 8) % 5] + ((q - 8) // 3).astype("float32"), size=14, produced=5).original
    )
    a, n = np.arange(1, 6, dtype="float32") * 100, np.arange(14) - 8
    np.testing.assert_array_equal(wb.build(sch, target)(a), 2 * a[n % 5] + n // 3)


@pytest.mark.parametrize("target", TARGETS)
def test_inlined_indices_keep_their_grouping(target):
    a = wb.placeholder((40,), name="A")
    p = wb.compute((10,), lambda i: a[39 - 4 * i], name="P")
    sch = bound(wb.program([a], [wb.compute((10,), lambda q: p[3 * (q % 4)] - p[9 - (q - q // 2)])]))
    sch.compute_inline("P")
    values, n = np.arange(40, dtype="float32") ** 2, np.arange(10)
    expected = values[39 - 12 * (n % 4)] - values[3 + 4 * (n - n // 2)]
    np.testing.assert_array_equal(wb.build(sch, target)(values), expected)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("row", "shift", "width"), [(11, 1, 8), (12, 1, 8), (12, 4, 7)])
def test_vectors_neither_misalign_nor_overrun(row, shift, width, target):
    a = wb.placeholder((4, row), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute((4, width), lambda i, j: a[i, j + shift], name="B")]))
    threads, lanes = sch.split("j", [None, 4])
    sch.bind("i", "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    sch.vectorize(lanes)
    values = np.arange(4 * row, dtype="float32").reshape(4, row)
    np.testing.assert_array_equal(wb.build(sch, target)(values), values[:, shift : shift + width])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("reducer", ["max", "min"])
def test_nan_survives_wherever_it_sits(reducer, target):
    sch = bound(row_reduction(6, 5, getattr(wb, reducer)).original)
    sch.vectorize(sch.get_loops(sch.rfactor(sch.split("k", [None, 2])[1], 0))[-1])
    a = whole_numbers((6, 5))
    a[range(5), range(5)] = np.nan
    np.testing.assert_array_equal(wb.build(sch, target)(a), getattr(a, reducer)(axis=1))


@pytest.mark.parametrize("staged", [False, True])
def test_short_padded_rows_are_not_lost_to_the_c_compilers_lane_masks(staged):
    inputs = [wb.placeholder((rows, width), name="A") for rows in (3, 38) for width in (2, 3, 4, 16)]
    padded = [
        wb.compute((a.shape[0] + 2, a.shape[1]), lambda i, j, a=a: wb.if_then_else(i >= 2, a[i - 2, j], 0))
        for a in inputs
    ]
    sch = wb.Schedule(wb.program(inputs, padded))
    for block in sch.blocks():
        rows, columns = sch.get_loops(block)
        sch.unroll(columns)
        for _ in range(2 * staged):
            block = sch.cache_read(block, 0, "local")
            sch.compute_at(block, rows)
    assert_kernel_is_right(sch, "cpu")


def test_a_guarded_read_is_not_made_early_by_a_vector():
    a = wb.placeholder((8,), name="A")
    padded = wb.compute((16,), lambda i: wb.if_then_else(wb.all(i >= 4, i < 12), a[i - 4] * 2, 1), name="B")
    sch = wb.Schedule(wb.program([a], [padded]))
    threads, lanes = sch.split("i", [None, 4])
    sch.bind(threads, "threadIdx.x")
    sch.vectorize(lanes)
    assert "float4" in assert_kernel_is_right(sch, "cuda").source  # the emulator traps a read outside A
