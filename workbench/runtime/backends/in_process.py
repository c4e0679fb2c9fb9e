"""Runs a C module in this process, on the caller's own memory. Nothing guards that, and no time limit applies."""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Sequence
from contextlib import ExitStack
from ctypes import c_size_t, c_void_p
from functools import cache
from pathlib import Path

from workbench.codegen.module import Module, launches_in
from workbench.errors import WorkbenchError
from workbench.runtime.backends.cpu import CpuLibrary, Plan, call_table
from workbench.runtime.steps import Steps
from workbench.runtime.worker import STACK_BYTES, is_forked
from workbench.toolchain.host import Compiler

_LONG_WORK = 2**18  # statements; some tens of microseconds
_SOURCES = ("backends/timer.c", "backends/threads.c", "emulator/fiber.h", "backends/in_process.c")


class LocalModule:
    """A module that is loaded here. Parallel loops share the OpenMP threads of the library at the path `neighbour`."""

    def __init__(self, module: Module, neighbour: str | None = None) -> None:
        compiled = CpuLibrary(module)
        self.module = module
        self.threads = compiled.threads
        self.support = _support(compiled.compiler, neighbour)
        self._loading = ExitStack()  # unloads the library when this is dropped
        self.library = self._loading.enter_context(compiled.loaded(self.support.parallel_for_here))


class LocalSteps:
    """Some steps of a loaded module. Any number of threads may run them at once, each on its own arrays."""

    def __init__(self, code: LocalModule, steps: Steps) -> None:
        self._code = code
        self._table = call_table(code.module, steps)
        launch = ctypes.cast(code.library.workbench_launch, c_void_p)
        self._plan = ctypes.byref(Plan(launch, None, self._table.ctypes.data, *self._table.shape))
        self._pack = struct.Struct(f"{len(code.module.arrays)}P").pack
        self._run = code.support.run_here
        self._is_long = any(launch.work >= _LONG_WORK for launch in launches_in(steps))

    def run(self, addresses: Sequence[int], most_threads: int) -> None:
        """`addresses` has one for each of the module's arrays."""
        threads = min(most_threads, self._code.threads)
        if not self._run(self._plan, self._pack(*addresses), threads, self._is_long):
            raise WorkbenchError("The operating system refused memory for the kernel's stack.")


@cache
def _support(compiler: Compiler, neighbour: str | None) -> ctypes.CDLL:
    """It stays loaded, since idle threads wait in its code."""
    source = "".join((Path(__file__).parents[1] / name).read_text() for name in _SOURCES)
    library = ctypes.CDLL(str(compiler.library(source, ["-std=gnu11", "-O2", "-pthread"], ["-pthread"])))
    library.set_up(c_size_t(STACK_BYTES), *_openmp(neighbour))
    return library


def _openmp(neighbour: str | None) -> tuple[object, object]:
    """A library's handle also finds the functions of those that it is linked to."""
    if neighbour is None or is_forked():
        return None, None
    library = ctypes.CDLL(neighbour)
    try:
        return library.GOMP_parallel, library.omp_get_thread_num
    except AttributeError:
        return None, None
