"""A search with no GPU. Only large effects are asserted, since the model's figures may move."""

import threading
import time
from dataclasses import replace

import numpy as np
import pytest

import workbench as wb
from search.lab import A100, CPU, FakeDevice, gpu_knobs, on_gpu, tile_knobs, tune
from workbench.runtime.build import build
from workbench.runtime.worker import TimeLimitError
from workbench.search import estimating
from workbench.toolchain.nvrtc_library import NoCompilerError, nvrtc_for


def has_nvrtc():
    try:
        return bool(nvrtc_for(80))
    except NoCompilerError:
        return False


needs_nvrtc = pytest.mark.skipif(not has_nvrtc(), reason="needs NVRTC")


def estimated(start, trials, **options):
    return tune(start, A100, trials, by="estimate", **options)


def multiplies(sch):
    a, b = (np.random.default_rng(0).standard_normal(x.shape, np.float32) for x in sch.original.inputs)
    return np.allclose(wb.build(sch, A100)(a, b), a @ b, atol=1e-3)


@pytest.fixture
def here(monkeypatch):
    """Estimates are made in this process, where a test can reach them."""
    monkeypatch.setattr(estimating, "in_builder", lambda job, *arguments, time_limit: job(*arguments))


def test_a_program_is_searched_from_autoschedule_and_everything_says_estimated(capfd):
    program, heard = wb.ops.matmul(96, 80, 64), []

    tuning = wb.tune(program, A100, 3, by="estimate", on_trial=heard.append)

    assert (tuning.by, tuning.device, tuning.finalists) == ("estimate", "A100", {})
    assert heard == tuning.trials and [trial.number for trial in heard] == [0, 1, 2]
    assert all(t.median_us is None and t.spread is None and t.us == t.estimate.us for t in heard)
    assert tuning.baseline == wb.build(wb.autoschedule(program, A100), A100).estimate()
    assert tuning.best_trial.estimate == wb.build(tuning.best, A100).estimate()
    assert tuning.best_trial.us == min(trial.us for trial in heard) <= tuning.baseline.us
    assert tuning.best.original is program and multiplies(tuning.best)
    for text in (repr(tuning), tuning._repr_html_(), repr(heard[1]), capfd.readouterr().err):
        assert "estimated" in text and "≈" in text and " on the " not in text
    assert "No kernel was run" in repr(tuning)


def test_a_hand_schedule_is_the_start_and_its_factors_are_improved():
    sch = on_gpu(rows=2, columns=2, down=2, across=2, side=256)
    before = str(sch)

    tuning = estimated(sch, 5)

    assert str(sch) == str(tuning.trials[0].schedule) == before
    assert 2 * tuning.best_trial.us < tuning.baseline.us and multiplies(tuning.best)


def test_many_are_screened_and_only_the_promising_are_compiled():
    quick = {}

    def template(**config):
        sch = on_gpu(**config)
        quick[str(config)] = wb.build(sch, A100).estimate(quick=True).us
        return sch

    tuning = estimated(wb.Knobs(template, gpu_knobs().values), 5)

    assert len(quick) > 4 * len(tuning.trials)
    assert [quick[str(trial.config)] for trial in tuning.trials[1:]] == sorted(quick.values())[:4]
    assert 10 * tuning.best_trial.us < tuning.baseline.us


@needs_nvrtc
def test_the_compiled_estimate_decides_though_the_quick_one_misses_the_spills(monkeypatch):
    def template(rows):
        return on_gpu(rows, 4, 32, 32, side=4096)  # 1,024 threads have 64 registers each

    monkeypatch.setattr("workbench.search.candidates._prior_us", lambda kernel: 1e9 / len(kernel.source))

    tuning = estimated(wb.Knobs(template, {"rows": (2, 32)}), 2)

    modest, spilling = tuning.trials
    assert modest.estimate.compiled and "spills" in spilling.estimate.limits
    assert tuning.best_trial is modest


def test_a_seed_fixes_the_search_whichever_trial_compiles_first(monkeypatch):
    def configs(seed, slow):
        def delayed(work, time_limit):
            started.append(work)
            time.sleep(0.05 * (len(started) % 2 == slow))
            return estimate_trial(work, time_limit)

        started = []
        monkeypatch.setattr(estimating, "estimate_trial", delayed)
        return [(trial.config, trial.us) for trial in estimated(knobs, 10, seed=seed).trials]

    estimate_trial = estimating.estimate_trial
    knobs = wb.Knobs(on_gpu, {"rows": (1, 2, 3, 4), "columns": (1, 2), "down": (1, 2, 4), "across": (1, 2, 4, 8, 32)})

    assert configs(1, slow=0) == configs(1, slow=1) != configs(2, slow=0)


def test_with_no_nvrtc_the_quick_estimates_decide(here, monkeypatch):
    monkeypatch.setattr("workbench.toolchain.nvrtc_library._installed", lambda preferred: iter(()))

    tuning = estimated(gpu_knobs(), 3)

    assert [trial.estimate.compiled for trial in tuning.trials] == [False] * 3
    assert tuning.best_trial.us == wb.build(tuning.best, A100).estimate(quick=True).us < tuning.baseline.us / 10
    assert "NVRTC" in repr(tuning) and "NVRTC" in " ".join(tuning.baseline.doubts)


@needs_nvrtc
def test_a_kernel_that_does_not_compile_or_takes_too_long_costs_one_trial(here, monkeypatch):
    def damaged(sch, target):
        kernel = build(sch, target)
        if kernel.module.launches[0].block[0] == 32:
            kernel.module = replace(kernel.module, source=kernel.source + "<not CUDA>")
        return kernel

    def slow_with_16(module):
        if module.launches[0].block[0] == 16:
            raise TimeLimitError("Stopped at the time limit.")
        return compile_cuda(module)

    compile_cuda = estimating.compile_cuda
    monkeypatch.setattr("workbench.search.candidates.build", damaged)
    monkeypatch.setattr(estimating, "compile_cuda", slow_with_16)

    tuning = estimated(wb.Knobs(on_gpu, {"across": (1, 8, 16, 32)}), 8)

    assert {t.config["across"]: t.status for t in tuning.trials} == {1: "ok", 8: "ok", 16: "timeout", 32: "refused"}
    assert all(t.estimate is None and t.us is None and t.message for t in tuning.trials if not t.ok)
    assert tuning.best_trial.config == {"across": 8}


def test_it_neither_writes_nor_reads_the_records(tmp_path, monkeypatch):
    path, knobs = tmp_path / "default", gpu_knobs(key="mm")
    monkeypatch.setenv("WORKBENCH_RECORDS", str(path))
    first = estimated(knobs, 2)
    assert not path.exists()

    measured = tune(knobs, A100, 2, records=True, executor=FakeDevice("A100", A100, time=lambda work: 0.001))
    stored = path.read_bytes()
    again = estimated(knobs, 2)

    assert not any(trial.resumed or trial.estimate for trial in measured.trials) and measured.by == "measurement"
    assert [trial.us for trial in again.trials] == [trial.us for trial in first.trials]
    assert path.read_bytes() == stored


@pytest.mark.parametrize("how", ["stop", "interrupt"])
def test_stopping_keeps_the_finished_trials(how):
    stop = threading.Event()

    def enough(trial):
        if trial.number == 2 and how == "interrupt":
            raise KeyboardInterrupt
        if trial.number == 2:
            stop.set()

    tuning = estimated(gpu_knobs(), 30, stop=stop, on_trial=enough)

    assert tuning.stopped and 3 <= len(tuning.trials) <= 9 and "(stopped)" in repr(tuning)
    assert tuning.best_trial.us == min(trial.us for trial in tuning.trials)


def test_a_knobs_value_stays_text_in_html():
    tuning = estimated(wb.Knobs(lambda name: on_gpu(), {"name": ["<b>"]}), 1)

    assert "&lt;b&gt;" in tuning._repr_html_() and "<b>" not in tuning._repr_html_()


def test_a_space_in_which_nothing_builds_says_why():
    with pytest.raises(wb.WorkbenchError, match=r"No candidate can be built and estimated.*bound"):
        estimated(tile_knobs(), 4)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        ({"by": "estimates"}, 'by must be "measurement" or "estimate"'),
        ({"by": None}, "by must be"),
        ({"target": CPU}, "only for NVIDIA's GPUs"),
        ({"target": "opencl"}, "only for NVIDIA's GPUs"),
        ({"records": True}, "only measurements"),
        ({"records": "estimates.sqlite"}, "only measurements"),
        ({"executor": FakeDevice()}, "takes no executor"),
    ],
)
def test_arguments_that_make_no_sense_are_refused(arguments, complaint):
    with pytest.raises(wb.WorkbenchError, match=complaint):
        tune(**{"program": wb.ops.matmul(8, 8, 8), "target": A100, "by": "estimate", **arguments})
