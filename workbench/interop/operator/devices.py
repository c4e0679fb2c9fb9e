"""What running on a tensor's own memory takes on each kind of device. Arrays are passed around as addresses."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

from workbench.arrays import require_memory
from workbench.errors import WorkbenchError
from workbench.runtime.backends.gpu import cuda_errors
from workbench.runtime.backends.in_process import LocalModule, LocalSteps
from workbench.runtime.kernel import Kernel, parts_of
from workbench.runtime.steps import Steps
from workbench.targets.devices import VECTOR_BYTES

Launcher = Callable[[Sequence[int]], None]

_TENSOR_ALIGNMENT = 64  # bytes; of PyTorch's own allocations on the host
_of_thread = threading.local()


class Memory(NamedTuple):
    """Bytes at `address`, which last as long as `owner`."""

    address: int
    owner: Any


class Host:
    """The processor. Parallel loops run on PyTorch's threads, and on as many as `torch.get_num_threads()`."""

    def __init__(self, kernel: Kernel) -> None:
        self.parts = parts_of(kernel)
        self.device = torch.device("cpu")
        # Only intrinsics ask for more than an element's alignment.
        has_intrinsics = any(site.block.intrinsic for site in kernel.program.sites)
        self.alignment = _TENSOR_ALIGNMENT if has_intrinsics else 1
        self._code = LocalModule(self.parts.module, neighbour=torch._C.__file__)
        self._only_queue = nullcontext(False)
        self._fixed = {at: self._aligned(values) for at, values in self.parts.fixed.items()}

    def queue(self) -> AbstractContextManager[bool]:
        """Surrounds a call. It gives whether a graph is being captured."""
        return self._only_queue

    def fixed(self) -> dict[int, int]:
        """The addresses of the bound arrays."""
        return {at: memory.address for at, memory in self._fixed.items()}

    def launcher(self, steps: Steps) -> Launcher:
        run = LocalSteps(self._code, steps).run
        return lambda addresses: run(addresses, torch.get_num_threads())

    def lasting(self, size: int) -> Memory:
        """Memory that outlives the call."""
        require_memory(size, "Running this kernel")
        owner = np.empty(size + _TENSOR_ALIGNMENT, np.uint8)
        start = owner.ctypes.data
        return Memory(start + -start % _TENSOR_ALIGNMENT, owner)

    def workspace(self, size: int) -> Memory:
        """Memory for one call. All operators share a thread's, since fresh pages cost more than many a kernel."""
        if getattr(_of_thread, "size", -1) < size:
            _of_thread.workspace = self.lasting(size)
            _of_thread.size = size
        workspace: Memory = _of_thread.workspace
        return workspace

    def copy(self, to: int, source: int, size: int) -> None:
        ctypes.memmove(to, source, size)

    def _aligned(self, values: np.ndarray) -> Memory:
        """Vectors that straddle cache lines are slow, and NumPy aligns to 16 bytes."""
        values = np.asarray(values, order="C")
        memory = self.lasting(values.nbytes)
        self.copy(memory.address, values.ctypes.data, values.nbytes)
        return memory


class Gpu:
    """A CUDA GPU. CuPy launches on PyTorch's current stream. The methods are those of `Host`."""

    alignment = VECTOR_BYTES

    def __init__(self, kernel: Kernel, device: torch.device) -> None:
        self.device = device
        with torch.cuda.device(device):
            if torch.cuda.is_current_stream_capturing():
                raise WorkbenchError(
                    "The first call for a batch size compiles and loads the kernel, which cannot be done while a CUDA "
                    "graph is captured. Call the operator once before the capture."
                )
        self.parts = parts_of(kernel, settled=True)
        with cuda_errors() as self._cupy, self.queue():
            _, self._fixed = self.parts.device_caller.loaded(self._cupy, device.index)

    @contextmanager
    def queue(self) -> Iterator[bool]:
        # Both libraries use the CUDA runtime's current device, and its primary context.
        with cuda_errors() as cupy, torch.cuda.device(self.device):
            handle = torch.cuda.current_stream(self.device).cuda_stream
            with cupy.cuda.Stream.from_external(_Stream(handle)):
                yield torch.cuda.is_current_stream_capturing()

    def fixed(self) -> dict[int, int]:
        return {at: array.data.ptr for at, array in self._fixed.items()}

    def launcher(self, steps: Steps) -> Launcher:
        launch = partial(self.parts.device_caller.launch, self._cupy, self.device.index, steps)
        return lambda addresses: launch(list(map(np.uint64, addresses)))

    def workspace(self, size: int) -> Memory:
        owner = torch.empty(size, dtype=torch.uint8, device=self.device)
        return Memory(owner.data_ptr(), owner)

    def copy(self, to: int, source: int, size: int) -> None:
        cuda = self._cupy.cuda
        cuda.runtime.memcpyAsync(to, source, size, cuda.runtime.memcpyDefault, cuda.get_current_stream().ptr)


class _Stream(NamedTuple):
    """A stream by the CUDA stream protocol, which older releases of PyTorch lack."""

    handle: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.handle
