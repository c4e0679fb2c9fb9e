"""What a loop nest is called, in launches, messages and pictures."""

from __future__ import annotations

from math import prod

from workbench.ir.buffer import Buffer
from workbench.ir.expr import Binary, Const, Expr, Load
from workbench.ir.program import Block, Node, blocks_of


def main_block_name(node: Node) -> str:
    """The name of the computation that a nest is for: its last block that does a fair share of the arithmetic.

    Where a schedule has taken that reduction apart, it is named for the whole again.
    """
    blocks = blocks_of(node)
    computing = [block for block in blocks if _computes(block)] or blocks
    most = max(map(_work, computing))
    fair = [block for block in computing if 2 * _work(block) >= most]
    main = _total_of(fair[-1], blocks) or fair[-1]
    if main.accumulates and not main.partial:  # the update of a decomposed reduction
        return _written_back(main.buffer, blocks).name
    return main.name


def _computes(block: Block) -> bool:
    """Copies and reduction inits do no arithmetic."""
    return block.reducer is not None or not isinstance(block.value, Load | Const)


def _work(block: Block) -> int:
    return prod(axis.extent for axis in block.axes)


def _written_back(buffer: Buffer, blocks: list[Block]) -> Buffer:
    """Where the buffer's values end up, if it is a cache that `blocks` copy out element for element."""
    for block in blocks:
        is_copy = not block.reducer and block.value == Load(buffer, block.target.indices)
        if is_copy and buffer.shape == block.buffer.shape:
            buffer = block.buffer
    return buffer


def _total_of(parts: Block, blocks: list[Block]) -> Block | None:
    """The block that combines the results of `parts`, if those are partial results such as `rfactor` makes."""
    if not parts.reducer:
        return None
    results = _written_back(parts.buffer, blocks)
    for block in blocks:
        term = _term_combined(block, parts.reducer)
        if isinstance(term, Load) and term.buffer is results and block is not parts:
            return block
    return None


def _term_combined(block: Block, reducer: str) -> Expr | None:
    """What the block combines by `reducer`: as a reduction over one axis, or as an update in plain loops."""
    if block.reducer:
        return block.value if block.reducer == reducer and len(block.reduce_axes) == 1 else None
    operators = ("+", "-") if reducer == "sum" else (reducer,)
    value = block.value
    if isinstance(value, Binary) and value.operator in operators and value.left == block.target:
        return value.right
    return None
