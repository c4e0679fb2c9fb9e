"""The arrays that a caller passes for a program's inputs: whether they fit it, and fit in memory."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import numpy_dtype

Values = NDArray[Any]


def check_count(inputs: Sequence[Buffer], arguments: Sequence[object]) -> None:
    """Refuse a call that has not one argument for each input."""
    if len(arguments) == len(inputs):
        return
    expected = "1 input array" if len(inputs) == 1 else f"{len(inputs)} input arrays"
    if inputs:
        names = ", ".join(buffer.name for buffer in inputs)
        expected += f" ({names})"
    hint = " Outputs are returned, or passed to a kernel as out=." if len(arguments) > len(inputs) else ""
    raise WorkbenchError(f"Expected {expected}, but got {len(arguments)}.{hint}")


def check_argument(buffer: Buffer, shape: tuple[int, ...], dtype: str, role: str = "input") -> None:
    """Refuse an array whose shape or dtype is not exactly the buffer's."""
    if shape != buffer.shape:
        raise WorkbenchError(f"The {role} {buffer.name} must have shape {buffer.shape}, but has shape {shape}.")
    if dtype != buffer.dtype:
        hint = f" Convert it with .astype({buffer.dtype!r})." if role == "input" else ""
        raise WorkbenchError(f"The {role} {buffer.name} must have dtype {buffer.dtype}, but has dtype {dtype}.{hint}")


def is_tensor(argument: object) -> bool:
    """Whether it is PyTorch's. That is never imported here: whoever has a tensor has done so."""
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(argument, torch.Tensor)


def tensor_dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def require_dense(tensor: Any, subject: str) -> None:
    """Refuse a tensor whose elements do not lie in memory of its own, where its strides say."""
    torch = sys.modules["torch"]
    if tensor.layout != torch.strided or tensor.is_nested:
        raise WorkbenchError(f"{subject} must be a dense tensor, not a sparse or a nested one.")
    if not (tensor.is_cpu or tensor.is_cuda):
        raise WorkbenchError(f"{subject} must be on the CPU or a CUDA GPU, not on '{tensor.device}'.")
    is_wrapper = type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__
    if is_wrapper or not torch._C._has_storage(tensor):
        raise WorkbenchError(
            f"{subject} is a {type(tensor).__name__} that stands for other tensors, and has no values of its own. "
            "Under torch.compile and torch.vmap, use kernel.as_torch()."
        )


def plain_tensor(buffer: Buffer, tensor: Any) -> Any:
    """A tensor for `buffer` whose memory holds its values.

    DLPack and the CUDA array interface pass on only the memory, and none of the marks by which PyTorch notes that a
    view is negated, conjugated or all zeros.
    """
    require_dense(tensor, f"The input {buffer.name}")
    dtype = tensor_dtype_name(tensor)
    if dtype != buffer.dtype:
        raise WorkbenchError(
            f"The input {buffer.name} must have dtype {buffer.dtype}, but has dtype {dtype}. "
            f"Convert it with .to(torch.{buffer.dtype})."
        )
    tensor = tensor.detach()
    return tensor.clone() if tensor.is_neg() or tensor.is_conj() or tensor._is_zerotensor() else tensor


def tensor_values(tensor: Any) -> Values:
    """A NumPy view of a plain tensor on the host."""
    if tensor_dtype_name(tensor) == "bfloat16":  # which NumPy's DLPack lacks
        return np.from_dlpack(tensor.view(sys.modules["torch"].int16)).view(numpy_dtype("bfloat16"))
    return np.from_dlpack(tensor)


def host_argument(buffer: Buffer, argument: Any) -> Values:
    """`argument` as a NumPy array in native byte order, once it is known to fit `buffer`."""
    if type(argument) is np.ndarray and argument.shape == buffer.shape and argument.dtype == numpy_dtype(buffer.dtype):
        return argument  # the usual case, and a dtype's name is slow to get
    if isinstance(argument, np.ndarray) and np.any(getattr(argument, "mask", False)):
        raise WorkbenchError(f"The input {buffer.name} has masked elements. Give them a value with .filled(...).")
    try:
        if is_tensor(argument):
            array = tensor_values(plain_tensor(buffer, argument))
        elif hasattr(argument, "__dlpack__") and not isinstance(argument, np.ndarray):
            array = np.from_dlpack(argument)
        elif hasattr(argument, "__array__"):
            array = np.asarray(argument)
        else:
            raise WorkbenchError(
                f"The input {buffer.name} must be a {buffer.dtype} array of shape {buffer.shape}, "
                f"not a {type(argument).__name__}."
            )
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise WorkbenchError(f"The input {buffer.name} cannot be read as a NumPy array: {error}") from None
    check_argument(buffer, array.shape, array.dtype.name)
    return array.astype(numpy_dtype(buffer.dtype), copy=False)


def installed_memory() -> int:
    """This machine's memory, in bytes."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")


def require_memory(nbytes: int, task: str) -> None:
    """Refuse at once what would otherwise end with the operating system killing a process."""
    if not hasattr(os, "sysconf"):
        return
    installed = installed_memory()
    if nbytes > installed:
        raise WorkbenchError(
            f"{task} needs {nbytes / 2**30:,.1f} GiB of memory, and this machine has {installed / 2**30:,.1f} GiB. "
            "Try smaller tensors."
        )
