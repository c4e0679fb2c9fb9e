"""Host arrays between inaccessible pages, so that a stray access faults and spoils nothing."""

from __future__ import annotations

import ctypes
import mmap
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Array
from workbench.integers import round_up
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.steps import nbytes
from workbench.toolchain.host import libc

Arrays = Mapping[int, Values]  # by position in `Module.arrays`

POISON = 0xFF  # NaN in every float type
GUARD_BYTES = 64 * 2**20
_HUGE_PAGES_FROM = 2**22  # bytes; as in NumPy, so that timings compare
_NO_ACCESS = 0


def guarded(array: Array, values: Values | None, poison: int, end_alignment: int | None) -> Values:
    """Memory for `array`, holding `values` or else `poison` bytes.

    It starts right after a guard, or, given `end_alignment`, ends as near to one as that alignment allows.
    """
    pages = pages_between_guards(array)
    memory = at_end(pages, array, end_alignment) if end_alignment else typed(pages[: nbytes(array)], array)
    if values is None:
        pages.fill(poison)
    else:
        memory[...] = values
    if array.role == "input":
        protect(pages, mmap.PROT_READ)
    return memory


def page_bytes(array: Array) -> int:
    return round_up(nbytes(array), mmap.PAGESIZE)


def pages_between_guards(array: Array) -> Values:
    """The bytes of as many pages as `array` needs."""
    span = page_bytes(array)
    region = mmap.mmap(-1, span + 2 * GUARD_BYTES, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
    if span >= _HUGE_PAGES_FROM:
        with suppress(AttributeError, OSError):
            region.madvise(mmap.MADV_HUGEPAGE)
    whole = np.frombuffer(region, np.uint8)
    protect(whole[:GUARD_BYTES], _NO_ACCESS)
    protect(whole[GUARD_BYTES + span :], _NO_ACCESS)
    return whole[GUARD_BYTES : GUARD_BYTES + span]


def at_end(pages: Values, array: Array, alignment: int) -> Values:
    """A view for `array` that ends as near to the end of `pages` as the alignment of its start allows."""
    size = nbytes(array)
    start = pages.size - round_up(size, alignment)
    return typed(pages[start : start + size], array)


def typed(raw: Values, array: Array) -> Values:
    """A view of the bytes `raw`, on the host or on a GPU, with the dtype and the shape of `array`."""
    return raw.view(numpy_dtype(array.dtype)).reshape(array.shape)


def as_bytes(values: Values) -> Values:
    """The bytes of `values`, flat and in row-major order. It is a view if they already lie so."""
    return np.ascontiguousarray(values).reshape(-1).view(np.uint8)


def as_bits(values: Values) -> Values:
    """A flat view of contiguous `values` as unsigned integers, among which a NaN compares like any other value."""
    return values.reshape(-1).view(f"u{values.itemsize}")


def pointers(arrays: Sequence[Values]) -> ctypes.Array[ctypes.c_void_p]:
    """The arrays' addresses, as a C array."""
    addresses = [array.ctypes.data for array in arrays]
    return (ctypes.c_void_p * len(arrays))(*addresses)


def element_name(name: str, shape: tuple[int, ...], position: int) -> str:
    """Such as `C[3, 4]`, for the element at a row-major `position`."""
    indices = ", ".join(str(index) for index in np.unravel_index(position, shape))
    return f"{name}[{indices or '()'}]"


def protect(pages: Values, protection: int) -> None:
    if libc().mprotect(ctypes.c_void_p(pages.ctypes.data), ctypes.c_size_t(pages.size), protection):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
