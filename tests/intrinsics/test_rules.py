import numpy as np
import pytest

import workbench as wb
from benchmarks.sass import marks
from benchmarks.schedules import gpu_matmul
from benchmarks.tensor_cores import half_matmul, with_precision
from intrinsics.by_hand import assert_exact, product
from workbench.runtime import compile_cuda

H100 = wb.Target("cuda", arch="sm_90")


def matmul(a, b):
    return (a.astype("float64") @ b.astype("float64")).astype("int32" if a.dtype.kind in "iu" else "float32")


def convolution(data, weight, layout="NHWC"):
    if layout == "NCHW":
        return convolution(data.transpose(0, 2, 3, 1), weight.transpose(2, 3, 1, 0)).transpose(0, 3, 1, 2)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(data, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    return matmul(
        windows.transpose(0, 1, 2, 4, 5, 3).reshape(*data.shape[:3], -1), weight.reshape(-1, weight.shape[-1])
    )


def workload(name, dtype):
    return {
        "matmul": (wb.ops.matmul(96, 80, 128, dtype), matmul),
        "with tails": (wb.ops.matmul(67, 45, 51, dtype), matmul),
        "batched": (wb.ops.batch_matmul(3, 32, 48, 64, dtype), matmul),
        "NHWC": (wb.ops.conv2d(1, 9, 7, 16, 24, dtype=dtype), convolution),
        "NCHW": (wb.ops.conv2d(1, 6, 6, 8, 16, dtype=dtype, layout="NCHW"), lambda x, w: convolution(x, w, "NCHW")),
    }[name]


CASES = [(name, dtype) for name in ("matmul", "with tails", "batched", "NHWC", "NCHW") for dtype in ("float16", "int8")]


def assert_on_tensor_cores(kernel):
    """Judged by the PTX, since the disassembler is slow to start."""
    cubin = compile_cuda(kernel.module)
    assert "mma.sync" in cubin.ptx and "ldmatrix.sync" in cubin.ptx


@pytest.mark.parametrize(("name", "dtype"), [*CASES, ("matmul", "bfloat16")])
def test_autoschedule_uses_the_tensor_cores(name, dtype):
    program, reference = workload(name, dtype)
    kernel = assert_exact(wb.autoschedule(program, H100), reference, H100)

    assert_on_tensor_cores(kernel)
    assert len(kernel.module.launches) == 1 or dtype == "int8"


@pytest.mark.parametrize(("name", "dtype"), [*CASES[:4], *CASES[6:9], ("batched", "bfloat16")])
def test_sampled_metaschedule_schedules_are_right(name, dtype):
    program, reference = workload(name, dtype)
    space = wb.design_space(program, H100)
    assert ["pipeline" in sketch.trace.as_python() for sketch in space].count(True) == len(space) // 2

    (candidate,) = wb.rules.candidates(space, H100, seed=len(name + dtype))
    assert_on_tensor_cores(assert_exact(candidate, reference, H100))


@pytest.mark.parametrize("dtype", ["float16", "int8"])
def test_turing_gets_its_smaller_instructions(dtype):
    program, reference = workload("matmul", dtype)
    turing = wb.Target("cuda", arch="sm_75")

    for sch in (wb.autoschedule(program, turing), *wb.rules.candidates(wb.design_space(program, turing), turing)):
        kernel = assert_exact(sch, reference, turing)
        assert ("mma_m8n8k16" if dtype == "int8" else "mma_m16n8k8") in kernel.source
        assert_on_tensor_cores(kernel)


def test_where_there_is_no_instruction_the_plain_rules_apply():
    for dtype, arch in (("float32", "sm_90"), ("bfloat16", "sm_75"), ("float16", "sm_70")):
        program, target = wb.ops.matmul(64, 64, 64, dtype), wb.Target("cuda", arch=arch)
        for sch in (wb.autoschedule(program, target), *wb.design_space(program, target)):
            assert "tensorize" not in sch.trace.as_python()


@pytest.mark.parametrize("intrinsic", ["mma_tf32", "mma_tf32x3"])
def test_tf32_is_used_where_a_block_asks_for_it(intrinsic):
    kernel = with_precision(wb.ops.conv2d_winograd(1, 12, 12, 16, 24), "bgemm", intrinsic, H100)

    assert f"  {intrinsic}(&" in kernel.source and kernel.check().ok
    assert ".tf32.tf32.f32" in compile_cuda(kernel.module).ptx


def test_asking_for_an_instruction_that_cannot_do_the_block_is_not_ignored():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    sch.annotate("C", "tensor_cores", "mma_tf32")

    with pytest.raises(wb.WorkbenchError, match="C asks for mma_tf32, which needs sm_80"):
        wb.autoschedule(sch, "cuda -arch=sm_75")


def test_winograds_matmul_is_tensorized_by_both_kinds_of_rule():
    program = wb.ops.conv2d_winograd(1, 8, 8, 16, 16, tile=2, dtype="float16")

    for sch in (wb.autoschedule(program, H100), *wb.rules.candidates(wb.design_space(program, H100), H100)):
        kernel = wb.build(sch, H100)
        assert kernel.check().ok
        assert_on_tensor_cores(kernel)


def test_an_epilogue_is_fused_into_the_write_back():
    a, b = wb.placeholder((70, 64), "float16", name="A"), wb.placeholder((64, 40), "float16", name="B")
    bias, c = wb.placeholder((40,), name="bias"), wb.include(wb.ops.matmul(70, 40, 64, "float16"), a, b)
    program = wb.program([a, b, bias], [wb.compute((70, 40), lambda i, j: wb.maximum(c[i, j] + bias[j], 0), name="D")])

    for sch in (wb.autoschedule(program, H100), *wb.rules.candidates(wb.design_space(program, H100), H100)):
        kernel = assert_exact(sch, lambda x, y, z: np.maximum(matmul(x, y) + z, 0), H100)
        assert len(kernel.module.launches) == 1


def test_a_hand_schedule_on_scalar_cores_is_offered_the_tensor_cores():
    program, reference = product(128, 128, 64)
    sch = wb.Schedule(program)
    gpu_matmul(128, 128, 64).trace.apply(sch)
    (suggestion,) = (one for one in wb.suggest(sch, H100) if "tensor cores" in one.title)
    suggestion.apply(sch)

    assert len(assert_exact(sch, reference, H100).module.launches) == 1


def test_rows_too_odd_for_wide_copies_are_padded_first_if_much_reads_them():
    kernel = assert_exact(wb.autoschedule(wb.ops.matmul(15, 1024, 15, "float16"), H100), matmul, H100)

    assert [launch.name for launch in kernel.module.launches] == ["A_pad", "C"]


def test_a_convolutions_weights_of_bytes_are_transposed_for_ldmatrix():
    found = marks(wb.build(wb.autoschedule(workload("NHWC", "int8")[0], H100), H100))["conv2d"]

    assert found.count("IMMA") and found.count("LDSM") and not found.shared_loads


@pytest.mark.parametrize("side", [1024, 4096])
def test_the_benchmarks_kernels_have_the_marks_of_fast_ones(side):
    kernel = half_matmul(side, H100)
    (found,), (launch,) = marks(kernel).values(), kernel.report().launches

    assert found.spill_bytes == 0 and found.async_copies and not found.shared_loads
    assert found.count("HMMA") >= 2 * found.count("LDSM") > 0
    order = "".join(opcode[3] for opcode in found.main_loop if opcode.startswith(("HMMA", "LDGSTS")))
    # Copies start among the multiplications, and early enough that some of those are left to hide the last.
    assert "SAS" in order and order.endswith("A" * (order.count("A") // 4))
    assert {access.bank_ways for access in launch.accesses if access.scope == "shared"} == {1}
