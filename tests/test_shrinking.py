"""A random case that fails is shrunk, and recording its draws does not change it."""

import re
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from random import Random

import pytest

import workbench as wb
from support import draws
from support.cases import long_run
from support.fuzz import interpret_case, random_case
from support.random_loops import random_loops
from support.random_programs import random_program
from support.random_schedules import deep_schedule, random_schedule
from support.shrinking import shrink
from workbench.ir.index import Bound
from workbench.primitives import loops, orders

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


def drop_the_last_iteration_of_uneven_splits(monkeypatch):
    monkeypatch.setattr(loops, "Bound", lambda index, low, high: Bound(index, low, high - 1))


def accept_every_reversal(monkeypatch):
    monkeypatch.setattr(orders, "reversal_conflict", lambda *_: None)


@pytest.mark.parametrize(
    ("plant", "generator"),
    [(drop_the_last_iteration_of_uneven_splits, random_program), (accept_every_reversal, random_loops)],
)
def test_a_planted_fault_is_shrunk_to_a_small_regression_test(plant, generator, monkeypatch):
    def case(rng):
        interpret_case(rng, "cpu", generator)

    with monkeypatch.context() as patch:
        plant(patch)
        errors = (shrink(case, seed) for seed in range(200))
        pasted = next(filter(None, errors)).__notes__[-1]
        exec(pasted, namespace := {})
        with pytest.raises(AssertionError):
            namespace["test_regression"]()

    steps = re.findall(r"sch\.(?!get_)\w+\(", pasted)
    program_lines = re.findall(r"(?m)^    # ", pasted)
    assert 1 <= len(steps) <= 3 and len(program_lines) <= 10, pasted
    with suppress(wb.ScheduleError):  # without the fault, the steps are right or refused
        namespace["test_regression"]()
