"""Runs and times a CUDA module on a GPU. CuPy holds the arrays, loads the cubin and launches."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.ir.dtypes import numpy_dtype
from workbench.reference.evaluate import Values
from workbench.runtime.backends.graph_timing import Replay, sample_graph
from workbench.runtime.memory import POISON, Arrays
from workbench.runtime.steps import Steps, calls, names, nbytes
from workbench.runtime.worker import GpuFault, note
from workbench.targets import Target, devices
from workbench.toolchain.nvrtc import Cubin, compile_cuda
from workbench.toolchain.nvrtc_library import extra_for


def why_no_gpu(module: Module) -> str | None:
    """Why this machine's GPU cannot run the module, or None if it can."""
    gpu = devices.installed_gpu()
    if gpu is None:
        return devices.driver_failure() or "this machine has no CUDA GPU"
    if reason := why_unfit(module, gpu.capability):
        return reason
    if find_spec("cupy") is None:
        return f"using the {gpu.name} needs CuPy ({cupy_command()})"
    return None


def cupy_command() -> str:
    """For a machine that has no CuPy. A second one, for another CUDA, would spoil the first."""
    gpu = devices.installed_gpu()
    return f"pip install 'loop-workbench[{extra_for(gpu.capability, gpu.cuda_version) if gpu else 'gpu'}]'"


def why_other_architecture(target: Target, capability: int) -> str | None:
    """A newer GPU runs an older one's source, unless that is tied to one chip ("a") or to one family ("f")."""
    arch, wanted = str(target.arch), target.gpu.capability
    newest = {"a": wanted, "f": wanted // 10 * 10 + 9}.get(arch[-1], capability)
    if not wanted <= capability <= newest:
        return f"this machine's GPU is sm_{capability}, which cannot run code for {arch}"
    return None


def why_unfit(module: Module, capability: int) -> str | None:
    if reason := why_other_architecture(module.target, capability):
        return reason
    own = Target("cuda", arch=f"sm_{capability}").gpu
    shared = max((launch.static_shared_bytes + launch.dynamic_shared_bytes for launch in module.launches), default=0)
    if shared > own.shared_per_block:
        return f"this machine's GPU, an sm_{capability}, cannot give a thread block {shared} bytes of shared memory"
    local = max((launch.local_bytes for launch in module.launches), default=0)
    if local > own.local_per_thread:
        return f"this machine's GPU has too little memory to give each of its threads {local} bytes of local memory"
    return None


def compile_for(module: Module, capability: int) -> Cubin:
    return compile_cuda(
        module, module.target.arch if capability == module.target.gpu.capability else f"sm_{capability}"
    )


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
    return cupy.asarray(np.ascontiguousarray(values).reshape(-1).view(np.uint8), blocking=True)


class LoadedModule:
    """A module's kernels on the current device."""

    def __init__(self, cupy: Any, module: Module) -> None:
        capability = int(cupy.cuda.Device().compute_capability)
        if reason := why_unfit(module, capability):
            raise WorkbenchError(f"The kernel cannot run on the GPU: {reason}.")
        self.cupy, self.module = cupy, module
        # Unlike a RawModule, which CuPy remembers for good, this is unloaded when it is dropped.
        code = cupy.cuda.Module()
        code.load(compile_for(module, capability).binary)
        self.functions = {launch.name: code.get_function(launch.name) for launch in module.launches}
        driver = cupy.cuda.driver
        for name, function in self.functions.items():
            if size := max(launch.dynamic_shared_bytes for launch in module.launches if launch.name == name):
                driver.funcSetAttribute(function.ptr, driver.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, size)

    def allocate(self, given: Mapping[int, Any], poison: bool) -> list[Any]:
        """Device memory for every array, of which `given` already has some."""
        arrays = []
        for position, array in enumerate(self.module.arrays):
            arrays.append(given[position] if position in given else self.cupy.empty(nbytes(array), np.uint8))
            if poison and position not in given:
                arrays[-1].data.memset_async(POISON, nbytes(array))  # `fill` would have CuPy compile a kernel
        return arrays

    def enqueue(self, steps: Steps, arrays: Sequence[Any]) -> None:
        """Launch on the current stream."""
        for launch, counters in calls(steps):
            arguments = (*(arrays[position] for position in launch.arrays), *map(np.int64, counters))
            self.functions[launch.name](launch.grid, launch.block, arguments, launch.dynamic_shared_bytes)


class GpuRunner:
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
            described = {position: self.module.arrays[position] for position in wanted}
            return {at: arrays[at].get().view(numpy_dtype(a.dtype)).reshape(a.shape) for at, a in described.items()}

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
