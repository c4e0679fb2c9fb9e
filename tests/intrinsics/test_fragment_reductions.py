"""Reductions along the rows and columns of fragments, chained matmuls, and calls on tiles with tails."""

import numpy as np
import pytest

import workbench as wb
from intrinsics.by_hand import assert_exact, product
from support.checks import refusal, whole_numbers
from support.ptx import has_nvrtc, run_ptx
from support.random_schedules import GPU_MOVES, MOVES, Chooser, attempt
from workbench.lower.verifier import verify_lowering

TARGET = "cuda -arch=sm_80"


def matmul(a, b, name):
    r = wb.reduce_axis(a.shape[1], name=f"{name.lower()}k")
    return wb.compute(
        (a.shape[0], b.shape[1]),
        lambda i, j: wb.sum(a[i, r].astype("float32") * b[r, j].astype("float32"), r),
        name=name,
    )


def operands(m, n, k):
    return wb.placeholder((m, k), "float16", name="A"), wb.placeholder((k, n), "float16", name="B")


def tensorized(sch, name):
    """The block's last three loops become calls, on fragments of whichever operands are not in registers yet."""
    i, j, k = sch.get_loops(name)[-3:]
    (i0, i1), (j0, j1), (k0, k1) = sch.split(i, [None, 16]), sch.split(j, [None, 8]), sch.split(k, [None, 16])
    sch.reorder(k0, i0, j0, i1, j1, k1)
    for position, buffer in enumerate(sch.step.block_named(name).block.inputs):
        if buffer.scope != "local":
            sch.compute_at(sch.cache_read(name, position, "local", consumer_blocks=[name]), k0)
    for loop in (k0, i0, j0):
        sch.unroll(loop)
    sch.tensorize(i1, "mma_sync")


def by_warps(program, last, stages, matmuls=("C",), axis=0):
    """Each thread block is one warp, with 16 rows or columns of `last`, and computes the `stages` in its registers."""
    sch = wb.Schedule(program)
    loops = sch.get_loops(last)
    band, _ = sch.split(loops[axis], [None, 16])
    if axis:
        sch.reorder(band, loops[0])
    for name in reversed(stages):
        sch.compute_at(name, band)
        sch.set_scope(name, 0, "local")
    for name in matmuls:
        tensorized(sch, name)
    sch.bind(band, "blockIdx.x")
    return sch


def assert_exact_as_ptx_too(sch, reference):
    verify_lowering(sch.program, wb.Target(TARGET))
    kernel = assert_exact(sch, reference, TARGET)
    if has_nvrtc():
        arrays = [whole_numbers(buffer.shape, buffer.dtype, 7) for buffer in kernel.inputs]
        np.testing.assert_array_equal(run_ptx(kernel.module, *arrays)[0], reference(*arrays))
    return kernel


def wide(a, b):
    return a.astype("float32") @ b.astype("float32")


def centred(m, n, k, reducer, axis):
    """C less its reduction along `axis`."""
    a, b = operands(m, n, k)
    c, r = matmul(a, b, "C"), wb.reduce_axis((m, n)[axis], name="r")
    reduced = wb.compute((m, n)[1 - axis], lambda x: getattr(wb, reducer)(c[x, r] if axis else c[r, x], r), name="R")
    result = wb.compute((m, n), lambda i, j: c[i, j] - reduced[i if axis else j], name="Y")

    def reference(x, y):
        return wide(x, y) - getattr(np, reducer)(wide(x, y), axis=axis, keepdims=True)

    return by_warps(wb.program([a, b], [result]), "Y", ["C", "R"], axis=1 - axis), reference


@pytest.mark.parametrize(
    ("shape", "reducer", "axis", "shuffles"),
    [
        ((32, 24, 16), "max", 1, "distance > 0"),
        ((21, 13, 19), "min", 1, "distance > 0"),
        ((37, 20, 32), "sum", 0, "distance > 2"),
    ],
)
def test_a_reduction_of_a_fragment_is_shuffled_and_broadcast_back_with_no_shared_memory(shape, reducer, axis, shuffles):
    source = assert_exact_as_ptx_too(*centred(*shape, reducer, axis)).source

    assert shuffles in source and "__shared__" not in source and "__syncthreads" not in source


def row_sums(m=21, n=29, k=16):
    a, b = operands(m, n, k)
    c, r = matmul(a, b, "C"), wb.reduce_axis(n, name="r")
    squares = wb.compute(m, lambda i: wb.sum(c[i, r] * c[i, r], r), name="R")
    return by_warps(wb.program([a, b], [squares]), "R", ["C"]), lambda x, y: (wide(x, y) ** 2).sum(axis=1)


def test_one_lane_of_each_row_stores_its_total_to_memory():
    assert_exact_as_ptx_too(*row_sums())


def chained(m=20, n=40, k=16, columns=11):
    a, b = operands(m, n, k)
    d, c = wb.placeholder((n, columns), "float16", name="D"), matmul(a, b, "C")
    hidden = wb.compute(c.shape, lambda i, j: wb.maximum(c[i, j], 0.0).astype("float16"), name="H")
    second = matmul(hidden, d, "E")
    result = wb.compute(second.shape, lambda i, j: second[i, j] + 1, name="Y")
    sch = by_warps(wb.program([a, b, d], [result]), "Y", ["C", "H", "E"], matmuls=("C", "E"))
    return sch, lambda x, y, z: wide(np.maximum(wide(x, y), 0), z) + 1


def test_one_matmuls_result_is_the_next_ones_left_operand_in_the_same_registers():
    source = assert_exact_as_ptx_too(*chained()).source

    assert "__shared__" not in source and "shfl" not in source


def test_a_result_cannot_be_the_next_matmuls_right_operand():
    a, b = operands(16, 16, 16)
    c = matmul(a, b, "C")
    hidden = wb.compute(c.shape, lambda i, j: c[i, j].astype("float16"), name="H")
    second = matmul(a, hidden, "E")
    result = wb.compute(c.shape, lambda i, j: second[i, j] + 1, name="Y")
    sch = by_warps(wb.program([a, b], [result]), "Y", ["C", "H", "E"], matmuls=("C", "E"))

    with pytest.raises(wb.BuildError, match=r"H needs elements of C that other lanes hold.*copy C to shared memory"):
        wb.build(sch, TARGET)


def test_a_rows_value_cannot_be_read_by_the_lanes_of_another_row():
    a, b = operands(16, 16, 16)
    c, r = matmul(a, b, "C"), wb.reduce_axis(16, name="r")
    top = wb.compute(16, lambda i: wb.max(c[i, r], r), name="R")
    sch = by_warps(wb.program([a, b], [wb.compute(c.shape, lambda i, j: c[i, j] - top[j], name="Y")]), "Y", ["C", "R"])

    with pytest.raises(wb.BuildError, match="Y needs elements of R that other lanes hold"):
        wb.build(sch, TARGET)


def test_a_row_cannot_be_reduced_across_warps_as_well():
    sch, _ = row_sums(16, 32)
    *_, rows, terms = sch.get_loops("R")
    warps, _ = sch.split(terms, [2, None])
    sch.reorder(warps, rows)
    sch.bind(warps, "threadIdx.y")

    with pytest.raises(wb.BuildError, match=r"both over the fragment C and across warps\. Use rfactor"):
        wb.build(sch, TARGET)


def test_terms_past_a_sums_end_are_zeros_whatever_the_registers_held():
    sch, reference = centred(16, 8, 21, "max", 1)
    a, b = whole_numbers((16, 21), "float16"), whole_numbers((21, 8), "float16", 1)
    a[3, 20] = np.nan

    np.testing.assert_array_equal(wb.build(sch, TARGET)(a, b), reference(a, b))


def test_a_call_may_not_run_over_elements_that_another_call_computes():
    sch = wb.Schedule(product(48, 8, 16)[0])
    sch.cache_write("C", 0, "local")
    for operand in (0, 1):
        sch.cache_read("C", operand, "local")
    _, rows = sch.split(sch.get_loops("C")[0], [None, 8])
    _, rows = sch.split(rows, [None, 16])

    assert "does not match mma_sync" in str(refusal(sch, "tensorize", rows.name, "mma_sync"))


def run_case(rng):
    """Whether random steps on top of one of these schedules were accepted, and built."""
    m, n, k = rng.randint(2, 40), rng.randint(2, 40), rng.randint(2, 40)
    kind = rng.choice(["centred", "row sums", "chained"])
    if kind == "centred":
        sch, reference = centred(m, n, k, rng.choice(["sum", "max"]), rng.choice([1, 0]))
    else:
        sch, reference = row_sums(m, n, min(k, 20)) if kind == "row sums" else chained(m, n, k, rng.randint(2, 20))
    chooser, start = Chooser(sch, rng, "cuda"), sch.step
    for _ in range(rng.choice([3, 6, 12])):
        attempt(rng.choice(MOVES + GPU_MOVES), chooser)
    while sch.step is not start:
        try:
            wb.build(sch, TARGET)
            break
        except wb.BuildError:
            sch.undo()
    assert_exact(sch, reference, TARGET)
    return sch.step is not start


@pytest.mark.parametrize("seed", range(4))
def test_random_steps_on_reductions_of_fragments_are_refused_or_right(seed, cases):
    run_case(cases.one(seed))
