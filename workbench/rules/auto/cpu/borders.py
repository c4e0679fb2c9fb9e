"""Paddings on a CPU: made while their reader needs them, with the borders out of the inner loop."""

from __future__ import annotations

from workbench.ir.buffer import Buffer
from workbench.rules.common.queries import is_unscheduled, only_moves_data
from workbench.rules.common.schedule_helpers import Handle, if_legal
from workbench.schedule import Schedule


def pad_inside(sch: Schedule, image: Buffer, loop: Handle) -> None:
    """If a stage only pads or gathers `image`, have each iteration of `loop` make the part that it reads."""
    for writer in sch.program.writers(image):
        if only_moves_data(writer.block) and is_unscheduled(writer):
            with if_legal(sch):
                sch.compute_at(writer.block.name, loop)
