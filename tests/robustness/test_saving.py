"""A save that is killed, raced or refused leaves a whole file."""

import os
import signal
import stat
import subprocess
import sys

import pytest

import workbench as wb
from workbench.files import replace_file
from workbench.schedule.history_file import HistoryFile

# Each child is killed at another point of its save.
KILLED_SAVES = """
import os, signal, sys
import workbench as wb
from workbench.schedule.history_file import HistoryFile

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
