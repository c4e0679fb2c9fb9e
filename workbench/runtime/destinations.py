"""The arrays that a caller passes as `out`. All is checked here before anything is written."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from workbench.arrays import Values, check_argument, host_argument, is_tensor, require_dense, tensor_dtype_name
from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import numpy_dtype

_MOST_OVERLAP_WORK = 10**6  # candidates for a common element; deciding that is NP-complete


def destinations(outputs: Sequence[Buffer], out: object) -> dict[Buffer, Any]:
    """The array in `out` for each output."""
    arrays = out if isinstance(out, tuple | list) else (out,)
    if len(arrays) != len(outputs):
        names = ", ".join(buffer.name for buffer in outputs)
        wanted = "one array" if len(outputs) == 1 else f"a tuple of {len(outputs)} arrays"
        raise WorkbenchError(f"out must be {wanted} ({names}), but has {len(arrays)}.")
    return dict(zip(outputs, arrays, strict=True))


def as_stored(argument: Any) -> Any:
    """An input over its own memory, which no output may share. A lazily negated tensor is read through a copy."""
    return sys.modules["torch"]._neg_view(argument) if is_tensor(argument) and argument.is_neg() else argument


def host_views(out: Mapping[Buffer, Any], inputs: Iterable[tuple[Buffer, Any, Values]]) -> list[Values]:
    """A NumPy view through which each of `out` can be written. An input comes as given, and as it is read."""
    views = list(map(_host_view, out, out.values()))
    read = [(buffer, _host_memory(buffer, argument, values)) for buffer, argument, values in inputs]
    require_apart(list(zip(out, views, strict=True)), read)
    return views


def writable_tensor(buffer: Buffer, tensor: Any) -> Any:
    """`tensor`, once it is known that PyTorch will see what is written to its memory, and may let it change."""
    torch = sys.modules["torch"]
    subject = f"The output {buffer.name}"
    require_dense(tensor, subject)
    check_argument(buffer, tuple(tensor.shape), tensor_dtype_name(tensor), "output")
    if tensor.is_neg() or tensor._is_zerotensor():
        raise WorkbenchError(f"{subject} is lazily negated or zero, so its memory does not hold its values.")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise WorkbenchError(f"{subject} requires a gradient, and a kernel has none. Call it under torch.no_grad().")
    if tensor.is_inference() and not torch.is_inference_mode_enabled():
        raise WorkbenchError(f"{subject} was made in torch.inference_mode(), and is read-only outside it.")
    return tensor.detach()


def note_written(arrays: Iterable[Any]) -> None:
    """Tell PyTorch which of its tensors have changed, as autograd must know if it has saved one."""
    for array in arrays:
        if is_tensor(array):
            sys.modules["torch"].autograd.graph.increment_version(array)


def footprint(array: Any) -> Values:
    """A NumPy array at the addresses of a CuPy one. It is for `require_apart`, and must never be read."""
    interface = {
        "version": 3,
        "data": (array.data.ptr, True),
        "typestr": f"|V{array.dtype.itemsize}",
        "shape": array.shape,
        "strides": array.strides,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def require_apart(outputs: Sequence[tuple[Buffer, Values]], inputs: Sequence[tuple[Buffer, Values]]) -> None:
    """Refuse an output that shares memory with an input, with another output or with itself."""
    for position, (buffer, array) in enumerate(outputs):
        if not array.flags.c_contiguous and _overlaps_itself(array):
            raise WorkbenchError(f"The output {buffer.name} has elements that share memory, as a broadcast array does.")
        for role, others in (("input", inputs), ("output", outputs[:position])):
            for other, values in others:
                if _overlap(array, values):
                    raise WorkbenchError(
                        f"The output {buffer.name} overlaps the {role} {other.name}. Give it memory of its own."
                    )


def _host_memory(buffer: Buffer, argument: Any, values: Values) -> Values:
    if isinstance(argument, np.ndarray):  # `values` is a copy if its bytes are swapped
        return argument
    stored = as_stored(argument)
    return values if stored is argument else host_argument(buffer, stored)


def _host_view(buffer: Buffer, array: Any) -> Values:
    if type(array) is np.ndarray:
        view = array
    elif is_tensor(array):
        tensor = writable_tensor(buffer, array)
        bits = tensor.view(sys.modules["torch"].int16) if buffer.dtype == "bfloat16" else tensor
        view = bits.numpy().view(numpy_dtype(buffer.dtype))
    elif isinstance(array, np.ndarray):
        if np.any(getattr(array, "mask", False)):
            raise WorkbenchError(f"The output {buffer.name} has masked elements, which would hide results.")
        view = np.asarray(array)
    elif hasattr(array, "__dlpack__"):
        try:
            view = np.from_dlpack(array)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise WorkbenchError(f"The output {buffer.name} cannot be written as a NumPy array: {error}") from None
    else:  # `__array__` may give a copy, and the results would be lost with it
        raise WorkbenchError(
            f"The output {buffer.name} must be a {buffer.dtype} array of shape {buffer.shape}, "
            f"not a {type(array).__name__}."
        )
    if view.shape != buffer.shape or view.dtype != numpy_dtype(buffer.dtype):  # a dtype's name is slow to get
        check_argument(buffer, view.shape, view.dtype.name, "output")
    if not view.flags.writeable:
        raise WorkbenchError(f"The output {buffer.name} is read-only.")
    return view


def _overlap(first: Values, second: Values) -> bool:
    try:
        return np.shares_memory(first, second, _MOST_OVERLAP_WORK)  # type: ignore[arg-type, unused-ignore]
    except np.exceptions.TooHardError:
        return True


def _overlaps_itself(array: Values) -> bool:
    """Two elements that meet first differ along some axis, and still meet when both move back until one is at 0."""
    for _ in range(array.ndim):
        if _overlap(array[:1], array[1:]):
            return True
        array = array[0, ...]
    return False
