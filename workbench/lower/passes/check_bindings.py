"""Refuses a nest that would run on one thread of a GPU because the schedule has not bound it."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dependences import race
from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.errors import BuildError
from workbench.ir.expr import Load
from workbench.ir.nodes import Node, blocks_of, loops_of
from workbench.ir.program import Program
from workbench.lower.declare import checking_pass
from workbench.lower.launches import buffers_of, stranded_buffers, unbound_launches
from workbench.lower.state import State


@checking_pass()
def check_bindings(state: State) -> None:
    """Refuses a launch that has loops and binds none of them."""
    for node in unbound_launches(state.program):
        advice = _advice(state.program, node)
        raise BuildError(
            f"{main_block_name(node)} is not on the GPU yet: none of its loops is bound. {advice}", cause="unbound"
        )


def _advice(program: Program, node: Node) -> str:
    """It names only steps that will be accepted."""
    block, *others = blocks_of(node)
    caches = [buffer for buffer in stranded_buffers(program) if buffer in buffers_of(node)]
    if caches and not others and isinstance(block.value, Load) and not block.reducer:
        method = "compute_at" if block.buffer in caches else "reverse_compute_at"
        return f"{caches[0].name} is in {caches[0].scope} memory, so place this copy in a bound loop, with {method}."

    long_loops = [loop for loop in loops_of((node,)) if loop.extent > 1 and loop.stages == 1]
    otherwise = "or place the block inside a bound loop, or inline it."
    for loop in long_loops:
        if is_spatial(loop) and not race(program.path_to[loop.var]):
            return (
                f"Split a spatial loop such as {loop.name}, and bind the parts to blockIdx.x and threadIdx.x; "
                + otherwise
            )
    for loop in long_loops:
        if not is_spatial(loop) and not race((*program.path_to[loop.var][:-1], replace(loop, kind="threadIdx.x"))):
            return (
                f"Split {loop.name} and bind the inner part to threadIdx.x, which distributes the reduction; "
                + otherwise
            )
    return (
        "As they stand, none can run in parallel. A skew and a reorder may free one; "
        "or to run it on one thread, use add_unit_loop and bind that."
    )
