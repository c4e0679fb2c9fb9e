import threading
from dataclasses import replace

import pytest

import workbench as wb
from search.lab import CPU, tile_knobs, tiled
from widgets.driver import PASSED, TIMED, Driver, until
from workbench.report.estimate.results import format_estimate
from workbench.runtime import Kernel, worker
from workbench.schedule.history import Latency
from workbench.search.sweeps import filling
from workbench.search.trials import Outcome

pytestmark = pytest.mark.usefixtures("no_gpu")


@pytest.fixture(autouse=True, scope="module")
def warm_builders():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(filling, "stop_builders", lambda: None)
        yield
    worker.stop_builders()


class Stopwatch:
    """Stands in for the timing of a CPU's kernels. Those after the first `free` wait for `release`."""

    def __init__(self):
        self.free = 1000
        self.release = threading.Event()
        self.timed = []
        self._lock = threading.Lock()

    def __call__(self, work, *_):
        while True:
            with self._lock:
                if len(self.timed) < self.free or self.release.is_set():
                    self.timed.append(work.module.source)
                    return Outcome("ok", 100.0 - len(self.timed), 0.5)
            self.release.wait(0.01)
            worker.require_wanted()


@pytest.fixture
def stopwatch(monkeypatch):
    monkeypatch.setattr(filling, "run_trial", Stopwatch())
    return filling.run_trial


def by_moves(block_tile=(16, 16)):
    sch = wb.Schedule(wb.ops.matmul(128, 128, 32))
    wb.moves.tile(sch, "C", block_tile, (2, 2))
    wb.moves.accumulate_in_registers(sch, "C")
    return sch


def opened(*arguments, **options):
    page = Driver(*arguments, **options)
    page.send("sweeper", open=True)
    page.ready("sweep", lambda sweep: sweep["form"])
    return page


def start(page, *axes, by=""):
    page.send("sweep", axes=[list(axis) for axis in axes], by=by)
    return page.pane("sweep")


def over(page):
    return page.ready("sweep", lambda sweep: sweep["run"]["state"] in ("finished", "stopped"))


def statuses(sweep):
    return [cell["status"] for cell in sweep["run"]["cells"]]


def open_cell(page, number):
    page.send("sweep_cell", run=page.pane("sweep")["run"]["id"], cell=number)


def test_a_moves_tile_is_estimated_and_a_cell_opens_as_moves_with_no_latency(tmp_path):
    page = opened(by_moves(), path=tmp_path / "history.json")
    given = page.history.current
    keys = [key for key, _ in page.pane("sweep")["form"]["axes"]]
    assert keys == ["factor:block_tile[0]", "factor:block_tile[1]"]

    start(page, (keys[0], "128 16"), (keys[1], "16, 128"))
    sweep = over(page)

    assert statuses(sweep) == ["ok", "ok", "ok", "refused"] and sweep["current"] == 0
    assert "4,096 threads" in sweep["run"]["cells"][3]["reason"]
    assert sweep["run"]["estimated"] and sweep["run"]["source"] == "estimated for H100"
    expected = by_moves((16, 128))
    us = wb.build(expected, "cuda").estimate().us
    assert tuple(sweep["run"]["cells"][1]["figures"]["latency"]) == (us, format_estimate(us))

    open_cell(page, 1)

    assert page.schedule.trace.as_python() == expected.trace.as_python()
    assert page.pane("sweep")["current"] == 1 and not page.history.results(Latency)
    reopened = Driver(page.schedule.original, path=tmp_path / "history.json")
    assert wb.factors(reopened.schedule)["block_tile[1]"].value == 128

    page.history.record(page.history.current, page.bench.target, replace(PASSED, ok=False))
    page.send("undo")
    sweep = page.pane("sweep")

    assert page.history.current is given and sweep["current"] == 0
    assert statuses(sweep)[1] == "wrong" and "latency" not in sweep["run"]["cells"][1]["figures"]


def test_a_measured_cell_opens_with_its_time_and_is_found_however_one_comes_to_it(stopwatch):
    page = opened(tiled(2, 8), CPU)

    start(page, ("factor:i1", "0, 4, 8"))
    sweep = over(page)

    assert statuses(sweep) == ["refused", "ok", "ok"] and sweep["current"] is None
    best = sweep["run"]["best"]
    assert sweep["run"]["cells"][best]["figures"]["latency"][0] == 98.0

    steps = len(page.history)
    open_cell(page, 0)
    assert len(page.history) == steps

    page.history.revise(1, factors=[None, 8])
    assert page.pane("sweep")["current"] == 2

    open_cell(page, best)
    assert page.history.result(page.history.current, page.bench.target, Latency).median_us == 98.0


def test_knobs_are_swept_from_where_they_stand_and_follow_the_cell(stopwatch):
    page = opened(tile_knobs(), CPU)
    page.send("knob", name="columns", position=2)

    start(page, ("knob:rows", "1, 4"))
    assert over(page)["current"] == 0
    open_cell(page, 1)

    assert str(page.schedule) == str(tiled(4, 8))
    assert [knob["options"][knob["chosen"]] for knob in page.pane("knobs")["knobs"]] == ["4", "8"]


def test_a_measured_sweep_has_the_device_until_it_is_stopped_and_resumes_from_its_cells(stopwatch):
    page = opened(tiled(2, 8), CPU)
    axis = "factor:i1", "1, 2, 4"
    stopwatch.free = 1

    start(page, axis)
    sweep = page.ready("sweep", lambda sweep: "ok" in statuses(sweep))
    page.send("tune")

    assert page.pane("toolbar")["tuner_has_device"] and not page.pane("toolbar")["tuning"]
    assert "during a sweep" in page.pane("tuning")["problem"]

    page.send("stop_sweep")
    assert sorted(statuses(over(page))) == ["ok", "waiting", "waiting"]
    assert not page.pane("toolbar")["tuner_has_device"]

    open_cell(page, statuses(sweep).index("ok"))
    page.ready("sweep", lambda sweep: sweep["resumes"])
    stopwatch.release.set()
    start(page, axis)

    assert statuses(over(page)) == ["ok"] * 3
    assert len(stopwatch.timed) == len(set(stopwatch.timed)) == 3


def test_a_sweep_by_estimate_waits_for_a_measurement(made_up_gpu, monkeypatch):
    measuring, release = threading.Event(), threading.Event()
    made = []

    def measure(*_, **__):
        measuring.set()
        assert release.wait(60)
        return TIMED

    def template(rows):
        made.append(release.is_set())
        return by_moves((rows, 16))

    monkeypatch.setattr(Kernel, "measure", measure)
    page = opened(wb.Knobs(template, {"rows": [16, 32]}))
    page.send("measure")
    assert measuring.wait(60)
    made.clear()

    start(page, ("knob:rows", "32"), by="estimate")
    page.ready("sweep", lambda sweep: sweep["run"]["source"])
    assert not page.pane("toolbar")["tuner_has_device"]
    release.set()

    assert statuses(over(page)) == ["ok"] and made == [True]


def test_closing_the_widget_ends_its_sweep(stopwatch):
    page = opened(tiled(2, 8), CPU)
    stopwatch.free = 0
    start(page, ("factor:i1", ""))

    page.bench.close()

    until(lambda: not [thread for thread in threading.enumerate() if thread.name.startswith("workbench-sweep")])
    until(lambda: not page.bench._state.sweeping)
    assert not stopwatch.timed


@pytest.mark.parametrize(
    ("axes", "problem"),
    [
        ([("factor:i1", "4, eight")], "whole numbers, like 4, 8, 16, and not 'eight'"),
        ([("factor:i1", ",")], "i1 has no values"),
        ([("factor:i1", str([*range(20)])), ("factor:j1", str([*range(20)]))], "400 configurations"),
        ([("knob:rows", "1, 3")], "rows has the values 1, 2, 4, 8, and not 3"),
        ([("knob:rows", "1"), ("factor:j1", "2")], "either knobs or"),
        ([("factor:k1", "2")], "Choose what to sweep"),
    ],
)
def test_values_that_cannot_be_swept_are_refused_in_words(axes, problem):
    sweep = start(opened(tile_knobs(), CPU), *axes)

    assert problem in sweep["problem"] and sweep["run"] is None


def test_the_form_follows_the_steps_and_says_when_the_target_has_no_latency():
    page = opened(wb.ops.matmul(32, 32, 32), "hexagon")
    assert page.pane("sweep")["form"] == {"options": [], "axes": []}

    page.schedule.split("k", [None, 4])
    sweep = page.ready("sweep", lambda sweep: sweep["form"]["options"])

    assert sweep["form"]["options"][0]["group"] == "Step 1: split k [*, 4]"
    assert [list(axis) for axis in sweep["form"]["axes"]] == [["factor:k1", "1, 2, 4, 8"]]
    assert sweep["cannot"] and start(page, ("factor:k1", "2"))["run"] is None
