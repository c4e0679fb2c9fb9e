"""Refuses a launch that does not fit the device. It comes last, since padding and registers for vectors count."""

from __future__ import annotations

from workbench.errors import BuildError
from workbench.lower.declare import checking_pass
from workbench.lower.function import Function
from workbench.lower.properties import flat, no_warp_buffers, shared_placed
from workbench.lower.state import State
from workbench.targets import Gpu


@checking_pass(requires=[flat, no_warp_buffers, shared_placed])
def check_memory(state: State) -> None:
    """Refuses more shared or local memory than the device has."""
    gpu = state.target.gpu
    for function in state.functions:
        shared_bytes = function.shared_space.nbytes
        if shared_bytes > gpu.shared_per_block:
            raise _too_much(function, "shared", shared_bytes, gpu.shared_per_block, gpu)
        local_bytes = sum(buffer.nbytes for buffer in function.buffers("local"))
        if local_bytes > gpu.local_per_thread:
            raise _too_much(function, "local", local_bytes, gpu.local_per_thread, gpu)


def _too_much(function: Function, memory: str, nbytes: int, limit: int, gpu: Gpu) -> BuildError:
    buffers = function.buffers(memory)
    parts = ", ".join(f"{buffer.name} {buffer.nbytes:,}" for buffer in buffers)
    if memory == "shared" and function.shared_space.overlapping:
        parts += "; those that are never needed together share space"
    needed = f"{nbytes:,} bytes of {memory} memory" + (" in each thread" if memory == "local" else "")
    return BuildError(
        f"The launch {function.name} needs {needed} ({parts}), and {gpu.name} allows {limit:,}.",
        advice="Compute them at an inner loop, or go back and make smaller tiles.",
        cause=f"{memory} memory",
        amount=nbytes,
        buffers=[buffer.name for buffer in sorted(buffers, key=lambda buffer: -buffer.nbytes)],
    )
