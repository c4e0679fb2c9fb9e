"""What a scheduled program does, found by running through all of its loops."""

from itertools import product
from math import prod

from workbench.ir.expr import loads, vars_in
from workbench.ir.nodes import Block
from workbench.report.iterations import branch_vars, taken


def executed(body, counters=()):
    """Each run of a block, in order, with the loops around it and their counters."""
    for node in body:
        if isinstance(node, Block):
            if all(bound.evaluate({loop.var: n for loop, n in counters}) for bound in node.conditions):
                yield node, dict(counters)
        else:
            for counter in range(node.extent):
                yield from executed(node.body, (*counters, (node, counter)))


def axes_at(block, counters):
    loops = {loop.var: counter for loop, counter in counters.items()}
    return {axis: block.bindings[axis].evaluate(loops) for axis in block.axes}


def label(block, counters):
    values = (f"{axis.name}={axis.value(counter)}" for axis, counter in axes_at(block, counters).items())
    return f"{block.name}({', '.join(values)})"


def touched(block, counters):
    """The reads and then the write of one run, each as a buffer, indices and whether it writes."""
    axes = axes_at(block, counters)
    reads = {}
    for load, branches in loads(block.stored_value):
        # An index from data may be anywhere in its dimension.
        positions = list(vars_in(load).union(branch_vars(branches)) - set(axes))
        for values in product(*(range(position.extent) for position in positions)):
            point = axes | dict(zip(positions, values, strict=True))
            if taken(branches, point):
                reads[load, tuple(index.evaluate(point) for index in load.indices)] = None
    write = block.buffer, tuple(index.evaluate(axes) for index in block.target.indices), True
    return [*((load.buffer, indices, False) for load, indices in reads), write]


def work(program):
    return sum(prod(var.extent for var in site.vars) for site in program.sites)
