"""Random primitives on random programs give what NumPy gives. `python -m support.fuzz` runs many more."""

import pytest

import workbench as wb
from support.checks import TARGETS, assert_nvrtc_is_silent
from support.fuzz import assert_means, random_case, run_case
from support.random_loops import random_loops
from support.random_stages import staged_program, staged_schedule


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("seed", range(36))
def test_kernels(seed, target, cases):
    kernel, _, _ = run_case(cases.one(seed), target)  # compares with NumPy
    assert kernel.module.launches
    if target == "cuda" and seed % 2:
        assert_nvrtc_is_silent(kernel)


@pytest.mark.parametrize("seed", range(10, 34))
def test_kernels_of_plain_loops(seed, cases):
    kernel, _, _ = run_case(cases.one(seed), TARGETS[seed % 2], random_loops)  # compares with Python
    assert kernel.module.launches


@pytest.mark.parametrize("seed", range(12))
def test_kernels_of_staged_chains(seed, cases):
    kernel, _, _ = run_case(cases.one(seed), "cuda", staged_program, staged_schedule)  # compares with NumPy
    assert kernel.module.launches


@pytest.mark.parametrize("first", range(1000, 1140, 20))
def test_meanings_traces_and_files(first, tmp_path, cases):
    for seed, rng in cases.each(range(first, first + 20)):
        sch, arrays, expected = random_case(rng, TARGETS[seed % 2])
        assert_means(sch, arrays, expected)

        as_cell = wb.Schedule(sch.original)
        exec(sch.trace.as_python(), {"sch": as_cell})
        sch.save(tmp_path / "schedule.json")
        assert str(as_cell) == str(wb.load(tmp_path / "schedule.json")) == str(sch), seed
        wb.Schedule(sch.program).save(tmp_path / "program.json")
        assert len(wb.load(tmp_path / "program.json").blocks()) == len(sch.blocks()), seed
