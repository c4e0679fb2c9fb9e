"""Branches, calls, memory, and the instructions that threads do together."""

import numpy as np
import pytest

from support.ptx import require_nvrtc, run_cuda
from workbench.runtime import KernelFault
from workbench.runtime.ptx import UnsupportedPtxError

require_nvrtc()
T = np.arange(64, dtype="int32")
LANE = T % 32


def test_threads_leave_a_loop_at_different_turns_and_meet_at_a_barrier():
    body = """__shared__ int steps[40];
      int count = 0;
      for (int n = t + 1; n != 1; ++count) n = n % 2 ? 3 * n + 1 : n / 2;
      steps[threadIdx.x] = count;
      __syncthreads();
      if (t % 3) out[t] = steps[39 - threadIdx.x]; else return;"""

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    out = run_cuda(body, np.zeros(120, "int32"), blocks=3)
    assert out.tolist() == [collatz(t // 40 * 40 + 40 - t % 40) if t % 3 else -1 for t in range(120)]


def test_a_grid_larger_than_one_batch():
    out = run_cuda("out[t] = t * 3 + gridDim.x;", np.zeros(33 * 300, "int32"), blocks=300)
    np.testing.assert_array_equal(out, np.arange(33 * 300) * 3 + 300)


def test_a_call_with_a_structure_and_pointers_to_three_spaces():
    preamble = """struct Pair { int low; double high; };
      __device__ __noinline__ Pair fetch(const int* from, int at) {
        if (at < 0) return {0, 0.5};
        return {from[at], at * 0.25};
      }
      __constant__ int table[4] = {7, 8, 9};"""
    body = """__shared__ int tile[4];
      int own[4] = {t, 2 * t, 3 * t, 4 * t};
      if (t < 4) tile[t] = 100 + t;
      __syncthreads();
      const Pair got = fetch(t % 3 == 0 ? tile : t % 3 == 1 ? own : a, t % 5 - 1);
      out[t] = got.low + 4 * got.high + table[t % 4];"""
    out = run_cuda(body, T, preamble=preamble, a=T + 1000)

    def expected(t):
        at = t % 5 - 1
        return (2 if at < 0 else (100 + at, t * (at + 1), 1000 + at)[t % 3] + at) + (7, 8, 9, 0)[t % 4]

    assert out.tolist() == list(map(expected, range(64)))


def test_an_indirect_branch_with_labels_of_its_own():
    jump = "{ list: .branchtargets A, B, C; brx.idx %1, list; A: add.s32 %0, %0, 1; B: add.s32 %0, %0, 10; C: }"
    body = f'int n = 0; asm("{jump}" : "+r"(n) : "r"(t % 3)); asm("{jump}" : "+r"(n) : "r"(t % 2)); out[t] = n;'
    np.testing.assert_array_equal(run_cuda(body, T), np.array([11, 10, 0])[T % 3] + np.array([11, 10])[T % 2])


def test_shuffles_and_votes():
    cases = {
        "__shfl_sync(~0u, t, 11, 8)": T // 8 * 8 + 3,
        "__shfl_up_sync(~0u, t, 3, 16)": np.where(T % 16 >= 3, T - 3, T),
        "__shfl_down_sync(~0u, t, 3, 16)": np.where(T % 16 < 13, T + 3, T),
        "__shfl_xor_sync(~0u, t, 5)": T ^ 5,
        "__shfl_xor_sync(~0u, t, 8, 8)": T & ~8,
        "t % 32 < 16 ? __shfl_xor_sync(0xffffu, t, 1) : __shfl_down_sync(0xffff0000u, t, 1)": np.where(
            LANE < 16, T ^ 1, T + (LANE < 31)
        ),
        "__ballot_sync(~0u, t > 3 && t < 34)": np.where(T < 32, -16, 3),
        "__all_sync(~0u, t < 40) + 2 * __any_sync(~0u, t == 50) + 4 * __uni_sync(~0u, t > 40)": np.where(T < 32, 5, 2),
        "__reduce_add_sync(~0u, t)": np.where(T < 32, 496, 1520),
        "__reduce_min_sync(t % 32 < 8 ? 0xffu : ~0xffu, -t)": -np.where(LANE < 8, T | 7, T | 31),
    }
    body = "".join(f"out[t * {len(cases)} + {n}] = {call}; __syncwarp();\n" for n, call in enumerate(cases))
    out = run_cuda(body, np.zeros((64, len(cases)), "int32"))

    for column, (call, expected) in zip(out.T, cases.items(), strict=True):
        np.testing.assert_array_equal(column, expected, err_msg=call)


def test_lanes_may_meet_in_different_arms_of_a_branch():
    arm = 'tile[t] = {0} * t; asm volatile("bar.warp.sync -1; // {0}" ::: "memory"); out[t] = tile[t ^ 1] + {0};'
    body = f"__shared__ int tile[64]; if (t % 2) {{ {arm.format(3)} }} else {{ {arm.format(5)} }}"
    np.testing.assert_array_equal(run_cuda(body, T), np.where(T % 2, 5 * (T - 1) + 3, 3 * (T + 1) + 5))

    arm = 'asm volatile("shfl.sync.bfly.b32 %0, %1, 1, 31, -1; // {}" : "=r"(out[t]) : "r"(t));'
    with pytest.raises(UnsupportedPtxError, match="exchanges between branches"):
        run_cuda(f"if (t % 2) {{ {arm.format(1)} }} else {{ {arm.format(2)} }}", T)


def test_each_atomic_update_counts():
    body = """__shared__ int counts[3];
      if (t < 3) counts[t] = 0;
      __syncthreads();
      out[t] = atomicAdd(&counts[t % 3], 2);
      __syncthreads();
      if (t < 3) out[64 + t] = counts[t];
      __syncthreads();
      atomicMax(&out[66], t * 5);"""
    out = run_cuda(body, np.zeros(67, "int32"), threads=64)

    assert sorted(out[0:64:3]) == list(range(0, 44, 2)) and out[64:].tolist() == [44, 42, 315]


COPY = """__shared__ __align__(16) int tile[256];
  const unsigned to = (unsigned)__cvta_generic_to_shared(tile + 4 * t);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(a + 4 * t), "r"(t % 5 * 4) : "memory");"""
READ_BACK = "for (int i = 0; i < 4; ++i) out[4 * t + i] = tile[4 * t + i];"


@pytest.mark.parametrize(
    ("wait", "landed"),
    [
        ("cp.async.commit_group; cp.async.wait_group 0;", True),
        ("cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1;", True),
        ("cp.async.wait_all;", True),
        ("cp.async.commit_group; cp.async.wait_group 1;", False),
        ("cp.async.wait_group 0;", False),
    ],
)
def test_an_asynchronous_copy_is_junk_until_its_group_is_waited_for(wait, landed):
    a = np.arange(1, 257, dtype="int32").reshape(64, 4)
    out = run_cuda(f'{COPY} asm volatile("{wait}" ::: "memory"); {READ_BACK}', a, a=a)

    np.testing.assert_array_equal(out, np.where(np.arange(4) < T[:, None] % 5, a, 0) if landed else -1)


def test_matrices_are_stored_and_transposed():
    tile = np.arange(128, dtype="uint16").reshape(2, 8, 8)
    body = """__shared__ __align__(16) unsigned rows[64];
      unsigned first = ((unsigned*)a)[t], second = ((unsigned*)a)[32 + t];
      asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(first));
      asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1, %2};"
                   ::"r"((unsigned)__cvta_generic_to_shared(rows + t % 16 * 4)), "r"(first), "r"(second) : "memory");
      __syncwarp();
      for (int i = t; i < 64; i += 32) ((unsigned*)out)[i] = rows[i];"""

    np.testing.assert_array_equal(run_cuda(body, tile, threads=32, a=tile), [tile[0], tile[1].T])


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("out[t] = a[t + 1];", r"thread \(63, 0, 0\): an access out of bounds, past the end of a \(byte 256 of 256\)"),
        ("out[t - 1] = 1;", r"thread \(0, 0, 0\).*before the start of out"),
        ("a[t] = 1;", "a write to the input a"),
        ("__shared__ int s[63]; s[t] = t; __syncthreads(); out[t] = s[a[t]];", "past the end of .*s "),
        ("int own[9] = {}; own[a[t]] = t; out[t] = own[t % 9];", r"thread \(63, 0, 0\).*past the end of __local"),
        ("((int2*)(out + 1))[t / 4] = ((int2*)a)[0];", "not a multiple of 8 bytes"),
        (
            '__shared__ int s[64]; asm("ld.shared.u32 %0, [%1];" : "=r"(out[t]) : "r"((unsigned)(size_t)(s + t)));',
            "is in no variable of shared memory",
        ),
        ("out[t] = __shfl_sync(0xffffu, t, 0);", "not in the instruction's member mask"),
        ("if (t < 16) out[t] = __shfl_sync(~0u, t, 0); __syncthreads();", "waits for threads that never come"),
        ("if (a[t] == 5) __trap();", r"thread \(5, 0, 0\): it ran into a trap.\n  trap"),
    ],
)
def test_a_fault_names_the_thread_and_the_instruction(body, cause):
    with pytest.raises(KernelFault, match=f"stopped the launch work in block \\(0, 0, 0\\), .*{cause}"):
        run_cuda(body, T, a=T)


@pytest.mark.parametrize(
    ("body", "lacking"),
    [
        ('if (a[t] < 0) asm volatile("pmevent 1;");', "pmevent"),
        ('asm("prmt.b32.f4e %0, %1, %1, %1;" : "=r"(out[t]) : "r"(t));', r"prmt\.b32\.f4e"),
        ("out[t] = clock();", "the operand %clock"),
        ('printf("%d", t);', "the function vprintf"),
    ],
)
def test_what_it_lacks_is_an_error_even_where_no_thread_goes(body, lacking):
    with pytest.raises(UnsupportedPtxError, match=f"lacks {lacking}"):
        run_cuda(body, T, a=T)
