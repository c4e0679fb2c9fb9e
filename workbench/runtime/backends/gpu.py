"""Runs and times a CUDA module on a GPU. CuPy holds the arrays, loads the cubin and launches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Module, Symbol
from workbench.errors import WorkbenchError
from workbench.runtime.backends.graph_timing import Replay, sample_graph
from workbench.runtime.memory import POISON, Arrays, as_bytes, typed
from workbench.runtime.steps import Steps, calls, launch_arguments, names, nbytes
from workbench.runtime.worker import GpuFault
from workbench.targets import Target, devices
from workbench.toolchain.activity import note
from workbench.toolchain.nvrtc import Cubin, compile_cuda
from workbench.toolchain.nvrtc_library import extra_for


def why_no_gpu(module: Module) -> str | None:
    """Why this machine's GPU cannot run the module, or None if it can."""
    gpu = devices.installed_gpu()
    if gpu is None:
        return devices.driver_failure() or "this machine has no CUDA GPU"
    reason = why_unfit(module, limits_of(gpu.capability))
    if reason:
        return reason
    if find_spec("cupy") is None:
        return f"using the {gpu.name} needs CuPy ({cupy_command()})"
    return None


def cupy_command() -> str:
    """The command that installs CuPy on a machine that has none. A second, for another CUDA, would spoil the first."""
    gpu = devices.installed_gpu()
    extra = extra_for(gpu.capability, gpu.cuda_version) if gpu else "gpu"
    return f"pip install 'loop-workbench[{extra}]'"


def why_other_architecture(target: Target, capability: int) -> str | None:
    """A newer GPU runs an older one's source, unless that is tied to one chip ("a") or to one family ("f")."""
    arch = str(target.arch)
    wanted = target.gpu.capability
    runs = capability >= wanted
    if arch.endswith("a"):
        runs = capability == wanted
    elif arch.endswith("f"):
        runs = runs and capability // 10 == wanted // 10
    if not runs:
        return f"this machine's GPU is sm_{capability}, which cannot run code for {arch}"
    return None


def limits_of(capability: int) -> devices.Gpu:
    """The limits of this machine's GPU of that architecture: its driver's figures, where there are any."""
    return Target("cuda", arch=f"sm_{capability}").gpu


def why_unfit(module: Module, gpu: devices.Gpu) -> str | None:
    """Why a GPU with these limits cannot run the module, or None if it can."""
    reason = why_other_architecture(module.target, gpu.capability)
    if reason:
        return reason
    shared = max((launch.static_shared_bytes + launch.dynamic_shared_bytes for launch in module.launches), default=0)
    if shared > gpu.shared_per_block:
        return f"this machine's GPU, an {gpu.name}, cannot give a thread block {shared} bytes of shared memory"
    local = max((launch.local_bytes for launch in module.launches), default=0)
    if local > gpu.local_per_thread:
        return f"this machine's GPU has too little memory to give each of its threads {local} bytes of local memory"
    return None


def compile_for(module: Module, capability: int) -> Cubin:
    """The module compiled for the GPU that will run it, which may be newer than its target."""
    if capability == module.target.gpu.capability:
        return compile_cuda(module)  # which keeps the suffix of an architecture such as sm_90a
    return compile_cuda(module, f"sm_{capability}")


@contextmanager
def cuda_errors() -> Iterator[Any]:
    """CuPy, with its errors turned into ours."""
    try:
        import cupy
    except ImportError as error:
        if find_spec("cupy"):
            raise WorkbenchError(f"Using the GPU needs CuPy, which is installed but does not load: {error}") from None
        raise WorkbenchError(f"Using the GPU needs CuPy. Run: {cupy_command()}") from None
    try:
        yield cupy
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise WorkbenchError(f"The GPU has too little free memory for this kernel's arrays. {error}") from None
    except (cupy.cuda.runtime.CUDARuntimeError, cupy.cuda.driver.CUDADriverError) as error:
        raise GpuFault(f"The GPU reported an error: {error}") from None


def upload(cupy: Any, values: Values) -> Any:
    """Arrays live on the device as plain bytes, which every element type can be."""
    return cupy.asarray(as_bytes(values), blocking=True)


class LoadedModule:
    """A module's kernels on the current device. Each load has constant memory of its own, whatever its source."""

    def __init__(self, cupy: Any, module: Module) -> None:
        capability = int(cupy.cuda.Device().compute_capability)
        reason = why_unfit(module, limits_of(capability))
        if reason:
            raise WorkbenchError(f"The kernel cannot run on the GPU: {reason}.")
        self.cupy = cupy
        self.module = module
        # Unlike a RawModule, which CuPy remembers for good, this is unloaded when it is dropped.
        code = cupy.cuda.Module()
        code.load(compile_for(module, capability).binary)
        self.functions = {launch.name: code.get_function(launch.name) for launch in module.launches}
        self.addresses = {symbol: code.get_global_var(symbol.name) for symbol in module.symbols}
        self.settled: set[Symbol] = set()  # those that `enqueue` need not fill
        driver = cupy.cuda.driver
        for name, function in self.functions.items():
            size = max(launch.dynamic_shared_bytes for launch in module.launches if launch.name == name)
            if size:
                driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def allocate(self, given: Mapping[int, Any], poison: bool) -> list[Any]:
        """Device memory for every array, of which `given` already has some."""
        arrays = []
        for position, array in enumerate(self.module.arrays):
            if position in given:
                arrays.append(given[position])
                continue
            fresh = self.cupy.empty(nbytes(array), np.uint8)
            if poison:
                fresh.data.memset_async(POISON, nbytes(array))  # `fill` would have CuPy compile a kernel
            arrays.append(fresh)
        return arrays

    def enqueue(self, steps: Steps, arrays: Sequence[Any]) -> None:
        """Launch on the current stream. A symbol that is not settled is filled there too, before it is read.

        Each of `arrays` is CuPy's, or is an address as an `np.uint64`, which a launch takes by value.
        """
        filled = set(self.settled)
        for launch, counters in calls(steps):
            for symbol in launch.symbols:
                if symbol not in filled:
                    self._fill(symbol, arrays[symbol.array])
                    filled.add(symbol)
            arguments = launch_arguments(launch, arrays, counters)
            self.functions[launch.name](launch.grid, launch.block, arguments, launch.dynamic_shared_bytes)
            filled -= {symbol for symbol in filled if symbol.array in launch.writes}

    def settle(self, arrays: Mapping[int, Any]) -> None:
        """Fill the symbols that come from `arrays`, which will not change. Any stream may read them afterwards."""
        self.settled = {symbol for symbol in self.addresses if symbol.array in arrays}
        for symbol in self.settled:
            self._fill(symbol, arrays[symbol.array])
        if self.settled:
            self.cupy.cuda.get_current_stream().synchronize()

    def _fill(self, symbol: Symbol, array: Any) -> None:
        cuda = self.cupy.cuda
        size = nbytes(self.module.arrays[symbol.array])
        stream = cuda.get_current_stream()
        source = int(array) if isinstance(array, np.uint64) else array.data.ptr
        cuda.runtime.memcpyAsync(self.addresses[symbol], source, size, cuda.runtime.memcpyDefault, stream.ptr)


class GpuRunner:
    """Copies host arrays to the first GPU, and runs or times a module there."""

    def __init__(self, module: Module) -> None:
        gpu = devices.installed_gpu()
        self.module = module
        self.where = f"GPU ({gpu.name})" if gpu else "GPU"

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        with self._on_device(given) as (code, arrays, stream):
            for step in steps:
                note(f"running the launch {names((step,))} on the GPU")
                try:
                    with cuda_errors():
                        code.enqueue((step,), arrays)
                        stream.synchronize()
                except GpuFault as fault:
                    raise GpuFault(f"The launch {names((step,))} failed. {fault}") from None
            return {position: typed(arrays[position].get(), self.module.arrays[position]) for position in wanted}

    def time(self, parts: Sequence[Steps], given: Arrays) -> list[list[float]]:
        """Samples of the microseconds that each of `parts` takes. Each may use what the earlier ones wrote."""
        with self._on_device(given) as (code, arrays, stream):
            return [_sample(code, steps, arrays, stream) for steps in parts]

    @contextmanager
    def _on_device(self, given: Arrays) -> Iterator[tuple[LoadedModule, list[Any], Any]]:
        with cuda_errors() as cupy:
            code = LoadedModule(cupy, self.module)
            with cupy.cuda.Stream(non_blocking=True) as stream:  # the default stream cannot be captured
                arrays = code.allocate({at: upload(cupy, values) for at, values in given.items()}, poison=True)
                try:
                    yield code, arrays, stream
                finally:  # an idle worker should not sit on the caller's GPU memory
                    arrays.clear()
                    cupy.get_default_memory_pool().free_all_blocks()


def _sample(code: LoadedModule, steps: Steps, arrays: list[Any], stream: Any) -> list[float]:
    note(f"timing the launch {names(steps)} on the GPU")
    cuda = code.cupy.cuda
    start, end = cuda.Event(), cuda.Event()
    # Filling constant memory is setup, and is timed only where a launch writes the array in every call.
    changing = {position for launch in code.module.launches if not launch.setup for position in launch.writes}
    code.settle({position: array for position, array in enumerate(arrays) if position not in changing})

    def capture(count: int) -> Replay:
        stream.begin_capture()
        for _ in range(count):
            code.enqueue(steps, arrays)
        graph = stream.end_capture()

        def replay() -> float:
            start.record(stream)
            graph.launch(stream)
            end.record(stream)
            end.synchronize()
            return 1000 * float(cuda.get_elapsed_time(start, end))

        return replay

    code.enqueue(steps, arrays)  # CUDA loads a kernel at its first launch
    return sample_graph(capture, nodes=sum(1 for _ in calls(steps)))
