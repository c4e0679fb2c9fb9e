import re

from playwright.sync_api import expect

from widgets.browser.user import MATMUL, apply, current, open_tab, pane, pick, press, row, run


def test_from_a_naive_matmul_to_a_checked_shared_memory_kernel_by_clicks(page):
    widget = run(page, "Workbench(wb.ops.matmul(64, 64, 64))")
    code, results = pane(widget, "Code"), widget.get_by_role("status")
    expect(code).to_contain_text("cannot run")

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
    assert "__syncthreads" in download.value.path().read_text()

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


def test_a_refusal_appears_in_place_marks_its_loop_and_offers_a_fix(page):
    widget = run(page, MATMUL)

    pick(widget, "k")
    expect(widget.get_by_role("tab", name="vectorize")).to_have_attribute("title", re.compile("at the same time"))
    open_tab(widget, "bind")
    press(widget, "blockIdx.x")
    press(widget, "Apply")

    expect(widget.get_by_role("alert")).to_contain_text("C[0, 0]")
    expect(row(widget, "k")).to_contain_class("wb-refused")
    expect(widget.get_by_label("thread axis")).to_have_value("blockIdx.x")
    press(widget, "Bind k to threadIdx.x")
    expect(row(widget, "k")).to_contain_text("threadIdx.x")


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
    open_tab(widget, "Code")
    for tab, text in [("Loops", "<i>A_shared"), ("Python", '<b>"x"'), ("Report", "reads <i>A")]:
        open_tab(pane(widget, "Code"), tab)
        expect(pane(widget, "Code")).to_contain_text(text)
        expect(widget.locator("b, i")).to_have_count(0)
