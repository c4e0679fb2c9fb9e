"""A few seeds of each kind of damage, and text that must never run."""

import json

import pytest

import workbench as wb
from robustness import fuzz
from workbench.schedule.autosave.file import HistoryFile

SEEDS = {"target": 300, "tvm_json": 100, "tvm_trace": 100, "schedule_file": 100, "records_file": 10}


@pytest.mark.parametrize("kind", fuzz.KINDS)
def test_damaged_input_is_read_or_refused(kind, cases):
    seeds = range(SEEDS.get(kind, 40))
    assert {fuzz.is_accepted(kind, rng) for _, rng in cases.each(seeds)} == {True, False}


@pytest.mark.parametrize(
    "line",
    [
        "open('made', 'w')",
        "sch.save('made')",
        "sch.unroll(sch.save('made'))",
        "sch.unroll(f\"{open('made', 'w')}\")",
        "sch.transform_layout('C', 'C', lambda i, j: open('made', 'w'))",
        "sch.transform_layout('C', 'C', lambda i, j=open('made', 'w'): (j, i))",
        "sch.tensorize('i', \"open('made', 'w')\")",
    ],
)
def test_a_line_in_a_file_is_never_executed(line, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sch, saved, kept = wb.Schedule(wb.ops.matmul(2, 2, 2)), tmp_path / "saved", tmp_path / "kept"
    sch.save(saved)
    HistoryFile(kept, sch)
    saved.write_text(json.dumps(json.loads(saved.read_text()) | {"trace": [line]}))
    kept.write_text(json.dumps(json.loads(kept.read_text()) | {"steps": [{}, {"parent": 0, "code": [line]}]}))

    with pytest.raises(wb.WorkbenchError, match="Line 1"):
        wb.load(saved)
    with pytest.raises(wb.WorkbenchError, match="step 1 does not replay"):
        HistoryFile(kept, sch)
    assert not (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: "sch.unroll(" + "1+" * 600_000 + "1)", "1,000,000 words and signs"),
        (lambda: 'sch.split("i", [None, -0x' + "f" * 9000 + "])", "thousands of digits"),
    ],
)
def test_one_huge_instruction_is_refused(make, reason):
    with pytest.raises(wb.WorkbenchError, match=reason):
        wb.Trace.from_python(make())
