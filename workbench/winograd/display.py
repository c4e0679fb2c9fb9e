"""A comparison of convolution methods, as a table and as a figure."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import TYPE_CHECKING, Any

from workbench.report.display import format_time
from workbench.report.estimate import Estimate
from workbench.report.estimate.results import format_estimate

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")  # told apart with any colour vision
_GREY = "#8C8C8C"


@dataclass(frozen=True, slots=True)
class Method:
    """One row of a comparison. What was not found for it is None."""

    name: str
    """Such as "direct" or "F(4, 3)"."""
    points: tuple[str, ...]
    """Its interpolation points, but for infinity."""
    saving: float | None
    """Direct convolution's multiplications over those of the batched matmul, for whole tiles."""
    saving_here: float | None
    """The same, with this layer's partial tiles."""
    error_fp32: float | None
    """The relative error in float32, against float64. It is infinite on overflow."""
    error_fp16: float | None
    """The same in float16."""
    median_us: float | None = None
    """The measured latency of a call, in microseconds."""
    stages_us: Mapping[str, float] = field(default_factory=dict)
    """The latency of each launch, by name."""
    setup_us: float = 0.0
    """The time of the launches that run once for constant weights."""
    estimate: Estimate | None = None
    """For a CUDA target that this machine cannot time, the estimate. The three fields above are then empty."""

    @property
    def _total_us(self) -> float | None:
        return self.estimate.us if self.estimate else self.median_us

    @property
    def _launches_us(self) -> Mapping[str, float]:
        if self.estimate:
            return {launch.name: launch.us for launch in self.estimate.launches if not launch.setup}
        return self.stages_us

    def _latency(self, us: float | None) -> str:
        if not us:
            return ""
        return format_estimate(us) if self.estimate else format_time(us)


def _error(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:.1e}" if isfinite(value) else "overflows"


def _saving(value: float | None) -> str:
    return "" if value is None else f"{value:.2f}×"


@dataclass(frozen=True, repr=False)
class Comparison:
    """Methods of convolution for one layer. It displays as a table."""

    layer: str
    """The layer's sizes and layout, as text."""
    methods: tuple[Method, ...]
    """The numbers, a row for each method."""
    timed_on: str | None
    """Where and how latency was measured, or None if it was not."""
    estimated_for: str | None = None
    """For which card and how latency was estimated instead, or None if it was not."""

    @property
    def _has_latency(self) -> bool:
        return bool(self.timed_on or self.estimated_for)

    @property
    def _caption(self) -> str:
        if self.estimated_for:
            return f"{self.layer}. Latency estimated for {self.estimated_for}; not measured."
        where = f"on the {self.timed_on}" if self.timed_on else "not measured"
        return f"{self.layer}. Latency {where}."

    @property
    def _stages(self) -> list[str]:
        """The launches of the methods that have several."""
        names: list[str] = []
        for method in self.methods:
            if len(method._launches_us) > 1:
                names += method._launches_us
        return list(dict.fromkeys(names))

    def _cells(self) -> list[list[str]]:
        timing = [*self._stages, "total"] if self._has_latency else []
        rows = [["method", "points", "fewer multiplies", "in this layer", "fp32 error", "fp16 error", *timing]]
        for method in self.methods:
            savings = [_saving(method.saving), _saving(method.saving_here)]
            errors = [_error(method.error_fp32), _error(method.error_fp16)]
            times = {**method._launches_us, "total": method._total_us}
            latencies = [method._latency(times.get(name)) for name in timing]
            rows.append([method.name, ", ".join(method.points), *savings, *errors, *latencies])
        return rows

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [self._caption]
        for row in rows:
            cells = map(str.ljust, row, widths)
            lines.append("  ".join(cells).rstrip())
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            tagged = "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells)
            return f"<tr>{tagged}</tr>"

        head, *rows = self._cells()
        caption = html.escape(self._caption)
        body = "".join(line(row, "td") for row in rows)
        return f"<table><caption>{caption}</caption><thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"

    def plot(self) -> Figure:
        """A matplotlib figure of savings, errors and latency by stage, with a row for each method."""
        from matplotlib.figure import Figure

        columns = 3 if self._has_latency else 2
        figure = Figure(figsize=(4 * columns, 1.5 + 0.42 * len(self.methods)), layout="constrained")
        panels = figure.subplots(1, columns, sharey=True)
        self._plot_savings(panels[0])
        self._plot_errors(panels[1])
        if self._has_latency:
            self._plot_latency(panels[2])
        panels[0].set_yticks(range(len(self.methods)), [m.name for m in self.methods], parse_math=False)
        panels[0].invert_yaxis()
        for panel in panels:
            panel.spines[["top", "right"]].set_visible(False)
            if panel.get_legend_handles_labels()[0]:
                panel.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4, frameon=False, columnspacing=1)
        figure.suptitle(self._caption, fontsize="medium", parse_math=False)
        return figure

    def _plot_savings(self, panel: Axes) -> None:
        rows = [(n, m.saving, m.saving_here) for n, m in enumerate(self.methods) if m.saving and m.saving_here]
        places, whole, here = zip(*rows, strict=True)
        panel.barh(places, whole, 0.6, color=_COLOURS[0], alpha=0.3, label="whole tiles")
        bars = panel.barh(places, here, 0.6, color=_COLOURS[0], label="this layer")
        panel.bar_label(bars, fmt="%.2f×", padding=-36, color="white")
        panel.set_xlabel("times fewer multiplications")

    def _plot_errors(self, panel: Axes) -> None:
        series = (
            ("fp32", "o", _COLOURS[0], [method.error_fp32 for method in self.methods]),
            ("fp16", "s", _COLOURS[1], [method.error_fp16 for method in self.methods]),
        )
        for label, marker, colour, errors in series:
            by_row = {row: error for row, error in enumerate(errors) if error and isfinite(error)}
            panel.plot(list(by_row.values()), list(by_row), marker, color=colour, label=label)
        panel.set(xscale="log", xlabel="relative error against float64")
        panel.grid(axis="x", alpha=0.3)

    def _plot_latency(self, panel: Axes) -> None:
        ends = [0.0] * len(self.methods)
        look: dict[str, Any] = {"hatch": "//", "edgecolor": "white"} if self.estimated_for else {}
        for number, stage in enumerate(self._stages):
            times = [m._launches_us.get(stage, 0.0) for m in self.methods]
            colour = _COLOURS[number % len(_COLOURS)]
            panel.barh(range(len(ends)), times, 0.6, left=ends, color=colour, label=stage, **look)
            ends = [end + time for end, time in zip(ends, times, strict=True)]
        for n, (method, end) in enumerate(zip(self.methods, ends, strict=True)):
            total = method._total_us or 0.0
            if not end:
                panel.barh(n, total, 0.6, color=_GREY, **look)
            tip = (end or total, n)
            panel.annotate(method._latency(total), tip, xytext=(4, 0), textcoords="offset points", va="center")
        panel.set_xlabel("estimated latency, µs" if self.estimated_for else "latency, µs")
        panel.margins(x=0.2)
