"""Latency by step, and the roofline, drawn by matplotlib as SVG that follows the theme."""

from __future__ import annotations

import io
import threading
from bisect import bisect
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from workbench import Target
from workbench.report.display import format_time
from workbench.report.estimate import Estimate
from workbench.report.estimate.results import format_estimate
from workbench.runtime import Measurement, Report
from workbench.runtime.vendor.baselines import Baseline
from workbench_widgets.common.drawing import PALETTE, themed

_SIZE = 6.0, 1.85  # inches
_TEXT: dict[str, Any] = {"fontsize": 8.5, "color": PALETTE["muted"], "parse_math": False, "usetex": False}
_SERIES = (("grid", "o"), ("reduce", "s"), ("thread", "^"), ("virtual", "D"), ("ink", "v"))
_MEASURED: dict[str, Any] = {"color": PALETTE["grid"], "marker": "o", "markersize": 4.5, "linewidth": 1.3}
_ESTIMATED: dict[str, Any] = {
    "color": PALETTE["virtual"],
    "marker": "D",
    "markersize": 4.5,
    "markerfacecolor": PALETTE["card"],
    "linewidth": 1.1,
    "linestyle": "--",
}
_matplotlib_lock = threading.Lock()


@dataclass(frozen=True, slots=True, order=True)
class Point:
    """A step's time, and how far its spread or range reaches. It is `on_branch` if it is on the current branch."""

    number: int
    us: float
    below_us: float
    above_us: float
    on_branch: bool
    current: bool


@contextmanager
def _axes() -> Iterator[Axes]:
    """No pyplot and no rcParams: those belong to the user's own plots."""
    with _matplotlib_lock:
        axes = Figure(_SIZE).add_axes((0.125, 0.215, 0.86, 0.76))
        axes.set_yscale("log")
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(PALETTE["line"])
        axes.tick_params(color=PALETTE["line"], labelcolor=PALETTE["muted"], labelsize=8.5, length=2.5)
        axes.grid(axis="y", color=PALETTE["block"], linewidth=0.8)
        axes.set_axisbelow(True)
        yield axes


def _svg(axes: Axes) -> str:
    low, high = axes.get_ylim()
    ticks_in_a_decade = (1.0,) if high > 60 * low else (1.0, 2.0, 5.0)
    axes.yaxis.set_major_locator(LogLocator(subs=ticks_in_a_decade))
    axes.yaxis.set_minor_locator(NullLocator())
    output = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(output, format="svg", transparent=True)
    return themed(output.getvalue())


def _mark_level(axes: Axes, level: float, label: str) -> None:
    axes.axhline(level, color=PALETTE["thread"], linestyle=(0, (4, 2)), linewidth=1)
    style: dict[str, Any] = _TEXT | {"color": PALETTE["thread"]}
    axes.annotate(
        label, (0.01, level), xycoords=("axes fraction", "data"), xytext=(0, 3), textcoords="offset points", **style
    )


def by_step(
    measured: Sequence[Point], device: str, estimated: Sequence[Point], card: str, baseline: Baseline | None
) -> str:
    """Each series is in the order of its steps. No line joins an estimate to a measurement."""
    points = sorted([*measured, *estimated])
    times = [point.us for point in measured]
    for point in estimated:
        times += [point.us - point.below_us, point.us + point.above_us]
    with _axes() as axes:
        _draw_series(axes, measured, _MEASURED, format_time)
        for run in _runs_between(estimated, measured):
            _draw_series(axes, run, _ESTIMATED, format_estimate)
        if baseline:
            times.append(baseline.median_us)
            _mark_level(axes, baseline.median_us, f"{baseline.name} {format_time(baseline.median_us)}")

        # The axis is logarithmic, so the room for the labels is a factor.
        room = max(max(times) / min(times), 20) ** 0.22
        axes.set_ylim(min(times) / room**0.6, max(times) * room * 1.2)
        first, last = points[0].number, points[-1].number
        margin = 0.5 + 0.06 * (last - first)
        axes.set_xlim(first - margin, last + margin)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_time(value)))
        others = "" if all(point.on_branch for point in points) else "; grey and unjoined: other branches"
        axes.set_xlabel(f"step{others}", labelpad=2, **_TEXT)
        keys = []
        if measured:
            keys.append(Line2D([], [], label=f"measured on the {device:.{36 if estimated else 64}}", **_MEASURED))
        if estimated:
            keys.append(Line2D([], [], label=f"estimated for {card:.24}, with range", **_ESTIMATED))
        _legend_above(axes, keys)
        return _svg(axes)


def _runs_between(estimated: Sequence[Point], measured: Sequence[Point]) -> list[list[Point]]:
    """The estimates, cut at each measured step of the branch: a line past that step would give it a second time."""
    cuts = [point.number for point in measured if point.on_branch]
    return [list(run) for _, run in groupby(estimated, key=lambda point: bisect(cuts, point.number))]


def _legend_above(axes: Axes, keys: Sequence[Line2D]) -> None:
    axes.set_position((0.125, 0.215, 0.86, 0.68))
    spacing: dict[str, Any] = {"borderaxespad": 0, "borderpad": 0.1, "columnspacing": 1, "handletextpad": 0.4}
    legend = axes.legend(
        handles=keys, loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, fontsize=8.5, **spacing
    )
    for text in legend.get_texts():
        text.set(**_TEXT)


def _draw_series(axes: Axes, points: Sequence[Point], style: dict[str, Any], written: Callable[[float], str]) -> None:
    aside = style | {"color": PALETTE["muted"], "linestyle": "", "markersize": 3.5}
    _draw_points(axes, [point for point in points if not point.on_branch], aside)
    _draw_points(axes, [point for point in points if point.on_branch], style)
    for point in points:
        if point.current:
            _mark_current(axes, point, style, written(point.us))


def _draw_points(axes: Axes, points: Sequence[Point], style: dict[str, Any]) -> None:
    if not points:
        return
    numbers = [point.number for point in points]
    times = [point.us for point in points]
    spreads = [[point.below_us for point in points], [point.above_us for point in points]]
    axes.errorbar(numbers, times, spreads, elinewidth=0.6, **style)


def _mark_current(axes: Axes, point: Point, style: dict[str, Any], time: str) -> None:
    axes.plot(point.number, point.us, style["marker"], markersize=10, mfc="none", color=style["color"])
    label = {"xytext": (0, 10), "textcoords": "offset points", "ha": "center", **_TEXT, "color": PALETTE["ink"]}
    backing = {"facecolor": PALETTE["card"], "edgecolor": "none", "pad": 0.5}
    slant = "italic" if style is _ESTIMATED else "normal"
    axes.annotate(time, (point.number, point.us), bbox=backing, fontstyle=slant, **label)


@dataclass(frozen=True, slots=True)
class _Roof:
    """The most that a GPU can compute, at each number of operations per byte."""

    tflops: float
    memory_gb_per_s: float
    label: str

    @property
    def ridge(self) -> float:
        """The intensity at which memory stops being the limit."""
        return self.tflops * 1000 / self.memory_gb_per_s

    def gflops(self, intensity: float) -> float:
        return min(self.tflops * 1000, intensity * self.memory_gb_per_s)


def _roof_of(target: Target, tensor_cores: bool) -> _Roof | None:
    if target.kind != "cuda":
        return None
    gpu = target.gpu
    tflops = gpu.tensor_tflops if tensor_cores else gpu.fp32_tflops
    arithmetic = "float16 on tensor cores" if tensor_cores else "float32"
    label = f"{gpu.card}: {tflops:g} TFLOP/s in {arithmetic}, {gpu.memory_gb_per_s / 1000:g} TB/s"
    return _Roof(tflops, gpu.memory_gb_per_s, label)


def roofline(
    report: Report,
    measurement: Measurement | None,
    estimate: Estimate | None,
    baseline: Baseline | None,
    tensor_cores: bool,
) -> str:
    """Each launch is a bar, from its intensity with no cache to that with a perfect one.

    Its height is measured, or else estimated. With neither it lies on the roof, as a bound. A CPU has no data sheet
    here, and so no roof.
    """
    roof = _roof_of(report.target, tensor_cores)
    times = {launch.name: launch.median_us for launch in measurement.launches} if measurement else {}
    estimates = {launch.name: launch for launch in estimate.launches} if estimate else {}
    launches = [launch for launch in report.launches if launch.flops and (roof or times.get(launch.name))]
    launches.sort(key=lambda launch: -launch.flops)
    launches = launches[: len(_SERIES)]
    if not launches:
        return ""

    ridge = roof.ridge if roof else 1.0
    left = min(0.25, *(launch.intensity for launch in launches)) / 2
    right = max(ridge * 8, *(launch.best_intensity for launch in launches)) * 3
    with _axes() as axes:
        rates = []  # all that the plot must have room for
        for launch, (colour, marker) in zip(launches, _SERIES, strict=False):
            bend = min(max(ridge, launch.intensity), launch.best_intensity)
            span = [launch.intensity, bend, launch.best_intensity]
            time = times.get(launch.name)
            estimated = estimates.get(launch.name)
            kiloflops = launch.flops * launch.repeats / 1000
            if time:
                heights = [kiloflops / time] * len(span)
            elif estimated:
                heights = [kiloflops / estimated.us] * len(span)
            else:
                assert roof
                heights = [roof.gflops(intensity) for intensity in span]
            ink = PALETTE[colour]
            face = ink if time else PALETTE["card"]
            if estimated:
                likely = [kiloflops / estimated.high_us, kiloflops / estimated.low_us]
                axes.plot(span, heights, color=ink, linewidth=1.1, linestyle="--")
                axes.plot([span[0]] * 2, likely, color=ink, linewidth=0.6)
            else:
                axes.plot(span, heights, color=ink, linewidth=4, alpha=0.3, solid_capstyle="butt")
            axes.plot(
                span[0], heights[0], marker, color=ink, mfc=face, markersize=6, label=f" {launch.name:.20}", zorder=3
            )
            rates += heights
        if roof:
            _draw_roof(axes, roof, left, right)
            rates += [roof.gflops(left), roof.gflops(right)]
        elif baseline and measurement:
            baseline_rate = measurement.gflops * measurement.median_us / baseline.median_us
            _mark_level(axes, baseline_rate, baseline.name)
            rates.append(baseline_rate)
        axes.set(xscale="log", xlim=(left, right), ylim=(min(rates) / 2.5, max(rates) * 4))
        unmeasured = ", estimated" if estimates else " at most"
        _label_roofline(axes, on_gpu=roof is not None, qualifier="" if times else unmeasured)
        return _svg(axes)


def _draw_roof(axes: Axes, roof: _Roof, left: float, right: float) -> None:
    corners = [left, roof.ridge, right]
    heights = [roof.gflops(intensity) for intensity in corners]
    axes.plot(corners, heights, color=PALETTE["ink"], linewidth=1)
    axes.annotate(roof.label, (right, heights[-1]), xytext=(-2, 6), textcoords="offset points", ha="right", **_TEXT)


def _label_roofline(axes: Axes, on_gpu: bool, qualifier: str) -> None:
    axes.xaxis.set_minor_locator(NullLocator())
    axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
    axes.set_xlabel("operations per byte of global memory, from no caching to perfect caching", labelpad=2, **_TEXT)
    unit, size = ("TFLOP/s", 1000) if on_gpu else ("GFLOP/s", 1)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / size:g}"))
    axes.set_ylabel(f"{unit}{qualifier}", **_TEXT)
    spacing: dict[str, Any] = {"handletextpad": 0, "columnspacing": 0.6, "labelspacing": 0.2, "borderaxespad": 0.1}
    legend = axes.legend(loc="lower right", ncols=2, frameon=False, **spacing, fontsize=8.5)
    for text in legend.get_texts():
        text.set(**_TEXT)
