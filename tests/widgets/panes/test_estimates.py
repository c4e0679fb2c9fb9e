"""Estimates in every pane. Each is compared with `Kernel.estimate`, so none of the model's figures is fixed here."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import workbench as wb
from support.ptx import has_nvrtc
from widgets.driver import PASSED, TIMED, Driver, until
from workbench.report.estimate.results import format_estimate
from workbench.runtime import Check, Kernel, worker
from workbench_widgets.common.formatting import format_estimated_gain
from workbench_widgets.panes.estimate import estimator
from workbench_widgets.panes.toolbar import targets
from workbench_widgets.panes.toolbar.results import caption

needs_nvrtc = pytest.mark.skipif(not has_nvrtc(), reason="needs NVRTC")


def estimate_of(page, number=None):
    step = page.history.current if number is None else page.history[number]
    return wb.build(page.history.at(step), page.bench.target).estimate()


def by_label(rows):
    return {label: (base, current) for label, base, current in rows}


@pytest.fixture
def held_compiler(monkeypatch):
    """Compiled estimates wait until the event is set."""
    release = threading.Event()
    compiled = estimator._compiled_estimate
    monkeypatch.setattr(estimator, "_compiled_estimate", lambda kernel: release.wait(60) and compiled(kernel))
    yield release
    release.set()


def test_each_step_gets_an_estimate_unasked_or_says_why_not(no_gpu):
    page = Driver()
    shown = page.settled("estimate")
    assert shown["current"] is None and "not on the GPU yet" in shown["reason"]

    page.pick("loop:i")
    page.apply("bind")

    shown, expected = page.settled("estimate")["current"], estimate_of(page)
    assert f"{shown['time']}, estimated for {shown['card']}" == expected.headline
    assert (shown["range"], dict(shown["limits"])) == (expected.range_text, expected.limits)
    assert (shown["notes"], shown["doubts"]) == (list(expected.notes), list(expected.doubts))
    assert shown["compiled"] == has_nvrtc() and not shown["one_thread"] and page.results()["latency"] is None
    assert {number: row["time"] for number, row in page.pane("row_estimates").items()} == {"1": shown["time"]}


def test_a_kernel_on_one_thread_says_so(no_gpu):
    page = Driver()
    page.schedule.bind(page.schedule.add_unit_loop("i"), "blockIdx.x")

    assert page.settled("estimate")["current"]["one_thread"] == ["C"] and page.pane("row_estimates")["2"]["one_thread"]


def test_each_launch_has_its_own_time_and_limits(no_gpu):
    page = Driver(wb.autoschedule(wb.ops.conv2d_winograd(1, 8, 8, 16, 16), "cuda"))

    shown, expected = page.settled("estimate")["current"]["launches"], estimate_of(page).launches

    assert len(shown) > 1 and max(launch["share"] for launch in shown) == 1
    for launch, estimated in zip(shown, expected, strict=True):
        assert (launch["name"], launch["time"]) == (estimated.name, format_estimate(estimated.us))
        assert (dict(launch["limits"]), launch["setup"]) == (estimated.limits, estimated.setup)


def test_a_program_of_constants_alone_has_only_setup_to_show(no_gpu):
    A = wb.placeholder((64,), "float32", name="A", constant=True)
    page = Driver(wb.program([A], [wb.compute((64,), lambda i: A[i] * 2, name="B")]))
    for loop, tag in zip(page.schedule.split("i", [2, 32]), ("blockIdx.x", "threadIdx.x"), strict=True):
        page.schedule.bind(loop, tag)
    page.send("compare", step=2)
    for tab in ("steps", "roofline"):
        page.send("want", tab=tab)

    (launch,) = page.settled("estimate")["current"]["launches"]
    assert launch["setup"] == estimate_of(page).launches[0].setup and not page.pane("toolbar")["problems"]


@needs_nvrtc
def test_a_quick_estimate_comes_first_and_a_late_one_stays_with_its_step_and_card(bound, no_gpu, held_compiler):
    page = Driver(bound)
    assert not page.ready("estimate", lambda view: view["current"])["current"]["compiled"]

    with page.bench._state.lock:  # so that no new estimate can come meanwhile
        page.send("target", kind="T4")
        assert page.pane("estimate")["current"] is None and not page.pane("row_estimates")
    page.ready("estimate", lambda view: view["current"])
    with page.bench._state.lock:
        page.schedule.unroll("k")
        assert page.pane("estimate")["current"] is None
    held_compiler.set()

    shown = page.settled("estimate")["current"]
    assert (shown["card"], shown["compiled"], shown["range"]) == ("T4", True, estimate_of(page).range_text)
    assert page.pane("row_estimates")["2"]["detail"].startswith(estimate_of(page, 2).headline)


def test_two_cards_of_one_architecture_do_not_share_an_estimate(bound, no_gpu):
    page = Driver(bound)
    for card in ("RTX 3060", "RTX 3090"):
        page.send("target", kind=card)
        shown = page.settled("estimate")["current"]

        assert (shown["card"], shown["range"]) == (card, estimate_of(page).range_text)


@needs_nvrtc
def test_the_compiled_estimate_does_not_wait_for_a_check(bound, no_gpu):
    held = worker._runner._take()  # as a long run of the emulator would
    try:
        page = Driver(bound, auto=True)
        page.ready("estimate", lambda view: view["current"] and view["current"]["compiled"])
        assert page.pane("results")["check"] is None
    finally:
        worker._runner._free.put(held)


def test_without_nvrtc_the_estimate_stays_uncompiled_and_says_why(bound, no_gpu, monkeypatch):
    def no_nvrtc(*_, **__):
        raise wb.WorkbenchError("NVRTC is not installed.")

    monkeypatch.setattr("workbench.runtime.kernel.in_builder", no_nvrtc)
    shown = Driver(bound).settled("estimate")["current"]

    assert not shown["compiled"] and any("NVRTC is not installed" in doubt for doubt in shown["doubts"])


def test_an_unknown_card_says_why_its_range_is_wide(bound, made_up_gpu):
    shown = Driver(bound).settled("estimate")["current"]

    assert shown["card"] == "Test" and any("not a known card" in doubt for doubt in shown["doubts"])


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_other_targets_have_no_estimate_and_say_so(bound, no_gpu, target):
    page = Driver(bound)
    page.settled("estimate")

    page.send("target", kind=target)

    assert page.settled("estimate") == {"applies": False, "current": None, "reason": "Only CUDA kernels are estimated."}
    assert not page.pane("row_estimates") and not any(each["gain"] for each in page.pane("advice")["suggestions"])


def test_a_wrong_kernel_loses_its_estimate(bound, no_gpu, monkeypatch):
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: Check(False, 0.5, 1e-5, "emulator"))
    page = Driver(bound)
    assert page.settled("estimate")["current"]

    page.send("check")

    assert "failed its check" in page.settled("estimate")["reason"] and "2" not in page.pane("row_estimates")


def test_no_estimate_is_saved_and_a_reopened_history_gets_them_again(bound, no_gpu, tmp_path):
    file = tmp_path / "h.json"
    page = Driver(bound, path=file)
    saved, revision = file.read_bytes(), page.history.revision

    rows = page.settled("row_estimates")

    assert set(rows) == {"1", "2"} and (file.read_bytes(), page.history.revision) == (saved, revision)
    assert Driver(bound.original, path=file).settled("row_estimates") == rows
    expected = estimate_of(page)
    assert caption(page.results(), page.bench.target, expected).endswith(expected.headline)


def test_of_a_long_history_only_the_nearest_steps_and_the_rows_in_view_are_estimated(bound, no_gpu, monkeypatch):
    monkeypatch.setattr(estimator, "_NEAREST_STEPS", 3)
    page = Driver(bound)
    with page.bench._change():
        for note in range(100):
            page.schedule.annotate("C", "note", note)
    assert set(page.settled("row_estimates")) - {"2"} == {"100", "101", "102"}

    page.send("rows", steps=[50, 51, -1, 1000, "7"])

    assert set(page.settled("row_estimates")) - {"2"} == {"50", "51", "100", "101", "102"}


def test_with_a_gpu_it_shows_until_the_measurement_comes(bound, made_up_gpu, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: release.wait(60) and TIMED)
    page = Driver(bound, auto=True)

    page.ready("estimate", lambda view: view["current"])
    until(lambda: page.pane("results")["activity"] == "measuring")
    assert page.pane("results")["latency"] is None
    release.set()

    assert page.results()["latency"]["median"] == "54 µs" == page.pane("tree")["rows"][-1]["latency"]
    assert "≈" not in caption(page.results(), page.bench.target, estimate_of(page))


def test_with_an_executor_it_is_for_that_machines_card_and_waits_for_no_check(bound, no_gpu, monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(targets, "survey", lambda _: (wb.Target("cuda", card="A100"), "GPU (A100)"))
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: release.wait(60) and PASSED)
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: TIMED)

    with ThreadPoolExecutor(1) as executor:
        page = Driver(bound, auto=True, executor=executor)
        page.ready("estimate", lambda view: view["current"] and view["current"]["card"] == "A100")
        assert page.pane("results")["latency"] is None
        release.set()

        assert page.results()["latency"]["median"] == "54 µs"


def test_no_ratio_is_of_an_estimate_and_a_measurement(bound, made_up_gpu):
    page = Driver(bound)
    page.send("measure")
    page.send("compare", step=1)

    diff = page.settled("diff")
    old, new = estimate_of(page, 1), estimate_of(page, 2)
    assert "speed" not in by_label(diff["figures"]) and by_label(diff["figures"])["latency"][0] == "–"
    assert by_label(diff["estimates"])["estimate"] == (old.headline, new.headline)
    assert by_label(diff["estimates"])["estimated speed"] == ("the base", format_estimated_gain(old.us / new.us))

    page.send("undo")
    page.send("measure")
    page.results()
    page.send("redo")
    diff = page.settled("diff")
    assert by_label(diff["figures"])["speed"] == ("the base", "1× faster") and not diff["estimates"]


def test_the_plots_name_estimates_and_measurements_apart(bound, made_up_gpu):
    page = Driver(bound)
    for tab in ("steps", "roofline"):
        page.send("want", tab=tab)
    plots = page.settled("plots")
    assert "estimated for Test" in plots["steps"] and "measured on" not in plots["steps"]
    assert "TFLOP/s, estimated" in plots["roofline"]

    page.send("measure")

    plots = page.settled("plots")
    assert "estimated for Test" in plots["steps"] and f"measured on the {PASSED.where}" in plots["steps"]
    assert "estimated" not in plots["roofline"]


def test_suggestions_show_their_gains_in_the_order_given(bound, no_gpu):
    page = Driver(bound)
    shown = page.settled("advice")["suggestions"]

    expected = [(suggestion.title, suggestion.gain_text) for suggestion in wb.suggest(bound, "cuda")]
    assert [(each["title"], each["gain"]) for each in shown] == expected and shown[0]["gain"]
    page.send("jump", step=0)
    assert page.settled("advice")["suggestions"][0]["gain"].endswith("against a plain binding")


@pytest.mark.parametrize(
    ("gain", "words"),
    [(3.24, "≈ 3.2× faster"), (0.5, "≈ 2× slower"), (28_400, "≈ 28,000× faster"), (0.98, "no change expected")],
)
def test_an_estimated_gain_has_two_digits(gain, words):
    assert format_estimated_gain(gain) == words
