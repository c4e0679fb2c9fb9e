"""Checks a grid that is too large to emulate by running some of its thread blocks.

What those blocks write is compared with the evaluator's values, which then stand in for the whole launch's results.
"""

from __future__ import annotations

from collections.abc import Mapping
from math import inf, prod

import numpy as np

from workbench.codegen.module import Array, Launch, Module
from workbench.ir.evaluate import Values, evaluate_buffers
from workbench.ir.program import Program
from workbench.runtime.compare import Difference, difference
from workbench.runtime.emulator.emulation import Emulation, EmulatorRunner
from workbench.runtime.memory import Arrays
from workbench.runtime.worker import note

MAX_WORK = 3 * 10**8  # statements in one launch: about a second's worth
_THREAD_WORK = 20  # starting a thread costs about as much as this many statements
_MIN_BLOCKS = 4


def plan_sample(module: Module, rng: np.random.Generator) -> dict[Launch, Values]:
    """For each launch that will not run whole, the blocks that will: the first, the last and random ones."""
    sample = {}
    for launch in module.steps:  # inside a host loop, the evaluator does not know what one turn leaves
        if not isinstance(launch, Launch) or not _has_known_results(module, launch):
            continue
        blocks = prod(launch.grid)
        work = launch.work + _THREAD_WORK * blocks * prod(launch.block)
        if work > MAX_WORK and blocks > _MIN_BLOCKS:
            count = max(_MIN_BLOCKS, blocks * MAX_WORK // (2 * work))
            between = 1 + rng.choice(blocks - 2, count - 2, replace=False)
            sample[launch] = np.array([0, *np.sort(between), blocks - 1], np.int64)
    return sample


def _has_known_results(module: Module, launch: Launch) -> bool:
    """Whether all that it writes is a buffer's final contents."""
    later = module.launches[module.launches.index(launch) + 1 :]
    return all(
        (module.arrays[position].role == "output" or module.arrays[position].offset is not None)
        and not any(position in other.writes for other in later)
        for position in launch.writes
    )


def check_sample(
    runner: EmulatorRunner, sample: Mapping[Launch, Values], program: Program, given: Arrays, outputs: Arrays
) -> list[Difference]:
    """`outputs` holds the expected outputs, and the scheduled `program` gives the expected temporaries."""
    module, expected = runner.module, dict(outputs)
    sampled = {position for launch in sample for position in launch.writes}
    if temporaries := sampled - expected.keys():
        note("evaluating the scheduled program")
        values = {
            buffer.name: array
            for buffer, array in evaluate_buffers(program, *(given[at] for at in range(len(program.inputs)))).items()
        }
        expected |= {position: values[module.arrays[position].name] for position in temporaries}
    differences = []
    with runner.start(given) as emulation:
        for step in module.steps:
            if isinstance(step, Launch) and step in sample:
                differences += _run_sample(emulation, step, sample[step], expected)
            else:
                emulation.execute(step)
        for position in outputs.keys() - sampled:
            emulation.require_agreement(position)
            differences.append(difference(module.arrays[position].name, emulation.runs[0][position], outputs[position]))
    return differences


def _run_sample(emulation: Emulation, launch: Launch, blocks: Values, expected: Arrays) -> list[Difference]:
    before = {position: [bits.copy() for bits in emulation.bits(position)] for position in launch.writes}
    emulation.execute(launch, blocks)
    differences, wrote = [], False
    for position in launch.writes:
        array, values = emulation.module.arrays[position], expected[position]
        forward, backward = emulation.bits(position)
        changed = (forward != before[position][0]) | (backward != before[position][1])
        # Where an earlier launch has written, this one may rightly leave the same values.
        wrote |= bool(changed.any()) or not emulation.untouched(position).all()
        emulation.require_agreement(position, changed)
        places = _places(array, values.shape)
        differences.append(difference(array.name, forward.view(values.dtype)[places], values, changed[places]))
        for bits in (forward, backward):
            bits.view(values.dtype)[places] = values.reshape(-1)
    if not wrote:
        differences.append(Difference(launch.name, inf, f"the sampled blocks of {launch.name} wrote nothing", True))
    return differences


def _places(array: Array, shape: tuple[int, ...]) -> Values | slice:
    """Where in the flat `array` each element of its buffer is, in row-major order."""
    if array.offset is None:
        return slice(None)
    points = dict(zip(array.axes, np.indices(shape, sparse=True), strict=True))
    return np.broadcast_to(array.offset.evaluate(points), shape).reshape(-1)
