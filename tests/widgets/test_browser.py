"""The widget as users meet it. One server, page and kernel serve every test, and each runs its own cell."""

import re

import nbformat
import pytest
from playwright.sync_api import expect, sync_playwright

from benchmarks.lab import CHROMIUM, command, restart_kernel, run_cell, serve
from workbench.targets import devices

pytestmark = [
    pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH (apt-get install chromium)"),
    pytest.mark.xdist_group("browser"),
]

MATMUL = "Workbench(wb.ops.matmul(64, 64, 64), auto=False)"
NOTEBOOK = "test.ipynb"


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def page(lab):
    expect.set_options(timeout=90_000)
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=CHROMIUM).new_page(viewport={"width": 1280, "height": 1400})
        page.set_default_timeout(90_000)
        requests, errors = [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("pageerror", lambda error: errors.append(error.stack))
        lab.open(page, NOTEBOOK)
        yield page
    assert not [url for url in requests if not url.startswith((lab.origin, "blob:", "data:"))]
    assert not [stack for stack in errors if "blob:" in stack]  # the widget's script, as against JupyterLab's


def run(page, source):
    return run_cell(page, source).locator(".wb")


def pane(widget, name):
    return widget.get_by_role("region", name=name, exact=True)


def row(widget, name):
    return widget.get_by_role("button", name=re.compile(f"loop {name} of|^Block {name}:"))


def press(widget, label):
    widget.get_by_role("button", name=label, exact=True).first.click()


def open_tab(widget, name):
    widget.get_by_role("tab", name=name, exact=True).first.click()


def pick(widget, name):
    row(widget, name).click()
    expect(widget.locator(".wb-subject")).to_have_text(re.compile(f" {name}$"))


def current(widget):
    return widget.locator("[aria-current=step]")


def apply(widget, primitive, *chips):
    """Fill in the form by clicks, apply it, and wait for the step."""
    before = current(widget).get_attribute("data-key")
    open_tab(widget, primitive)
    for chip in chips:
        press(pane(widget, "Edit"), chip)
    press(widget, "Apply")
    expect(current(widget)).not_to_have_attribute("data-key", before)


def loops(widget):
    return widget.locator("svg [data-key^='loop:']")


def test_from_a_naive_matmul_to_a_checked_shared_memory_kernel_by_clicks(page):
    widget = run(page, "Workbench(wb.ops.matmul(64, 64, 64))")
    code, results = pane(widget, "Code"), widget.get_by_role("status")
    expect(code).to_contain_text("cannot run yet")

    pick(widget, "k")
    apply(widget, "split", "16")
    for name in "ij":
        pick(widget, name)
        apply(widget, "bind")
    pick(widget, "C")
    apply(widget, "cache_read")
    apply(widget, "compute_at")
    pick(widget, "ak")
    apply(widget, "bind")

    expect(row(widget, "ak")).to_contain_text("threadIdx.x")
    expect(row(widget, "ak")).to_contain_class("wb-changed")
    expect(code).to_contain_text("__shared__")
    expect(results).to_contain_text("✓ correct")

    code.locator(".wb-line", has_text="for (int k1").click()
    expect(row(widget, "k1")).to_have_attribute("aria-pressed", "true")
    expect(code.locator(".wb-lit", has_text="+=")).to_be_visible()
    with page.expect_download() as download:
        press(code, "Download")
    assert download.value.suggested_filename == "C.cu" and "__syncthreads" in download.value.path().read_text()

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    open_tab(code, "Python")
    press(code, "Copy")
    expect(code).to_contain_text("Copied")
    assert 'sch.compute_at("A_shared", k0)' in page.evaluate("navigator.clipboard.readText()")
    open_tab(code, "Report")
    expect(code).to_contain_text("occupancy")
    open_tab(code, "Pictures")
    for tab, label in [
        ("Footprint", "Footprint in A"),
        ("Coalescing", "sectors"),
        ("Banks", "banks"),
        ("Cache", "misses"),
    ]:
        open_tab(code, tab)
        expect(code.get_by_role("img", name=label).first).to_be_visible()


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
    expect(results).to_contain_text(re.compile(r"emulator.*≈ [\d.]+ [µm]s, estimated for H100likely"))
    assert pane(widget, "Loop nest").evaluate("pane => pane.offsetTop") == graph_before
    expect(widget.get_by_text("No GPU here")).to_have_count(1)
    expect(widget.get_by_role("button", name="Measure")).to_be_disabled()
    expect(current(widget).locator(".wb-estimated")).to_have_css("font-style", "italic")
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

    expect(results).to_contain_text(re.compile(r"CPU.*[µm]s ± .*FLOP/s.*NumPy"))
    expect(current(widget)).to_contain_text(re.compile(r"CPU [\d.]+ [µm]s"))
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


def test_a_refusal_appears_in_place_marks_its_loop_and_offers_a_fix(page):
    widget = run(page, MATMUL)

    pick(widget, "k")
    expect(widget.get_by_role("tab", name="parallel")).to_have_attribute("title", re.compile("at the same time"))
    open_tab(widget, "bind")
    press(widget, "blockIdx.x")
    press(widget, "Apply")

    expect(widget.get_by_role("alert")).to_contain_text("C[0, 0]")
    expect(row(widget, "k")).to_contain_class("wb-refused")
    expect(widget.get_by_label("thread axis")).to_have_value("blockIdx.x")
    press(widget, "Bind k to threadIdx.x")
    expect(row(widget, "k")).to_contain_text("threadIdx.x")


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


def test_changing_an_earlier_step_branches_and_the_two_ends_can_be_compared(page):
    widget = run(page, MATMUL)
    history, diff = pane(widget, "History"), pane(widget, "Diff")
    pick(widget, "i")
    apply(widget, "split", "8")
    apply(widget, "bind")

    history.get_by_role("button", name="split i").click()
    expect(current(widget)).to_contain_text("split")
    press(history, "Change…")
    press(history, "4")
    press(history, "Replay 1 later step")
    expect(row(widget, "i0")).to_contain_text(re.compile(r"16\s+blockIdx.x"))
    history.get_by_role("button", name="bind i0").first.click(modifiers=["Shift"])

    expect(diff.locator(".wb-removed").first).to_contain_text("bound(8")
    expect(diff.locator(".wb-added").first).to_contain_text("bound(16")
    expect(diff).to_contain_text("16×1")


def test_an_illegal_interchange_shows_its_red_arrow_and_the_wavefront_plays(page):
    source = """@wb.loops
def stencil(A: wb.float32[6, 6]):
    for i in range(1, 5):
        for j in range(1, 5):
            A[i, j] = A[i - 1, j + 1] + A[i, j - 1]
Workbench(stencil, "cpu", auto=False)"""
    widget = run(page, source)
    expect(widget.locator(".wb-point")).to_have_count(16)
    open_tab(widget, "Loops")

    row(widget, "j").drag_to(row(widget, "i"), force=True)
    expect(widget.locator(".wb-arrow.wb-violated")).to_contain_text("A(i=1, j=2) before A(i=2, j=1)")
    press(widget, "Skew j by 2 × i, then reorder")
    expect(pane(widget, "Code").get_by_role("tab", name="Loops")).to_have_attribute("aria-selected", "true")

    pick(widget, "i")
    apply(widget, "parallel")
    open_tab(widget, "Pictures")
    expect(widget.locator(".wb-player")).to_contain_text("10 steps, up to 2 at once")
    widget.get_by_label("Execution step").fill("8")
    assert widget.locator(".wb-point[data-when=now]").count() == 1
    press(widget, "Play")
    expect(widget.locator(".wb-player")).to_contain_text("10 steps")


def test_tuning_is_plotted_live_stops_and_opens_a_trial(page):
    widget = run(page, "Workbench(wb.ops.matmul(32, 32, 32), 'cpu', auto=False, records=False)")
    tuning = pane(widget, "Tuning")

    press(widget, "Tune")
    expect(tuning.locator(".wb-trial").nth(1)).to_be_attached()
    press(tuning, "Stop")
    expect(tuning).to_contain_text("Stopped tuning the whole program")
    press(tuning, "Open trial 1")

    expect(current(widget)).to_contain_text(re.compile(r"Trial 1 of the whole program.*CPU [\d.]+ [µm]s"))


def test_a_knob_reschedules_and_a_sketch_opens(page):
    source = """def template(tile):
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    sch.split("k", [None, tile])
    return sch
Workbench(wb.Knobs(template, {"tile": [4, 16]}), "cpu", auto=False)"""
    widget = run(page, source)
    press(widget, "16")
    expect(row(widget, "k1")).to_contain_text("16")

    open_tab(widget, "Design space")
    press(widget, "Next sketch")
    expect(pane(widget, "Loop nest")).to_contain_text("Preview: Sketch 2")
    press(widget, "Open")

    expect(current(widget)).to_contain_text("Sketch 2")


def test_two_widgets_are_independent_and_follow_other_cells(page):
    widgets = run(page, f"import ipywidgets\nfirst = {MATMUL}\ndisplay(first, ipywidgets.VBox([{MATMUL}]))")
    first, second = widgets.nth(0), widgets.nth(1)

    row(second, "i").click()
    row(second, "k").click(modifiers=["Shift"])
    expect(second.get_by_role("tab", name="reorder")).to_be_visible()
    run_cell(page, "first.schedule.unroll('k')", index=1)

    expect(row(first, "k")).to_contain_text("unrolled")
    expect(row(second, "k")).not_to_contain_text("unrolled")
    expect(first.locator("svg [aria-pressed=true]")).to_have_count(0)


def test_names_stay_text(page):
    source = """A = wb.placeholder((8,), "float32", name="<i>A")
Workbench(wb.program([A], [wb.compute((8,), lambda i: A[i] * 2, name='<b>"x"')]), "cpu", auto=False)"""
    widget = run(page, source)

    pick(widget, '<b>"x"')
    press(widget, "Compare")
    apply(widget, "cache_read")
    widget.get_by_label("Name of this step").fill("<i>mine")
    page.keyboard.press("Enter")

    expect(current(widget)).to_contain_text('<i>minecache_read <b>"x"')
    expect(pane(widget, "Diff")).to_contain_text("<i>A_shared")
    for tab, text in [("Loops", "<i>A_shared"), ("Python", '<b>"x"'), ("Report", "reads <i>A")]:
        open_tab(pane(widget, "Code"), tab)
        expect(pane(widget, "Code")).to_contain_text(text)
        expect(widget.locator("b, i")).to_have_count(0)


def test_the_saved_notebook_has_a_picture_of_the_latest_step_after_a_reload_too(page, lab):
    output = run_cell(page, MATMUL)
    widget, picture = output.locator(".wb"), output.locator("img")

    def split_and_save(loop):
        pick(widget, loop)
        expect(picture).to_be_hidden()
        before = picture.get_attribute("src")
        apply(widget, "split")
        expect(picture).not_to_have_attribute("src", before)
        command(page, "docmanager:save")
        saved = nbformat.read(lab.folder / NOTEBOOK, as_version=4).cells[0].outputs[-1]
        assert picture.get_attribute("src").endswith(saved.data["image/png"].strip())

    split_and_save("i")
    page.reload()
    split_and_save("j")


def test_running_the_cell_again_starts_afresh_and_offers_what_was_clicked(page):
    source = "Workbench(wb.ops.matmul(48, 48, 48), auto=False)"
    widget = run(page, source)
    pick(widget, "i")
    apply(widget, "split", "8")

    widget = run(page, source)
    offer = pane(widget, "Earlier work")
    expect(offer).to_contain_text(re.compile(r"1 step from today .*, left at split\(i"))
    expect(current(widget)).to_contain_text("start")
    press(offer, "Not now")
    expect(offer).to_be_hidden()
    press(widget, "Earlier…")
    press(offer, "Restore")

    expect(current(widget)).to_contain_text("split i [*, 8]")
    expect(offer).to_be_hidden()


def test_the_history_reopens_after_a_kernel_restart(page):
    source = "Workbench(wb.ops.matmul(64, 64, 64), path='kept.json', auto=False)"
    widget = run(page, source)
    pick(widget, "i")
    apply(widget, "split", "8")
    apply(widget, "bind")
    press(widget, "Check")
    expect(widget.get_by_role("status")).to_contain_text("✓ correct")
    press(widget, "Undo")
    expect(current(widget)).to_contain_text("split")

    restart_kernel(page)
    widget = run(page, source)

    expect(current(widget)).to_contain_text("split i [*, 8]")
    press(widget, "Redo")
    expect(row(widget, "i0")).to_contain_text("blockIdx.x")
    expect(widget.get_by_role("status")).to_contain_text("✓ correct")
