import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextvars import copy_context
from multiprocessing import get_context

import pytest

import workbench as wb
from search.lab import CPU, FakeDevice, tile_knobs, tiled, tune
from workbench.runtime import turns, worker
from workbench.runtime.executors import device_lock, on_executor
from workbench.search.trials import survey


@pytest.fixture
def client():
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **loopback) as cluster,
        distributed.Client(cluster) as connected,
    ):
        yield connected


def test_a_dask_cluster_measures_and_survives_a_killed_worker(client):
    class Killing:
        jobs = 0

        def submit(self, *job):
            self.jobs += 1
            if self.jobs != 3:  # the first after the survey and the baseline
                return client.get_executor().submit(*job)
            processes = client.run(os.getpid)
            with device_lock(wb.Target(CPU)):  # so that the trial cannot finish first
                future = client.get_executor().submit(*job)
                while not (busy := [worker for worker, tasks in client.processing().items() if tasks]):
                    time.sleep(0.01)
                os.kill(processes[busy[0]], signal.SIGKILL)
            return future

    tuning = tune(tile_knobs(), CPU, 4, executor=Killing())
    kernel = wb.build(tuning.best, CPU)

    assert [trial.status for trial in tuning.trials] == ["ok"] * 4
    assert kernel.check(executor=client).ok
    assert kernel.measure(executor=client).samples_us != kernel.measure(executor=client).samples_us


def test_a_lost_job_is_sent_again_and_a_dead_executor_is_an_error(tmp_path):
    class Lossy(FakeDevice):
        calls, lost = 0, ()

        def submit(self, *arguments):
            self.calls += 1
            if self.calls not in self.lost:
                return super().submit(*arguments)
            (future := Future()).set_exception(ConnectionError("gone"))
            return future

    flaky, dying = Lossy(target=CPU), Lossy(target=CPU)
    flaky.lost, dying.lost = (3, 5), range(5, 100)

    assert [trial.ok for trial in tune(tile_knobs(), CPU, 5, executor=flaky).trials] == [True] * 5
    with pytest.raises(wb.WorkbenchError, match="executor lost a job: ConnectionError: gone"):
        tune(tile_knobs(), CPU, 8, records=tmp_path / "r", executor=dying)
    assert len(tune(tile_knobs(), CPU, 1, records=tmp_path / "r", executor=flaky).trials) == 3


def test_a_worker_with_another_model_of_device_gives_no_time():
    class Mixed(ThreadPoolExecutor):
        def submit(self, call, job, *rest):
            return (FakeDevice("CPU (Other)", CPU) if job.func is survey else super()).submit(call, job, *rest)

    with Mixed() as executor, pytest.raises(wb.WorkbenchError, match=r"CPU \(Other\).*never mixed"):
        tune(tile_knobs(), CPU, executor=executor)


def test_an_executor_without_the_device_is_named():
    with ThreadPoolExecutor() as executor, pytest.raises(wb.WorkbenchError, match=r"executor's worker.*not a Hexagon"):
        tune(tile_knobs(), "hexagon", executor=executor)


def test_ctrl_c_in_a_process_pool_keeps_the_finished_trials():
    class Interrupted(FakeDevice):
        def submit(self, *job):
            if len(self.works) < 2:
                return super().submit(*job)
            (future := Future()).set_exception(KeyboardInterrupt())
            return future

    tuning = tune(tile_knobs(), CPU, executor=Interrupted(target=CPU))

    assert tuning.stopped and len(tuning.trials) == 2 and tuning.best


def test_an_executor_that_was_shut_down_is_named():
    (executor := ThreadPoolExecutor()).shutdown()

    with pytest.raises(wb.WorkbenchError, match="executor takes no work"):
        wb.build(tiled(2, 8), CPU).measure(executor=executor)


def hang_in_the_worker(begun):
    worker.in_worker(exec, f"open({str(begun)!r}, 'w'); import time; time.sleep(600)", time_limit=600)


@pytest.mark.parametrize("kind", ["threads", "processes", "dask"])
def test_a_job_that_is_abandoned_ends_on_the_executor(kind, tmp_path):
    if kind == "dask":
        executor = lone_client(n_workers=1)
    else:
        executor = ThreadPoolExecutor(1) if kind == "threads" else ProcessPoolExecutor(1, get_context("spawn"))
    with executor:
        before = worker.abandoned.set((tmp_path / "begun").exists)
        with pytest.raises(worker.AbandonedError):
            on_executor(executor, hang_in_the_worker, tmp_path / "begun")
        worker.abandoned.reset(before)

        assert executor.submit(abs, -1).result(timeout=120) == 1  # on its only thread


def lone_client(n_workers):
    options = {"processes": False, "protocol": "tcp://", "host": "127.0.0.1", "dashboard_address": None}
    return pytest.importorskip("distributed").Client(n_workers=n_workers, threads_per_worker=1, **options)


def test_a_run_that_loses_its_workers_says_so_and_goes_on_when_one_joins(monkeypatch):
    said = []

    def warning(text, *values):
        said.append(text % values)
        client.cluster.scale(1)

    def lose_the_worker(trial):
        if trial.number == 0:
            client.cluster.scale(0)
            while client.nthreads():
                time.sleep(0.01)

    monkeypatch.setattr(logging.getLogger("workbench"), "warning", warning)
    with lone_client(n_workers=1) as client:
        tuning = tune(tile_knobs(), CPU, 2, records=False, executor=client, on_trial=lose_the_worker)

    assert [trial.ok for trial in tuning.trials] == [True, True]
    assert len(said) == 1 and said[0].startswith("The executor has no worker")


@pytest.mark.parametrize("obstacle", [turns.Outside.NO_WORKER, turns.Outside.QUEUE])
def test_a_job_that_no_worker_takes_says_why(obstacle):
    mine, told, release = turns.Ticket("check", changed=lambda: told.append(mine.obstacle)), [], threading.Event()

    def ask(executor):
        turns.ticket.set(mine)
        worker.abandoned.set(lambda: bool(told))
        with pytest.raises(worker.AbandonedError):
            on_executor(executor, abs, 1)

    if obstacle is turns.Outside.NO_WORKER:
        with lone_client(n_workers=1) as client:
            copy_context().run(ask, client.get_executor(resources={"H100": 1}))
    else:
        with ThreadPoolExecutor(1) as pool:
            pool.submit(release.wait, 120)
            copy_context().run(ask, pool)
            release.set()

    assert told == [obstacle, None]


def test_a_timing_waits_until_it_has_the_device_to_itself():
    kernel, finished = wb.build(tiled(2, 8), CPU), threading.Event()
    kernel.measure()

    with ThreadPoolExecutor() as pool:
        with device_lock(kernel.target, shared=True):  # as a compiler holds it
            pool.submit(kernel.measure).add_done_callback(lambda _: finished.set())
            time.sleep(0.4)
            assert not finished.is_set()
        assert finished.wait(60)


def test_a_worker_loads_nothing_heavy_for_a_trial():
    script = "import sys, workbench.search.trials; assert not {'sklearn', 'tqdm', 'matplotlib'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
