import gc
import os
import signal
import subprocess
import sys
import threading
from collections import Counter
from dataclasses import replace
from math import prod
from pathlib import Path

import numpy as np
import pytest

import workbench as wb
from benchmarks import recorded_space
from runtime.handmade import needs_gpu
from search.lab import CPU, FakeDevice, fake_cpu, made_up, tile_knobs, tiled, tune
from workbench.ir.nodes import Block
from workbench.runtime.backends.opencl_devices import installed_devices
from workbench.runtime.build import build
from workbench.runtime.worker import in_builder, stop_builders
from workbench.search.trials import run_trial, survey
from workbench.targets.devices import installed_gpu

TESTS = Path(__file__).parents[1]


def multiplies(sch, target):
    a, b = (np.random.default_rng(0).standard_normal(x.shape, np.float32) for x in sch.original.inputs)
    return np.allclose(wb.build(sch, target)(a, b), a @ b, atol=1e-3)


def test_a_program_is_tuned_from_autoschedule_and_the_winner_can_be_edited(capfd):
    program = wb.ops.matmul(48, 40, 64)

    tuning = wb.tune(program, CPU, trials=5)

    assert [trial.number for trial in tuning.trials if trial.ok] == list(range(5))
    assert str(tuning.baseline.schedule) == str(wb.autoschedule(program, CPU))
    assert tuning.finalists[tuning.best_trial] <= tuning.finalists[tuning.baseline]
    assert tuning.best.original is program and multiplies(tuning.best, CPU)
    tuning.best.undo()
    assert "5/5" in capfd.readouterr().err


def test_a_laptop_tunes_for_the_executors_gpu_and_compiles_nothing_past_a_limit():
    device = FakeDevice(target="cuda -arch=sm_80 -max_shared_memory_per_block=20000 -max_threads_per_block=128")

    tuning = tune(wb.ops.matmul(256, 256, 128), "cuda", trials=10, executor=device)

    assert (tuning.device, tuning.target.arch) == ("GPU (Fake A100)", "sm_80")
    assert len({work.module.source for work in device.works}) == len(tuning.trials) == 10
    for launch in (launch for work in device.works for launch in work.module.launches):
        assert prod(launch.block) <= 128 and launch.static_shared_bytes + launch.dynamic_shared_bytes <= 20000
    assert tuning.best_trial.median_us == min(trial.median_us for trial in tuning.trials)


@pytest.mark.skipif(installed_gpu() is not None, reason="needs a machine with no GPU")
def test_with_no_gpu_and_no_executor_it_offers_the_cpu_and_the_estimate():
    with pytest.raises(wb.WorkbenchError, match=r"no GPU.*target='cpu'.*executor=.*by=.estimate"):
        tune(wb.ops.matmul(64, 64, 64), "cuda")


def test_an_emulated_processor_is_never_timed():
    with pytest.raises(wb.WorkbenchError, match="not a Hexagon"):
        tune(wb.ops.matmul(64, 64, 64), "hexagon")


@pytest.mark.parametrize(
    "target",
    [
        pytest.param("cuda", marks=needs_gpu),
        pytest.param("opencl", marks=pytest.mark.skipif(not installed_devices(), reason="needs an OpenCL device")),
    ],
)
def test_tuning_on_a_real_device(target):
    tuning = tune(wb.ops.matmul(32, 32, 16), target, trials=2)

    assert [trial.status for trial in tuning.trials] == ["ok", "ok"] and multiplies(tuning.best, target)


def test_one_lucky_timing_does_not_beat_the_baseline(tmp_path):
    seen = Counter()
    default = wb.build(tiled(1, 2), fake_cpu().target).source

    def lucky_once(work):
        seen[work.module.source] += 1
        return 100.0 if work.module.source == default else 90.0 if seen[work.module.source] == 1 else 110.0

    tuning = tune(tile_knobs(), CPU, 10, records=tmp_path / "r", executor=fake_cpu(time=lucky_once))

    assert tuning.best_trial is tuning.baseline
    assert str(wb.Records(tmp_path / "r").best(tuning.best.original, tuning.target, tuning.device)) == str(tuning.best)


def test_a_wrong_a_faulting_and_a_hanging_kernel_each_cost_one_trial(monkeypatch):
    damage = {2: "C[0] = 1e9f; return;", 4: "__builtin_trap();", 8: "for (volatile int on = 1; on;) {}"}

    def damaged(sch, target):
        kernel = build(sch, target)
        head, _, body = kernel.source.partition("C) {")
        kernel.module = replace(
            kernel.module, source=f"{head}C) {{{damage.get(sch.get_loops('C')[3].extent, '')}{body}"
        )
        return kernel

    def impatient_with_the_hang(work, model, time_limit, run_limit):
        limits.append(run_limit)
        return run_trial(work, model, time_limit, 0.5 if damage[8] in work.module.source else time_limit)

    limits = []
    monkeypatch.setattr("workbench.search.candidates.build", damaged)
    monkeypatch.setattr("workbench.search.dispatch.run_trial", impatient_with_the_hang)

    tuning = tune(wb.Knobs(tiled, {"rows": (1, 2, 4, 8, 16), "columns": [8]}), CPU, time_limit=500)

    statuses = {trial.config["rows"]: trial.status for trial in tuning.trials}
    assert statuses == {1: "ok", 2: "wrong", 4: "fault", 8: "timeout", 16: "ok"}
    assert all(trial.median_us is None and trial.message for trial in tuning.trials if not trial.ok)
    assert tuning.best_trial.config["rows"] in (1, 16)
    assert limits[:2] == [500, pytest.approx(15 + tuning.baseline.median_us / 1000)]


def test_a_small_space_is_measured_once_and_its_winner_is_filed_under_its_key(tmp_path):
    def template(rows, columns):
        if rows > columns:
            raise wb.ScheduleError("Too tall.")
        return tiled(rows, columns)

    knobs, path = wb.Knobs(template, tile_knobs().values, {"columns": 32}, key=("mm", 32)), tmp_path / "r"

    tuning = tune(knobs, CPU, records=path, executor=fake_cpu())

    legal = [(rows, columns) for rows in (1, 2, 4, 8) for columns in (2, 4, 8, 16) if rows <= columns]
    tried = [(trial.config["rows"], trial.config["columns"]) for trial in tuning.trials]
    assert tried[0] == (1, 32) and len(set(tried)) == len(tried) and set(tried) >= set(legal)
    assert wb.Records(path).configuration(["mm", 32], tuning.target, tuning.device) == tuning.best_trial.config


def test_configurations_may_be_different_programs():
    def template(m):
        return wb.Schedule(wb.ops.matmul(m, 8, 8))

    tuning = tune(wb.Knobs(template, {"m": (4, 6)}), CPU)

    assert [(t.status, t.schedule.original.outputs[0].shape) for t in tuning.trials] == [("ok", (4, 8)), ("ok", (6, 8))]


def test_a_space_in_which_nothing_builds_says_why():
    with pytest.raises(wb.WorkbenchError, match=r"No candidate can be built.*bound"):
        tune(tile_knobs(), "cuda", executor=FakeDevice())


def test_a_generator_is_searched_with_its_own_postprocessors_and_mutators():
    def sketch(sch):
        i, _, _ = sch.get_loops("C")
        sch.split(i, sch.sample_perfect_tile(i, 3, max_innermost_factor=-1))

    def even_innermost(sch):
        return sch.get_loops("C")[2].extent % 2 == 0

    generator = wb.rules.ScheduleFunction(sketch, [even_innermost], {wb.rules.MutateTileSize(): 1})

    tuning = tune(wb.ops.matmul(64, 8, 8), CPU, 14, executor=fake_cpu(), generator=generator)

    tiles = {tuple(loop.extent for loop in trial.schedule.get_loops("C")[:3]) for trial in tuning.trials}
    assert len(tiles) == 14 and all(prod(tile) == 64 and tile[2] % 2 == 0 for tile in tiles)


def test_every_value_of_a_knob_is_tried():
    sizes = {-1: 2, -2: 4, 2**70: 8}  # the first two have one hash

    tuning = tune(wb.Knobs(lambda level: tiled(sizes[level], 8), {"level": sizes}), CPU, executor=fake_cpu())

    assert {trial.config["level"] for trial in tuning.trials} == set(sizes)


def test_dead_candidates_do_not_pile_up():
    def blocks_alive_after_a_run():
        tune(tile_knobs(), CPU, 16, records=False, executor=fake_cpu())
        gc.collect()
        return sum(type(each) is Block for each in gc.get_objects())

    # Each run makes the same 16 candidates, so both end at the same place in the cycle of forgetting.
    assert blocks_alive_after_a_run() >= blocks_alive_after_a_run()


def test_the_same_seed_gives_the_same_search():
    def configs(seed):
        return [trial.config for trial in tune(tile_knobs(), CPU, 12, seed, executor=fake_cpu()).trials]

    assert configs(1) == configs(1) != configs(2)


def test_the_guided_search_beats_random_sampling_over_five_seeds():
    guided, sampled = (
        [find(40, seed) for seed in range(5)] for find in (recorded_space.guided, recorded_space.sampled)
    )

    assert prod(guided) < prod(sampled) and max(guided) < max(sampled)


@pytest.mark.parametrize("how", ["stop", "interrupt"])
def test_stopping_keeps_the_finished_trials(how, tmp_path):
    stop, path = threading.Event(), tmp_path / "r"

    def enough(trial):
        if trial.number == 2 and how == "interrupt":
            raise KeyboardInterrupt
        if trial.number == 2:
            stop.set()

    tuning = tune(tile_knobs(), CPU, records=path, stop=stop, on_trial=enough)

    assert tuning.stopped and 3 <= len(tuning.trials) <= 9 and multiplies(tuning.best, CPU)
    here = FakeDevice(tuning.device, tuning.target)
    assert len(tune(tile_knobs(), CPU, 1, records=path, executor=here).trials) == len(tuning.trials)


def test_no_builder_outlives_a_run(monkeypatch):
    monkeypatch.setattr("workbench.search.dispatch.stop_builders", stop_builders)
    builder = in_builder(os.getpid, time_limit=120)

    tune(tile_knobs(), CPU, 1, executor=fake_cpu())

    with pytest.raises(ProcessLookupError):
        os.kill(builder, 0)


def test_stopping_does_not_wait_for_an_executor_that_never_answers():
    class Silent(FakeDevice):
        def submit(self, *_):
            return type(super().submit(*_))()

    stop = threading.Event()
    threading.Timer(0.2, stop.set).start()

    tuning = tune(tile_knobs(), CPU, executor=Silent(), stop=stop)

    assert tuning.stopped and not tuning.trials
    with pytest.raises(wb.WorkbenchError, match="none of 0 trials passed"):
        _ = tuning.best


def test_killing_the_tuner_loses_no_finished_trial_and_the_run_resumes(tmp_path):
    path = tmp_path / "records.sqlite"
    script = f"""from search.lab import *
import signal
def announce(trial):
    print(trial.median_us, flush=True)
    if trial.number == 2:
        signal.raise_signal(signal.SIGKILL)
tune(tile_knobs(), CPU, records={str(path)!r}, on_trial=announce)"""
    tuner = subprocess.run([sys.executable, "-c", script], cwd=TESTS, stdout=subprocess.PIPE, text=True)

    tuning = tune(tile_knobs(), CPU, 5, records=path, executor=FakeDevice(*reversed(survey(CPU))))

    assert tuner.returncode == -signal.SIGKILL
    assert [trial.median_us for trial in tuning.trials if trial.resumed] == [*map(float, tuner.stdout.split())]
    assert [trial.resumed for trial in tuning.trials] == [True] * 3 + [False] * 2
    assert len({str(trial.config) for trial in tuning.trials}) == 5


def test_only_named_records_are_resumed(tmp_path, monkeypatch):
    monkeypatch.setenv("WORKBENCH_RECORDS", str(tmp_path / "default"))

    def resumed(records):
        tuning = tune(tile_knobs(), CPU, 3, records=records, executor=fake_cpu(time=made_up))
        return sum(trial.resumed for trial in tuning.trials)

    assert resumed(False) == 0 and not (tmp_path / "default").exists()
    assert [resumed(None), resumed(None), resumed(True)] == [0, 0, 6]


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"program": "matmul"}, "needs a program, a Schedule, sketches or a Knobs"),
        ({"program": [tiled(2, 8), wb.Schedule(wb.ops.matmul(8, 8, 8))]}, "different programs"),
        ({"program": tiled}, r"generator=.*wb\.Knobs"),
        ({"program": wb.rules.PostOrderApply()}, "generator="),
        ({"trials": 0}, "trials must be"),
        ({"trials": 2.5}, "trials must be"),
        ({"seed": "one"}, "seed must be"),
        ({"target": "gpu"}, "Unknown target"),
        ({"executor": "localhost:8786"}, "Dask client or a concurrent.futures executor"),
        ({"records": 7}, "named by a path"),
        ({"retune": True}, "factors of a Schedule"),
        ({"time_limit": 0}, "positive number of seconds"),
        ({"stop": True}, "threading.Event"),
    ],
)
def test_bad_arguments_are_refused(arguments, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        tune(**{"program": wb.ops.matmul(8, 8, 8), "target": CPU, **arguments})
