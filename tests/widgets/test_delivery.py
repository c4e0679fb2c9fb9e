"""The page gets every view, even if all that is sent from other threads is lost."""

import threading

import pytest

from widgets.driver import until
from workbench_widgets import Workbench


class LossyPage:
    def __init__(self, bench, loses=True):
        self.bench, self.views, self.has, self.updates = bench, {}, 0, []
        thread = threading.current_thread()

        def deliver(message, buffers=None):
            if not loses or threading.current_thread() is thread:
                self.views |= message["state"]
                self.updates.append(set(message["state"]))
                pulse = message["state"].get("_pulse")
                if pulse and pulse["follows"] <= self.has:
                    self.has = pulse["serial"]

        bench._send = deliver
        self.send("show")

    def send(self, action, **details):
        self.bench._receive(self.bench, {"do": action, "id": action, "has": self.has, **details}, [])

    def ask_while_pending(self):
        until(lambda: not self.views["_pulse"]["pending"] or self.send("poll"))

    @property
    def outdated(self):
        return [name for name, view in self.views.items() if view != getattr(self.bench, name)]


def test_asking_while_work_is_pending_brings_every_view(bound):
    page = LossyPage(Workbench(bound))
    page.ask_while_pending()

    assert page.views["_results"]["check"]["ok"] and page.views["_estimate"]["current"]
    assert page.outdated == [] and page.has == page.bench._pulse["serial"]


def test_a_click_brings_what_was_lost_before_it(bound):
    page = LossyPage(Workbench(bound, auto=False))
    until(lambda: page.bench._state.background.idle)
    assert page.outdated

    page.send("auto", on=False)

    assert page.outdated == []


def test_a_page_that_has_lost_nothing_is_sent_nothing_twice(bound):
    page = LossyPage(Workbench(bound, auto=False), loses=False)
    until(lambda: page.bench._state.background.idle)
    page.updates.clear()

    page.send("poll")

    assert page.updates == [{"_pulse"}] and not page.views["_pulse"]["pending"]


def test_a_clicks_views_and_its_answer_are_one_message(bound):
    page = LossyPage(Workbench(bound, auto=False))
    page.ask_while_pending()
    page.updates.clear()

    page.send("undo")

    (update,) = page.updates
    assert update >= {"_pulse", "_graph", "_toolbar"} and page.views["_pulse"]["answers"] == "undo"


def test_a_message_that_fails_is_answered_all_the_same(bound, monkeypatch):
    page = LossyPage(Workbench(bound, auto=False))
    monkeypatch.setattr(page.bench._graph_pane, "handle", lambda _: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        page.send("fold_all", folded=True)

    assert page.views["_pulse"]["answers"] == "fold_all"
