"""What a check needs to know about a program: what it computes with, and how long it takes to evaluate."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod

from workbench.ir.expr import Expr, walk
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.reference.ordered import runs_one_by_one

_LARGE = 2**22  # statements
_ONE_BY_ONE_COST = 64


def blocks_in(program: Program) -> list[Block]:
    return [site.block for site in program.sites]


def expressions_in(program: Program) -> Iterator[Expr]:
    """Every block's value, and all of its subexpressions."""
    for block in blocks_in(program):
        yield from walk(block.value)


def cost(program: Program) -> int:
    """Roughly the statements that it runs. Those that the evaluator runs one by one count for more."""
    statements = 0
    for block in blocks_in(program):
        statements += prod(axis.extent for axis in block.axes)
    return statements + _ONE_BY_ONE_COST * runs_one_by_one(program)


def is_large(program: Program) -> bool:
    return cost(program) > _LARGE


def reduction_length(block: Block) -> int:
    """How many iterations meet in one element. In plain loops a sum has no reduction axes."""
    if block.reducer:
        return prod(axis.extent for axis in block.reduce_axes)
    length = 1
    for axis in block.axes:
        if all(axis not in index.vars for index in block.target.indices):
            length *= axis.extent
    return length
