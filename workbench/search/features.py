"""A kernel as a row of numbers for the cost model: mostly its report, with nothing compiled."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from itertools import chain, islice, repeat
from math import log, prod
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.roles import is_spatial
from workbench.ir.dtypes import itemsize
from workbench.ir.program import Program
from workbench.report import CpuFunctionReport, LaunchReport, MemoryAccess, occupancy
from workbench.rules.auto.choices import Choice
from workbench.runtime.kernel import Kernel
from workbench.targets import Target

Features = NDArray[np.float32]

_LAUNCHES, _PER_LAUNCH = 3, 28
_LOOPS = 8
_KINDS = ("serial", "unrolled", "vectorized", "parallel")
_CHOICE_SLOTS = 48
WIDTH = 3 + _LAUNCHES * _PER_LAUNCH + 2 * _LOOPS + _CHOICE_SLOTS


def features(kernel: Kernel, choices: Mapping[str, Choice]) -> Features:
    launches = [launch for launch in kernel.report().launches if not launch.setup]
    busiest = sorted(launches, key=lambda launch: launch.flops * launch.repeats, reverse=True)[:_LAUNCHES]
    whole = len(launches), len(kernel.source), sum(launch.requested_bytes * launch.repeats for launch in launches)
    figures = [figure for launch in busiest for figure in _padded(_of_launch(launch, kernel.target), _PER_LAUNCH)]
    row = (*whole, *_padded(iter(figures), _LAUNCHES * _PER_LAUNCH), *_padded(_of_loops(kernel.program), 2 * _LOOPS))
    return np.concatenate([np.log1p(np.array(row, float)), _of_choices(choices)], dtype=np.float32)


def _padded(figures: Iterator[float], count: int) -> Iterator[float]:
    return islice(chain(figures, repeat(0)), count)


def _requests(access: MemoryAccess) -> float:
    return access.count * itemsize(access.dtype) / access.bytes


def _of_launch(launch: LaunchReport, target: Target) -> Iterator[float]:
    blocks, threads = prod(launch.grid), prod(launch.block)
    yield from (launch.flops, launch.repeats, blocks, threads, launch.shared_bytes, launch.local_bytes)
    yield from (launch.intensity, launch.best_intensity, launch.flops / (blocks * threads))
    for scope in ("global", "shared"):
        for writes in (False, True):
            own = [access for access in launch.accesses if (access.scope, access.writes) == (scope, writes)]
            requests = sum(map(_requests, own))
            yield requests
            yield sum(_requests(access) * access.bytes for access in own) / max(requests, 1)
            yield sum(_requests(access) * (access.sectors or access.bank_ways or 1) for access in own)
    if isinstance(launch, CpuFunctionReport) and not target.is_gpu:
        yield from (launch.threads, max(launch.vector_bytes, default=0), min(launch.vector_bytes, default=0))
    elif target.kind == "cuda":
        gpu = target.gpu
        # Registers are known only after compiling; a thread's local arrays are most of them.
        fits = occupancy(gpu, threads, launch.shared_bytes, min(launch.local_bytes // 4 + 32, gpu.registers_per_thread))
        waves = blocks / (gpu.sms * max(fits.blocks_per_sm, 1))
        yield from (fits.blocks_per_sm, fits.warps_per_sm, waves, waves / np.ceil(waves), blocks / gpu.sms)
        yield blocks / (gpu.sms * np.ceil(blocks / gpu.sms))


def _of_loops(program: Program) -> Iterator[float]:
    """The report says nothing of caches, where the order and extents of the busiest block's loops decide."""
    site = max(program.sites, key=lambda site: prod(loop.extent for loop in site.loops))
    for loop in reversed([loop for loop in site.loops if loop.extent > 1]):
        yield loop.extent
        yield is_spatial(loop) + 2 * (_KINDS.index(loop.kind) if loop.kind in _KINDS else len(_KINDS))


def _of_choices(choices: Mapping[str, Choice]) -> NDArray[np.float64]:
    """Some choices, such as a cap on registers, leave no mark in a report."""
    slots = np.zeros(_CHOICE_SLOTS)
    for name, choice in choices.items():
        size = log(1 + abs(choice.value)) if isinstance(choice.value, int) else choice.options.index(choice.value)
        slots[crc32(name.encode()) % _CHOICE_SLOTS] += size
    return slots
