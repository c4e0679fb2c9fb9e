"""The plots of the current step. Only the one whose tab is open is drawn."""

from __future__ import annotations

from functools import partial

from workbench.runtime import Check, Measurement
from workbench_widgets.common.latencies import comparable_latencies, device_model
from workbench_widgets.panes.latency import plots
from workbench_widgets.runner import Runner
from workbench_widgets.state import View, WidgetState


class LatencyPane:
    def __init__(self, state: WidgetState, runner: Runner) -> None:
        self._state = state
        self._runner = runner

    def view(self) -> View:
        """Each plot is SVG, "" where there is nothing to plot, or None while it is being drawn."""
        return {"stamp": self._state.stamp, "steps": self._by_step(), "roofline": self._roofline()}

    def _by_step(self) -> str | None:
        state = self._state
        history = state.history
        latencies = comparable_latencies(history, state.target)
        if not latencies:
            return ""
        if not state.wants("steps"):
            return None
        branch = set(history.line())
        points = []
        for step in sorted(latencies, key=history.number):
            latency = latencies[step]
            point = plots.Point(
                history.number(step),
                latency.median_us,
                latency.spread_us,
                on_branch=step in branch,
                current=step is state.step,
            )
            points.append(point)
        any_latency = next(iter(latencies.values()))
        arguments = tuple(points), device_model(any_latency.device), self._runner.baseline
        return state.background.get("slow", "steps", arguments, partial(plots.by_step, *arguments))

    def _roofline(self) -> str | None:
        state = self._state
        kernel = state.built
        if isinstance(kernel, str):
            return ""
        if kernel is None or not state.wants("roofline"):
            return None
        check = state.history.result(state.step, state.target, Check)
        passed = check is not None and check.ok
        measurement = state.history.result(state.step, state.target, Measurement) if passed else None
        baseline = self._runner.baseline
        tensor_cores = any(site.block.intrinsic and site.block.reducer for site in kernel.program.sites)
        key = state.step, state.target, measurement, baseline
        return state.background.get(
            "slow", "roofline", key, lambda: plots.roofline(kernel.report(), measurement, baseline, tensor_cores)
        )
