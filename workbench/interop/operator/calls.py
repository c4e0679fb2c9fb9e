"""Calls of one kernel on tensors that are known to fit it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import NamedTuple

import numpy as np
import torch

from workbench.arrays import require_memory
from workbench.errors import WorkbenchError
from workbench.interop.operator.devices import Gpu, Host, Memory
from workbench.interop.operator.stamps import Stamp, is_versioned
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
    """What the setup launches made of the constant inputs, as those were when `stamps` were taken."""

    stamps: list[Stamp]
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
        self._has_setup = bool(once) and written.isdisjoint(placed)  # results must be new in every call
        if self._has_setup:
            rest = set(module.launches) - once
            read = {at for launch in once for at in touched(launch)}
            self._constants = [number for number, at in enumerate(free) if at in read]
            self._kept = written.intersection(at for launch in rest for at in touched(launch))
            self._setup = _Stage(device, only(steps, once), placed | self._kept)
            self._rest = _Stage(device, only(steps, rest), placed | self._kept)
        self._setups: dict[Hashable, _Setup] = {}

    def __call__(self, tensors: Tensors, traced: bool) -> list[torch.Tensor]:
        """`traced` is whether the call may come from compiled code."""
        device = self._device
        with device.queue() as queue:
            addresses = self._addresses.copy()
            # A copy must outlive the launches. On a GPU the allocator sees to that, since they share its stream.
            packed = list(map(self._packed, tensors))
            for at, tensor in zip(self._inputs, packed, strict=True):
                addresses[at] = tensor.data_ptr()
            results = self._new_results(addresses)
            # A graph gets the setup launches too, so that a replay reads the weights as they are then.
            setup = self._set_up(tensors, traced, queue, addresses) if self._has_setup and queue is not None else None
            if setup:
                for at, memory in setup.made.items():
                    addresses[at] = memory.address
                self._rest.run(addresses)
            else:
                self._whole.run(addresses)
            if len(results) == self._count:
                return results
            # In a capture nothing has run, so there is nothing to report.
            if queue is not None and any(alarm.item() for alarm in results[self._count :]):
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

    def _set_up(self, tensors: Tensors, traced: bool, queue: Hashable, addresses: list[int]) -> _Setup | None:
        """The setup for these tensors, or None if there is no telling when they change.

        Each stream has its own, so that none waits for another.
        """
        constants = [tensors[number] for number in self._constants]
        versioned = [is_versioned(tensor, traced) for tensor in constants]
        if isinstance(self._device, Gpu) and not all(versioned):
            return None
        setup = self._setups.get(queue)
        if setup and all(map(Stamp.matches, setup.stamps, constants, versioned)):
            return setup
        made = {at: self._device.lasting(nbytes(self._module.arrays[at])) for at in self._kept}
        setup = _Setup(list(map(Stamp, constants, versioned)), made)
        for at, memory in made.items():
            addresses[at] = memory.address
        self._setup.run(addresses)
        self._setups[queue] = setup
        return setup


class PlainCalls:
    """For host tensors and a kernel that needs the worker process: for an emulator, or to reach a device."""

    def __init__(self, kernel: Kernel) -> None:
        self._kernel = kernel
        has_setup = any(launch.setup for launch in kernel.module.launches)
        self._constants = [number for number, buffer in enumerate(kernel.inputs) if buffer.constant and has_setup]
        self._bound: tuple[list[Stamp], Kernel] | None = None

    def __call__(self, tensors: Tensors, traced: bool) -> list[torch.Tensor]:
        others = [tensor for number, tensor in enumerate(tensors) if number not in self._constants]
        results = self._with_constants(tensors, traced)(*others)
        return list(map(_as_tensor, results if isinstance(results, tuple) else [results]))

    def _with_constants(self, tensors: Tensors, traced: bool) -> Kernel:
        if not self._constants:
            return self._kernel
        constants = [tensors[number] for number in self._constants]
        versioned = [is_versioned(tensor, traced) for tensor in constants]
        bound = self._bound
        if not bound or not all(map(Stamp.matches, bound[0], constants, versioned)):
            named = {self._kernel.inputs[number].name: tensors[number] for number in self._constants}
            bound = self._bound = list(map(Stamp, constants, versioned)), self._kernel.bind(**named)
        return bound[1]


def calls_for(kernel: Kernel, device: torch.device) -> DirectCalls | PlainCalls:
    """How `kernel` runs on tensors that lie on `device`."""
    kind = kernel.target.kind
    if device.type == "cuda" and kind == "cuda":
        return DirectCalls(Gpu(kernel, device))
    if device.type != "cpu":
        raise WorkbenchError(f"A kernel for '{kind}' cannot read tensors on '{device}'. Move them to the CPU.")
    return DirectCalls(Host(kernel)) if kind in ("cpu", "c") else PlainCalls(kernel)


def _as_tensor(values: np.ndarray) -> torch.Tensor:
    """A copy from PyTorch's allocator, whose alignment compiled code relies on."""
    result = torch.empty(values.shape, dtype=getattr(torch, values.dtype.name), device="cpu")
    result.reshape(-1).view(torch.uint8).numpy()[:] = as_bytes(values)
    return result
