"""Chooses where a module runs."""

from __future__ import annotations

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.runtime.cpu import CpuRunner
from workbench.runtime.emulator import EmulatorRunner
from workbench.runtime.gpu import GpuRunner, why_no_gpu


def runner_for(module: Module, timed: bool = False) -> CpuRunner | GpuRunner | EmulatorRunner:
    if module.target.kind == "cpu":
        return CpuRunner(module)
    reason = why_no_gpu(module)
    if reason is None:
        return GpuRunner(module)
    if timed:
        raise WorkbenchError(
            f"Cannot measure a CUDA kernel: {reason}, and the emulator's time says nothing about a GPU's. "
            "check() works without one. For a latency on this machine, build a schedule with target='cpu'."
        )
    return EmulatorRunner(module)
