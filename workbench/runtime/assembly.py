"""A processor's kernel as assembly for its real target, which need not be this machine."""

from __future__ import annotations

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.runtime.backends.cpu import language_flags
from workbench.runtime.backends.hexagon import cross_compiler, hexagon_flags
from workbench.runtime.worker import DEFAULT_TIME_LIMIT, in_worker, note
from workbench.targets.cpus import hexagon_version
from workbench.toolchain.host import find_compiler


def assembly(module: Module) -> str:
    """What the C compiler makes of `kernel.module` for the target's own processor. Nothing is run."""
    if not isinstance(module, Module):
        raise WorkbenchError(f"assembly needs a kernel's module, as in assembly(kernel.module), not {module!r:.80}.")
    if (target := module.target).is_gpu:
        raise WorkbenchError(f"assembly is for processors, not '{target}'. For CUDA, use compile_cuda and disassemble.")
    return in_worker(_compiled, module, time_limit=DEFAULT_TIME_LIMIT)


def _compiled(module: Module) -> str:
    target = module.target
    note("compiling")
    if target.kind == "hexagon" and (version := hexagon_version(target.mcpu)):
        return cross_compiler().assembly(module.source, hexagon_flags(version))
    compiler = find_compiler("c", float16="_Float16" in module.source)
    return compiler.assembly(module.source, [*language_flags(target), compiler.processor_flag(target.mcpu or "native")])
