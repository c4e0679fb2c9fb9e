"""A built schedule, ready to be called, checked and measured."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from numbers import Integral
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from workbench.arrays import check_count, host_argument, require_memory
from workbench.codegen.module import Module
from workbench.errors import WorkbenchError, did_you_mean
from workbench.ir.buffer import Buffer
from workbench.ir.program import Program
from workbench.lower.host import Lowered
from workbench.lower.snapshots import PassTexts
from workbench.reference.evaluate import require_valid_indices
from workbench.report import Report
from workbench.runtime import jobs
from workbench.runtime.backends.device_arrays import DeviceCaller, deliver, host_copy, on_device
from workbench.runtime.destinations import destinations, host_views, note_written
from workbench.runtime.executors import Executor, device_lock, on_executor
from workbench.runtime.memory import Arrays
from workbench.runtime.opencl_checks import DeviceChecks
from workbench.runtime.resident import HostCaller
from workbench.runtime.results import Check, Measurement
from workbench.runtime.steps import Steps, nbytes, only, returned, runnable_once
from workbench.runtime.worker import AbandonedError, TimeLimitError, in_builder, in_worker, seconds_allowed
from workbench.schedule.trace import Trace
from workbench.targets import Target
from workbench.toolchain.line_info import Code, ptx_with_lines, sass_with_lines
from workbench.toolchain.nvrtc import compile_cuda

# These are loaded on first use, which spares `import workbench` a tenth of its time.
if TYPE_CHECKING:
    from workbench.report.estimate import Estimate
    from workbench.report.listings import Listing

T = TypeVar("T")


def _on_device(job: Callable[..., T], module: Module, arguments: tuple[object, ...], time_limit: float) -> T:
    """A timing has the device to itself. Checks may run beside each other, but not beside a timing."""
    with device_lock(module.target, shared=job is not jobs.measure):
        return in_worker(job, module, *arguments, time_limit=time_limit)


class Kernel:
    """A built schedule, from `wb.build`. Call it with its inputs to run it; it is compiled on first use.

    A time limit is in seconds, compiling included. One left out is this kernel's `time_limit`, or else the
    environment's WORKBENCH_TIME_LIMIT, or else two minutes. An `executor`, which is a Dask client or any
    `concurrent.futures` executor, does the work on its own machine.

    Attributes:
        module: The generated source, its arrays and its launches.
        program: The scheduled program that it was built from.
        reference: The unscheduled program, which `check` compares with.
        time_limit: The default limit for this kernel's calls, checks and measurements, or None.
    """

    def __init__(
        self,
        module: Module,
        program: Program,
        reference: Program,
        lowered: Lowered | None = None,
        trace: Trace | None = None,
    ) -> None:
        self.module = module
        self.program = program
        self.reference = reference
        self._lowered = lowered
        self._trace = trace
        self.time_limit: float | None = None
        self._code = replace(module, origins=())
        self._prepare_calls(module.steps, reference.weights_by_position)
        self._is_settled = not reference.weights
        self._checks = DeviceChecks(module)

    @property
    def source(self) -> str:
        """The generated C, CUDA or OpenCL."""
        return self.module.source

    @property
    def target(self) -> Target:
        """The target that it was built for."""
        return self.module.target

    @property
    def inputs(self) -> tuple[Buffer, ...]:
        """What a call takes: the program's inputs, less those that are bound."""
        return self._inputs

    @cached_property
    def passes(self) -> Mapping[str, str]:
        """The text of the program after each lowering pass, by the pass's name and in order.

        Nothing is worked out until a text is asked for. The texts are for reading and comparing: their form, and the
        passes themselves, may change between releases.
        """
        if self._lowered is None:
            raise WorkbenchError("Passes are worked out from a schedule, and this kernel was not built from one.")
        return PassTexts(self.program, self.target)

    def __call__(self, *arrays: object, out: Any = None, time_limit: float | None = None) -> Any:
        """The output, or a tuple of outputs: CuPy arrays if any input is on a GPU, and otherwise NumPy arrays.

        `out` is an array for each output, which is filled and returned. It must overlap no other array of the call.
        """
        check_count(self._inputs, arrays)
        if not self._is_settled:
            self._settle(time_limit)
        targets = {} if out is None else destinations(self.reference.outputs, out)
        if any(map(on_device, (*arrays, *targets.values()))):
            outputs = self._call_on_device(arrays, targets)
        else:
            outputs = self._call_on_host(arrays, targets, time_limit)
        if targets:
            outputs = list(targets.values())
            note_written(outputs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def check(
        self, *, seed: int = 0, time_limit: float | None = None, executor: Executor | None = None, ptx: bool = False
    ) -> Check:
        """Compare with the unscheduled program's meaning, on any bound inputs and on random data drawn from `seed`.

        With `ptx`, a CUDA kernel runs as the PTX that NVIDIA's compiler makes of it, on an interpreter.
        """
        if not isinstance(seed, Integral) or seed < 0:
            raise WorkbenchError(f"The seed must be a whole number from 0 up, not {seed!r}.")
        program = jobs.for_evaluating(self.program)
        reference = jobs.for_evaluating(self.reference)
        arguments = (program, reference, self._bound(), seed, None, ptx)
        limit = self._limit(time_limit)
        check = on_executor(executor, partial(_on_device, jobs.check, self._code, arguments, limit))
        if executor is None:
            self._checks.record(check)
        return check

    def measure(self, *, time_limit: float | None = None, executor: Executor | None = None) -> Measurement:
        """Time it on the real device, with the arrays already there."""
        arguments = (jobs.for_evaluating(self.reference), self._bound())
        limit = self._limit(time_limit)
        time = on_executor(executor, partial(_on_device, jobs.measure, self._code, arguments, limit))
        check = partial(self.check, time_limit=limit, executor=executor)
        self._checks.require_pass(time.device, check, limit, is_local=executor is None)
        return time

    @property
    def lowered(self) -> Lowered:
        """The launches as statements, from which reports and estimates are worked out."""
        if self._lowered is None:
            raise WorkbenchError("A report is worked out from a schedule, and this kernel was not built from one.")
        return self._lowered

    def report(self, *, time_limit: float | None = None) -> Report:
        """What each launch asks of the device, which need not be present. Only registers and spills take a compile."""
        limit = self._limit(time_limit)
        return Report(self.module, self.lowered, lambda: in_builder(jobs.resources, self._code, time_limit=limit))

    def estimate(self, *, quick: bool = False, time_limit: float | None = None) -> Estimate:
        """How long a CUDA kernel should take on its target's card, with a range and what limits each launch.

        It needs no GPU, and is never a measurement. It compiles the kernel to read its machine code. A `quick` one
        does not, and nor does one where NVRTC is missing or fails; their ranges are wider.
        """
        from workbench.report.estimate import estimate, require_cuda

        require_cuda(self.target)
        if quick:
            return estimate(self.module, self.lowered, None, "it is a quick estimate")
        limit = self._limit(time_limit)
        try:
            # Not in the worker that runs kernels, where it would wait for a long check to end.
            cubin = in_builder(compile_cuda, self._code, time_limit=limit)
        except AbandonedError:
            raise
        except TimeLimitError:
            return estimate(self.module, self.lowered, None, f"compiling took more than {limit:g} s")
        except WorkbenchError as error:
            return estimate(self.module, self.lowered, None, " ".join(str(error).split())[:200].rstrip("."))
        return estimate(self.module, self.lowered, cubin)

    def ptx(self, *, time_limit: float | None = None) -> Listing:
        """A CUDA kernel's PTX, with each instruction's line of `source` and each launch's main loop.

        It needs no GPU. Raises `WorkbenchError` for another target, or if NVRTC is missing.
        """
        return self._listing("PTX", ptx_with_lines, time_limit)

    def sass(self, *, time_limit: float | None = None) -> Listing:
        """As `ptx`, for the machine code of the target's architecture. It also needs NVIDIA's disassembler."""
        return self._listing("SASS", sass_with_lines, time_limit)

    def bind(self, /, **arrays: object) -> Kernel:
        """A kernel of the remaining inputs. `arrays` are copied, and the setup launches that they settle run now.

        A name may also be that of a weight which the program remembers, whose value is then replaced.
        """
        weights = self.reference.weights
        inputs = enumerate(self.reference.inputs)
        free = {buffer.name: (at, buffer) for at, buffer in inputs if at in self._free or buffer.name in weights}
        starts_over = any(name in weights for name in arrays)
        fixed = dict(self._bound() if starts_over else self._fixed)
        for name, array in arrays.items():
            if name not in free:
                raise WorkbenchError(f"The kernel has no unbound input {name!r}. {did_you_mean(name, free)}")
            position, buffer = free[name]
            fixed[position] = host_copy(buffer, array)
        kernel = copy(self)
        kernel._prepare_calls(*self._after_setup(self.module.steps if starts_over else self._steps, fixed, None))
        kernel._is_settled = True
        kernel._checks = DeviceChecks(self.module, parent=self._checks)
        return kernel

    def as_torch(self) -> Any:
        """This kernel as a registered PyTorch operator, which takes and returns tensors.

        It runs in this process or on PyTorch's current stream, and works under `torch.compile` and in CUDA graphs. A
        new batch size is built from the same trace when it is first met. It has no gradient.
        """
        if find_spec("torch") is None:
            raise WorkbenchError("as_torch needs PyTorch. Run: pip install 'loop-workbench[torch]'")
        return resolve_name("workbench.interop.operator.registration:operator_of")(self)

    def _after_setup(self, steps: Steps, fixed: Arrays, time_limit: float | None) -> tuple[Steps, Arrays]:
        """Run the setup launches that `fixed` settles. Returns the steps that are left, and all that is now fixed."""
        settled = runnable_once(self.module, fixed)
        setup = only(steps, settled)
        if setup:
            written = {position for launch in settled for position in launch.writes}
            fixed = {**fixed, **self._run(setup, fixed, written, time_limit)}
        return only(steps, set(self.module.launches) - settled), fixed

    def _settle(self, time_limit: float | None = None) -> None:
        """Run the setup launches of the program's own weights. That waits for the first call, as compiling does."""
        if not self._is_settled:
            self._prepare_calls(*self._after_setup(self._steps, self._fixed, time_limit))
            self._is_settled = True

    def export(
        self, folder: str | os.PathLike[str], *, name: str | None = None, time_limit: float | None = None
    ) -> list[Path]:
        """Write a header and a source for C, C++ or CUDA programs, with a `main` that checks and times the kernel.

        `name` starts the names of the files and the functions, and is by default the program's. Bound inputs go
        into a file of weights. Returns the files' paths. Raises `WorkbenchError`, and writes nothing, if one of them
        exists already, or if the target is not cuda, cpu or c.
        """
        export = resolve_name("workbench.interop.export:export")  # that package builds on this one
        return list(export(self, folder, name, time_limit))

    def __repr__(self) -> str:
        def listed(buffers: tuple[Buffer, ...]) -> str:
            return ", ".join(f"{buffer.name}: {buffer.dtype}{list(buffer.shape)}" for buffer in buffers)

        count = len(self.module.launches)
        launches = "1 launch" if count == 1 else f"{count} launches"
        return f"<Kernel ({listed(self.inputs)}) -> {listed(self.reference.outputs)}; {self.target}; {launches}>"

    def _call_on_device(self, arrays: tuple[object, ...], out: Mapping[Buffer, Any]) -> list[Any]:
        results, views = self._device_caller(self._free, arrays, out)
        outputs = self._without_alarms(results, arrays)
        if out:
            deliver(outputs, views, list(out.values()))
        return outputs

    def _call_on_host(self, arrays: tuple[object, ...], out: Mapping[Buffer, Any], limit: float | None) -> list[Any]:
        arguments = list(map(host_argument, self._inputs, arrays))
        views = host_views(out, zip(self._inputs, arrays, arguments, strict=True)) if out else []
        if self.module.target.kind in ("cpu", "c"):
            results = self._host_caller(arguments, self._limit(limit), views)
        else:
            given = dict(zip(self._free, arguments, strict=True))
            require_memory(sum(map(nbytes, self.module.arrays)), "Running this kernel")
            results = list(self._run(self._steps, {**self._fixed, **given}, returned(self.module), limit).values())
        outputs = self._without_alarms(results, arrays)
        for view, output in zip(views, outputs, strict=False):
            if output is not view:
                view[...] = output
        return outputs

    def _without_alarms(self, results: list[Any], arguments: tuple[object, ...]) -> list[Any]:
        count = len(self.reference.outputs)
        if len(results) > count and any(alarm[0] for alarm in results[count:]):
            self._explain_alarm(arguments)
        return results[:count]

    def _explain_alarm(self, arguments: tuple[object, ...]) -> None:
        """Raise the error for the bad index. There is none if only an element that nothing needs had one."""
        given = dict(zip(self._free, map(host_copy, self._inputs, arguments), strict=True))
        given.update(self._bound())
        require_valid_indices(self.reference, *(given[at] for at in sorted(given)))

    def _prepare_calls(self, steps: Steps, fixed: Arrays) -> None:
        """A call runs `steps`. `fixed` has the bound inputs, and what the setup launches made of them."""
        self._steps = steps
        self._fixed = fixed
        self._free = {at: buffer for at, buffer in enumerate(self.reference.inputs) if at not in fixed}
        self._inputs = tuple(self._free.values())
        self._device_caller = DeviceCaller(self.module, steps, fixed)
        self._host_caller = HostCaller(self._code, steps, fixed)

    def _run(self, steps: Steps, given: Arrays, wanted: Iterable[int], time_limit: float | None) -> Arrays:
        limit = self._limit(time_limit)
        job = self._checks.job(partial(self.check, time_limit=limit), limit)
        return in_worker(job, self._code, steps, given, wanted, time_limit=limit)

    def _listing(self, language: str, read: Callable[[Module], Code], time_limit: float | None) -> Listing:
        from workbench.report.listings import listing

        if self.target.kind != "cuda":
            raise WorkbenchError(f"Only a CUDA kernel has {language}, and this one is for '{self.target}'.")
        code = in_builder(read, self._code, time_limit=self._limit(time_limit))
        return listing(code, self.module, self._lowered)

    def _bound(self) -> Arrays:
        return {at: values for at, values in self._fixed.items() if at < len(self.reference.inputs)}

    def _limit(self, given: float | None) -> float:
        return seconds_allowed(given, self.time_limit)


class Parts(NamedTuple):
    """What calls of a kernel are made of, for code that makes them in another way."""

    module: Module
    steps: Steps
    fixed: Arrays
    free: Mapping[int, Buffer]
    bound: Arrays
    trace: Trace | None
    device_caller: DeviceCaller
    explain_alarm: Callable[[tuple[object, ...]], None]


def parts_of(kernel: Kernel, settled: bool = False) -> Parts:
    """If `settled`, the setup launches of the program's own weights have run, and are not among the steps."""
    if settled:
        kernel._settle()
    return Parts(
        kernel._code,
        kernel._steps,
        kernel._fixed,
        kernel._free,
        kernel._bound(),
        kernel._trace,
        kernel._device_caller,
        kernel._explain_alarm,
    )
