"""Refuses a nest that would run on one thread of a GPU because the schedule has not bound it."""

from __future__ import annotations

from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.errors import BuildError
from workbench.ir.nodes import HARDWARE_TAGS, Loop, loops_of
from workbench.lower.declare import checking_pass
from workbench.lower.launches import gpu_launches
from workbench.lower.state import State


@checking_pass()
def check_bindings(state: State) -> None:
    """Refuses a launch that has loops and binds none of them."""
    for node in gpu_launches(state.program.body):
        nest = list(loops_of((node,)))
        long_loops = [loop for loop in nest if loop.extent > 1]
        if long_loops and not any(loop.kind in HARDWARE_TAGS for loop in nest):
            raise BuildError(
                f"{main_block_name(node)} is not on the GPU yet: none of its loops is bound. {_advice(long_loops)}; "
                "or place the block inside a bound loop, or inline it."
            )


def _advice(long_loops: list[Loop]) -> str:
    for loop in long_loops:
        if is_spatial(loop):
            return f"Split a spatial loop such as {loop.name}, and bind the parts to blockIdx.x and threadIdx.x"
    return f"Split {long_loops[0].name} and bind the inner part to threadIdx.x, which distributes the reduction"
