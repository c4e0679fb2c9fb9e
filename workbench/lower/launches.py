"""Where a program is cut into launches, and which of its buffers are arrays that outlive them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from weakref import WeakKeyDictionary

from workbench.analysis.layouts import whole_layout
from workbench.ir.buffer import Buffer
from workbench.ir.nodes import BLOCK_TAGS, HARDWARE_TAGS, THREAD_TAGS, BlockKey, Loop, Node, Site, blocks_of, loops_of
from workbench.ir.program import Program


def buffers_of(node: Node) -> list[Buffer]:
    """The buffers that it writes or reads, in order."""
    return list(dict.fromkeys(buffer for block in blocks_of(node) for buffer in (block.buffer, *block.inputs)))


def shared_between_nests(program: Program) -> dict[Buffer, list[Node]]:
    """The buffers that no one top-level nest has to itself, each with the nests that use it."""
    nests: dict[Buffer, list[Node]] = {buffer: [] for buffer in program.buffers}
    for node in program.body:
        for buffer in buffers_of(node):
            nests[buffer].append(node)
    return {buffer: users for buffer, users in nests.items() if len(users) != 1 or program.is_argument(buffer)}


def runs_on_host(node: Node) -> bool:
    """Only the end of a launch orders thread blocks, so a serial loop around blockIdx loops runs on the host."""
    if not isinstance(node, Loop) or node.kind in HARDWARE_TAGS:
        return False
    return any(loop.kind in BLOCK_TAGS for loop in loops_of(node.body))


def gpu_launches(body: tuple[Node, ...], host_loops: tuple[Loop, ...] = ()) -> dict[Node, tuple[Loop, ...]]:
    """The nest of each launch, and the host loops around it."""
    launches: dict[Node, tuple[Loop, ...]] = {}
    for node in body:
        if isinstance(node, Loop) and runs_on_host(node):
            launches.update(gpu_launches(node.body, (*host_loops, node)))
        else:
            launches[node] = host_loops
    return launches


def unbound_launches(program: Program) -> list[Node]:
    """The launches that have loops, and bind none of them."""
    unbound = []
    for node in gpu_launches(program.body):
        loops = list(loops_of((node,)))
        if any(loop.extent > 1 for loop in loops) and not any(loop.kind in HARDWARE_TAGS for loop in loops):
            unbound.append(node)
    return unbound


def stranded_buffers(program: Program) -> list[Buffer]:
    """The on-chip buffers that several launches use, as a cache is until it has been placed."""
    outside = allocated_outside(program, gpu_launches(program.body))
    on_chip = [buffer for buffer in outside if buffer.scope not in ("global", "constant")]
    return [buffer for buffer in on_chip if len(outside[buffer]) > 1]


def allocated_outside(program: Program, launches: Mapping[Node, tuple[Loop, ...]]) -> dict[Buffer, list[Node]]:
    """The buffers whose allocation scope is not a loop of one launch, each with the launches that use it."""
    launch_of: dict[BlockKey, Node] = {}
    for node in launches:
        for block in blocks_of(node):
            launch_of[block.key] = node

    outside = {}
    for buffer in program.buffers:
        users = list(dict.fromkeys(launch_of[site.block.key] for site in program.users(buffer)))
        is_inside = len(users) == 1 and len(program.allocation_path(buffer)) > len(launches[users[0]])
        if not is_inside:
            outside[buffer] = users
    return outside


_flat_arrays: WeakKeyDictionary[Buffer, Buffer] = WeakKeyDictionary()


def flat_arrays(buffers: Iterable[Buffer]) -> dict[Buffer, Buffer]:
    """A buffer always gets the same array, so that nests lowered at different times fit together."""
    arrays = {}
    for buffer in buffers:
        array = _flat_arrays.get(buffer)
        if array is None:
            _, size = whole_layout(buffer)
            scope = "constant" if buffer.scope == "constant" else "global"
            array = _flat_arrays.setdefault(buffer, Buffer(buffer.name, (size,), buffer.dtype, scope))
        arrays[buffer] = array
    return arrays


def reduces_across_threads(site: Site) -> bool:
    """Whether a loop over one of the block's reduction axes is bound to threadIdx."""
    reducing = site.block.feeding(site.block.reduce_axes)
    return any(loop.kind in THREAD_TAGS and loop.var in reducing for loop in site.loops)


def integer_annotation(loop: Loop, key: str) -> int:
    """The loop's annotation, or 0 if it has none that is an integer."""
    value = loop.annotations.get(key)
    return int(value) if isinstance(value, int) else 0
