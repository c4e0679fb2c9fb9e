"""Finds small linear transforms of many tiles by constant tables: Winograd's three, a DCT, and their like."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.ir.expr import Cast, Load, Lookup, factors_of, vars_in
from workbench.ir.index import Var
from workbench.ir.nodes import Block
from workbench.ir.program import Program
from workbench.rules.common.queries import (
    is_constant,
    is_unscheduled,
    is_untouched,
    iterations,
    only_moves_data,
    reads,
    times_read,
)

LARGEST_TILE = 200
_MOST_REPEATS = 8  # of an input's transform, where several outputs take the same tile


@dataclass(frozen=True, slots=True)
class Transform:
    """The tensor that is transformed, the axes within a tile, and the results that one tile gives."""

    operand: Load
    tile_axes: frozenset[Var]
    outputs: int


def table_blocks(program: Program, block: Block) -> list[Block]:
    """The producers of its inputs that only hold a constant table."""
    tables = []
    for buffer in block.inputs:
        tables += [site.block for site in program.writers(buffer) if isinstance(site.block.value, Lookup)]
    return tables


def as_transform(program: Program, block: Block, largest: int = LARGEST_TILE) -> Transform | None:
    """A sum counts if all of its factors but one are tables, and those cover its reduction axes."""
    tables = {table.buffer for table in table_blocks(program, block)}
    operands = []
    tile_axes: set[Var] = set()
    for factor in factors_of(block.value):
        if isinstance(factor, Lookup) or (isinstance(factor, Load) and factor.buffer in tables):
            tile_axes |= vars_in(factor)
        else:
            operands.append(factor.value if isinstance(factor, Cast) else factor)
    if len(operands) != 1 or not isinstance(operands[0], Load) or not tile_axes.issuperset(block.reduce_axes):
        return None
    inputs = iterations(block.reduce_axes)
    outputs = iterations(axis for axis in block.spatial_axes if axis in tile_axes)
    if 1 < inputs <= largest and 1 <= outputs <= largest:
        return Transform(operands[0], frozenset(tile_axes), outputs)
    return None


def sole_gather(program: Program, operand: str) -> str | None:
    """The block that only moves data into `operand`, for one reader."""
    for site in program.sites:
        buffer = site.block.buffer
        if buffer.name == operand and only_moves_data(site.block) and is_unscheduled(site):
            is_private = len(program.readers(buffer)) == 1 and buffer not in program.outputs
            return site.block.name if is_private else None
    return None


def _private_writer(program: Program, load: Load) -> Block | None:
    """The untouched block that fills the load's buffer, for one reader."""
    buffer = load.buffer
    writers = program.writers(buffer)
    if len(writers) != 1 or len(program.readers(buffer)) != 1 or buffer in (*program.inputs, *program.outputs):
        return None
    return writers[0].block if is_untouched(writers[0]) else None


@dataclass(frozen=True, slots=True)
class Between:
    """An elementwise block that makes a transform's tiles from those of `feeders`, as a depthwise product does."""

    block: Block
    feeders: tuple[tuple[Block, Load], ...]
    """Each transform, with the block's read of it."""


def between_transforms(program: Program, transform: Transform) -> Between | None:
    block = _private_writer(program, transform.operand)
    if block is None or block.reducer or only_moves_data(block):
        return None
    pairs = zip(block.target.indices, transform.operand.indices, strict=True)
    within_tile = {own.as_var for own, read in pairs if not read.vars.isdisjoint(transform.tile_axes)}
    all_reads = list(dict.fromkeys(reads(block)))
    feeders = []
    for load in all_reads:
        feeder = _private_writer(program, load)
        earlier = as_transform(program, feeder) if feeder and feeder.reducer == "sum" else None
        if not feeder or not earlier or is_constant(program, load.buffer):
            continue
        over_tiles = [
            read
            for own, read in zip(feeder.target.indices, load.indices, strict=True)
            if own.vars.isdisjoint(earlier.tile_axes)
        ]
        is_read_once = sum(other.buffer is load.buffer for other in all_reads) == 1
        if is_read_once and all(read.vars.isdisjoint(within_tile) for read in over_tiles):
            feeders.append((feeder, load))
    # The largest comes first. It is the one whose reads must be coalesced, and whose work must not be repeated much.
    feeders.sort(key=lambda feeder: -feeder[1].buffer.size)
    if not feeders or times_read(block, feeders[0][1].buffer) > _MOST_REPEATS:
        return None
    return Between(block, tuple(feeders))
