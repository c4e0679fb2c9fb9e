"""Refuses a grid or a thread block that the device cannot launch."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod

from workbench.errors import BuildError
from workbench.ir.nodes import BLOCK_TAGS, HARDWARE_TAGS, THREAD_TAGS, loops_of
from workbench.lower.declare import checking_pass
from workbench.lower.function import Function, launch_shape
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
                is_grid = tag in BLOCK_TAGS
                # A bound loop cannot be split, so the advice begins with the undoing.
                raise BuildError(
                    f"The launch {function.name} binds a loop of {extent:,} iterations to {tag}, and the limit is "
                    f"{limit:,}.",
                    advice="Undo that bind, split the loop, and bind a shorter part.",
                    cause="grid" if is_grid else "threads",
                    amount=prod(grid if is_grid else block),
                    loops=_bound_to(function, [tag], longer_than=limit),
                )
        if prod(block) > gpu.threads_per_block:
            raise BuildError(
                f"The launch {function.name} has {'×'.join(map(str, block))} = {prod(block):,} threads in a block, "
                f"and the limit is {gpu.threads_per_block:,}.",
                advice="Undo a bind to threadIdx, and bind a shorter loop.",
                cause="threads",
                amount=prod(block),
                loops=_bound_to(function, THREAD_TAGS, longer_than=1),
            )


def _bound_to(function: Function, tags: Sequence[str], longer_than: int) -> list[str]:
    return [loop.name for loop in loops_of((function.nest,)) if loop.kind in tags and loop.extent > longer_than]
