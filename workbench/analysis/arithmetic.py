"""How many operations an expression or a program spells out."""

from __future__ import annotations

from functools import reduce
from math import prod

import numpy as np

from workbench.ir.expr import Binary, Expr, Select, Unary, loads, operands
from workbench.ir.nodes import Block
from workbench.ir.program import Program

_DOMAIN_SAMPLE = 2**18


def operations(expr: Expr) -> int:
    """The number of operations on tensor values. A select counts for its dearer arm."""
    if isinstance(expr, Select):
        return max(operations(expr.then), operations(expr.otherwise))
    count = sum(map(operations, operands(expr)))
    is_on_indices = expr.dtype == "int64" and not any(loads(expr))
    if isinstance(expr, Unary | Binary) and expr.dtype != "bool" and not is_on_indices:
        count += 1
    return count


def arithmetic(program: Program) -> int:
    """The operations that the program spells out, 2·M·N·K for a matmul, or that its blocks declare to be useful."""
    return sum(_arithmetic_of(site.block) for site in program.sites)


def _arithmetic_of(block: Block) -> int:
    declared = block.annotations.get("useful_operations")
    if isinstance(declared, int):
        return declared
    runs = prod(axis.extent for axis in block.axes)
    if block.domain:  # a triangle has half of its box; a sample is close enough for a rate
        rng = np.random.default_rng(0)
        points = {axis: rng.integers(axis.extent, size=_DOMAIN_SAMPLE) for axis in block.axes}
        inside = reduce(np.logical_and, (bound.evaluate(points) for bound in block.domain))
        runs = round(runs * float(np.mean(inside)))
    per_run = operations(block.value)
    if block.reducer:
        per_run += 1
    return runs * per_run
