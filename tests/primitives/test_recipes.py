"""Runs of primitives that people who know TVM type, in the orders that they type them. None may be refused."""

import pytest

import workbench as wb
from support.checks import assert_keeps_meaning, assert_kernel_is_right, block_names


def dense_then(epilogue, shape=(8, 12)):
    a, b, k = wb.placeholder((8, 5), name="A"), wb.placeholder((5, 12), name="B"), wb.reduce_axis(5, name="k")
    bias = wb.placeholder((12,), name="bias")
    c = wb.compute((8, 12), lambda i, j: wb.sum(a[i, k] * b[k, j], k), name="C")
    return wb.Schedule(wb.program([a, b, bias], [wb.compute(shape, epilogue(c, bias), name="D")]))


def pooled(c, bias):
    y, x = wb.reduce_axis(2, name="y"), wb.reduce_axis(2, name="x")
    return lambda p, q: wb.max(c[p * 2 + y, q * 2 + x], [y, x])


def row_sums(c, bias):
    r = wb.reduce_axis(12, name="r")
    return lambda p: wb.sum(c[p, r] * bias[r], r)


EPILOGUES = {
    "bias and relu": (lambda c, bias: lambda p, q: wb.maximum(c[p, q] + bias[q], 0), (8, 12)),
    "read twice": (lambda c, bias: lambda p, q: c[p, q] * c[p, q], (8, 12)),
    "leaky": (lambda c, bias: lambda p, q: wb.if_then_else(c[p, q] > 0, c[p, q], c[p, q] * 2), (8, 12)),
    "transposed": (lambda c, bias: lambda p, q: c[q, p], (12, 8)),
    "flattened": (lambda c, bias: lambda p: c[p // 12, p % 12], (96,)),
    "blocked": (lambda c, bias: lambda p, q, r: c[q, p * 4 + r], (3, 8, 4)),
    "cropped": (lambda c, bias: lambda p, q: c[p + 1, q], (6, 11)),
    "strided": (lambda c, bias: lambda p, q: c[p * 2, q * 3 + 1], (4, 4)),
    "broadcast": (lambda c, bias: lambda p, q, r: c[p, q] * bias[r], (8, 12, 3)),
    "diagonal": (lambda c, bias: lambda p: c[p, p], (8,)),
    "one row": (lambda c, bias: lambda q: c[3, q], (12,)),
    "upsampled": (lambda c, bias: lambda p, q: c[p // 2, q // 2], (16, 24)),
    "pooled": (pooled, (4, 6)),
    "row sums": (row_sums, (8,)),
}


def tiled(sch, rows, columns):
    (i0, i1), (j0, j1) = sch.split("i", [None, rows]), sch.split("j", [None, columns])
    sch.reorder(i0, j0, "k", i1, j1)
    return i0, j0


@pytest.mark.parametrize("tile", [(4, 4), (3, 5)])
@pytest.mark.parametrize("epilogue", EPILOGUES)
def test_an_epilogue_follows_the_tiles_of_a_matmul(epilogue, tile):
    sch = dense_then(*EPILOGUES[epilogue])
    sch.reverse_compute_at("D", tiled(sch, *tile)[1])
    sch.decompose_reduction("C", "k")
    assert block_names(sch.get_child_blocks("j0")) == ["C_init", "C_update", "D"]
    assert_keeps_meaning(sch)


@pytest.mark.parametrize("epilogue", [name for name in EPILOGUES if name not in ("upsampled", "pooled", "row sums")])
def test_an_epilogue_folds_into_the_write_back_under_a_fused_grid(epilogue):
    sch = dense_then(*EPILOGUES[epilogue])
    store = sch.cache_write("C", 0, "local")
    sch.reverse_compute_inline("D")
    grid = sch.fuse(*tiled(sch, 3, 5))
    sch.bind(grid, "blockIdx.x")
    sch.reverse_compute_at(store, grid)
    assert_keeps_meaning(sch)


def test_caches_after_decomposing():
    sch = wb.Schedule(wb.ops.matmul(8, 12, 5))
    _, j0 = tiled(sch, 4, 5)
    sch.decompose_reduction("C", "k")
    sch.reverse_compute_at(sch.cache_write("C_update", 0, "local"), j0)
    sch.compute_at(sch.cache_read("C_update", "B", "local"), "k")
    sch.parallel(sch.fuse("i0", j0))
    for block in ("C_init", "C_update", "C_local"):
        sch.vectorize(sch.get_loops(block)[-1])
    assert_kernel_is_right(sch, "cpu")


def test_two_levels_of_cache_with_threads_fused_and_bound_last():
    sch = wb.Schedule(wb.ops.matmul(16, 20, 10))
    (i0, i1, i2), (j0, j1, j2) = sch.split("i", [None, 2, 4]), sch.split("j", [None, 4, 2])
    k0, k1 = sch.split("k", [None, 4])
    sch.reorder(i0, j0, i1, j1, k0, k1, i2, j2)
    sch.reverse_compute_at(sch.cache_write("C", 0, "local"), j1)
    for operand in (0, 1):
        shared = sch.cache_read("C", operand, "shared")
        sch.compute_at(sch.cache_read("C", operand, "local"), k1)
        sch.compute_at(shared, k0)
    sch.bind(sch.fuse(i1, j1), "threadIdx.x")
    sch.bind(i0, "blockIdx.y")
    sch.bind(j0, "blockIdx.x")
    assert_kernel_is_right(sch, "cuda")


def test_a_convolution_pads_only_the_rows_that_it_needs():
    sch = wb.Schedule(wb.ops.conv2d(1, 7, 6, 2, 3, stride=2))
    rows = sch.fuse("n", "h")
    sch.compute_at("data_pad", rows)
    sch.parallel(rows)
    sch.rfactor(sch.fuse("rh", "rw"), -1)
    assert sch.get_loops("data_pad")[1].extent == 3
    assert_kernel_is_right(sch, "cpu")


@pytest.mark.parametrize("forwards", [False, True])
def test_softmax_row_by_row_from_either_end(forwards):
    sch = wb.Schedule(wb.ops.softmax(5, 6))
    rows, _ = sch.split("im" if forwards else "i", [None, 2])
    for block in ("shifted_exp", "row_total", "softmax") if forwards else ("row_total", "shifted_exp", "row_max"):
        (sch.reverse_compute_at if forwards else sch.compute_at)(block, rows)
    sch.parallel(rows)
    kernel = wb.build(sch, "cpu")
    assert kernel.check().ok and [array.role for array in kernel.module.arrays] == ["input", "output"]


def test_a_placed_block_can_move_in_and_out_again():
    sch = dense_then(*EPILOGUES["bias and relu"])
    i0, j0 = tiled(sch, 3, 5)
    fetch = sch.cache_read("C", 0, "local")
    for producer_at, consumer_at in (("k", j0), (i0, i0), ("i1", j0)):
        sch.compute_at(fetch, producer_at)
        sch.reverse_compute_at("D", consumer_at)
        assert_keeps_meaning(sch)
