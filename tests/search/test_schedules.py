"""Tuning from a schedule of the user's own."""

from math import prod

import pytest

import workbench as wb
from benchmarks.schedules import gpu_matmul
from search.lab import CPU, FakeDevice, fake_cpu, tiled, tune
from workbench.search.spaces import RulesSpace

GPU = wb.Target("cuda -arch=sm_80")


def extents(sch, block="C"):
    return {loop.name: loop.extent for loop in sch.get_loops(block)}


def thread_counts(sch):
    return [loop.extent for block in sch.blocks() for loop in sch.get_loops(block) if loop.kind == "threadIdx.x"]


def retuned(sch, values):
    space = RulesSpace(sch, GPU, retune=True)
    return space.realise(space.seeds()[0].wanting(values))[0]


def test_open_factors_are_filled_in_and_the_users_loops_are_kept():
    sch = wb.Schedule(wb.ops.matmul(32, 64, 16))
    i, j, k = sch.get_loops("C")
    sch.split(i, sch.sample_perfect_tile(i, 2))
    sch.split(j, [None, sch.sample_categorical([16, 32])])
    sch.split(k, [None, 4])
    before = str(sch)

    tuning = tune(sch, CPU, 8, executor=fake_cpu())

    found = [extents(trial.schedule) for trial in tuning.trials]
    assert found[0]["i1"] == extents(sch)["i1"] and len({each["i1"] for each in found}) > 1
    assert {each["j0"] for each in found} == {2, 4} and {each["k1"] for each in found} == {4}
    assert "vectorize" in str(tuning.best.trace) and wb.build(tuning.best, CPU).check().ok
    assert str(sch) == before


def test_a_finished_schedule_is_its_own_baseline_and_gets_other_factors():
    sch = tiled(2, 8)

    tuning = tune(sch, CPU, 8, executor=fake_cpu())

    assert str(tuning.baseline.schedule) == str(sch)
    assert len({(trial.config["i1"], trial.config["j1"]) for trial in tuning.trials}) > 3
    assert {extents(t.schedule)["i1"] for t in tune(sch, CPU, 4, executor=fake_cpu(), retune=False).trials} == {2}


def test_a_fetch_follows_the_new_thread_count():
    sch = retuned(gpu_matmul(64, 64, 64), {"i1": 4, "i2": 4, "k1": 4, "k0.stages": 4})

    assert set(thread_counts(sch)) == {256}
    assert "stages=4" in str(sch.trace) and wb.build(sch, GPU).check().ok


def test_a_fetch_that_was_split_first_follows_too():
    sch = wb.Schedule(wb.ops.matmul(64, 64, 64))
    i, j, _ = sch.get_loops("C")
    _, threads = sch.split(j, [2, 32])
    fetch = sch.cache_read("C", 0, "shared")
    sch.compute_at(fetch, i)
    _, fetchers = sch.split(sch.get_loops(fetch)[-1], [2, 32])
    sch.bind(i, "blockIdx.x")
    sch.bind(threads, "threadIdx.x")
    sch.bind(fetchers, "threadIdx.x")

    for name in ("j1", fetchers.name):  # whichever of the two leads
        assert len(set(thread_counts(retuned(sch, {name: 16})))) == 1
    assert set(thread_counts(retuned(sch, {"j1": 16, fetchers.name: 16}))) == {16}


def test_a_schedule_that_is_past_a_limit_is_tuned_into_it():
    device = FakeDevice(target="cuda -arch=sm_80 -max_shared_memory_per_block=20000")
    sch = gpu_matmul(128, 128, 128)
    with pytest.raises(wb.BuildError, match="shared memory"):
        wb.build(sch, device.target)

    assert wb.build(tune(sch, "cuda", 2, executor=device).best, device.target)


def test_a_classic_sketch_is_finished_by_the_postprocessors():
    (sketch,) = wb.design_space(wb.ops.matmul(64, 64, 64), GPU)

    tuning = tune(sketch, "cuda", 3, executor=FakeDevice())

    for trial in tuning.trials:
        assert "enter_postproc" in str(trial.trace) and 32 <= prod(set(thread_counts(trial.schedule))) <= 1024
    assert len(tuning.trials) == 3
