"""Runs some of the thread blocks of a grid that is too large to emulate.

What those blocks write is kept for comparing. The evaluator's values then stand in for the whole launch's results.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

import numpy as np

from workbench.codegen.module import Array, Launch, Module
from workbench.ir.program import Program
from workbench.reference.evaluate import Values
from workbench.runtime.emulator.emulation import Emulation, EmulatorRunner
from workbench.runtime.emulator.tiles import covering_blocks, elements_due, tile_positions, writers
from workbench.runtime.memory import Arrays

MAX_WORK = 3 * 10**8  # statements in one launch: about a second's worth
_MOST_OVERRUN = 10  # times that, to reach every row and column of tiles
_THREAD_WORK = 20  # starting a thread costs about as much as this many statements
_MIN_BLOCKS = 4


@dataclass(frozen=True, slots=True)
class Sample:
    """The `blocks` that run, for each launch that does not run whole, and the elements `due` from them, by array."""

    blocks: Mapping[Launch, Values]
    due: Arrays

    @property
    def writes(self) -> list[int]:
        return [position for launch in self.blocks for position in launch.writes]

    def __str__(self) -> str:
        ran, total = sum(map(len, self.blocks.values())), sum(prod(launch.grid) for launch in self.blocks)
        return f"a sample of {ran:,} of {total:,} thread blocks"


def plan_sample(module: Module, program: Program, rng: np.random.Generator) -> Sample | None:
    """The corners of each large grid, then a tile in every row and column, then random ones. None if all can run."""
    chosen: dict[Launch, Values] = {}
    due: dict[int, Values] = {}
    for launch in module.steps:  # inside a host loop, the evaluator does not know what one turn leaves
        if not isinstance(launch, Launch) or not _has_known_results(module, launch):
            continue
        blocks = prod(launch.grid)
        work = launch.work + _THREAD_WORK * blocks * prod(launch.block)
        if work <= MAX_WORK or blocks <= _MIN_BLOCKS:
            continue
        sites = {position: writers(program, module.arrays[position].name) for position in launch.writes}
        tiles = tile_positions(launch, [site for own in sites.values() for site in own])
        usual = max(_MIN_BLOCKS, blocks * MAX_WORK // (2 * work))
        most = min(_MOST_OVERRUN * blocks * MAX_WORK // work, blocks // 2)
        numbers = covering_blocks(tiles, usual, most, rng)
        if len(numbers) < blocks:
            chosen[launch] = numbers
            due |= {position: elements_due(launch, own, numbers) for position, own in sites.items() if own}
    return Sample(chosen, due) if chosen else None


def _has_known_results(module: Module, launch: Launch) -> bool:
    """Whether all that it writes is a buffer's final contents."""
    later = module.launches[module.launches.index(launch) + 1 :]
    return all(
        (module.arrays[position].role == "output" or module.arrays[position].offset is not None)
        and not any(position in other.writes for other in later)
        for position in launch.writes
    )


def run_sample(
    runner: EmulatorRunner, sample: Sample, given: Arrays, stand_ins: Arrays
) -> tuple[Arrays, Arrays, list[str]]:
    """The results, the elements that count in those that were sampled, and the launches that wrote nothing.

    `stand_ins` has the expected values of the outputs, and of the temporaries that the sample writes.
    """
    results, among, idle = {}, {}, []
    with runner.start(given) as emulation:
        for step in runner.module.steps:
            if not isinstance(step, Launch) or step not in sample.blocks:
                emulation.execute(step)
                continue
            written = _run_blocks(emulation, step, sample.blocks[step])
            # Where an earlier launch has written, this one may rightly leave the same values.
            if not any(written[at].any() or not emulation.untouched(at).all() for at in step.writes):
                idle.append(step.name)
            for position in step.writes:
                values = stand_ins[position]
                places = buffer_places(runner.module.arrays[position], values.shape)
                forward, backward = (bits.view(values.dtype) for bits in emulation.bits(position))
                results[position] = forward[places].copy()
                among[position] = written[position][places] | sample.due.get(position, False)
                forward[places] = backward[places] = values.reshape(-1)
        for position in stand_ins.keys() - results.keys():
            emulation.require_agreement(position)
            results[position] = emulation.runs[0][position]
    return results, among, idle


def _run_blocks(emulation: Emulation, launch: Launch, blocks: Values) -> Arrays:
    """For each array that the launch writes, the elements that these blocks changed."""
    before = {position: [bits.copy() for bits in emulation.bits(position)] for position in launch.writes}
    emulation.execute(launch, blocks)
    changed = {}
    for position in launch.writes:
        forward, backward = emulation.bits(position)
        changed[position] = (forward != before[position][0]) | (backward != before[position][1])
        emulation.require_agreement(position, changed[position])
    return changed


def buffer_places(array: Array, shape: tuple[int, ...]) -> Values | slice:
    """Where in the flat `array` each element of its buffer is, in row-major order."""
    if array.offset is None:
        return slice(None)
    points = dict(zip(array.axes, np.indices(shape, sparse=True), strict=True))
    return np.broadcast_to(array.offset.evaluate(points), shape).reshape(-1)
