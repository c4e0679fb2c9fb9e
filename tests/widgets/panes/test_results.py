"""Checks, latencies and plots. The figures of a GPU are made up here, since the tests cannot count on one."""

import threading
import time

import pytest

import workbench as wb
from widgets.driver import PASSED, TIMED, Driver, until
from workbench.runtime import Check, Kernel, KernelFault
from workbench.runtime.worker import in_worker
from workbench_widgets import runner
from workbench_widgets.panes.toolbar.results import caption
from workbench_widgets.state import Offer


def latencies(page):
    return [row.get("latency") for row in page.pane("tree")["rows"]]


def test_each_edit_is_checked_measured_and_compared_unasked(made_up_gpu):
    page = Driver(auto=True)
    page.pick("loop:i")
    page.apply("bind")

    latency = page.results()["latency"]
    assert (latency["median"], latency["spread"], latency["rate"]) == ("54 µs", "1 µs", "39.6 TFLOP/s")
    assert latency["baseline"] == {"ratio": "1.04×", "name": "cuBLAS", "median": "56.2 µs"}
    assert [launch["name"] for launch in latency["launches"]] == ["C"]
    assert latencies(page) == [None, "54 µs"] and ("cuda", "cuda · Test") in page.pane("toolbar")["targets"]


def test_with_auto_off_nothing_runs_until_it_is_on(bound, made_up_gpu):
    page = Driver(bound, auto=False)
    assert page.results()["check"] is None

    page.send("auto", on=True)
    assert page.results()["latency"]


def test_a_cpus_latency_says_so_and_stays_with_its_step_and_target(bound):
    page = Driver(bound, "cpu")
    page.send("measure")
    measured = page.results()["latency"]
    assert measured["cpu"] and measured["rate"].endswith("FLOP/s") and measured["baseline"]["name"] == "NumPy"

    page.schedule.unroll("k")
    assert page.pane("results")["check"] is None and page.pane("results")["latency"] is None
    assert latencies(page) == [None, None, f"CPU {measured['median']}", None]

    page.send("undo")
    assert page.results()["latency"] == measured
    page.bench.target = "cpu -cores=3"
    assert page.results()["latency"] is None


def test_a_result_that_arrives_late_is_not_shown_for_the_next_step(bound, made_up_gpu, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: release.wait(60) and TIMED)
    page = Driver(bound)
    page.send("measure")
    page.ready("results", lambda results: results["activity"] == "measuring")
    page.schedule.unroll("k")
    release.set()

    assert page.results()["latency"] is None
    assert latencies(page)[-2:] == ["54 µs", None]


def test_a_long_check_of_a_step_that_was_left_gives_way(bound, made_up_gpu, monkeypatch):
    started = []

    def check(kernel, **_):
        started.append(kernel)
        return in_worker(time.sleep, 600, time_limit=600) if len(started) == 1 else PASSED

    monkeypatch.setattr(Kernel, "check", check)
    page = Driver(bound, auto=True)
    until(lambda: started)
    page.schedule.unroll("k")
    assert page.results()["latency"]

    page.send("undo")
    assert page.results()["check"]["ok"] and not page.results()["failure"]


def test_with_no_gpu_cuda_is_checked_on_the_emulator_and_never_timed(bound, no_gpu):
    page = Driver(bound, auto=True)
    results = page.results()

    assert results["check"]["ok"] and results["latency"] is None and not results["failure"]
    assert not page.pane("toolbar")["can_measure"] and not any(latencies(page))


def test_a_wrong_kernel_loses_its_latency(bound, made_up_gpu, monkeypatch):
    page = Driver(bound, auto=True)
    assert page.results()["latency"]

    monkeypatch.setattr(Kernel, "check", lambda *_, **__: Check(False, 0.5, 1e-5, "GPU", detail="C[0, 0] is 1, not 2"))
    for action in ("check", "measure"):
        page.send(action)
        results = page.results()

        assert results["check"] == {
            "ok": False,
            "verdict": "wrong",
            "error": "0.5",
            "where": "GPU",
            "detail": "C[0, 0] is 1, not 2",
        }
        assert results["latency"] is None and not results["earlier"] and not any(latencies(page))


def test_a_fault_is_shown_and_check_can_be_tried_again(bound, made_up_gpu, monkeypatch):
    def fault(*_, **__):
        raise KernelFault("The worker process crashed.")

    with monkeypatch.context() as patched:
        patched.setattr(Kernel, "check", fault)
        page = Driver(bound, auto=True)
        assert page.results()["failure"] == "The worker process crashed."

    page.send("check")
    assert page.results()["check"]["ok"] and not page.results()["failure"]


def test_a_slow_check_is_cut_short_unless_it_is_asked_for(bound, no_gpu, monkeypatch):
    real_check = Kernel.check

    monkeypatch.setattr(Kernel, "check", lambda *_, **__: in_worker(time.sleep, 600, time_limit=600))
    monkeypatch.setattr(runner, "_UNASKED_TIME_LIMIT", 0.05)
    page = Driver(bound, auto=True)
    assert "Press Check" in page.results()["failure"]

    monkeypatch.setattr(Kernel, "check", real_check)
    page.send("check")
    assert page.results()["check"]["ok"]


def test_a_saved_latency_names_its_device_and_is_not_shown_as_current(bound, made_up_gpu, tmp_path):
    assert Driver(bound, path=tmp_path / "h.json", auto=True).results()["latency"]

    page = Driver(wb.ops.matmul(32, 32, 32), path=tmp_path / "h.json")

    assert page.results()["latency"] is None and page.results()["earlier"] == "54 µs on the GPU (Test)"
    assert page.pane("tree")["rows"][-1]["device"] == "GPU (Test)"


@pytest.mark.parametrize(("tab", "label"), [("steps", "cuBLAS 56.2 µs"), ("roofline", "Test: 67 TFLOP/s")])
def test_a_plot_follows_the_theme_and_styles_nothing_else(bound, made_up_gpu, tab, label):
    page = Driver(bound, auto=True)
    page.send("want", tab=tab)
    svg = page.settled("plots")[tab]

    assert label in svg and "var(--wb-grid)" in svg and "<style" not in svg


def test_with_neither_a_time_nor_an_estimate_the_roofline_is_a_bound(bound, no_gpu, monkeypatch):
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: Check(False, 0.5, 1e-5, "emulator"))
    page = Driver(bound, auto=True)
    page.send("want", tab="roofline")

    assert "TFLOP/s at most" in page.settled("plots")["roofline"]


@pytest.mark.parametrize(
    ("check", "verdict", "error"),
    [
        (Check(True, 1e-7, 1e-5, "GPU", float64_error=3e-6), "correct", "3e-06"),
        (Check(True, 1e-7, 1e-5, "emulator", sampled=True, float64_error=3e-6), "sampled", "3e-06"),
        (Check(True, 0.0, 0.0, "GPU", accurate=False, float64_error=0.05), "inaccurate", "0.05"),
        (Check(False, 0.5, 1e-5, "GPU", float64_error=3e-6), "wrong", "0.5"),
    ],
)
def test_the_verdict_is_shown_with_its_error(bound, made_up_gpu, monkeypatch, check, verdict, error):
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: check)
    shown = Driver(bound, auto=True).results()

    assert (shown["check"]["verdict"], shown["check"]["error"]) == (verdict, error)
    assert verdict in caption(shown, wb.Target("cuda")).lower()
    assert bool(shown["latency"]) is check.ok


def test_the_saved_picture_holds_what_is_known_of_a_reopened_step(bound, made_up_gpu, tmp_path):
    assert Driver(bound, path=tmp_path / "h.json", auto=True).results()["latency"]

    page = Driver(wb.ops.matmul(32, 32, 32), path=tmp_path / "h.json")
    page.results()

    picture = page.bench._snapshot._poster.caption
    assert "correct, measured earlier: 54 µs on the GPU (Test), ≈" in picture and "estimated for" in picture


def test_the_saved_picture_gets_a_latency_that_comes_during_a_preview(bound, made_up_gpu):
    page = Driver(bound)
    diagram = page.bench._snapshot._poster.diagram
    other = bound.copy()
    other.unroll("k")
    page.bench._state.preview = Offer("Unroll k", other.step)

    page.send("measure")

    assert page.results()["latency"] and page.bench._state.preview
    assert "54 µs" in page.bench._snapshot._poster.caption and page.bench._snapshot._poster.diagram is diagram


def test_a_latency_stays_known_while_its_step_is_checked_again(bound, made_up_gpu, monkeypatch):
    page = Driver(bound, auto=True)
    assert page.results()["latency"]
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: in_worker(time.sleep, 600, time_limit=600))

    page.send("check")

    assert "measured earlier: 54 µs on the GPU (Test)" in caption(page.pane("results"), page.bench.target)
