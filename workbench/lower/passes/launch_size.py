"""Works out a launch's grid, thread block and launch bounds."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from workbench.integers import round_up
from workbench.ir.nodes import Node, loops_of
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function, launch_shape
from workbench.lower.launches import integer_annotation
from workbench.lower.passes.threads import hardware_indices
from workbench.lower.properties import matched, sized
from workbench.lower.state import State
from workbench.targets import Gpu


@launch_pass(requires=[matched], provides=[sized])
def size_launch(function: Function, state: State) -> Function:
    """Gives the launch an index for each axis of its grid and thread block, and its launch bounds."""
    lanes = max((match.form.lanes for match in function.matches.values()), default=1)
    hardware = hardware_indices(function.nest, lanes)
    _, block = launch_shape(hardware)
    min_blocks = _min_blocks_per_sm(function.nest, prod(block), state.target.gpu)
    return replace(function, hardware=hardware, min_blocks_per_sm=min_blocks)


def _min_blocks_per_sm(nest: Node, threads: int, gpu: Gpu) -> int | None:
    """The annotation, within what an SM can hold: the assembler ignores a larger number."""
    annotated = [integer_annotation(loop, "min_blocks_per_sm") for loop in loops_of((nest,))]
    fitting = gpu.threads_per_sm // round_up(threads, gpu.warp)
    blocks = min(max(annotated, default=0), fitting, gpu.blocks_per_sm)
    return blocks if blocks > 0 else None
