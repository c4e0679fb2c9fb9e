"""Questions that rules ask about a block and its loops. None of them changes a schedule."""

from __future__ import annotations

from collections.abc import Container, Iterable, Iterator, Sequence
from math import prod

from workbench.analysis.accesses import Access, accesses
from workbench.analysis.roles import feeds, first_reduction_loop
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Const, Load, Lookup, Select, Unary, loads, substitute, vars_in, walk
from workbench.ir.index import Index, Var, row_major
from workbench.ir.limits import MAX_BLOCKS
from workbench.ir.memo import memoized
from workbench.ir.nodes import HARDWARE_TAGS, Block, Loop, Site, loops_of
from workbench.ir.program import Program
from workbench.ir.simplify import simplify
from workbench.schedule import Schedule
from workbench.schedule.arguments import as_block_or_root
from workbench.schedule.handles import BlockHandle, LoopHandle

TILING_STRUCTURE = "meta_schedule.tiling_structure"

# A step leaves most blocks as they were, and every rule then asks about all of them again.
memoized_per_block = memoized(2 * MAX_BLOCKS)


def site_of(sch: Schedule, block: BlockHandle | str) -> Site | None:
    """The block and its loops as they now stand; None for the root."""
    return as_block_or_root(sch.step, block)


def leaf_site(sch: Schedule, block: BlockHandle | str) -> Site:
    """`site_of`, for a block that is known not to be the root."""
    site = site_of(sch, block)
    assert site
    return site


def exists(sch: Schedule, block: BlockHandle) -> bool:
    """Whether the block is still in the schedule. The root always is."""
    return block.key is None or block.key in sch.program.site_of


def iterations(loops: Iterable[Loop | LoopHandle | Var]) -> int:
    return prod(loop.extent for loop in loops)


def is_tiled(block: Block) -> bool:
    """Whether multi-level tiling has been applied to it."""
    return TILING_STRUCTURE in block.annotations


def is_plain_loop(loop: Loop) -> bool:
    """Whether it is serial, with no pipeline and no annotation."""
    return loop.kind == "serial" and loop.stages == 1 and not loop.annotations


def is_alone(site: Site) -> bool:
    """Whether it shares none of its loops with another block."""
    return all(len(loop.body) == 1 for loop in site.loops)


def is_unscheduled(site: Site) -> bool:
    """Whether it has a nest to itself, of serial loops. They may have been split or reordered."""
    return is_alone(site) and all(loop.kind == "serial" and loop.stages == 1 for loop in site.loops)


@memoized_per_block
def is_untouched(site: Site) -> bool:
    """Whether it is unscheduled, and still has one whole loop for each axis, with the reduction axes innermost."""
    block = site.block
    if not is_unscheduled(site) or block.guards or block.accumulates:
        return False
    spatial = [block.bindings[axis].as_var for axis in block.spatial_axes]
    reducing = [block.bindings[axis].as_var for axis in block.reduce_axes]
    outer = list(site.vars[: len(spatial)])
    inner = list(site.vars[len(spatial) :])
    if block.reducer:
        return set(outer) == set(spatial) and inner == reducing
    return outer == spatial and inner == reducing


def has_one_loop_per_axis(site: Site) -> bool:
    """Whether each loop is one axis, in any order."""
    return {index.as_var for index in site.block.bindings.values()} == set(site.vars)


def loops_match_axes(site: Site) -> bool:
    """Whether each loop is one axis, in the order they had before any scheduling."""
    return tuple(index.as_var for index in site.block.bindings.values()) == site.vars


def loop_of_each_axis(site: Site) -> dict[Var, str]:
    """The name of each axis's loop, for a block that has one loop per axis."""
    return {axis: next(iter(index.vars)).name for axis, index in site.block.bindings.items()}


def own_loops(site: Site) -> tuple[Loop, ...]:
    """The innermost loops, which hold this block and no other."""
    return tuple(loop for loop in site.loops if len(loop.sites) == 1)


@memoized_per_block
def is_bound(site: Site) -> bool:
    """Whether its launch has a bound loop, so that it can run on a GPU as it is."""
    return any(loop.kind in HARDWARE_TAGS for loop in loops_of(site.loops[:1]))


def any_reduction(program: Program) -> bool:
    return any(site.block.reducer for site in program.sites)


def reduces_over(block: Block, loop: Loop) -> bool:
    return feeds(block, loop.var, block.reduce_axes)


def reduction_extent(block: Block) -> int:
    """How many values are combined into each output: K, for a matmul."""
    return iterations(block.reduce_axes)


@memoized_per_block
def outermost_reduction_depth(site: Site) -> int | None:
    """The position of its first reduction loop in `site.loops`, if it has one."""
    depth = first_reduction_loop(site)
    return depth if depth < len(site.loops) else None


def combining_block(program: Program, block: Block) -> Block | None:
    """If the reduction `block` makes the partial results of an `rfactor`, the block that combines them.

    `rfactor` writes both over the same axes, so the second reads the very `target` of the first. A reduction that a
    user wrote has spatial axes of its own, so no row sum of a matmul is taken for such a pair.
    """
    for site in program.readers(block.buffer):
        reader = site.block
        combines = reader.reducer or reader.buffer in reader.inputs
        if combines and block.target in reads(reader):
            return reader
    return None


def has_reuse(site: Site) -> bool:
    """An untiled reduction in which several outputs read the same element: a matmul or a convolution, not a row sum."""
    block = site.block
    if is_tiled(block) or not block.reduce_axes or not loops_match_axes(site):
        return False
    varying = {axis for axis in block.spatial_axes if axis.extent > 1}
    reused = False
    for buffer in block.inputs:
        # Reads that differ only by constants make one window; any others cannot share a tile.
        windows = {_without_constants(load) for load in reads(block) if load.buffer is buffer}
        if len(windows) > 1:
            return False
        used = {var for index in windows.pop() for var in index.vars}
        if not varying <= used:
            reused = True
    return reused


def _without_constants(load: Load) -> tuple[Index, ...]:
    return tuple(index - index.const for index in load.indices)


def worth_splitting(site: Site, limit: int) -> bool:
    """Whether splitting the reduction axis among workers may pay, when `limit` outputs would keep the device busy."""
    block = site.block
    if is_tiled(block) or not block.reducer or block.accumulates:
        return False
    if not is_alone(site) or not loops_match_axes(site):
        return False
    if not has_reuse(site):
        return reduction_extent(block) > 1
    outputs = iterations(block.spatial_axes)
    return outputs < reduction_extent(block) and outputs <= limit


def reads(block: Block) -> Iterator[Load]:
    return (load for load, _ in loads(block.value))


def dimensions_of(access: Load, axes: Sequence[Var | None]) -> list[int]:
    """The dimensions that those axes index."""
    indexed = [index.as_var for index in access.indices]
    return [indexed.index(axis) for axis in axes]


@memoized_per_block
def times_read(block: Block, buffer: Buffer) -> int:
    """How often, on average, the block reads each element."""
    count = sum(load.buffer is buffer for load in reads(block))
    return round(count * iterations(block.axes) / buffer.size)


def read_patterns(block: Block) -> list[list[int]] | None:
    """For each read, the dimensions of the output that its indices follow.

    None unless the output is indexed by bare axes, and every read by constants and by those axes plus constants.
    """
    written = [index.as_var for index in block.target.indices]
    if None in written:
        return None
    patterns = []
    for load in reads(block):
        axes = [index.as_var for index in _without_constants(load) if index.terms]
        if any(axis not in written for axis in axes):
            return None
        patterns.append([written.index(axis) for axis in axes])
    return patterns


def reads_in_step(block: Block) -> bool:
    """Every read follows the output's axes, each at most once and in order: a bias add does, a transpose does not."""
    patterns = read_patterns(block)
    return patterns is not None and all(pattern == sorted(set(pattern)) for pattern in patterns)


def has_branch(block: Block) -> bool:
    return bool(block.conditions) or any(isinstance(node, Select) for node in walk(block.value))


def calls(block: Block, functions: Iterable[str]) -> bool:
    """Whether it uses any of these math functions."""
    used = {node.operator for node in walk(block.value) if isinstance(node, Unary | Binary)}
    return not used.isdisjoint(functions)


def only_moves_data(block: Block) -> bool:
    """Whether it just copies, gathers or pads."""
    value = block.value
    while isinstance(value, Select) and isinstance(value.otherwise, Const) and not any(loads(value.condition)):
        value = value.then
    return isinstance(value, Load) and not block.reducer


def is_constant(program: Program, buffer: Buffer) -> bool:
    """Whether it is a constant input, or made from nothing else, so that work on it is done once."""
    return buffer not in _varying_buffers(program)


@memoized(4)
def _varying_buffers(program: Program) -> set[Buffer]:
    pending = [buffer for buffer in program.inputs if not buffer.constant]
    varying = set(pending)
    while pending:
        made = {site.block.buffer for site in program.users(pending.pop())} - varying
        pending += made
        varying |= made
    return varying


def table_loops(site: Site) -> set[Var]:
    """The loops that index a constant table in the block."""
    loops: set[Var] = set()
    for node in walk(site.block.value):
        if isinstance(node, Lookup):
            loops |= vars_in(substitute(node, site.block.simple_bindings))
    return loops


def offset_of(access: Access) -> Index:
    """The position in memory of the element, in terms of the loops."""
    buffer = access.buffer
    if buffer.layout and buffer.layout.position:
        offset = buffer.layout.apply(access.simple_indices)[-1]
    else:
        offset = row_major(access.simple_indices, buffer.shape)
    return simplify(offset, access.facts)


def is_contiguous_in(site: Site, var: Var, read_strides: Container[int] = (0, 1)) -> bool:
    """Whether the write has a stride of 0 or 1 in the loop, and each read one of `read_strides`."""
    for access in accesses([site]):
        offset = offset_of(access)
        stride = offset.coefficient(var)
        if stride not in ((0, 1) if access.writes else read_strides) or var in (offset - var.index * stride).vars:
            return False
    return True


def scatters(block: Block) -> bool:
    """Whether the first two elements of a row of this copy are apart in what it reads."""
    along = block.target.indices[-1].as_var if block.target.indices else None
    if along is None or along.extent == 1:
        return False
    for load in reads(block):
        offset = row_major(load.indices, load.buffer.shape)
        origin = dict.fromkeys(offset.vars, 0)
        if abs(offset.evaluate(origin | {along: 1}) - offset.evaluate(origin)) > 1:
            return True
    return False
