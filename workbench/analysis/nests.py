"""What a loop nest is called, in launches, messages and pictures."""

from __future__ import annotations

from math import prod

from workbench.ir.expr import Const, Load
from workbench.ir.nodes import Block, Node, blocks_of


def main_block_name(node: Node) -> str:
    """The name of the computation that a nest is for: its last block that does a fair share of the arithmetic.

    Where the blocks' structure shows that a schedule has taken that reduction apart, it is named for the whole again.
    Tuning records hold choices under these names.
    """
    blocks = blocks_of(node)
    computing = [block for block in blocks if _computes(block)] or blocks
    most = max(map(_work, computing))
    fair = [block for block in computing if 2 * _work(block) >= most]
    main = fair[-1]

    name = main.name
    if main.accumulates and not main.partial:  # the update of a decomposed reduction
        name = _common_stem(name, main.buffer.name) or name
    if any(_is_total_of(main, block) for block in blocks):
        # Partial results add one word to the name of the whole, which is used if the nest writes that tensor.
        whole, _, _ = name.rpartition("_")
        if any(block.buffer.name == whole for block in blocks):
            return whole
    return name


def _computes(block: Block) -> bool:
    """Copies and reduction inits do no arithmetic."""
    return block.reducer is not None or not isinstance(block.value, Load | Const)


def _work(block: Block) -> int:
    return prod(axis.extent for axis in block.axes)


def _common_stem(block_name: str, buffer_name: str) -> str:
    """The leading words of both. Whatever steps did to a block and to its buffer, both began with the tensor's name."""
    words = []
    for in_block, in_buffer in zip(block_name.split("_"), buffer_name.split("_"), strict=False):
        if in_block != in_buffer:
            break
        words.append(in_block)
    return "_".join(words)


def _is_total_of(parts: Block, block: Block) -> bool:
    """Whether `rfactor` made the two of one. Only then does a block combine along the very axes that another fills."""
    if not parts.reducer:
        return False
    if block.reducer:
        return isinstance(block.value, Load) and not set(block.reduce_axes).isdisjoint(parts.spatial_axes)
    # In plain loops, the total is an update, with no reduction axis.
    return block.buffer in block.inputs and block.spatial_axes == parts.spatial_axes
