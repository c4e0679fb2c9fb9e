"""The source for a processor. A user compiles it, so it must be right under any flags, and on a small stack."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from importlib.resources import files
from zlib import crc32

from workbench.codegen.c import C, CPrinter
from workbench.codegen.freestanding import C99, C99Printer
from workbench.codegen.generate import print_launches
from workbench.codegen.hosting import GCC_PRAGMAS
from workbench.codegen.module import Launch, Module
from workbench.codegen.tasks import PARALLEL_FOR, TASK_TYPES
from workbench.interop.export.host import HostPrinter
from workbench.interop.export.interface import Interface, file_names, launch_function
from workbench.interop.export.texts import filled
from workbench.ir.buffer import Buffer
from workbench.ir.program import Program
from workbench.lower import lower
from workbench.lower.host import functions_in
from workbench.lower.statements import Call, stores
from workbench.runtime.steps import Steps
from workbench.targets import Target
from workbench.targets.cpus import Cpu

STACK_BYTES = 32 * 1024  # of arrays; a thread of musl's has 128 KB in all
_MARK = "*(unsigned*)workbench_at(workspace, 0)"
_PARALLEL_FOR = f"""\
{TASK_TYPES}
static void workbench_parallel_for(
    workbench_task* task, const workbench_argument* arguments, long long start, long long stop, int threads);"""


class _SmallStack(Target):
    """The same processor. More of a launch's arrays go to the workspace."""

    @property
    def cpu(self) -> Cpu:
        cpu = super().cpu
        return replace(cpu, stack_bytes=min(cpu.stack_bytes, STACK_BYTES))


class _Printer(CPrinter):
    """Launches that are private to their file. templates/cpu.c defines the macros."""

    dialect = replace(C, wraps_signed=False)  # clang has no pragma for -fwrapv

    def _signature(self, name: str, arrays: Sequence[Buffer]) -> str:
        return super()._signature(launch_function(name), arrays)

    def _head(self) -> str:
        return "static workbench_noinline void"

    def _prologue(self) -> None:
        self._line("workbench_no_red_zone();")


class _C99Printer(_Printer, C99Printer):
    dialect = C99


def portable_module(program: Program, target: Target) -> tuple[Module, int]:
    """The scheduled program's launches, and the alignment that its intrinsics need of the arguments."""
    lowered = lower(program, _SmallStack(target))
    alignment = 1
    for function in functions_in(lowered.steps):
        for store in stores(function.root):
            if isinstance(store, Call):
                alignment = max(alignment, *(operand.alignment for operand in store.form.operands.values()))
    printer = _C99Printer if target.kind == "c" else _Printer
    return print_launches(program, lowered, target, printer), alignment


def has_threads(module: Module) -> bool:
    return PARALLEL_FOR in module.source


def cpu_source(interface: Interface) -> str:
    """The launches come first, so that no macro of a system header meets a user's name."""
    module = interface.module
    names = file_names(interface.name, is_cuda=False)
    pragmas = [GCC_PRAGMAS]
    if "<immintrin.h>" in module.source and module.target.cpu.features:
        pragmas.append(f'#pragma GCC target("{",".join(sorted(module.target.cpu.features))}")')
    threads = ""
    if has_threads(module):
        pool = (files("workbench.runtime.backends") / "threads.c").read_text(encoding="utf-8")
        threads = "\n" + filled("threads.c", pool=pool, cores=module.target.cores) + "\n"
    return filled(
        "cpu.c",
        header=names.header,
        source=names.source,
        pragmas="\n".join(pragmas),
        launches=module.source.replace(PARALLEL_FOR, _PARALLEL_FOR),
        functions=_CpuHost(interface).functions(),
        threads=threads,
    )


class _CpuHost(HostPrinter):
    def _type(self, dtype: str) -> str:
        return (C99 if self._module.target.kind == "c" else C).type(dtype)

    def _copy(self, to: str, source: str, nbytes: int) -> str:
        return f"workbench_copy({to}, {source}, {nbytes}u);"

    def _call(self, steps: Steps, launch: Launch, counters: tuple[str, ...]) -> list[str]:
        return self._with_arguments(f"{launch_function(launch.name)}(", [], launch, counters, ");")

    def _before(self, steps: Steps, alarms: Sequence[str]) -> list[str]:
        return [f"*{alarm} = 0;" for alarm in alarms]

    def _after(self, alarms: Sequence[str], setup: bool) -> list[str]:
        lines = [f"{_MARK} = {self._marked};"] if setup else []
        lines += [f"if (*{alarm}) return WORKBENCH_BAD_INDEX;" for alarm in alarms]
        return [*lines, "return WORKBENCH_OK;"]

    def _is_set_up(self) -> str:
        return f"{_MARK} == {self._marked}"

    @property
    def _marked(self) -> str:
        """What the setup leaves there. Another kernel's leaves something else."""
        return f"{crc32(self._module.source.encode()) | 1:#x}u"
