import numpy as np
import pytest

import workbench as wb
from support.checks import assert_keeps_meaning
from support.workloads import CPU, GPU, add, calls, matmul, names, nest, norm, relu, row_sum, softmax, winograd
from workbench import rules

# Each workload, and its number of sketches on a GPU and on a CPU.
WORKLOADS = {
    "matmul": (matmul, 1, 3),
    "long matmul": (lambda: matmul(4, 8, 384), 1, 5),
    "matmul and relu": (lambda: matmul(48, 64, 32, epilogue=relu), 1, 3),
    "batch matmul": (lambda: wb.ops.batch_matmul(4, 32, 24, 40), 1, 3),
    "conv2d": (lambda: wb.ops.conv2d(1, 14, 14, 8, 16), 1, 3),
    "strided conv2d": (lambda: wb.ops.conv2d(1, 16, 16, 6, 16, stride=2, layout="NCHW"), 1, 3),
    "depthwise": (lambda: wb.ops.depthwise_conv2d(1, 16, 16, 32), 1, 3),
    "softmax": (softmax, 4, 9),
    "row sum": (row_sum, 2, 3),
    "norm": (norm, 2, 3),
    "prime add": (lambda: add(7, 1009), 1, 1),
    "winograd nhwc": (lambda: winograd("nhwc"), 1, 3),
    "winograd nchw": (lambda: winograd("nchw", level=2), 1, 3),
    "raw winograd nhwc": (lambda: winograd("nhwc", raw=True, level=2), 2, 9),
    "raw winograd nchw": (lambda: winograd("nchw", raw=True), 2, 9),
}


@pytest.mark.parametrize("target", [GPU, CPU])
@pytest.mark.parametrize("name", WORKLOADS)
def test_a_candidate_from_the_default_space_builds_and_is_right(name, target):
    make, on_gpu, on_cpu = WORKLOADS[name]
    sketches = wb.design_space(make(), target)
    assert len(sketches) == (on_gpu if target == GPU else on_cpu)
    (sch,) = rules.candidates(sketches, target, seed=len(name))
    assert wb.build(sch, target).check().ok


@pytest.mark.parametrize("target", ["cuda -arch=sm_90", "rocm", "vulkan", "metal", "opencl", "hexagon", "c"])
def test_every_kind_has_candidates_that_keep_the_meaning(target):
    (sch,) = rules.candidates(wb.design_space(matmul(8, 8, 6, epilogue=relu), target), target)
    assert "C_update" in names(sch)
    assert_keeps_meaning(sch)


def test_a_reduction_before_a_tiled_matmul_stays_out_of_its_fetch():
    x, w = wb.placeholder((8, 16), "float32", name="X"), wb.placeholder((8,), "float32", name="W")
    k = wb.reduce_axis(16, name="k")
    sums = wb.compute((8,), lambda i: wb.sum(x[i, k], axis=k), name="S")
    product = wb.compute((8, 8), lambda i, j: wb.sum(sums[i] * x[j, k] * w[j], axis=k), name="C")
    sketches = wb.design_space(wb.program([x, w], [product]), GPU)
    assert [len(sch.program.body) for sch in sketches] == [2, 2]
    assert all(wb.build(rules.candidates(sch, GPU)[0], GPU).check().ok for sch in sketches)


def test_the_seed_fixes_the_candidates_and_unused_draws_are_dropped():
    sketch = wb.Schedule(add(64, 64))
    sketch.sample_categorical([1, 2, 3])
    sketch.split("i", sketch.sample_perfect_tile("i", 3))

    def traces(seed):
        return [sch.trace.as_python() for sch in rules.candidates(sketch, "c", 4, seed=seed)]

    assert traces(1) == traces(1) != traces(2)
    assert "sample_categorical" not in traces(1)[0]
    (again,) = rules.candidates(rules.candidates(sketch, "c"), "c")
    assert len(calls(again, "enter_postproc")) == 1


def test_a_function_can_refuse_candidates():
    sketch = wb.Schedule(add(16, 4))
    sketch.split("i", sketch.sample_perfect_tile("i", 2))
    found = rules.candidates(sketch, CPU, 3, postprocessors=[lambda sch: nest(sch, "C")[0][0] == 4])
    assert [nest(sch, "C")[1][0] for sch in found] == [4, 4, 4]
    with pytest.raises(wb.ScheduleError, match="200 draws in a row"):
        rules.candidates(sketch, CPU, postprocessors=[lambda sch: False])


def fetching(lanes, tags=("threadIdx.x",), dtype="float32"):
    sch = wb.Schedule(matmul(4, 8, 6, dtype=dtype))
    outer = sch.add_unit_loop("i")
    sch.bind(outer, "blockIdx.x")
    for loop, tag in zip("ij", tags, strict=False):
        sch.bind(loop, tag)
    fetch = sch.cache_read("C", 1, "shared")
    sch.compute_at(fetch, outer)
    sch.fuse(*sch.get_loops(fetch)[1:])
    sch.annotate(fetch, "meta_schedule.cooperative_fetch", lanes)
    return nest(rules.postprocess(sch, GPU, [rules.RewriteCooperativeFetch()]), fetch)[1:]


def test_a_fetch_is_distributed_in_vectors_that_divide_it():
    assert fetching(4) == [(3, "serial"), (4, "threadIdx.x"), (4, "vectorized")]
    assert fetching(5) == fetching(4, dtype="float64") == [(12, "serial"), (4, "threadIdx.x")]
    assert fetching(1, tags=("threadIdx.x", "threadIdx.y")) == [(2, "serial"), (8, "threadIdx.y"), (4, "threadIdx.x")]


def test_an_elementwise_nest_is_fused_whole_and_a_reduction_is_unrolled_and_gets_an_init():
    whole = rules.postprocess(wb.design_space(add(7, 1009), CPU)[0], CPU)
    assert (nest(whole, "C"), whole.program.annotations) == ([(111, "parallel"), (64, "vectorized")], {})

    sch = wb.Schedule(matmul(128, 32, 8))
    sch.reorder("k", "j")
    for key, value in {"parallel": 64, "vectorize": 64, "unroll_explicit": 16}.items():
        sch.annotate("root", f"meta_schedule.{key}", value)
    finished = rules.postprocess(sch, CPU)
    assert nest(finished, "C_update") == [(128, "parallel"), (8, "serial"), (32, "vectorized")]
    assert nest(finished, "C_init") == [(128, "parallel"), (32, "vectorized")]
    assert finished.program.body[0].annotations == {"pragma_auto_unroll_max_step": 16, "pragma_unroll_explicit": 1}


def test_constant_weights_are_packed_in_the_order_of_their_readers_loops():
    sch = wb.Schedule(matmul(4, 32, 6, constant=True))
    j0, j1 = sch.split("j", [None, 8])
    sch.reorder(j0, "k", j1)
    finished = rules.postprocess(sch, CPU)
    layout = finished.program.sites[0].block.buffer.layout
    point = dict(zip(layout.axes, (5, 19), strict=True))
    assert [index.evaluate(point) for index in layout.position] == [2, 5, 3]
    a, b = np.ones((4, 6), "float32"), np.arange(192, dtype="float32").reshape(6, 32)
    np.testing.assert_array_equal(wb.build(finished, CPU)(a, b), a @ b)


def bound(kind, extent):
    sch = wb.Schedule(add(4, 512))
    sch.bind("i", "blockIdx.x")
    threads, inner = sch.split("j", [None, extent])
    sch.bind(threads, "threadIdx.x")
    if kind == "vectorized":
        sch.vectorize(inner)
    else:
        sch.bind(inner, kind)
    return sch


def cached_in_shared():
    sch = bound("vectorized", 4)
    sch.compute_at(sch.cache_read("C", 0, "shared"), "i")
    return sch


def two_thread_counts():
    sch = cached_in_shared()
    sch.bind(sch.get_loops("A_shared")[-1], "threadIdx.x")
    return sch


@pytest.mark.parametrize(
    ("make", "target", "message"),
    [
        (lambda: bound("vthread.x", 16), GPU, "16 virtual threads"),
        (lambda: bound("vectorized", 8), GPU, "32 bytes in a vector"),
        (lambda: bound("threadIdx.y", 2), "opencl", "512 threads in a block, and the limit is 256"),
        (cached_in_shared, f"{GPU} -max_shared_memory_per_block=1024", "2,048 shared bytes"),
        (two_thread_counts, GPU, "binds threadIdx.x to"),
        (lambda: wb.Schedule(add(4, 4)), GPU, "not on the GPU yet"),
    ],
)
def test_the_gpu_verifier_names_the_limit(make, target, message):
    with pytest.raises(wb.ScheduleError, match=f"VerifyGPUCode refuses.*{message}"):
        rules.postprocess(make(), target, [rules.VerifyGPUCode()])


def test_on_chip_buffers_must_fit_the_vtcm():
    sch = wb.Schedule(add(4, 512))
    sch.compute_at(sch.cache_read("C", 0, "shared"), "i")
    assert names(rules.postprocess(sch, "hexagon -vtcm-capacity=2048")) == ["A_shared", "C"]
    with pytest.raises(wb.ScheduleError, match="2,048 bytes in VTCM"):
        rules.postprocess(sch, "hexagon -vtcm-capacity=2047")


def test_winograd_transforms_respect_a_low_thread_limit():
    target = f"{GPU} -max_threads_per_block=64"
    (sch,) = wb.design_space(winograd("nchw"), target)
    assert calls(sch, "sample_categorical")[0].arguments[0] == [32, 64]
    assert names(sch)[:3] == ["input_tile", "data_pack", "data_pack_local"]
    assert [kind for _, kind in nest(sch, "inverse")[-4:]] == ["unrolled"] * 4
