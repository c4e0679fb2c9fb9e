"""The NumPy arrays that a caller passes for a program's inputs: whether they fit it, and fit in memory."""

from __future__ import annotations

import os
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
    hint = " Outputs are returned, not passed in." if len(arguments) > len(inputs) else ""
    raise WorkbenchError(f"Expected {expected}, but got {len(arguments)}.{hint}")


def check_argument(buffer: Buffer, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """Refuse an array whose shape or dtype is not exactly the buffer's."""
    if shape != buffer.shape:
        raise WorkbenchError(f"The input {buffer.name} must have shape {buffer.shape}, but has shape {shape}.")
    if dtype.name != buffer.dtype:
        raise WorkbenchError(
            f"The input {buffer.name} must have dtype {buffer.dtype}, but has dtype {dtype.name}. "
            f"Convert it with .astype({buffer.dtype!r})."
        )


def host_argument(buffer: Buffer, argument: Any) -> Values:
    """`argument` as a NumPy array in native byte order, once it is known to fit `buffer`."""
    if type(argument) is np.ndarray and argument.shape == buffer.shape and argument.dtype == numpy_dtype(buffer.dtype):
        return argument  # the usual case, and a dtype's name is slow to get
    try:
        if hasattr(argument, "__dlpack__") and not isinstance(argument, np.ndarray):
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
    check_argument(buffer, array.shape, array.dtype)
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
