import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from runtime.handmade import (
    CPU,
    EMULATED,
    at,
    cpu_doubling,
    cpu_kernel,
    doubling,
    edited,
    kernel_of,
    mapping,
    matmul,
    packed_product,
    ramp,
)
from workbench.codegen.module import Launch, Repeat
from workbench.errors import BuildError, WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Unary
from workbench.ir.index import Var
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.targets import Target


class Foreign:
    """An array of some other library, known only through DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def cpu_matmul(n):
    source = f"""void C(const float* A, const float* B, float* C) {{
      for (int i = 0; i < {n}; ++i) {{
        for (int j = 0; j < {n}; ++j) C[i * {n} + j] = 0;
        for (int k = 0; k < {n}; ++k)
          for (int j = 0; j < {n}; ++j) C[i * {n} + j] += A[i * {n} + k] * B[k * {n} + j];
      }}
    }}"""
    return kernel_of(matmul(n, n, n), source, [Launch("C", (0, 1, 2), (2,))], CPU)


@pytest.mark.parametrize(
    "disguise",
    [
        np.asfortranarray,
        lambda a: np.repeat(a, 2, axis=1)[:, ::2],
        lambda a: a[::-1].copy()[::-1],
        lambda a: a.astype(">f4"),
        lambda a: np.frombuffer(b"?" + a.tobytes(), "float32", offset=1).reshape(a.shape),
        Foreign,
    ],
    ids=["fortran", "strided", "reversed", "byte-swapped", "read-only and misaligned", "dlpack"],
)
def test_a_call_takes_arrays_however_they_are_stored(disguise):
    a = ramp(64).reshape(8, 8)

    result = cpu_matmul(8)(disguise(a), a.T)

    np.testing.assert_array_equal(result, a @ a.T)
    assert result.flags.writeable and result.dtype == "float32"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), r"Expected 1 input array \(A\), but got 0"),
        ((ramp(8), ramp(8)), "Outputs are returned"),
        ((ramp(9),), r"A must have shape \(8,\), but has shape \(9,\)"),
        ((ramp(8, "float64"),), "A must have dtype float32, but has dtype float64"),
        (([1.0] * 8,), "not a list"),
    ],
)
def test_a_call_explains_a_wrong_argument(arguments, message):
    with pytest.raises(WorkbenchError, match=message):
        cpu_doubling()(*arguments)


def test_several_outputs_come_back_as_a_tuple_and_scalars_work():
    A, B, C = (Buffer(name, (), "int32") for name in "ABC")
    program = Program((A,), (B, C), (Block("B", (), at(B), at(A)), Block("C", (), at(C), Unary("-", at(A)))))
    source = "void both(const int* A, int* B, int* C) { *B = *A; *C = -*A; }"
    kernel = kernel_of(program, source, [Launch("both", (0, 1, 2), (1, 2))], CPU)

    assert kernel(np.int32(7)) == (7, -7)
    assert kernel.check().ok


def test_a_kernel_may_share_its_name_with_a_libc_function():
    assert cpu_doubling(name="read")(ramp(8)).tolist() == (2 * ramp(8)).tolist()


def test_host_loops_pass_their_counters_to_c():
    source = "void row(const float* A, float* B, long long i, long long j) { B[i * 4 + j] = A[i * 4 + j] * 2; }"
    kernel = kernel_of(doubling(8), source, [Repeat(2, (Repeat(4, (Launch("row", (0, 1), (1,)),)),))], CPU)

    assert kernel.check().ok
    assert [launch.name for launch in kernel.measure().launches] == ["row"]


def test_check_allows_rounding_and_is_repeatable():
    kernel = cpu_matmul(64)
    check = kernel.check()

    assert check and 0 < check.error < 1e-5 and check.where.startswith("CPU")
    assert check == kernel.check() != kernel.check(seed=1)
    assert repr(check).startswith("correct on the CPU")


@pytest.mark.parametrize("new", ["i < 7; ++i) B[i] = A[i] * 2", "i < 8; ++i) B[i] = A[i] * (i == 7 ? 2.01f : 2)"])
def test_check_names_an_element_that_is_missing_or_slightly_off(new):
    check = edited(cpu_doubling(), "i < 8; ++i) B[i] = A[i] * 2", new).check()

    assert not check.ok and not check
    assert "WRONG" in repr(check) and "B[7] is" in repr(check)


def test_check_is_exact_for_integers():
    kernel = cpu_kernel(doubling(64, "int32"), "for (int i = 0; i < 64; ++i) B[i] = A[i] * 2;", "int")

    assert kernel.check().ok
    assert not edited(kernel, "A[i] * 2", "A[i] * 2 + (i == 5)").check().ok


def test_check_is_not_satisfied_by_nan_from_negative_inputs():
    program = mapping(8, lambda A, i: Unary("log", Unary("abs", at(A, i))))
    logarithm = mapping(8, lambda A, i: Unary("log", at(A, i)))
    body = "for (int i = 0; i < 8; ++i) B[i] = logf(A[i]);"

    assert cpu_kernel(program, body).check().error == np.inf
    assert cpu_kernel(logarithm, body).check().ok
    assert not any(cpu_kernel(logarithm, body.replace("i < 8", "i < 7")).check(seed=seed) for seed in range(6))


def test_check_forgives_a_lone_sum_that_cancels():
    A, B, k = Buffer("A", (3,), "float32"), Buffer("B", (), "float32"), Var("k", 3)
    program = Program((A,), (B,), (Block("B", (), at(B), at(A, k), (k,), "sum"),))
    kernel = cpu_kernel(program, "*B = A[0] + A[1] + A[2];").bind(A=np.array([1, 1e-4, -1], "float32"))

    check = kernel.check()

    assert check.ok and check.error > 1e-4


def test_half_precision_runs_on_the_cpu():
    assert cpu_kernel(doubling(8, "float16"), "for (int i = 0; i < 8; ++i) B[i] = A[i] * 2;", "_Float16").check().ok


def test_measure_reports_the_time_of_native_code():
    asleep = cpu_kernel(doubling(8), "int usleep(unsigned); usleep(3000);").measure()
    tiny = cpu_doubling().measure()

    assert 3000 <= asleep.median_us < 100_000
    assert 0 < tiny.median_us < 1  # less than a call through ctypes
    assert tiny.spread >= 0 and tiny.setup_us == 0


def test_measure_counts_two_operations_for_each_product_of_a_matmul():
    timing = cpu_matmul(32).measure()

    assert timing.gflops == pytest.approx(2 * 32**3 / timing.median_us / 1000)
    assert "1 thread)" in timing.device
    assert "FLOP/s on the CPU" in repr(timing)


def test_setup_launches_are_timed_apart():
    timing = edited(packed_product(CPU), "float* P) {", "float* P) { int usleep(unsigned); usleep(2000);").measure()

    assert [(launch.name, launch.setup) for launch in timing.launches] == [("pack", True), ("apply", False)]
    assert timing.median_us < 2000 <= timing.setup_us


@pytest.mark.parametrize("target", [CPU, EMULATED], ids=["cpu", "cuda"])
def test_bind_copies_an_input_and_leaves_the_kernel_as_it_was(target):
    kernel, a, w = packed_product(target), ramp(64), ramp(64) % 5
    expected = a * w * 2

    bound = kernel.bind(W=w)
    w[:] = 1

    np.testing.assert_array_equal(bound(a), expected)
    np.testing.assert_array_equal(bound.bind(A=a)(), expected)
    np.testing.assert_array_equal(kernel.bind(A=a)(w), a * 2)
    assert bound.check().ok
    assert repr(bound).startswith("<Kernel (A: float32[64]) -> C: float32[64]")


def test_a_bound_kernel_does_not_repeat_its_setup():
    stamped = edited(packed_product(CPU), "W[i] * 2", "({ int rand(void); rand() % 1000; })")
    bound = stamped.bind(W=ramp(64))

    assert stamped(ramp(64), ramp(64)).tolist() != stamped(ramp(64), ramp(64)).tolist()
    assert bound(ramp(64)).tolist() == bound(ramp(64)).tolist()


def test_bind_explains_an_unknown_name():
    with pytest.raises(WorkbenchError, match=r"no unbound input 'w'.*A, W"):
        packed_product(CPU).bind(w=ramp(64))


@pytest.mark.parametrize("action", ["check", "measure"])
def test_arrays_larger_than_memory_are_refused(action):
    with pytest.raises(WorkbenchError, match="GiB of memory"):
        getattr(cpu_kernel(doubling(2**44), ""), action)()


def test_an_unknown_processor_is_refused():
    with pytest.raises(BuildError, match="does not know the processor 'abacus'"):
        cpu_doubling(target=Target("cpu", mcpu="abacus")).check()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_only_processors_whose_code_runs_here_are_timed():
    assert cpu_doubling(target=Target("cpu", mcpu="x86-64-v2")).measure().median_us > 0
    foreign = cpu_doubling(target=Target("cpu", mcpu="bdver2"))
    assert (check := foreign.check()).ok and "in portable code for bdver2" in check.where
    with pytest.raises(WorkbenchError, match=r"Cannot measure.*this CPU lacks .*XOP"):
        foreign.measure()


def test_source_that_does_not_compile_shows_the_compilers_words():
    kernel = cpu_doubling()
    kernel = type(kernel)(replace(kernel.module, source="void work(nonsense"), kernel.program, kernel.reference)

    with pytest.raises(BuildError, match=r"could not compile(.|\n)*error"):
        kernel.check()


def test_importing_the_runtime_loads_no_cuda_library():
    code = "import sys, workbench.runtime; print([m for m in sys.modules if m.split('.')[0] in ('cupy', 'cuda')])"

    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
