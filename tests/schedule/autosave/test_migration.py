"""The fixtures were written by a release that translated these functions otherwise, and must never be regenerated."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from support.random_loops import define
from support.retranslated import row_max, softmax
from workbench.schedule.autosave.earlier import earlier_histories, restore
from workbench.schedule.autosave.file import HistoryFile

FIXTURES = Path(__file__).parents[1] / "fixtures"


def fixture(name, folder):
    return Path(shutil.copy(FIXTURES / f"history_v2_{name}.json", folder))


def assert_is_whole(history):
    assert len(history) == 4 and len(history.children(history[1])) == 2 and history.current is history[3]
    assert history.name(history[2]) == "unrolled"
    assert [(step, latency.median_us) for step, _, latency in history.latencies()] == [(history[2], 5.5)]


def test_a_history_moves_whole_to_what_the_function_now_means(tmp_path):
    path, program = fixture("softmax", tmp_path), wb.loops(softmax)
    before = path.read_bytes()
    file = HistoryFile(path, wb.Schedule(program))
    assert_is_whole(file.history)
    assert file.history.schedule.original is program and path.read_bytes() == before

    arrays = [np.linspace(-2, 2, 64, dtype="float32").reshape(8, 8), np.zeros(8, "int32")]
    arrays[0][0, 3] = np.nan  # which the stored program's max would have kept
    got = wb.build(file.history.schedule, "cpu")(*arrays)
    softmax(*arrays)
    np.testing.assert_allclose(got[0], arrays[0], rtol=1e-6)

    file.history.rename(0, "start")
    file.save()
    assert_is_whole(HistoryFile(path, wb.Schedule(wb.loops(softmax))).history)


def test_it_is_offered_and_restored_once(tmp_path):
    path, history = fixture("softmax", tmp_path), wb.History(wb.Schedule(wb.loops(softmax)))
    assert [earlier.path for earlier in earlier_histories([path], history)] == [path]
    for _ in range(2):
        restore(history, path)
        assert_is_whole(history)


def test_steps_that_no_longer_apply_stay_on_the_stored_program(tmp_path):
    path, program = fixture("row_max", tmp_path), wb.loops(row_max)
    with pytest.warns(UserWarning, match="not all apply"):
        file = HistoryFile(path, wb.Schedule(program))
    file.history.schedule.unroll("j")
    file.save()

    history = HistoryFile(path, wb.Schedule(program)).history
    assert list(map(history.name, history)) == ["As an earlier release translated it", "", "factored", "", ""]
    assert history.schedule.original is program


@pytest.mark.parametrize("value", ["min(A[i, j], out[i])", "max(A[j, i], out[i])", "max(A[i, j], out[i]) + 1"])
def test_the_history_of_another_function_is_left_alone(tmp_path, value):
    path = fixture("row_max", tmp_path)
    before = path.read_bytes()
    loops = f"    for i in range(8):\n        for j in range(8):\n            out[i] = {value}\n"
    other = define(f"def f(A: wb.float32[8, 8], out: wb.float32[8]):\n{loops}")
    with pytest.raises(wb.WorkbenchError, match="another program"):
        HistoryFile(path, wb.Schedule(wb.loops(other)))
    assert path.read_bytes() == before
