"""Tuning from a schedule of the user's own."""

from math import prod

import numpy as np
import pytest

import workbench as wb
from benchmarks.schedules import gpu_matmul
from search.lab import CPU, FakeDevice, fake_cpu, tiled, tune
from workbench.intrinsics.registry import defined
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


def test_plain_loops_that_update_in_place_have_choices():
    @wb.loops
    def gemm(A: wb.float32[4, 7], B: wb.float32[7, 20], C: wb.float32[4, 20]):
        for i in range(4):
            for j in range(20):
                for k in range(7):  # too short to be made a reduction
                    C[i, j] += A[i, k] * B[k, j]

    tuning = tune(gemm, CPU, 3, executor=fake_cpu())

    a, b, c = (np.random.default_rng(0).standard_normal(x.shape, np.float32) for x in gemm.inputs)
    assert {trial.schedule.get_loops("C")[-1].extent for trial in tuning.trials} == {8, 16, 20}
    assert np.allclose(wb.build(tuning.trials[1].schedule, CPU)(a, b, c), c + a @ b, atol=1e-4)


def test_the_builders_know_an_intrinsic_of_the_users(monkeypatch):
    x, a = wb.placeholder((4,), name="x"), wb.placeholder((8, 64), name="A")
    meaning = wb.program([x], [wb.compute((4,), lambda i: x[i] * 2, name="y")])
    monkeypatch.setitem(defined, "twice", None)  # so that it is gone afterwards
    wb.intrinsics.define("twice", meaning, "for (int i = 0; i < 4; ++i) y[i] = x[i] + x[i];")
    sch = wb.Schedule(wb.program([a], [wb.compute((8, 64), lambda i, j: 2 * a[i, j], name="B")]))
    sch.split("i", [None, 2])
    sch.tensorize(sch.split("j", [None, 4])[1], "twice")
    device = fake_cpu()

    assert len(tune(sch, CPU, 3, executor=device).trials) == 3
    assert all("x[i] + x[i]" in work.module.source for work in device.works)


@pytest.mark.parametrize("whole_space", [False, True])
def test_metaschedule_sketches_are_finished_by_the_postprocessors(whole_space):
    space = wb.design_space(wb.ops.matmul(64, 64, 64), GPU)

    tuning = tune(space if whole_space else space[0], "cuda", 2, executor=FakeDevice())

    for trial in tuning.trials:
        assert "enter_postproc" in str(trial.trace) and 32 <= prod(set(thread_counts(trial.schedule))) <= 1024
    assert len(tuning.trials) == 2
