import pytest
from playwright.sync_api import expect

from benchmarks.lab import command, restart_kernel
from widgets.browser.user import current, pane, press, run

# Latencies and the search have tests that need no browser.
OPENED = """
from workbench_widgets.panes.winograd import timing, trial
timing.Timer.follow = lambda *_, **__: None
trial.searched = lambda *_: []
schedule = wb.Schedule(wb.ops.conv2d_winograd(1, 8, 8, 4, 4, tile=2))
schedule.split(schedule.get_loops("bgemm")[0], [None, 4], disable_predication=True)
schedule.compute_inline("data_pad")
Workbench(schedule, auto=False, path="winograd.json")"""


@pytest.fixture(scope="module")
def widget(page):
    return run(page, OPENED)


@pytest.fixture
def view(widget):
    view = pane(widget, "Winograd")
    if not view.is_visible():
        press(widget, "Winograd")
    view.get_by_label("Tile", exact=True).select_option("4")
    expect(field(view)).to_have_value("0, -1, 1, 1/2, -2")
    return view


def field(view):
    return view.get_by_label("Points, as text")


def last_row_of_a(view):
    return view.get_by_role("table", name="Aᵀ").locator("tr").last.locator("td")


def hold_over(page, view, tick):
    box = view.locator(".wb-points-tick").get_by_text(tick, exact=True).bounding_box()
    page.mouse.move(box["x"] + box["width"] / 2 + 2, box["y"], steps=8)


def test_a_point_is_dragged_stepped_and_typed(page, view):
    point = view.get_by_role("slider", name="Point 4")
    point.hover()
    page.mouse.down()
    hold_over(page, view, "1")
    expect(view.get_by_role("alert")).to_contain_text("The point 1 is repeated")
    expect(view.get_by_role("table")).to_have_count(0)
    hold_over(page, view, "2")
    page.mouse.up()
    expect(field(view)).to_have_value("0, -1, 1, 2, -2")
    expect(last_row_of_a(view)).to_have_text(["0", "−1", "1", "8", "−8", "1"])
    expect(pane(view, "Accuracy and operations")).to_contain_text("× the default points'")
    expect(last_row_of_a(view).nth(3)).to_contain_class("wb-entry-lit")

    page.keyboard.press("Shift+ArrowRight")
    expect(field(view)).to_have_value("0, -1, 1, 5/2, -5/2")

    field(view).fill("0, ±1, x")
    field(view).press("Enter")
    expect(view.get_by_role("alert")).to_contain_text("not 'x'")
    field(view).fill("0, ±1, ±0.5")
    field(view).press("Enter")
    expect(point).to_have_attribute("aria-valuetext", "1/2")
    expect(last_row_of_a(view)).to_have_text(["0", "1", "−1", "1/8", "−1/8", "1"])
    assert view.evaluate("view => view.scrollHeight <= view.clientHeight && view.scrollWidth <= view.clientWidth")


def test_it_is_still_there_after_a_reload_and_opens_its_variant(page, widget, view):
    command(page, "docmanager:save")
    page.reload()
    expect(view).to_contain_text("F(4×4, 3×3)")

    press(view, "Open in the workbench")
    report = widget.get_by_role("status", name="Opened variant")
    expect(report).to_contain_text("1 of 2 steps replayed")
    expect(report).to_contain_text("Step 1 is left out")
    expect(view).to_be_hidden()
    press(widget, "Undo")
    expect(report).to_be_hidden()
    expect(current(widget)).to_contain_text("compute_inline")


def test_after_a_restart_it_is_disabled_until_its_cell_is_run(page, widget, view):
    restart_kernel(page)
    expect(view.get_by_role("slider").first).to_be_disabled()
    expect(view.get_by_role("table", name="Aᵀ")).to_be_visible()

    again = run(page, OPENED)
    expect(pane(again, "History")).to_contain_text("F(4×4, 3×3) in float32")
    press(again, "Winograd")
    expect(pane(again, "Winograd").get_by_role("slider")).to_have_count(3)
