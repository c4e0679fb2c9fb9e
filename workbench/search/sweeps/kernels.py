"""What is learnt of one configuration's kernel without running it. This work is done in a builder process."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.intrinsics.registry import defined
from workbench.ir.intrinsic import Intrinsic
from workbench.ir.memo import clear_memoized
from workbench.report import GpuLaunchReport, Report
from workbench.report.estimate import Estimate, estimate
from workbench.runtime.build import build
from workbench.runtime.kernel import Kernel
from workbench.schedule import Schedule
from workbench.search.candidates import work_of
from workbench.search.trials import Work
from workbench.targets import Target
from workbench.toolchain.nvrtc import Cubin, compile_cuda
from workbench.toolchain.nvrtc_library import NoCompilerError


@dataclass(frozen=True, slots=True)
class Usage:
    """What a CUDA kernel's longest `launch` takes of an SM."""

    launch: str
    registers: int
    spill_bytes: int
    occupancy: float


@dataclass(frozen=True, slots=True)
class Built:
    """It has `work` if it is to be measured, and otherwise an `estimate`."""

    work: Work | None
    estimate: Estimate | None
    usage: Usage | None


def built(intrinsics: Mapping[str, Intrinsic], sch: Schedule, target: Target, to_measure: bool) -> Built:
    """A refusal by lowering or by the compiler is a `WorkbenchError`."""
    defined.clear()
    defined.update(intrinsics)
    clear_memoized()  # configurations share few analyses
    kernel = build(sch, target)
    if target.kind != "cuda":
        return Built(work_of(kernel), None, None)
    cubin, why_uncompiled = None, None
    try:
        cubin = compile_cuda(kernel.module)
    except NoCompilerError as error:
        why_uncompiled = str(error).rstrip(".")
    if not to_measure:
        found = estimate(kernel.module, kernel.lowered, cubin, why_uncompiled)
        return Built(None, found, _usage(kernel, cubin, found))
    guide = None
    with suppress(WorkbenchError):  # a kernel outside the model may yet run
        guide = estimate(kernel.module, kernel.lowered, cubin, why_uncompiled)
    return Built(work_of(kernel), None, _usage(kernel, cubin, guide))


def _usage(kernel: Kernel, cubin: Cubin | None, guide: Estimate | None) -> Usage | None:
    """Of the launch that `guide` expects to take longest."""
    if cubin is None or not kernel.module.launches:
        return None
    times = {launch.name: launch.us for launch in guide.launches} if guide else {}
    report = Report(kernel.module, kernel.lowered, lambda: cubin.resources)
    longest = max(report.launches, key=lambda launch: (not launch.setup, times.get(launch.name, 0.0)))
    assert isinstance(longest, GpuLaunchReport)
    used = cubin.resources[longest.name]
    return Usage(longest.name, used.registers, used.spill_store_bytes, longest.occupancy.fraction)
