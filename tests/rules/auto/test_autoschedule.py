"""autoschedule gives right values on every kind of program, and the kernel structures that are known to be fast."""

import re
from math import prod

import numpy as np
import pytest

import workbench as wb
from support.ptx import require_nvrtc
from support.random_programs import random_program
from workbench.runtime import compile_cuda, disassemble

H100 = wb.Target("cuda", arch="sm_90")
each_target = pytest.mark.parametrize("target", ["cuda", "cpu"])


def whole_numbers(program):
    rng = np.random.default_rng(0)
    return [rng.integers(-3, 4, buffer.shape).astype(buffer.dtype) for buffer in program.inputs]


def run(program, target):
    arrays = whole_numbers(program)
    kernel = wb.build(wb.autoschedule(program, target), target)
    return kernel, arrays, kernel(*arrays)


def matmul(m, n, k, transpose_a=False, transpose_b=False, epilogue=False):
    a = wb.placeholder((k, m) if transpose_a else (m, k), name="A")
    b = wb.placeholder((n, k) if transpose_b else (k, n), name="B")
    r = wb.reduce_axis(k)
    c = wb.compute(
        (m, n), lambda i, j: wb.sum(a[(r, i) if transpose_a else (i, r)] * b[(j, r) if transpose_b else (r, j)], r), "C"
    )
    if not epilogue:
        return wb.program([a, b], [c])
    bias = wb.placeholder((n,), name="bias")
    biased = wb.compute((m, n), lambda i, j: c[i, j] + bias[j], "biased")
    return wb.program([a, b, bias], [wb.compute((m, n), lambda i, j: wb.maximum(biased[i, j], 0), "relu")])


@each_target
@pytest.mark.parametrize("shape", [(64, 64, 64), (130, 67, 45), (3, 200, 9), (200, 5, 70), (1, 300, 300), (90, 1, 200)])
def test_matmul_of_any_shape(shape, target):
    _, (a, b), got = run(wb.ops.matmul(*shape), target)
    np.testing.assert_array_equal(got, a @ b)


@each_target
@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_matmul_of_other_types(dtype, target):
    _, (a, b), got = run(wb.ops.matmul(40, 72, 48, dtype), target)
    np.testing.assert_array_equal(got, a.astype("float64") @ b)


@each_target
@pytest.mark.parametrize(("transpose_a", "transpose_b"), [(True, False), (False, True), (True, True)])
def test_transposed_operands(transpose_a, transpose_b, target):
    _, (a, b), got = run(matmul(72, 40, 52, transpose_a, transpose_b), target)
    np.testing.assert_array_equal(got, (a.T if transpose_a else a) @ (b.T if transpose_b else b))


@each_target
def test_a_matrix_times_its_own_transpose(target):
    x, k = wb.placeholder((40, 24), name="X"), wb.reduce_axis(24)
    gram = wb.compute((40, 40), lambda i, j: wb.sum(x[i, k] * x[j, k], k), "gram")
    _, (values,), got = run(wb.program([x], [gram]), target)
    np.testing.assert_array_equal(got, values @ values.T)


@each_target
def test_bias_and_relu_are_fused_into_the_matmul(target):
    kernel, (a, b, bias), got = run(matmul(70, 96, 40, epilogue=True), target)
    np.testing.assert_array_equal(got, np.maximum(a @ b + bias, 0))
    assert [launch.name for launch in kernel.module.launches] == ["C"]


@each_target
@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(("channels", "options"), [(8, {}), (3, {"stride": 2, "padding": (2, 0, 1, 1), "dilation": 2})])
def test_convolution_is_one_launch_that_stores_no_matrix(layout, channels, options, target):
    program = wb.ops.conv2d(2, 11, 9, channels, 20, layout=layout, **options)
    kernel, arrays, got = run(program, target)
    np.testing.assert_array_equal(got, wb.evaluate(program, *arrays))
    assert [launch.name for launch in kernel.module.launches] == ["conv2d"]
    assert all(array.role != "temporary" for array in kernel.module.arrays)


@each_target
@pytest.mark.parametrize("shape", [(5, 4096), (70, 33), (9, 1000), (2, 40_000), (300, 4)])
def test_softmax(shape, target):
    kernel, (x,), got = run(wb.ops.softmax(*shape), target)
    exps = np.exp(x.astype("float64") - x.max(axis=1, keepdims=True))
    np.testing.assert_allclose(got, exps / exps.sum(axis=1, keepdims=True), rtol=1e-4)
    assert len(kernel.module.launches) == 1 or shape[1] < 16


@each_target
def test_layer_norm_is_one_launch(target):
    x, gain, k = wb.placeholder((3, 5, 256), name="X"), wb.placeholder((256,), name="gain"), wb.reduce_axis(256)
    total = wb.compute((3, 5), lambda b, i: wb.sum(x[b, i, k], k), "total")
    centred = wb.compute(x.shape, lambda b, i, j: x[b, i, j] - total[b, i] / 256, "centred")
    squares = wb.compute((3, 5), lambda b, i: wb.sum(centred[b, i, k] * centred[b, i, k], k), "squares")
    out = wb.compute(x.shape, lambda b, i, j: centred[b, i, j] / wb.sqrt(squares[b, i] / 256) * gain[j], "out")
    kernel, (values, gains), got = run(wb.program([x, gain], [out]), target)
    want = (values - values.mean(-1, keepdims=True)) / values.std(-1, keepdims=True) * gains
    np.testing.assert_allclose(got, want, atol=1e-5)
    assert len(kernel.module.launches) == 1


def test_one_long_sum_is_spread_over_thread_blocks():
    x, k = wb.placeholder((300_001,), name="X"), wb.reduce_axis(300_001)
    kernel, (values,), got = run(wb.program([x], [wb.compute((), lambda: wb.sum(x[k], k), "total")]), "cuda")
    assert got == values.sum()
    assert kernel.module.launches[0].grid[0] > 8


@each_target
@pytest.mark.parametrize("seed", range(20))
def test_random_programs(seed, target, cases):
    program, arrays, expected = random_program(cases.one(f"auto {seed}"))
    outputs = wb.build(wb.autoschedule(program, target), target)(*arrays)
    for got, want in zip(outputs if isinstance(outputs, tuple) else [outputs], expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("shape", [(1024, 1024, 1024), (4096, 4096, 4096), (1000, 999, 777)])
def test_large_matmuls_have_the_marks_of_a_fast_kernel(shape):
    require_nvrtc()
    kernel = wb.build(wb.autoschedule(wb.ops.matmul(*shape), H100), H100)
    (launch,) = kernel.report().launches
    assert all(a.bank_ways == 1 for a in launch.accesses if a.scope == "shared")
    cubin = compile_cuda(kernel.module)
    assert cubin.resources["C"].stack_bytes == 0
    sass = disassemble(cubin)["C"]
    assert "LDGSTS" in sass
    # An LDS under @!PT is never executed.
    assert len(re.findall(r"FFMA", sass)) >= 10 * len(re.findall(r"(?<!@!PT )LDS", sass)) > 0
    assert kernel.source.count("__syncthreads") == 1


def test_softmax_reads_and_writes_each_element_once_by_whole_vectors():
    (launch,) = wb.build(wb.autoschedule(wb.ops.softmax(8192, 4096), H100), H100).report().launches
    traffic = [
        (a.buffer, a.count, a.bytes, a.sectors == a.ideal_sectors) for a in launch.accesses if a.scope == "global"
    ]
    assert traffic == [("X", 8192 * 4096, 16, True), ("softmax", 8192 * 4096, 16, True)]


def test_the_tile_follows_the_shape_and_the_device():
    def blocks(m, n, arch):
        target = wb.Target("cuda", arch=arch)
        return wb.build(wb.autoschedule(wb.ops.matmul(m, n, 512), target), target).module.launches[0].grid[0]

    assert H100.gpu.sms <= blocks(2048, 2048, "sm_90") <= 2048 * 2048 // 64**2  # all are busy, with tiles that reuse
    assert blocks(512, 512, "sm_90") > blocks(512, 512, "sm_75") >= wb.Target("cuda", arch="sm_75").gpu.sms


def test_a_device_without_asynchronous_copies_gets_no_pipeline():
    assert "pipeline" not in wb.autoschedule(wb.ops.matmul(256, 256, 256), "cuda -arch=sm_75").trace.as_python()


def test_a_step_that_would_pass_a_limit_is_left_out():
    target = wb.Target("cuda", arch="sm_90", max_shared_memory_per_block=2048)
    assert wb.build(wb.autoschedule(wb.ops.matmul(128, 128, 128), target), target).check().ok


@pytest.mark.parametrize("kind", ["opencl", "rocm", "hexagon", "c"])
def test_every_kind_of_target_gets_a_right_schedule(kind):
    program = wb.ops.matmul(48, 40, 32)
    sch = wb.autoschedule(program, kind)
    a, b = whole_numbers(program)
    np.testing.assert_array_equal(wb.build(sch, "cuda" if wb.Target(kind).is_gpu else "cpu")(a, b), a @ b)


def test_its_trace_rebuilds_it():
    sch = wb.autoschedule(wb.ops.conv2d(1, 12, 12, 8, 16), "cpu")
    again = wb.Schedule(sch.original)
    exec(sch.trace.as_python(), {"sch": again})
    assert str(again) == str(sch)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_a_transpose_reads_and_writes_whole_rows(dtype):
    x = wb.placeholder((96, 3, 64), dtype, name="X")
    kernel, (a,), got = run(wb.program([x], [wb.compute((64, 3, 96), lambda i, b, j: x[j, b, i] * 2, "Y")]), H100)
    np.testing.assert_array_equal(got, 2 * a.T)
    (launch,) = kernel.report().launches
    assert all(access.sectors == access.ideal_sectors for access in launch.accesses if access.scope == "global")
    assert {access.bank_ways for access in launch.accesses if access.scope == "shared"} == {1}


def test_split_k_fills_the_device_when_outputs_are_few():
    kernel, (a, b), got = run(wb.ops.matmul(10, 20, 4096), H100)
    np.testing.assert_array_equal(got, a @ b)
    assert kernel.module.launches[0].grid[0] >= 32


def test_a_matmul_with_four_rows_has_no_idle_threads():
    sch = wb.autoschedule(wb.ops.batch_matmul(36, 4, 512, 512), H100)
    kernel = wb.build(sch, H100)
    (launch,) = kernel.module.launches
    assert prod(loop.extent for loop in sch.get_loops("C")) == 36 * 4 * 512 * 512
    assert prod(launch.grid) >= H100.gpu.sms and prod(launch.block) % 32 == 0
    assert "A_shared" in kernel.source and "B_shared" in kernel.source


def test_a_small_window_needs_no_barrier():
    assert "__syncthreads" not in wb.build(wb.autoschedule(wb.ops.depthwise_conv2d(2, 11, 9, 8), H100), H100).source


@each_target
@pytest.mark.parametrize(
    ("reduce", "term"),
    [("sum", lambda a, b: 0.5 * a * b), ("sum", lambda a, b: (a - b) * (a - b) + 1), ("min", lambda a, b: a + b + 9)],
)
def test_any_function_of_two_operands_is_tiled(reduce, term, target):
    x, y, k = wb.placeholder((37, 45), name="A"), wb.placeholder((45, 70), name="B"), wb.reduce_axis(45)
    result = wb.compute((37, 70), lambda i, j: getattr(wb, reduce)(term(x[i, k], y[k, j]), k), "C")
    kernel, (a, b), got = run(wb.program([x, y], [result]), target)
    np.testing.assert_array_equal(got, getattr(np, reduce)(term(a[:, :, None], b), axis=1))
    assert ("B_shared" if target == "cuda" else "B_global") in kernel.source


def test_a_contraction_of_three_operands_is_not_taken_for_a_row_reduction():
    a, b, s = (wb.placeholder(shape, name=name) for name, shape in {"A": (256, 64), "B": (64, 64), "S": (64,)}.items())
    k = wb.reduce_axis(64)
    program = wb.program([a, b, s], [wb.compute((256, 64), lambda i, j: wb.sum(a[i, k] * s[k] * b[k, j], k), "C")])
    (launch,) = wb.build(wb.autoschedule(program, H100), H100).report().launches
    assert all(x.sectors <= 1.5 * x.ideal_sectors for x in launch.accesses if x.scope == "global")


def test_a_softmax_of_short_rows_is_one_launch():
    kernel, (x,), got = run(wb.ops.softmax(300, 3), H100)
    np.testing.assert_allclose(got, np.exp(x) / np.exp(x).sum(1, keepdims=True), rtol=1e-5)
    assert len(kernel.module.launches) == 1


def test_a_few_very_long_rows_are_spread_over_the_device():
    kernel = wb.build(wb.autoschedule(wb.ops.softmax(2, 2**22), H100), H100)
    assert kernel.module.launches[-1].grid[0] >= H100.gpu.sms


def scores(heads, rows, columns, depth, transpose_b):
    """The softmax of each row of a scaled matmul."""
    a = wb.placeholder((heads, rows, depth), name="A")
    b = wb.placeholder((heads, columns, depth) if transpose_b else (heads, depth, columns), name="B")
    d, k, shape = wb.reduce_axis(depth), wb.reduce_axis(columns), (heads, rows, columns)
    dot = wb.compute(shape, lambda h, i, j: wb.sum(a[h, i, d] * b[(h, j, d) if transpose_b else (h, d, j)], d), "dot")
    top = wb.compute(shape[:2], lambda h, i: wb.max(dot[h, i, k], k), "top")
    e = wb.compute(shape, lambda h, i, j: wb.exp((dot[h, i, j] - top[h, i]) / 8), "e")
    total = wb.compute(shape[:2], lambda h, i: wb.sum(e[h, i, k], k), "total")
    return wb.program([a, b], [wb.compute(shape, lambda h, i, j: e[h, i, j] / total[h, i], "P")])


def assert_scores_in_one_launch(sch, transpose_b):
    kernel, (a, b) = wb.build(sch, H100), whole_numbers(sch.original)
    weights = np.exp(a.astype(float) @ (b.transpose(0, 2, 1) if transpose_b else b) / 8)
    np.testing.assert_allclose(kernel(a, b), weights / weights.sum(-1, keepdims=True), rtol=1e-4)
    (launch,) = kernel.report().launches
    assert {access.buffer for access in launch.accesses if access.scope == "global"} == {"A", "B", "P"}


@pytest.mark.parametrize(("shape", "transpose_b"), [((3, 709, 45, 10), True), ((2, 9, 128, 40), False)])
def test_a_matmul_with_a_short_k_joins_the_softmax_of_its_short_rows(shape, transpose_b):
    assert_scores_in_one_launch(wb.autoschedule(scores(*shape, transpose_b), H100), transpose_b)


def test_with_long_rows_that_is_only_offered():
    sch = wb.Schedule(scores(1, 8, 600, 16, True))
    assert len(wb.build(wb.autoschedule(sch, H100), H100).module.launches) == 2
    (offer,) = (each for each in wb.suggest(sch, H100) if each.title == "Compute dot in the launch of P")
    offer.apply(sch)
    assert_scores_in_one_launch(wb.autoschedule(sch, H100), True)


@pytest.mark.parametrize("shape", [(1, 64, 20_000), (200, 1, 1024), (256, 3, 512), (2, 2560, 2048)])
def test_skinny_matmuls_read_whole_sectors(shape):
    kernel, (a, b), got = run(wb.ops.matmul(*shape), H100)
    np.testing.assert_array_equal(got, a @ b)
    launch = kernel.report().launches[0]
    assert launch.grid[0] >= 8
    assert all(x.sectors <= 1.5 * x.ideal_sectors for x in launch.accesses if x.scope == "global" and not x.writes)


def test_a_processor_transposes_in_tiles():
    x = wb.placeholder((101, 3, 70), name="X")
    program = wb.program([x], [wb.compute((70, 3, 101), lambda i, b, j: x[j, b, i], "Y")])
    _, (a,), got = run(program, "cpu")
    np.testing.assert_array_equal(got, a.T)
    along_input, along_output = (loop.extent for loop in wb.autoschedule(program, "cpu").get_loops("Y")[-2:])
    assert 16 <= along_input < 70 and 4 <= along_output <= 32  # whole cache lines are read, and few at a time


def test_one_long_sum_uses_every_core_and_vectors_even_of_short_rows():
    x, i, j = wb.placeholder((6000, 50), name="X"), wb.reduce_axis(6000), wb.reduce_axis(50)
    kernel, (a,), got = run(wb.program([x], [wb.compute((), lambda: wb.sum(x[i, j], [i, j]), "S")]), "cpu -cores=4")
    first = kernel.report().launches[0]
    assert got == a.sum() and first.threads == 4 and first.vector_bytes


def test_a_few_long_columns_are_summed_in_two_passes():
    x, k = wb.placeholder((9001, 33), name="X"), wb.reduce_axis(9001)
    kernel, (a,), got = run(wb.program([x], [wb.compute((33,), lambda j: wb.sum(x[k, j], k), "S")]), H100)
    np.testing.assert_array_equal(got, a.sum(0))
    first, _ = kernel.report().launches
    assert first.grid[0] > 8


def test_a_matrix_times_a_vector_is_read_by_vectors():
    x, v, k = wb.placeholder((130, 1024), name="X"), wb.placeholder((1024,), name="V"), wb.reduce_axis(1024)
    kernel, (a, b), got = run(wb.program([x, v], [wb.compute((130,), lambda i: wb.sum(x[i, k] * v[k], k), "S")]), H100)
    np.testing.assert_array_equal(got, a @ b)
    assert re.search(r"float4.*&X\[", kernel.source) and re.search(r"float4.*&V\[", kernel.source)
