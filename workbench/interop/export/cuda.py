"""The source for CUDA: the kernels, and host code on the runtime API."""

from __future__ import annotations

from collections.abc import Sequence

from workbench.codegen.cuda import CUDA, KERNEL_LINKAGE, CudaPrinter
from workbench.codegen.generate import print_launches
from workbench.codegen.module import Launch, Module, Symbol, launches_in
from workbench.interop.export.host import HostPrinter
from workbench.interop.export.interface import Interface, file_names, launch_function
from workbench.interop.export.texts import filled
from workbench.ir.buffer import Buffer
from workbench.ir.program import Program
from workbench.lower import lower
from workbench.runtime.steps import Steps
from workbench.targets import Target


class _Printer(CudaPrinter):
    """Kernels that are private to their file."""

    def _signature(self, name: str, arrays: Sequence[Buffer]) -> str:
        return super()._signature(launch_function(name), arrays)

    def _head(self) -> str:
        return super()._head().replace(KERNEL_LINKAGE, "static __global__")


def private_module(program: Program, target: Target) -> Module:
    """The scheduled program's launches."""
    return print_launches(program, lower(program, target), target, _Printer)


def cuda_source(interface: Interface) -> str:
    """The kernels stand in a namespace, and their includes before it."""
    module = interface.module
    lines = module.source.splitlines()
    includes = [line for line in lines if line.startswith("#include")]
    kernels = [line for line in lines if line not in includes]
    helpers = []
    if interface.needs_setup:
        helpers.append("static std::atomic<bool> workbench_is_set_up;")
    if module.symbols:
        helpers.append(filled("turns.cu"))
    return filled(
        "cuda.cu",
        name=interface.name,
        header=file_names(interface.name, is_cuda=True).header,
        includes="".join(f"{line}\n" for line in includes),
        kernels="\n".join(kernels).strip("\n"),
        helpers="".join(f"{helper}\n\n" for helper in helpers),
        functions=_CudaHost(interface).functions(),
    )


class _CudaHost(HostPrinter):
    other_errors = "cudaGetErrorString((cudaError_t)status)"

    def _type(self, dtype: str) -> str:
        return self._interface.c_type(dtype) if dtype in CUDA.halves else CUDA.type(dtype)

    def _copy(self, to: str, source: str, nbytes: int) -> str:
        return _tried(f"cudaMemcpyAsync({to}, {source}, {nbytes}u, cudaMemcpyDefault, stream)")

    def _call(self, steps: Steps, launch: Launch, counters: tuple[str, ...]) -> list[str]:
        fills = [self._fill(symbol) for symbol in launch.symbols if _changes(symbol, steps)]
        shape = [f"dim3{launch.grid}", f"dim3{launch.block}", str(launch.dynamic_shared_bytes)]
        first = [self._kernel(launch), *shape, "stream"]
        return fills + self._with_arguments("WORKBENCH_TRY(workbench_launch(", first, launch, counters, "));")

    def _before(self, steps: Steps, alarms: Sequence[str]) -> list[str]:
        launches = list(launches_in(steps))
        lines = []
        for launch in launches:
            if launch.dynamic_shared_bytes:  # it holds for one device, so it is not left to the setup
                lines.append(_tried(f"workbench_allow_shared({self._kernel(launch)}, {launch.dynamic_shared_bytes})"))
        symbols = dict.fromkeys(symbol for launch in launches for symbol in launch.symbols)
        if symbols:
            lines += ["workbench_turn workbench_ours(stream);", _tried("workbench_ours.begin()")]
        lines += [self._fill(symbol) for symbol in symbols if not _changes(symbol, steps)]
        return lines + [_tried(f"cudaMemsetAsync({alarm}, 0, sizeof(int), stream)") for alarm in alarms]

    def _after(self, alarms: Sequence[str], setup: bool) -> list[str]:
        lines = [_tried("cudaStreamSynchronize(stream)"), "workbench_is_set_up = true;"] if setup else []
        lines += [_tried(f"workbench_read_alarm({alarm}, stream)") for alarm in alarms]
        return [*lines, "return WORKBENCH_OK;"]

    def _is_set_up(self) -> str:
        return "workbench_is_set_up"

    def _fill(self, symbol: Symbol) -> str:
        size = self._module.arrays[symbol.array].nbytes
        arguments = f"{self._qualified(symbol.name)}, {self._address(symbol.array)}, {size}u, 0"
        return _tried(f"cudaMemcpyToSymbolAsync({arguments}, cudaMemcpyDeviceToDevice, stream)")

    def _kernel(self, launch: Launch) -> str:
        return self._qualified(launch_function(launch.name))

    def _qualified(self, name: str) -> str:
        return f"{self._interface.name}_kernels::{name}"


def _changes(symbol: Symbol, steps: Steps) -> bool:
    return any(symbol.array in launch.writes for launch in launches_in(steps))


def _tried(call: str) -> str:
    return f"WORKBENCH_TRY({call});"
