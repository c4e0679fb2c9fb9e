"""Finding elementwise stages that read an input across its rows."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.expr import Load, loads
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Site
from workbench.rules.common.queries import loop_of_each_axis

_SHORTEST_SIDE = 16


@dataclass(frozen=True, slots=True)
class Transpose:
    """A read, the axis along which it is contiguous, and the other axis along which the block's output is."""

    read: Load
    input_axis: Var
    output_axis: Var

    def loops(self, site: Site) -> tuple[list[str], str, str]:
        """The other loops, the loop along the input's rows, and the loop along the output's."""
        loop_of = loop_of_each_axis(site)
        others = [loop for axis, loop in loop_of.items() if axis not in (self.input_axis, self.output_axis)]
        return others, loop_of[self.input_axis], loop_of[self.output_axis]


def _contiguous_axis(access: Load) -> Var | None:
    """The last index that varies, if it is a bare axis that is long enough to tile."""
    for index in reversed(access.indices):
        if any(var.extent > 1 for var in index.vars):
            axis = index.as_var
            return axis if axis and axis.extent >= _SHORTEST_SIDE else None
    return None


def transpose_in(block: Block) -> Transpose | None:
    """A global tensor that is read once, by bare axes, with the output's last axis somewhere other than last."""
    output_axis = _contiguous_axis(block.target)
    if output_axis is None:
        return None
    reads = list(loads(block.value))
    for load, branches in reads:
        is_read_once = sum(other.buffer is load.buffer for other, _ in reads) == 1
        if branches or not is_read_once or load.buffer.scope != "global":
            continue
        axes = [index.as_var for index in load.indices if index.terms]
        if None in axes or len(set(axes)) < len(axes) or output_axis not in axes:
            continue
        input_axis = _contiguous_axis(load)
        if input_axis is not None and input_axis is not output_axis:
            return Transpose(load, input_axis, output_axis)
    return None
