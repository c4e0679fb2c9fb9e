"""What a user does in the page."""

import re

from playwright.sync_api import expect

from benchmarks.lab import run_cell

MATMUL = "Workbench(wb.ops.matmul(64, 64, 64), auto=False)"
NOTEBOOK = "test.ipynb"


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


def open_form(widget, name):
    """By its tab, or else by the search."""
    editor = pane(widget, "Edit")
    editor.evaluate("() => new Promise(requestAnimationFrame)")  # the tabs that do not fit go in that frame
    if editor.get_by_role("tab", name=name, exact=True).count():
        open_tab(editor, name)
    else:
        editor.get_by_role("combobox", name="Search the primitives").click()
        editor.get_by_role("option", name=name, exact=True).click()


def apply(widget, primitive, *chips):
    """Fill in the form by clicks, apply it, and wait for the step."""
    before = current(widget).get_attribute("data-key")
    open_form(widget, primitive)
    for chip in chips:
        press(pane(widget, "Edit"), chip)
    press(widget, "Apply")
    expect(current(widget)).not_to_have_attribute("data-key", before)


def loops(widget):
    return widget.locator("svg [data-key^='loop:']")
