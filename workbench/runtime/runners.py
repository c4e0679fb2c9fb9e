"""Chooses where a module runs, and says what can be timed on this machine."""

from __future__ import annotations

from workbench.codegen.module import Module
from workbench.errors import BuildError, WorkbenchError
from workbench.runtime.backends.cpu import CpuRunner, missing_instructions, processor_name
from workbench.runtime.backends.gpu import GpuRunner, why_no_gpu, why_other_architecture
from workbench.runtime.backends.hexagon import HexagonRunner
from workbench.runtime.backends.opencl import OpenClRunner
from workbench.runtime.backends.opencl_devices import chosen_device, why_no_device
from workbench.runtime.emulator import EmulatorRunner
from workbench.targets import Target, devices

Runner = CpuRunner | HexagonRunner | GpuRunner | OpenClRunner | EmulatorRunner


def runner_for(module: Module, timed: bool = False) -> Runner:
    """The real device's runner if there is one, and otherwise an emulator's. If `timed`, an emulator is refused."""
    target = module.target
    if not target.is_gpu:
        if timed:
            _require_own_processor(target)
        return HexagonRunner(module) if target.kind == "hexagon" else CpuRunner(module)
    if target.kind == "opencl":
        device = chosen_device()
        if device:
            return OpenClRunner(module, device)
        return _emulator_instead(module, timed, "an OpenCL kernel", why_no_device())
    reason = why_no_gpu(module)
    if reason:
        return _emulator_instead(module, timed, "a CUDA kernel", reason)
    return GpuRunner(module)


def _require_own_processor(target: Target) -> None:
    reason = why_not_timed(target)
    if reason:
        raise WorkbenchError(
            f"Cannot measure a kernel for '{target}': {reason}, and an emulated run is a check, never a "
            "timing. For a latency on this machine, build with target='cpu' and no mcpu."
        )


def _emulator_instead(module: Module, timed: bool, kernel: str, reason: str) -> EmulatorRunner:
    if timed:
        raise WorkbenchError(
            f"Cannot measure {kernel}: {reason}, and the emulator's time says nothing about a GPU's. "
            "check() works without one. For a latency on this machine, build a schedule with target='cpu'."
        )
    return EmulatorRunner(module)


def why_not_timed(target: Target) -> str | None:
    """In a few words, why this machine cannot time the target's kernels, or None if it can."""
    if target.kind == "opencl":
        return None if chosen_device() else "no OpenCL device"
    if target.kind == "cuda":
        gpu = devices.installed_gpu()
        if gpu:
            return why_other_architecture(target, gpu.capability)
        return devices.driver_failure() or "no GPU"
    if target.is_gpu:
        return "no GPU"
    if target.kind == "hexagon":
        return "this machine is not a Hexagon"
    try:
        missing = missing_instructions(target)
    except BuildError:  # compiling says what is wrong with the compiler or the processor's name
        return None
    return f"this CPU lacks {', '.join(missing)}" if missing else None


def timing_device(target: Target) -> str | None:
    """The name of the device that would time the target's kernels."""
    if why_not_timed(target):
        return None
    if target.kind == "opencl":
        return str(chosen_device())
    gpu = devices.installed_gpu() if target.is_gpu else None
    return f"GPU ({gpu.name})" if gpu else f"CPU ({processor_name()})"
