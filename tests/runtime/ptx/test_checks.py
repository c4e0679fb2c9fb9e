"""`check()` on the PTX interpreter: when asked, and for a user's own `__CUDACC__` branch."""

from dataclasses import replace

import pytest

import workbench as wb
from runtime.handmade import edited
from support.ptx import require_nvrtc
from workbench.runtime import KernelFault
from workbench.runtime.checking.ptx import has_own_branch
from workbench.targets.devices import installed_gpu

require_nvrtc()
no_gpu = pytest.mark.skipif(installed_gpu() is not None, reason="needs a machine with no GPU")
RIGHT = 'for (int i = 0; i < 4; ++i) asm("add.f32 %0, %1, %1;" : "=f"(y[i]) : "f"(x[i]));'
PLAIN = "for (int i = 0; i < 4; ++i) y[i] = x[i] * 2;"


def doubling(for_nvidia, plain=PLAIN, condition="#ifdef __CUDACC__", arch="sm_80"):
    x = wb.placeholder((4,), name="x")
    meaning = wb.program([x], [wb.compute((4,), lambda i: x[i] * 2, name="y")])
    wb.intrinsics.define("twice", meaning, f"{condition}\n{for_nvidia}\n#else\n{plain}\n#endif", target="cuda")
    a = wb.placeholder((8, 64), name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute(a.shape, lambda i, j: a[i, j] * 2, name="B")]))
    threads, lanes = sch.split("j", [None, 4])
    sch.bind("i", "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    sch.tensorize(lanes, "twice")
    return wb.build(sch, f"cuda -arch={arch}")


@no_gpu
def test_both_branches_are_run():
    assert str(doubling(RIGHT).check()) == "correct on the emulator and the PTX interpreter: relative error 0"
    assert str(doubling(RIGHT, PLAIN.replace("2", "3")).check()).startswith("WRONG on the emulator:")


@no_gpu
@pytest.mark.parametrize("condition", ["#ifdef __CUDACC__", "#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800"])
def test_a_wrong_branch_for_nvidias_compiler_fails(condition):
    check = doubling(RIGHT.replace("add", "mul"), condition=condition).check()
    assert not check.ok and check.where == "PTX interpreter"


@no_gpu
def test_a_branch_that_faults_or_does_not_compile_is_an_error():
    with pytest.raises(KernelFault, match=r"PTX interpreter stopped .* past the end of A"):
        doubling(RIGHT.replace("x[i]", "x[i + 1]")).check()
    with pytest.raises(wb.BuildError, match="NVRTC could not compile"):
        doubling(RIGHT.replace("add", "addd")).check()


@no_gpu
@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (lambda: doubling(f'{RIGHT} asm volatile("pmevent 1;");'), "the PTX interpreter lacks pmevent"),
        (lambda: doubling(RIGHT, arch="sm_999"), "No compiler here suits sm_999"),
    ],
)
def test_a_branch_that_cannot_be_run_is_said_not_to_have_been(kernel, reason):
    check = kernel().check()
    assert check.ok and "without its __CUDACC__ branch" in check.where
    assert "__CUDACC__ branch was not run" in str(check) and reason in str(check)


@no_gpu
def test_a_branch_that_would_take_too_long_is_not_run_unasked():
    kernel = doubling(RIGHT)
    (launch,) = kernel.module.launches
    module = replace(kernel.module, steps=(replace(launch, work=10**8),))
    long = wb.Kernel(module, kernel.program, kernel.reference)

    assert "was not run: the PTX interpreter would be slow" in str(long.check())


def test_what_the_interpreter_lacks_is_an_error_where_it_was_asked_for():
    with pytest.raises(wb.WorkbenchError, match="lacks pmevent"):
        doubling(f'{RIGHT} asm volatile("pmevent 1;");').check(ptx=True)
    with pytest.raises(wb.WorkbenchError, match="Only a CUDA kernel"):
        wb.build(wb.ops.matmul(4, 4, 4), "cpu").check(ptx=True)


@pytest.mark.parametrize(("dtype", "intrinsic"), [("float16", None), ("int8", None), ("float32", "mma_tf32x3")])
def test_the_workbenchs_own_ptx_is_no_branch_of_the_users(dtype, intrinsic):
    sch = wb.Schedule(wb.ops.matmul(1024, 1024, 1024, dtype))
    if intrinsic:
        sch.annotate("C", "tensor_cores", intrinsic)
    kernel = wb.build(wb.autoschedule(sch, "cuda -arch=sm_90"), "cuda -arch=sm_90")

    assert "__CUDACC__" in kernel.source and not has_own_branch(kernel.module)


def test_a_large_grid_is_sampled_through_all_its_launches(monkeypatch):
    monkeypatch.setattr("workbench.runtime.kernel.in_worker", lambda job, *arguments, time_limit: job(*arguments))
    monkeypatch.setattr("workbench.runtime.checking.sampling.MAX_WORK", 10**6)
    kernel = wb.build(wb.autoschedule(wb.ops.conv2d_winograd(2, 32, 32, 32, 32), "cuda -card=T4"), "cuda -card=T4")

    check = kernel.check(ptx=True)
    assert check.verdict == "sampled" and check.where.startswith("PTX interpreter (a sample of")
    assert not edited(kernel, "] += ", "] -= ").check(ptx=True).ok


@pytest.mark.parametrize("ptx", [False, True])
def test_sampled_blocks_may_write_the_value_that_marks_unwritten_memory(ptx, monkeypatch):
    monkeypatch.setattr("workbench.runtime.kernel.in_worker", lambda job, *arguments, time_limit: job(*arguments))
    monkeypatch.setattr("workbench.runtime.checking.sampling.MAX_WORK", 1000)
    a = wb.placeholder((64, 32), "int32", name="A")
    sch = wb.Schedule(wb.program([a], [wb.compute(a.shape, lambda i, j: a[i, j] - a[i, j] - 1, name="B")]))
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")

    assert wb.build(sch, "cuda -card=T4").check(ptx=ptx).verdict == "sampled"
