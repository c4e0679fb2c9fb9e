"""A report on each launch of a kernel. Every figure is worked out when first asked for."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from math import prod

from workbench.analysis.arithmetic import operations
from workbench.codegen.module import Launch, Module
from workbench.errors import WorkbenchError
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import THREAD_TAGS
from workbench.lower.function import Function
from workbench.lower.host import Lowered, functions_in
from workbench.lower.statements import Call, Store, VectorStore, loops, stores
from workbench.report.accesses import MemoryAccess, Request, memory_accesses, typical_request
from workbench.report.display import Section, as_html, as_text, findings, format_bytes, three_figures
from workbench.report.iterations import Occurrence, calls_of, occurrences, share_taken
from workbench.report.occupancy import Occupancy, occupancy
from workbench.report.requests import SUB_GROUPS, WARPS, MemoryModel
from workbench.report.warps import Threads
from workbench.targets import Target
from workbench.toolchain.nvrtc import Resources


@dataclass(frozen=True, slots=True, repr=False)
class Roofline:
    """The `gflops` that the launch cannot pass on `card` from cold caches, and what they are `limited_by`.

    It is a bound, and predicts no latency.
    """

    gflops: float
    limited_by: str
    card: str

    def __repr__(self) -> str:
        rate = three_figures(self.gflops / 1000)
        return f"at most {rate} TFLOP/s, set by the {self.card}'s {self.limited_by}; not a prediction"


class LaunchReport:
    """What applies on every device. A launch inside host loops runs `repeats` times; the figures are their mean.

    Attributes:
        name: The name of its function.
        setup: Whether it depends only on constant inputs.
        grid: The thread blocks along x, y and z.
        block: The threads of each along x, y and z.
        shared_bytes: A thread block's shared memory.
        local_bytes: A thread's own arrays.
    """

    def __init__(self, launch: Launch, function: Function, target: Target) -> None:
        self._function = function
        self._target = target
        self.name = launch.name
        self.setup = launch.setup
        self.grid = launch.grid
        self.block = launch.block
        self.shared_bytes = launch.static_shared_bytes + launch.dynamic_shared_bytes
        self.local_bytes = launch.local_bytes
        self.repeats = calls_of(function)

    @cached_property
    def _occurrences(self) -> list[Occurrence]:
        return occurrences(self._function)

    @cached_property
    def accesses(self) -> tuple[MemoryAccess, ...]:
        """Those to global, shared and constant memory, in the order of the source."""
        return memory_accesses(self._occurrences, _threads(self) if self._target.is_gpu else None)

    @cached_property
    def flops(self) -> int:
        """The arithmetic that it does, with any that the schedule repeats."""
        total = 0.0
        for occurrence in self._occurrences:
            work = _operations(occurrence.store)
            if work:
                total += work * occurrence.iterations * share_taken(occurrence.branches)
        return round(total)

    @property
    def requested_bytes(self) -> int:
        """All that it reads and writes in global memory, whether or not a cache serves it."""
        return sum(access.count * itemsize(access.dtype) for access in self.accesses if access.scope == "global")

    @property
    def footprint_bytes(self) -> int:
        """`requested_bytes`, with no buffer counted for more than its size."""
        moved: Counter[tuple[str, int, int]] = Counter()
        for access in self.accesses:
            if access.scope == "global":
                moved[access.buffer, access.size, itemsize(access.dtype)] += access.count
        return sum(min(count, size) * item for (_, size, item), count in moved.items())

    @property
    def intensity(self) -> float:
        """Operations for each byte requested from global memory."""
        return self.flops / max(self.requested_bytes, 1)

    @property
    def best_intensity(self) -> float:
        """The intensity if caches served every repeated request."""
        return self.flops / max(self.footprint_bytes, 1)

    @property
    def findings(self) -> list[str]:
        """What stands out in its accesses, in plain words. This compiles nothing."""
        return findings(self.accesses)

    def _facts(self) -> Iterator[tuple[str, str]]:
        best = f"{three_figures(self.best_intensity)} if each byte moved once"
        yield "intensity", f"{three_figures(self.intensity)} operations per byte of global memory; {best}"

    def _section(self) -> Section:
        title = self.name
        if self.setup:
            title += " (setup)"
        if self.repeats > 1:
            title += f", launched {self.repeats:,} times"
        return Section(title, list(self._facts()), self.accesses, self.findings)

    def __repr__(self) -> str:
        return as_text([self._section()])

    def _repr_html_(self) -> str:
        return as_html([self._section()])


class CpuFunctionReport(LaunchReport):
    """A C function. Its `local_bytes` are the arrays on a thread's stack."""

    @property
    def threads(self) -> int:
        """How many have work to do."""
        parallel = [loop.var.extent for loop in loops(self._function.root) if loop.kind == "parallel"]
        return min(max(parallel, default=1), self._target.cpu.cores)

    @property
    def vector_bytes(self) -> tuple[int, ...]:
        """The widths of its vectors, widest first."""
        wide = (store for store in stores(self._function.root) if isinstance(store, VectorStore))
        return tuple(sorted({store.lane.extent * itemsize(store.target.dtype) for store in wide}, reverse=True))

    def _facts(self) -> Iterator[tuple[str, str]]:
        yield "threads", f"{self.threads} of {self._target.cpu.cores}"
        widths = f"{', '.join(map(str, self.vector_bytes))} bytes" if self.vector_bytes else "none explicit"
        yield "vectors", f"{widths}; the processor's are {self._target.cpu.vector_bytes} bytes"
        yield "stack", format_bytes(self.local_bytes)
        yield from super()._facts()


class OpenClLaunchReport(LaunchReport):
    """An OpenCL kernel. Its registers and occupancy are known only to the device's own compiler."""

    def _facts(self) -> Iterator[tuple[str, str]]:
        model = SUB_GROUPS
        yield "launch", f"work-groups {self.grid}, each of {self.block} work-items"
        yield "shared memory", format_bytes(self.shared_bytes)
        yield "private memory", f"{format_bytes(self.local_bytes)} in each work-item"
        yield "assumed", f"sub-groups of {model.lanes}, sectors of {model.sector_bytes} bytes, {model.banks} banks"
        yield from super()._facts()


class _Ptxas:
    """Compiles once for all the launches, and remembers a failure too."""

    def __init__(self, compile_all: Callable[[], Mapping[str, Resources]]) -> None:
        self._compile_all = compile_all

    @cached_property
    def outcome(self) -> tuple[Mapping[str, Resources], str | None]:
        try:
            return self._compile_all(), None
        except WorkbenchError as error:
            return {}, " ".join(str(error).split())[:200]


class GpuLaunchReport(LaunchReport):
    """A CUDA kernel. Asking for registers, spills or occupancy compiles it; without NVRTC the first two are None."""

    def __init__(self, launch: Launch, function: Function, target: Target, ptxas: _Ptxas) -> None:
        super().__init__(launch, function, target)
        self._ptxas = ptxas

    @property
    def resources(self) -> Resources | None:
        """What ptxas gave it."""
        return self._ptxas.outcome[0].get(self.name)

    @property
    def unavailable(self) -> str | None:
        """Why there are no `resources`."""
        return self._ptxas.outcome[1]

    @property
    def registers(self) -> int | None:
        """Those of one thread."""
        return self.resources.registers if self.resources else None

    @property
    def spill_bytes(self) -> int | None:
        """The bytes that a thread stores to memory for want of registers."""
        return self.resources.spill_store_bytes if self.resources else None

    @property
    def occupancy(self) -> Occupancy:
        """How many of its thread blocks an SM holds. With the registers unknown, it is an upper limit."""
        return occupancy(self._target.gpu, prod(self.block), self.shared_bytes, self.registers)

    @property
    def roofline(self) -> Roofline:
        """The lesser of the card's arithmetic rate, and what its memory can feed."""
        gpu = self._target.gpu
        calls = [store for store in stores(self._function.root) if isinstance(store, Call) and _operations(store)]
        products = [call for call in calls if call.form.lanes > 1]
        if products:
            narrowest = min(itemsize(role.dtype) for call in products for role in call.roles)
            rates = {"tensor cores": gpu.tensor_tflops * 1000 * gpu.tensor_speed(narrowest)}
        else:
            rates = {"arithmetic": gpu.fp32_tflops * 1000}
        rates["memory bandwidth"] = self.best_intensity * gpu.memory_gb_per_s
        limit = min(rates, key=rates.__getitem__)
        return Roofline(rates[limit], limit, gpu.card)

    def _facts(self) -> Iterator[tuple[str, str]]:
        gpu = self._target.gpu
        yield "launch", f"grid {self.grid}, block {self.block}; the {gpu.card} has {gpu.sms} SMs"
        yield "shared memory", format_bytes(self.shared_bytes)
        if self.resources:
            yield "registers", _registers_text(self.resources)
            yield "occupancy", repr(self.occupancy)
        else:
            yield "registers", f"unavailable. {self.unavailable}"
            yield "occupancy", f"at most {self.occupancy}"
        yield from super()._facts()
        if self.flops:
            yield "roofline bound", repr(self.roofline)


def _registers_text(used: Resources) -> str:
    parts = [str(used.registers)]
    if used.spill_store_bytes:
        parts.append(
            f"{format_bytes(used.spill_store_bytes)} spilled and {format_bytes(used.spill_load_bytes)} reloaded"
        )
    else:
        parts.append("no spills")
    if used.stack_bytes:
        parts.append(f"{format_bytes(used.stack_bytes)} of stack")
    return ", ".join(parts)


class Report:
    """What a kernel asks of its `target`.

    `launches` are `GpuLaunchReport`s, `OpenClLaunchReport`s or `CpuFunctionReport`s, in the order of the source.
    """

    def __init__(self, module: Module, lowered: Lowered, compile_all: Callable[[], Mapping[str, Resources]]) -> None:
        target = module.target
        ptxas = _Ptxas(compile_all)
        launches: list[LaunchReport] = []
        for launch, function in zip(module.launches, functions_in(lowered.steps), strict=True):
            if target.kind == "cuda":
                launches.append(GpuLaunchReport(launch, function, target, ptxas))
            elif target.is_gpu:
                launches.append(OpenClLaunchReport(launch, function, target))
            else:
                launches.append(CpuFunctionReport(launch, function, target))
        self.target = target
        self.launches: tuple[LaunchReport, ...] = tuple(launches)

    @property
    def findings(self) -> list[str]:
        """What stands out in the accesses of every launch. This compiles nothing."""
        return [finding for launch in self.launches for finding in launch.findings]

    def __repr__(self) -> str:
        return as_text([launch._section() for launch in self.launches])

    def _repr_html_(self) -> str:
        return as_html([launch._section() for launch in self.launches])


def _operations(store: Store) -> float:
    """One thread's share of what a statement does."""
    if isinstance(store, Call):
        return prod(axis.extent for axis in store.form.axes) * operations(store.form.value) / store.form.lanes
    if isinstance(store, VectorStore):
        return operations(store.value) * store.lane.extent
    return operations(store.value)


def memory_model(target: Target) -> MemoryModel:
    return WARPS if target.kind == "cuda" else SUB_GROUPS


def request_of(launch: LaunchReport, access: MemoryAccess) -> Request:
    """One request that is typical of one of a GPU launch's `accesses`."""
    return typical_request(launch._occurrences, _threads(launch), access)


def _threads(launch: LaunchReport) -> Threads:
    hardware = launch._function.hardware
    return Threads([hardware[tag] for tag in THREAD_TAGS if tag in hardware], memory_model(launch._target))
