"""What a loop nest is called, in launches, messages and pictures."""

from __future__ import annotations

from math import prod

from workbench.ir.expr import Const, Load
from workbench.ir.program import Node, blocks_of


def main_block_name(node: Node) -> str:
    """The name of the last block that does a fair share of the arithmetic. Copies and starting values do none."""
    blocks = blocks_of(node)
    computing = [block for block in blocks if block.reducer or not isinstance(block.value, Load | Const)] or blocks
    work = {block: prod(axis.extent for axis in block.axes) for block in computing}
    block = next(block for block in reversed(computing) if 2 * work[block] >= max(work.values()))
    name = block.name.removesuffix("_update") if block.accumulates else block.name
    return whole if (whole := name.removesuffix("_rf")) in (other.buffer.name for other in blocks) else name
