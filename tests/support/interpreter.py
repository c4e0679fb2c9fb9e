"""Runs a scheduled program by its sequential meaning, one statement at a time. It shares no code with lowering."""

import operator

import numpy as np

from workbench.ir import expr as ir
from workbench.ir.index import Bound, Index
from workbench.ir.nodes import Block

OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "max": np.maximum, "min": np.minimum}
OPERATORS |= {"sum": operator.add, "and": operator.and_, "or": operator.or_, "<": operator.lt}
OPERATORS |= {"%": operator.mod, "==": operator.eq, "/": np.divide, "<=": operator.le, "!=": operator.ne}
OPERATORS |= {"//": np.floor_divide}
OPERATORS |= {"&": lambda a, mask: a % (mask + 1), ">>": lambda a, count: a // 2**count}
UNARY = {"floor": np.floor, "round": np.rint, "abs": np.abs, "-": np.negative, "not": np.logical_not}
UNARY |= {"sort_key": lambda x: x}  # any key in the same order will do
STARTS = {"sum": 0.0, "max": -np.inf, "min": np.inf}


def interpret(program, arrays):
    """The outputs, in float64. Whatever is read before it is written is NaN."""
    memory = {buffer: np.full(buffer.shape, np.nan) for buffer in program.buffers}
    memory |= {buffer: array.astype("float64") for buffer, array in zip(program.inputs, arrays, strict=True)}

    def position(access, point, shape):
        indices = tuple(index.evaluate(point) for index in access.indices)
        assert all(0 <= index < size for index, size in zip(indices, shape, strict=True))
        return indices

    def value(expr, point):
        match expr:
            case Index() | Bound():
                return expr.evaluate(point)
            case ir.Const(number):
                return number
            case ir.Load(buffer):
                return memory[buffer][position(expr, point, buffer.shape)]
            case ir.Lookup(table):
                return np.reshape(table.values, table.shape)[position(expr, point, table.shape)]
            case ir.Gather(position=place, index=index, value=inner):
                found = value(index, point)  # a schedule may compute elements that nothing needs, from unwritten ones
                return np.nan if np.isnan(found) else value(inner, {**point, place: int(found)})
            case ir.Unary(name, inner):
                return UNARY[name](value(inner, point))
            case ir.Cast(inner):
                return value(inner, point)
            case ir.Select(condition, then, otherwise):
                return value(then if value(condition, point) else otherwise, point)
        return OPERATORS[expr.operator](value(expr.left, point), value(expr.right, point))

    def run_block(block, loops):
        if not all(bound.evaluate(loops) for bound in block.conditions):
            return
        point = {axis: index.evaluate(loops) for axis, index in block.bindings.items()}
        array, at = memory[block.buffer], position(block.target, point, block.buffer.shape)
        if block.reducer and not block.accumulates and not any(point[axis] for axis in block.reduce_axes):
            array[at] = STARTS[block.reducer]
        term = value(block.value, point)
        array[at] = OPERATORS[block.reducer](array[at], term) if block.reducer else term

    def run(body, loops):
        for node in body:
            if isinstance(node, Block):
                run_block(node, loops)
                continue
            # Iterations that claim to be independent must give the same result backwards.
            reduces = any(node.var in s.block.feeding(s.block.reduce_axes) for s in node.sites)
            ordered = node.kind in ("serial", "unrolled") or reduces
            for counter in range(node.extent) if ordered else reversed(range(node.extent)):
                for buffer in node.allocates:
                    memory[buffer].fill(np.nan)
                run(node.body, {**loops, node.var: counter})

    with np.errstate(invalid="ignore", divide="ignore"):
        run(program.body, {})
    return [memory[buffer] for buffer in program.outputs]
