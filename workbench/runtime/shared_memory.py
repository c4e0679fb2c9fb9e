"""Arrays that the caller and the worker both map: one after another, each on its own pages, in a file with no name."""

from __future__ import annotations

import ctypes
import mmap
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from ctypes import c_int, c_int64, c_size_t, c_void_p

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Array
from workbench.runtime.memory import at_end, page_bytes, pages_between_guards, protect
from workbench.toolchain.host import libc

_MAP_FIXED = 0x10  # on Linux and macOS; Python does not name it
_MMAP = ctypes.CFUNCTYPE(c_void_p, c_void_p, c_size_t, c_int, c_int, c_int, c_int64, use_errno=True)
_ZEROS = 2**20  # bytes written at a time


@contextmanager
def shared_file(arrays: Sequence[Array]) -> Iterator[int]:
    """The descriptor of a file with room for `arrays`. Its memory lasts until the last mapping of it goes."""
    size = sum(map(page_bytes, arrays))
    descriptor = None
    with suppress(AttributeError, OSError):
        descriptor = os.memfd_create("workbench-arrays")
    with tempfile.TemporaryFile() if descriptor is None else os.fdopen(descriptor, "r+b") as file:
        if descriptor is None:  # a full disk is then an error now, and not a fatal signal at some later store
            for _ in range(0, size, _ZEROS):
                file.write(bytes(_ZEROS))
        file.truncate(size)
        yield file.fileno()


def shared_arrays(descriptor: int, arrays: Sequence[Array], end_alignment: int) -> list[Values]:
    """The caller's views of the file's arrays."""
    views = []
    offset = 0
    for array in arrays:
        region = mmap.mmap(-1, page_bytes(array), flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        pages = np.frombuffer(region, np.uint8)
        _map_over(pages, descriptor, offset)
        views.append(at_end(pages, array, end_alignment))
        offset += pages.size
    return views


def guarded_shared_arrays(descriptor: int, arrays: Sequence[Array], end_alignment: int, poison: int) -> list[Values]:
    """The worker's views, each between guards. Inputs are read-only, and the others are filled with `poison`."""
    views = []
    offset = 0
    for array in arrays:
        pages = pages_between_guards(array)
        _map_over(pages, descriptor, offset)
        if array.role == "input":
            protect(pages, mmap.PROT_READ)
        else:
            pages.fill(poison)
        views.append(at_end(pages, array, end_alignment))
        offset += pages.size
    return views


def _map_over(pages: Values, descriptor: int, offset: int) -> None:
    """Put a part of the file in place of `pages`. Python's own mapping of a file would keep a descriptor open."""
    call = _MMAP(("mmap", libc()))
    address = pages.ctypes.data
    protection = mmap.PROT_READ | mmap.PROT_WRITE
    if call(address, pages.size, protection, mmap.MAP_SHARED | _MAP_FIXED, descriptor, offset) != address:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
