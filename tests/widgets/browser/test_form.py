"""The form: moves, the search, and what it knows of the target."""

import re

import pytest
from playwright.sync_api import expect

from benchmarks.lab import command
from widgets.browser.user import MATMUL, apply, current, open_form, open_tab, pane, pick, press, row, run

WIDE = """sch = wb.Schedule(wb.ops.matmul(2, 2048, 4))
sch.bind("i", "blockIdx.x")
"""
BOUND = """sch = wb.Schedule(wb.ops.matmul({0}, {0}, {0}))
sch.bind("i", "blockIdx.x")
sch.bind("j", "threadIdx.x")
"""
OPEN = "Workbench(sch, auto=False)"
PLACE = """(element) => {
    const box = element.getBoundingClientRect(), widget = element.closest(".wb").getBoundingClientRect();
    return [Math.round(box.left - widget.left), Math.round(box.top - widget.top)];
}"""
# Whether all of an element shows in the editor, with nothing in it scrolled away.
IS_WHOLLY_IN_VIEW = """(element) => {
    const box = element.getBoundingClientRect(), pane = element.closest(".wb-pane").getBoundingClientRect();
    const fits = (part) => !part.clientHeight || part.scrollHeight <= part.clientHeight + 1;
    return box.top >= pane.top && box.bottom <= pane.bottom && [element, ...element.querySelectorAll("*")].every(fits);
}"""


@pytest.fixture(scope="module")
def page(page):
    """With the file browser open, as JupyterLab starts, the form has the least room."""
    command(page, "application:toggle-left-area")
    return page


def expect_it_runs(widget):
    expect(pane(widget, "Code")).to_contain_text("__global__")


def test_a_tiled_staged_matmul_takes_at_most_20_clicks_and_its_moves_can_be_changed(page):
    widget = run(page, "Workbench(wb.ops.matmul(64, 64, 32), auto=False)")
    editor, history, code = pane(widget, "Edit"), pane(widget, "History"), pane(widget, "Code")
    widget.evaluate("root => { window.clicks = 0; root.addEventListener('click', () => window.clicks++, true) }")

    pick(widget, "C")
    for chip in ("32×32", "8×4"):
        press(editor, chip)
    expect(editor).to_contain_text("It would run with 32 threads")
    for move in ("Tile", "Accumulate in registers", "Stage in shared memory"):
        expect(editor.get_by_role("tab", name=move)).to_have_attribute("aria-selected", "true")
        press(editor, "Apply")
    expect(current(widget)).to_contain_text("Stage A and B in shared memory")
    press(widget, "Check")

    expect(widget.get_by_role("status")).to_contain_text("✓ correct")
    assert 0 < page.evaluate("window.clicks") <= 20
    for text in ("__shared__", "C_local[", "float4", "__launch_bounds__(32"):
        expect(code).to_contain_text(text)
    expect(history.locator(".wb-step")).to_have_count(4)

    history.locator(".wb-step", has_text="Tile C").click()
    expect(current(widget)).to_contain_text("Tile C")
    press(history, "Change…")
    press(history, "4×4")
    history.get_by_role("button", name="Replay").dblclick()
    expect(code).to_contain_text("__launch_bounds__(64")
    expect(current(widget)).to_contain_text("Stage A and B")
    history.get_by_role("button", name=re.compile("^Show the .* of Stage")).last.click()
    expect(history).to_contain_text("cache_read")


def test_the_likely_forms_come_first_and_the_rest_are_found_with_apply_in_one_place(page):
    widget = run(page, MATMUL)
    editor = pane(widget, "Edit")
    tabs, button = editor.get_by_role("tab"), editor.get_by_role("button", name="Apply")
    place = button.evaluate(PLACE)

    pick(widget, "C")
    expect(tabs).to_have_text(
        ["Tile", "Accumulate in registers", "Split-K", "cache_read", "cache_write", "decompose_reduction"]
    )
    assert len(set(tabs.evaluate_all("tabs => tabs.map((tab) => tab.offsetTop)"))) == 2

    search = editor.get_by_role("combobox", name="Search the primitives")
    search.fill("interchange")
    expect(editor.get_by_role("listbox")).to_contain_text("reorder Shift-click two or more loops.")
    search.fill("bank conflicts")
    expect(editor.get_by_role("listbox").get_by_role("option")).to_have_count(2)
    search.press("Enter")
    expect(editor.get_by_role("tab", name="storage_align")).to_have_attribute("aria-selected", "true")
    assert button.evaluate(PLACE) == place

    pick(widget, "k")
    for name in ("split", "bind", "annotate"):
        open_form(widget, name)
        expect(editor.get_by_role("form", name=name)).to_be_visible()
        page.evaluate("() => new Promise(requestAnimationFrame)")
        assert button.evaluate(PLACE) == place
        assert tabs.evaluate_all("tabs => tabs.every(({ parentNode: row }) => row.scrollWidth <= row.clientWidth)")


def test_a_double_click_applies_once(page):
    widget = run(page, MATMUL)
    steps = pane(widget, "History").locator(".wb-step")

    def double_click(button):
        """Its second click comes after the redraw, as a person's does."""
        before = steps.count()
        button.hover()
        page.mouse.down()
        page.mouse.up()
        expect(steps).to_have_count(before + 1)
        expect(widget.locator(".wb-advice [aria-busy=false]")).to_be_attached()
        page.mouse.down(click_count=2)
        page.mouse.up(click_count=2)
        pick(widget, "C")  # Python has answered the second click by now, if it heard of one
        expect(steps).to_have_count(before + 1)

    pick(widget, "i")
    editor = pane(widget, "Edit")
    press(editor, "8")
    double_click(editor.get_by_role("button", name="Apply"))

    pick(widget, "j")
    editor.get_by_label("factors").fill("2, 4")
    press(editor, "Apply")
    double_click(editor.get_by_role("button", name="Split by *, 4"))

    double_click(widget.get_by_role("button", name="Accept").first)


def test_a_refusal_and_its_fixes_are_in_view_and_the_first_fix_runs(page):
    widget = run(page, BOUND.format(512) + OPEN)
    editor = pane(widget, "Edit")

    pick(widget, "k")
    open_tab(editor, "bind")
    editor.get_by_label("thread axis").select_option("blockIdx.y")
    press(editor, "Apply")

    refusal = editor.get_by_role("alert")
    expect(refusal.get_by_role("button").first).to_be_visible()
    expect(refusal).to_contain_text("C[0, 0]")
    assert refusal.evaluate(IS_WHOLLY_IN_VIEW)
    before = current(widget).get_attribute("data-key")
    refusal.get_by_role("button").first.click()
    expect(current(widget)).not_to_have_attribute("data-key", before)
    expect(pane(widget, "Code")).to_contain_text(re.compile(r"__global__.*(threadIdx|blockIdx)\.y", re.DOTALL))


def test_2048_threads_are_said_before_apply_and_repaired_before_or_after(page):
    widget = run(page, WIDE + OPEN)
    editor = pane(widget, "Edit")
    repair = "Split j by 256, and bind the inner part to threadIdx.x"

    pick(widget, "j")
    open_tab(editor, "bind")
    press(editor, "threadIdx.x")
    expect(editor.get_by_role("alert")).to_contain_text(re.compile("This would not run.*2,048.*1,024"))
    expect(row(widget, "j")).to_contain_class("wb-marked")
    expect(editor.get_by_role("button", name=repair)).to_be_visible()
    assert editor.get_by_role("alert").evaluate(IS_WHOLLY_IN_VIEW)

    press(editor, "Apply anyway")
    expect(editor.get_by_role("alert")).to_contain_text("This step cannot run")
    expect(row(widget, "j")).to_contain_class("wb-marked")
    press(editor, repair)
    expect(row(widget, "j1")).to_contain_text("threadIdx.x")
    expect_it_runs(widget)
    expect(widget.locator("svg .wb-marked")).to_have_count(0)


def test_a_cache_is_placed_by_default_or_for_me_and_a_megabyte_of_it_is_said_before_apply(page):
    widget = run(page, BOUND.format(512) + OPEN)
    editor, code = pane(widget, "Edit"), pane(widget, "Code")

    pick(widget, "C")
    apply(widget, "cache_write")
    expect(code).to_contain_text("C_local[")

    pick(widget, "C")
    open_tab(editor, "cache_read")
    editor.get_by_label("read buffer").select_option("B")
    editor.get_by_label("so that the kernel still runs").uncheck()
    press(editor, "Apply")
    expect(editor.get_by_role("tab", name="compute_at")).to_have_attribute("aria-selected", "true")
    editor.get_by_label("loop", exact=True).select_option("loop:i")
    expect(editor.get_by_role("alert")).to_contain_text("1,048,576 bytes of shared memory")
    expect(row(widget, "B_shared")).to_contain_class("wb-marked")
    expect(editor.get_by_role("button", name="Fetch B_shared a tile at a time")).to_be_visible()

    press(code, "Bind it for me")
    expect(code).to_contain_text("__shared__")


def test_the_split_form_speaks_its_own_language_and_a_users_rules_are_suggested(page):
    source = """def unroll_k(sch):
    sch.unroll("k")
def broken(sch):
    return 1 / 0
Workbench(wb.ops.matmul(8, 8, 8), auto=False, rules=[unroll_k, broken])"""
    widget = run(page, source)
    editor, advice = pane(widget, "Edit"), pane(widget, "Suggestions")

    pick(widget, "i")
    for typed, words in [("*, *, 2", "Only one factor can be *"), ("2, 2", "Split by *, 2")]:
        editor.get_by_label("factors").fill(typed)
        editor.get_by_label("factors").press("Enter")
        expect(editor.get_by_role("alert")).to_contain_text(words)
        expect(editor).not_to_contain_text(re.compile("None|1 to 64"))

    expect(advice.get_by_role("alert")).to_contain_text("The rule broken raised ZeroDivisionError")
    press(advice.get_by_role("group", name="unroll_k"), "Accept")
    expect(row(widget, "k")).to_contain_text("unrolled")
