"""Finds a place for the global buffers that a loop of a launch allocates."""

from __future__ import annotations

from math import prod

from workbench.analysis.accesses import Access
from workbench.analysis.regions import box
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.nodes import HARDWARE_TAGS, THREAD_TAGS
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import memory_chosen, no_fragments, sized
from workbench.lower.state import State
from workbench.lower.statements import For, loop_paths, loops, rescope, stores, touched_buffers

_LARGEST_PROMOTED = 4096  # elements


@launch_pass(requires=[sized, no_fragments], provides=[memory_chosen])
def choose_gpu_memory(function: Function, state: State) -> Function:
    """Moves a global buffer that a loop allocates to registers, or else to a thread block's slice of an array.

    The second is the scope "scratch", which behaves like shared memory until buffers are flattened.
    """
    thread_axes = function.hardware.keys() & THREAD_TAGS
    scopes = {}
    for path in loop_paths(function.root):
        loop = path[-1]
        buffers = [buffer for buffer in loop.allocates if buffer.scope == "global"]
        if not buffers:
            continue
        is_in_one_thread = thread_axes <= {outer.kind for outer in path}
        # A cooperative fetch inside the loop does not distribute the buffers that it never touches.
        bound_inside = [inner for inner in loops(*loop.body) if inner.kind in HARDWARE_TAGS]
        cooperative = touched_buffers(*bound_inside)
        fixed = frozenset(function.counters).union(outer.var for outer in path)
        for buffer in buffers:
            is_private = is_in_one_thread and buffer not in cooperative
            scopes[buffer] = "local" if is_private and _is_small(buffer, loop, fixed) else "scratch"
    return function.with_root(rescope(function.root, scopes))


def _is_small(buffer: Buffer, loop: For, fixed: frozenset[Var]) -> bool:
    uses: list[Access] = []
    for store in stores(loop):
        uses += [access for access in store.accesses(()) if access.buffer is buffer]
    return not uses or prod(span.extent for span in box(uses, fixed)) <= _LARGEST_PROMOTED
