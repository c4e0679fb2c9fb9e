"""The public `assembly`, which compiles in the worker so that a compiler that hangs can be stopped."""

from __future__ import annotations

from workbench.codegen.module import Module
from workbench.errors import WorkbenchError
from workbench.runtime.worker import DEFAULT_TIME_LIMIT, in_worker
from workbench.toolchain.assembly import compile_to_assembly


def assembly(module: Module) -> str:
    """The assembly that the C compiler makes of `kernel.module`, for the target's own processor.

    Nothing is run, so that need not be this machine's. Raises `WorkbenchError` for a GPU's module, and `BuildError`
    if there is no compiler for the processor.
    """
    if not isinstance(module, Module):
        raise WorkbenchError(f"assembly needs a kernel's module, as in assembly(kernel.module), not {module!r:.80}.")
    target = module.target
    if target.is_gpu:
        raise WorkbenchError(f"assembly is for processors, not '{target}'. For CUDA, use compile_cuda and disassemble.")
    return in_worker(compile_to_assembly, module, time_limit=DEFAULT_TIME_LIMIT)
