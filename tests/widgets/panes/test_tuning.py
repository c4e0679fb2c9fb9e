"""The real tuner on the CPU, and a made-up one where a test needs to choose the trials."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client

import workbench as wb
from widgets.driver import Driver, until
from workbench import search
from workbench.runtime import Check, Kernel, Measurement
from workbench.schedule.history import Latency
from workbench_widgets import Workbench
from workbench_widgets.panes.toolbar import targets
from workbench_widgets.panes.tuning import tuning as tuning_pane

PROGRAM = wb.ops.matmul(32, 32, 32)


def finished(page):
    return page.ready("tuning", lambda tuning: tuning["run"]["state"] == "over")["run"]


def counting(run):
    return [time for number, time in run["points"] if number not in run["overruled"]]


def trial(number, time, device="CPU (One)"):
    status, steps = "ok" if time else "wrong", f'sch.split("k", [None, {number + 2}])'
    return search.Trial(
        number, status, time, 0.1, "" if time else "C[0, 0] is 1", device, {}, False, steps, lambda: PROGRAM
    )


@pytest.fixture
def made_up_tuner(monkeypatch):
    """It reports `trials`, then waits to be stopped."""
    trials, calls = [], []

    def tune(what, target, *, on_trial, stop, **options):
        calls.append((what, options))
        for each in trials:
            on_trial(each)
        assert stop.wait(60)
        return search.Tuning(target, "CPU (One)", trials, stopped=True)

    monkeypatch.setattr(tuning_pane, "tune", tune)
    return trials, calls


def test_a_hand_schedules_factors_are_retuned_and_a_trial_opens_as_a_branch_with_its_time(tmp_path):
    page = Driver(PROGRAM, "cpu", records=tmp_path / "records.sqlite")
    page.schedule.reorder("k", "j")
    page.schedule.vectorize(page.schedule.split("j", [None, 2])[1])
    mine = page.history.current

    page.send("tune", trials="3")
    run = finished(page)

    assert not run["error"] and run["subject"] == "the factors of step 3" and len(run["points"]) == 3
    assert page.history.current is mine
    page.send("trial", run=run["id"], number=run["best"]["number"])
    assert page.history.result(page.history.current, page.bench.target, Latency).median_us == min(counting(run))
    page.send("trial", run=run["id"], number=2)
    assert page.history.current is not mine and page.history[1] in page.history.current.lineage()
    assert wb.build(page.schedule, "cpu").check().ok

    page.history.jump(mine)
    page.send("tune")
    assert finished(page)["resumed"] == 3


def test_knobs_are_tuned_and_the_controls_follow_the_trial_that_is_opened():
    def unrolled(size):
        sch = wb.Schedule(wb.ops.matmul(size, size, size))
        sch.unroll("k")
        return sch

    page = Driver(wb.Knobs(unrolled, {"size": [8, 4]}), "cpu")
    page.send("tune")

    page.send("trial", run=finished(page)["id"], number=1)

    assert finished(page)["done"] == finished(page)["wanted"] == 2
    assert page.pane("knobs")["knobs"][0]["chosen"] == 0 and str(page.schedule) == str(unrolled(4))


def test_trials_show_while_it_runs_and_stop_keeps_them(made_up_tuner):
    made_up_tuner[0].extend([trial(0, 80.0), trial(1, None), trial(2, 20.0)])
    page = Driver(PROGRAM, "cpu")

    page.send("tune")
    run = page.ready("tuning", lambda tuning: tuning["run"]["done"] == 3)["run"]

    assert run["state"] == "running" and run["best"] == {"number": 2, "time": "20 µs", "gain": "4×", "again": False}
    assert [(row["number"], row["result"]) for row in run["rows"]] == [(2, "20 µs"), (0, "80 µs"), (1, "wrong")]
    page.pick("loop:i")
    assert page.apply("split") is None
    page.send("measure")
    assert page.results()["check"] is None  # it would disturb the tuner's timings

    page.send("stop")
    assert finished(page)["points"] == run["points"] and not page.pane("toolbar")["tuning"]
    page.send("trial", run=run["id"], number=1)
    assert page.loops == ["i", "j", "k0", "k1"] and "latency" not in page.pane("tree")["rows"][-1]


def test_the_best_is_the_tuners_choice_at_the_time_that_decided_it(monkeypatch):
    first, lucky, steady, _, _ = trials = [trial(*each) for each in enumerate([80.0, 10.0, 30.0, 20.0, 50.0])]

    def tune(_, target, *, on_trial, **__):
        list(map(on_trial, trials))
        return search.Tuning(target, "CPU (One)", trials, {first: 75.0, lucky: 40.0, steady: 25.0}, steady)

    monkeypatch.setattr(tuning_pane, "tune", tune)
    page = Driver(PROGRAM, "cpu")
    page.send("tune")

    run = finished(page)
    assert run["best"] == {"number": 2, "time": "25 µs", "gain": "3×", "again": True}
    assert [(row["number"], row["result"], row["first"], row["overruled"]) for row in run["rows"]] == [
        (2, "25 µs", "30 µs", False),
        (1, "40 µs", "10 µs", False),
        (0, "75 µs", "80 µs", False),
        (3, "20 µs", "", True),
        (4, "50 µs", "", False),
    ]
    assert run["overruled"] == [3] and dict(run["points"])[1] == 40.0 and dict(run["first_times"])[1] == 10.0

    for number in (1, 2, 3):
        page.send("trial", run=run["id"], number=number)
    assert [row.get("us") for row in page.pane("tree")["rows"]] == [None, 40.0, 25.0, None]


@pytest.mark.parametrize(("mode", "steps", "retune"), [("finish", 1, False), ("retune", 1, True), ("program", 0, None)])
def test_each_mode_tunes_what_it_says(made_up_tuner, mode, steps, retune):
    page = Driver(PROGRAM, "cpu")
    page.schedule.split("i", [None, 4])

    page.send("tune", mode=mode, trials="7")
    page.bench.close()  # which stops it
    until(lambda: not page.bench._state.tuning)

    ((what, options),) = made_up_tuner[1]
    assert what is PROGRAM if not steps else str(what) == str(page.schedule)
    assert (options["retune"], options["trials"]) == (retune, 7)


@pytest.mark.parametrize("typed", ["0", "many", "1e3", "9" * 5000])
def test_a_bad_number_of_trials_is_refused(typed):
    page = Driver(PROGRAM, "cpu")
    page.send("tune", trials=typed)

    assert "whole number from 1" in page.pane("tuning")["problem"] and not page.pane("tuning")["run"]


def test_with_no_gpu_it_tunes_by_estimate_and_a_trial_opens_with_no_latency(no_gpu, tmp_path):
    card = wb.Target("cuda", card="RTX 3090")
    page = Driver(wb.ops.matmul(64, 64, 64), card, tmp_path / "h.json", records=tmp_path / "records.sqlite")

    page.send("tune", trials="3")
    run = finished(page)

    assert not run["error"] and page.pane("tuning")["ways"] == [("estimate", "by estimate")]
    assert (run["estimated"], run["device"], len(run["points"])) == (True, "RTX 3090", 3)
    assert all(time.startswith("≈") for time in [run["best"]["time"], *(row["result"] for row in run["rows"])])
    page.send("trial", run=run["id"], number=run["best"]["number"])
    assert page.settled("estimate")["current"]["time"] == run["best"]["time"]
    assert not page.history.latencies() and "latency" not in page.pane("tree")["rows"][-1]


def test_with_a_gpu_it_measures_unless_asked_to_estimate_which_leaves_the_gpu_free(bound, made_up_gpu, made_up_tuner):
    page = Driver(bound)
    page.send("tuner", open=True)
    assert page.pane("tuning")["by"] == "measurement"

    page.send("tune", by="estimate")
    page.send("measure")

    assert page.results()["latency"] and page.pane("toolbar")["tuning"]
    page.send("stop")
    assert finished(page)["estimated"] and made_up_tuner[1][0][1]["by"] == "estimate"


def test_a_target_with_no_time_says_so_and_a_gpu_schedule_starts_afresh_on_the_cpu(bound):
    page = Driver(bound, "hexagon")
    page.send("tune")
    assert "never timed" in page.pane("tuning")["untimed"] and not page.pane("tuning")["run"]
    assert page.pane("toolbar")["instead"] == "cpu"

    page.send("target", kind="cpu")

    assert not page.pane("tuning")["untimed"] and page.pane("tuning")["mode"] == "program"


def test_times_from_two_device_models_never_stand_side_by_side(made_up_tuner):
    made_up_tuner[0].extend([trial(0, 5.0, "CPU (Two)"), trial(1, 30.0), trial(2, 20.0, "CPU (One), 2 threads")])
    page = Driver(PROGRAM, "cpu")
    page.history.record(page.history[0], page.bench.target, Latency(1.0, 0.1, 1.0, "CPU (Two)"))
    page.send("tune")
    page.send("stop")
    run = finished(page)

    for number in (1, 2):
        page.send("trial", run=run["id"], number=number)

    assert run["points"] == [(1, 30.0), (2, 20.0)] and run["best"]["number"] == 2
    assert [row.get("us") for row in page.pane("tree")["rows"]] == [None, 30.0, 20.0]


def test_measure_and_tune_run_on_the_executor_and_no_local_library_is_compared(bound):
    class Counting(ThreadPoolExecutor):
        jobs = 0

        def submit(self, *arguments):
            self.jobs += 1
            return super().submit(*arguments)

    with Counting(2) as executor:
        page = Driver(bound, "cpu", executor=executor)
        page.send("measure")
        latency, measuring = page.results()["latency"], executor.jobs
        page.send("tune", trials="1")

        assert finished(page)["best"] and executor.jobs > measuring == 3  # a survey, a check and a measurement
        assert latency["median"] and not latency["baseline"]


def test_a_dask_client_measures_and_says_so_once_it_is_closed(bound):
    with Client(n_workers=1, processes=False, protocol="tcp://", host="127.0.0.1", dashboard_address=None) as client:
        page = Driver(bound, "cpu", executor=client)
        page.send("measure")
        assert page.results()["latency"]["median"]
    page.send("measure")

    assert "executor takes no work" in page.results()["failure"] and not page.results()["latency"]


def test_the_executors_gpu_becomes_the_target_of_a_laptop(bound, no_gpu, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(targets, "survey", lambda _: answer.wait(60) and (wb.Target("cuda -arch=sm_80"), "GPU (A100)"))
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: Check(True, 0.0, 1e-5, "GPU (A100)"))
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: Measurement(9.0, 1.0, 1.0, "GPU (A100)", (), 0.0, ()))

    with ThreadPoolExecutor(1) as executor:
        page = Driver(bound, "cuda", auto=True, executor=executor)
        answer.set()

        assert page.results()["latency"]["device"] == "GPU (A100)" and page.bench.target.arch == "sm_80"
        assert ("cuda", "cuda · A100") in page.pane("toolbar")["targets"]


def test_an_executor_that_lacks_the_device_says_so(bound, no_gpu):
    with ThreadPoolExecutor(1) as executor:
        assert "executor lacks this device" in Driver(bound, executor=executor).settled("toolbar")["untimed"]


@pytest.mark.parametrize(("options", "words"), [({"executor": "tcp://lab"}, "Dask client"), ({"records": 3}, "path")])
def test_a_bad_executor_or_records_is_refused_at_once(options, words):
    with pytest.raises(wb.WorkbenchError, match=words):
        Workbench(PROGRAM, **options)
