"""Many steps of a few kinds keep a program's meaning. `python -m support.fuzz --deep` runs many more."""

import pytest

from support.checks import TARGETS
from support.fuzz import interpret_case, run_case
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import deep_schedule

GENERATORS = [random_program, random_loops]


@pytest.mark.parametrize("generator", GENERATORS)
def test_meanings(generator, cases):
    # Each is compared with NumPy or Python.
    schedules = []
    for seed, rng in cases.each(range(16)):
        schedules.append(interpret_case(rng, TARGETS[seed % 2], generator, deep_schedule))
    assert sum(len(sch.step.from_start()) for sch in schedules) > 10 * len(schedules)


@pytest.mark.parametrize("generator", GENERATORS)
@pytest.mark.parametrize("seed", range(16, 20))
def test_kernels(seed, generator, cases):
    kernel, _, _ = run_case(cases.one(seed), TARGETS[seed % 2], generator, deep_schedule)
    assert kernel.module.launches
