"""What a loop nest is called, in launches, messages and pictures."""

from __future__ import annotations

from math import prod

from workbench.ir.expr import Const, Load
from workbench.ir.nodes import Block, Node, blocks_of


def main_block_name(node: Node) -> str:
    """The name of the computation that a nest is for: its last block that does a fair share of the arithmetic.

    Where a schedule has taken that reduction apart, it is named for the whole again.
    Tuning records hold choices under these names.
    """
    blocks = blocks_of(node)
    computing = [block for block in blocks if _computes(block)] or blocks
    most = max(map(_work, computing))
    fair = [block for block in computing if 2 * _work(block) >= most]
    main = fair[-1]

    # Partial results that a later launch combines keep their own name.
    if any(block.buffer.name == main.factored_from for block in blocks):
        return str(main.factored_from)
    return main.decomposed_from or main.name


def _computes(block: Block) -> bool:
    """Copies and reduction inits do no arithmetic."""
    return block.reducer is not None or not isinstance(block.value, Load | Const)


def _work(block: Block) -> int:
    return prod(axis.extent for axis in block.axes)
