"""The current step's check and latency, and the plots."""

from __future__ import annotations

import re

from workbench import History, Kernel, Target
from workbench.runtime import Check, Measurement
from workbench.runtime.results import format_time
from workbench.runtime.vendor.baselines import Baseline
from workbench.schedule.history import Latency
from workbench.schedule.step import Step
from workbench_widgets import plots, targets
from workbench_widgets.desk import Desk, View
from workbench_widgets.runner import Failure, Runner


def format_rate(gflops: float) -> str:
    if not gflops:
        return ""
    return f"{gflops / 1000:.3g} TFLOP/s" if gflops >= 999.5 else f"{gflops:.3g} GFLOP/s"


def hardware(device: str) -> str:
    """A timing's device, less the number of threads, which is the schedule's choice."""
    return re.sub(r", \d+ threads?\b", "", device)


def comparable(history: History, target: Target) -> dict[Step, Latency]:
    """The latencies that may stand side by side: those of the device model that has timed a step last."""
    found = {step: latency for step, timed, latency in history.results(Latency) if timed == target.without_card}
    last = next((hardware(latency.device) for latency in reversed(found.values())), "")
    return {step: latency for step, latency in found.items() if hardware(latency.device) == last}


def results(desk: Desk, runner: Runner) -> View:
    """All that is known about this step on this target, and nothing about any other."""
    history, here = desk.history, (desk.step, desk.target)
    check, failure = history.result(*here, Check), history.result(*here, Failure)
    measurement, earlier = history.result(*here, Measurement), history.result(*here, Latency)
    passed = check is not None and check.ok
    return {
        "activity": runner.activity(),
        "check": None if check is None else _verdict(check),
        "latency": _figures(measurement, desk.target, runner.baseline) if measurement and passed else None,
        "earlier": f"{format_time(earlier.median_us)} on the {earlier.device}" if earlier and not measurement else "",
        "failure": failure.message if failure else "",
    }


def _verdict(check: Check) -> View:
    """A right kernel's error is against float64, and a wrong one's is against the program."""
    return {
        "ok": check.ok,
        "verdict": check.verdict,
        "error": f"{check.float64_error if check.ok else check.error:.1g}",
        "where": check.where,
        "detail": check.detail,
    }


def _figures(measurement: Measurement, target: Target, baseline: Baseline | None) -> View:
    longest = max((launch.median_us for launch in measurement.launches), default=0.0) or 1.0
    return {
        "median": format_time(measurement.median_us),
        "spread": format_time(measurement.spread),
        "rate": format_rate(measurement.gflops),
        "device": measurement.device,
        "cpu": not target.is_gpu,
        "baseline": baseline
        and {
            "ratio": f"{baseline.median_us / measurement.median_us:.3g}×",
            "name": baseline.name,
            "median": format_time(baseline.median_us),
        },
        "launches": [
            {
                "name": each.name,
                "time": format_time(each.median_us),
                "share": each.median_us / longest,
                "setup": each.setup,
            }
            for each in measurement.launches
        ],
    }


def figures(desk: Desk, runner: Runner) -> View:
    """Each plot is SVG, "" where there is nothing to plot, or None while it is being drawn."""
    return {"stamp": desk.stamp, "steps": _by_step(desk, runner), "roofline": _roofline(desk, runner)}


def _by_step(desk: Desk, runner: Runner) -> str | None:
    history, found = desk.history, comparable(desk.history, desk.target)
    if not found:
        return ""
    if not desk.wants("steps"):
        return None
    line = set(history.line())
    points = tuple(
        plots.Point(history.number(step), found[step].median_us, found[step].spread_us, step in line, step is desk.step)
        for step in sorted(found, key=history.number)
    )
    arguments = points, hardware(next(iter(found.values())).device), runner.baseline
    return desk.background.get("slow", "steps", arguments, lambda: plots.by_step(*arguments))


def _roofline(desk: Desk, runner: Runner) -> str | None:
    kernel, target = desk.built, desk.target
    if isinstance(kernel, str):
        return ""
    if not isinstance(kernel, Kernel) or not desk.wants("roofline"):
        return None
    passed = desk.history.result(desk.step, target, Check)
    measurement = desk.history.result(desk.step, target, Measurement) if passed else None
    baseline = runner.baseline
    key = desk.step, target, measurement, baseline
    mma = any(site.block.intrinsic and site.block.reducer for site in kernel.program.sites)
    return desk.background.get(
        "slow", "roofline", key, lambda: plots.roofline(kernel.report(), measurement, baseline, mma)
    )


def caption(shown: View, target: Target) -> str:
    """One line for the picture, from what `results` returned."""
    parts = [targets.label(target)]
    if check := shown["check"]:
        parts.append(check["verdict"] if check["ok"] else "WRONG")
    if latency := shown["latency"]:
        parts.append(f"{latency['median']} on the {latency['device']}")
    return ", ".join(parts)
