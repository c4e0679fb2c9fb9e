"""Puts a kernel's estimate together: each launch's time, its range, and the sentences that go with them."""

from __future__ import annotations

from dataclasses import replace
from math import exp, hypot, inf

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.lower.host import Lowered
from workbench.report.estimate import doubts
from workbench.report.estimate.constants import Calibration, calibration_for
from workbench.report.estimate.launches import LaunchWork, works_of
from workbench.report.estimate.model import launch_times, total
from workbench.report.estimate.results import Estimate, LaunchEstimate
from workbench.report.estimate.work import Work
from workbench.targets import Gpu, Target
from workbench.targets.devices import WARP
from workbench.toolchain.machine_code import OLDEST_READ
from workbench.toolchain.nvrtc import Cubin

_LEAST_SHARE = 0.001
_NOTABLE_MERGING = 1.15  # the time with no access merged, over that with all


def require_cuda(target: Target) -> None:
    if target.kind != "cuda":
        raise WorkbenchError(
            f"Latency is estimated only for NVIDIA's GPUs, and this kernel is for '{target}'. "
            "Time it with measure(), or build it for 'cuda'."
        )


def time_us(work: Work, gpu: Gpu) -> float:
    """For work that is known without any kernel, as a rule knows that of a tile. Infinite if it fits no SM."""
    if not work.blocks_per_sm:
        return inf
    return total(launch_times(work, gpu, calibration_for(gpu).constants))


def estimate(module: Module, lowered: Lowered, cubin: Cubin | None, why_uncompiled: str | None = None) -> Estimate:
    gpu = module.target.gpu
    if cubin and gpu.capability < OLDEST_READ:
        cubin, why_uncompiled = None, f"the machine code of cards before sm_{OLDEST_READ} is not read"
    launches, notes, reasons = [], [], []
    for launch in works_of(module, lowered, cubin):
        estimated, launch_reasons = estimate_launch(launch, gpu, calibration_for(gpu), why_uncompiled)
        launches.append(estimated)
        if not launch.setup:  # it is no part of the time that the notes explain
            notes += _notes(launch, gpu)
        reasons += launch_reasons
    return Estimate(gpu.card, tuple(launches), tuple(notes), tuple(dict.fromkeys(reasons)), cubin is not None)


def estimate_launch(
    launch: LaunchWork, gpu: Gpu, calibration: Calibration, why_uncompiled: str | None = None
) -> tuple[LaunchEstimate, list[str]]:
    """The estimate, and why its range is wider than usual."""
    work = launch.work
    constants = calibration.constants
    times = launch_times(work, gpu, constants)
    us = total(times)
    ranked = sorted(times, key=times.__getitem__, reverse=True)
    shares = {limit: times[limit] / us for limit in ranked if times[limit] >= _LEAST_SHARE * us}
    limits = {str(limit): share / sum(shares.values()) for limit, share in shares.items()}

    found = [*doubts.about_card(gpu, calibration), *doubts.about_launch(launch, shares, why_uncompiled)]
    factor = exp(hypot(calibration.spread, *(doubt.spread for doubt in found)))
    reasons = [doubt.reason for doubt in found]
    merged = total(launch_times(work, gpu, replace(constants, merging=1)))
    unmerged = total(launch_times(work, gpu, replace(constants, merging=0)))
    if unmerged >= _NOTABLE_MERGING * merged:
        reasons.append(
            f"The compiler merges some of {launch.name}'s accesses to shared memory into vectors, and no timing "
            "shows yet how much that gains. Vectorize them to be sure."
        )

    low, high = min(us, merged) / factor, max(us, unmerged) * factor
    repeats = launch.repeats
    threads = work.blocks * work.threads
    return LaunchEstimate(
        launch.name, us * repeats, low * repeats, high * repeats, limits, launch.setup, threads
    ), reasons


def _notes(launch: LaunchWork, gpu: Gpu) -> list[str]:
    work = launch.work
    if work.blocks * work.threads == 1:
        return [f"{launch.name} runs on one thread."]
    notes = []
    if 2 * work.blocks <= gpu.sms:
        notes.append(f"{launch.name} gives work to only {work.blocks} of the {gpu.sms} SMs.")
    if 2 * work.threads <= WARP:
        notes.append(f"{launch.name} uses only {work.threads} of the {WARP} threads of each warp.")
    return notes
