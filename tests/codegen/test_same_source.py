"""A program, a trace and a target give one source, whatever the process built before and however it hashes."""

import os
import subprocess
import sys
from pathlib import Path
from random import Random

import workbench as wb
from support.checks import TARGETS
from support.fuzz import build_what_fits, random_case
from workbench.ir.index import Var
from workbench.ir.memo import clear_memoized
from workbench.schedule.formats.program_json import encode_program

CPU = wb.Target("cpu", mcpu="skylake-avx512", cores=4)
SEEDS = range(24)


def winograd():
    return wb.autoschedule(wb.ops.conv2d_winograd(1, 14, 14, 16, 16, tile=4), CPU)


def random_source(seed):
    target = TARGETS[seed % 2]
    sch, _, _ = random_case(Random(seed), target)
    return build_what_fits(sch, target)[0].source


def test_terms_are_in_one_order_whichever_digit_was_made_first():
    def steps(first, second):
        i = Var("i", 64).index
        return [atom.step for atom, _ in (i.digit(first, 4) + i.digit(second, 4)).terms]

    assert steps(1, 4) == steps(4, 1)


def test_a_file_lists_digits_as_the_program_wrote_them():
    a = wb.placeholder((32,), name="A")
    program = wb.program([a], [wb.compute((16,), lambda i: a[i % 4 * 4 + i // 4], name="B")])

    encoded = str(encode_program(program))  # tuning records hold its digest
    assert "[[4, ['i', 1, 4]], [1, ['i', 4, None]]]" in encoded


def test_a_second_build_gives_the_same_source(tmp_path):
    sch = winograd()
    first = wb.build(sch, CPU).source
    sch.save(tmp_path / "schedule.json")

    assert wb.build(wb.load(tmp_path / "schedule.json"), CPU).source == first
    clear_memoized()
    assert wb.build(sch, CPU).source == first


def test_another_process_with_another_past_gives_the_same_source():
    script = (
        "from codegen.test_same_source import *\n"
        "sources = [random_source(seed) for seed in reversed(SEEDS)]\n"
        "print(*reversed(sources), wb.build(winograd(), CPU).source)"
    )
    tests = Path(__file__).parents[1]
    path = os.pathsep.join([str(tests), str(tests.parent)])
    environment = {**os.environ, "PYTHONHASHSEED": "4321", "PYTHONPATH": path}
    there = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)

    last = wb.build(winograd(), CPU).source
    assert there.stdout == " ".join([*map(random_source, SEEDS), last]) + "\n"
