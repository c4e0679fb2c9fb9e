"""A save that is killed, raced or refused leaves a whole file."""

import json
import multiprocessing
import os
import signal
import stat
import subprocess
import sys

import pytest

import workbench as wb
from workbench.files import locked, replace_file
from workbench.schedule.autosave.file import HistoryFile

# Each child is killed at another point of its save.
KILLED_SAVES = """
import os, signal, sys
import workbench as wb
from workbench.schedule.autosave.file import HistoryFile

kept = HistoryFile("history.json", wb.Schedule(wb.ops.matmul(4, 4, 4)))
kept.history.schedule.unroll("i")
for save in (kept.save, lambda: kept.history.schedule.save("schedule.json")):
    for call in ("chmod", "fsync", "replace"):
        if not os.fork():
            setattr(os, call, lambda *_, **__: os.kill(os.getpid(), signal.SIGKILL))
            save()
            os._exit(0)
        print(os.wait()[1])
"""


@pytest.fixture
def sch():
    return wb.Schedule(wb.ops.matmul(4, 4, 4))


def test_killed_saves_leave_the_old_files_and_the_next_save_clears_up(sch, tmp_path):
    sch.save(tmp_path / "schedule.json")
    HistoryFile(tmp_path / "history.json", sch)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}

    endings = subprocess.check_output([sys.executable, "-c", KILLED_SAVES], cwd=tmp_path).split()

    assert list(map(int, endings)) == [signal.SIGKILL] * 6
    assert {path: path.read_bytes() for path in before} == before
    sch.unroll("j")
    sch.save(tmp_path / "schedule.json")
    HistoryFile(tmp_path / "history.json", sch)
    assert set(tmp_path.iterdir()) == set(before)


def test_a_save_that_another_overtakes_still_succeeds(tmp_path, monkeypatch):
    def overtake(_):
        monkeypatch.undo()
        replace_file(tmp_path / "file", b"quick")

    monkeypatch.setattr(os, "fsync", overtake)
    replace_file(tmp_path / "file", b"slow")

    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"slow"]


def count_up(path):
    for _ in range(100):
        with locked(path, 60):
            path.write_text(str(int(path.read_text()) + 1))


def test_the_lock_admits_one_process_at_a_time_and_leaves_no_file(tmp_path):
    (path := tmp_path / "count").write_text("0")
    counters = [multiprocessing.get_context("fork").Process(target=count_up, args=(path,)) for _ in range(4)]
    for counter in counters:
        counter.start()
    for counter in counters:
        counter.join()

    assert path.read_text() == "400" and list(tmp_path.iterdir()) == [path]


def edited(path, **keys):
    path.write_text(json.dumps(json.loads(path.read_text()) | keys))


def later_schedule(sch, path):
    sch.save(path)
    edited(path, version=999)


def later_history(sch, path):
    HistoryFile(path, sch)
    edited(path, version=999)


def conflicted_history(sch, path):
    HistoryFile(path, sch)
    path.write_text("<<<<<<< HEAD\n" + path.read_text())


def read_only(sch, path):
    sch.save(path)
    path.chmod(0o444)


def too_large(sch, path):
    path.touch()
    os.truncate(path, 33 << 20)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (later_schedule, "format version 999"),
        (later_history, "format version 999"),
        (conflicted_history, "not valid JSON"),
        (read_only, "read-only"),
        (too_large, "32 MB"),
        (lambda _, path: wb.Records(path).file_configuration("key", "cpu", {"rows": 1}), "not valid JSON"),
        (lambda _, path: path.write_text('{"cells": []}'), "is JSON, but not a schedule"),
        (lambda _, path: path.write_text("[1]"), "is JSON, but not a schedule"),
    ],
)
def test_a_schedule_is_not_saved_over_what_it_must_not_replace(sch, tmp_path, make, reason):
    make(sch, path := tmp_path / "file")
    (link := tmp_path / "link").symlink_to(path)
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    sch.unroll("i")

    for name in (path, link):
        with pytest.raises(wb.WorkbenchError, match=reason):
            sch.save(name)

    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.parametrize("keys", [{"trace": ['sch.tensorize("i", "mine")']}, {"trace": 3}, {"program": {}}])
def test_a_schedule_that_does_not_open_is_copied_before_it_is_replaced(sch, tmp_path, keys):
    sch.save(path := tmp_path / "work.json")
    edited(path, **keys)
    before = path.read_bytes()

    with pytest.warns(UserWarning, match="now in work.unreadable1.json") as warned:
        sch.save(path)

    assert (tmp_path / "work.unreadable1.json").read_bytes() == before and str(wb.load(path)) == str(sch)
    assert warned[0].filename == __file__


def test_a_schedule_that_opens_is_replaced_whatever_its_program(sch, tmp_path):
    other = wb.Schedule(wb.ops.matmul(8, 8, 8))
    other.unroll("k")
    other.save(path := tmp_path / "work.json")

    sch.save(path)

    assert str(wb.load(path)) == str(sch) and list(tmp_path.iterdir()) == [path]


def test_a_private_file_stays_private_and_a_link_stays_a_link(sch, tmp_path):
    (file := tmp_path / "file").touch(0o600)
    (link := tmp_path / "link").symlink_to(file)

    sch.save(link)

    assert link.is_symlink() and stat.S_IMODE(file.stat().st_mode) == 0o600 and str(wb.load(file)) == str(sch)


def test_a_pipe_is_not_replaced(sch, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with pytest.raises(wb.WorkbenchError, match="not an ordinary file"):
        sch.save(pipe)
    assert pipe.is_fifo()


@pytest.mark.parametrize("path", ["", ".", "a\0b", "x" * 300, "~nobody of that name/file", "circle/file", 3])
def test_a_path_that_names_no_file_is_refused(sch, path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "circle").symlink_to("circle")
    for use in (sch.save, wb.load, lambda path: HistoryFile(path, sch)):
        with pytest.raises(wb.WorkbenchError):
            use(path)


def test_what_could_not_be_opened_again_is_not_saved(sch, tmp_path):
    kept = HistoryFile(tmp_path / "history.json", sch)
    sch.annotate("C", "note", "," * 1_000_000)
    for save in (kept.save, lambda: sch.save(tmp_path / "schedule.json")):
        with pytest.raises(wb.WorkbenchError, match="words and signs"):
            save()
    assert list(tmp_path.iterdir()) == [kept.path]
