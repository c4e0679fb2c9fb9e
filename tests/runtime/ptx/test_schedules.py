"""What the rules and the random schedules generate, executed as PTX on three architectures."""

from collections import Counter
from functools import cache

import numpy as np
import pytest

import workbench as wb
from benchmarks.polybench import KERNELS
from support import quantised, workloads
from support.attention import half_online
from support.checks import as_tuple, inputs_for
from support.fuzz import run_case
from support.ptx import ARCHS, require_nvrtc, run_ptx
from support.random_loops import random_loops
from support.random_programs import random_program
from workbench.rules.auto.catalog import GPU_OFFERS, GPU_REPORT_RULES, GPU_RULES
from workbench.rules.auto.feasibility import new_build_error
from workbench.rules.auto.gpu import tensor_core_attention
from workbench.rules.auto.heuristic import Context
from workbench.rules.suggestions import taken

require_nvrtc()
each_arch = pytest.mark.parametrize("arch", ARCHS)
# The offer to fuse a matmul with its softmax would otherwise take every attention.
HEURISTICS = (tensor_core_attention.tile_attention, *GPU_OFFERS, *GPU_RULES, *GPU_REPORT_RULES)


def assert_right_as_ptx(sch, target):
    """Small whole numbers are exact in every type, so only functions and Winograd's fractions round."""
    arrays = inputs_for(sch.original)
    outputs = run_ptx(wb.build(sch, target).module, *arrays)
    for got, want in zip(outputs, as_tuple(wb.evaluate(sch.original, *arrays)), strict=True):
        rounding = 4e-3 if want.dtype == "float16" else 2e-5
        want = want.astype("float64")
        np.testing.assert_allclose(got.astype("float64"), want, rtol=rounding, atol=rounding * np.abs(want).mean())


@wb.loops
def updated_matvec(A: wb.float32[24, 40], x: wb.float32[40], y: wb.float32[24]):
    for i in range(24):
        for j in range(40):
            y[i] += A[i, j] * x[j]


@wb.loops
def sweep(A: wb.int32[70, 70]):
    for i in range(1, 70):
        for j in range(1, 70):
            A[i, j] = A[i - 1, j] - A[i, j - 1] + A[i, j]


def polybench(name, size):
    return wb.loops(KERNELS[name].at(size)[0])


def summed(shape, axis):
    x, k = wb.placeholder(shape, name="X"), wb.reduce_axis(shape[axis], name="k")
    total = wb.compute((shape[1 - axis],), lambda i: wb.sum(x[i, k] if axis else x[k, i], k), name="S")
    return wb.program([x], [total])


def transposition():
    x = wb.placeholder((70, 100), name="X")
    return wb.program([x], [workloads.transposed(x)])


def matmul_then_softmax(m, n, k):
    q, keys = wb.placeholder((m, k), name="Q"), wb.placeholder((k, n), name="K")
    scores = wb.include(wb.ops.matmul(m, n, k), q, keys)
    return wb.program([q, keys], [wb.include(wb.ops.softmax(m, n), scores)])


def with_caches():
    sch = bound_before_its_epilogue()
    sch.cache_read("C", 0, "shared")
    return sch


def with_a_stranded_cache():
    x = wb.placeholder((50,), name="X")
    k = wb.reduce_axis(50, name="k")
    total = wb.compute((), lambda: wb.sum(x[k], k), name="total")
    sch = wb.Schedule(wb.program([x], [total, wb.compute((50,), lambda i: x[i] + 1, name="Y")]))
    sch.cache_read("total", 0, "shared")
    return sch


def badly_bound():
    sch = wb.Schedule(workloads.add(64, 64))
    sch.bind("j", "blockIdx.x")
    sch.bind("i", "threadIdx.x")
    return sch


def fetched_by_one_thread():
    sch = wb.Schedule(workloads.matmul(32, 32, 48))
    sch.bind("i", "blockIdx.x")
    sch.bind("j", "threadIdx.x")
    sch.compute_at(sch.cache_read("C", 0, "shared"), sch.split("k", [None, 16])[0])
    return sch


def bound_before_its_epilogue():
    sch = wb.Schedule(workloads.matmul(32, 32, 8, epilogue=workloads.relu))
    sch.bind(sch.get_loops("C")[0], "blockIdx.x")
    sch.bind(sch.get_loops("C")[1], "threadIdx.x")
    return sch


def running_sums(shape, axis):
    x = wb.placeholder(shape, name="X")
    return wb.program([x], [wb.cumsum(x, axis)])


STARTS = {
    "matmul with an epilogue": lambda: workloads.matmul(70, 130, 96, epilogue=workloads.relu),
    "split-K": lambda: wb.ops.matmul(16, 32, 4096),
    "float16 matmul": lambda: wb.ops.matmul(70, 72, 136, "float16"),
    "bfloat16 batch": lambda: wb.ops.batch_matmul(2, 33, 40, 64, "bfloat16"),
    "byte matmul": lambda: wb.ops.matmul(40, 48, 160, "uint8", weight_dtype="int8"),
    "convolution": lambda: wb.ops.conv2d(1, 9, 9, 16, 24),
    "float16 convolution": lambda: wb.ops.conv2d(1, 9, 9, 16, 24, dtype="float16"),
    "4-bit weights": lambda: quantised.matmul(3, 40, 96, word="uint32", inline=True),
    "grouped heads": workloads.grouped_heads,
    "transposed convolution": lambda: wb.ops.conv2d_transpose(1, 5, 4, 16, 16, dtype="float16"),
    "unequal phases": lambda: wb.ops.conv2d_transpose(1, 4, 3, 8, 8, kernel=(3, 2)),
    "depthwise": lambda: wb.ops.depthwise_conv2d(1, 9, 9, 8),
    "Winograd": lambda: wb.ops.conv2d_winograd(1, 10, 9, 16, 16),
    "depthwise Winograd in bytes": lambda: wb.ops.conv2d_winograd(
        1, 7, 9, 4, 4, tile=2, groups=4, layout="NCHW", dtype="int8"
    ),
    "fused Winograd": lambda: wb.ops.conv2d_winograd(1, 10, 9, 20, 24, tile=2, constant_weights=True),
    "spatial pack": lambda: wb.ops.conv2d_spatial_pack(1, 7, 7, 16, 16),
    "softmax": lambda: wb.ops.softmax(5, 1000),
    "attention scores": lambda: matmul_then_softmax(40, 64, 16),
    "attention scores with a long K": lambda: matmul_then_softmax(40, 64, 300),
    "attention": lambda: wb.ops.attention(1, 2, 40, 16, causal=True),
    "float16 attention": lambda: wb.ops.attention(1, 1, 70, 24, causal=True, dtype="float16"),
    "decoding": lambda: wb.ops.attention(1, 2, 1, 16, key_length=300),
    "attention that is half online": half_online,
    "one long sum": lambda: summed((1, 300_001), 1),
    "column sums": lambda: summed((300, 70), 0),
    "short sums": lambda: summed((300, 3), 1),
    "transposition": transposition,
    "cumulative sums of rows": lambda: running_sums((2, 600), 1),
    "cumulative sums of columns": lambda: running_sums((300, 3), 0),
    "plain loops": lambda: updated_matvec,
    "wavefront": lambda: sweep,
    "a scaled product": lambda: polybench("gemm", 20),
    "sums before their overwrite": lambda: polybench("trmm", 17),
    "a pivot": lambda: polybench("floyd-warshall", 40),
    "a triangular product": lambda: polybench("symm", 40),
    "a user's cache": with_caches,
    "a stranded cache": with_a_stranded_cache,
    "badly bound": badly_bound,
    "fetched by one thread": fetched_by_one_thread,
    "bound before its epilogue": bound_before_its_epilogue,
}
# Only offered at a size that is too large to interpret. Its steps are those that "attention" runs.
TOO_LARGE_TO_RUN = {"much padded attention": lambda: wb.ops.attention(1, 4096, 9, 64)}


@cache
def by_the_rules(name, arch):
    """Takes the first proposal that holds, again and again. Gives the schedule and the rules that made it."""
    start, context, used = (STARTS | TOO_LARGE_TO_RUN)[name](), Context(wb.Target("cuda", arch=arch)), set()
    sch = start if isinstance(start, wb.Schedule) else wb.Schedule(start)

    def next_step():
        for rule in HEURISTICS:
            for proposal in rule(sch.program, context):
                after = taken(sch, proposal)
                if after and new_build_error(sch.program, after.program, context) is None:
                    used.add(rule)
                    return after
        return None

    while after := next_step():
        sch = after
    return sch, used


@each_arch
@pytest.mark.parametrize("name", STARTS)
def test_the_kernels_of_the_heuristic_rules(name, arch):
    assert_right_as_ptx(by_the_rules(name, arch)[0], f"cuda -arch={arch}")


def test_those_kernels_come_from_every_rule():
    used = Counter(rule for name in STARTS | TOO_LARGE_TO_RUN for rule in by_the_rules(name, "sm_80")[1])
    assert [rule.__name__ for rule in HEURISTICS if not used[rule]] == []


FOR_METASCHEDULE = {
    "tiling and inlining": lambda: workloads.matmul(epilogue=workloads.relu),
    "tensor cores": lambda: wb.ops.matmul(32, 48, 64, "float16"),
    "cross-thread reduction": workloads.softmax,
    "binding": lambda: workloads.add(33, 70),
    "Winograd NHWC": lambda: workloads.winograd("nhwc", raw=True),
    "Winograd NCHW": lambda: workloads.winograd("nchw"),
}


@each_arch
@pytest.mark.parametrize("name", FOR_METASCHEDULE)
def test_a_candidate_of_each_sketch_of_the_metaschedule_rules(name, arch):
    target = wb.Target("cuda", arch=arch)
    sketches = wb.design_space(FOR_METASCHEDULE[name](), target)
    assert sketches
    for sketch in sketches:
        assert_right_as_ptx(*wb.rules.candidates(sketch, target, seed=ARCHS.index(arch)), target)


@each_arch
@pytest.mark.parametrize("number", range(24))
def test_random_schedules(number, arch, cases):
    """`python -m support.fuzz 0 5000 --ptx` runs many more."""
    seed, target = 2000 + 24 * ARCHS.index(arch) + number, f"cuda -arch={arch}"
    generator = random_loops if seed % 4 == 3 else random_program
    kernel, _, _ = run_case(cases.one(seed), target, generator, ptx=True)
    assert kernel.module.launches  # and its results were NumPy's
