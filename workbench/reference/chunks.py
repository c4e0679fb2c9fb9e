"""The values of an expression over a box of points, in NumPy. The reference evaluator is made of these."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from workbench.arrays import Values
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import numpy_dtype
from workbench.ir.expr import Binary, Cast, Const, Expr, Gather, Load, Lookup, Select, Unary, operands
from workbench.ir.index import Bound, Index, Position, Var
from workbench.ir.nodes import Block
from workbench.reference import functions
from workbench.reference.noise import Noise

Box = Mapping[Var, range]

UNARY: dict[str, Callable[..., Any]] = {
    "-": np.negative,
    "not": np.logical_not,
    "abs": np.absolute,
    "exp": np.exp,
    "log": np.log,
    "sqrt": np.sqrt,
    "tanh": np.tanh,
    "sin": np.sin,
    "cos": np.cos,
    "erf": functions.erf,
    "rsqrt": functions.rsqrt,
    "sigmoid": functions.sigmoid,
    "sort_key": functions.sort_key,
    "floor": np.floor,
    "round": np.rint,
    "~": np.invert,
}
BINARY: dict[str, Any] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//": np.floor_divide,
    "%": np.remainder,
    "**": functions.power,
    "&": np.bitwise_and,
    "|": np.bitwise_or,
    "^": np.bitwise_xor,
    "<<": np.left_shift,
    ">>": np.right_shift,
    "max": np.maximum,
    "min": np.minimum,
    "and": np.logical_and,
    "or": np.logical_or,
    "<": np.less,
    "<=": np.less_equal,
    "==": np.equal,
    "!=": np.not_equal,
}


@dataclass(frozen=True, slots=True)
class Chunk:
    """A box of axes or loops. A value has a dimension for each, of size 1 where it does not depend on it."""

    box: Box
    points: Mapping[Var, Values]
    memory: Mapping[Buffer, Values]
    noise: Noise | None = None

    @staticmethod
    def over(box: Box, memory: Mapping[Buffer, Values], noise: Noise | None = None) -> Chunk:
        counters = [np.arange(span.start, span.stop, dtype=np.int64) for span in box.values()]
        grids = np.ix_(*counters)
        return Chunk(box, dict(zip(box, grids, strict=True)), memory, noise)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.box.values()))

    def at(self, position: Position, index: Values) -> Chunk:
        """The chunk inside a gather. `check_indices` refuses a bad index wherever its value is not thrown away."""
        inside = np.clip(index.astype(np.int64), 0, position.extent - 1)
        return replace(self, points={**self.points, position: inside})

    def value(self, expr: Expr) -> Values:
        """`expr` at every point of the box, in its own dtype."""
        if isinstance(expr, Gather):
            return self.at(expr.position, self.value(expr.index)).value(expr.value)
        result: Any
        parts = [self.value(operand) for operand in operands(expr)]
        match expr:
            case Const(value):
                result = value
            case Index() | Bound():
                result = expr.evaluate(self.points)
            case Load() | Lookup():
                result = self._gather(self.array(expr), expr.indices)
            case Cast():
                result = parts[0]
            case Unary(operator):
                result = UNARY[operator](*parts)
            case Binary(operator):
                result = BINARY[operator](*parts)
            case Select():
                result = np.where(*parts)
        values = np.array(result, copy=None, ndmin=len(self.box)).astype(numpy_dtype(expr.dtype), copy=False)
        if self.noise:
            return np.asarray(self.noise.disturb(expr, values, parts))
        return values

    def array(self, read: Load | Lookup) -> Values:
        if isinstance(read, Load):
            return self.memory[read.buffer]
        return np.array(read.table.values, numpy_dtype(read.dtype)).reshape(read.table.shape)

    def _gather(self, array: Values, indices: tuple[Index, ...]) -> Any:
        view = self.view(array, indices)
        if view is not None:
            return view
        # An index leaves the array only where the value is thrown away: in an arm not taken, or outside the domain.
        positions = []
        for index, size in zip(indices, array.shape, strict=True):
            positions.append(np.clip(index.evaluate(self.points), 0, size - 1))
        return array[tuple(positions)]

    def view(self, array: Values, indices: tuple[Index, ...]) -> Values | None:
        """The elements without a copy, if the indices are linear and stay inside the array."""
        corner: list[slice] = []
        strides: dict[Var, int] = {}
        for index, size, stride in zip(indices, array.shape, array.strides, strict=True):
            first = low = high = index.const
            for atom, coefficient in index.terms:
                if not isinstance(atom, Var) or isinstance(atom, Position):
                    return None
                at_start = coefficient * self.box[atom][0]
                at_end = coefficient * self.box[atom][-1]
                first += at_start
                low += min(at_start, at_end)
                high += max(at_start, at_end)
                strides[atom] = strides.get(atom, 0) + coefficient * stride
            # A linear index is extreme at the box's corners, so this keeps the unchecked view inside the array.
            if low < 0 or high >= size:
                return None
            corner.append(slice(first, first + 1))
        shape = [len(span) if axis in strides else 1 for axis, span in self.box.items()]
        # Strided views are made through the array interface, which cannot name bfloat16.
        bits = np.asarray(array[tuple(corner)]).view(f"u{array.itemsize}")
        steps = [strides.get(axis, 0) for axis in self.box]
        view = np.lib.stride_tricks.as_strided(bits, shape, steps)
        return view.view(array.dtype)

    def target(self, block: Block) -> tuple[Any, Any]:
        """Where this chunk's results go in the block's buffer, and which of the results go there."""
        bounds = [bound for bound in block.domain if bound.vars.isdisjoint(block.reduce_axes)]
        is_indexed_by_axes = tuple(index.as_var for index in block.target.indices) == block.spatial_axes
        if not bounds and is_indexed_by_axes:
            slices = tuple(slice(span.start, span.stop) for span in self.box.values())
            return slices, ...
        inside = np.ones(self.shape, bool)
        for bound in bounds:
            inside &= bound.evaluate(self.points)
        if not block.target.indices:
            return inside.any(), inside
        positions = (index.evaluate(self.points) for index in block.target.indices)
        return tuple(np.broadcast_to(at, self.shape)[inside] for at in positions), inside
