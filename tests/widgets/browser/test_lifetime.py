import json
import re
import time

import nbformat
from nbformat.sign import NotebookNotary
from playwright.sync_api import expect

from benchmarks.lab import command, restart_kernel, run_cell, wait_for_kernel
from widgets.browser.user import MATMUL, NOTEBOOK, apply, current, pane, pick, press, row, run

# Its check lasts until it is stopped.
ENDLESS_CHECK = """
import time
from workbench.runtime.worker import in_worker
wb.Kernel.check = lambda *_, **__: in_worker(time.sleep, 600, time_limit=600)
Workbench(wb.autoschedule(wb.ops.matmul(16, 16, 16)), path="endless.json")"""
DUMP_WIDGET_STATE = """
import json, pathlib
pathlib.Path("state.json").write_text(json.dumps(Workbench.get_manager_state()))"""
# As when a model arrives just as JupyterLab stops waiting for it.
MISS_THE_NEXT_MODEL = """async () => {
    const renderer = jupyterapp.shell.currentWidget.content.widgets[0].outputArea.widgets[0].widgets[1];
    const managers = Object.getPrototypeOf(await renderer._manager.promise);
    managers.get_model = async function () {
        delete managers.get_model;
        await new Promise((resolve) => this.restored.connect(resolve));
        throw new Error("widget model not found");
    };
}"""
TUNERS = "import threading\nprint('tuners:', sum(t.name == 'workbench tuner' for t in threading.enumerate()))"
AFTER_THE_TUNERS = (
    f"import threading\n[t.join(80) for t in threading.enumerate() if t.name == 'workbench tuner']\n{TUNERS}"
)


def expect_stale(widget, words):
    expect(widget).to_contain_class("wb-stale")
    expect(widget.get_by_role("alert").first).to_contain_text(re.compile(f"{words}.*Run the cell"))
    expect(widget.get_by_role("button", name="Check", exact=True)).to_be_disabled()
    expect(widget).not_to_contain_text(re.compile("saved in|checking", re.I), use_inner_text=True)
    expect(widget.locator(".wb-canvas svg")).to_be_visible()


def start_tuning(widget):
    press(widget, "Tuning options")
    tuner = pane(widget, "Tuning")
    tuner.get_by_label("Trials", exact=True).fill("100000")
    press(tuner, "Start")
    expect(widget.get_by_role("button", name="Stop").first).to_be_visible()


def reopen(page, name):
    page.evaluate("jupyterapp.shell.currentWidget.dispose()")
    command(page, "docmanager:open", path=name)
    wait_for_kernel(page)


def session(page, call):
    page.evaluate(f"async () => {{ await jupyterapp.shell.currentWidget.sessionContext.{call} }}")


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


def test_a_tuner_outlasts_its_notebooks_tab_but_not_its_cell_or_its_output(page):
    start_tuning(run(page, MATMUL))
    page.evaluate(MISS_THE_NEXT_MODEL)
    command(page, "docmanager:save")
    reopen(page, NOTEBOOK)
    expect(page.locator(".wb").get_by_role("button", name="Stop").first).to_be_enabled()
    expect(run_cell(page, TUNERS, index=1)).to_contain_text("tuners: 1")

    widget = run(page, MATMUL)
    expect(run_cell(page, AFTER_THE_TUNERS, index=1)).to_contain_text("tuners: 0")

    start_tuning(widget)
    command(page, "notebook:clear-all-cell-outputs")
    deadline = time.monotonic() + 90
    while "tuners: 0" not in run_cell(page, TUNERS, index=1).inner_text():
        assert time.monotonic() < deadline


def test_a_replaced_widget_says_so_and_comes_back_when_it_is_shown(page):
    run_cell(page, f"bench = {MATMUL}")
    old = run_cell(page, "kept = [bench]\nbench", index=1).locator(".wb")
    pick(old, "i")

    run_cell(page, f"bench = {MATMUL}")
    expect_stale(old, "replaced")

    again = run(page, "bench = kept[0]\nbench")
    expect(old).not_to_contain_class("wb-stale")
    apply(old, "split", "8")

    run_cell(page, f"bench = {MATMUL}", index=1)  # not the cell that made it
    expect(again).to_contain_text("bench is now another workbench")
    press(again, "Undo")
    expect(current(again)).to_contain_text("start")


def test_clicks_wait_for_a_running_cell(page, lab):
    widget = run(page, MATMUL)
    pick(widget, "j")
    run_cell(page, "import os, time\nwhile not os.path.exists('go'): time.sleep(0.01)", index=1, wait=False)

    row(widget, "i").click()
    expect(widget).to_contain_text("Clicks wait for the running cell")
    expect(widget).not_to_contain_class("wb-stale")
    (lab.folder / "go").touch()

    expect(widget.locator(".wb-subject")).to_have_text(re.compile(" i$"))
    expect(widget).not_to_contain_text("Clicks wait")


def test_after_a_kernel_restart_it_says_to_run_the_cell_and_the_history_reopens(page):
    source = "Workbench(wb.ops.matmul(64, 64, 64), path='kept.json', auto=False)"
    widget = run(page, source)
    pick(widget, "i")
    apply(widget, "split", "8")
    apply(widget, "bind")
    press(widget, "Check")
    expect(widget.get_by_role("status")).to_contain_text("✓ correct")
    press(widget, "Undo")
    expect(current(widget)).to_contain_text("split")

    run_cell(page, ENDLESS_CHECK, index=1)
    checking = page.locator(".wb").nth(1)
    expect(checking).to_contain_text(re.compile("checking", re.I))
    expect(checking).to_contain_text("saved in")

    restart_kernel(page)
    expect_stale(checking, "kernel has stopped")
    expect_stale(widget, "kernel has stopped")
    expect(page.locator(".jp-OutputArea img:visible")).to_have_count(0)
    widget = run(page, source)

    expect(current(widget)).to_contain_text("split i [*, 8]")
    press(widget, "Redo")
    expect(row(widget, "i0")).to_contain_text("blockIdx.x")
    expect(widget.get_by_role("status")).to_contain_text("✓ correct")


def test_a_reopened_notebook_says_to_run_the_cell_with_the_widget_or_its_picture(page, lab):
    run_cell(page, "", index=1)
    output = run_cell(page, "Workbench(wb.ops.matmul(64, 64, 64), path='kept.json', auto=False)")
    widget, picture = output.locator(".wb"), output.locator("img")
    expect(widget).to_contain_text("saved in")

    def save_and_reopen_as(name, **metadata):
        notebook = nbformat.read(lab.folder / NOTEBOOK, as_version=4)
        notebook.metadata.update(metadata)
        nbformat.write(notebook, lab.folder / name)
        NotebookNotary(data_dir=str(lab.folder / ".jupyter_data_dir")).sign(notebook)  # or no widget is drawn
        reopen(page, name)

    run_cell(page, DUMP_WIDGET_STATE, index=1)
    command(page, "docmanager:save")
    session(page, "shutdown()")
    expect_stale(widget, "kernel has stopped")

    save_and_reopen_as("without.ipynb")
    expect(picture).to_be_visible()
    expect(output.get_by_text("run the cell")).to_be_visible()
    expect(widget).to_have_count(0)

    state = json.loads((lab.folder / "state.json").read_text())
    save_and_reopen_as("with.ipynb", widgets={"application/vnd.jupyter.widget-state+json": state})
    expect_stale(widget, "kernel has stopped")
    expect(picture).to_be_hidden()
