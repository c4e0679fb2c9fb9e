import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import workbench as wb
from search.lab import CPU, fake_cpu, tile_knobs, tiled, tune
from support.retranslated import row_max, softmax
from workbench.search.records import code_digest, target_key

TESTS = Path(__file__).parents[1]
TARGET = fake_cpu().target
PROGRAM = wb.ops.matmul(32, 32, 32)


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "records.sqlite"


@pytest.fixture
def version_1(path):
    run_sql(path, (Path(__file__).with_name("fixtures") / "records_v1.sql").read_text())
    return path


def test_a_file_of_version_1_is_read_and_resumed(version_1):
    for number, tile in ((1, (1, 2)), (2, (4, 8))):  # generated source may change between releases
        code = code_digest(wb.build(tiled(*tile), TARGET).module)
        run_sql(version_1, f"UPDATE trials SET code = '{code}' WHERE id = {number}")
    best = wb.autoschedule(PROGRAM, TARGET, records=version_1, device="CPU (Fake)")
    tuning = tune(tile_knobs(key="mm"), CPU, 4, records=version_1, executor=fake_cpu(time=lambda work: 500.0))

    assert str(best) == str(tiled(4, 8))
    assert [(t.resumed, t.median_us) for t in tuning.trials] == [(True, 30.0), (True, 20.0), (False, 500), (False, 500)]


def test_trials_of_version_1_whose_code_has_changed_are_kept_and_timed_again(version_1):
    run_sql(version_1, "UPDATE trials SET code = 'of an earlier release ' || id")
    assert str(wb.Records(version_1).best(PROGRAM, TARGET, "CPU (Fake)")) == str(tiled(4, 8))

    tuning = tune(tile_knobs(key="mm"), CPU, 2, records=version_1, executor=fake_cpu(time=lambda work: 500.0))

    assert [(t.resumed, t.median_us, *t.config.values()) for t in tuning.trials] == [
        (False, 500, 1, 2),
        (False, 500, 4, 8),
    ]
    with closing(sqlite3.connect(version_1)) as connection:
        assert connection.execute("SELECT median_us FROM trials").fetchall() == [(30,), (20,), (500,), (500,)]


@pytest.mark.parametrize(
    "filed",
    [
        "cuda -arch=sm_90",
        "cuda -arch=sm_80 -max_threads_per_block=256 -keys=mine,gpu",
        "cpu -mcpu=haswell -cores=2",
        "hexagon -mcpu=hexagonv68 -cores=4 -vtcm_capacity=1024",
        "rocm -mcpu=gfx90a -thread_warp_size=32",
        "opencl",
        "c",
    ],
)
def test_a_target_is_filed_as_version_1_filed_it(filed):
    assert target_key(filed) == filed


def test_a_changed_intrinsic_is_timed_again_and_the_rest_is_not(path):
    x, a = wb.placeholder((4,), name="x"), wb.placeholder((16,), name="A")
    meaning = wb.program([x], [wb.compute((4,), lambda i: x[i] * 2, name="y")])
    program = wb.program([a], [wb.compute((16,), lambda j: a[j] * 2, name="B")])

    def template(way):
        sch = wb.Schedule(program)
        inner = sch.split("j", [None, 4])[1]
        if way == "intrinsic":
            sch.tensorize(inner, "retimed")
        elif way == "vectors":
            sch.vectorize(inner)
        return sch

    def run(doubled, time):
        wb.intrinsics.define("retimed", meaning, f"for (int i = 0; i < 4; ++i) y[i] = {doubled};", target="cpu")
        times = {wb.build(template(way), TARGET).source: time for way, time in (("plain", 30), ("vectors", 20))}
        device = fake_cpu(time=lambda work: times.get(work.module.source, time))
        tuning = tune(
            wb.Knobs(template, {"way": ["intrinsic", "plain", "vectors"]}), CPU, 3, records=path, executor=device
        )
        return tuning, {trial.config["way"]: (trial.resumed, trial.median_us) for trial in tuning.trials}

    assert run("x[i] * 2", 10)[0].best_trial.config == {"way": "intrinsic"}
    tuning, trials = run("x[i] + x[i]", 90)

    assert trials == {"intrinsic": (False, 90), "plain": (True, 30), "vectors": (True, 20)}
    assert (tuning.baseline.config, tuning.best_trial.config) == ({"way": "intrinsic"}, {"way": "vectors"})
    assert str(wb.Records(path).best(program, TARGET, "CPU (Fake)")) == str(template("vectors"))


def test_a_changed_rule_is_timed_again(path):
    sch = wb.Schedule(PROGRAM)
    sch.annotate("C", "schedule_rule", "retimed")

    def baseline(rows):
        wb.rules.register("cpu", "retimed")(lambda sch, block: sch.unroll(sch.split("i", [None, rows])[1]))
        trial = tune(sch, CPU, 1, records=path, executor=fake_cpu(time=lambda work: rows), retune=False).baseline
        return trial.resumed, trial.median_us

    assert [baseline(2), baseline(4), baseline(4), baseline(2)] == [(False, 2), (False, 4), (True, 4), (True, 2)]


def test_a_configuration_of_version_1_is_read(version_1):
    assert wb.Records(version_1).configuration("mm", TARGET, "CPU (Fake)") == {"rows": 4, "columns": 8}


def test_records_are_kept_apart_by_program_target_and_device(path):
    first = tune(tile_knobs(), CPU, 3, records=path, executor=fake_cpu("one"))
    second = tune(tile_knobs(), CPU, 3, records=path, executor=fake_cpu("two", time=lambda work: 1.0))
    records = wb.Records(path)

    assert not any(trial.resumed for trial in second.trials)
    assert str(records.best(PROGRAM, TARGET, "one")) == str(first.best)
    assert records.best(PROGRAM, TARGET) is None  # this machine's processor is neither
    assert records.best(PROGRAM, "cpu -mcpu=haswell -cores=2", "one") is None
    assert records.best(wb.ops.matmul(32, 32, 64), TARGET, "one") is None


def test_with_no_device_here_the_only_one_on_record_is_meant(path):
    records = wb.Records(path)
    records.file_configuration(("conv", 3), "metal", {"tile": (2, 7)}, "one")
    assert records.configuration(("conv", 3), "metal") == {"tile": (2, 7)}

    records.file_configuration(("conv", 3), "metal", {"tile": (1, 16)}, "'); DROP TABLE trials; --")
    with pytest.raises(wb.WorkbenchError, match="Choose one with device="):
        records.configuration(("conv", 3), "metal")


def test_autoschedule_falls_back_on_the_rules_and_makes_no_file(path):
    assert str(wb.autoschedule(PROGRAM, CPU, records=path)) == str(wb.autoschedule(PROGRAM, CPU))
    assert not path.exists()


def test_a_finished_run_measures_nothing_again(path):
    first, device = tune(tile_knobs(), CPU, 6, records=path, executor=fake_cpu()), fake_cpu()

    again = tune(tile_knobs(), CPU, 6, records=path, executor=device)

    assert not device.works and again.best_trial.config == first.best_trial.config


def test_two_processes_write_to_one_new_file_at_once(path):
    script = f"""from search.lab import *
records = wb.Records({str(path)!r})
print(flush=True); input()
for seed in range(6):
    tune(tile_knobs(key=(NAME, seed)), CPU, 5, seed, records=records, executor=fake_cpu())"""
    commands = ([sys.executable, "-c", script.replace("NAME", str(name))] for name in range(2))
    writers = [subprocess.Popen(each, cwd=TESTS, stdin=subprocess.PIPE, stdout=subprocess.PIPE) for each in commands]
    for writer in writers:
        writer.stdout.readline()
    for writer in writers:
        writer.stdin.write(b"\n")
        writer.stdin.flush()
    for writer in writers:
        writer.communicate()

    assert [writer.returncode for writer in writers] == [0, 0]
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("SELECT count(*), count(DISTINCT space) FROM trials").fetchone() == (60, 12)


@pytest.mark.parametrize(
    ("damage", "complaint"),
    [
        ("PRAGMA user_version = 2", "schema version 2"),
        ("PRAGMA application_id = 0", "not one of tuning records"),
        ("UPDATE trials SET search = '[]'", "is damaged"),
        ("UPDATE trials SET median_us = 'quick'", "is damaged"),
        ("DROP TABLE trials", "no such table"),
    ],
)
def test_a_file_that_cannot_be_used_is_refused_and_left_alone(version_1, damage, complaint):
    run_sql(version_1, damage)
    before = version_1.read_bytes()

    with pytest.raises(wb.WorkbenchError, match=complaint):
        tune(tile_knobs(key="mm"), CPU, 4, records=version_1, executor=fake_cpu())

    assert version_1.read_bytes() == before


def test_a_read_only_file_is_read_and_is_refused_before_any_trial(version_1, monkeypatch):
    connect, device = sqlite3.connect, fake_cpu()  # root would ignore the file's permissions
    monkeypatch.setattr(sqlite3, "connect", lambda at, *a, **k: connect(f"{at.as_uri()}?mode=ro", *a, uri=True, **k))
    monkeypatch.setenv("WORKBENCH_RECORDS", str(version_1))

    with pytest.raises(wb.WorkbenchError, match="readonly"):
        tune(tile_knobs(), CPU, 1, records=version_1, executor=device)
    assert not device.works and wb.Records(version_1).best(PROGRAM, TARGET, "CPU (Fake)")
    with pytest.warns(match="in memory only"):
        assert tune(tile_knobs(), CPU, 1, executor=device).best


def test_a_file_that_is_no_database_is_refused(path):
    path.write_text("notes\n" * 100)

    with pytest.raises(wb.WorkbenchError, match="not a database"):
        tune(PROGRAM, CPU, records=path)


def test_a_stored_trace_is_never_executed(version_1, tmp_path):
    run_sql(version_1, f"""UPDATE trials SET trace = 'open("{tmp_path}/made", "w")'""")

    with pytest.raises(wb.WorkbenchError, match="does not replay"):
        wb.Records(version_1).best(PROGRAM, TARGET, "CPU (Fake)")
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(("function", "factor"), [(softmax, 4), (row_max, 2)])  # the fastest of row_max is now refused
def test_trials_of_an_earlier_translation_are_found_where_they_still_apply(path, function, factor):
    run_sql(path, (Path(__file__).with_name("fixtures") / "records_v1_loops.sql").read_text())
    program, before = wb.loops(function), path.read_bytes()

    best = wb.Records(path).best(program, TARGET, "CPU (Fake)")

    assert (
        best.original is program
        and best.get_loops(best.blocks()[-1 if function is row_max else 2])[-1].extent == factor
    )
    assert path.read_bytes() == before
