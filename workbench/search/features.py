"""A kernel as a row of numbers for the cost model: mostly its report, with nothing compiled."""

from __future__ import annotations

from collections.abc import Mapping
from math import ceil, log, prod
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.roles import is_spatial
from workbench.ir.dtypes import itemsize
from workbench.ir.program import Program
from workbench.report import CpuFunctionReport, LaunchReport, MemoryAccess, occupancy
from workbench.rules.auto.choices import Choice
from workbench.rules.common.queries import iterations
from workbench.runtime.kernel import Kernel
from workbench.targets import Gpu, Target

Features = NDArray[np.float32]

_LAUNCHES, _PER_LAUNCH = 3, 28
_LOOPS, _PER_LOOP = 8, 2
_KINDS = ("serial", "unrolled", "vectorized", "parallel")
_CHOICE_SLOTS = 48


def features(kernel: Kernel, choices: Mapping[str, Choice]) -> Features:
    """A row of fixed length: the whole kernel, its busiest launches, its busiest block's loops, and the choices."""
    launches = [launch for launch in kernel.report().launches if not launch.setup]
    requested_bytes = sum(launch.requested_bytes * launch.repeats for launch in launches)
    row: list[float] = [len(launches), len(kernel.source), requested_bytes]

    of_launches = []
    for launch in sorted(launches, key=lambda launch: launch.flops * launch.repeats, reverse=True)[:_LAUNCHES]:
        of_launches += _to_length(_of_launch(launch, kernel.target), _PER_LAUNCH)
    row += _to_length(of_launches, _LAUNCHES * _PER_LAUNCH)
    row += _to_length(_of_loops(kernel.program), _LOOPS * _PER_LOOP)
    return np.concatenate([np.log1p(np.array(row, float)), _of_choices(choices)], dtype=np.float32)


def _to_length(figures: list[float], length: int) -> list[float]:
    """Cut short, or filled up with zeros."""
    return (figures + [0.0] * length)[:length]


def _of_launch(launch: LaunchReport, target: Target) -> list[float]:
    blocks, threads = prod(launch.grid), prod(launch.block)
    figures: list[float] = [launch.flops, launch.repeats, blocks, threads, launch.shared_bytes, launch.local_bytes]
    figures += [launch.intensity, launch.best_intensity, launch.flops / (blocks * threads)]
    for scope in ("global", "shared"):
        for writes in (False, True):
            accesses = [access for access in launch.accesses if (access.scope, access.writes) == (scope, writes)]
            figures += _of_accesses(accesses)
    if isinstance(launch, CpuFunctionReport) and not target.is_gpu:
        figures += [launch.threads, max(launch.vector_bytes, default=0), min(launch.vector_bytes, default=0)]
    elif target.kind == "cuda":
        figures += _of_occupancy(launch, target.gpu)
    return figures


def _of_accesses(accesses: list[MemoryAccess]) -> list[float]:
    """The requests, their mean width, and the sectors or passes that serve them."""
    requests = total_bytes = transactions = 0.0
    for access in accesses:
        count = access.count * itemsize(access.dtype) / access.bytes
        requests += count
        total_bytes += count * access.bytes
        transactions += count * (access.sectors or access.bank_ways or 1)
    return [requests, total_bytes / max(requests, 1), transactions]


def _of_occupancy(launch: LaunchReport, gpu: Gpu) -> list[float]:
    blocks, threads = prod(launch.grid), prod(launch.block)
    # Registers are known only after compiling; a thread's local arrays are most of them.
    registers = min(launch.local_bytes // 4 + 32, gpu.registers_per_thread)
    fits = occupancy(gpu, threads, launch.shared_bytes, registers)
    waves = blocks / (gpu.sms * max(fits.blocks_per_sm, 1))
    wave_efficiency = waves / ceil(waves)
    blocks_per_sm = blocks / gpu.sms
    balance = blocks / (gpu.sms * ceil(blocks_per_sm))
    return [fits.blocks_per_sm, fits.warps_per_sm, waves, wave_efficiency, blocks_per_sm, balance]


def _of_loops(program: Program) -> list[float]:
    """The report says nothing of caches, where the order and extents of the busiest block's loops decide."""
    busiest = max(program.sites, key=lambda site: iterations(site.loops))
    figures: list[float] = []
    for loop in reversed(busiest.loops):
        if loop.extent > 1:
            kind = _KINDS.index(loop.kind) if loop.kind in _KINDS else len(_KINDS)
            role = 2 * kind + 1 if is_spatial(loop) else 2 * kind
            figures += [loop.extent, role]
    return figures


def _of_choices(choices: Mapping[str, Choice]) -> NDArray[np.float64]:
    """Some choices, such as a cap on registers, leave no mark in a report. Each is hashed to a slot by its name."""
    slots = np.zeros(_CHOICE_SLOTS)
    for name, choice in choices.items():
        size = log(1 + abs(choice.value)) if isinstance(choice.value, int) else choice.options.index(choice.value)
        slots[crc32(name.encode()) % _CHOICE_SLOTS] += size
    return slots
