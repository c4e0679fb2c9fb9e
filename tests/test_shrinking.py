"""A random case that fails is shrunk, and recording its draws does not change it."""

import subprocess
import sys
from pathlib import Path
from random import Random

import pytest

from support import draws
from support.cases import long_run
from support.fuzz import random_case
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import deep_schedule, random_schedule
from support.shrinking import shrink

TESTS = Path(__file__).parent


@pytest.mark.parametrize("generator", [random_program, random_loops])
@pytest.mark.parametrize("scheduler", [random_schedule, deep_schedule])
def test_a_recording_and_its_replay_give_the_case_of_the_seed(generator, scheduler):
    def drawn(rng):
        sch, arrays, _ = random_case(rng, "cuda", generator, scheduler)
        return str(sch), str(sch.trace), [array.tolist() for array in arrays]

    recording = draws.Draws(3)
    assert drawn(Random(3)) == drawn(recording) == drawn(draws.Draws("another seed", recording.record))


def all_small(rng):
    numbers = []
    for _ in range(20):
        draws.step(rng, lambda: numbers.append(rng.randrange(100)))
    if not numbers:
        raise ValueError("Another fault, with a simpler case.")
    if max(numbers) >= 50:
        raise ValueError(numbers)


def test_steps_are_left_out_and_draws_lowered_while_the_fault_stays_the_same():
    assert shrink(all_small, seed=0).args == ([50],)


def test_when_time_is_up_the_case_is_reported_as_it_is():
    (numbers,) = shrink(all_small, seed=0, seconds=0).args
    assert len(numbers) == 20


def test_a_long_run_counts_every_failure_and_shrinks_the_first(capsys):
    assert long_run(lambda seed, rng: all_small(rng), range(3)) == 3
    assert capsys.readouterr().out.count("ValueError: [50]") == 1


FAILING = """
import sys

def test_one_case(cases):
    for _, rng in cases.each(range(100)):
        number = rng.randrange(1000)
        assert number < 900, f"drew {number}"

def test_all_together(cases):
    assert sum(rng.random() for _, rng in cases.each(range(3))) < 0

def test_with_no_hypothesis(cases, monkeypatch):
    monkeypatch.setitem(sys.modules, "hypothesis", None)
    assert cases.one(7).random() < 0
"""


def test_pytest_reports_the_shrunk_case(tmp_path):
    (tmp_path / "test_failing.py").write_text(FAILING)
    command = [sys.executable, "-m", "pytest", "-p", "conftest", "-o", f"pythonpath='{TESTS}'", "-r", "N"]
    report = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout

    assert "3 failed" in report and "drew 900" in report and report.count("Shrunk, it fails") == 1
    assert "Seed 7 failed. With Hypothesis installed" in report
