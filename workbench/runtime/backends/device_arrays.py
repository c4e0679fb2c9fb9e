"""Calls on arrays that are already on a GPU. They run in the caller's process, on CuPy's current stream."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from threading import Lock
from typing import Any

import numpy as np

from workbench.arrays import Values, check_argument, host_argument, is_tensor, plain_tensor
from workbench.codegen.module import Module, launches_in
from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.runtime.backends.gpu import LoadedModule, cuda_errors, upload
from workbench.runtime.destinations import as_stored, footprint, require_apart, writable_tensor
from workbench.runtime.memory import Arrays, typed
from workbench.runtime.steps import Steps, cleared_alarms, positions, returned, with_copies
from workbench.targets.devices import VECTOR_BYTES

_DLPACK_CUDA = (2, 13)  # device memory and managed memory


def on_device(argument: Any) -> bool:
    """Whether `argument` is an array in a CUDA GPU's memory."""
    if type(argument) is np.ndarray:
        return False
    if is_tensor(argument):
        return bool(argument.is_cuda)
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

    def __call__(
        self, buffers: Mapping[int, Buffer], arguments: tuple[Any, ...], out: Mapping[Buffer, Any]
    ) -> tuple[list[Any], list[Any]]:
        """The outputs as CuPy arrays and then the alarms; and CuPy's view of each of `out`.

        `buffers` has each argument's input, by its position. An output that could be computed in its view is that
        view. `deliver` copies the others there.
        """
        if self.module.target.kind != "cuda":
            kernel = "An OpenCL kernel" if self.module.target.is_gpu else "A CPU kernel"
            raise WorkbenchError(f"{kernel} cannot read arrays on a GPU, or write them. Use arrays on the host.")
        with cuda_errors() as cupy:
            on_gpu: dict[int, Any] = {}
            on_host: dict[int, Values] = {}
            for (position, buffer), argument in zip(buffers.items(), arguments, strict=True):
                if on_device(argument):
                    on_gpu[position] = _as_cupy(cupy, buffer, argument)
                else:
                    on_host[position] = host_argument(buffer, argument)
            views = {buffer: _destination(cupy, buffer, array) for buffer, array in out.items()}
            device, *others = {array.device.id for array in (*on_gpu.values(), *views.values())}
            if others:
                raise WorkbenchError("The arrays are on different GPUs. Move them to one.")
            if views:
                read = [
                    (buffer, footprint(_as_cupy(cupy, buffer, as_stored(argument))))
                    for buffer, argument in zip(buffers.values(), arguments, strict=True)
                    if on_device(argument)
                ]
                require_apart([(buffer, footprint(view)) for buffer, view in views.items()], read)
            with cupy.cuda.Device(device):
                given = {position: upload(cupy, values) for position, values in on_host.items()}
                given |= {position: _packed(array) for position, array in on_gpu.items()}
                outputs = self._enqueue(cupy, device, given, self._written_directly(list(views.values())))
                _finish_for_others(cupy, arguments)
                count = len(positions(self.module, "output"))
                return outputs[:count] + [_alarm_on_host(cupy, alarm) for alarm in outputs[count:]], [*views.values()]

    def loaded(self, cupy: Any, device: int) -> tuple[LoadedModule, dict[int, Any]]:
        """The code and the fixed arrays on the current device, which is `device`."""
        if device not in self.resident:
            uploaded = {position: upload(cupy, values) for position, values in self.fixed.items()}
            loaded = LoadedModule(cupy, self.module)
            loaded.settle(uploaded)
            self.resident.setdefault(device, (loaded, uploaded))
        return self.resident[device]

    def launch(self, cupy: Any, device: int, steps: Steps, arrays: Sequence[Any]) -> None:
        """Start `steps` on the current stream, with an array or an address for each of the module's arrays."""
        code, _ = self.resident[device]
        if all(code.settled.issuperset(launch.symbols) for launch in launches_in(steps)):
            code.enqueue(steps, arrays)
        else:
            self._enqueue_in_turn(cupy, device, steps, arrays)

    def _written_directly(self, views: list[Any]) -> dict[int, Any]:
        """Those that the launches can fill, by position. With an alarm there is none, since the call may yet fail."""
        if positions(self.module, "alarm"):
            return {}
        return {
            position: view
            for position, view in zip(positions(self.module, "output"), views, strict=False)
            if _is_packed(view) and position not in self.fixed and self.module.arrays[position].copy_of is None
        }

    def _enqueue(self, cupy: Any, device: int, given: dict[int, Any], direct: dict[int, Any]) -> list[Any]:
        """Start the launches on the current device, which is `device`, and return the arrays that they will fill."""
        code, fixed = self.loaded(cupy, device)
        outputs = returned(self.module)
        known = fixed | given | direct
        for position in cleared_alarms(self.module, fixed):
            known[position] = cupy.zeros(1, np.int32)  # unlike an upload, this can be captured
        for position in outputs:
            if position in fixed:  # the caller may change what it is handed
                known[position] = fixed[position].copy()
        known = with_copies(self.module, known, lambda array: array.copy())
        arrays = code.allocate(known, poison=False)
        self.launch(cupy, device, self.steps, arrays)
        return [direct[at] if at in direct else typed(arrays[at], self.module.arrays[at]) for at in outputs]

    def _enqueue_in_turn(self, cupy: Any, device: int, steps: Steps, arrays: Sequence[Any]) -> None:
        """Calls that fill constant memory share it, so each waits for the last, whatever its stream or thread."""
        code, _ = self.resident[device]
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
                code.enqueue(steps, arrays)
            finally:
                self._last_call[device].record(stream)


def deliver(outputs: Sequence[Any], views: Sequence[Any], out: Sequence[Any]) -> None:
    """Finish a call with `out`, given what `DeviceCaller` returned."""
    with cuda_errors() as cupy, cupy.cuda.Device(views[0].device.id):
        for output, view in zip(outputs, views, strict=False):
            if output is not view:
                cupy.copyto(view, output)
        _finish_for_others(cupy, out)


def _alarm_on_host(cupy: Any, alarm: Any) -> Any:
    """This waits for the launches. In a graph's capture nothing has run, so there is nothing to report."""
    return np.zeros(1, np.int32) if cupy.cuda.get_current_stream().is_capturing() else alarm.get()


def _finish_for_others(cupy: Any, arrays: Sequence[Any]) -> None:
    """Another library orders its work by its own streams. Once the call returns, it may read or reuse its arrays."""
    if any(on_device(array) and not isinstance(array, cupy.ndarray) for array in arrays):
        stream = cupy.cuda.get_current_stream()
        if not stream.is_capturing():  # then nothing runs yet, and the graph keeps the order
            stream.synchronize()


def _as_cupy(cupy: Any, buffer: Buffer, argument: Any) -> Any:
    return _view(cupy, buffer, plain_tensor(buffer, argument) if is_tensor(argument) else argument, "input")


def _destination(cupy: Any, buffer: Buffer, array: Any) -> Any:
    if not on_device(array):
        raise WorkbenchError(f"The output {buffer.name} is on the host, and other arrays of the call are on a GPU.")
    if is_tensor(array):
        array = writable_tensor(buffer, array)
    elif not isinstance(array, cupy.ndarray) and _is_read_only(array):
        raise WorkbenchError(f"The output {buffer.name} is read-only.")
    return _view(cupy, buffer, array, "output")


def _is_read_only(array: Any) -> bool:
    """CuPy has no read-only arrays, and so drops the flag."""
    interface = getattr(array, "__cuda_array_interface__", None)
    return bool(interface and interface["data"][1])


def _view(cupy: Any, buffer: Buffer, argument: Any, role: str) -> Any:
    try:
        foreign = hasattr(argument, "__dlpack__") and not isinstance(argument, cupy.ndarray)
        array = cupy.from_dlpack(argument) if foreign else cupy.asarray(argument)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise WorkbenchError(f"The {role} {buffer.name} cannot be read as a CuPy array: {error}") from None
    check_argument(buffer, array.shape, array.dtype.name, role)
    return array


def _is_packed(array: Any) -> bool:
    """Generated code assumes row-major arrays on a vector boundary, which a slice need not be."""
    return bool(array.flags.c_contiguous and array.data.ptr % VECTOR_BYTES == 0)


def _packed(array: Any) -> Any:
    return array if _is_packed(array) else array.copy(order="C")
