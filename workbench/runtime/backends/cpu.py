"""Runs and times a C module on this machine's processor."""

from __future__ import annotations

import ctypes
import platform
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from ctypes import c_longlong
from functools import cache
from math import ceil
from pathlib import Path

import numpy as np

from workbench.arrays import Values, require_memory
from workbench.codegen.module import Module
from workbench.errors import BuildError
from workbench.runtime.memory import POISON, Arrays, guarded, pointers
from workbench.runtime.steps import Steps, calls, depths, dispatcher, launch_numbers, names, total_bytes
from workbench.targets import Target
from workbench.toolchain.activity import note
from workbench.toolchain.host import Compiler, find_compiler, kernel_flags, loaded

_X86_HEADER = "#include <immintrin.h>"
_SIMDE_HEADER = """\
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#undef _mm512_madd_epi16  // SIMDe 0.7 gives this alias the wrong parameters
#define _mm512_madd_epi16 simde_mm512_madd_epi16"""
_ARRAY_ALIGNMENT = 256  # bytes, as `Array` promises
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


class CpuRunner:
    """Code for a processor that this machine cannot stand in for is compiled for this one, to give results only."""

    def __init__(self, module: Module) -> None:
        require_memory(2 * total_bytes(module), "Running this kernel")
        self.module = module
        self.numbers = launch_numbers(module)
        target = module.target
        source = with_dispatcher(module)
        compiler = find_compiler("c", float16="_Float16" in source)
        mcpu = target.mcpu or "native"
        manner = ""
        if missing_instructions(target):
            mcpu = "native"
            manner = f", in portable code for {target.mcpu}"
            if _X86_HEADER in source:
                source = _through_simde(source, compiler)
                manner = f", emulating {target.mcpu} through SIMDe"

        self.timer, has_openmp = _timer(compiler)
        parallel = "omp parallel" in source
        openmp_flags = ["-fopenmp"] if parallel and has_openmp else []
        flags = [*kernel_flags(target), compiler.processor_flag(mcpu), *openmp_flags]
        self.path = compiler.library(source, flags, openmp_flags)

        note("starting the threads")
        count = self.timer.use_threads(target.cores) if openmp_flags else 1
        threads = f"{count} threads" if count > 1 else f"{count} thread"
        if parallel and not has_openmp:
            threads += ", as the compiler has no OpenMP"
        self.where = f"CPU ({processor_name()}, {threads}){manner}"

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        arrays = self._allocate(given)
        with loaded(self.path) as library:
            self._run_each(library, steps, arrays)
        return {position: arrays[position] for position in wanted}

    def time(self, parts: Sequence[Steps], given: Arrays) -> list[list[float]]:
        """Samples of the microseconds that each of `parts` takes. Each may use what the earlier ones wrote."""
        arrays = self._allocate(given)
        with loaded(self.path) as library:
            return [self._sample(library, steps, arrays) for steps in parts]

    def _allocate(self, given: Arrays) -> list[Values]:
        arrays = enumerate(self.module.arrays)
        return [guarded(array, given.get(position), POISON, _ARRAY_ALIGNMENT) for position, array in arrays]

    def _run_each(self, library: ctypes.CDLL, steps: Steps, arrays: list[Values]) -> None:
        addresses = pointers(arrays)
        for launch, counters in calls(steps):
            note(f"running the launch {launch.name} on the CPU")
            number = c_longlong(self.numbers[launch])
            host_loops = (c_longlong * len(counters))(*counters)
            library.workbench_launch(number, addresses, host_loops)

    def _sample(self, library: ctypes.CDLL, steps: Steps, arrays: list[Values]) -> list[float]:
        note(f"timing the launch {names(steps)} on the CPU")
        plan = call_table(self.module, steps)
        addresses = pointers(arrays)

        def mean_of(repeats: int) -> float:
            sizes = [c_longlong(size) for size in (*plan.shape, repeats)]
            total = self.timer.time_plan(library.workbench_launch, addresses, plan.ctypes, *sizes)
            return float(total) / repeats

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
def _timer(compiler: Compiler) -> tuple[ctypes.CDLL, bool]:
    """The timing library, and whether it has OpenMP. It stays loaded, and so keeps OpenMP's idle threads' code."""
    source = Path(__file__).with_name("timer.c").read_text()
    try:  # some compilers accept -fopenmp and have no library for it, which only loading reveals
        path = compiler.library(source, ["-O2", "-fopenmp"], ["-fopenmp"])
        library = ctypes.CDLL(str(path))
        has_openmp = True
    except (BuildError, OSError):
        path = compiler.library(source, ["-O2"])
        library = ctypes.CDLL(str(path))
        has_openmp = False
    library.time_plan.restype = ctypes.c_double
    return library, has_openmp


@cache
def processor_name() -> str:
    with suppress(OSError):
        cpuinfo = Path("/proc/cpuinfo").read_text()
        found = re.search(r"^model name\s*: *(.+)$", cpuinfo, re.MULTILINE)
        if found:
            return found[1].strip()
    return platform.machine()
