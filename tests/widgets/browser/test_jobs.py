"""What runs and waits, what the tuner and a sweep say of their kernels, and what is known of a step."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect

from benchmarks.lab import run_cell
from widgets.browser.user import apply, current, open_tab, pane, pick, press, row, run
from widgets.driver import until
from workbench.targets import devices

SMALL = "wb.ops.matmul(24, 24, 24)"
TILED = """
sch = wb.Schedule(wb.ops.matmul(128, 128, 32))
wb.moves.tile(sch, "C", (16, 16), (2, 2))
Workbench(sch, "cuda -card=A100", auto=False)
"""


@pytest.fixture(scope="module", autouse=True)
def stand_ins(lab):
    shutil.copy(Path(__file__).with_name("stand_ins.py"), lab.folder)


def job(widget):
    return widget.locator(".wb-job:visible")


def results(widget):
    return widget.locator(".wb-readouts")


def start_tuning(widget, trials):
    tuning = pane(widget, "Tuning")
    press(widget, "Tuning options")
    tuning.get_by_label("Trials", exact=True).fill(str(trials))
    press(tuning, "Start")
    return tuning


def test_a_slow_check_is_shown_gives_way_to_the_current_step_and_stops(page, tmp_path):
    source = f"from stand_ins import Gated\nbench = Workbench({SMALL}, 'c', executor=Gated({str(tmp_path)!r}))\nbench"
    widget = run(page, source)
    expect(job(widget)).to_contain_text("checking step 0")
    until((tmp_path / "0.begun").exists)

    press(widget, "Check")
    its_time_is_up = """from unittest.mock import patch
with patch("workbench_widgets.runner._UNASKED_TIME_LIMIT", 0):
    print("given up:", bench._runner._is_abandoned(bench._runner.running))"""
    expect(run_cell(page, its_time_is_up, index=1)).to_contain_text("given up: False")
    expect(job(widget)).to_contain_text("checking step 0")
    expect(widget).not_to_contain_text("Press Check")

    pick(widget, "i")
    apply(widget, "split")
    expect(job(widget)).to_contain_text(re.compile("checking step 1.*Next: check of step 0"))
    for check_and_timing in ("1", "2"):
        (tmp_path / check_and_timing).touch()
    expect(results(widget)).to_contain_text(re.compile(r"✓ correct.*[\d.]+ [µm]s"))
    expect(job(widget)).to_contain_text("checking step 0")

    job(widget).get_by_role("button", name="Stop").click()
    expect(job(widget)).to_have_count(0)
    press(widget, "Undo")
    expect(results(widget)).to_contain_text("check stopped")


def test_a_search_and_a_check_are_both_named_in_full_beside_the_file_browser(page, tmp_path):
    page.set_viewport_size({"width": 1116, "height": 768})
    schedule = f"wb.autoschedule({SMALL}, 'cuda')"
    widget = run(page, f"from stand_ins import Gated\nWorkbench({schedule}, executor=Gated({str(tmp_path)!r}))")
    start_tuning(widget, 10_000)

    expect(job(widget)).to_contain_text([re.compile(r"of 10,?000 trials"), re.compile(r"checking step \d+ \d+ s")])
    lines = widget.locator(".wb-results div:visible")
    cut = lines.evaluate_all(
        "all => all.filter(line => line.scrollWidth > line.clientWidth).map(line => line.innerText)"
    )
    page.set_viewport_size({"width": 1366, "height": 768})
    press(widget, "Stop the search")
    assert cut == []


def test_an_executor_with_no_worker_says_so_until_one_joins(page):
    source = f"""from distributed import Client
client = Client(n_workers=0, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None)
bench = Workbench({SMALL}, "c", executor=client)
bench"""
    widget = run(page, source)
    expect(job(widget)).to_contain_text(re.compile("check of step 0 waits.*The executor has no worker"))
    expect(widget.locator(".wb-notices")).to_contain_text("wait until one joins")

    run_cell(page, "client.cluster.scale(1)", index=1)

    expect(results(widget)).to_contain_text("✓ correct")
    expect(widget).not_to_contain_text("no worker")
    run_cell(page, "bench.close(); client.close()", index=1)


def test_a_stopped_search_resumes_and_all_agree_on_its_winner(page, tmp_path):
    gate = tmp_path / "gate"
    device = f"Scripted([900, 400, 410, 420, 430, 440, 700], [910, 600, 566, 610, 620], free=2, gate={str(gate)!r})"
    source = f"from stand_ins import Scripted\nWorkbench({SMALL}, 'cpu', auto=False, records=False, executor={device})"
    widget = run(page, source)
    tuning = start_tuning(widget, 7)
    rows = tuning.locator(".wb-trial-row")
    stop = tuning.get_by_role("button", name="Stop")
    stop.hover()
    page.mouse.down(click_count=2)  # the rest of a slow double click on Start
    page.mouse.up(click_count=2)
    expect(tuning).to_contain_text("Best so far: trial 1, 400 µs timed once")
    expect(job(widget)).to_contain_text("2 of 7 trials")

    stop.click()
    expect(tuning).to_contain_text("Stopped tuning the whole program: 2 of 7 trials")
    press(tuning, "Open the best")
    expect(current(widget)).to_contain_text(re.compile("Trial 1 of the whole program.*400 µs"))
    gate.touch()
    press(tuning, "Resume")

    expect(tuning).to_contain_text("Tuned the whole program: 7 trials, 2 resumed")
    expect(tuning).to_contain_text("Best: trial 2, 566 µs when timed again")
    expect(rows.first).to_contain_text(re.compile("^2566 µsbestfirst 410 µs"))
    expect(rows.filter(has_text="overruled").locator("s")).to_have_text(["440 µs"])
    expect(tuning.locator(".wb-trial.wb-best")).to_have_attribute("data-trial", "2")
    expect(tuning.locator(".wb-trial.wb-overruled[data-trial='5']")).to_be_attached()
    press(tuning, "Open the best")
    expect(current(widget)).to_contain_text(re.compile("Trial 2 of the whole program.*566 µs"))


def test_running_the_cell_again_ends_the_tuner_and_its_processes(page):
    source = f"Workbench({SMALL}, 'cpu', auto=False, records=False)"
    tuning = start_tuning(run(page, source), 10_000)
    expect(tuning.locator(".wb-trial").nth(1)).to_be_attached()

    widget = run(page, source)
    what_is_left = """import threading, psutil
from workbench.runtime.worker import stop_worker
for thread in threading.enumerate():
    if thread.name == "workbench tuner":
        thread.join(60)
stop_worker()  # the notebook's own, and only if it is idle
threads = [thread.name for thread in threading.enumerate() if "tuner" in thread.name]
workers = [child for child in psutil.Process().children() if "workbench.runtime.worker" in str(child.cmdline())]
print("left:", threads + workers)"""

    expect(run_cell(page, what_is_left, index=1)).to_contain_text("left: []")
    expect(widget.get_by_role("button", name="Tune", exact=True)).to_be_enabled()


def test_the_saved_picture_has_the_latency_of_a_reopened_step(page, tmp_path):
    source = f"bench = Workbench({SMALL}, 'c', path={str(tmp_path / 'history.json')!r}, auto=False)\nbench"
    widget = run(page, source)
    press(widget, "Measure")
    expect(current(widget)).to_contain_text("CPU")
    latency = re.search(r"[\d.]+ [µm]s", current(widget).inner_text())[0]

    output = run_cell(page, source)
    expect(results(output)).to_contain_text(f"earlier: {latency}")
    drawn = f"""from base64 import b64encode
poster = bench._snapshot._poster
print("has it:", {latency!r} in poster.caption, b64encode(poster.png()).decode()[-60:])"""
    answer = run_cell(page, drawn, index=1)

    expect(answer).to_contain_text("has it: True")
    expect(output.locator("img")).to_have_attribute("src", re.compile(re.escape(answer.inner_text().split()[-1])))


def test_undo_after_turning_a_knob_goes_back_to_where_it_was_turned(page):
    source = """def template(size):
    sch = wb.Schedule(wb.ops.matmul(size, size, size))
    sch.split("k", [None, 4])
    return sch
Workbench(wb.Knobs(template, {"size": [16, 48]}), "cpu", auto=False)"""
    widget = run(page, source)
    expect(current(widget)).to_contain_text("size=16")
    press(widget, "48")
    expect(row(widget, "i")).to_contain_text("48")

    press(widget, "Undo")
    expect(current(widget)).to_contain_text("size=16")
    expect(row(widget, "k0")).to_contain_text("4")
    expect(widget.get_by_role("button", name="16", exact=True)).to_have_attribute("aria-pressed", "true")

    press(widget, "Redo")
    expect(current(widget)).to_contain_text("size=48")


def test_a_sweep_fills_its_map_says_why_a_cell_is_refused_and_opens_a_branch(page):
    widget = run(page, TILED)
    press(widget, "Sweep")
    sweep = pane(widget, "Sweep")
    first, second = (sweep.get_by_label(f"{which} factor's values") for which in ("First", "Second"))
    expect(second).to_have_value("2, 4, 8, 16, 32")

    def cell(rows, columns):
        return sweep.get_by_role("button", name=f"block_tile[0]={rows}, block_tile[1]={columns}:")

    first.fill("16, 128")
    second.fill("16, 128")
    press(sweep, "Start")

    expect(sweep).to_contain_text("estimated for A100: 4 kernels, 1 with no time")
    expect(cell(16, 16)).to_have_attribute("aria-current", "true")
    expect(cell(16, 128)).to_have_text(re.compile(r"^≈ [\d.]+ µs$"))
    expect(sweep.get_by_role("button", name=re.compile("estimated, fastest"))).to_have_count(1)
    for box in (sweep, sweep.locator(".wb-sweep-chart")):
        assert box.evaluate("box => box.scrollHeight <= box.clientHeight && box.scrollWidth <= box.clientWidth")

    cell(128, 128).hover()
    expect(sweep.get_by_role("status")).to_contain_text("4,096 threads")

    cell(16, 128).click()
    expect(pane(widget, "History")).to_contain_text("Tile C: 16×128")
    expect(cell(16, 128)).to_have_attribute("aria-current", "true")

    for key in ("ArrowLeft", "ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(pane(widget, "History")).to_contain_text("Tile C: 128×16")
    expect(cell(128, 16)).to_be_focused()

    sweep.get_by_label("Figure").select_option("occupancy")
    expect(cell(16, 16)).to_have_text(re.compile(r"^\d+%$"))

    sweep.get_by_label("Second factor", exact=True).select_option("")
    first.press("Enter")
    line = sweep.get_by_role("group", name="Line over block_tile[0]")
    expect(line.get_by_role("button")).to_have_text([re.compile("%")] * 2)


@pytest.mark.skipif(devices.installed_gpu() is not None, reason="needs a machine with no GPU")
def test_with_no_gpu_every_pane_shows_an_estimate_for_the_chosen_card(page):
    widget = run(page, "Workbench(wb.ops.matmul(64, 64, 64))")
    results, bar, latency = widget.get_by_role("status"), pane(widget, "Estimate"), pane(widget, "Latency")
    expect(bar).to_contain_text("No estimate. C is not on the GPU yet")
    expect(pane(widget, "Suggestions").locator(".wb-estimated").first).to_be_visible()
    graph_before = pane(widget, "Loop nest").evaluate("pane => pane.offsetTop")

    pick(widget, "i")
    apply(widget, "add_unit_loop")
    apply(widget, "bind")

    expect(bar).to_contain_text("C runs on one thread")
    expect(results).to_contain_text(re.compile(r"emulator.*≈ [\d.]+ [µm]s, estimated for H100 likely"))
    assert pane(widget, "Loop nest").evaluate("pane => pane.offsetTop") == graph_before
    expect(widget.get_by_text("No GPU here")).to_have_count(1)
    expect(widget.get_by_role("button", name="Measure")).to_be_disabled()
    expect(current(widget).locator(".wb-estimated")).to_have_css("font-style", "italic")
    open_tab(widget, "Latency")
    expect(latency.get_by_role("img", name="latency by step")).to_be_visible()
    open_tab(latency, "By launch")
    expect(latency.get_by_role("img", name="Estimated limits")).to_have_count(1)

    widget.get_by_label("Target").select_option("RTX 3090")
    expect(results).to_contain_text("estimated for RTX 3090")
    expect(latency).to_contain_text("Estimated for RTX 3090")
    press(bar, "Why? ▾")
    expect(bar).to_contain_text("Why the range is wide")
    page.keyboard.press("Escape")
    expect(bar).not_to_contain_text("Why the range is wide")


def test_the_rows_that_are_scrolled_to_get_their_estimates(page):
    source = """bench = Workbench(wb.autoschedule(wb.ops.matmul(8, 8, 8), "cuda"), auto=False)
fork = bench.history.current
for note in range(30):
    bench.history.jump(fork)
    bench.schedule.annotate("C", "note", note)
bench"""
    history = pane(run(page, source), "History")
    expect(current(history)).to_contain_text("≈")

    history.get_by_role("group", name="Steps").evaluate("list => list.scrollTo(0, 0)")

    expect(history.get_by_role("button", name="annotate C note 0 ")).to_contain_text("≈")


def test_a_cpus_latency_is_measured_and_looks_like_no_estimate(page):
    widget = run(page, "Workbench(wb.ops.matmul(64, 64, 64), 'hexagon', auto=False)")
    results, latency = widget.get_by_role("status"), pane(widget, "Latency")
    expect(results).to_contain_text("Only CUDA kernels are estimated")

    press(widget, "Switch to the CPU")
    press(widget, "Measure")

    expect(results).to_contain_text(re.compile(r"CPU.*[µm]s ± .*NumPy.*FLOP/s"))
    expect(current(widget)).to_contain_text(re.compile(r"CPU [\d.]+ [µm]s"))
    open_tab(widget, "Latency")
    expect(latency.get_by_role("img", name="latency by step")).to_be_visible()
    open_tab(latency, "By launch")
    expect(latency.locator(".wb-bar")).to_have_count(1)
    expect(widget).not_to_contain_text("≈")
