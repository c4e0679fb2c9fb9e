"""A search that is stopped, looked at and taken up again, with the real tuner."""

import threading

import pytest

import workbench as wb
from widgets.driver import Driver, until
from workbench.runtime import worker
from workbench_widgets.panes.tuning.tuning import TuningPane

PROGRAM = wb.ops.matmul(16, 16, 16)


def over(page):
    return page.ready("tuning", lambda tuning: "job" not in tuning)["run"]


def stopped_early(page, monkeypatch, **options):
    """Press Stop as the second trial comes, and open the best."""
    arrived = TuningPane._arrived

    def stop_at_the_second(pane, run, trial):
        arrived(pane, run, trial)
        if trial.number == 1:
            page.send("stop")

    with monkeypatch.context() as patched:
        patched.setattr(TuningPane, "_arrived", stop_at_the_second)
        page.send("tune", trials="9", **options)
        run = over(page)
    page.send("trial", run=run["id"], number=run["best"]["number"])
    return run


@pytest.mark.parametrize(("target", "records"), [("cpu", False), ("cpu", "records.sqlite"), ("cuda", None)])
def test_stop_open_the_best_and_start_resumes(no_gpu, monkeypatch, tmp_path, target, records):
    page = Driver(PROGRAM, target, records=records and tmp_path / records)
    before = stopped_early(page, monkeypatch)
    offered = page.settled("tuning")
    assert offered["resume"] == {"trials": before["done"], "above": 0, "from_records": bool(records)}

    page.send("tune", mode=offered["mode"], trials=str(before["done"] + 1))
    after = over(page)

    assert (after["subject"], after["error"]) == ("the whole program", "")
    assert (after["resumed"], after["done"]) == (before["done"], before["done"] + 1)
    first_times = dict(after["points"]) | dict(after["first_times"])
    assert all(first_times[number] == time for number, time in before["points"])


def test_the_last_search_stays_on_offer_from_any_step_and_can_be_started_anew(monkeypatch):
    page = Driver(PROGRAM, "cpu", records=False)
    page.schedule.split("j", [None, 4])
    stopped_early(page, monkeypatch, mode="retune")
    page.schedule.annotate("C", "note", 1)
    tuning = page.pane("tuning")
    assert tuning["mode"] == "retune" and tuning["resume"] is None
    assert tuning["modes"][-1] == ("last", "Last search: the factors of step 1")

    page.send("tuning_options", mode="last", by="")
    assert page.pane("tuning")["resume"]
    page.send("tune", trials="1", anew=True)

    run = over(page)
    assert (run["subject"], run["resumed"], run["done"]) == ("the factors of step 1", 0, 1)


def test_another_target_is_another_search(monkeypatch):
    page = Driver(PROGRAM, "cpu", records=False)
    stopped_early(page, monkeypatch)

    page.send("target", kind="c")

    assert page.pane("tuning")["resume"] is None


def test_a_new_widget_says_that_it_will_resume_from_the_records(tmp_path):
    wb.tune(PROGRAM, "cpu", trials=1, records=tmp_path / "r", progress=False)
    page = Driver(PROGRAM, "cpu", records=tmp_path / "r")

    page.send("tuner", open=True)

    assert page.settled("tuning")["resume"] == {"trials": 1, "above": 0, "from_records": True}


def test_a_search_whose_pane_is_closed_stays_in_the_toolbar_and_stops_whole():
    page = Driver(PROGRAM, "cpu", records=False)
    page.send("tune", trials="1000")
    page.ready("tuning", lambda tuning: tuning["run"]["done"])

    page.send("tuner", open=False)
    assert list(page.pane("tuning")) == ["job"] and "of 1000 trials" in page.pane("tuning")["job"]["detail"]
    page.bench._tuning_pane.stop()
    until(lambda: not page.pane("tuning"))

    assert not [thread for thread in threading.enumerate() if thread.name.startswith("workbench-tuner")]
    assert worker._runner._free.qsize() == 1
    assert list(worker._builders._free.queue) == [None] * worker.BUILDERS


def test_a_search_does_not_start_beside_a_sweep():
    page = Driver(PROGRAM, "cpu", records=False)
    state = page.bench._state
    state.sweeping = True

    page.send("tune")
    assert page.pane("tuning")["run"] is None and "during a sweep" in page.pane("tuning")["problem"]

    state.sweeping = False
    state.changed()
    assert not page.pane("tuning")["problem"]
