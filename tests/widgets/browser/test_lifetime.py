import re

import nbformat
from playwright.sync_api import expect

from benchmarks.lab import command, restart_kernel, run_cell
from widgets.browser.user import MATMUL, NOTEBOOK, apply, current, pane, pick, press, row, run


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
