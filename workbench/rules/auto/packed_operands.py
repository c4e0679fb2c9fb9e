"""Operands that are unpacked from smaller integers, as quantised weights are. Storing one would undo its packing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod

from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import FLOATS, itemsize
from workbench.ir.expr import Load, loads, vars_in
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.ir.simplify import interval
from workbench.primitives.stages import written_out
from workbench.rules.common.queries import is_constant, is_untouched, memoized_per_block, only_moves_data
from workbench.schedule import Schedule

_LARGEST_PACKED_SHARE = 0.8  # of the unpacked bytes, scales and zero points included


@memoized_per_block
def unpacks(block: Block) -> bool:
    """Whether it computes each element from integers, and all that it reads is smaller than what it writes."""
    if block.reducer or only_moves_data(block):
        return False
    axes = {axis for axis in block.spatial_axes if axis.extent > 1}
    has_codes = any(load.dtype not in FLOATS and axes <= vars_in(load) for load, _ in loads(block.value))
    read = {load.buffer: _bytes_in_reach(load) for load, _ in loads(block.value)}
    return has_codes and sum(read.values()) <= _LARGEST_PACKED_SHARE * block.buffer.nbytes


def _bytes_in_reach(load: Load) -> int:
    """It may read only a slice of its array, such as one of several matrices that are packed side by side."""
    spans = (high - low + 1 for low, high in map(interval, load.indices))
    return prod(map(min, spans, load.buffer.shape)) * itemsize(load.dtype)


def seen_through(program: Program, block: Block, wanted: Callable[[Load], bool]) -> tuple[Block, list[str]]:
    """The block as it would be with the `wanted` elementwise stages inlined, and their names, the last first."""
    asked = set()

    def is_inlined(load: Load) -> bool:
        writers = program.writers(load.buffer)
        is_free = len(writers) == 1 and is_untouched(writers[0]) and not writers[0].block.reducer
        if not is_free or program.is_argument(load.buffer) or load.buffer.scope != "global" or not wanted(load):
            return False
        asked.add(load.buffer)
        return True

    try:
        value = written_out(program, block.value, is_inlined)
    except ScheduleError:  # too large an expression
        return block, []
    stages = [site.block.name for site in reversed(program.sites) if site.block.buffer in asked] if asked else []
    return (replace(block, value=value), stages) if stages else (block, [])


def inline_stages(sch: Schedule, stages: Sequence[str]) -> None:
    for stage in stages:
        sch.compute_inline(stage)


def unpacking_stages(program: Program, buffer: Buffer) -> list[str]:
    """The stages that lead from packed integers to `buffer`, the last first. Any other buffer has none."""
    writers = program.writers(buffer)
    if len(writers) != 1 or program.is_argument(buffer) or not is_untouched(writers[0]) or writers[0].block.reducer:
        return []
    block = writers[0].block
    if only_moves_data(block) and not unpacking_stages(program, block.inputs[0]):
        return []
    whole, stages = seen_through(program, block, lambda load: True)
    return [block.name, *stages] if unpacks(whole) else []


def is_prepared_once(program: Program, buffer: Buffer) -> bool:
    """Whether a copy of it, in the order that suits its reader, is best made in a setup launch."""
    return is_constant(program, buffer) and not unpacking_stages(program, buffer)
