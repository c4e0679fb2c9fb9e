"""Calls of one kernel on tensors that are known to fit it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.arrays import require_memory
from workbench.errors import WorkbenchError
from workbench.interop.operator.devices import Gpu, Host, Memory
from workbench.runtime.kernel import Kernel
from workbench.runtime.memory import as_bytes
from workbench.runtime.steps import Steps, nbytes, only, positions, returned, runnable_once, touched
from workbench.runtime.workspace import plan_workspace

Tensors = Sequence[torch.Tensor]


class _Stage:
    """Some steps, with a place in the workspace for each array that they touch and that is not `placed`."""

    def __init__(self, device: Host | Gpu, steps: Steps, placed: set[int]) -> None:
        self._device = device
        self._launch = device.launcher(steps)
        offsets, self._size = plan_workspace(device.parts.module, steps, placed)
        self._offsets = list(offsets.items())

    def run(self, addresses: list[int]) -> None:
        if self._offsets:
            workspace = self._device.workspace(self._size)
            start = workspace.address
            for at, offset in self._offsets:
                addresses[at] = start + offset
        self._launch(addresses)


class _Setup(NamedTuple):
    """What the setup launches made of the constant inputs, while those held `values`."""

    values: list[bytearray]
    made: dict[int, Memory]


class DirectCalls:
    """Runs a kernel on the tensors' own memory, from any number of threads."""

    def __init__(self, device: Host | Gpu) -> None:
        self._device = device
        module, steps, fixed, free, *_ = device.parts
        self._module = module
        self._inputs = list(free)
        self._count = len(positions(module, "output"))
        self._returned = [(at, module.arrays[at], getattr(torch, module.arrays[at].dtype)) for at in returned(module)]
        self._fixed = device.fixed()
        self._addresses = [self._fixed.get(at, 0) for at in range(len(module.arrays))]
        if device.device.type == "cpu":
            require_memory(sum(nbytes(array) for _, array, _ in self._returned), "Running this kernel")

        placed = {*fixed, *free, *returned(module)}
        self._whole = _Stage(device, steps, placed)
        once = runnable_once(module, {*fixed, *(at for at in free if free[at].constant)})
        once = {launch for launch in once if only(steps, [launch])}
        written = {at for launch in once for at in launch.writes}
        # Results must be new in every call. To see whether a weight on a GPU has changed, a call would have to wait.
        self._keeps_setup = isinstance(device, Host) and bool(once) and written.isdisjoint(placed)
        if self._keeps_setup:
            rest = set(module.launches) - once
            read = {at for launch in once for at in touched(launch)}
            self._constants = [number for number, at in enumerate(free) if at in read]
            self._kept = written.intersection(at for launch in rest for at in touched(launch))
            self._setup = _Stage(device, only(steps, once), placed | self._kept)
            self._rest = _Stage(device, only(steps, rest), placed | self._kept)
        self._last_setup: _Setup | None = None

    def __call__(self, tensors: Tensors) -> list[torch.Tensor]:
        device = self._device
        with device.queue() as is_captured:
            addresses = self._addresses.copy()
            # A copy must outlive the launches. On a GPU the allocator sees to that, since they share its stream.
            packed = list(map(self._packed, tensors))
            for at, tensor in zip(self._inputs, packed, strict=True):
                addresses[at] = tensor.data_ptr()
            results = self._new_results(addresses)
            if self._keeps_setup:
                setup = self._set_up(packed, addresses)
                for at, memory in setup.made.items():
                    addresses[at] = memory.address
                self._rest.run(addresses)
            else:
                self._whole.run(addresses)
            if len(results) == self._count:
                return results
            # In a capture nothing has run, so there is nothing to report.
            if not is_captured and any(alarm.item() for alarm in results[self._count :]):
                device.parts.explain_alarm(tuple(tensor.cpu() for tensor in tensors))
            return results[: self._count]

    def _packed(self, tensor: torch.Tensor) -> torch.Tensor:
        if tensor.is_contiguous() and not tensor.data_ptr() % self._device.alignment:
            return tensor
        return tensor.clone(memory_format=torch.contiguous_format)

    def _new_results(self, addresses: list[int]) -> list[torch.Tensor]:
        """The outputs and then the alarms, with their first values. Their addresses are filled in."""
        results = []
        for at, array, dtype in self._returned:
            result = torch.empty(array.shape, dtype=dtype, device=self._device.device)
            addresses[at] = result.data_ptr()
            if array.copy_of is not None:
                self._device.copy(addresses[at], addresses[array.copy_of], nbytes(array))
            elif at in self._fixed:
                self._device.copy(addresses[at], self._fixed[at], nbytes(array))
            elif array.role == "alarm":
                result.zero_()
            results.append(result)
        return results

    def _set_up(self, packed: Tensors, addresses: list[int]) -> _Setup:
        """Every byte is compared, since PyTorch's version counter misses writes through `.data` or NumPy."""
        assert isinstance(self._device, Host)
        values = [_bytes_of(packed[number]) for number in self._constants]
        setup = self._last_setup
        if setup and setup.values == values:
            return setup
        made = {at: self._device.lasting(nbytes(self._module.arrays[at])) for at in self._kept}
        setup = _Setup(list(map(bytearray, values)), made)
        for at, memory in made.items():
            addresses[at] = memory.address
        self._setup.run(addresses)
        self._last_setup = setup
        return setup


class PlainCalls:
    """For host tensors and a kernel that needs the worker process: for an emulator, or to reach a device."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel

    def __call__(self, tensors: Tensors) -> list[torch.Tensor]:
        results = self._kernel(*tensors)
        return list(map(_as_tensor, results if isinstance(results, tuple) else [results]))


def calls_for(kernel: Kernel, device: torch.device) -> DirectCalls | PlainCalls:
    """How `kernel` runs on tensors that lie on `device`."""
    kind = kernel.target.kind
    if device.type == "cuda" and kind == "cuda":
        return DirectCalls(Gpu(kernel, device))
    if device.type != "cpu":
        raise WorkbenchError(f"A kernel for '{kind}' cannot read tensors on '{device}'. Move them to the CPU.")
    return DirectCalls(Host(kernel)) if kind in ("cpu", "c") else PlainCalls(kernel)


def _bytes_of(tensor: torch.Tensor) -> Any:
    """The memory of a contiguous tensor on the host. A `bytearray` compares itself with it as fast as memcmp."""
    return (ctypes.c_char * tensor.nbytes).from_address(tensor.data_ptr())


def _as_tensor(values: np.ndarray) -> torch.Tensor:
    """A copy from PyTorch's allocator, whose alignment compiled code relies on."""
    result = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), device="cpu")
    result.reshape(-1).view(torch.uint8).numpy()[:] = as_bytes(values)
    return result
