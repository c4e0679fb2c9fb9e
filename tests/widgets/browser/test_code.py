"""The code pane."""

import re
from zipfile import ZipFile

from playwright.sync_api import expect

from benchmarks.lab import restart_kernel, run_cell
from support.tools import needs_nvrtc
from widgets.browser.user import MATMUL, open_tab, pane, pick, press, row, run

STAGED = """staged = wb.Schedule(wb.ops.matmul(32, 32, 4096))
k0, k1 = staged.split("k", [None, 128])
staged.bind("i", "blockIdx.x")
staged.bind("j", "threadIdx.x")
staged.compute_at(staged.cache_read("C", 0, "shared"), k0)
thread, lane = staged.split(staged.get_loops("A_shared")[-1], [32, 4])
staged.bind(thread, "threadIdx.x")
staged.vectorize(lane)
staged.unroll(k1)
staged.pipeline(k0, stages=2)
bench = Workbench(staged, "cuda -arch=sm_90", auto=False)
bench"""


def show(code, tab):
    open_tab(code, tab)
    expect(code.get_by_role("tabpanel", name=tab)).to_have_attribute("aria-busy", "false")


def downloaded(page, code):
    with page.expect_download() as download:
        press(code, "Download")
    return download.value.suggested_filename, download.value.path().read_text()


def test_a_schedule_that_cannot_run_says_so_plainly_and_can_be_bound(page):
    widget = run(page, MATMUL)
    code = pane(widget, "Code")
    notice = code.get_by_role("note")

    expect(notice).to_contain_text("This schedule cannot run yet")
    expect(notice.locator("p")).to_have_css("color", widget.evaluate("widget => getComputedStyle(widget).color"))
    expect(code.get_by_role("button", name="Download")).to_be_disabled()
    press(notice, "Bind it for me")

    expect(code).to_contain_text("__global__")
    expect(notice).to_have_count(0)


def test_the_code_opens_on_the_kernel_with_its_helpers_folded(page):
    code = pane(run(page, STAGED), "Code")
    helper = code.locator(".wb-line", has_text="cp.async").first

    expect(code.locator(".wb-line").nth(1)).to_contain_text("__global__")
    expect(helper).to_have_count(0)
    code.get_by_role("button", name="helpers").click()
    expect(helper).to_be_visible()


@needs_nvrtc
def test_sass_and_ptx_are_linked_to_the_cuda_and_the_loops_both_ways(page):
    widget = run(page, STAGED)
    code = pane(widget, "Code")
    chosen = code.locator(".wb-chosen")

    show(code, "SASS")
    expect(code.locator(".wb-mix")).to_contain_text("128 FFMA")
    expect(code.locator(".wb-main-loop").first).to_be_in_viewport()

    pick(widget, "k1")
    multiply = code.locator(".wb-lit", has_text="FFMA").first
    multiply.hover()
    expect(row(widget, "C")).to_contain_class("wb-pointed")
    expect(code.locator(".wb-code-foot")).to_contain_text("+= A_shared[")
    multiply.click()
    expect(row(widget, "C")).to_have_attribute("aria-pressed", "true")
    press(code, "Show in CUDA")
    expect(chosen).to_contain_text("+= A_shared[")
    expect(chosen).to_be_in_viewport()

    code.locator(".wb-line", has_text="__syncthreads").first.click()
    press(code, "Show in PTX")
    expect(chosen).to_contain_text("bar.sync")
    expect(chosen).to_be_in_viewport()
    press(code, "Show in SASS")
    expect(chosen).to_contain_text("BAR.SYNC")
    expect(chosen).to_be_in_viewport()
    name, text = downloaded(page, code)
    assert name == "matmul.sass" and text.count("FFMA") >= 128


def test_the_passes_are_stepped_through_as_diffs(page):
    code = pane(run(page, STAGED), "Code")
    show(code, "Passes")
    menu = code.get_by_label("Pass", exact=True)

    menu.select_option("pipeline_fetches")
    expect(code.locator(".wb-pass-added", has_text="wait_copies")).to_have_count(1)
    expect(code.locator(".wb-pass-removed", has_text="in pipelined(32")).to_be_in_viewport()
    press(code, "Next pass")
    expect(menu).not_to_have_value("pipeline_fetches")
    press(code, "Previous pass")
    expect(menu).to_have_value("pipeline_fetches")


def test_the_python_tab_runs_in_a_fresh_cell(page):
    code = pane(run(page, STAGED), "Code")
    show(code, "Python")
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    press(code, "Copy")
    expect(code).to_contain_text("Copied")
    pasted = page.evaluate("navigator.clipboard.readText()")

    forget = 'for name in ("wb", "sch", "program", "k0", "k1"): globals().pop(name, None)'
    compare = 'print("same:", wb.build(sch, bench.target).source == wb.build(staged, bench.target).source)'
    output = run_cell(page, f"{forget}\n{pasted}\n{compare}", index=1)

    expect(output).to_have_text(re.compile("same: True"))


def test_a_winograd_kernel_downloads_under_its_name_and_its_report_fits_the_pane(page):
    source = 'Workbench(wb.autoschedule(wb.ops.conv2d_winograd(1, 8, 8, 16, 16, tile=2), "cuda"), auto=False)'
    code = pane(run(page, source), "Code")
    show(code, "CUDA")

    with page.expect_download() as download:
        press(code, "Download")
    assert download.value.suggested_filename == "conv2d_winograd.zip"
    assert "conv2d_winograd/conv2d_winograd_main.cu" in ZipFile(download.value.path()).namelist()

    show(code, "Report")
    expect(code).to_contain_text("each request")
    assert code.locator(".wb-report").evaluate("({parentElement: pane}) => pane.scrollWidth <= pane.clientWidth")


def test_after_a_restart_a_tab_that_was_never_filled_says_to_run_the_cell(page):
    code = pane(run(page, STAGED), "Code")
    show(code, "CUDA")
    notice = code.get_by_text("Run the cell again")

    restart_kernel(page)
    open_tab(code, "Python")
    expect(notice).to_be_visible()

    show(code, "CUDA")
    expect(notice).to_be_hidden()
    name, text = downloaded(page, code)
    assert name == "matmul.cu" and "-c matmul.cu\n" in text
