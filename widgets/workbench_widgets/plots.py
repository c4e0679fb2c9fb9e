"""Latency by step, and the roofline, drawn by matplotlib as SVG that follows the theme."""

from __future__ import annotations

import io
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import cycle
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from workbench.runtime import Measurement, Report
from workbench.runtime.results import format_time
from workbench.runtime.vendor.baselines import Baseline
from workbench_widgets.drawing import PALETTE, themed

_SIZE = 6.0, 1.85  # inches
_TEXT: dict[str, Any] = {"fontsize": 8.5, "color": PALETTE["muted"], "parse_math": False, "usetex": False}
_SERIES = (("grid", "o"), ("reduce", "s"), ("thread", "^"), ("virtual", "D"), ("ink", "v"))
_matplotlib_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Point:
    """A measured step. It is `on_line` if it is on the current branch."""

    number: int
    median_us: float
    spread_us: float
    on_line: bool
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
    axes.yaxis.set_major_locator(LogLocator(subs=(1.0,) if high > 60 * low else (1.0, 2.0, 5.0)))
    axes.yaxis.set_minor_locator(NullLocator())
    output = io.BytesIO()
    assert isinstance(axes.figure, Figure)
    axes.figure.savefig(output, format="svg", transparent=True)
    return themed(output.getvalue())


def _mark_level(axes: Axes, level: float, label: str) -> None:
    axes.axhline(level, color=PALETTE["thread"], linestyle=(0, (4, 2)), linewidth=1)
    place = {"xycoords": ("axes fraction", "data"), "xytext": (0, 3), "textcoords": "offset points"}
    axes.annotate(label, (0.01, level), **place, **_TEXT | {"color": PALETTE["thread"]})  # type: ignore[arg-type]


def by_step(points: Sequence[Point], device: str, baseline: Baseline | None) -> str:
    with _axes() as axes:
        blue = PALETTE["grid"]
        for on_line, style in ((False, {"color": PALETTE["muted"], "mfc": "none", "ls": ""}), (True, {"color": blue})):
            if chosen := [point for point in points if point.on_line == on_line]:
                numbers, medians, spreads = zip(*((p.number, p.median_us, p.spread_us) for p in chosen), strict=True)
                axes.errorbar(numbers, medians, spreads, marker="o", ms=4.5, lw=1.3, elinewidth=0.6, **style)  # type: ignore[arg-type]
        first, last = points[0].number, points[-1].number
        for point in (point for point in points if point.current):
            axes.plot(point.number, point.median_us, "o", markersize=10, mfc="none", color=blue)
            label = {"xytext": (0, 8), "textcoords": "offset points", "ha": "center", **_TEXT, "color": PALETTE["ink"]}
            backing = {"facecolor": PALETTE["card"], "edgecolor": "none", "pad": 0.5}
            axes.annotate(format_time(point.median_us), (point.number, point.median_us), bbox=backing, **label)
        times = [point.median_us for point in points] + ([baseline.median_us] if baseline else [])
        if baseline:
            _mark_level(axes, baseline.median_us, f"{baseline.name} {format_time(baseline.median_us)}")
        room = max(max(times) / min(times), 20) ** 0.22
        axes.set_ylim(min(times) / room**0.6, max(times) * room * 1.2)
        axes.set_xlim(first - 0.5 - 0.06 * (last - first), last + 0.5 + 0.06 * (last - first))
        axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: format_time(value)))
        others = "; hollow: other branches" * any(not point.on_line for point in points)
        axes.set_xlabel(f"step, on the {device:.56}{others}", labelpad=2, **_TEXT)
        return _svg(axes)


def roofline(report: Report, measurement: Measurement | None, baseline: Baseline | None, tensor_cores: bool) -> str:
    """Each launch is a bar, from its intensity with no cache to that with a perfect one.

    With no measurement it lies on the roof, as a bound. A CPU has no data sheet here, and so no roof.
    """
    gpu = report.target.gpu if report.target.kind == "cuda" else None
    times = {launch.name: launch.median_us for launch in measurement.launches} if measurement else {}
    launches = [each for each in report.launches if each.flops and (gpu or times.get(each.name))]
    launches = sorted(launches, key=lambda each: -each.flops)[: len(_SERIES)]
    if not launches:
        return ""

    tflops = (gpu.tensor_tflops if tensor_cores else gpu.fp32_tflops) if gpu else 0.0
    arithmetic = "float16 on tensor cores" if tensor_cores else "float32"

    def roof(intensity: float) -> float:
        assert gpu
        return min(tflops * 1000, intensity * gpu.memory_gb_per_s)

    with _axes() as axes:
        ridge = tflops * 1000 / gpu.memory_gb_per_s if gpu else 1.0
        left = min(0.25, *(each.intensity for each in launches)) / 2
        right = max(ridge * 8, *(each.best_intensity for each in launches)) * 3
        rates = []
        for launch, (colour, marker) in zip(launches, cycle(_SERIES)):
            span = [launch.intensity, min(max(ridge, launch.intensity), launch.best_intensity), launch.best_intensity]
            time = times.get(launch.name)
            heights = [launch.flops * launch.repeats / time / 1000] * 3 if time else list(map(roof, span))
            ink = PALETTE[colour]
            axes.plot(span, heights, color=ink, linewidth=4, alpha=0.3, solid_capstyle="butt")
            face = ink if time else PALETTE["card"]
            axes.plot(
                span[0], heights[0], marker, color=ink, mfc=face, markersize=6, label=f" {launch.name:.20}", zorder=3
            )
            rates += heights
        if gpu:
            axes.plot([left, ridge, right], list(map(roof, [left, ridge, right])), color=PALETTE["ink"], linewidth=1)
            peak = f"{gpu.card}: {tflops:g} TFLOP/s in {arithmetic}, {gpu.memory_gb_per_s / 1000:g} TB/s"
            axes.annotate(peak, (right, roof(right)), xytext=(-2, 6), textcoords="offset points", ha="right", **_TEXT)
            rates += [roof(left), roof(right)]
        elif baseline and measurement:
            rates.append(measurement.gflops * measurement.median_us / baseline.median_us)
            _mark_level(axes, rates[-1], baseline.name)
        axes.set(xscale="log", xlim=(left, right), ylim=(min(rates) / 2.5, max(rates) * 4))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        unit, size = ("TFLOP/s", 1000) if gpu else ("GFLOP/s", 1)
        axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: f"{value / size:g}"))
        axes.set_ylabel(unit if times else f"{unit} at most", **_TEXT)
        axes.set_xlabel("operations per byte of global memory, from no caching to perfect caching", labelpad=2, **_TEXT)
        spacing: dict[str, Any] = {"handletextpad": 0, "columnspacing": 0.6, "labelspacing": 0.2, "borderaxespad": 0.1}
        legend = axes.legend(loc="lower right", ncols=2, frameon=False, **spacing, fontsize=8.5)
        for text in legend.get_texts():
            text.set(**_TEXT)
        return _svg(axes)
