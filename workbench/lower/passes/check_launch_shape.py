"""Refuses a grid or a thread block that the device cannot launch."""

from __future__ import annotations

from math import prod

from workbench.errors import BuildError
from workbench.ir.nodes import HARDWARE_TAGS
from workbench.lower.declare import checking_pass
from workbench.lower.function import launch_shape
from workbench.lower.properties import sized
from workbench.lower.state import State


@checking_pass(requires=[sized])
def check_launch_shape(state: State) -> None:
    """Refuses a grid or a thread block past the device's limits."""
    gpu = state.target.gpu
    for function in state.functions:
        grid, block = launch_shape(function.hardware)
        for tag, extent, limit in zip(HARDWARE_TAGS, grid + block, (*gpu.grid_shape, *gpu.block_shape), strict=True):
            if extent > limit:
                alternative = ", or bind it to blockIdx.x" if extent <= gpu.grid_shape[0] else ""
                raise BuildError(
                    f"The launch {function.name} binds a loop of {extent:,} iterations to {tag}, and the limit is "
                    f"{limit:,}. Split the loop first{alternative}."
                )
        if prod(block) > gpu.threads_per_block:
            raise BuildError(
                f"The launch {function.name} has {'×'.join(map(str, block))} = {prod(block):,} threads in a block, "
                f"and the limit is {gpu.threads_per_block:,}. Bind shorter loops to threadIdx."
            )
