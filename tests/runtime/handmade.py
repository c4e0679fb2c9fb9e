"""Programs and modules written by hand, so that the runtime is tested apart from the compiler."""

from dataclasses import replace

import numpy as np
import pytest

from workbench.codegen.cuda import NVIDIA_ONLY
from workbench.codegen.module import Array, Launch, Module
from workbench.codegen.tasks import PARALLEL_FOR
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Const, Load
from workbench.ir.index import Var
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.runtime import Kernel
from workbench.targets import Target
from workbench.targets.devices import installed_gpu

# With a GPU, a kernel goes to the emulator only if the GPU cannot run its architecture.
EMULATED = Target("cuda", arch="sm_999" if installed_gpu() else "sm_90")
CPU = Target("cpu", cores=2)
needs_gpu = pytest.mark.skipif(installed_gpu() is None, reason="needs a CUDA GPU")


def at(buffer, *axes):
    return Load(buffer, tuple(axis.index if isinstance(axis, Var) else axis for axis in axes))


def mapping(n, rule=lambda A, i: at(A, i), dtype="float32", out_dtype=None):
    """B[i] = rule(A, i)."""
    A, B, i = Buffer("A", (n,), dtype), Buffer("B", (n,), out_dtype or dtype), Var("i", n)
    return Program((A,), (B,), (Block("B", (i,), at(B, i), rule(A, i)),))


def doubling(n, dtype="float32"):
    return mapping(n, lambda A, i: Binary("*", at(A, i), Const(2, dtype)), dtype)


def mirroring(n):
    return mapping(n, lambda A, i: at(A, i.index * -1 + (n - 1)))


def matmul(m, n, k):
    A, B, C = Buffer("A", (m, k), "float32"), Buffer("B", (k, n), "float32"), Buffer("C", (m, n), "float32")
    i, j, r = Var("i", m), Var("j", n), Var("k", k)
    return Program((A, B), (C,), (Block("C", (i, j), at(C, i, j), Binary("*", at(A, i, r), at(B, r, j)), (r,), "sum"),))


def kernel_of(program, source, steps, target, extra=()):
    arrays = [Array(b.name, b.shape, b.dtype, "input", b.constant) for b in program.inputs]
    arrays += [Array(b.name, b.shape, b.dtype, "output") for b in program.outputs]
    return Kernel(Module(target, source, (*arrays, *extra), tuple(steps)), program, program)


def cpu_kernel(program, body, ctype="float", target=CPU, name="work"):
    source = f"#include <math.h>\nvoid {name}(const {ctype}* restrict A, {ctype}* restrict B) {{\n{body}\n}}\n"
    return kernel_of(program, source, [Launch(name, (0, 1), (1,))], target)


def parallel_kernel(program, body, target=CPU):
    """Runs `body` in parallel for each `i` of the output's first axis. It also sees `worker`."""
    extent = program.outputs[0].shape[0]
    source = f"""{PARALLEL_FOR}
static void task(const workbench_argument* given, long long first, long long last, int worker) {{
  const float* A = given[0].array;
  float* B = (float*)given[1].array;
  for (long long i = first; i < last; ++i) {{ {body} }}
}}
void work(const float* A, float* B) {{
  workbench_parallel_for(task, (workbench_argument[]){{{{A}}, {{B}}}}, 0, {extent}, {target.cores});
}}
"""
    return kernel_of(program, source, [Launch("work", (0, 1), (1,))], target)


def cpu_doubling(n=8, **options):
    return cpu_kernel(doubling(n), f"for (int i = 0; i < {n}; ++i) B[i] = A[i] * 2;", **options)


DEVICE_HELPERS = "\n".join(NVIDIA_ONLY)


def cuda_kernel(program, body, threads, blocks=1, types=("float", "float"), target=EMULATED, name="work", **launch):
    source = f"""#include <cuda_fp16.h>
#include <cuda_bf16.h>
{DEVICE_HELPERS}
extern "C" __global__ void __launch_bounds__({threads}) {name}(const {types[0]}* __restrict__ A, {types[1]}* B) {{
  const int t = threadIdx.x;
  {body}
}}
"""
    return kernel_of(program, source, [Launch(name, (0, 1), (1,), (blocks, 1, 1), (threads, 1, 1), **launch)], target)


def tiled_matmul(n, target=EMULATED):
    """64×64 tiles, with two stages of asynchronous copies and 8×4 results a thread."""
    source = f"""{DEVICE_HELPERS}
extern "C" __global__ void __launch_bounds__(128, 2) C(const float* __restrict__ A, const float* __restrict__ B,
                                                       float* __restrict__ C) {{
  __shared__ __align__(16) float As[2 * 64 * 36];
  __shared__ __align__(16) float Bs[2 * 32 * 64];
  __align__(16) float sum[32];
  __align__(16) float b[4];
  const int t = threadIdx.x, row = t / 16, column = t % 16 * 4, top = blockIdx.y * 64, left = blockIdx.x * 64;
  for (int e = 0; e < 32; ++e) sum[e] = 0;
  for (int step = -1; step < {n // 32}; ++step) {{
    wait_copies<0>();
    __syncthreads();
    const int next = step + 1;
    for (int e = t; e < 512 && next < {n // 32}; e += 128) {{
      copy_async<16>(&As[next % 2 * 2304 + e / 8 * 36 + e % 8 * 4], &A[(top + e / 8) * {n} + next * 32 + e % 8 * 4]);
      copy_async<16>(&Bs[next % 2 * 2048 + e * 4], &B[(next * 32 + e / 16) * {n} + left + e % 16 * 4]);
    }}
    commit_copies();
    if (step < 0) continue;
#pragma unroll
    for (int k = 0; k < 32; ++k) {{
      *(float4*)&b[0] = *(const float4*)&Bs[step % 2 * 2048 + k * 64 + column];
#pragma unroll
      for (int i = 0; i < 8; ++i)
#pragma unroll
        for (int j = 0; j < 4; ++j) sum[i * 4 + j] += As[step % 2 * 2304 + (i * 8 + row) * 36 + k] * b[j];
    }}
  }}
#pragma unroll
  for (int i = 0; i < 8; ++i) *(float4*)&C[(top + i * 8 + row) * {n} + left + column] = *(const float4*)&sum[i * 4];
}}
"""
    launch = Launch("C", (0, 1, 2), (2,), (n // 64, n // 64, 1), (128, 1, 1), static_shared_bytes=34816, work=n**3)
    return kernel_of(matmul(n, n, n), source, [launch], target)


def packed_product(target, n=64, work=0, threads=8):
    """P = 2·W, a setup launch that stores P backwards, then C = A·P element by element."""
    A, W = Buffer("A", (n,), "float32"), Buffer("W", (n,), "float32", constant=True)
    P, C, i, j = Buffer("P", (n,), "float32"), Buffer("C", (n,), "float32"), Var("i", n), Var("j", n)
    pack = Block("P", (i,), at(P, i), Binary("*", at(W, i), Const(2, "float32")))
    program = Program((A, W), (C,), (pack, Block("C", (j,), at(C, j), Binary("*", at(A, j), at(P, j)))))
    head, each, shape = "void", f"for (int i = 0; i < {n}; ++i)", {}
    if target.kind == "cuda":
        head, each = 'extern "C" __global__ void', f"const int i = blockIdx.x * {threads} + threadIdx.x;"
        shape = {"grid": (n // threads, 1, 1), "block": (threads, 1, 1), "work": work}
    source = f"""
{head} pack(const float* W, float* P) {{ {each} P[{n - 1} - i] = W[i] * 2; }}
{head} apply(const float* A, const float* P, float* C) {{ {each} C[i] = A[i] * P[{n - 1} - i]; }}
"""
    steps = Launch("pack", (1, 3), (3,), setup=True, **shape), Launch("apply", (0, 3, 2), (2,), **shape)
    stored = Array("P", (n + 3,), "float32", "temporary", axes=(i,), offset=i.index * -1 + (n - 1))
    return kernel_of(program, source, steps, target, [stored])


def edited(kernel, old, new):
    assert old in kernel.source
    return Kernel(replace(kernel.module, source=kernel.source.replace(old, new)), kernel.program, kernel.reference)


def ramp(n, dtype="float32"):
    return np.arange(1, n + 1).astype(dtype)
