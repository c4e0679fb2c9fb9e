"""OpenCL's runtimes for CPUs miscompile some valid kernels, so a kernel must pass a check on one before use."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.runtime import jobs
from workbench.runtime.backends.opencl_devices import chosen_device
from workbench.runtime.emulator import EmulatorRunner
from workbench.runtime.memory import Arrays
from workbench.runtime.results import Check
from workbench.runtime.steps import Steps, with_copies
from workbench.runtime.worker import AbandonedError, KernelFault, TimeLimitError, in_worker

Run = Callable[[Module, Steps, Arrays, Iterable[int]], Arrays]


class DeviceChecks:
    """What the checks of one kernel have found on this machine's devices. `check` runs one on the present device.

    `parent` is for the kernel that this one was bound from. A failure holds for all kernels of that code. A pass holds
    only for a kernel and those bound from it, since bound values such as ones may hide a fault.
    """

    def __init__(self, module: Module, parent: DeviceChecks | None = None) -> None:
        self._is_opencl = module.target.kind == "opencl"
        self._parent = parent
        self._failures: dict[str, str] = parent._failures if parent else {}  # by device; shared with the parent
        self._passes: set[str] = set()

    def record(self, check: Check) -> None:
        failure = "" if check.ok else repr(check)
        self._record(check.where, failure)

    def job(self, check: Callable[[], Check], time_limit: float) -> Run:
        """The job that runs the kernel: on the device, unless that has failed a check of it."""
        failure = self._failure(check, time_limit)
        if failure:
            message = f"This kernel runs on the emulator, because its OpenCL runtime failed a check of it: {failure}"
            warnings.warn(message, RuntimeWarning, stacklevel=4)
            return _run_on_emulator
        return jobs.run

    def require_pass(self, device: str, check: Callable[[], Check], time_limit: float, is_local: bool) -> None:
        """Refuse a time that `device` took over a kernel that it gets wrong.

        Nothing is known or remembered of another machine's OpenCL device, so that is checked each time.
        """
        if not self._is_opencl:
            return
        failure = self._failure(check, time_limit) if is_local else _failure_of(check)
        if failure:
            raise WorkbenchError(
                f"Cannot measure this kernel on the {device}, because its runtime failed a check of it: {failure}\n"
                "Try another schedule or another runtime."
            )

    def _failure(self, check: Callable[[], Check], time_limit: float) -> str:
        """How this machine's device failed its check, or nothing if it passed or needs none."""
        if not self._is_opencl:
            return ""
        device = in_worker(_device_needing_check, time_limit=time_limit)
        if device is None:
            return ""
        if device not in self._failures and not self._has_passed(device):
            self._record(device, _failure_of(check))
        return self._failures.get(device, "")

    def _record(self, device: str, failure: str) -> None:
        if failure:
            self._failures.setdefault(device, failure)
        else:
            self._passes.add(device)

    def _has_passed(self, device: str) -> bool:
        return device in self._passes or (self._parent is not None and self._parent._has_passed(device))


def _failure_of(check: Callable[[], Check]) -> str:
    try:
        result = check()
    except (TimeLimitError, AbandonedError):  # these say nothing about the kernel
        raise
    except KernelFault as fault:
        return str(fault)
    return "" if result.ok else repr(result)


def _device_needing_check() -> str | None:
    """The description of the chosen OpenCL device, unless that is a GPU or the emulator."""
    device = chosen_device()
    if device is None or device.kind == "GPU":
        return None
    return str(device)


def _run_on_emulator(module: Module, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
    return EmulatorRunner(module).run(steps, with_copies(module, given), wanted)
