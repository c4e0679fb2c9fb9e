"""Runs some of the thread blocks of a grid that is too large to emulate or to interpret.

What those blocks write is kept for comparing. The evaluator's values then stand in for the whole launch's results.
"""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from math import prod
from typing import Protocol

import numpy as np

from workbench.arrays import Values
from workbench.codegen.module import Array, Launch, Module, Repeat
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.runtime.checking.tiles import covering_blocks, elements_due, tile_positions, writers
from workbench.runtime.memory import Arrays

MAX_WORK = 3 * 10**8  # statements in one launch: about a second's worth
_MOST_OVERRUN = 10  # times that, to reach every row and column of tiles
_THREAD_WORK = 20  # starting a thread costs about as much as this many statements
_MIN_BLOCKS = 4


class Execution(Protocol):
    """A module's arrays, part of the way through a run on the emulator or the PTX interpreter."""

    def execute(self, step: Launch | Repeat) -> None:
        """Run a whole step."""

    def execute_blocks(self, launch: Launch, blocks: Values) -> Arrays:
        """Run only these thread blocks. For each array that the launch writes, a flat mask of what they changed."""

    def copies(self, position: int) -> list[Values]:
        """Flat, writable views of all the copies that it keeps of an array."""

    def is_blank(self, position: int, compared: Values) -> bool:
        """Whether the array shows no sign of having been written, where the elements `compared` will be judged."""

    def result(self, position: int) -> Values:
        """An array that has been written whole."""


class SteppingRunner(Protocol):
    """A runner that can stop after each step."""

    def start(self, given: Arrays) -> AbstractContextManager[Execution]: ...


@dataclass(frozen=True, slots=True)
class Sample:
    """The `blocks` that run, for each launch that does not run whole, and the elements `due` from them, by array."""

    blocks: Mapping[Launch, Values]
    due: Arrays

    @property
    def writes(self) -> list[int]:
        """The positions of the arrays that the sampled launches write."""
        return [position for launch in self.blocks for position in launch.writes]

    def __str__(self) -> str:
        ran = sum(len(numbers) for numbers in self.blocks.values())
        total = sum(prod(launch.grid) for launch in self.blocks)
        return f"a sample of {ran:,} of {total:,} thread blocks"


@dataclass(frozen=True, slots=True)
class SampleResults:
    """The `arrays`, a mask of the elements `compared` in those that were sampled, and the `idle` launches."""

    arrays: Arrays
    compared: Arrays
    idle: list[str]


def plan_sample(module: Module, program: Program, rng: np.random.Generator) -> Sample | None:
    """The corners of each large grid, then a tile in every row and column, then random ones. None if all can run."""
    chosen: dict[Launch, Values] = {}
    due: dict[int, Values] = {}
    for launch in module.steps:  # inside a host loop, the evaluator does not know what one iteration leaves
        if not isinstance(launch, Launch) or not _has_known_results(module, launch):
            continue
        blocks = prod(launch.grid)
        work = launch.work + _THREAD_WORK * blocks * prod(launch.block)
        if work <= MAX_WORK or blocks <= _MIN_BLOCKS:
            continue
        sites = {position: writers(program, module.arrays[position].name) for position in launch.writes}
        all_sites: list[Site] = []
        for own in sites.values():
            all_sites += own
        tiles = tile_positions(launch, all_sites)
        usual = max(_MIN_BLOCKS, blocks * MAX_WORK // (2 * work))
        most = min(_MOST_OVERRUN * blocks * MAX_WORK // work, blocks // 2)
        numbers = covering_blocks(tiles, usual, most, rng)
        if len(numbers) < blocks:
            chosen[launch] = numbers
            for position, own in sites.items():
                if own:
                    due[position] = elements_due(launch, own, numbers)
    return Sample(chosen, due) if chosen else None


def _has_known_results(module: Module, launch: Launch) -> bool:
    """Whether all that it writes is a buffer's final contents, which is all that the evaluator can supply."""
    later = module.launches[module.launches.index(launch) + 1 :]
    for position in launch.writes:
        array = module.arrays[position]
        holds_a_buffer = array.role == "output" or array.offset is not None
        is_overwritten = any(position in other.writes for other in later)
        if not holds_a_buffer or is_overwritten:
            return False
    return True


def run_sample(
    runner: SteppingRunner, module: Module, sample: Sample, given: Arrays, expected: Arrays
) -> SampleResults:
    """Run the module with only the sample's blocks of its large launches.

    `expected` has the evaluator's values of the outputs, and of the temporaries that the sample writes.
    """
    arrays, compared, idle = {}, {}, []
    with runner.start(given) as execution:
        for step in module.steps:
            if not isinstance(step, Launch) or step not in sample.blocks:
                execution.execute(step)
                continue
            changed = execution.execute_blocks(step, sample.blocks[step])
            is_idle = True
            for position in step.writes:
                values = expected[position]
                places = _buffer_places(module.arrays[position], values.shape)
                # What the blocks changed shows a stray write, and what is due from them a missing one.
                compared[position] = changed[position][places] | sample.due.get(position, False)
                # Where an earlier launch has written, this one may rightly leave the same values.
                if changed[position].any() or not execution.is_blank(position, compared[position]):
                    is_idle = False
                copies = execution.copies(position)
                arrays[position] = copies[0][places].copy()
                for copy in copies:
                    copy[places] = values.reshape(-1)
            if is_idle:
                idle.append(step.name)
        for position in expected.keys() - arrays.keys():
            arrays[position] = execution.result(position)
    return SampleResults(arrays, compared, idle)


def _buffer_places(array: Array, shape: tuple[int, ...]) -> Values | slice:
    """Where in the flat `array` each element of its buffer is, in row-major order."""
    if array.offset is None:
        return slice(None)
    points = dict(zip(array.axes, np.indices(shape, sparse=True), strict=True))
    return np.broadcast_to(array.offset.evaluate(points), shape).reshape(-1)
