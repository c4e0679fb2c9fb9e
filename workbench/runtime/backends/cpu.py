"""Runs and times a C module on this machine's processor."""

from __future__ import annotations

import ctypes
import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from ctypes import c_longlong, c_void_p
from functools import cache
from math import ceil
from pathlib import Path
from typing import Any

import numpy as np

from workbench.arrays import Values, require_memory
from workbench.codegen.module import Module
from workbench.codegen.tasks import OWN_THREADS, PARALLEL_FOR
from workbench.errors import BuildError
from workbench.runtime.memory import POISON, Arrays, guarded, pointers
from workbench.runtime.steps import Steps, calls, depths, dispatcher, launch_numbers, names, total_bytes
from workbench.runtime.worker import STACK_BYTES
from workbench.targets import Target
from workbench.targets.cpus import host_cores
from workbench.toolchain.activity import note
from workbench.toolchain.host import Compiler, find_compiler, kernel_flags, loaded

_X86_HEADER = "#include <immintrin.h>"
_SIMDE_HEADER = """\
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#undef _mm512_madd_epi16  // SIMDe 0.7 gives this alias the wrong parameters
#define _mm512_madd_epi16 simde_mm512_madd_epi16"""
_POOL_HOOK = """
__attribute__((visibility("default"))) __typeof__(workbench_parallel_for)* workbench_pool;
void workbench_parallel_for(workbench_task* task, const workbench_argument* arguments, long long start, long long stop,
                            int threads) {
  workbench_pool(task, arguments, start, stop, threads);
}
"""
ARRAY_ALIGNMENT = 256  # bytes, as `Array` promises
_FEWEST_SAMPLES = 3
_MOST_SAMPLES = 15
_SAMPLE_US = 5e3  # long enough to swamp the clock's resolution
_BUDGET_US = 1e6


def missing_instructions(target: Target) -> list[str]:
    """The instruction sets of the target's processor that this machine lacks.

    If some are those that intrinsics use, only they are named.
    """
    if target.mcpu in (None, "native"):
        return []
    features = {feature.upper() for feature in target.cpu.features}
    if features and platform.machine() != "x86_64":
        return sorted(features)
    compiler = find_compiler("c")
    missing = compiler.extensions(target.mcpu) - compiler.extensions("native")
    for_intrinsics = missing & features
    return sorted(for_intrinsics or missing)


def _through_simde(source: str, compiler: Compiler) -> str:
    if not compiler.has_header("simde/simde-arch.h"):
        raise BuildError(
            "This machine lacks the kernel's instructions, and running it needs SIMDe's portable versions of them. "
            "On Debian or Ubuntu, run: apt-get install libsimde-dev"
        )
    return source.replace(_X86_HEADER, _SIMDE_HEADER)


class Plan(ctypes.Structure):
    """`struct plan` of timer.c."""

    _fields_ = (
        ("launch", c_void_p),
        ("arrays", c_void_p),
        ("calls", c_void_p),
        ("rows", c_longlong),
        ("width", c_longlong),
    )


class NativeSteps:
    """Steps of a loaded library on given arrays, prepared so that running them is one call into C."""

    def __init__(self, runner: CpuRunner, library: ctypes.CDLL, steps: Steps, arrays: Sequence[Values]) -> None:
        self.names = names(steps)
        self._support = runner.support
        self._activity = f"running the launch {self.names} on the CPU"
        addresses = pointers(arrays)
        table = call_table(runner.module, steps)
        self._pointed_to = (arrays, addresses, table)
        launch = ctypes.cast(library.workbench_launch, c_void_p)
        self._plan = ctypes.byref(Plan(launch, ctypes.addressof(addresses), table.ctypes.data, *table.shape))

    def run(self) -> None:
        note(self._activity)
        self._support.run_plan(self._plan)

    def mean_us(self, repeats: int) -> float:
        return float(self._support.time_plan(self._plan, c_longlong(repeats))) / repeats


class CpuLibrary:
    """A compiled module. Code for a processor that this machine cannot stand in for gives results only."""

    def __init__(self, module: Module) -> None:
        target = module.target
        source = with_dispatcher(module)
        self.compiler = find_compiler("c", float16="_Float16" in source)
        self.manner = ""
        mcpu = target.mcpu or "native"
        if missing_instructions(target):
            mcpu = "native"
            self.manner = f", in portable code for {target.mcpu}"
            if _X86_HEADER in source:
                source = _through_simde(source, self.compiler)
                self.manner = f", emulating {target.mcpu} through SIMDe"

        self._is_parallel = PARALLEL_FOR in source
        self.threads = 1
        flags = [*kernel_flags(target), self.compiler.processor_flag(mcpu)]
        if self._is_parallel:
            source += _POOL_HOOK
            flags.append(f"-D{OWN_THREADS}")
            self.threads = min(target.cpu.cores, host_cores())  # any more would only get in each other's way
        self._path = self.compiler.library(source, flags)

    @contextmanager
    def loaded(self, parallel_for: Any) -> Iterator[ctypes.CDLL]:
        """The library, with its parallel loops handed to the C function `parallel_for`."""
        with loaded(self._path) as library:
            if self._is_parallel:
                c_void_p.in_dll(library, "workbench_pool").value = ctypes.cast(parallel_for, c_void_p).value
            yield library


class CpuRunner:
    """Runs a module on arrays between guard pages, with the threads of our own pool."""

    def __init__(self, module: Module) -> None:
        require_memory(2 * total_bytes(module), "Running this kernel")
        self.module = module
        self._library = CpuLibrary(module)
        self.support = _support(self._library.compiler)
        count = self._library.threads
        if count > 1:
            note("starting the threads")
            count = self.support.start_threads(count, ctypes.c_size_t(STACK_BYTES))
        threads = f"{count} threads" if count > 1 else f"{count} thread"
        self.where = f"CPU ({processor_name()}, {threads}){self._library.manner}"

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        arrays = self.allocate(given)
        with self.loaded() as library:
            for step in steps:
                NativeSteps(self, library, (step,), arrays).run()
        return {position: arrays[position] for position in wanted}

    def time(self, parts: Sequence[Steps], given: Arrays) -> list[list[float]]:
        """Samples of the microseconds that each of `parts` takes. Each may use what the earlier ones wrote."""
        arrays = self.allocate(given)
        with self.loaded() as library:
            return [self._sample(NativeSteps(self, library, steps, arrays)) for steps in parts]

    def allocate(self, given: Arrays) -> list[Values]:
        arrays = enumerate(self.module.arrays)
        return [guarded(array, given.get(position), POISON, ARRAY_ALIGNMENT) for position, array in arrays]

    def loaded(self) -> AbstractContextManager[ctypes.CDLL]:
        """The kernel's library, with its parallel loops handed to the thread pool."""
        return self._library.loaded(self.support.parallel_for)

    def _sample(self, steps: NativeSteps) -> list[float]:
        note(f"timing the launch {steps.names} on the CPU")
        mean_of = steps.mean_us
        repeats = 1
        mean = mean_of(repeats)
        if mean > 2 * _BUDGET_US:  # a cold cache makes no difference to so slow a kernel
            return [mean]
        while mean * repeats < _SAMPLE_US:  # doubles as the warm-up
            growth = min(10, 1.5 * _SAMPLE_US / max(mean * repeats, 1))
            repeats = ceil(repeats * growth)
            mean = mean_of(repeats)
        samples = [mean_of(repeats) for _ in range(_FEWEST_SAMPLES)]
        while len(samples) < _MOST_SAMPLES and sum(samples) * repeats < _BUDGET_US:
            samples.append(mean_of(repeats))
        return samples


def with_dispatcher(module: Module) -> str:
    """A C module's source, followed by the function `workbench_launch`."""
    entry = dispatcher(module, "workbench", "{}")
    return f"{module.source}\n{entry}"


def call_table(module: Module, steps: Steps) -> Values:
    """A row for each call, in order: the launch's number in the module's dispatcher, then its counters."""
    numbers = launch_numbers(module)
    depth = max(depths(steps).values(), default=0)
    rows = []
    for launch, counters in calls(steps):
        padding = [0] * (depth - len(counters))
        rows.append((numbers[launch], *counters, *padding))
    return np.array(rows, np.int64).reshape(-1, depth + 1)


@cache
def _support(compiler: Compiler) -> ctypes.CDLL:
    """The timer and the thread pool. The library stays loaded, since idle threads wait in its code."""
    source = "".join(Path(__file__).with_name(name).read_text() for name in ("timer.c", "threads.c"))
    library = ctypes.CDLL(str(compiler.library(source, ["-std=gnu11", "-O2", "-pthread"], ["-pthread"])))
    library.time_plan.restype = ctypes.c_double
    return library


@cache
def processor_name() -> str:
    with suppress(OSError):
        cpuinfo = Path("/proc/cpuinfo").read_text()
        found = re.search(r"^model name\s*: *(.+)$", cpuinfo, re.MULTILINE)
        if found:
            return found[1].strip()
    return platform.machine()
