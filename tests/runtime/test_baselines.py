"""A vendor's time is offered only for a program that its library really computes."""

import numpy as np
import pytest

import workbench as wb
from workbench.runtime import worker
from workbench.runtime.executors import device_lock
from workbench.runtime.vendor import baselines
from workbench.runtime.vendor.baselines import NoBaselineError, Rival, find_rival, vendor_time
from workbench.runtime.vendor.operators import (
    Attention,
    Convolution,
    Matmul,
    Softmax,
    guesses,
    precision_of,
    uses_tf32,
    why_unmatched,
)
from workbench.targets.devices import installed_gpu


def test_numpy_is_the_baseline_of_a_cpu_matmul():
    pytest.importorskip("threadpoolctl")
    baseline = vendor_time(wb.ops.batch_matmul(2, 32, 48, 16), "cpu")
    assert baseline.name == "NumPy"
    assert baseline.median_us > 0


def test_a_program_with_a_matmuls_shapes_but_other_values_has_none():
    a, b, k = wb.placeholder((8, 8), name="A"), wb.placeholder((8, 8), name="B"), wb.reduce_axis(8)
    program = wb.program([a, b], [wb.compute((8, 8), lambda i, j: wb.sum(a[i, k] * b[j, k], k))])
    assert guesses(program) == [Matmul()]
    assert vendor_time(program, "cpu") is None


def test_softmax_is_recognised_but_has_no_cpu_baseline():
    assert guesses(wb.ops.softmax(4, 9)) == [Softmax()]
    assert guesses(wb.ops.attention(1, 4, 9, 8, True, key_heads=2)) == [Attention(False), Attention(True)]
    assert guesses(wb.ops.attention(1, 4, 9, 8, bias=True)) == []
    assert vendor_time(wb.ops.softmax(4, 9), "cpu") is None


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize(
    ("stride", "dilation", "padding"), [((1, 1), (1, 1), (1, 1, 1, 1)), ((2, 1), (1, 2), (1, 0, 1, 3))]
)
def test_a_convolutions_parameters_are_read_back(layout, stride, dilation, padding):
    program = wb.ops.conv2d(2, 12, 10, 5, 7, stride=stride, dilation=dilation, padding=padding, layout=layout)
    assert guesses(program) == [Convolution(layout == "NHWC", stride, dilation, padding)]


def test_winograd_is_recognised_as_the_convolution_that_it_computes():
    program = wb.ops.conv2d_winograd(1, 9, 11, 4, 6, padding=(2, 0, 1, 1))
    assert guesses(program) == [Convolution(True, (1, 1), (1, 1), (2, 0, 1, 1))]


def summed_in_halves():
    a, b = wb.placeholder((8, 8), "float16", name="A"), wb.placeholder((8, 8), "float16", name="B")
    k = wb.reduce_axis(8)
    return wb.program([a, b], [wb.compute((8, 8), lambda i, j: wb.sum(a[i, k] * b[k, j], k))])


@pytest.mark.parametrize(
    ("program", "reason"),
    [
        (wb.ops.matmul(8, 8, 8, "float16"), None),
        (wb.ops.matmul(8, 8, 8, "bfloat16", "bfloat16"), None),
        (summed_in_halves(), None),
        (wb.ops.conv2d(1, 8, 8, 4, 4, dtype="float16", out_dtype="float16"), None),
        (wb.ops.conv2d(1, 8, 8, 4, 4, dtype="float16"), "reads float16, sums in float32 and returns float32"),
        (wb.ops.matmul(8, 8, 8, "int32"), "reads int32"),
        (wb.ops.matmul(8, 8, 8, "float32", weight_dtype="float16"), "reads float32 and float16"),
        (wb.ops.matmul(8, 8, 8, "float32", "float16"), "returns float16"),
    ],
)
def test_a_library_is_compared_only_at_the_programs_own_precision(program, reason):
    why = why_unmatched(guesses(program)[0], precision_of(program), on_gpu=True)
    assert why is None if reason is None else reason in why
    assert vendor_time(program, "cpu") is None


@pytest.mark.parametrize(("intrinsic", "tf32"), [("None", False), ("mma_tf32x3", False), ("mma_tf32", True)])
def test_the_library_may_use_tf32_only_where_we_do(intrinsic, tf32):
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    sch.annotate("C", "tensor_cores", intrinsic)
    assert uses_tf32(wb.autoschedule(sch, "cuda -arch=sm_80").program) is tf32


def failing(_):
    raise RuntimeError("addmm_cuda is not implemented")


def test_a_library_that_fails_gives_no_ratio_and_spoils_no_kernel(monkeypatch):
    program = wb.ops.matmul(8, 8, 8)
    rival = find_rival(program, "cpu")
    with pytest.raises(NoBaselineError, match="the library failed: TypeError"):
        baselines._guarded(len, 3)
    monkeypatch.setattr(baselines, "in_worker", lambda job, *arguments, time_limit: job(*arguments))
    monkeypatch.setattr(baselines, "_time_on_cpu", failing)

    with pytest.raises(NoBaselineError, match="addmm_cuda"):
        rival.time()
    assert vendor_time(program, "cpu") is None and wb.build(program, "cpu").check().ok


def test_the_library_waits_for_the_device():
    rival, waits = find_rival(wb.ops.matmul(8, 8, 8), "cpu"), iter([False, False, True])
    token = worker.abandoned.set(lambda: next(waits))
    try:
        with device_lock(rival.target, shared=True), pytest.raises(worker.AbandonedError):
            rival.time()
    finally:
        worker.abandoned.reset(token)


@pytest.fixture
def pytorch():
    pytest.importorskip("torch")
    from workbench.runtime.vendor import pytorch

    return pytorch


@pytest.mark.parametrize(
    "program",
    [
        wb.ops.matmul(5, 6, 7),
        wb.ops.batch_matmul(3, 5, 6, 7, "float64"),
        wb.ops.matmul(5, 6, 7, "float16", "float16"),
        wb.ops.softmax(4, 9),
        wb.ops.conv2d(2, 12, 10, 5, 7, stride=(2, 1), dilation=(1, 2), padding=(1, 0, 1, 3)),
        wb.ops.conv2d(2, 6, 7, 5, 3, kernel=(3, 2), padding=(2, 0, 1, 1), layout="NCHW"),
    ],
)
def test_each_call_of_pytorch_computes_the_program_in_its_type(pytorch, program):
    """On its CPU, which takes the same calls."""
    arrays = baselines._inputs(program)
    calls = pytorch.calls(guesses(program)[0], precision_of(program), arrays, "cpu")

    assert calls
    for call in calls:
        assert str(call.function().dtype) == f"torch.{program.outputs[0].dtype}"
        np.testing.assert_allclose(call.values(), wb.evaluate(program, *arrays), atol=2e-3)


def test_pytorch_is_set_to_our_precision(pytorch):
    backends = pytorch.torch.backends

    def settings(program, tf32=False):
        (call,) = pytorch.calls(Matmul(), precision_of(program, tf32), baselines._inputs(program), "meta")
        matmul = backends.cuda.matmul
        assert matmul.allow_tf32 is backends.cudnn.allow_tf32 is tf32
        return str(call.function().dtype), matmul.allow_fp16_reduced_precision_reduction, matmul.allow_fp16_accumulation

    assert settings(wb.ops.matmul(8, 8, 8), tf32=True) == ("torch.float32", False, False)
    assert settings(summed_in_halves()) == ("torch.float16", True, True)
    assert settings(wb.ops.matmul(8, 8, 8, "float16")) == ("torch.float32", False, False)


@pytest.mark.parametrize("faster", ["NCHW", "NHWC"])
def test_a_convolution_is_timed_in_both_layouts_and_the_faster_counts(pytorch, monkeypatch, faster):
    def median_us(function):
        data, weight = function.args[:2]
        assert data.is_contiguous() == weight.is_contiguous()
        return 1.0 if data.is_contiguous() == (faster == "NCHW") else 3.0

    on_cpu = pytorch.calls
    monkeypatch.setattr(pytorch, "calls", lambda *arguments: on_cpu(*arguments, "cpu"))
    monkeypatch.setattr(pytorch, "median_us", median_us)
    program = wb.ops.conv2d(2, 8, 8, 4, 4, dtype="float16", out_dtype="float16")
    rival = Rival(program, wb.Target("cuda"), guesses(program)[0], precision_of(program))

    assert baselines._time_on_gpu(rival) == baselines.Baseline("cuDNN", 1.0, faster)


@pytest.mark.skipif(installed_gpu() is None, reason="needs a CUDA GPU")
def test_cublas_and_cudnn_agree_with_our_programs():
    pytest.importorskip("torch")
    assert vendor_time(wb.ops.matmul(256, 128, 64), "cuda").name == "cuBLAS"
    assert vendor_time(wb.ops.conv2d(1, 14, 14, 8, 8, padding=(1, 0, 2, 1)), "cuda").name == "cuDNN"
    assert vendor_time(wb.ops.matmul(256, 128, 64, "float16"), "cuda").name == "cuBLAS"
    assert vendor_time(wb.ops.matmul(256, 128, 64), "cuda", tf32=True).name == "cuBLAS"
    assert vendor_time(wb.ops.matmul(256, 128, 64, "int32"), "cuda") is None
