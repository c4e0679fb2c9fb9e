import re

import numpy as np
import pytest

import workbench as wb
from intrinsics.by_hand import FORMS, assert_exact, product, run_case, tiled
from support.checks import assert_nvrtc_is_silent, refusal
from workbench.runtime import compile_cuda

WHOLE = ((16, 16), (16, 16))


@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form)))
def test_every_form_of_mma_is_exact_and_compiles_to_its_instruction(form):
    program, reference = product(37, 21, 45, form)
    kernel = assert_exact(tiled(program, form), reference)

    assert_nvrtc_is_silent(kernel)
    assert f"mma.sync.aligned.m{form[4]}n8k{form[5]}.row.col" in compile_cuda(kernel.module).ptx


@pytest.mark.parametrize(("flip_a", "flip_b"), [(False, False), (False, True), (True, False), (True, True)])
def test_ldmatrix_takes_the_form_that_the_mmas_fragments_need(flip_a, flip_b):
    program, reference = product(64, 32, 64, flip_a=flip_a, flip_b=flip_b)
    source = assert_exact(tiled(program, load=WHOLE, stages=3), reference).source

    assert f"ldmatrix_x4{'_trans' * flip_a}(&A_shared_local" in source
    assert f"ldmatrix_x4{'_trans' * (not flip_b)}(&B_shared_local" in source


@pytest.mark.parametrize("seed", range(8))
def test_random_steps_on_a_tensorized_schedule_are_refused_or_right(seed, cases):
    run_case(cases.one(seed))


def test_tails_are_fetched_asynchronously_with_zero_fill():
    program, reference = product(50, 24, 72)
    kernel = assert_exact(tiled(program, load=WHOLE, stages=2), reference)

    assert len(kernel.module.launches) == 1
    for operand in "AB":
        reads = [line.strip() for line in kernel.source.splitlines() if re.search(rf"\b{operand}\[", line)]
        assert reads and all(line.startswith("copy_async<16>(") for line in reads)


@pytest.mark.parametrize("stages", [2, 4])
def test_fetches_among_the_mmas_keep_every_k_tile_right(stages):
    program, reference = product(20, 24, 200)
    sch = tiled(program, warps=(2, 1), calls=(1, 2), load=WHOLE, stages=stages)
    sch.unroll("k1")

    assert f"k0 < {8 - stages};" in assert_exact(sch, reference).source


def test_an_epilogue_may_stay_a_stage_of_its_own_in_the_same_registers():
    a, b = wb.placeholder((32, 32), "float16", name="A"), wb.placeholder((32, 16), "float16", name="B")
    bias, k = wb.placeholder((16,), name="bias"), wb.reduce_axis(32, name="k")
    c = wb.compute((32, 16), lambda i, j: wb.sum(a[i, k].astype("float32") * b[k, j].astype("float32"), k), name="C")
    d = wb.compute((32, 16), lambda i, j: c[i, j] + bias[j], name="D")
    e = wb.compute((32, 16), lambda i, j: wb.maximum(d[i, j], 0), name="E")
    sch = tiled(wb.program([a, b, bias], [e]), warps=(1, 1))
    warp = sch.get_loops("C")[1]
    sch.compute_inline("C_local")
    sch.reverse_compute_at("D", warp)
    sch.reverse_compute_at("E", warp)
    sch.set_scope("D", 0, "local")

    kernel = assert_exact(sch, lambda x, y, z: np.maximum(x.astype("float32") @ y.astype("float32") + z, 0))
    assert "float D[16];" in kernel.source


def conflict_ways(sch):
    (launch,) = wb.build(sch, "cuda").report().launches
    return {one.buffer: one.bank_ways for one in launch.accesses if one.scope == "shared" and not one.writes}


def test_swizzling_removes_the_bank_conflicts_of_ldmatrix():
    program, _ = product(128, 128, 128)
    options = {"calls": (4, 8), "load": WHOLE}

    assert conflict_ways(tiled(program, swizzle=False, **options)) == {"A_shared": 4, "B_shared": 8}
    assert conflict_ways(tiled(program, **options)) == {"A_shared": 1, "B_shared": 1}


def transposition(side, dtype):
    x = wb.placeholder((side, side), dtype, name="X")
    sch = wb.Schedule(wb.program([x], [wb.compute((side, side), lambda i, j: x[j, i], name="Y")]))
    i, j = sch.get_loops("Y")
    sch.bind(top := sch.add_unit_loop(i), "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    sch.compute_at(fetch := sch.cache_read("Y", 0, "shared"), top)
    sch.bind(sch.get_loops(fetch)[-1], "threadIdx.x")
    return sch


@pytest.mark.parametrize(
    ("side", "dtype"),
    [(32, "float32"), (24, "float32"), (33, "float32"), (64, "float16"), (16, "float64"), (40, "int8")],
)
def test_a_swizzled_tile_holds_the_same_values_in_no_more_memory(side, dtype):
    sch = transposition(side, dtype)
    sch.swizzle("X_shared")

    assert f"X_shared[{side * side}];" in assert_exact(sch, np.transpose).source
    assert_exact(sch, np.transpose, "cpu")


def test_a_scalar_column_read_is_swizzled_word_by_word():
    sch = transposition(32, "float32")
    assert conflict_ways(sch) == {"X_shared": 32}
    sch.swizzle("X_shared")

    assert conflict_ways(sch) == {"X_shared": 1}
    assert "only shared memory has banks" in str(refusal(sch, "swizzle", "Y"))


def relative_error(intrinsic):
    form = (*["float32"] * 3, intrinsic, 16, 8)
    program, _ = product(32, 32, 512, form)
    a, b = (np.random.default_rng(seed).standard_normal(x.shape, "float32") for seed, x in enumerate(program.inputs))
    kernel, exact = wb.build(tiled(program, form)), a.astype("float64") @ b
    assert kernel.check().ok
    return np.abs(kernel(a, b) - exact).max() / np.abs(exact).max()


def test_tf32_loses_bits_and_its_split_does_not():
    assert 1e-4 < relative_error("mma_tf32") < 1e-3
    assert relative_error("mma_tf32x3") < 1e-6


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("cuda -arch=sm_75", "needs sm_80"),
        ("cuda -arch=sm_70", "needs sm_80"),
        ("cpu", "is for cuda"),
        ("opencl", "is for cuda"),
    ],
)
def test_a_target_without_the_instruction_refuses_it(target, words):
    with pytest.raises(wb.BuildError, match=f"C is tensorized as mma_sync.*{words}"):
        wb.build(tiled(product(64, 32, 32)[0]), target)


def test_lanes_cannot_be_bound_around_a_warps_instruction():
    sch = tiled(product(64, 32, 32)[0], tensorize=False)
    sch.tensorize("C", "mma_sync")

    assert "the lanes of a warp run mma_sync together" in str(refusal(sch, "bind", "i2", "threadIdx.x"))


def test_a_statement_that_cannot_follow_the_fragments_layout_is_refused_by_name():
    sch = tiled(product(64, 32, 32)[0])
    sch.fuse(*sch.get_loops("C_local")[-2:])

    with pytest.raises(wb.BuildError, match="C_local cannot be distributed over the lanes that hold the fragment"):
        wb.build(sch)


def test_rows_that_ldmatrix_cannot_address_are_refused():
    sch = tiled(product(64, 32, 32)[0], load=WHOLE, swizzle=False)
    sch.storage_align("A_shared", 0, 0, 32, 4)

    with pytest.raises(wb.BuildError, match="start at a multiple of 16 bytes, and in A_shared it may not"):
        wb.build(sch)
