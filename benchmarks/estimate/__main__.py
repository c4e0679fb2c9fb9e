"""python -m benchmarks.estimate FOLDER: fits the estimate to published timings, and tests it on others.

The timings are those of the FAIR Benchmark Hub for Auto-Tuning, by Floris-Jan Willemsen, Rob V. van Nieuwpoort and Ben
van Werkhoven (AutoTuningAssociation/benchmark_hub, doi:10.5281/zenodo.15364124). They are not part of this project.
"""

import argparse
import os
import sys
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from scipy.stats import spearmanr

import workbench as wb
from benchmarks.estimate import hopper
from benchmarks.estimate.published import MATMUL, STENCIL, Configuration, Family, Table, read_tables
from benchmarks.hardware.refit import timing_of
from workbench.report.estimate.constants import ANY_CARD, Calibration, Constants, store_calibrations
from workbench.report.estimate.fitting import Timing, calibrate, spread_of
from workbench.report.estimate.kernels import estimate_launch

FITTED = ("boost", "issue", "l2_rate", "latency", "spill_load", "spill_store", "contention", "hiding")
_TOP = 5


@dataclass(frozen=True)
class Sample:
    """A table's timings: some to fit, and others to test on, with their machine code and without."""

    table: Table
    to_fit: list[Timing]
    to_test: list[Timing]
    uncompiled: list[Timing]


def _prepared(family: Family, card: str, configuration: Configuration, us: float) -> tuple[Timing, Timing] | None:
    try:
        kernel = wb.build(family.schedule(*configuration), wb.Target("cuda", card=card))
        return timing_of(kernel, us), timing_of(kernel, us, compiled=False)
    except wb.WorkbenchError as error:
        print(f"Passing over the {family.name} {configuration} on the {card}: {error}", file=sys.stderr)
        return None


def _sample(table: Table, to_fit: int, to_test: int, pool: ProcessPoolExecutor) -> Sample:
    configurations = table.shuffled()
    to_test = min(to_test, len(configurations) // 2)
    if to_test < _TOP:
        raise wb.WorkbenchError(f"{to_test} {table.family.name} timings are too few to test on for the {table.card}.")
    to_fit = min(to_fit, len(configurations) - to_test)
    chosen = configurations[: to_fit + to_test]
    jobs = [pool.submit(_prepared, table.family, table.card, each, table.times[each]) for each in chosen]
    pairs = [job.result() for job in jobs]
    tested = [pair for pair in pairs[to_fit:] if pair]
    fitted = [pair for pair in pairs[:to_fit] if pair]
    return Sample(table, [pair[0] for pair in fitted], [pair[0] for pair in tested], [pair[1] for pair in tested])


def _for_any_card(samples: Iterable[Sample]) -> Calibration:
    return calibrate(ANY_CARD, [timing for sample in samples for timing in sample.to_fit], Constants(), FITTED)


def _for_card(card: str, samples: Sequence[Sample], general: Calibration) -> Calibration:
    """Only its clock is its own. Each family has the same say in its range, however few its timings."""
    families = [sample.to_fit for sample in samples if sample.table.card == card]
    own = calibrate(card, [timing for timings in families for timing in timings], general.constants, ["clock"])
    spreads = [spread_of(timings, own.constants) for timings in families]
    return replace(own, spread=round(sum(spreads) / len(spreads), 3))


def _row(sample: Sample, calibration: Calibration, compiled: bool = True) -> str:
    timings = sample.to_test if compiled else sample.uncompiled
    measured = np.array([timing.us for timing in timings])
    why_uncompiled = None if compiled else "it is a quick estimate"
    estimates = [estimate_launch(each.launches[0], each.gpu, calibration, why_uncompiled)[0] for each in timings]
    estimated = np.array([each.us for each in estimates])
    covered = np.mean([each.low_us <= us <= each.high_us for each, us in zip(estimates, measured, strict=True)])
    regret = measured[np.argsort(estimated, kind="stable")[:_TOP]].min() / measured.min() - 1
    return (
        f"  {sample.table.family.name:<8}{sample.table.card:<16}{len(timings):>5}"
        f"{np.median(abs(estimated / measured - 1)):>14.1%}{spearmanr(estimated, measured).statistic:>8.3f}"
        f"{regret:>+14.1%}{covered:>10.0%}"
    )


def _print_tests(samples: Sequence[Sample], general: Calibration, own: dict[str, Calibration]) -> None:
    print(f"{'':<26}kernels  median error  rank   best of top {_TOP}  in range")
    print("Configurations left out of the fit")
    for sample in samples:
        print(_row(sample, own[sample.table.card]))
    print("The same, with nothing compiled")
    for sample in samples:
        print(_row(sample, own[sample.table.card], compiled=False))
    if len(own) > 1:
        print("A card left out of the fit")
        without = {card: _for_any_card(each for each in samples if each.table.card != card) for card in own}
        for sample in samples:
            print(_row(sample, without[sample.table.card]))
    matmuls = [sample for sample in samples if sample.table.family is MATMUL]
    if 0 < len(matmuls) < len(samples):
        print("The stencil, fitted on matmuls alone")
        from_matmuls = _for_any_card(matmuls)
        for sample in samples:
            if sample.table.family is STENCIL:
                print(_row(sample, from_matmuls))

    print("Kernels timed on an H200, which are in no fit")
    errors = []
    for name, kernel, us in hopper.kernels():
        estimated = timing_of(kernel, us).estimate_us(general.constants)
        errors.append(estimated / us - 1)
        print(f"  {name:<32}{us:>8.1f} µs measured{estimated:>9.1f} estimated{errors[-1]:>+7.0%}")
    print(f"  median error {np.median(np.abs(errors)):.1%}")


def _print_cost() -> None:
    print("The cost of an estimate of a tiled matmul, compiling included")
    target = wb.Target("cuda", card="RTX 3090")
    wb.build(wb.autoschedule(wb.ops.matmul(64, 64, 64), target), target).estimate()  # starts the worker
    for size in (1024, 16384):
        schedules = {
            "the published family's": MATMUL.schedule(64, 64, 16, 16, 16, 16, 4, 4, 1, 1, size),
            "autoschedule's": wb.autoschedule(wb.ops.matmul(size, size, size), target),
        }
        for name, sch in schedules.items():
            kernel = wb.build(sch, target)
            began = time.perf_counter()
            kernel.estimate()
            between = time.perf_counter()
            kernel.estimate(quick=True)
            times = f"{(between - began) * 1000:.0f} ms; quick, {(time.perf_counter() - between) * 1000:.0f} ms"
            print(f"  {name}, {size}³: {times}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.estimate", description=__doc__)
    parser.add_argument("folder", type=Path, help="of Kernel Tuner's cache files")
    parser.add_argument("--matmuls", type=int, nargs=2, default=(500, 300), metavar=("FIT", "TEST"), help="for a card")
    parser.add_argument("--stencils", type=int, nargs=2, default=(20, 100), metavar=("FIT", "TEST"), help="for a card")
    parser.add_argument("--write", action="store_true", help="store the fitted constants in the workbench")
    options = parser.parse_args(arguments)
    if min(*options.matmuls, *options.stencils) < _TOP:
        parser.error(f"each count must be at least {_TOP}")

    with ProcessPoolExecutor() as pool:
        samples = []
        for table in read_tables(options.folder):
            to_fit, to_test = options.matmuls if table.family is MATMUL else options.stencils
            samples.append(_sample(table, to_fit, to_test, pool))
    general = _for_any_card(samples)
    own = {card: _for_card(card, samples, general) for card in sorted({sample.table.card for sample in samples})}
    print(general.constants)
    print("Each card's clock, as a factor:", {card: each.constants.clock for card, each in own.items()})
    _print_tests(samples, general, own)
    with TemporaryDirectory() as empty:
        os.environ["WORKBENCH_CACHE_DIR"] = empty
        _print_cost()
    if options.write:
        store_calibrations(general, *own.values())


if __name__ == "__main__":
    try:
        main()
    except wb.WorkbenchError as error:
        sys.exit(str(error))
