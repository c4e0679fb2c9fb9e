"""What all moves do alike: checking their numbers, and taking their steps as one."""

from __future__ import annotations

from collections.abc import Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import replace
from numbers import Integral
from typing import Any

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Loop, Site
from workbench.rules.common.queries import site_of
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.schedule.step import Move
from workbench.targets import Target


def subject(sch: Schedule, block: BlockHandle | str) -> Site:
    """The block that a move is for, as it now stands."""
    if not isinstance(sch, Schedule):
        raise WorkbenchError(f"A move needs a Schedule, as in wb.Schedule(program), not {type(sch).__name__}.")
    site = site_of(sch, block)
    if site is None:
        raise ScheduleError("A move is for one block, and the root is the whole program.")
    return site


def is_sum(block: Block) -> bool:
    """A reduction, or plain loops' update of an element by its own value."""
    return block.reducer is not None or block.buffer in block.inputs


def _output_loops(block: Block) -> Set[Var]:
    return block.feeding(tuple(var for index in block.target.indices for var in index.vars))


def launch_loops(site: Site) -> tuple[Loop, ...]:
    """The block's loops, less those outermost that repeat it with other blocks, as a loop over time does."""
    moving = _output_loops(site.block)
    for depth, loop in enumerate(site.loops):
        if loop.var in moving or loop.kind != "serial" or len(loop.sites) == 1 or not is_spatial(loop):
            return site.loops[depth:]
    return ()


def reduction_loops(site: Site) -> list[Loop]:
    """Those in which the block comes back to the same element: its reduction's, or those that repeat an update."""
    block = site.block
    if block.reducer or not is_sum(block):
        return [loop for loop in launch_loops(site) if not is_spatial(loop)]
    moving = _output_loops(block)
    return [loop for loop in launch_loops(site) if loop.var not in moving and loop.extent > 1]


def count(what: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise ScheduleError(f"{what} must be a whole number from {least} up, not {value!r:.80}.")
    return int(value)


def counts(what: str, value: object) -> list[int]:
    """A lone number is a list of one."""
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not items:
        raise ScheduleError(f"{what} needs at least one number.")
    return [count(f"Each side of {what[0].lower()}{what[1:]}", item) for item in items]


def shape_text(sides: Sequence[int]) -> str:
    return "×".join(map(str, sides))


def vector_bytes(target: Target) -> int:
    return target.gpu.vector_bytes if target.is_gpu else target.cpu.vector_bytes


@contextmanager
def as_one_move(sch: Schedule, name: str, title: str, target: Target, **arguments: Any) -> Iterator[None]:
    """Keep all the steps taken inside or none, and note on the last how to take them again."""
    start = sch.step
    with sch.transaction(title):
        yield
        size = len(sch.step.from_start()) - len(start.from_start())
        sch.step = replace(sch.step, move=Move(name, title, arguments | {"target": str(target)}, size))
