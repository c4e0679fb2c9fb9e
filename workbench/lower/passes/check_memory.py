"""Refuses a launch that does not fit the device. It comes last, since padding and registers for vectors count."""

from __future__ import annotations

from workbench.errors import BuildError
from workbench.lower.declare import checking_pass
from workbench.lower.function import Function
from workbench.lower.properties import flat, no_warp_buffers, swizzled
from workbench.lower.state import State
from workbench.targets import Gpu


@checking_pass(requires=[flat, no_warp_buffers, swizzled])
def check_memory(state: State) -> None:
    """Refuses more shared or local memory than the device has."""
    gpu = state.target.gpu
    for function in state.functions:
        _, shared_bytes = function.shared_offsets
        if shared_bytes > gpu.shared_per_block:
            raise _too_much(function, "shared", f"{shared_bytes:,} bytes of shared memory", gpu.shared_per_block, gpu)
        local_bytes = sum(buffer.nbytes for buffer in function.buffers("local"))
        if local_bytes > gpu.local_per_thread:
            needed = f"{local_bytes:,} bytes of local memory in each thread"
            raise _too_much(function, "local", needed, gpu.local_per_thread, gpu)


def _too_much(function: Function, memory: str, needed: str, limit: int, gpu: Gpu) -> BuildError:
    parts = ", ".join(f"{buffer.name} {buffer.nbytes:,}" for buffer in function.buffers(memory))
    return BuildError(
        f"The launch {function.name} needs {needed} ({parts}), and {gpu.name} allows {limit:,}. "
        "Use smaller tiles, or compute them at an inner loop."
    )
