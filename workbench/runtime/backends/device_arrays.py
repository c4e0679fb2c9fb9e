"""Calls on arrays that are already on a GPU. They run in the caller's process, on CuPy's current stream."""

from __future__ import annotations

from collections.abc import Mapping
from threading import Lock
from typing import Any

import numpy as np

from workbench.arrays import Values, check_argument, host_argument
from workbench.codegen.module import Module, launches_in
from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.runtime.backends.gpu import LoadedModule, cuda_errors, upload
from workbench.runtime.memory import Arrays, typed
from workbench.runtime.steps import Steps, cleared_alarms, positions, returned, with_copies
from workbench.targets.devices import VECTOR_BYTES

_DLPACK_CUDA = (2, 13)  # device memory and managed memory


def on_device(argument: Any) -> bool:
    """Whether `argument` is an array in a CUDA GPU's memory."""
    if type(argument) is np.ndarray:
        return False
    if hasattr(argument, "__dlpack_device__") and not isinstance(argument, type):
        return argument.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(argument, "__cuda_array_interface__")


def host_copy(buffer: Buffer, argument: Any) -> Values:
    """A NumPy copy of an argument for `buffer`, wherever it lies."""
    if not on_device(argument):
        return host_argument(buffer, argument).copy()
    with cuda_errors() as cupy:
        return host_argument(buffer, _as_cupy(cupy, buffer, argument).get())


class DeviceCaller:
    """Runs `steps`. The loaded code and the `fixed` arrays stay on each device that has been used."""

    def __init__(self, module: Module, steps: Steps, fixed: Arrays) -> None:
        self.module = module
        self.steps = steps
        self.fixed = fixed
        self.resident: dict[int, tuple[LoadedModule, dict[int, Any]]] = {}
        self._last_call: dict[int, Any] = {}  # for each device, an event that follows the last call to fill a symbol
        self._filling = Lock()

    def __reduce__(self) -> tuple[object, ...]:
        """What is on a device belongs to this process, and is loaded again where it is needed."""
        return DeviceCaller, (self.module, self.steps, self.fixed)

    def __call__(self, buffers: Mapping[int, Buffer], arguments: tuple[Any, ...]) -> list[Any]:
        """The outputs as CuPy arrays, and then the alarms. `buffers` has each argument's input, by its position."""
        if self.module.target.kind != "cuda":
            kernel = "An OpenCL kernel" if self.module.target.is_gpu else "A CPU kernel"
            raise WorkbenchError(f"{kernel} cannot read arrays on a GPU. Copy them to the host first.")
        with cuda_errors() as cupy:
            on_gpu: dict[int, Any] = {}
            on_host: dict[int, Values] = {}
            has_foreign_array = False
            for (position, buffer), argument in zip(buffers.items(), arguments, strict=True):
                if on_device(argument):
                    on_gpu[position] = _as_cupy(cupy, buffer, argument)
                    has_foreign_array |= not isinstance(argument, cupy.ndarray)
                else:
                    on_host[position] = host_argument(buffer, argument)
            device, *others = {array.device.id for array in on_gpu.values()}
            if others:
                raise WorkbenchError("The inputs are on different GPUs. Move them to one.")
            with cupy.cuda.Device(device):
                given = {position: upload(cupy, values) for position, values in on_host.items()}
                given |= {position: _packed(array) for position, array in on_gpu.items()}
                outputs = self._enqueue(cupy, device, given)
                if has_foreign_array:
                    _finish_reading(cupy.cuda.get_current_stream())
                count = len(positions(self.module, "output"))
                return outputs[:count] + [_alarm_on_host(cupy, alarm) for alarm in outputs[count:]]

    def _enqueue(self, cupy: Any, device: int, given: dict[int, Any]) -> list[Any]:
        """Start the launches on the current device, which is `device`, and return the arrays that they will fill."""
        if device not in self.resident:
            uploaded = {position: upload(cupy, values) for position, values in self.fixed.items()}
            loaded = LoadedModule(cupy, self.module)
            loaded.settle(uploaded)
            self.resident[device] = loaded, uploaded
        code, fixed = self.resident[device]
        outputs = returned(self.module)
        known = fixed | given
        for position in cleared_alarms(self.module, fixed):
            known[position] = cupy.zeros(1, np.int32)  # unlike an upload, this can be captured
        for position in outputs:
            if position in fixed:  # the caller may change what it is handed
                known[position] = fixed[position].copy()
        known = with_copies(self.module, known, lambda array: array.copy())
        arrays = code.allocate(known, poison=False)
        if all(code.settled.issuperset(launch.symbols) for launch in launches_in(self.steps)):
            code.enqueue(self.steps, arrays)
        else:
            self._enqueue_in_turn(cupy, device, code, arrays)
        return [typed(arrays[position], self.module.arrays[position]) for position in outputs]

    def _enqueue_in_turn(self, cupy: Any, device: int, code: LoadedModule, arrays: list[Any]) -> None:
        """Calls that fill constant memory share it, so each waits for the last, whatever its stream or thread."""
        stream = cupy.cuda.get_current_stream()
        if stream.is_capturing():
            raise WorkbenchError(
                "This kernel fills its constant memory on every call, so it cannot be captured in a CUDA graph: a "
                "replay could overwrite what another call is reading. Fix its constant inputs with kernel.bind(...), "
                "and call the bound kernel once before capturing it."
            )
        with self._filling:
            if device in self._last_call:
                stream.wait_event(self._last_call[device])
            else:
                self._last_call[device] = cupy.cuda.Event(disable_timing=True)
            try:
                code.enqueue(self.steps, arrays)
            finally:
                self._last_call[device].record(stream)


def _alarm_on_host(cupy: Any, alarm: Any) -> Any:
    """This waits for the launches. In a graph's capture nothing has run, so there is nothing to report."""
    return np.zeros(1, np.int32) if cupy.cuda.get_current_stream().is_capturing() else alarm.get()


def _finish_reading(stream: Any) -> None:
    """Another library orders its work by its own streams. Once the call returns, it may change or reuse an input."""
    if not stream.is_capturing():  # then nothing runs yet, and the graph keeps the order
        stream.synchronize()


def _as_cupy(cupy: Any, buffer: Buffer, argument: Any) -> Any:
    try:
        foreign = hasattr(argument, "__dlpack__") and not isinstance(argument, cupy.ndarray)
        array = cupy.from_dlpack(argument) if foreign else cupy.asarray(argument)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise WorkbenchError(f"The input {buffer.name} cannot be read as a CuPy array: {error}") from None
    check_argument(buffer, array.shape, array.dtype)
    return array


def _packed(array: Any) -> Any:
    """Generated code assumes row-major arrays on a vector boundary, which a slice need not be."""
    if array.flags.c_contiguous and array.data.ptr % VECTOR_BYTES == 0:
        return array
    return array.copy(order="C")
