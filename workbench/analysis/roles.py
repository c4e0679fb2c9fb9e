"""What a loop is to the blocks inside it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.program import Block, Loop, Node, Site, blocks_of, loops_of

T = TypeVar("T")
ON_CHIP_SHARED = ("shared", "warp")


def feeds(block: Block, var: Var, axes: tuple[Var, ...]) -> bool:
    """Whether the loop moves any of `axes`. A unit loop moves nothing, so it counts for the axes that it came from."""
    if var.extent == 1:
        return any(var in block.bindings[axis].vars for axis in axes)
    return var in block.feeding(axes)


def is_spatial(loop: Loop) -> bool:
    """No block inside feeds the loop to a reduce axis."""
    return not any(feeds(block, loop.var, block.reduce_axes) for block in blocks_of(loop))


def first_reduction_loop(site: Site) -> int:
    """The depth of the block's outermost reduction loop; with none, the depth of the block."""
    reducing = site.block.feeding(site.block.reduce_axes)
    return next((depth for depth, var in enumerate(site.vars) if var in reducing), len(site.loops))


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
    private = {buffer for inner in loops_of((loop,)) for buffer in inner.owns}
    return spread_variation({block for block, _, _ in uses if loop.var in block.used_loops}, uses, private)[0]


def fetches(loop: Loop) -> list[Node]:
    """The statements of the loop that can run ahead: they fill its own shared buffers from unchanging global ones."""
    written = {block.buffer for block in blocks_of(loop)}

    def is_fetch(node: Node) -> bool:
        blocks = blocks_of(node)
        filled = {block.buffer for block in blocks}
        staging = {buffer for inner in loops_of((node,)) for buffer in inner.owns}
        others = {block.buffer for other in loop.body if other is not node for block in blocks_of(other)}
        return (
            all(buffer in loop.owns and buffer.scope in ON_CHIP_SHARED for buffer in filled - staging)
            and all(buffer.scope not in ON_CHIP_SHARED for buffer in staging)
            and filled.isdisjoint(others)
            and all(b in staging or (b.scope == "global" and b not in written) for x in blocks for b in x.inputs)
        )

    return [node for node in loop.body if is_fetch(node)]
