"""The fixtures stand for files that users have kept, and must never be regenerated."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from robustness import specimens
from support.checks import inputs_for
from support.interpreter import interpret
from workbench.schedule.autosave.file import HistoryFile
from workbench.schedule.formats.documents import NEWEST_VERSION
from workbench.schedule.formats.program_json import decode_program
from workbench.schedule.notes import Latency

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("name", ["loops", "peeled"])
def test_plain_loops_of_version_2_open_and_compute_what_they_did(name):
    sch = wb.load(FIXTURES / f"schedule_v2_{name}.json")
    expected = inputs_for(sch.program)
    specimens.relax_in_python(*expected)

    assert [block.name for block in sch.blocks()] == ["A", "Été_peeled", "Été", "A_1"]
    for got, want in zip(interpret(sch.program, inputs_for(sch.program)), expected, strict=True):
        np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("name", ["tensorize", "tensorized"])
def test_tensor_cores_of_version_2_open_and_compute_what_they_did(name):
    program = wb.load(FIXTURES / f"schedule_v2_{name}.json").program
    a, b = inputs_for(program)

    assert [site.block.intrinsic.name for site in program.sites if site.block.intrinsic] == ["mma_sync"]
    assert sum(buffer.swizzled for buffer in program.buffers) == 2
    np.testing.assert_array_equal(*interpret(program, [a, b]), a.astype("float32") @ b.astype("float32"))


def test_a_delay_of_version_3_opens_and_computes_what_it_did(tmp_path):
    history = HistoryFile(shutil.copy(FIXTURES / "history_v3.json", tmp_path), wb.Schedule(specimens.sweeps)).history
    expected = inputs_for(specimens.sweeps)
    specimens.sweeps_in_python(*expected)

    for sch in (wb.load(FIXTURES / "schedule_v3.json"), history.schedule):
        assert [(loop.name, loop.extent) for loop in sch.get_loops("A")] == [("i", 8)]
        np.testing.assert_array_equal(interpret(sch.program, inputs_for(sch.program)), expected)


@pytest.mark.parametrize(
    "rewrite",
    [
        lambda text: text.encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: json.dumps(json.loads(text), sort_keys=True, indent="\t", ensure_ascii=False).encode("utf-16"),
    ],
    ids=["as written", "CRLF and BOM", "reformatted UTF-16"],
)
def test_a_history_of_version_2_opens_however_it_is_spelled(rewrite, tmp_path):
    (path := tmp_path / "mes données" / "été [1].json").parent.mkdir()
    path.write_bytes(rewrite((FIXTURES / "history_v2.json").read_text()))

    history = HistoryFile(path, wb.Schedule(specimens.relax)).history

    assert [loop.extent for loop in history.schedule.get_loops("S")] == [2, 4]
    history.jump("première")
    assert str(history.schedule) == str(specimens.plain_loops()) and history.group(history.current).title == "Vague"
    assert [latency for *_, latency in history.results(Latency)] == [Latency(5.5, 0.25, 1.5, "Café CPU")]


def test_new_files_have_the_newest_version(tmp_path):
    sch = wb.Schedule(wb.ops.matmul(4, 4, 4))
    sch.save(tmp_path / "schedule.json")
    HistoryFile(tmp_path / "history.json", sch)

    for name in ("schedule.json", "history.json"):
        assert json.loads((tmp_path / name).read_text())["version"] == NEWEST_VERSION


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("schedule_*.json")), ids=lambda path: path.stem)
def test_an_older_schedule_that_is_saved_again_keeps_its_program_seed_and_trace(fixture, tmp_path):
    path = Path(shutil.copy(fixture, tmp_path))

    wb.load(path).save(path)

    old, new = json.loads(fixture.read_text()), json.loads(path.read_text())
    assert (new["version"], new["seed"], new["trace"]) == (NEWEST_VERSION, old["seed"], old["trace"])
    assert str(wb.load(path).original) == str(wb.load(fixture).original)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("history_*.json")), ids=lambda path: path.stem)
def test_an_older_history_is_left_alone_until_it_changes_and_then_loses_nothing(fixture, tmp_path):
    path = Path(shutil.copy(fixture, tmp_path))
    expected = json.loads(fixture.read_text())
    file = HistoryFile(path, wb.Schedule(decode_program(expected["program"])))
    file.save()
    assert path.read_bytes() == fixture.read_bytes()

    file.history.rename(0, "the start")
    file.save()

    expected["version"] = NEWEST_VERSION
    expected["steps"][0]["name"] = "the start"
    assert json.loads(path.read_text()) == expected


def test_a_history_given_to_load_is_recognised():
    with pytest.raises(wb.WorkbenchError, match=r"holds a history, which Workbench\(path"):
        wb.load(FIXTURES / "history_v1.json")


def test_a_file_that_needs_an_intrinsic_of_ones_own_is_not_called_damaged(tmp_path):
    path = Path(shutil.copy(FIXTURES / "schedule_v2_tensorized.json", tmp_path))
    path.write_text(path.read_text().replace("mma_sync", "my_product"))
    with pytest.raises(wb.WorkbenchError, match="cannot be opened: There is no intrinsic 'my_product'"):
        wb.load(path)


def test_a_merge_of_three_loops_of_version_4_opens_and_computes_what_it_did(tmp_path):
    history = HistoryFile(
        shutil.copy(FIXTURES / "history_v4.json", tmp_path), wb.Schedule(specimens.three_stages())
    ).history
    (a,) = inputs_for(history.schedule.program)

    for sch in (wb.load(FIXTURES / "schedule_v4.json"), history.schedule):
        assert len(sch.program.body) == 1
        np.testing.assert_array_equal(interpret(sch.program, [a]), [a + 1, a + 2, a + 3])
