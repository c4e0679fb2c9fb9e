"""A measured search on CUDA, on fake devices that agree with the estimate or contradict it."""

from dataclasses import replace
from functools import cache
from itertools import product
from random import Random
from statistics import geometric_mean

import pytest

import workbench as wb
from search.lab import A100, FakeDevice, gpu_knobs, on_gpu, tune
from workbench.search.candidates import make_candidate
from workbench.search.evolution import Evolution
from workbench.search.spaces import KnobSpace, Point

KNOBS = wb.Knobs(
    on_gpu, {"rows": (1, 2, 4, 8), "columns": (1, 2, 4), "down": (1, 2, 4, 8), "across": (1, 2, 4, 8, 16, 32)}
)
SPACE = KnobSpace(KNOBS)
POINTS = [Point().wanting(dict(zip(KNOBS.values, each, strict=True))) for each in product(*KNOBS.values.values())]


@cache
def candidate(point):
    """With a made-up prior, so that these searches stay the same when the estimate's model changes."""
    rows, columns, down, across = (dict(point.values)[name] for name in KNOBS.values)
    loads, idle_lanes = 1 / rows + 1 / columns, max(32 / (down * across), 1)
    prior_us = loads * idle_lanes * (1 + rows * columns * down * across / 2048)
    return replace(make_candidate(SPACE, point, wb.Target(A100)), prior_us=prior_us)


def as_estimated(each):
    return 3 * each.prior_us


def with_a_surprise(each):
    """The estimate is right but for one thing that it does not know: this device is very slow with full warps."""
    config = dict(each.point.values)
    return each.prior_us * (30 if config["down"] * config["across"] >= 32 else 1)


def upside_down(each):
    """The slower by the estimate the faster, but for the slowest few, which include the start."""
    priors = sorted(candidate(point).prior_us for point in POINTS)
    turn = priors[-len(priors) // 8]
    return 1e4 / each.prior_us if each.prior_us < turn else 1e4 / priors[0]


def regret(device, trials, has_prior=True):
    """The best time found over the best that there is, on average over some seeds."""
    found = []
    for seed in range(4):
        evolution = Evolution(SPACE, lambda points: list(map(candidate, points)), Random(seed), has_prior)
        times = []
        batch = evolution.seeds()
        while batch:
            for each in batch:
                times.append(device(each))
                evolution.observe(each.point, each.code, each.features, times[-1], each.prior_us)
            batch = evolution.next_batch(min(8, trials - len(times))) if len(times) < trials else []
        found.append(min(times))
    return geometric_mean(found) / min(device(candidate(point)) for point in POINTS)


def test_a_right_prior_finds_in_a_few_trials_what_a_blind_search_does_not():
    assert regret(as_estimated, 9) - 1 < (regret(as_estimated, 9, has_prior=False) - 1) / 2


@pytest.mark.parametrize("device", [with_a_surprise, upside_down])
def test_a_misleading_prior_is_overcome(device):
    favourites = sorted(map(candidate, POINTS), key=lambda each: each.prior_us)[:4]
    least = min(device(candidate(point)) for point in POINTS)
    assert min(map(device, favourites)) > 5 * least

    assert regret(device, 41) < 1.4


def test_the_first_trials_are_the_estimates_favourites_and_then_one_at_random():
    quick = {}

    def template(**config):
        sch = on_gpu(**config)
        quick[str(config)] = wb.build(sch, A100).estimate(quick=True).us
        return sch

    tuning = tune(wb.Knobs(template, gpu_knobs().values), A100, 8, executor=FakeDevice(target=A100))

    tried = [quick[str(trial.config)] for trial in tuning.trials[1:]]
    ranked = sorted(quick.values())
    assert tried[:3] == ranked[:3] and tried != ranked[:7]
    assert all(trial.estimate is None and trial.us == trial.median_us for trial in tuning.trials)


def test_resumed_trials_correct_the_prior_at_once(tmp_path):
    def time(work):  # the fewer threads the faster, whatever the estimate says
        across, down, _ = work.module.launches[0].block
        return float(across * down)

    def run(trials):
        return tune(gpu_knobs(), A100, trials, records=tmp_path / "r", executor=FakeDevice(target=A100, time=time))

    earlier, later = run(12).trials, run(15).trials

    assert [trial.median_us for trial in later if trial.resumed] == [trial.median_us for trial in earlier]
    assert min(trial.median_us for trial in earlier[1:4]) >= 8
    assert max(trial.median_us for trial in later[12:]) <= 8


def test_a_kernel_outside_the_model_is_still_measured(monkeypatch):
    def outside(kernel, quick):
        raise wb.BuildError("It has no latency.")

    monkeypatch.setattr(wb.Kernel, "estimate", outside)

    tuning = tune(gpu_knobs(), A100, 20, executor=FakeDevice(target=A100))

    assert [trial.status for trial in tuning.trials] == ["ok"] * 20
