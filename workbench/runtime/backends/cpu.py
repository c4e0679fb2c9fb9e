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

from workbench.codegen.module import Module
from workbench.errors import BuildError
from workbench.reference.evaluate import Values, require_memory
from workbench.runtime.memory import POISON, Arrays, guarded, pointers
from workbench.runtime.steps import Steps, calls, depths, dispatcher, names, nbytes
from workbench.runtime.worker import note
from workbench.targets import Target
from workbench.toolchain.host import Compiler, find_compiler, loaded

_FLAGS = ("-O3", "-ffp-contract=fast")
_X86_HEADER = "#include <immintrin.h>"
_SIMDE_HEADER = """\
#define SIMDE_ENABLE_NATIVE_ALIASES
#include <simde/x86/avx512.h>
#undef _mm512_madd_epi16  // SIMDe 0.7 gives this alias the wrong parameters
#define _mm512_madd_epi16 simde_mm512_madd_epi16"""
_SAMPLES = 15
_SAMPLE_US = 5e3  # long enough to swamp the clock's resolution
_BUDGET_US = 1e6


def language_flags(target: Target) -> list[str]:
    if target.kind == "c":
        return ["-std=c99", "-ffreestanding", "-fbuiltin", *_FLAGS]
    return ["-std=gnu11", *_FLAGS]


def missing_instructions(target: Target) -> list[str]:
    """The instruction sets of the target's processor that this machine's lacks, the intrinsics' first."""
    if target.mcpu in (None, "native"):
        return []
    features = {feature.upper() for feature in target.cpu.features}
    if features and platform.machine() != "x86_64":
        return sorted(features)
    compiler = find_compiler("c")
    missing = compiler.extensions(target.mcpu) - compiler.extensions("native")
    return sorted(missing & features or missing)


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
        require_memory(2 * sum(map(nbytes, module.arrays)), "Running this kernel")
        target, source = module.target, f"{module.source}\n{dispatcher(module, 'workbench', '{}')}"
        compiler, mcpu, manner = find_compiler("c", float16="_Float16" in source), target.mcpu or "native", ""
        if missing_instructions(target):
            mcpu, manner = "native", f", in portable code for {target.mcpu}"
            if _X86_HEADER in source:
                source, manner = _through_simde(source, compiler), f", emulating {target.mcpu} through SIMDe"
        self.module = module
        self.numbers = {launch: number for number, launch in enumerate(depths(module.steps))}
        self.timer, has_openmp = _timer(compiler)
        parallel = "omp parallel" in source
        threading = ["-fopenmp"] if parallel and has_openmp else []
        flags = [*language_flags(target), compiler.processor_flag(mcpu), *threading]
        self.path = compiler.library(source, flags, threading)
        note("starting the threads")
        threads = self.timer.use_threads(target.cores) if threading else 1
        excuse = ", as the compiler has no OpenMP" if parallel and not has_openmp else ""
        self.where = f"CPU ({processor_name()}, {threads} thread{'s' * (threads > 1)}{excuse}){manner}"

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
        return [guarded(array, given.get(at), POISON, 256) for at, array in enumerate(self.module.arrays)]

    def _run_each(self, library: ctypes.CDLL, steps: Steps, arrays: list[Values]) -> None:
        addresses = pointers(arrays)
        for launch, counters in calls(steps):
            note(f"running the launch {launch.name} on the CPU")
            library.workbench_launch(
                c_longlong(self.numbers[launch]), addresses, (c_longlong * len(counters))(*counters)
            )

    def _sample(self, library: ctypes.CDLL, steps: Steps, arrays: list[Values]) -> list[float]:
        note(f"timing the launch {names(steps)} on the CPU")
        plan, addresses = call_table(self.module, steps), pointers(arrays)

        def mean_of(rounds: int) -> float:
            sizes = map(c_longlong, (*plan.shape, rounds))
            return float(self.timer.time_plan(library.workbench_launch, addresses, plan.ctypes, *sizes)) / rounds

        rounds, mean = 1, mean_of(1)
        if mean > 2 * _BUDGET_US:  # a cold cache makes no difference to so slow a kernel
            return [mean]
        while mean * rounds < _SAMPLE_US:  # doubles as the warm-up
            rounds = ceil(rounds * min(10, 1.5 * _SAMPLE_US / max(mean * rounds, 1)))
            mean = mean_of(rounds)
        samples: list[float] = []
        while len(samples) < 3 or (len(samples) < _SAMPLES and sum(samples) * rounds < _BUDGET_US):
            samples.append(mean_of(rounds))
        return samples


def call_table(module: Module, steps: Steps) -> Values:
    """A row for each call, in order: the launch's number in the module's dispatcher, then its counters."""
    numbers = {launch: number for number, launch in enumerate(depths(module.steps))}
    depth = max(depths(steps).values(), default=0)
    rows = [(numbers[launch], *counters, *[0] * (depth - len(counters))) for launch, counters in calls(steps)]
    return np.array(rows, np.int64).reshape(-1, depth + 1)


@cache
def _timer(compiler: Compiler) -> tuple[ctypes.CDLL, bool]:
    """The timing library, and whether it has OpenMP. It stays loaded, and so keeps OpenMP's idle threads' code."""
    source = Path(__file__).with_name("timer.c").read_text()
    try:  # some compilers accept -fopenmp and have no library for it, which only loading reveals
        library, has_openmp = ctypes.CDLL(str(compiler.library(source, ["-O2", "-fopenmp"], ["-fopenmp"]))), True
    except (BuildError, OSError):
        library, has_openmp = ctypes.CDLL(str(compiler.library(source, ["-O2"]))), False
    library.time_plan.restype = ctypes.c_double
    return library, has_openmp


@cache
def processor_name() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: *(.+)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE):
            return found[1].strip()
    return platform.machine()
