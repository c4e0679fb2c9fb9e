import re

from playwright.sync_api import expect

from widgets.browser.user import current, pane, press, run


def test_tuning_is_plotted_live_stops_and_opens_a_trial(page):
    widget = run(page, "Workbench(wb.ops.matmul(32, 32, 32), 'cpu', auto=False, records=False)")
    tuning = pane(widget, "Tuning")

    press(widget, "Tune")
    expect(tuning.locator(".wb-trial").nth(1)).to_be_attached()
    press(tuning, "Stop")
    expect(tuning).to_contain_text("Stopped tuning the whole program")
    press(tuning, "Open trial 1")

    expect(current(widget)).to_contain_text(re.compile(r"Trial 1 of the whole program.*CPU [\d.]+ [µm]s"))
