"""PyTorch's tensors in plain calls."""

import numpy as np
import pytest

import workbench as wb

torch = pytest.importorskip("torch")


def doubling(dtype="float32"):
    a = wb.placeholder((4,), dtype, name="A")
    return wb.program([a], [wb.compute((4,), lambda i: a[i] + a[i], name="B")])


@pytest.fixture(scope="module")
def kernel():
    return wb.build(doubling(), "cpu")


def negated():
    return torch.complex(torch.zeros(4), torch.arange(4.0)).conj().imag


@pytest.mark.parametrize(
    "make", [negated, lambda: torch._efficientzerotensor(4), lambda: torch.nn.Parameter(torch.arange(4.0))]
)
def test_a_tensor_is_read_as_pytorch_reads_it(kernel, make):
    expected = [2 * value for value in make().clone().tolist()]

    assert kernel(make()).tolist() == expected
    assert kernel.bind(A=make())().tolist() == expected
    assert np.asarray(wb.evaluate(kernel.reference, make())).tolist() == expected


def test_bfloat16_goes_in_and_out():
    pytest.importorskip("ml_dtypes")
    a, out = torch.arange(4.0).bfloat16(), torch.zeros(4, dtype=torch.bfloat16)

    assert wb.build(doubling("bfloat16"), "cpu")(a, out=out) is out and torch.equal(out, 2 * a)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: torch.ones(4).to_sparse(), "dense"),
        (lambda: torch.ones(4, device="meta"), "not on 'meta'"),
        (lambda: torch._subclasses.FakeTensorMode().from_tensor(torch.ones(4)), "FakeTensor that stands for"),
        (lambda: torch.ones(4, dtype=torch.complex64).conj(), r"complex64. Convert it with .to\(torch.float32\)"),
    ],
)
def test_a_tensor_without_plain_values_is_refused(kernel, make, message):
    with pytest.raises(wb.WorkbenchError, match=message):
        kernel(make())


def test_autograd_learns_that_out_has_changed(kernel):
    out, weight = torch.zeros(8)[::2], torch.ones(4, requires_grad=True)
    loss = (out * weight).sum()

    assert kernel(torch.ones(4), out=out).tolist() == [2] * 4
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda a: negated(), "lazily negated"),
        (lambda a: torch.ones(4, requires_grad=True), "requires a gradient"),
        (lambda a: torch.inference_mode()(torch.ones)(4), "read-only"),
        (lambda a: torch.ones(1).expand(4), "share memory"),
        (lambda a: torch.ones(4).double(), "must have dtype float32"),
        (lambda a: a, "overlaps the input A"),
        (lambda a: a.numpy(), "overlaps the input A"),
    ],
)
def test_a_tensor_that_cannot_be_written_is_refused(kernel, make, message):
    a = torch.ones(4)

    with pytest.raises(wb.WorkbenchError, match=message):
        kernel(a, out=make(a))


def test_an_input_that_is_read_through_a_copy_is_not_overwritten_either(kernel):
    z, swapped = torch.randn(4, dtype=torch.complex64), np.ones(4, ">f4")

    for given, out in ((z.conj().imag, z.imag), (swapped, swapped)):
        with pytest.raises(wb.WorkbenchError, match="overlaps the input A"):
            kernel(given, out=out)
    assert kernel(z.conj().imag, out=z.real).tolist() == (-2 * z.imag).tolist()
