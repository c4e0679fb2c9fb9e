"""As much of CuPy as the runtime uses. Kernels are Python functions, and time passes only when one runs."""

import ctypes
from contextlib import contextmanager, nullcontext
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace

import numpy as np


class DeviceArray:
    def __init__(self, values, device=0):
        self.values, self.device = values, SimpleNamespace(id=device)
        self.shape, self.dtype, self.flags = values.shape, values.dtype, values.flags
        self.data = SimpleNamespace(ptr=values.ctypes.data, memset_async=lambda byte, size: values[:size].fill(byte))
        self.strides, self.get = values.strides, values.copy

    def __dlpack_device__(self):
        return 2, self.device.id

    def copy(self, order="C"):
        return DeviceArray(self.values.copy(order))

    def view(self, dtype):
        return DeviceArray(self.values.view(dtype))

    def reshape(self, shape):
        return DeviceArray(self.values.reshape(shape))


def at_address(address):
    """A pointer has no length, so a kernel that is given one must take only the part that it needs."""
    return DeviceArray(np.frombuffer((ctypes.c_char * 2**16).from_address(int(address)), "float32"))


class OutOfMemoryError(MemoryError):
    pass


class CudaError(RuntimeError):
    pass


class FakeGpu:
    """`kernels` maps a name to a function of flat float32 arrays and counters, which returns its microseconds.

    It finds the `__constant__` arrays of its own load of the module in `constants`, by name.
    """

    def __init__(self, kernels):
        self.kernels, self.clock, self.captured = kernels, 0.0, None
        self.launched, self.graph_sizes, self.shared_limits = [], [], {}
        self.finished = 0  # the launches that the host has waited for
        self.constants, self.fills, self.waits = {}, 0, []
        self.cupy = cupy = ModuleType("cupy")
        cupy.__spec__, cupy.ndarray = ModuleSpec("cupy", None), DeviceArray
        cupy.empty = lambda shape, dtype: DeviceArray(np.zeros(shape, dtype))
        cupy.asarray = lambda a, blocking=False: a if isinstance(a, DeviceArray) else DeviceArray(a.copy())
        cupy.copyto = lambda to, source: np.copyto(to.values, source.values)
        cupy.from_dlpack = lambda foreign: foreign.__dlpack__()
        cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=lambda: None)
        stream = SimpleNamespace(synchronize=self.synchronize, begin_capture=self.begin, end_capture=self.end)
        stream.is_capturing = lambda: self.captured is not None
        stream.ptr, stream.wait_event = 0, lambda event: self.waits.append(event.launched)

        def new_stream(non_blocking):
            return nullcontext(stream)

        @contextmanager
        def from_external(foreign):
            version, handle = foreign.__cuda_stream__()
            assert version == 0
            previous, stream.ptr = stream.ptr, handle
            try:
                yield stream
            finally:
                stream.ptr = previous

        new_stream.from_external = from_external
        cupy.cuda = SimpleNamespace(
            get_current_stream=lambda: stream,
            Device=type("Device", (nullcontext,), {"compute_capability": "90"}),
            Module=self.module,
            Stream=new_stream,
            Event=self.event,
            get_elapsed_time=lambda start, end: (end.time - start.time) / 1000,
            memory=SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
            runtime=SimpleNamespace(CUDARuntimeError=CudaError, memcpyDefault=4, memcpyAsync=self.copy),
            driver=SimpleNamespace(
                CUDADriverError=CudaError,
                CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES=8,
                funcSetAttribute=lambda name, attribute, size: self.shared_limits.update({name: size}),
            ),
        )

    def synchronize(self):
        assert self.captured is None
        self.finished = len(self.launched)

    def load(self, cubin):
        assert cubin.startswith(b"\x7fELF")

    def module(self):
        constants = {}
        return SimpleNamespace(
            load=self.load,
            get_function=lambda name: self.function(name, constants),
            get_global_var=lambda name: constants.setdefault(name, np.zeros(2**14, "float32")).ctypes.data,
        )

    def copy(self, to, source, size, kind, stream):
        def run():
            self.fills += 1
            self.clock += 2
            ctypes.memmove(to, source, size)

        run() if self.captured is None else self.captured.append(run)

    def function(self, name, constants):
        def launch(grid, block, arguments, shared_mem):
            def run():
                self.launched.append(name)
                self.constants = constants
                self.clock += self.kernels[name](*values)

            arrays = [argument for argument in arguments if not isinstance(argument, np.int64)]
            arrays = [at_address(array) if isinstance(array, np.uint64) else array for array in arrays]
            assert all(array.flags.c_contiguous and array.data.ptr % 16 == 0 for array in arrays)
            values = [*(array.values.reshape(-1).view("float32") for array in arrays), *arguments[len(arrays) :]]
            if shared_mem > self.shared_limits.get(name, 48 * 1024):
                raise CudaError("CUDA_ERROR_INVALID_VALUE")
            run() if self.captured is None else self.captured.append(run)

        launch.ptr = name
        return launch

    def event(self, disable_timing=False):
        event = SimpleNamespace(synchronize=lambda: None)
        event.record = lambda stream: vars(event).update(time=self.clock, launched=len(self.launched))
        return event

    def begin(self):
        self.captured = []

    def end(self):
        runs, self.captured = self.captured, None
        self.graph_sizes.append(len(runs))
        return SimpleNamespace(launch=lambda stream: [run() for run in runs])
