"""Runs an OpenCL module with pyopencl, and times it by the device's profiling events."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from workbench.codegen.module import Module
from workbench.codegen.opencl import work_group
from workbench.errors import BuildError, WorkbenchError
from workbench.ir.dtypes import numpy_dtype
from workbench.runtime.backends.opencl_devices import Device, require_fit
from workbench.runtime.memory import POISON, Arrays, as_bytes
from workbench.runtime.steps import Steps, calls, launch_arguments, names, nbytes
from workbench.runtime.worker import GpuFault
from workbench.toolchain.activity import note

_SAMPLES = 15
_MOST_CALLS_IN_A_SAMPLE = 10
_SAMPLE_US = 1e3
_BUDGET_US = 1e6


class OpenClRunner:
    def __init__(self, module: Module, device: Device) -> None:
        require_fit(module, device)
        self.module = module
        self.where = str(device)
        with _opencl_errors() as cl:
            self.context, self.queue = _context_and_queue(device)
            program = _compiled(cl, self.queue, module.source)
            self.functions = {launch.name: cl.Kernel(program, launch.name) for launch in module.launches}

    def run(self, steps: Steps, given: Arrays, wanted: Iterable[int]) -> Arrays:
        with _opencl_errors() as cl:
            buffers = self._allocate(cl, given)
            for step in steps:
                note(f"running the launch {names((step,))} on the {self.where}")
                self._execute(cl, (step,), buffers)
            results = {}
            for position in wanted:
                array = self.module.arrays[position]
                results[position] = np.empty(array.shape, numpy_dtype(array.dtype))
                cl.enqueue_copy(self.queue, as_bytes(results[position]), buffers[position])
            return results

    def time(self, parts: Sequence[Steps], given: Arrays) -> list[list[float]]:
        """Samples of the microseconds that each of `parts` takes. Each may use what the earlier ones wrote."""
        with _opencl_errors() as cl:
            buffers = self._allocate(cl, given)
            return [self._sample(cl, steps, buffers) for steps in parts]

    def _allocate(self, cl: Any, given: Arrays) -> list[Any]:
        buffers = [cl.Buffer(self.context, cl.mem_flags.READ_WRITE, nbytes(a)) for a in self.module.arrays]
        for position, buffer in enumerate(buffers):
            if position in given:
                cl.enqueue_copy(self.queue, buffer, as_bytes(given[position]))
            else:
                cl.enqueue_fill_buffer(self.queue, buffer, np.uint8(POISON), 0, buffer.size)
        return buffers

    def _execute(self, cl: Any, steps: Steps, buffers: Sequence[Any]) -> float:
        """Run them to the end. Returns the microseconds that the device spent in kernels, without the gaps between."""
        events = []
        for launch, counters in calls(steps):
            group = work_group(launch.block)
            items = tuple(count * size for count, size in zip(launch.grid, group, strict=True))
            arguments = launch_arguments(launch, buffers, counters)
            events.append(self.functions[launch.name](self.queue, items, group, *arguments))
        cl.wait_for_events(events)
        nanoseconds = sum(event.profile.end - event.profile.start for event in events)
        return float(nanoseconds) / 1000

    def _sample(self, cl: Any, steps: Steps, buffers: Sequence[Any]) -> list[float]:
        note(f"timing the launch {names(steps)} on the {self.where}")
        self._execute(cl, steps, buffers)  # a driver may finish compiling at the first launch
        once = max(self._execute(cl, steps, buffers), 1.0)
        count = max(1, min(_MOST_CALLS_IN_A_SAMPLE, int(_SAMPLE_US / once)))
        samples = max(3, min(_SAMPLES, int(_BUDGET_US / once)))
        return [self._execute(cl, steps * count, buffers) / count for _ in range(samples)]


@contextmanager
def _opencl_errors() -> Iterator[Any]:
    """pyopencl, with its errors turned into ours."""
    import pyopencl as cl

    try:
        yield cl
    except cl.MemoryError as error:
        raise WorkbenchError(f"The OpenCL device has too little free memory for this kernel. {error}") from None
    except cl.Error as error:
        raise GpuFault(f"The OpenCL device reported an error: {error}") from None


@cache
def _context_and_queue(device: Device) -> tuple[Any, Any]:
    """Both are kept: on Intel's runtime, a queue alone does not keep its context usable."""
    with _opencl_errors() as cl:
        context = cl.Context([device.handle])
        return context, cl.CommandQueue(context, properties=cl.command_queue_properties.PROFILING_ENABLE)


def _compiled(cl: Any, queue: Any, source: str) -> Any:
    note("compiling")
    # Unless asked, OpenCL lets a quotient or a root be a few bits off.
    exact = queue.device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT
    options = ["-cl-fp32-correctly-rounded-divide-sqrt"] if exact else []
    try:
        return cl.Program(queue.context, source).build(options)
    except cl.Error as error:
        raise BuildError(f"The OpenCL driver could not compile the kernel:\n{str(error)[:3000]}") from None
