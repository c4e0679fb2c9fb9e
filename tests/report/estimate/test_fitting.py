"""Fitting, refitting and reading timings. The times here are made up, from the model with other constants."""

import gzip
import json
import shutil
from dataclasses import replace

import pytest

import workbench as wb
from benchmarks.estimate import families
from benchmarks.estimate.published import MATMUL, read_tables
from benchmarks.hardware import refit as refitting
from benchmarks.hardware.refit import refit, timing_of
from support.tools import needs_nvrtc
from workbench.report.estimate import constants
from workbench.report.estimate.constants import ANY_CARD, Constants, stored_calibrations
from workbench.report.estimate.fitting import fit

L4 = wb.Target("cuda", card="L4")


@pytest.fixture
def own_constants(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "FILE", shutil.copy(constants.FILE, tmp_path / "constants.json"))
    stored_calibrations.cache_clear()
    yield constants.FILE
    stored_calibrations.cache_clear()


def test_a_fit_recovers_planted_constants_despite_an_outlier():
    planted = replace(Constants(), issue=1.4, l2_rate=0.6, clock=0.9)
    timings = []
    for tile in (16, 32, 64, 128):
        for threads, shared in ((8, 1), (16, 1), (16, 0)):
            width = min(tile // threads, 4)
            sch = families.gemm(tile, tile, threads, threads, threads, threads, width, width, shared, shared, 2048)
            timing = timing_of(wb.build(sch, L4), 0, compiled=False)
            timings += [replace(timing, us=timing.estimate_us(planted))] * 8
    timings[0] = replace(timings[0], us=timings[0].us * 10)

    found = fit(timings, Constants(), ["issue", "l2_rate", "clock"])

    assert (found.issue, found.l2_rate, found.clock) == pytest.approx((1.4, 0.6, 0.9), rel=0.12)
    assert replace(found, issue=1.4, l2_rate=0.6, clock=0.9) == planted


def results_of_a_slow_card(folder):
    """As `make gpu` writes them."""
    slow = replace(stored_calibrations()[ANY_CARD].constants, clock=0.6)
    program, rows = wb.ops.matmul(512, 512, 512), []
    for threads in (8, 16, 32, 64, 128, 256):
        sch = wb.Schedule(program)
        outer, inner = sch.split("j", [None, threads])
        for loop, tag in (("i", "blockIdx.y"), (outer, "blockIdx.x"), (inner, "threadIdx.x")):
            sch.bind(loop, tag)
        sch.save(folder / f"{threads}.json")
        saved = json.loads((folder / f"{threads}.json").read_bytes())
        definition = saved.pop("program")
        us = timing_of(wb.build(sch, L4), 0).estimate_us(slow)
        rows.append({"name": f"matmul #{threads}", "program": "matmul", "schedule": saved, "ok": True, "us": us})
    rows += [{"name": "matmul", "ok": True, "definition": definition}, {"name": "failed", "ok": False}]
    return {"machine": {"target": str(L4)}, "stages": {"timings": {"rows": rows}}}, sch, us


@needs_nvrtc
def test_the_timings_of_make_gpu_refit_that_card_and_no_other(own_constants, tmp_path, monkeypatch):
    results, sch, us = results_of_a_slow_card(tmp_path)
    others = stored_calibrations()
    before = wb.build(sch, L4).estimate()
    assert "needs 30 timings, and there are 6" in refit(results)
    assert stored_calibrations() == others

    monkeypatch.setattr(refitting, "FEWEST_TIMINGS", 6)
    refit(results)

    after = wb.build(sch, L4).estimate()
    assert before.us < 0.7 * us
    assert after.us == pytest.approx(us, rel=0.1)
    assert "No timing" in repr(before) and "No timing" not in repr(after)
    assert {card: each for card, each in stored_calibrations().items() if card != "L4"} == others


def test_a_damaged_file_of_constants_is_named(own_constants):
    own_constants.write_text('[{"card": "L4"}]')
    with pytest.raises(wb.WorkbenchError, match=r"constants\.json is damaged"):
        stored_calibrations()


def test_published_files_are_read_whole_or_cut_down(tmp_path, capsys):
    def row(tile, time, **more):
        return dict(zip(MATMUL.columns.split(), (tile, 64, 8, 8, 8, 8, 1, 1, 0, 0), strict=True), time=time, **more)

    rows = [row(16, 2.5, STRM=0, times=[2.4, 2.6]), row(32, "RuntimeFailedConfig"), row(64, 9.0, STRM=1), row(128, 1)]
    cache = {"device_name": "NVIDIA GeForce RTX 3090", "kernel_name": "Xgemm", "cache": dict(enumerate(rows))}
    (tmp_path / "gemm").mkdir()
    (tmp_path / "gemm" / "a.json.gz").write_bytes(gzip.compress(json.dumps(cache).encode()))
    (tmp_path / "b.json").write_text(json.dumps(cache | {"device_name": "AMD Instinct MI250X"}))

    (table,) = read_tables(tmp_path)

    assert (table.family, table.card) == (MATMUL, "RTX 3090")
    assert {configuration[0]: us for configuration, us in table.times.items()} == {16: 2500, 128: 1000}
    assert "MI250X" in capsys.readouterr().err
    (tmp_path / "cut.json.gz").write_bytes(gzip.compress(b"{}")[:-4])
    with pytest.raises(wb.WorkbenchError, match=r"Cannot read .*cut\.json\.gz"):
        read_tables(tmp_path)
    with pytest.raises(wb.WorkbenchError, match="has no timings"):
        read_tables(tmp_path / "missing")
