"""`kernel.as_torch()` on CUDA tensors: first its own logic, against a stand-in for CuPy, and then on a real GPU."""

import sys
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from runtime.fake_cupy import FakeGpu
from runtime.handmade import needs_gpu
from support.ptx import require_nvrtc
from workbench.targets import devices

torch = pytest.importorskip("torch")
require_nvrtc()
assert_close = torch.testing.assert_close


def weighted(target="cuda", in_constant_memory=False):
    """`Y = X * (W + 1)`, of which `W + 1` is a setup launch."""
    x, w = wb.placeholder((8,), name="X"), wb.placeholder((8,), name="W", constant=True)
    shifted = wb.compute((8,), lambda i: w[i] + 1, name="P")
    sch = wb.Schedule(wb.program([x, w], [wb.compute((8,), lambda j: x[j] * shifted[j], name="Y")]))
    sch.bind("i", "threadIdx.x")
    sch.bind("j", "threadIdx.x")
    if in_constant_memory:
        sch.set_scope("P", 0, "constant")
    return wb.build(sch, target)


@pytest.fixture
def gpu(monkeypatch):
    """Host tensors pass for those of a GPU. `streams` has the stream of each launch."""
    from workbench.interop.operator import calls, family

    def shift(W, P):
        fake.streams.append(fake.cupy.cuda.get_current_stream().ptr)
        P[:8] = W[:8] + 1
        return 1

    def scale(X, *rest):
        fake.streams.append(fake.cupy.cuda.get_current_stream().ptr)
        first, second = rest if len(rest) == 2 else (*rest, *fake.constants.values())
        first[:8] = X[:8] * second[:8]
        return 1

    fake = FakeGpu({"P": shift, "Y": scale})
    fake.streams, fake.current = [], SimpleNamespace(cuda_stream=0)
    monkeypatch.setitem(sys.modules, "cupy", fake.cupy)
    monkeypatch.setattr(devices, "installed_gpu", lambda: devices.InstalledGpu("Fake H100", 90))
    monkeypatch.setattr("workbench.runtime.kernel.in_worker", lambda job, *arguments, time_limit: job(*arguments))
    monkeypatch.setattr(torch.cuda, "device", nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: fake.current)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: fake.captured is not None)
    monkeypatch.setattr(family, "calls_for", lambda kernel, device: calls.DirectCalls(calls.Gpu(kernel, device)))
    return fake


@contextmanager
def captured(gpu, monkeypatch):
    """Gives a list that ends up holding the graph. As PyTorch's pool would, it keeps what was allocated meanwhile."""
    kept, empty = [], torch.empty
    with monkeypatch.context() as patch:
        patch.setattr(torch, "empty", lambda *shape, **options: kept.append(empty(*shape, **options)) or kept[-1])
        for name in ("empty", "asarray"):
            patch.delattr(gpu.cupy, name)
        gpu.begin()
        try:
            yield kept
        finally:
            kept.append(gpu.end())


def test_launches_go_to_the_current_stream_and_nothing_waits(gpu):
    op, x, w = weighted("cuda -arch=sm_90").as_torch(), torch.randn(9)[1:], torch.randn(16)[::2]

    for stream in (0, 77):
        gpu.current.cuda_stream = stream
        assert_close(op(x, w), x * (w + 1))
    assert list(zip(gpu.launched, gpu.streams, strict=True)) == [(name, stream) for stream in (0, 77) for name in "PY"]
    assert gpu.finished == 0 and gpu.cupy.cuda.get_current_stream().ptr == 0


def test_a_changed_weight_is_set_up_again(gpu):
    op, x, w = weighted("cuda -arch=sm_90").as_torch(), torch.randn(8), torch.randn(8)
    op(x, w)

    assert_close(op(x, w.add_(1)), x * (w + 1))
    w.data[3] += 1  # which PyTorch does not count
    assert_close(op(x, w), x * (w + 1))
    assert gpu.launched == list("PYPYPY")


def test_a_capture_allocates_only_through_pytorch_and_a_replay_sees_new_weights(gpu, monkeypatch):
    op, x, w = weighted("cuda -arch=sm_90").as_torch(), torch.randn(8), torch.randn(8)
    op(x, w)

    with captured(gpu, monkeypatch) as graph:
        y = op(x, w)
    x.add_(1), w.add_(1)
    graph[-1].launch(None)

    assert_close(y, x * (w + 1))


def test_a_capture_of_bound_weights_has_no_setup(gpu, monkeypatch):
    x, w = torch.randn(8), torch.randn(8)
    op = weighted("cuda -arch=sm_90", in_constant_memory=True).bind(W=w).as_torch()
    op(x)

    with captured(gpu, monkeypatch) as graph:
        y = op(x)
    graph[-1].launch(None)

    assert_close(y, x * (w + 1))
    assert gpu.graph_sizes == [1]


def test_what_cannot_be_captured_says_what_to_do(gpu, monkeypatch):
    op, x, w = weighted("cuda -arch=sm_90", in_constant_memory=True).as_torch(), torch.randn(8), torch.randn(8)

    with pytest.raises(wb.WorkbenchError, match="once before the capture"), captured(gpu, monkeypatch):
        op(x, w)
    assert_close(op(x, w), x * (w + 1))
    with pytest.raises(wb.WorkbenchError, match=r"kernel.bind"), captured(gpu, monkeypatch):
        op(x, w)


def on_gpu(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda").to(dtype)


def matmul(dtype="float32"):
    return wb.build(wb.autoschedule(wb.ops.matmul(64, 32, 48, dtype), "cuda"), "cuda")


def product(a, b):
    """In float64, since PyTorch may use TF32."""
    return (a.double() @ b.double()).float()


@needs_gpu
@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_it_passes_opcheck_and_takes_a_new_batch_on_a_gpu(dtype):
    op, b = matmul(dtype).as_torch(), on_gpu(32, 48, dtype=getattr(torch, dtype)).T

    torch.library.opcheck(op, (on_gpu(64, 48, dtype=b.dtype), b))
    for rows in (64, 128):
        a = on_gpu(rows, 48, dtype=b.dtype)
        assert_close(op(a, b), product(a, b), atol=1e-4, rtol=1e-4)


@needs_gpu
def test_it_follows_the_work_on_a_side_stream():
    op, x, w = weighted().as_torch(), on_gpu(8), on_gpu(8)
    op(x, w)
    torch.cuda.synchronize()

    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        y = op(x + 1, w) * 2
    torch.cuda.synchronize()

    assert_close(y, (x + 1) * (w + 1) * 2)


@needs_gpu
def test_a_cuda_graph_replays_on_new_values():
    op, x, w, graph = weighted().as_torch(), on_gpu(8), on_gpu(8), torch.cuda.CUDAGraph()
    op(x, w)

    with torch.cuda.graph(graph):
        y = op(x, w)
    x.add_(1), w.add_(1)
    graph.replay()

    assert_close(y, x * (w + 1))


@needs_gpu
@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_it_compiles_on_a_gpu(mode):
    op, w = weighted().as_torch(), torch.nn.Parameter(on_gpu(8))
    call = torch.compile(lambda x: op(op(x, w), w * 2) + 1, fullgraph=True, mode=mode)

    with torch.no_grad():
        for _ in range(4):
            x = on_gpu(8)
            assert_close(call(x), x * (w + 1) * (w * 2 + 1) + 1)
            w.add_(1)


@needs_gpu
def test_a_bad_index_raises_on_a_gpu():
    table, ids = wb.placeholder((8,), name="T"), wb.placeholder((2,), "int32", name="I")
    program = wb.program([table, ids], [wb.compute((2,), lambda i: table[ids[i]], name="R")])
    op = wb.build(wb.autoschedule(program, "cuda"), "cuda").as_torch()

    with pytest.raises(wb.WorkbenchError, match="9"):
        op(on_gpu(8), torch.tensor([1, 9], dtype=torch.int32, device="cuda"))


@needs_gpu
def test_a_plain_call_reads_a_negated_tensor_and_fills_a_strided_one():
    a, b = torch.complex(on_gpu(64, 48), on_gpu(64, 48)).conj().imag, on_gpu(48, 32)

    for out in (on_gpu(64, 32), on_gpu(32, 64).T):
        assert matmul()(a, b, out=out) is out
        np.testing.assert_allclose(out.cpu(), product(a, b).cpu(), atol=1e-4)
