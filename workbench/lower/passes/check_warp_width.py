"""Refuses a warp-scope buffer in a launch whose rows of threads are not warps."""

from __future__ import annotations

from workbench.errors import BuildError
from workbench.lower.declare import checking_pass
from workbench.lower.function import launch_shape
from workbench.lower.properties import sized
from workbench.lower.state import State


@checking_pass(requires=[sized])
def check_warp_width(state: State) -> None:
    """Refuses a warp-scope buffer unless threadIdx.x has the extent of a warp."""
    gpu = state.target.gpu
    for function in state.functions:
        buffers = function.buffers("warp")
        _, (width, _, _) = launch_shape(function.hardware)
        if buffers and width not in gpu.lane_widths:
            raise BuildError(
                f"{buffers[0].name} has warp scope, so threadIdx.x must have exactly the extent of a warp, which on "
                f"{gpu.name} is {' or '.join(map(str, gpu.lane_widths))}. In the launch {function.name} it has "
                f"{width}. Bind a loop of that extent, or use the scope 'shared'.",
                cause="warp width",
                buffers=[buffer.name for buffer in buffers],
            )
