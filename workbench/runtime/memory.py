"""Host arrays between inaccessible pages, so that a stray access faults and spoils nothing."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from workbench.codegen.module import Array
from workbench.ir.dtypes import numpy_dtype
from workbench.reference.evaluate import Values
from workbench.runtime.steps import nbytes
from workbench.toolchain.host import libc

Arrays = Mapping[int, Values]  # by position in `Module.arrays`

POISON = 0xFF  # NaN in every float type
GUARD_BYTES = 64 * 2**20


def guarded(array: Array, values: Values | None, poison: int, end_alignment: int | None) -> Values:
    """Memory for `array`, holding `values` or else `poison` bytes.

    It starts right after a guard, or, given `end_alignment`, ends as near to one as that alignment allows.
    """
    size = nbytes(array)
    span = _round_up(size, mmap.PAGESIZE)
    region = mmap.mmap(-1, span + 2 * GUARD_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if size >= 2**22:  # as NumPy does, so that timings compare
        with suppress(AttributeError, OSError):
            region.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(region, np.uint8)
    _protect(whole[:GUARD_BYTES], 0)
    _protect(whole[GUARD_BYTES + span :], 0)
    pages = whole[GUARD_BYTES : GUARD_BYTES + span]
    start = span - _round_up(size, end_alignment) if end_alignment else 0
    memory = pages[start : start + size].view(numpy_dtype(array.dtype)).reshape(array.shape)
    if values is None:
        pages.fill(poison)
    else:
        memory[...] = values
    if array.role == "input":
        _protect(pages, mmap.PROT_READ)
    return memory


def pointers(arrays: Sequence[Values]) -> ctypes.Array[ctypes.c_void_p]:
    return (ctypes.c_void_p * len(arrays))(*(array.ctypes.data for array in arrays))


def element_name(name: str, shape: tuple[int, ...], position: int) -> str:
    return f"{name}[{', '.join(map(str, np.unravel_index(position, shape))) or '()'}]"


def _round_up(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def _protect(pages: Values, protection: int) -> None:
    if libc().mprotect(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size), protection):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
