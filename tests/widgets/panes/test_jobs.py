"""What runs, what waits and what for, and Stop. A job that sleeps in the real worker stands in for a slow kernel."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Client, LocalCluster

import workbench as wb
from widgets.driver import PASSED, TIMED, Driver, until
from workbench.runtime import Kernel, worker
from workbench.runtime.executors import device_lock, on_executor
from workbench_widgets import runner
from workbench_widgets.panes.toolbar import targets

PROGRAM = wb.ops.matmul(16, 16, 16)


class Slow:
    """In place of a check or a timing. It holds the worker until it is released or ended."""

    def __init__(self, result):
        self.result, self.calls, self.released = result, 0, threading.Event()

    def __call__(self, *_, executor=None, **__):
        self.calls += 1
        return on_executor(executor, self.run)

    def run(self):
        while not self.released.is_set():
            worker.in_worker(time.sleep, 0.15, time_limit=600)
        return self.result


def hang(*_, executor=None, **__):
    return on_executor(executor, lambda: worker.in_worker(time.sleep, 600, time_limit=600))


def worker_is_busy():
    return worker._runner._free.empty()


def job(page, **expected):
    """The toolbar's job, once it has these fields."""
    return page.ready("results", lambda results: expected.items() <= (results["job"] or {}).items())["job"]


@pytest.fixture
def slow_check(made_up_gpu, monkeypatch):
    monkeypatch.setattr(runner, "_GRACE_SECONDS", 0)
    monkeypatch.setattr(Kernel, "check", slow := Slow(PASSED))
    return slow


@pytest.fixture
def empty_cluster():
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(n_workers=0, threads_per_worker=2, **options) as cluster, Client(cluster) as client:
        yield client


def test_check_during_an_automatic_check_lets_it_go_on_past_its_limit(bound, slow_check, monkeypatch):
    page = Driver(bound, auto=True)
    until(lambda: slow_check.calls)

    page.send("check")
    monkeypatch.setattr(runner, "_UNASKED_TIME_LIMIT", 0)
    assert not page.bench._runner._is_abandoned(page.bench._runner.running)
    assert job(page, doing="checking step 2")["seconds"] > 0 and not page.pane("results")["failure"]

    monkeypatch.setattr(runner, "_UNASKED_TIME_LIMIT", 600)
    slow_check.released.set()
    assert page.results()["latency"] and slow_check.calls == 1


def test_the_current_step_goes_first_and_what_was_asked_for_follows(bound, slow_check, monkeypatch):
    page = Driver(bound, auto=True)
    page.send("check")
    until(lambda: slow_check.calls)
    monkeypatch.setattr(Kernel, "check", second := Slow(PASSED))

    page.schedule.unroll("k")
    until(lambda: second.calls)
    assert job(page, doing="checking step 3")["detail"] == "Next: check of step 2"

    monkeypatch.setattr(Kernel, "check", slow_check)
    second.released.set()
    job(page, doing="checking step 2", detail="")
    assert page.pane("results")["latency"]
    slow_check.released.set()
    page.results()
    assert [row.get("latency") for row in page.pane("tree")["rows"]][-2:] == [None, "54 µs"]
    assert page.history.result(page.history[2], page.bench.target, type(PASSED))


@pytest.mark.parametrize(
    ("owner", "name", "doing", "action", "again"),
    [
        (Kernel, "check", "checking step 2", "check", "check"),
        (Kernel, "measure", "measuring step 2", "measure", "measure"),
        (runner, "vendor_time", "timing the library for step 2", "compare", "measure"),
    ],
)
def test_stop_frees_the_worker_and_the_job_waits_to_be_asked_for(
    bound, made_up_gpu, monkeypatch, owner, name, doing, action, again
):
    with monkeypatch.context() as patched:
        patched.setattr(owner, name, hang)
        page = Driver(bound, auto=True)
        job(page, doing=doing)
        until(worker_is_busy)

        page.send("stop_jobs")
        page.results()
        page.send("undo")
        page.send("redo")
        results = page.results()

    assert (results["stopped"], results["job"], results["failure"]) == (action, None, "") and not worker_is_busy()
    page.send(again)
    assert page.results()["latency"]["baseline"] and not page.results()["stopped"]


def test_stop_ends_a_compiler_that_hangs(tmp_path, monkeypatch):
    psutil = pytest.importorskip("psutil")
    compiler = tmp_path / "cc"
    pid = tmp_path / "pid"
    hangs = f"echo $$ > {pid}.new; mv {pid}.new {pid}; exec sleep 600"
    compiler.write_text(f'#!/bin/sh\ncase "$*" in *-shared*) {hangs};; esac\nexec cc "$@"')
    compiler.chmod(0o755)
    monkeypatch.setenv("CC", str(compiler))
    page = Driver(PROGRAM, "c")
    page.send("check")
    until(pid.exists)
    process = psutil.Process(int(pid.read_text()))

    page.send("stop_jobs")

    assert page.results()["stopped"] == "check"
    until(lambda: not process.is_running() or process.status() == psutil.STATUS_ZOMBIE)


def test_stop_drops_what_waits_too(bound, slow_check):
    page = Driver(bound)
    page.send("check")
    page.schedule.unroll("k")
    page.send("measure")
    job(page, doing="checking step 3", detail="Next: check of step 2")

    page.bench._runner.stop()

    assert page.results()["stopped"] == "check"
    page.send("undo")
    assert page.results()["stopped"] == "check" and page.results()["check"] is None


def test_a_stop_that_comes_too_late_for_the_check_holds_the_measurement(bound, made_up_gpu, monkeypatch):
    begun, release = threading.Event(), threading.Event()
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: begun.set() or (release.wait(60) and PASSED))
    page = Driver(bound, auto=True)
    until(begun.is_set)

    page.send("stop_jobs")
    assert not job(page, doing="stopping the check of step 2")["can_stop"]
    release.set()

    assert page.results()["check"]["ok"] and page.results()["stopped"] == "measure"


def test_a_job_says_that_it_waits_behind_another_widgets(bound, made_up_gpu, monkeypatch):
    monkeypatch.setattr(Kernel, "check", hang)
    first = Driver(bound)
    first.send("check")
    until(worker_is_busy)
    monkeypatch.setattr(Kernel, "check", lambda *_, **__: worker.in_worker(abs, 1, time_limit=600) and PASSED)

    second = Driver(bound, auto=True)
    job(second, doing="check of step 2 waits", detail="Behind another widget's check")

    first.send("stop_jobs")
    assert second.results()["latency"]


def test_a_job_says_that_it_waits_behind_a_cell():
    page = Driver(PROGRAM, "cpu")
    with device_lock(page.bench.target):  # as `kernel.measure()` does
        page.send("check")
        job(page, doing="check of step 0 waits", detail="Behind a cell's job")

    assert page.results()["check"]["ok"]


def test_a_request_waits_for_a_search_that_takes_the_device(bound, slow_check):
    page = Driver(bound)
    page.send("check")
    state = page.bench._state
    state.tuning = state.tuner_has_device = True
    job(page, doing="check of step 2 waits", detail="Behind this widget's search")

    slow_check.released.set()
    state.tuning = state.tuner_has_device = False
    state.changed()
    assert page.results()["check"]["ok"]


def test_an_executor_with_no_worker_says_so_and_work_goes_on_when_one_joins(empty_cluster):
    page = Driver(PROGRAM, "cpu", executor=empty_cluster)
    tuner = Driver(PROGRAM, "cpu", executor=empty_cluster, records=False)
    assert "executor has no worker" in page.ready("toolbar", lambda toolbar: toolbar["problems"])["problems"][0]
    page.send("measure")
    tuner.send("tune", trials="1")
    job(page, doing="check of step 0 waits", detail="The executor has no worker")
    tuner.ready("tuning", lambda tuning: tuning["job"]["detail"] == tuning["run"]["obstacle"] != "")

    empty_cluster.cluster.scale(1)

    assert page.results()["latency"] and not page.pane("toolbar")["problems"]
    assert tuner.ready("tuning", lambda tuning: "job" not in tuning)["run"]["best"]


def test_closing_a_widget_ends_its_wait_for_a_worker(empty_cluster):
    page = Driver(PROGRAM, "cpu", auto=True, executor=empty_cluster)
    job(page, doing="check of step 0 waits")

    page.bench.close()

    until(lambda: page.bench._state.background.idle and page.bench._runner.idle)
    until(lambda: not empty_cluster.cluster.scheduler.tasks)


def test_a_pool_that_was_shut_down_says_so_once():
    (executor := ThreadPoolExecutor()).shutdown()
    page = Driver(PROGRAM, "cpu", executor=executor)
    (problem,) = page.settled("toolbar")["problems"]
    assert "executor takes no work" in problem

    page.send("check")
    assert page.results()["failure"] == problem and not page.pane("toolbar")["problems"]
    page.send("tune")
    assert page.ready("tuning", lambda tuning: "job" not in tuning)["run"]["error"] == problem


def test_a_request_made_before_the_executor_answers_is_for_its_device(bound, no_gpu, monkeypatch):
    answer = threading.Event()
    monkeypatch.setattr(targets, "survey", lambda _: answer.wait(60) and (wb.Target("cuda -arch=sm_75"), "GPU (T4)"))
    monkeypatch.setattr(Kernel, "check", check := Slow(PASSED))
    monkeypatch.setattr(Kernel, "measure", lambda *_, **__: TIMED)
    with ThreadPoolExecutor(2) as executor:
        page = Driver(bound, "cuda", executor=executor)
        page.send("measure")

        answer.set()
        until(lambda: page.bench.target.arch == "sm_75")
        check.released.set()

        assert page.results()["latency"]
