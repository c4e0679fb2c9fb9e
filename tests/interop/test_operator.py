"""`kernel.as_torch()` on the host. test_operator_on_gpu.py has the CUDA path."""

import os
import re
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from runtime.handmade import cpu_doubling, cpu_kernel, doubling
from workbench.runtime.backends.in_process import LocalSteps

torch = pytest.importorskip("torch")
assert_close = torch.testing.assert_close


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def built(program, target="cpu"):
    return wb.build(wb.autoschedule(program, target), target)


@cache
def matmul():
    return built(wb.ops.matmul(8, 16, 12)).as_torch()


def weighted(size=8):
    """`Y = X * (W + 1)`, of which `W + 1` is a setup launch."""
    x, w = wb.placeholder((size,), name="X"), wb.placeholder((size,), name="W", constant=True)
    shifted = wb.compute((size,), lambda i: w[i] + 1, name="P")
    return wb.program([x, w], [wb.compute((size,), lambda j: x[j] * shifted[j], name="Y")])


@cache
def in_parallel(width):
    """Two parallel loops with a temporary between them."""
    a = wb.placeholder((64, width), name="A")
    doubled = wb.compute(a.shape, lambda i, j: a[i, j] * 2, name="T")
    sch = wb.Schedule(wb.program([a], [wb.compute(a.shape, lambda y, x: doubled[63 - y, x] + 1, name="B")]))
    sch.parallel("i")
    sch.parallel("y")
    return wb.build(sch, wb.Target("cpu", cores=2)).as_torch()


@pytest.fixture
def runs(monkeypatch):
    """The addresses that each call into C was given."""
    seen, run = [], LocalSteps.run

    class Counted(LocalSteps):
        def run(self, addresses, threads):
            seen.append(list(addresses))
            run(self, addresses, threads)

    monkeypatch.setattr("workbench.interop.operator.devices.LocalSteps", Counted)
    return seen


def test_it_is_registered_and_passes_opcheck():
    op, a, b = matmul(), torch.randn(8, 12), torch.randn(12, 16)

    assert_close(getattr(torch.ops.workbench, op.name().partition("::")[2])(A=a, B=b), a @ b)
    assert set(torch.library.opcheck(op, (a, b)).values()) == {"SUCCESS"}


def test_it_works_on_the_tensors_own_memory(runs):
    kernel, a = cpu_doubling(), torch.arange(9.0)[1:]

    result = kernel.as_torch()(a)

    assert runs == [[a.data_ptr(), result.data_ptr()]] and torch.equal(result, 2 * a)
    assert kernel.as_torch() is kernel.as_torch()


@pytest.mark.parametrize(
    "make",
    [
        lambda: torch.randn(12, 8).T,
        lambda: torch.randn(1, 12).expand(8, 12),
        lambda: torch.randn(8, 12, dtype=torch.complex64).conj().imag,
        lambda: torch._neg_view(torch.randn(8, 12)),
        lambda: torch._efficientzerotensor(8, 12),
        lambda: torch.nn.Parameter(torch.randn(8, 12)),
    ],
)
def test_any_dense_tensor_is_read_as_pytorch_reads_it(make):
    a, b = make(), torch.randn(12, 16)

    assert_close(matmul()(a, b), a.clone() @ b)


def test_bfloat16_goes_in_and_out():
    pytest.importorskip("ml_dtypes")
    a, b = torch.randn(4, 8).bfloat16(), torch.randn(8, 4).bfloat16()

    assert_close(built(wb.ops.matmul(4, 4, 8, "bfloat16", "bfloat16")).as_torch()(a, b), a @ b)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(8, 12).double(), r"A must have dtype torch.float32, but has dtype torch.float64"),
        (lambda: torch.ones(8, 13), r"A must have shape \(8, 12\), but has shape \(8, 13\)"),
        (lambda: torch.ones(8), "Only the batch size may differ"),
        (lambda: torch.ones(0, 12), "cannot be built for a size of 0"),
        (lambda: torch.ones(8, 12, device="meta"), "both 'meta' and 'cpu'"),
        (lambda: torch.ones(8, 12).to_sparse(), "dense"),
    ],
)
def test_a_bad_tensor_is_refused(make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        matmul()(make(), torch.ones(12, 16))


@pytest.mark.parametrize("compiled", [False, True])
def test_only_asking_for_a_gradient_is_an_error(compiled):
    a, b = torch.randn(8, 12), torch.nn.Parameter(torch.randn(12, 16))
    op = matmul()
    call = torch.compile(lambda a: op(a, b), fullgraph=True, backend="aot_eager") if compiled else lambda a: op(a, b)

    result = call(a)

    assert_close(result, a @ b)
    with pytest.raises(wb.WorkbenchError, match=r"workbench::matmul_\w+ has no gradient"):
        result.sum().backward()


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_other_ways_to_differentiate_are_errors_too():
    a, b = torch.randn(8, 12), torch.randn(12, 16)

    with pytest.raises(wb.WorkbenchError, match="no gradient"):
        torch.func.jvp(lambda a: matmul()(a, b), (a,), (a,))
    with pytest.raises(wb.WorkbenchError, match="no gradient"):
        torch.func.grad(lambda a: matmul()(a, b).sum())(a)


def test_one_compiled_graph_serves_every_further_batch_size():
    op, b, graphs = matmul(), torch.randn(12, 16), []
    call = torch.compile(lambda a: op(a, b).flatten(), fullgraph=True, backend=lambda g, _: graphs.append(g) or g)

    for rows in (8, 3, 5):
        a = torch.randn(rows, 12)
        assert_close(call(a), (a @ b).flatten())
    assert len(graphs) == 2


def test_a_new_batch_size_replays_the_trace_once_and_keeps_what_is_bound(monkeypatch):
    sch, b, sources = wb.Schedule(wb.ops.matmul(k=4, n=8, m=4)), torch.randn(4, 8), []
    sch.unroll(sch.split("i", [2, 2])[1])
    op = wb.build(sch, "cpu").bind(B=b).as_torch()
    monkeypatch.setattr("workbench.interop.operator.batches.build", lambda s, t: sources.append(s) or wb.build(s, t))

    for rows in (7, 4, 7):
        a = torch.randn(rows, 4)
        assert_close(op(a), a @ b)
    (replayed,) = sources
    assert [loop.extent for loop in replayed.get_loops("C")] == [4, 2, 8, 4]


def test_a_program_whose_batch_cannot_be_told_says_so():
    with pytest.raises(wb.WorkbenchError, match=r"shape \(8,\).*straight from wb.ops or wb.from_torch"):
        wb.build(weighted(), "cpu").as_torch()(torch.ones(9), torch.ones(9))


def test_a_model_gives_its_own_results_at_any_batch_size():
    class Masked(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.conv = torch.nn.Conv2d(2, 3, 3)

        def forward(self, x):
            y = self.conv(x)
            return y.relu().flatten(0, 1), y > 0

    module, x = Masked().eval(), torch.randn(2, 2, 5, 5)
    op = built(wb.from_torch(module, x)).as_torch()
    compiled = torch.compile(lambda x: op(x), fullgraph=True, dynamic=True, backend="aot_eager")

    assert op.name().startswith("workbench::Masked_")
    assert_close(op(x.contiguous(memory_format=torch.channels_last)), module(x))
    for call, batch in ((op, 1), (compiled, 3)):
        x = torch.randn(batch, 2, 5, 5)
        assert_close(call(x), module(x))

    class Outer(torch.nn.Module):
        def forward(self, x):
            return op(x)

    assert_close(torch.export.export(Outer(), (x,)).module()(x), module(x))
    with pytest.raises(wb.WorkbenchError, match="once on such inputs before exporting"):
        torch.export.export(Outer(), (torch.randn(7, 2, 5, 5),))


def test_a_model_keeps_the_structure_of_its_arguments_and_results():
    def model(pair, scale):
        return {"sum": (pair[0] + pair[1]) * scale, "rest": (None, pair[0] - 1)}

    pair = torch.randn(4), torch.randn(4)
    call = built(wb.from_torch(model, pair, 2)).as_torch()

    for each in (call, torch.compile(call, fullgraph=True, backend="eager")):
        assert_close(each(pair, 2), model(pair, 2))
    assert_close(call.operator(*pair), (2 * (pair[0] + pair[1]), pair[0] - 1))


def test_a_constant_is_set_up_once_and_again_when_it_changes(runs):
    size = 4096
    op, x, w = wb.build(weighted(size), "cpu").as_torch(), torch.randn(size), torch.nn.Parameter(torch.randn(size))
    changes = [
        lambda: None,
        lambda: w[100].add_(1),
        lambda: w.data[101].add_(1),
        lambda: w.detach().numpy().put(-1, 5),
        lambda: setattr(w, "data", torch.randn(size)),
    ]

    with torch.no_grad():
        for change in changes:
            change()
            runs.clear()
            for _ in range(3):
                assert_close(op(x, w), x * (w + 1))
            assert len(runs) == 1 + 3


def test_a_change_to_an_inference_tensor_is_seen():
    op = wb.build(weighted(4096), "cpu").as_torch()
    with torch.inference_mode():
        x, w = torch.randn(4096), torch.randn(4096)
        for _ in range(2):
            assert_close(op(x, w), x * (w + 1))
            w[100] += 1


def test_an_update_in_place_is_returned_and_leaves_the_input_alone():
    def running_sum(A: wb.float32[8]):
        for i in range(1, 8):
            A[i] += A[i - 1]

    kernel, a = wb.build(wb.loops(running_sum), "cpu"), torch.arange(8.0)

    for op, arguments in ((kernel.as_torch(), [a]), (kernel.bind(A=a).as_torch(), [])):
        for _ in range(2):
            assert torch.equal(op(*arguments), torch.arange(8.0).cumsum(0))
    assert torch.equal(a, torch.arange(8.0))


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_bad_index_raises_and_the_next_call_works(target):
    table, ids = wb.placeholder((8,), name="T"), wb.placeholder((2,), "int32", name="I")
    op = built(wb.program([table, ids], [wb.compute((2,), lambda i: table[ids[i]], name="R")]), target).as_torch()

    with pytest.raises(wb.WorkbenchError, match="9"):
        op(torch.arange(8.0), torch.tensor([1, 9], dtype=torch.int32))
    assert op(torch.arange(8.0), torch.tensor([1, 5], dtype=torch.int32)).tolist() == [1, 5]


def test_a_cuda_kernel_takes_host_tensors_as_plain_calls_do():
    sch = wb.Schedule(weighted())
    sch.bind("i", "threadIdx.x")
    sch.bind("j", "threadIdx.x")
    op, x, w = wb.build(sch, "cuda").as_torch(), torch.randn(8), torch.randn(8)

    for _ in range(2):
        assert_close(op(x, w), x * (w + 1))
        w.add_(1)


def test_a_large_frame_fits_whatever_the_callers_stack():
    body = """
        volatile float S[1 << 20];
        for (int i = 0; i < 1 << 20; ++i) S[i] = 2;
        for (int i = 0; i < 8; ++i) B[i] = A[i] * S[i];"""
    op, a = cpu_kernel(doubling(8), body).as_torch(), torch.arange(8.0)
    usual = threading.stack_size(2**19)
    try:
        with ThreadPoolExecutor(1) as thread:
            assert torch.equal(thread.submit(op, a).result(), 2 * a)
    finally:
        threading.stack_size(usual)


def is_right(width, seed):
    op = in_parallel(width)
    a = torch.from_numpy(np.random.default_rng(seed).random((64, width), "float32"))
    return all(np.array_equal(op(a).numpy(), a.numpy()[::-1] * 2 + 1) for _ in range(10))


@pytest.fixture
def two_threads():
    usual = torch.get_num_threads()
    torch.set_num_threads(2)
    yield
    torch.set_num_threads(usual)


@pytest.mark.parametrize("width", [256, 8192], ids=["our pool", "PyTorch's threads"])
def test_threads_may_call_at_once(two_threads, width):
    in_parallel(width)
    with ThreadPoolExecutor(4) as threads:
        assert all(threads.map(is_right, [width] * 4, range(4)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_it_works_in_a_forked_child_and_in_the_childs_child(two_threads):
    def works(generations):
        if not (is_right(256, generations) and is_right(8192, generations)):
            return False
        if not generations:
            return True
        if child := os.fork():
            return os.waitpid(child, 0)[1] == 0
        status = 1
        try:
            signal.alarm(30)
            status = 0 if works(generations - 1) else 1
        finally:
            os._exit(status)

    assert works(2)


def test_the_manuals_example_runs():
    page = (Path(__file__).parents[2] / "docs/pytorch.md").read_text(encoding="utf-8")
    section = page.partition("## To PyTorch")[2]
    names = {}

    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)

    assert names["op"].namespace == "workbench"
