"""Calls on arrays that are already on a GPU. They run in the caller's process, on CuPy's current stream."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import numpy_dtype
from workbench.reference.evaluate import Values, check_argument, host_argument
from workbench.runtime.backends.gpu import LoadedModule, cuda_errors, upload
from workbench.runtime.memory import Arrays
from workbench.runtime.steps import Steps, positions, with_copies
from workbench.targets.devices import VECTOR_BYTES

_DLPACK_CUDA = (2, 13)  # device memory and managed memory


def on_device(argument: Any) -> bool:
    if hasattr(argument, "__dlpack_device__") and not isinstance(argument, type):
        return argument.__dlpack_device__()[0] in _DLPACK_CUDA
    return hasattr(argument, "__cuda_array_interface__")


def host_copy(buffer: Buffer, argument: Any) -> Values:
    if not on_device(argument):
        return host_argument(buffer, argument).copy()
    with cuda_errors() as cupy:
        return host_argument(buffer, _as_cupy(cupy, buffer, argument).get())


class DeviceCaller:
    """Runs `steps`. The loaded code and the `fixed` arrays stay on each device that has been used."""

    def __init__(self, module: Module, steps: Steps, fixed: Arrays) -> None:
        self.module, self.steps, self.fixed = module, steps, fixed
        self.resident: dict[int, tuple[LoadedModule, dict[int, Any]]] = {}

    def __reduce__(self) -> tuple[object, ...]:
        """What is on a device belongs to this process, and is loaded again where it is needed."""
        return DeviceCaller, (self.module, self.steps, self.fixed)

    def __call__(self, buffers: Mapping[int, Buffer], arguments: tuple[Any, ...]) -> list[Any]:
        if self.module.target.kind != "cuda":
            kernel = "An OpenCL kernel" if self.module.target.is_gpu else "A CPU kernel"
            raise WorkbenchError(f"{kernel} cannot read arrays on a GPU. Copy them to the host first.")
        with cuda_errors() as cupy:
            pairs = dict(zip(buffers, arguments, strict=True))
            there = {at: _as_cupy(cupy, buffers[at], value) for at, value in pairs.items() if on_device(value)}
            here = {at: host_argument(buffers[at], value) for at, value in pairs.items() if at not in there}
            device, *others = {array.device.id for array in there.values()}
            if others:
                raise WorkbenchError("The inputs are on different GPUs. Move them to one.")
            with cupy.cuda.Device(device):
                if device not in self.resident:
                    uploaded = {at: upload(cupy, values) for at, values in self.fixed.items()}
                    self.resident[device] = LoadedModule(cupy, self.module), uploaded
                code, fixed = self.resident[device]
                outputs = {at: self.module.arrays[at] for at in positions(self.module, "output")}
                given = {at: array.copy() if at in outputs else array for at, array in fixed.items()}
                given |= {at: upload(cupy, values) for at, values in here.items()}
                given |= {at: _packed(array) for at, array in there.items()}
                arrays = code.allocate(with_copies(self.module, given, lambda array: array.copy()), poison=False)
                code.enqueue(self.steps, arrays)
                if not all(isinstance(pairs[at], cupy.ndarray) for at in there):
                    _finish_reading(cupy.cuda.get_current_stream())
                return [arrays[at].view(numpy_dtype(a.dtype)).reshape(a.shape) for at, a in outputs.items()]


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
    return array if array.flags.c_contiguous and array.data.ptr % VECTOR_BYTES == 0 else array.copy(order="C")
