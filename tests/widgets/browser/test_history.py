import re

from playwright.sync_api import expect

from widgets.browser.user import MATMUL, apply, current, open_tab, pane, pick, press, row, run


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
