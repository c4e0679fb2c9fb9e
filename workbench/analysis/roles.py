"""What a loop is to the blocks inside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Loop, Node, Site, blocks_of, loops_of

T = TypeVar("T")
ON_CHIP_SHARED = ("shared", "warp")


def feeds(block: Block, var: Var, axes: tuple[Var, ...]) -> bool:
    """Whether the loop moves any of `axes`. A unit loop moves nothing, so it counts for the axes that it came from."""
    if var.extent == 1:
        return any(var in block.bindings[axis].vars for axis in axes)
    return var in block.feeding(axes)


def is_spatial(loop: Loop) -> bool:
    """Whether the loop moves no reduction axis of any block inside."""
    return not any(feeds(block, loop.var, block.reduce_axes) for block in blocks_of(loop))


def first_reduction_loop(site: Site) -> int:
    """The depth of the block's outermost reduction loop; with none, the depth of the block."""
    reducing = site.block.feeding(site.block.reduce_axes)
    for depth, var in enumerate(site.vars):
        if var in reducing:
            return depth
    return len(site.loops)


def private_buffers(node: Node) -> set[Buffer]:
    """The buffers whose allocation scope is the loop `node`, or a loop inside it."""
    buffers: set[Buffer] = set()
    for loop in loops_of((node,)):
        buffers.update(loop.allocates)
    return buffers


def spread_variation(
    varying: set[T], uses: Sequence[tuple[T, Buffer, Sequence[Buffer]]], private: set[Buffer]
) -> tuple[set[T], set[Buffer]]:
    """What differs between a loop's iterations: a private buffer does if a writer does, and then so do its users.

    `uses` gives each statement with the buffer that it writes and all that it touches.
    """
    while True:
        buffers = {written for statement, written, _ in uses if statement in varying} & private
        more = {statement for statement, _, touched in uses if not buffers.isdisjoint(touched)} - varying
        if not more:
            return varying, buffers
        varying = varying | more


def varying_blocks(loop: Loop) -> set[Block]:
    """The blocks that do different work in each iteration."""
    uses = [(block, block.buffer, (block.buffer, *block.inputs)) for block in blocks_of(loop)]
    indexed_by_loop = {block for block in blocks_of(loop) if loop.var in block.used_loops}
    varying, _ = spread_variation(indexed_by_loop, uses, private_buffers(loop))
    return varying
