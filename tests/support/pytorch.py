"""Comparing an imported program with the PyTorch model that it came from."""

import numpy as np
import pytest

import workbench as wb
from workbench.ir.dtypes import numpy_dtype

torch = pytest.importorskip("torch")

TOLERANCES = {torch.float64: 1e-11, torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


def as_array(tensor):
    tensor = tensor.detach().contiguous()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(numpy_dtype("bfloat16"))
    return (tensor.to(torch.uint8) if tensor.dtype == torch.bool else tensor).numpy()


def tensors_in(value):
    return [leaf for leaf in torch.utils._pytree.tree_leaves(value) if torch.is_tensor(leaf)]


def assert_matches(run, model, *examples):
    """`run` takes and gives arrays. Errors are measured against the largest finite magnitude."""
    with torch.no_grad():
        expected = tensors_in(model(*examples))
    got = run(*map(as_array, tensors_in(examples)))
    for ours, theirs in zip(got if isinstance(got, tuple) else [got], expected, strict=True):
        wanted = as_array(theirs)
        assert (ours.shape, ours.dtype) == (wanted.shape, wanted.dtype)
        wanted = wanted.astype("float64")
        largest = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(
            ours.astype("float64"), wanted, rtol=0, atol=TOLERANCES.get(theirs.dtype, 0) * largest
        )


def assert_imports(model, *examples, target="cpu", **options):
    """Imports, schedules, builds and runs it. Returns the kernel."""
    kernel = wb.build(wb.autoschedule(wb.from_torch(model, *examples, **options), target), target)
    assert_matches(kernel, model, *examples)
    return kernel


def randomized(module):
    """In eval mode, with no weight left at the 0 or 1 that would hide its absence."""
    with torch.no_grad():
        for name, tensor in module.state_dict().items():
            if tensor.is_floating_point() and tensor.ndim <= 1:
                tensor.uniform_(0.5, 1.5) if "var" in name or "weight" in name else tensor.normal_(0, 0.3)
    return module.eval()
