"""Each processor's rule kind gives code that is right, with the instructions that it is meant to have."""

import re

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import workbench as wb
from support.tools import needs_hexagon, needs_simde, needs_x86
from support.workloads import calls, names, nest
from workbench import rules
from workbench.runtime import assembly
from workbench.runtime.backends.cpu import missing_instructions

BYTES = {"dtype": "uint8", "weight_dtype": "int8"}
VNNI, ALDER_LAKE, AVX_512, AVX_2 = (
    f"cpu -mcpu={name} -cores=2" for name in ("cascadelake", "alderlake", "skylake-avx512", "haswell")
)


def extreme(buffer, seed):
    """Bytes are mostly at their limits, where a saturating instruction would go wrong."""
    rng = np.random.default_rng(seed)
    if buffer.dtype not in ("int8", "uint8"):
        return rng.integers(-9, 10, buffer.shape).astype(buffer.dtype)
    limits = np.iinfo(buffer.dtype)
    return (
        rng.integers(limits.min - 200, limits.max + 200, buffer.shape).clip(limits.min, limits.max).astype(buffer.dtype)
    )


def nhwc(data, weight):
    windows = sliding_window_view(np.pad(data, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2))
    return np.einsum("nhwcyx,yxco->nhwo", windows, weight)


def nchw(data, weight):
    return nhwc(data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)).transpose(0, 3, 1, 2)


WORKLOADS = {
    "matmul": (lambda **types: wb.ops.matmul(12, 64, 24, **types), np.matmul),
    "ragged": (lambda **types: wb.ops.matmul(7, 37, 10, **types), np.matmul),
    "one row": (lambda **types: wb.ops.matmul(1, 32, 64, **types), np.matmul),
    "batched": (lambda **types: wb.ops.batch_matmul(3, 5, 32, 8, **types), np.matmul),
    "nhwc": (lambda **types: wb.ops.conv2d(1, 4, 6, 8, 32, padding=1, **types), nhwc),
    "gray": (lambda **types: wb.ops.conv2d(1, 5, 5, 1, 32, padding=1, **types), nhwc),
    "nchw": (lambda **types: wb.ops.conv2d(2, 5, 7, 3, 20, padding=1, layout="NCHW", **types), nchw),
}


def matches_numpy(sch, target, reference):
    kernel = wb.build(sch, target)
    arrays = [extreme(buffer, seed) for seed, buffer in enumerate(kernel.inputs)]
    np.testing.assert_array_equal(kernel(*arrays), reference(*(array.astype("int64") for array in arrays)))
    return kernel


def sampled(program, target, count=1, seed=0):
    return rules.candidates(wb.design_space(program, target), target, count, seed=seed)


@pytest.mark.parametrize("workload", ["matmul", "nhwc"])
@pytest.mark.parametrize(
    ("target", "types", "instruction"),
    [
        pytest.param(AVX_2, {}, r"vf?m(add\d+|ul)ps", marks=needs_x86),
        pytest.param(AVX_512, BYTES, r"vpmaddwd.*zmm", marks=needs_simde),
        pytest.param(VNNI, BYTES, r"vpdpbusd.*zmm", marks=needs_simde),
        pytest.param("hexagon", {"dtype": "int32"}, r"v\d+\.w \+?= vmpyi", marks=needs_hexagon),
        pytest.param("hexagon -mcpu=hexagonv68", {}, r"v\d+\.sf = vmpy", marks=needs_hexagon),
        ("c", {}, "mul|madd|fmla"),
    ],
)
def test_sampled_schedules_match_numpy_and_have_their_instructions(target, types, instruction, workload):
    make, reference = WORKLOADS[workload]
    # A draw may leave no loop long enough for a vector, and then the next is tried.
    kernels = (matches_numpy(sch, target, reference) for sch in sampled(make(**types), target, 4))
    assert any(re.search(instruction, assembly(kernel.module)) for kernel in kernels)


@needs_simde
@pytest.mark.parametrize("workload", ["ragged", "nchw"])
def test_the_classic_rule_pads_and_packs_and_alder_lake_keeps_to_256_bits(workload):
    make, reference = WORKLOADS[workload]
    (sch,) = sampled(make(**BYTES), ALDER_LAKE)
    code = assembly(matches_numpy(sch, ALDER_LAKE, reference).module)
    assert calls(sch, "pad_einsum") and re.search("vpdpbusd.*ymm", code) and "zmm" not in code


def test_weights_that_are_packed_already_are_read_where_they_are():
    a, b = wb.placeholder((8, 16), "uint8", name="A"), wb.placeholder((2, 4, 16, 4), "int8", name="B")
    k = wb.reduce_axis(16, name="k")

    def term(i, j):
        return a[i, k].astype("int32") * b[j // 16, k // 4, j % 16, k % 4].astype("int32")

    for sch in sampled(
        wb.program([a, b], [wb.compute((8, 32), lambda i, j: wb.sum(term(i, j), k), name="C")]), VNNI, 3
    ):
        assert not calls(sch, "cache_read") and "dot_16x4_vnni(&" in wb.build(sch, VNNI).source


@pytest.mark.parametrize(
    ("target", "types"), [(VNNI, {}), (VNNI, {"dtype": "int8"}), ("cpu -mcpu=knl -cores=2", BYTES)]
)
def test_what_the_intrinsic_cannot_do_gets_the_plain_tiling(target, types):
    program = wb.ops.matmul(16, 32, 16, **types)
    sketches = wb.design_space(program, target)
    assert len(sketches) == 3 and all(len(nest(sch, "C")) == 10 for sch in sketches)
    assert not any("auto_tensorize" in str(sch) for sch in sketches)


def test_the_tiling_takes_a_users_intrinsic():
    code = "for (int n = 0; n < 8; ++n) C[n / 4 * 2 + n % 2] += A[n / 4 * A_stride0 + n / 2 % 2] * B[n % 4];"
    dense = wb.intrinsics.Operand(strides=(2, 1))
    name = wb.intrinsics.define("two_by_two", wb.ops.matmul(2, 2, 2), code, operands={"B": dense, "C": dense})
    rule = rules.MultiLevelTilingWithIntrin("SRS", intrin_name=name)
    sketches = wb.design_space(wb.ops.matmul(5, 6, 7), "c", rules=[rule])
    (sch,) = rules.candidates(sketches, "c", postprocessors=[rules.RewriteTensorize()])
    assert "two_by_two(&" in matches_numpy(sch, "c", np.matmul).source


def test_an_unknown_intrinsic_is_refused_at_once():
    with pytest.raises(ValueError, match=r"no intrinsic 'dot_16x4_vni'.*dot_16x4_vnni"):
        rules.MultiLevelTilingWithIntrin("SRS", intrin_name="dot_16x4_vni")


@pytest.mark.parametrize(
    ("dtype", "columns", "innermost"),
    [("float32", 96, 32), ("float32", 40, 32), ("float64", 64, 16), ("int32", 24, 24)],
)
def test_a_wide_vector_tiling_keeps_one_vector_innermost(dtype, columns, innermost):
    rule = rules.MultiLevelTilingWideVector("SRSRS", vector_length_in_bits=1024)
    (sch,) = wb.design_space(wb.ops.matmul(8, columns, 6, dtype), "hexagon", rules=[rule])
    assert len(nest(sch, "C")) == 8 and nest(sch, "C")[-1] == (innermost, "serial")
    assert [len(call.targets) for call in calls(sch, "sample_perfect_tile")] == [3, *[2] * (columns > innermost), 2]


@needs_simde
@pytest.mark.parametrize("workload", WORKLOADS)
def test_autoschedule_uses_the_dot_product(workload):
    make, reference = WORKLOADS[workload]
    assert "dot_16x4_avx2(&" in matches_numpy(wb.autoschedule(make(**BYTES), AVX_2), AVX_2, reference).source


@pytest.mark.parametrize(
    ("target", "intrinsic"),
    [
        (VNNI, "dot_16x4_vnni"),
        (ALDER_LAKE, "dot_16x4_vnni"),
        (AVX_512, "dot_16x4_avx512"),
        ("hexagon", "dot_32x4_vrmpy"),
    ],
)
def test_the_first_suggestion_is_the_targets_best_dot_product(target, intrinsic):
    sch = wb.Schedule(wb.ops.matmul(32, 64, 32, **BYTES))
    best = wb.suggest(sch, target)[0]
    best.apply(sch)
    assert intrinsic in best.title and f"by {intrinsic}" in str(sch)
    assert all("Tile" not in later.title and intrinsic not in later.title for later in wb.suggest(sch, target))


@needs_simde
def test_constant_weights_are_packed_once_and_an_epilogue_is_fused():
    a, b = wb.placeholder((9, 20), "uint8", name="A"), wb.placeholder((20, 64), "int8", name="B", constant=True)
    k = wb.reduce_axis(20, name="k")
    c = wb.compute((9, 64), lambda i, j: wb.sum(a[i, k].astype("int32") * b[k, j].astype("int32"), k), name="C")
    sch = wb.autoschedule(
        wb.program([a, b], [wb.compute(c.shape, lambda i, j: wb.maximum(c[i, j], 0), name="R")]), VNNI
    )
    kernel = matches_numpy(sch, VNNI, lambda a, b: np.maximum(a @ b, 0))
    assert [launch.setup for launch in kernel.module.launches] == [True, False] and "R" not in names(sch)


@needs_hexagon
@pytest.mark.parametrize(
    ("workload", "left", "right"),
    [("nhwc", "uint8", "int8"), ("ragged", "int8", "uint8"), ("matmul", "int8", "int8"), ("nchw", "uint8", "uint8")],
)
def test_hexagon_multiplies_bytes_of_either_sign_with_vrmpy(workload, left, right):
    make, reference = WORKLOADS[workload]
    kernel = matches_numpy(wb.autoschedule(make(dtype=left, weight_dtype=right), "hexagon"), "hexagon", reference)
    assert re.search(r"v\d+\.u?w \+= vrmpy", assembly(kernel.module))


@pytest.mark.parametrize(
    ("target", "reason"), [(AVX_512, "needs avx512vnni"), ("c", "is for cpu"), ("hexagon", "is for cpu")]
)
def test_an_instruction_that_the_target_lacks_is_refused(target, reason):
    with pytest.raises(wb.BuildError, match=f"dot_16x4_vnni.*{reason}"):
        wb.build(wb.autoschedule(wb.ops.matmul(8, 16, 8, **BYTES), VNNI), target)


@needs_simde
def test_a_dot_product_is_timed_only_where_it_is_native():
    kernel = wb.build(wb.autoschedule(wb.ops.matmul(8, 16, 8, **BYTES), VNNI), VNNI)
    if missing_instructions(kernel.target):
        assert "emulating cascadelake through SIMDe" in kernel.check().where
        with pytest.raises(wb.WorkbenchError, match=r"this CPU lacks .*never a timing"):
            kernel.measure()
    else:
        assert "SIMDe" not in kernel.check().where and kernel.measure().median_us > 0
