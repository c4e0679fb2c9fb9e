"""What is left of the work when the cell is run again, or the kernel restarts."""

import json
import math
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from widgets.driver import Driver
from workbench.runtime import Check, Kernel, Measurement
from workbench_widgets import Workbench, runner

PASSED = Check(True, 1e-7, 1e-5, "CPU (Test)")


def offers(page):
    offer = page.pane("earlier")
    return [(each["steps"], each["names"], each["last"]) for each in offer["histories"] if offer["open"]]


def ticks(page):
    return [row.get("ok") for row in page.settled("tree")["rows"]]


def test_two_widgets_on_one_path_both_go_on_saving(tmp_path):
    path = tmp_path / "matmul.json"
    old = Driver(path=path)
    old.schedule.unroll("k")
    new = Driver(path=path)

    old.schedule.parallel("i")
    old.send("rename", step=2, name="old")
    new.schedule.vectorize("j")

    for page in (old, new):
        assert page.pane("toolbar")["file"] == "matmul.json" and not page.pane("toolbar")["problems"]
    for page in (new, Driver(path=path)):
        rows = [(row["title"], row.get("name")) for row in page.pane("tree")["rows"]]
        assert sorted(rows) == [("parallel", "old"), ("start", None), ("unroll", None), ("vectorize", None)]
        assert "vectorize" in page.code("Python")


def test_a_save_that_goes_elsewhere_is_reported_and_made_good_by_the_next(tmp_path, histories):
    folder = tmp_path / "folder"
    folder.mkdir()
    page = Driver(path=folder / "h.json")
    folder.rename(tmp_path / "moved")

    with pytest.warns(UserWarning, match="Not saved in h.json"):
        page.schedule.unroll("k")
    (kept,) = histories.iterdir()
    assert str(kept) in page.pane("toolbar")["problems"][0] and not folder.exists()

    folder.mkdir()
    page.schedule.parallel("i")
    assert not page.pane("toolbar")["problems"] and len(json.loads((folder / "h.json").read_text())["steps"]) == 3


def test_with_nowhere_to_save_the_step_succeeds_and_the_widget_says_so(histories):
    histories.parent.mkdir(exist_ok=True)
    histories.touch()
    page = Driver()

    with pytest.warns(UserWarning, match="Not saved"):
        page.schedule.unroll("k")
    assert page.pane("toolbar")["problems"][0].startswith("Not saved") and not page.pane("toolbar")["file"]

    histories.unlink()
    page.pick("loop:i")
    assert not page.pane("toolbar")["problems"] and page.pane("toolbar")["file"] == "your data folder"


def test_a_script_is_told_where_its_work_went_and_the_next_widget_finds_it(tmp_path):
    script = """
import os, workbench as wb, workbench_widgets as w
bench = w.Workbench(wb.ops.matmul(64, 64, 64), "cpu", path="h.json")
os.chmod("h.json", 0o444)
bench.schedule.unroll("k")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)

    assert str(tmp_path / "h.rescued.json") in done.stderr and "Traceback" not in done.stderr
    with pytest.warns(UserWarning, match="read-only"):
        assert Driver(path=tmp_path / "h.json").rows["loop:k"] == "Σ k 64 unrolled"
    (tmp_path / "h.json").chmod(0o644)
    assert offers(Driver(path=tmp_path / "h.json")) == [(1, 0, "unroll(k)")]


def test_with_no_path_a_new_widget_starts_afresh_and_restores_beside_its_own_work():
    old = Driver()
    old.schedule.split("i", [None, 4])
    old.schedule.unroll("i1")
    old.send("rename", step=2, name="tiled")

    new = Driver()
    assert len(new.history) == 1 and offers(new) == [(2, 1, "tiled")]
    new.schedule.unroll("k")
    new.send("restore", file=new.pane("earlier")["histories"][0]["file"])

    assert str(new.schedule) == str(old.schedule) and new.pane("node")["name"] == "tiled" and len(new.history) == 4
    assert not offers(new) and offers(Driver()) == [(3, 1, "tiled")]


def test_runs_in_between_do_not_bury_what_was_clicked(histories):
    def run_all():
        page = Driver()
        page.schedule.unroll("k")
        return page

    run_all().schedule.parallel("i")
    for _ in range(3):
        Driver()
        page = run_all()

    assert offers(page) == [(1, 0, "parallel(i)")] and len(list(histories.iterdir())) == 4


def test_only_whole_histories_of_the_same_program_are_offered_newest_first(histories):
    for changed_at, loop in enumerate("ijk"):
        page = Driver()
        page.schedule.unroll(loop)
        path = page.pane("toolbar")["file_path"]
        os.utime(path, (changed_at, changed_at))
    os.truncate(path, 100)

    assert offers(Driver()) == [(1, 0, "unroll(j)"), (1, 0, "unroll(i)")]
    assert not offers(Driver(wb.ops.matmul(64, 64, 32))) and not offers(Driver(wb.ops.matmul(64, 64, 64, "int32")))


def test_work_that_is_older_than_the_file_is_offered_only_on_request(tmp_path, histories):
    Driver().schedule.unroll("k")
    os.utime(next(histories.iterdir()), (1, 1))
    assert offers(Driver(path=tmp_path / "h.json")) == [(1, 0, "unroll(k)")]

    page = Driver(path=tmp_path / "h.json")
    assert not offers(page)
    page.send("offer_earlier", open=True)
    assert offers(page) == [(1, 0, "unroll(k)")]


def test_the_knobs_other_programs_are_restored_too():
    def template(rows):
        sch = wb.Schedule(wb.ops.matmul(rows, 8, 8))
        sch.unroll("k")
        return sch

    knobs = wb.Knobs(template, {"rows": [4, 8]})
    Driver(knobs).send("knob", name="rows", position=1)
    page = Driver(knobs)

    page.bench.restore()

    assert page.rows["loop:i"] == "i 8" and page.pane("knobs")["knobs"][0]["chosen"] == 1 and len(page.history) == 4


def test_a_history_that_no_longer_replays_says_why_and_changes_nothing(histories):
    Driver().schedule.unroll("k")
    (kept,) = histories.iterdir()
    kept.write_text(kept.read_text().replace("unroll(k)", "parallel(k)"))
    page = Driver()

    page.send("restore", file=kept.name)

    assert "step 1 does not replay" in page.pane("toolbar")["problems"][0] and len(page.history) == 1


def test_a_script_restores_the_latest_history_or_a_given_one(tmp_path):
    program = wb.ops.matmul(8, 8, 8)
    with pytest.raises(wb.WorkbenchError, match="No earlier history"):
        Workbench(program).restore()
    Workbench(program).schedule.unroll("k")
    Workbench(program, path=tmp_path / "h.json").schedule.unroll("j")
    bench = Workbench(program)

    bench.restore()
    assert bench.schedule.trace.as_python().endswith("sch.unroll(k)")
    bench.restore(tmp_path / "h.json")
    assert bench.schedule.trace.as_python().endswith("sch.unroll(j)") and len(bench.history) == 3


def checked_history(path, monkeypatch, *checks):
    """A step for each check."""
    page = Driver(target="cpu", path=path)
    for check, loop in zip(checks, "ijk", strict=False):
        monkeypatch.setattr(Kernel, "check", lambda *_, check=check, **__: check)
        page.schedule.split(loop, [None, 4])
        page.send("check")
        page.results()
    return page


def test_every_steps_check_comes_back_with_all_its_fields(tmp_path, monkeypatch):
    failed = replace(PASSED, ok=np.False_, error=math.inf, sampled=True, detail="C[0, 0] is nan")
    old = checked_history(tmp_path / "h.json", monkeypatch, failed, PASSED)

    new = Driver(target="cpu", path=tmp_path / "h.json")

    assert ticks(new) == [None, False, True] and new.results() == old.results()
    assert [new.history.result(step, new.bench.target, Check) for step in new.history] == [None, failed, PASSED]
    json.loads((tmp_path / "h.json").read_text(), parse_constant=pytest.fail)


def test_a_check_is_not_shown_for_other_code(tmp_path, monkeypatch):
    path = tmp_path / "h.json"
    checked_history(path, monkeypatch, PASSED, PASSED, PASSED)
    path.write_text(path.read_text().replace("split(j, factors=[None, 4])", "split(j, factors=[None, 8])"))
    assert ticks(Driver(target="cpu", path=path)) == [None, True, None, None]

    monkeypatch.setattr(Kernel, "source", property(lambda kernel: f"// a later release\n{kernel.module.source}"))
    page = Driver(target="cpu", path=path)
    assert ticks(page) == [None] * 4 and page.results()["check"] is None


@pytest.mark.parametrize(("old", "new"), [('"sampled": false, ', ""), ("1e-07", '"small"'), ('"ok"', '"x": 1, "ok"')])
def test_a_check_with_other_fields_is_not_shown(tmp_path, monkeypatch, old, new):
    path = tmp_path / "h.json"
    checked_history(path, monkeypatch, PASSED)
    path.write_text(path.read_text().replace(old, new))

    assert ticks(Driver(target="cpu", path=path)) == [None, None]


@pytest.mark.parametrize("action", ["check", "measure"])
def test_a_stored_check_is_made_again_when_asked_and_before_a_timing(tmp_path, monkeypatch, action):
    path = tmp_path / "h.json"
    checked_history(path, monkeypatch, PASSED)
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: replace(PASSED, ok=False))
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: Measurement(1.0, 0.0, 1.0, "CPU", (), 0.0, ()))
    monkeypatch.setattr(runner, "vendor_time", lambda *_: None)
    page = Driver(target="cpu", path=path)
    assert ticks(page) == [None, True]

    page.send(action)

    assert ticks(page) == ticks(Driver(target="cpu", path=path)) == [None, False]
    assert page.results()["latency"] is None and not page.results()["earlier"]
