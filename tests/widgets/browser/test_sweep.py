import re

from playwright.sync_api import expect

from widgets.browser.user import pane, press, run

TILED = """
sch = wb.Schedule(wb.ops.matmul(128, 128, 32))
wb.moves.tile(sch, "C", (16, 16), (2, 2))
Workbench(sch, "cuda -card=A100", auto=False)
"""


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
