import re

import ml_dtypes
import numpy as np
import pytest

from runtime.handmade import (
    EMULATED,
    at,
    cuda_kernel,
    doubling,
    edited,
    kernel_of,
    mapping,
    mirroring,
    packed_product,
    ramp,
    tiled_matmul,
)
from workbench.codegen.module import Launch, Repeat
from workbench.errors import WorkbenchError
from workbench.ir.expr import Cast
from workbench.runtime import KernelFault

SHARED = "__shared__ __align__(16) float S[64];"
MIRROR = f"{SHARED} S[t] = A[t]; __syncthreads(); B[t] = S[63 - t];"


def fault_of(body, n=64, threads=64, **launch):
    with pytest.raises(KernelFault) as caught:
        cuda_kernel(mirroring(n), body, threads, **launch)(ramp(n))
    assert "launch work" in str(caught.value)
    return str(caught.value)


def test_threads_exchange_values_through_shared_memory():
    kernel = cuda_kernel(mirroring(64), MIRROR, 64)

    assert kernel(ramp(64)).tolist() == ramp(64)[::-1].tolist()
    check = kernel.check()
    assert (check.ok, check.error, check.where, check.sampled) == (True, 0, "emulator", False)


def test_a_pipelined_matmul_matches_numpy():
    a, b = np.random.default_rng(0).integers(-9, 9, (2, 128, 128)).astype("float32")

    np.testing.assert_array_equal(tiled_matmul(128)(a, b), a @ b)


@pytest.mark.parametrize("missing", ["__syncthreads();", "wait_copies<0>();", "    commit_copies();"])
def test_a_pipeline_that_lacks_a_step_is_reported(missing):
    with pytest.raises(KernelFault, match=r"launch C has a race or reads uninitialised memory: C\[\d+, \d+\]"):
        edited(tiled_matmul(128), missing, "").check()


@pytest.mark.parametrize(
    "body",
    [
        f"{SHARED} S[t] = A[t]; B[t] = S[63 - t] + 1;",
        f"{SHARED} if (t == 0) S[0] = A[0]; B[t] = S[0] + 1;",
        f"{SHARED} B[t] = S[t] > 0 ? 1 : 2;",
        "B[t] = ((float*)dynamic_shared())[t] * 2;",
        "B[t] = 0; B[0] = A[t];",
    ],
    ids=["no barrier", "one writer", "never filled", "dynamic never filled", "write after write"],
)
def test_results_that_depend_on_order_or_on_junk_are_reported(body):
    assert "race or reads uninitialised memory" in fault_of(body, dynamic_shared_bytes=256)


def test_blocks_that_race_with_each_other_are_reported():
    assert "race" in fault_of("B[t] = blockIdx.x;", blocks=2)


def test_an_output_element_that_is_never_written_is_named():
    assert "left B[63] uninitialised" in fault_of("if (t < 63) B[t] = A[t];")


def test_a_local_array_starts_as_junk():
    kernel = cuda_kernel(mapping(8), "float L[8]; L[7 - t] = 0; B[t] = A[t] + L[t];", 8)

    assert not kernel.check().ok


def test_a_wait_completes_only_the_older_groups():
    body = f"""{SHARED}
      copy_async<4>(&S[t], &A[t]); commit_copies();
      copy_async<4>(&S[t + 32], &A[t + 32]); commit_copies();
      wait_copies<1>(); B[t] = S[t] * 2;
      wait_copies<0>(); B[t + 32] = S[t + 32] * 2;"""
    kernel = cuda_kernel(doubling(64), body, 32)

    assert kernel.check().ok
    with pytest.raises(KernelFault, match=r"B\[32\]"):
        edited(kernel, "wait_copies<0>();", "wait_copies<1>();").check()


@pytest.mark.parametrize(
    ("meanwhile", "cause"),
    [
        ("B[t] = 0;", "source of an asynchronous copy was overwritten"),
        ("S[t] = 0;", "destination of an asynchronous copy was written again"),
        ("copy_async<4>(&S[t], &A[63 - t]);", "destination of an asynchronous copy was written again"),
    ],
)
def test_neither_end_of_an_asynchronous_copy_may_change_before_its_wait(meanwhile, cause):
    start = f"{SHARED} B[t] = A[t]; copy_async<4>(&S[t], &B[t]);"

    assert cause in fault_of(f"{start} {meanwhile} commit_copies(); wait_copies<0>(); B[t] = S[t];")


def test_an_invalid_asynchronous_copy_gives_zeros_and_reads_nothing():
    body = f"""{SHARED} copy_async<16>(&S[t * 4], t < 8 ? &A[t * 4] : &A[1000000], t < 8);
      commit_copies(); wait_copies<0>(); *(float4*)&B[t * 4] = *(const float4*)&S[t * 4];"""

    assert cuda_kernel(mapping(64), body, 16)(ramp(64)).tolist() == [*range(1, 33), *[0] * 32]


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("B[t] = A[t + 1];", "past the end of A (element 11 of 11)"),
        ("B[t] = A[t - 1];", "before the start of A (element -1 of 11)"),
        ("B[t + 1] = A[t];", "past the end of B (element 11 of 11)"),
        ("((float*)A)[t] = 1;", "a write to the input A"),
        ("((float*)dynamic_shared())[t + 1] = 1;", "past the end of dynamic shared memory (byte 44 of 44)"),
        ("__shared__ float S[11]; S[t + 1] = 0;", "index 11 is out of bounds"),
        ("float L[10]; L[t - 1] = 0; B[t] = L[t % 3];", "index -1 is out of bounds"),
        (f"{SHARED} *(float4*)&S[t * 4 + 24] = *(const float4*)&A[0];", "past the end of a shared or local array"),
        ("__align__(16) float L[42]; *(float4*)&L[t * 4] = *(const float4*)&A[0]; B[t] = L[t];", "past the end of a"),
        (f"{SHARED} copy_async<16>(&S[t * 4 + 24], &A[0]);", "out of bounds"),
        (f"{SHARED} *(float4*)&S[0] = *(const float4*)&A[8];", "past the end of A"),
        (f"{SHARED} *(float4*)&S[0] = *(const float4*)&A[2];", "not a multiple of 16 bytes"),
        (f"{SHARED} *(float2*)&S[t] = *(const float2*)&A[0];", "not a multiple of 8 bytes"),
        (f"{SHARED} copy_async<8>(&S[0], &A[1]);", "not a multiple of 8 bytes"),
        ("B[t] = *(const unsigned*)((const char*)A + t);", "not a multiple of 4 bytes"),
    ],
)
def test_a_bad_address_is_trapped_and_explained(body, cause):
    assert cause in fault_of(body, n=11, threads=11, dynamic_shared_bytes=44)


def test_a_fault_quotes_its_line_and_names_its_thread():
    message = fault_of(f"{SHARED}\n  S[t * 2] = 1;")

    assert "thread (32, 0, 0)" in message
    assert message.endswith("S[t * 2] = 1;")


def test_vectors_work_on_an_array_of_awkward_length():
    body = """__align__(16) float L[4];
      if (t < 2) { *(float4*)&L[0] = *(const float4*)&A[t * 4]; *(float4*)&B[t * 4] = *(const float4*)&L[0]; }
      else B[t + 6] = A[t + 6];"""

    assert cuda_kernel(mapping(11), body, 5)(ramp(11)).tolist() == ramp(11).tolist()


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("if (t == 40) return; __syncthreads();", "thread (40, 0, 0): the thread exited while others wait"),
        ("if (t < 32) __syncthreads();\nelse __syncthreads();", "others wait at another barrier"),
        ("if (t < 16) B[t] = __shfl_xor_sync(0xffffffff, A[t], 1); __syncthreads();", "never reach this shuffle"),
        ("B[t] = __shfl_xor_sync(0xffff, A[t], 1);", "leaves out its own lane"),
    ],
)
def test_divergence_is_reported(body, cause):
    assert cause in fault_of(body)


@pytest.mark.parametrize(("dtype", "ctype"), [("float32", "float"), ("float64", "double"), ("int32", "int")])
def test_shuffles_sum_groups_of_lanes_in_a_partial_last_warp(dtype, ctype):
    body = f"""{ctype} v = A[t];
      const unsigned mask = t < 32 ? 0xffffffff : 0xff;
      for (int step = 4; step > 0; step /= 2) v += __shfl_xor_sync(mask, v, step);
      B[t] = v + __shfl_sync(mask, A[t], 1, 8);"""
    groups = ramp(40, dtype).reshape(5, 8)

    result = cuda_kernel(mapping(40, dtype=dtype), body, 40, types=(ctype, ctype))(groups.reshape(-1))

    assert result.tolist() == np.repeat(groups.sum(axis=1) + groups[:, 1], 8).tolist()


def test_a_shuffle_from_a_lane_that_does_not_exist_gives_junk():
    assert "uninitialised" in fault_of("B[t] = __shfl_xor_sync(0x1fff, A[t], 8) + 1;", n=13, threads=13)


@pytest.mark.parametrize(
    ("source", "result", "types", "convert"),
    [
        ("float16", "float32", ("__half", "float"), "__half2float"),
        ("float32", "float16", ("float", "__half"), "__float2half"),
        ("float64", "float16", ("double", "__half"), "__double2half"),
        ("bfloat16", "float32", ("__nv_bfloat16", "float"), "__bfloat162float"),
        ("float32", "bfloat16", ("float", "__nv_bfloat16"), "__float2bfloat16"),
    ],
)
def test_half_conversions_round_as_numpy_does(source, result, types, convert):
    half = np.float16 if "float16" in (source, result) else ml_dtypes.bfloat16
    with np.errstate(all="ignore"):
        every = np.arange(2**16, dtype="uint16").view(half).astype("float64")
        ties = (every + np.roll(every, 1)) / 2
        values = np.concatenate([every, ties, ties * (1 + 2**-22), ties * (1 - 2**-40), every * 1.0003]).astype(source)
        expected = values.astype(result).astype("float64")
    program = mapping(len(values), lambda A, i: Cast(at(A, i), result), source, result)
    body = f"B[blockIdx.x * 256 + t] = {convert}(A[blockIdx.x * 256 + t]);"

    got = cuda_kernel(program, body, 256, len(values) // 256, types)(values)

    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(got.astype("float64"), expected)


def test_three_dimensional_grids_tables_and_host_loops():
    source = """static __device__ const float T[2] = {2, 2};
    __device__ __forceinline__ float scaled(float x, int n) { return fabsf(x) * copysignf(sqrtf(T[n] * 2), x); }
    extern "C" __global__ void select(const float* A, float* B, long long outer, long long inner) {
      const int block = blockIdx.z * 6 + blockIdx.y * 2 + blockIdx.x;
      const int i = (outer * 3 + inner) * 288 + block * 24 + threadIdx.z * 12 + threadIdx.y * 4 + threadIdx.x;
      B[i] = scaled(A[i], outer);
    }"""
    steps = [Repeat(2, (Repeat(3, (Launch("select", (0, 1), (1,), (2, 3, 2), (4, 3, 2)),)),))]

    assert kernel_of(doubling(1728), source, steps, EMULATED).check().ok


def test_an_endless_kernel_is_stopped_and_named():
    kernel = cuda_kernel(mapping(8), "while (A[t] == 1) __syncthreads();\nB[t] = A[t];", 8)
    assert kernel(ramp(8) + 1).tolist() == (ramp(8) + 1).tolist()

    with pytest.raises(KernelFault, match=r"time limit of 0\.5 s, while emulating the launch work"):
        kernel(np.ones(8, "float32"), time_limit=0.5)


def test_measuring_without_a_gpu_offers_the_cpu():
    with pytest.raises(WorkbenchError, match=r"GPU.*target='cpu'"):
        cuda_kernel(mirroring(64), MIRROR, 64).measure()


def test_a_large_grid_is_sampled_and_the_check_says_so():
    check = tiled_matmul(1024).check()

    assert check.ok and check.sampled and 0 < check.error < 1e-5
    said = re.match(r"sampled on the emulator \(a sample of (\d+) of 256 thread blocks\)", repr(check))
    assert 16 <= int(said[1]) <= 128  # enough for every row and column of tiles, and at most half the grid


def test_a_launch_after_a_sampled_one_gets_whole_inputs():
    check = packed_product(EMULATED, n=4096, work=10**12).check()

    assert check.ok and check.sampled and "of 1,024 thread blocks" in check.where  # the grids of both launches


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        ("W[i] * 2", "W[i] * (i == 4095 ? 3 : 2)", "P[4095]"),
        ("C[i] = A[i]", "C[i] = (i == 0) + A[i]", "C[0]"),
        ("C[i] =", "if (i < 0) C[i] =", "wrote nothing"),
    ],
)
def test_a_sample_covers_the_first_and_last_blocks_of_every_launch(old, new, detail):
    check = edited(packed_product(EMULATED, n=4096, work=10**12), old, new).check()

    assert not check.ok and detail in check.detail
