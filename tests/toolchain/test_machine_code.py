"""The fields that are read from instruction words, against NVIDIA's own disassembler."""

import re

import pytest

import workbench as wb
from support.tools import needs_nvrtc
from workbench.codegen.module import Module
from workbench.runtime import compile_cuda, disassemble
from workbench.toolchain.machine_code import Kind, read_instructions

SOURCE = r"""
#include <cuda_fp16.h>
__constant__ float W[256];
extern "C" __global__ void k(float* a, const float* __restrict__ b, double* d, __half2* h, const int* q, int n) {
  __shared__ __align__(16) float s[1024];
  float local[300];
  const int t = threadIdx.x;
  for (int i = 0; i < n; ++i) local[i] = b[i * t];
  for (int j = 0; j < n; ++j) {
    *(float4*)&s[t * 4] = *(const float4*)&b[j * 8];
    ((char*)s)[q[t]] = ((const char*)b)[j + t];
    __syncthreads();
    const float2 u = *(float2*)&s[q[t + 2] * 2];
    a[j] = expf(local[q[j]]) / u.x + u.y * W[q[t + 3]] + __shfl_xor_sync(~0u, u.x, 1);
    if (q[j] > 3) d[j] = d[j] * d[t] + d[j + 1]; else h[j] = __hfma2(h[t], h[j], h[j + 1]);
    __syncthreads();
  }
  unsigned r0, r1, r2, r3, p = __cvta_generic_to_shared(s + t * 4);
  float c0 = 0, c1 = 0, c2 = 0, c3 = 0;
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r0), "=r"(r1), "=r"(r2), "=r"(r3) : "r"(p));
  asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5}, {%6}, {%0,%1,%2,%3};"
               : "+f"(c0), "+f"(c1), "+f"(c2), "+f"(c3) : "r"(r0), "r"(r1), "r"(r2 + r3));
  a[t] = c0 + c1 + c2 + c3;
#if __CUDA_ARCH__ >= 800
  for (int group = 0; group < 3; ++group) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" :: "r"(p + 64 * group), "l"(b + t * 4));
    asm volatile("cp.async.commit_group;");
  }
  asm volatile("cp.async.wait_group 2;");
  a[t + 99] = s[t + 3];
#endif
}
"""
MNEMONICS = {
    Kind.FLOAT: "FADD FMUL FFMA",
    Kind.HALF: "HADD2 HMUL2 HFMA2",
    Kind.DOUBLE: "DADD DMUL DFMA DSETP",
    Kind.MULTIPLY: "IMAD IDP",
    Kind.SPECIAL: "MUFU F2F F2I I2F FRND",
    Kind.TENSOR: "HMMA IMMA",
    Kind.GLOBAL_LOAD: "LDG",
    Kind.GLOBAL_STORE: "STG",
    Kind.SHARED_LOAD: "LDS",
    Kind.SHARED_STORE: "STS",
    Kind.MATRIX_LOAD: "LDSM",
    Kind.LOCAL_LOAD: "LDL",
    Kind.LOCAL_STORE: "STL",
    Kind.CONSTANT_LOAD: "LDC",
    Kind.ASYNC_COPY: "LDGSTS",
    Kind.COMMIT: "LDGDEPBAR",
    Kind.WAIT: "DEPBAR",
    Kind.SHUFFLE: "SHFL",
    Kind.BARRIER: "BAR",
    Kind.BRANCH: "BRA",
    Kind.EXIT: "EXIT",
}
KINDS = {mnemonic: kind for kind, mnemonics in MNEMONICS.items() for mnemonic in mnemonics.split()}
WIDTHS = {"U8": 1, "S8": 1, "U16": 2, "S16": 2, "64": 8, "128": 16}


def listed(sass):
    """Each instruction's predicate, opcode and operands, and the position of each label."""
    lines, labels = [], {}
    for line in sass.splitlines():
        found = re.search(r"/\*[0-9a-f]{4}\*/\s+(@\S+\s+)?([\w.]+)(.*)", line)
        if line.startswith(".L"):
            labels[line.rstrip(":")] = len(lines)
        elif found:
            lines.append(((found[1] or "").strip(), found[2].split("."), found[3]))
    return lines, labels


@needs_nvrtc
@pytest.mark.parametrize("arch", ["sm_75", "sm_86", "sm_90", "sm_120"])
def test_each_field_is_what_nvdisasm_prints(arch):
    cubin = compile_cuda(Module(wb.Target("cuda", arch=arch), SOURCE, (), ()))
    lines, labels = listed(disassemble(cubin)["k"])
    code = read_instructions(cubin)["k"]

    assert len(code) == len(lines)
    for instruction, (predicate, (mnemonic, *modifiers), operands) in zip(code, lines, strict=True):
        if predicate == "@!PT" or (mnemonic == "CALL" and predicate):
            continue
        assert instruction.predicated == bool(predicate)
        assert instruction.kind == KINDS.get(mnemonic) or {instruction.kind, KINDS.get(mnemonic)}.isdisjoint(MNEMONICS)
        if instruction.bytes:
            assert instruction.bytes == next((WIDTHS[each] for each in modifiers if each in WIDTHS), 4)
        if instruction.kind is Kind.BRANCH:
            assert instruction.target == labels[re.search(r"\((\.L\w+)\)", operands)[1]]
        if instruction.kind is Kind.WAIT:
            assert instruction.pending == int(re.search(r"0x\w+", operands)[0], 16)
    missing = set(MNEMONICS) - {instruction.kind for instruction in code}
    assert missing == ({Kind.ASYNC_COPY, Kind.COMMIT, Kind.WAIT} if arch == "sm_75" else set())


@needs_nvrtc
def test_the_first_use_of_a_loaded_value_awaits_its_scoreboard():
    source = 'extern "C" __global__ void k(float* a) { a[threadIdx.x] = a[threadIdx.x] * 3.0f; }'
    code = read_instructions(compile_cuda(Module(wb.Target("cuda", arch="sm_86"), source, (), ())))["k"]
    (load,) = [each for each in code if each.kind is Kind.GLOBAL_LOAD]
    (product,) = [each for each in code if each.kind is Kind.FLOAT]

    assert product.awaits == 1 << load.scoreboard
    assert product.scoreboard is None
    assert product.stall >= 4  # the store must wait out the multiplier's pipeline
