import json
import shutil
from pathlib import Path

import pytest

import workbench as wb
from workbench.schedule.autosave.file import HistoryFile
from workbench.schedule.notes import Latency, StoredCheck

VERSION_1 = Path(__file__).parents[1] / "fixtures" / "history_v1.json"


def matmul(size=16):
    return wb.Schedule(wb.ops.matmul(size, 16, 16))


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(VERSION_1, tmp_path / "history.json"))


def test_a_file_of_version_1_opens_with_its_branches_names_groups_and_latencies(path):
    history = HistoryFile(path, matmul()).history

    assert [len(history.children(history[number])) for number in range(3)] == [2, 1, 1]
    assert history.name(history.current) == '<b>"x"'
    assert [loop.extent for loop in history.schedule.get_loops("C")] == [2, 8, 16, 16]
    assert history.group(history.current).title == "Bind the rows"
    assert history.result(history.current, wb.Target("cuda -arch=sm_90"), Latency) == Latency(
        5.5, 0.25, 1.5, "Test GPU"
    )
    history.revise(1, decision=[4, 4])
    assert history.schedule.get_loops("C")[0].extent == 4


def test_what_is_saved_comes_back_the_same(tmp_path):
    program = wb.ops.matmul(64, 64, 64)
    first = HistoryFile(tmp_path / "h.json", wb.autoschedule(program, "cuda"))
    first.history.jump(3)
    wb.design_space(program, "cuda")[0].trace.apply(other := wb.Schedule(program))
    first.history.jump(0)
    other.trace.apply(first.history.schedule)
    first.save()
    saved = first.path.read_bytes()

    second = HistoryFile(first.path, wb.Schedule(wb.ops.matmul(64, 64, 64)))

    assert [str(step.program) for step in second.history] == [str(step.program) for step in first.history]
    assert first.path.read_bytes() == saved and list(tmp_path.iterdir()) == [first.path]


def test_a_given_schedule_is_added_once_however_often_it_is_given(path):
    given = matmul()
    given.unroll("j")
    first = HistoryFile(path, given)
    assert str(first.history.schedule) == str(given)
    first.history.jump(1)
    first.save()

    second = HistoryFile(path, given)

    assert len(second.history) == len(first.history) and second.history.current is second.history[1]


def changed(change):
    document = json.loads(VERSION_1.read_text())
    change(document)
    return json.dumps(document)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lambda: "", "not valid JSON"),
        (lambda: VERSION_1.read_text()[:-40], "not valid JSON"),
        (lambda: '{"cells": []}', "not a workbench's history"),
        (lambda: '{"format": "loop-workbench schedule"}', "wb.load"),
        (lambda: changed(lambda d: d.update(version=99)), "format version 99"),
        (lambda: changed(lambda d: d.pop("steps")), "'steps' is missing"),
        (lambda: changed(lambda d: d.update(current=99)), "step 99"),
        (lambda: changed(lambda d: d["steps"][2].update(parent=-1)), "step -1"),
        (lambda: changed(lambda d: d["steps"][1].update(code=["import os"])), "step 1 does not replay"),
        (lambda: changed(lambda d: d["steps"][1].update(code=[])), "not one primitive"),
        (lambda: changed(lambda d: d["steps"][1].update(group={"title": "", "size": 5})), "cannot have 5 steps"),
        (lambda: changed(lambda d: d["steps"][4]["latencies"][0].pop("device")), "'device' is missing"),
        (lambda: changed(lambda d: d["steps"][4]["latencies"][0].update(median_us=0)), "not a latency"),
        (lambda: changed(lambda d: d["steps"][4]["latencies"][0].update(made_at="nan")), "not a time"),
        (lambda: changed(lambda d: d["steps"][4].update(checks=[{"target": "cpu"}])), "'code' is missing"),
        (lambda: changed(lambda d: d["steps"][4].update(former_names=[1])), "type str"),
        (lambda: changed(lambda d: d.update(followed=[99])), "step 99"),
    ],
)
def test_a_damaged_or_foreign_file_is_reported_and_left_alone(path, text, message):
    path.write_text(text())

    with pytest.raises(wb.WorkbenchError, match=message):
        HistoryFile(path, matmul())

    assert path.read_text() == text()


def test_the_history_of_another_program_is_left_alone(path):
    with pytest.raises(wb.WorkbenchError, match="another program"):
        HistoryFile(path, matmul(32))

    assert path.read_bytes() == VERSION_1.read_bytes()


def test_opening_a_file_does_not_write_to_it(path):
    path.chmod(0o444)
    file = HistoryFile(path, matmul())
    file.save()

    assert path.read_bytes() == VERSION_1.read_bytes() and list(path.parent.iterdir()) == [path] and not file.notice


def test_redo_and_change_follow_the_same_branches_after_reopening(tmp_path):
    file = HistoryFile(tmp_path / "h.json", matmul())
    history = file.history
    history.schedule.split("i", [None, 4])
    for loop in "jk":
        history.jump(1)
        history.schedule.unroll(loop)
    history.jump(2)
    history.jump(0)
    file.save()

    reopened = HistoryFile(file.path, matmul()).history

    assert [reopened.number(step) for step in reopened.line()] == [0, 1, 2]
    reopened.revise(1, factors=[None, 8])
    assert reopened.schedule.trace.as_python().splitlines()[-1] == "sch.unroll(j)"


def test_the_fixture_with_checks_former_names_and_a_followed_branch_opens_whole(tmp_path):
    path = Path(shutil.copy(VERSION_1.with_name("history_v1_notes.json"), tmp_path))
    history = HistoryFile(path, matmul()).history

    assert [history.name(step) for step in history.line()] == ["", "second"] and len(history) == 3
    assert [(latency.device, latency.median_us) for *_, latency in history.latencies()] == [("A", 1), ("B", 2)]
    assert [check.fields["error"] for *_, check in history.results(StoredCheck)] == [1e-7]


def test_a_path_that_cannot_be_written_is_refused_at_once(tmp_path):
    with pytest.raises(wb.WorkbenchError, match="Cannot save"):
        HistoryFile(tmp_path / "missing" / "h.json", matmul())


def test_saving_a_schedule_over_a_history_keeps_the_history_beside_it(tmp_path):
    path, sch = tmp_path / "work.json", wb.Schedule(wb.ops.matmul(4, 4, 4))
    for number in (1, 2):
        path.unlink(missing_ok=True)
        before = HistoryFile(path, sch).path.read_bytes()
        with pytest.warns(UserWarning, match=f"history, which is now in work.history{number}.json"):
            sch.save(path)
        assert (tmp_path / f"work.history{number}.json").read_bytes() == before

    sch.save(path)
    assert str(wb.load(path)) == str(sch) and len(list(tmp_path.iterdir())) == 3
