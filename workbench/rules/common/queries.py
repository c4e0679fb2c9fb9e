"""Questions that rules ask about a block and its loops. None of them changes a schedule."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from math import prod

from workbench.analysis.roles import feeds
from workbench.ir.expr import Load, Select, Unary, loads, walk
from workbench.ir.index import Var
from workbench.ir.program import Block, Loop, Program, Site
from workbench.schedule import Schedule
from workbench.schedule.arguments import as_block_or_root
from workbench.schedule.handles import BlockHandle, LoopHandle

TILING_STRUCTURE = "meta_schedule.tiling_structure"


def site_of(sch: Schedule, block: BlockHandle | str) -> Site | None:
    """The block and its loops as they now stand; None for the root."""
    return as_block_or_root(sch.step, block)


def leaf_site(sch: Schedule, block: BlockHandle | str) -> Site:
    """`site_of`, for a block that is known not to be the root."""
    site = site_of(sch, block)
    assert site
    return site


def exists(sch: Schedule, block: BlockHandle) -> bool:
    return block.key is None or block.key in sch.program.site_of


def iterations(loops: Iterable[Loop | LoopHandle | Var]) -> int:
    return prod(loop.extent for loop in loops)


def reduces_over(block: Block, loop: Loop) -> bool:
    return feeds(block, loop.var, block.reduce_axes)


def any_reduction(program: Program) -> bool:
    return any(site.block.reducer for site in program.sites)


def is_tiled(block: Block) -> bool:
    return TILING_STRUCTURE in block.annotations


def is_alone(site: Site) -> bool:
    """It shares none of its loops with another block."""
    return all(len(loop.body) == 1 for loop in site.loops)


def loops_match_axes(site: Site) -> bool:
    """Each loop is one axis, in the order they had before any scheduling."""
    return tuple(index.as_var for index in site.block.bindings.values()) == site.vars


def reads(block: Block) -> Iterator[Load]:
    return (load for load, _ in loads(block.value))


def has_branch(block: Block) -> bool:
    return bool(block.conditions) or any(isinstance(node, Select) for node in walk(block.value))


def calls(block: Block, functions: Iterable[str]) -> bool:
    return not {node.operator for node in walk(block.value) if isinstance(node, Unary)}.isdisjoint(functions)


def has_reuse(site: Site) -> bool:
    """An untiled reduction in which several outputs read the same element: a matmul or a convolution, not a row sum."""
    block = site.block
    if is_tiled(block) or not block.reduce_axes or not loops_match_axes(site):
        return False
    varying = {axis for axis in block.spatial_axes if axis.extent > 1}
    reused = False
    for buffer in block.inputs:
        # Reads that differ only by constants make one window; any others cannot share a tile.
        windows = {
            tuple(index - index.const for index in load.indices) for load in reads(block) if load.buffer is buffer
        }
        if len(windows) > 1:
            return False
        reused |= not varying <= {var for index in windows.pop() for var in index.vars}
    return reused


def read_patterns(block: Block) -> list[list[int]] | None:
    """For each read, the dimensions of the output that its indices follow.

    None unless the output is indexed by bare axes, and every read by constants and by those axes plus constants.
    """
    written = [index.as_var for index in block.target.indices]
    followed = [[(index - index.const).as_var for index in load.indices if index.terms] for load in reads(block)]
    if None in written or any(axis not in written for axes in followed for axis in axes):
        return None
    return [[written.index(axis) for axis in axes] for axes in followed]


def reads_in_step(block: Block) -> bool:
    """Every read follows the output's axes, each at most once and in order: a bias add does, a transpose does not."""
    patterns = read_patterns(block)
    return patterns is not None and all(pattern == sorted(set(pattern)) for pattern in patterns)


def worth_splitting(site: Site, limit: int) -> bool:
    """Whether sharing out a reduction's terms may pay, when `limit` outputs would keep the device busy."""
    block = site.block
    if is_tiled(block) or not block.reducer or block.accumulates or not (is_alone(site) and loops_match_axes(site)):
        return False
    outputs, terms = iterations(block.spatial_axes), iterations(block.reduce_axes)
    return outputs < terms and outputs <= limit if has_reuse(site) else terms > 1
