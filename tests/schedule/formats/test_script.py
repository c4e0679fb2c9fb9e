"""A schedule's script, run as a file of its own, must give the schedule back."""

import math
import pickle
import runpy
import subprocess
import sys
from fractions import Fraction
from itertools import count
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import workbench as wb
from support import random_arithmetic
from support.fuzz import build_what_fits, random_case
from support.random_loops import define, random_loops
from support.random_programs import random_program
from workbench.ir.definitions import program_name
from workbench.schedule.formats.program_json import encode_program
from workbench.schedule.formats.schedule_json import StoredSchedule
from workbench.schedule.formats.script import script

FIXTURES = Path(__file__).parents[1] / "fixtures"


def script_of(sch):
    return str(script(StoredSchedule(sch.original, sch.seed, sch.trace.instructions)))


@pytest.fixture
def rebuilt(tmp_path):
    """Runs a schedule's script, checks what it leaves in `sch`, and returns its text."""
    numbers = count()

    def run(sch, target=None):
        path = tmp_path / f"script_{next(numbers)}.py"
        path.write_text(script_of(sch), encoding="utf-8")
        again = runpy.run_path(str(path))["sch"]
        assert encode_program(again.original) == encode_program(sch.original)
        assert (str(again), str(again.trace), again.seed) == (str(sch), str(sch.trace), sch.seed)
        if target:
            assert wb.build(again, target).source == wb.build(sch, target).source
        return path.read_text(encoding="utf-8")

    return run


def test_it_runs_in_a_fresh_python(tmp_path):
    sch = wb.Schedule(wb.ops.matmul(32, 16, 8, dtype="float16"), seed=3)
    i0, i1 = sch.split("i", sch.sample_perfect_tile("i", n=2))
    sch.bind(i0, "blockIdx.x")
    sch.bind(i1, "threadIdx.x")
    (tmp_path / "mine.py").write_text(script_of(sch) + 'print(wb.build(sch, "cuda -arch=sm_80").source, end="")')

    done = subprocess.run([sys.executable, tmp_path / "mine.py"], capture_output=True, text=True, check=True)

    assert done.stdout == wb.build(sch, "cuda -arch=sm_80").source
    assert 'wb.ops.matmul(32, 16, 8, dtype="float16")\nsch = wb.Schedule(program, seed=3)\n' in script_of(sch)


OPERATORS = {
    "matmul": lambda: wb.ops.matmul(np.int64(16), 16, 16, wb.float16),
    "batch_matmul": lambda: wb.ops.batch_matmul(2, 8, 8, 8, "int8"),
    "conv2d": lambda: wb.ops.conv2d(1, 8, 8, 4, 4, stride=(2, 1), padding=[1, 0]),
    "depthwise_conv2d": lambda: wb.ops.depthwise_conv2d(1, 8, 8, 4),
    "softmax": lambda: wb.ops.softmax(m=8, n=32),
    "conv2d_spatial_pack": lambda: wb.ops.conv2d_spatial_pack(
        1, 8, 8, 4, 4, layout="NCHWc", config={"tile_ic": 2, "tile_oc": 4}
    ),
    "conv2d_winograd": lambda: wb.ops.conv2d_winograd(1, 8, 8, 4, 4, tile=2, points=[0, 1, Fraction(-1, 2)]),
    "attention": lambda: wb.ops.attention(1, 2, 8, 4, causal=True),
    "conv1d": lambda: wb.ops.conv1d(1, 8, 4, 4, groups=2),
    "conv1d_winograd": lambda: wb.ops.conv1d_winograd(1, 8, 4, 4, tile=2, scales=[1, 2, Fraction(1, 3), 1]),
    "conv2d_transpose": lambda: wb.ops.conv2d_transpose(1, 4, 4, 4, 4),
    "conv2d_weight_gradient": lambda: wb.ops.conv2d_weight_gradient(1, 8, 8, 4, 4),
    "conv2d_winograd_weight_gradient": lambda: wb.ops.conv2d_winograd_weight_gradient(1, 8, 8, 4, 4, tile=(2, 3)),
    "winograd_weight_transform": lambda: wb.ops.winograd_weight_transform(4, 4),
}


def test_every_ready_made_program_is_tried():
    assert set(wb.ops.__all__) - set(OPERATORS) == {"conv2d_nchwc"}  # which gives a tensor


@pytest.mark.parametrize("name", OPERATORS)
def test_a_ready_made_program_is_written_as_its_call(name, rebuilt):
    program = OPERATORS[name]()

    _, sch, _ = build_what_fits(wb.Schedule(program), "cuda")

    assert f"program = wb.ops.{name}(" in rebuilt(sch, "cuda")
    assert program_name(program) == name


@pytest.mark.parametrize("name", OPERATORS)
def test_one_that_was_loaded_is_written_as_tensor_expressions(name, rebuilt, tmp_path):
    wb.Schedule(OPERATORS[name]()).save(tmp_path / "saved.json")

    assert "wb.compute(" in rebuilt(wb.load(tmp_path / "saved.json"), "cpu")


def test_an_automatic_winograd_schedule(rebuilt):
    sch = wb.autoschedule(wb.ops.conv2d_winograd(1, 8, 8, 16, 16, tile=2), "cuda")

    assert "sch.cache_read(" in rebuilt(sch, "cuda")


def test_an_argument_that_has_changed_since_is_not_believed(rebuilt):
    padding = [1, 1]
    program = wb.ops.conv2d(1, 8, 8, 2, 2, padding=padding)
    padding[0] = 0

    assert "wb.ops" not in rebuilt(wb.Schedule(program))


def test_plain_loops_are_written_as_their_function_with_the_constants_that_it_took(rebuilt):
    size, scale = 8, np.float32(0.5)

    @wb.loops
    def smooth(A: wb.float32[size, size]):
        for i in range(1, size):
            for j in range(size):
                A[i, j] = scale * math.exp(A[i - 1, j]) + max(A[i, j], 0.0)

    size = 100
    sch = wb.Schedule(smooth)
    sch.reorder("j", "i")

    text = rebuilt(sch, "cpu")

    assert "@wb.loops\ndef smooth(A: wb.float32[8, 8]):\n    for i in range(1, size):" in text
    assert "size = 8\n" in text and "import math\n" in text
    assert program_name(smooth) == "smooth"


@pytest.mark.parametrize("name", ["wb", "sch", "program"])
def test_a_function_may_take_the_scripts_own_names(name, rebuilt):
    source = f"def f(A: Row):\n    for i in range({name}):\n        A[i] += 1\n"
    as_constant = define(source, Row=wb.float32[4], **{name: 4})
    source = f"def {name}(A: Row):\n    for i in range(4):\n        A[i] += 1\nf = {name}\n"
    as_title = define(source, Row=wb.float32[4])

    for function in (as_constant, as_title):
        sch = wb.Schedule(wb.loops(function))
        sch.split("i", [None, 2])
        assert "sch.split(" in rebuilt(sch, "cpu")


def test_what_has_no_python_is_written_as_data(rebuilt):
    source = "def f(A: wb.float32[4]):\n    for i in range(settings.size):\n        A[i] += 1\n"
    from_an_object = wb.Schedule(wb.loops(define(source, settings=SimpleNamespace(size=4))))
    from_an_object.split("i", [None, 2])
    already_scheduled = wb.Schedule(from_an_object.program)

    for sch in (from_an_object, already_scheduled):
        assert "wb.load(" in rebuilt(sch, "cpu")


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("schedule*.json")), ids=lambda path: path.name)
def test_a_schedule_from_an_old_file(path, rebuilt):
    assert "sch = " in rebuilt(wb.load(path))


@pytest.mark.parametrize(
    "name",
    [
        '"); raise SystemExit #',
        "'''\\",
        '"""',
        "{0}",
        "lambda",
        "wb",
        "sch",
        "program",
        "float",
        "ﬁ",
        "名",
        "1",
        "None",
    ],
)
def test_names_stay_text(name, rebuilt):
    data = wb.placeholder((4, 4), "float32", name=name)
    k = wb.reduce_axis(4, name=name)
    total = wb.compute((4,), lambda i: wb.max(data[i, k], axis=k), name=f"{name} ", annotations={name: name})
    floor = wb.compute((4,), lambda i: wb.maximum(total[i], -math.inf), name=f" {name}")
    sch = wb.Schedule(wb.program([data], [floor]))
    outer, _ = sch.split(sch.get_loops(total.name)[1], [None, 2])
    sch.annotate(outer, name, [name, 1.5])
    sch.cache_read(total.name, 0, "local")

    hides_what_is_needed = name in ("wb", "float")
    assert ("wb.load(" if hides_what_is_needed else "wb.compute(") in rebuilt(sch, "cpu")


@pytest.mark.parametrize(("generator", "form"), [(random_program, "wb.compute("), (random_loops, "@wb.loops")])
@pytest.mark.parametrize("target", ["cuda", "cpu"])
def test_random_schedules(generator, form, target, rebuilt, cases):
    for _, rng in cases.each(range(8)):
        sch, _, _ = random_case(rng, target, generator)
        _, sch, _ = build_what_fits(sch, target)
        assert form in rebuilt(sch, target)


def test_random_arithmetic(rebuilt, cases):
    for _, rng in cases.each(range(8)):
        _, function, _, _ = random_arithmetic.random_case(rng)
        program = wb.loops(function)
        assert "@wb.loops" in rebuilt(wb.Schedule(program))


def test_a_program_is_stored_the_same_whether_or_not_its_definition_is_known(tmp_path):
    known = wb.ops.matmul(8, 8, 8)
    unknown = wb.ops.matmul.__wrapped__(8, 8, 8)
    for name, program in [("known", known), ("unknown", unknown)]:
        wb.Schedule(program).save(tmp_path / name)

    assert (program_name(known), program_name(unknown)) == ("matmul", "C")
    assert (tmp_path / "known").read_bytes() == (tmp_path / "unknown").read_bytes()
    assert vars(known).keys() == vars(unknown).keys()
    assert b"matmul" not in pickle.dumps(known)
    assert hash(known) == object.__hash__(known) and known != wb.ops.matmul(8, 8, 8)
