"""This machine's OpenCL devices: which one runs kernels, and whether it can run a given one."""

from __future__ import annotations

import os
from dataclasses import dataclass, field
from functools import cache
from importlib.util import find_spec
from math import prod
from typing import Any

from workbench.codegen.module import Module
from workbench.codegen.opencl import ENABLE_FLOAT64, PIN_SUB_GROUP, work_group
from workbench.errors import WorkbenchError
from workbench.runtime.steps import nbytes
from workbench.targets.devices import SUB_GROUP

CHOICE = "WORKBENCH_OPENCL_DEVICE"
_SUB_GROUP_EXTENSIONS = ("cl_intel_subgroups", "cl_intel_required_subgroup_size")


@dataclass(frozen=True, slots=True)
class Device:
    """An OpenCL device and its limits. `kind` is "GPU", "CPU" or "accelerator", and `handle` is pyopencl's object."""

    name: str
    kind: str
    platform: str
    extensions: frozenset[str]
    threads_per_block: int
    block_shape: tuple[int, ...]
    shared_per_block: int
    largest_array: int
    handle: Any = field(compare=False)

    def __str__(self) -> str:
        return f"OpenCL {self.kind} ({self.name}, {self.platform})"


@cache
def installed_devices() -> tuple[Device, ...]:
    """GPUs first, and otherwise in the runtime's order."""
    if find_spec("pyopencl") is None:
        return ()
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error:  # how the loader says that no driver is installed
        return ()
    found = []
    for platform in platforms:
        for handle in platform.get_devices():
            if handle.available and handle.compiler_available:
                found.append(_described(cl, platform, handle))
    return tuple(sorted(found, key=lambda device: device.kind != "GPU"))


def _described(cl: Any, platform: Any, handle: Any) -> Device:
    if handle.type & cl.device_type.GPU:
        kind = "GPU"
    elif handle.type & cl.device_type.CPU:
        kind = "CPU"
    else:
        kind = "accelerator"
    return Device(
        name=handle.name.strip(),
        kind=kind,
        platform=platform.name.strip(),
        extensions=frozenset(handle.extensions.split()),
        threads_per_block=handle.max_work_group_size,
        block_shape=tuple(handle.max_work_item_sizes),
        shared_per_block=handle.local_mem_size,
        largest_array=handle.max_mem_alloc_size,
        handle=handle,
    )


def _choice() -> str:
    return os.environ.get(CHOICE, "").strip().lower()


def chosen_device() -> Device | None:
    """The first device whose description contains the user's choice. None stands for the emulator."""
    choice = _choice()
    if choice == "emulator":
        return None
    devices = installed_devices()
    for device in devices:
        if choice in str(device).lower():
            return device
    if not choice:
        return None
    listed = "; ".join(str(device) for device in devices)
    present = f"This machine has: {listed}" if devices else why_no_device().capitalize()
    raise WorkbenchError(f"{CHOICE} is {choice!r:.80}, which names no OpenCL device. {present}.")


def why_no_device() -> str:
    if _choice() == "emulator":
        return f"{CHOICE} asks for the emulator"
    if find_spec("pyopencl") is None:
        return "using an OpenCL device needs pyopencl (pip install 'loop-workbench[opencl]')"
    return "this machine has no OpenCL device"


def why_unfit(module: Module, device: Device) -> str | None:
    missing = [extension for extension in _SUB_GROUP_EXTENSIONS if extension not in device.extensions]
    if missing and PIN_SUB_GROUP in module.source:
        return f"the kernel shuffles within sub-groups of {SUB_GROUP}, and the device lacks {' and '.join(missing)}"
    if ENABLE_FLOAT64 in module.source and "cl_khr_fp64" not in device.extensions:
        return "the kernel computes in float64, and the device lacks cl_khr_fp64"
    for launch in module.launches:
        group = work_group(launch.block)
        too_long = any(extent > limit for extent, limit in zip(group, device.block_shape, strict=False))
        if too_long or prod(launch.block) > device.threads_per_block:
            return (
                f"the launch {launch.name} has work-groups of {launch.block}, and the device allows "
                f"{device.threads_per_block} work-items, within {device.block_shape}"
            )
        if launch.static_shared_bytes > device.shared_per_block:
            return (
                f"the launch {launch.name} needs {launch.static_shared_bytes:,} bytes of shared memory, and the "
                f"device has {device.shared_per_block:,}"
            )
    for array in module.arrays:
        if nbytes(array) > device.largest_array:
            return f"{array.name} takes {nbytes(array):,} bytes, and the device's limit is {device.largest_array:,}"
    return None


def require_fit(module: Module, device: Device) -> None:
    """Refuse a module that the device cannot run, and name the devices that can."""
    reason = why_unfit(module, device)
    if reason:
        able = [other.name for other in installed_devices() if not why_unfit(module, other)]
        choices = " or ".join(repr(name) for name in (*able, "emulator"))
        raise WorkbenchError(
            f"The {device} cannot run this kernel: {reason}. To run it elsewhere, set {CHOICE} to {choices}."
        )
