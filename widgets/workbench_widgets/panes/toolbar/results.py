"""The current step's check and latency."""

from __future__ import annotations

from workbench import Target
from workbench.report.display import format_time
from workbench.report.estimate import Estimate
from workbench.runtime import Check, Measurement
from workbench.runtime.vendor.baselines import Baseline
from workbench.schedule.history import Latency
from workbench_widgets.common.formatting import format_rate
from workbench_widgets.panes.toolbar import targets
from workbench_widgets.panes.toolbar.jobs import job_view
from workbench_widgets.runner import Action, Failure, Runner
from workbench_widgets.state import View, WidgetState

_ACTIVITIES: dict[Action | None, str] = {"check": "checking", "measure": "measuring"}


def results_view(state: WidgetState, runner: Runner) -> View:
    """What is running, and all that is known about this step on this target."""
    history = state.history
    here = state.step, state.target
    check = history.result(*here, Check)
    failure = history.result(*here, Failure)
    measurement = history.result(*here, Measurement)
    earlier = history.result(*here, Latency)
    passed = check is not None and check.ok
    latency = _latency(measurement, state.target, runner.baseline) if measurement and passed else None
    return {
        "activity": _ACTIVITIES.get(runner.activity(), ""),
        "job": job_view(state, runner),
        "stopped": runner.stopped(),
        "check": None if check is None else _verdict(check),
        "latency": latency,
        "earlier": f"{format_time(earlier.median_us)} on the {earlier.device}" if earlier and not latency else "",
        "failure": failure.message if failure else "",
    }


def _verdict(check: Check) -> View:
    """A right kernel's error is against float64, and a wrong one's is against the program."""
    error = check.float64_error if check.ok else check.error
    return {
        "ok": check.ok,
        "verdict": check.verdict,
        "error": f"{error:.1g}",
        "where": check.where,
        "detail": check.detail,
    }


def _latency(measurement: Measurement, target: Target, baseline: Baseline | None) -> View:
    return {
        "median": format_time(measurement.median_us),
        "spread": format_time(measurement.spread),
        "rate": format_rate(measurement.gflops),
        "device": measurement.device,
        "cpu": not target.is_gpu,
        "baseline": _against(baseline, measurement) if baseline else None,
        "launches": _launches(measurement),
    }


def _against(baseline: Baseline, measurement: Measurement) -> View:
    speedup = baseline.median_us / measurement.median_us
    return {"ratio": f"{speedup:.3g}×", "name": baseline.name, "median": format_time(baseline.median_us)}


def _launches(measurement: Measurement) -> list[View]:
    longest = max((launch.median_us for launch in measurement.launches), default=0.0) or 1.0
    return [
        {
            "name": launch.name,
            "time": format_time(launch.median_us),
            "share": launch.median_us / longest,
            "setup": launch.setup,
        }
        for launch in measurement.launches
    ]


def caption(results: View, target: Target, estimate: Estimate | None = None) -> str:
    """One line for the saved picture, from what `results_view` returned."""
    parts = [targets.label(target)]
    check = results["check"]
    if check:
        parts.append(check["verdict"] if check["ok"] else "WRONG")
    latency = results["latency"]
    if latency:
        return ", ".join([*parts, f"{latency['median']} on the {latency['device']}"])
    if results["earlier"]:
        parts.append(f"measured earlier: {results['earlier']}")
    if estimate:
        parts.append(estimate.headline)
    return ", ".join(parts)
