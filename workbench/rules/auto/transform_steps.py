"""The steps that put a tile transform in registers, which the fused and the unfused rules share."""

from __future__ import annotations

from workbench.primitives.factorizing import is_separable
from workbench.rules.auto.transforms import (
    sole_gather,
    table_blocks,
)
from workbench.rules.common.schedule_helpers import (
    Handle,
    cache_operand,
    if_legal,
    name_of,
    own_loops_of,
)
from workbench.schedule import Schedule


def inline_tables(sch: Schedule, name: str) -> None:
    for table in table_blocks(sch.program, sch.step.block_named(name).block):
        sch.compute_inline(table.name)


def factorize_in_passes(sch: Schedule, name: str) -> list[str]:
    """The passes of a transform, of which the last keeps its name."""
    known = set(sch.blocks())
    if is_separable(sch.step.block_named(name).block):
        sch.factorize(name)
    return [*(new.name for new in sch.blocks() if new not in known), name]


def gather_tile(sch: Schedule, reader: str, operand: str) -> str:
    """The block that brings a tile of `operand` to the reader: the program's own, or else a new cache."""
    return sole_gather(sch.program, operand) or name_of(cache_operand(sch, reader, operand, "local"))


def move_into_registers(sch: Schedule, stages: list[str], tile_loop: Handle) -> None:
    """Compute the stages for one tile at a time, each into a local buffer."""
    for stage in reversed(stages):
        sch.compute_at(stage, tile_loop)
        if sch.step.block_named(stage).block.buffer.scope != "local":
            sch.set_scope(stage, 0, "local")


def inline_gathers(sch: Schedule, stage: str) -> None:
    """Inline the paddings and gathers that lead to the stage."""
    while True:
        source = sch.step.block_named(stage).block.inputs[0]
        gather = sole_gather(sch.program, source.name)
        if gather is None:
            return
        sch.compute_inline(gather)


def attach_epilogue(sch: Schedule, name: str, epilogue: str, tile_loop: Handle) -> bool:
    """Have the epilogue take each tile from registers. Returns whether that was legal."""
    start = sch.step
    with if_legal(sch):
        sch.reverse_compute_at(epilogue, tile_loop)
        sch.set_scope(name, 0, "local")
    return sch.step is not start


def unroll_stages(sch: Schedule, stages: list[str]) -> None:
    for stage in stages:
        for loop in own_loops_of(sch, stage):
            if loop.kind != "vectorized":
                sch.unroll(loop.name)
