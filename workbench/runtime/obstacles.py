"""What keeps a program from building for a target, told apart from what it merely lacks so far.

A schedule on its way to a GPU has launches to bind and caches to place, and `build` speaks of those first. An obstacle
is a fault that would remain, such as too many threads.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from workbench.errors import BuildError, ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.memo import memoized
from workbench.ir.nodes import BlockKey, Node, blocks_of
from workbench.ir.program import Program
from workbench.lower.driver import refusals_by_nest
from workbench.lower.launches import stranded_buffers, unbound_launches
from workbench.runtime.build import build
from workbench.targets import Target

# These are faults even before a launch is bound. Others, such as a warp's width, are for the binding to settle.
_SIZES = ("shared memory", "local memory", "constant memory", "unrolling", "threads", "grid")


@dataclass(frozen=True, slots=True, eq=False)
class Obstacle:
    """A refusal of the build, and the blocks of the nest that it is about."""

    error: BuildError
    blocks: frozenset[BlockKey]

    @property
    def kind(self) -> str:
        """It stays the same when a step changes only the figures."""
        return self.error.cause or re.sub(r"[\d,]+", "", str(self.error))

    def is_like(self, other: Obstacle) -> bool:
        return self.kind == other.kind and not self.blocks.isdisjoint(other.blocks)


@dataclass(frozen=True, slots=True)
class Diagnosis:
    """A program's obstacles, its `unbound` launches, and the on-chip buffers that are `stranded` between launches."""

    obstacles: tuple[Obstacle, ...]
    unbound: tuple[Node, ...] = ()
    stranded: tuple[Buffer, ...] = ()

    @property
    def is_unfinished(self) -> bool:
        return bool(self.unbound or self.stranded)

    @property
    def runs(self) -> bool:
        return not self.obstacles and not self.is_unfinished

    def obstacles_since(self, earlier: Diagnosis) -> list[Obstacle]:
        """Those that `earlier` did not have, or that have grown."""
        new = []
        for obstacle in self.obstacles:
            alike = [old for old in earlier.obstacles if old.is_like(obstacle)]
            if all(old.error.amount < obstacle.error.amount for old in alike):
                new.append(obstacle)
        return new

    def is_worse_than(self, earlier: Diagnosis) -> bool:
        """Whether it has stopped running, or has a new reason not to."""
        return (earlier.runs and not self.runs) or bool(self.obstacles_since(earlier))


@memoized(64)
def diagnose(program: Program, target: Target) -> Diagnosis:
    """It costs about as much as a build, in the nests that have not been lowered lately."""
    try:
        if target.kind not in ("cuda", "opencl"):
            build(program, target)
            return Diagnosis(())
        unbound, stranded = unfinished_parts(program)
        return Diagnosis(tuple(_gpu_obstacles(program, target, unbound, stranded)), unbound, stranded)
    except BuildError as error:
        refusal = error.with_traceback(None)
    except ScheduleError as undecided:
        refusal = BuildError(str(undecided))
    return Diagnosis((Obstacle(refusal, _keys_in(program.body)),))


def unfinished_parts(program: Program) -> tuple[tuple[Node, ...], tuple[Buffer, ...]]:
    """On a GPU, the launches that are still to be bound and the buffers still to be placed. It lowers nothing."""
    unbound = []
    for node in unbound_launches(program):
        if all(block.buffer.scope != "constant" for block in blocks_of(node)):  # lowering drops or binds those
            unbound.append(node)
    return tuple(unbound), tuple(stranded_buffers(program))


def _gpu_obstacles(
    program: Program, target: Target, unbound: Sequence[Node], stranded: Sequence[Buffer]
) -> Iterator[Obstacle]:
    awaiting_threads = _keys_in(unbound)
    awaiting_places = {site.block.key for buffer in stranded for site in program.users(buffer)}
    for error, nests in refusals_by_nest(_in_global(program, stranded), target):
        blocks = _keys_in(nests)
        is_premature = not blocks.isdisjoint(awaiting_threads)
        # An intrinsic may refuse the global buffer that stands in for a cache.
        is_of_a_stand_in = not error.cause and not blocks.isdisjoint(awaiting_places)
        if error.cause in _SIZES or not (is_premature or is_of_a_stand_in):
            yield Obstacle(error, blocks)


def _in_global(program: Program, buffers: Iterable[Buffer]) -> Program:
    for buffer in buffers:
        moved = replace(buffer, scope="global")
        changes = {site.block.key: site.block.redirect(buffer, moved) for site in program.users(buffer)}
        program = program.with_allocation(buffer, None).with_blocks(changes)
    return program


def _keys_in(nests: Iterable[Node]) -> frozenset[BlockKey]:
    return frozenset(block.key for nest in nests for block in blocks_of(nest))
