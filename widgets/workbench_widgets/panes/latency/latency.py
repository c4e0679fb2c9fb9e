"""The plots of the current step. Only the one whose tab is open is drawn."""

from __future__ import annotations

from functools import partial

from workbench.runtime import Check, Measurement
from workbench.schedule.step import Step
from workbench_widgets.common.latencies import comparable_latencies, device_model
from workbench_widgets.panes.latency import plots
from workbench_widgets.runner import Runner
from workbench_widgets.state import View, WidgetState


class LatencyPane:
    def __init__(self, state: WidgetState, runner: Runner) -> None:
        self._state = state
        self._runner = runner
        self._drawn = "", ""  # the last plot by step, after its stamp

    def view(self) -> View:
        """Each plot is SVG, "" where there is nothing to plot, or None while it is being drawn."""
        return {"stamp": self._state.stamp, "steps": self._by_step(), "roofline": self._roofline()}

    def _by_step(self) -> str | None:
        state = self._state
        history = state.history
        latencies = comparable_latencies(history, state.target)
        estimates = {}
        for step, estimate in state.all_estimates().items():
            if step not in latencies and estimate.us:  # a call takes no time if all its launches are setup
                estimates[step] = estimate
        if not latencies and not estimates:
            return ""
        if not state.wants("steps"):
            return None
        branch = set(history.line())

        def point(step: Step, us: float, below: float, above: float) -> plots.Point:
            return plots.Point(history.number(step), us, below, above, step in branch, current=step is state.step)

        measured, estimated = [], []
        device = card = ""
        for step, latency in latencies.items():
            measured.append(point(step, latency.median_us, latency.spread_us, latency.spread_us))
            device = device_model(latency.device)
        for step, estimate in estimates.items():
            estimated.append(point(step, estimate.us, estimate.us - estimate.low_us, estimate.high_us - estimate.us))
            card = estimate.card
        arguments = tuple(sorted(measured)), device, tuple(sorted(estimated)), card, self._runner.baseline
        svg = state.background.get("slow", "steps", arguments, partial(plots.by_step, *arguments))
        if svg is not None:
            self._drawn = state.stamp, svg
        # Other steps' estimates come one by one, and the plot must not blink at each.
        stamp, drawn = self._drawn
        return drawn if stamp == state.stamp else None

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
        estimate = None if measurement else state.estimate(state.step)

        def draw() -> str:
            return plots.roofline(kernel.report(), measurement, estimate, baseline, tensor_cores)

        key = state.step, state.target, measurement, estimate, baseline
        return state.background.get("slow", "roofline", key, draw)
