import re

import pytest
from playwright.sync_api import expect

from widgets.browser.user import MATMUL, apply, current, loops, open_tab, pane, pick, press, row, run
from workbench.targets import devices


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


def test_accepting_the_winograd_suggestions_gives_a_correct_kernel(page):
    widget = run(page, "Workbench(wb.ops.conv2d_winograd(1, 8, 8, 16, 16), auto=False)")
    advice = pane(widget, "Suggestions")
    press(advice, "Preview")
    expect(pane(widget, "Loop nest")).to_contain_text("Preview:")
    expect(current(widget)).to_contain_text("start")

    while advice.get_by_role("button", name="Accept").count():
        before = current(widget).get_attribute("data-key")
        title = advice.locator("strong").first.inner_text()
        press(advice, "Accept")
        expect(current(widget)).not_to_have_attribute("data-key", before)
        expect(current(widget)).to_contain_text(title)
        expect(advice.locator("[aria-busy=false]")).to_be_attached()
    press(widget, "Check")

    expect(widget.get_by_role("status")).to_contain_text("✓ correct")
    expect(pane(widget, "Code")).to_contain_text("bgemm(")
    assert widget.locator(".wb-canvas").evaluate("canvas => canvas.scrollWidth <= canvas.clientWidth")
    widget.get_by_role("button", name="Unfold inverse").click()
    expect(row(widget, "inverse")).to_be_visible()


def test_a_loop_is_dragged_to_reorder_and_the_graph_is_zoomed_and_panned(page):
    widget = run(page, MATMUL)
    canvas = widget.locator(".wb-canvas")

    row(widget, "k").drag_to(row(widget, "i"), force=True)
    expect(loops(widget)).to_contain_text(["k", "i", "j"])

    for _ in range(6):
        press(widget, "Zoom in")
    box, left = canvas.bounding_box(), canvas.evaluate("canvas => canvas.scrollLeft")
    page.mouse.move(box["x"] + 30, box["y"] + box["height"] / 2)
    page.mouse.down()
    page.mouse.move(box["x"] + 90, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    assert canvas.evaluate("canvas => canvas.scrollLeft") == pytest.approx(left - 60, abs=1)
    expect(row(widget, "k")).to_have_attribute("aria-pressed", "true")


def test_loops_are_reordered_fused_and_split_by_keyboard(page):
    widget = run(page, MATMUL)

    row(widget, "i").press("Alt+ArrowDown")
    expect(loops(widget)).to_contain_text(["j", "i", "k"])
    for key in ("ArrowUp", "Shift+Space"):
        page.keyboard.press(key)
    expect(widget.get_by_role("tab", name="fuse")).to_be_visible()
    widget.get_by_role("button", name="Apply").press("Enter")
    expect(row(widget, "j_i")).to_have_attribute("aria-pressed", "true")

    page.keyboard.press("Control+z")
    expect(loops(widget)).to_have_count(3)

    pick(widget, "k")
    open_tab(widget, "split")
    widget.get_by_role("textbox", name="factors").click(click_count=3)
    page.keyboard.type("4\n")
    expect(row(widget, "k1")).to_contain_text("4")
