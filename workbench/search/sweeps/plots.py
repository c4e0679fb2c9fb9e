"""A sweep as a line or a heat map. Importing this module loads matplotlib; pyplot is never involved."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from math import inf
from textwrap import fill
from typing import Any, Protocol

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm, Normalize
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, PercentFormatter

from workbench.errors import WorkbenchError
from workbench.report.display import format_time
from workbench.report.figures import NotebookFigure
from workbench.search.results import By
from workbench.search.sweeps.rows import METRICS, Metric, SweepRow
from workbench.targets import Target

_MOST_LABELLED = 16  # along one side, or the figures would not fit their cells
_BEST, _GIVEN, _FAILED = "#d55e00", "#1f2328", "#8c959f"
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # names and values are the user's text

Cells = Mapping[tuple[int, ...], SweepRow]
"""The row that is shown at each position along the plotted axes."""


class Table(Protocol):
    """What is plotted of a `Sweep`."""

    target: Target
    by: By
    axes: dict[str, tuple[Any, ...]]
    start: dict[str, Any]

    @property
    def source(self) -> str: ...
    @property
    def best(self) -> SweepRow: ...
    def __iter__(self) -> Iterator[SweepRow]: ...


def figure_of(table: Table, metric: Metric, x: str | None, y: str | None) -> NotebookFigure:
    _check_metric(table, metric)
    names = _plotted(table, x, y)
    cells = _cells(table, names)
    counts = [min(len(table.axes[name]), _MOST_LABELLED) for name in names]
    width = max(6.0, 2.2 + 0.85 * counts[-1])
    height = max(3.6, 1.8 + 0.42 * counts[0]) if len(names) == 2 else 3.6
    figure = NotebookFigure(figsize=(width, height), layout="constrained", facecolor="white")
    axes = figure.subplots()
    draw = _heat_map if len(names) == 2 else _line
    draw(axes, table, metric, names, cells)
    _label(axes.xaxis, table, names[-1])
    axes.set_title(fill(_title(table, metric, names), int(11 * width)), fontsize="medium", **_PLAIN)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside lower center", ncols=3, frameon=False, fontsize="small")
    return figure


def _check_metric(table: Table, metric: object) -> None:
    if not isinstance(metric, str) or metric not in METRICS:
        raise WorkbenchError(f'A sweep plots "latency", "registers" or "occupancy", not {metric!r:.80}.')
    has_kernels = any(row.ok for row in table)
    if metric != "latency" and has_kernels and all(row.registers is None for row in table):
        raise WorkbenchError(f"This sweep has no {metric}: they are known only for CUDA kernels that NVRTC compiled.")


def _plotted(table: Table, x: str | None, y: str | None) -> list[str]:
    """The axis down the side, if there is one, and then that along the bottom."""
    if not table.axes:
        raise WorkbenchError("This sweep has no knob to plot along.")
    if x is not None and x == y:
        raise WorkbenchError(f"A heat map needs two different axes, and both are {x}.")
    if x is not None:
        return [x] if y is None else [y, x]
    varied = [name for name, values in table.axes.items() if len(values) > 1 and name != y]
    return [*([] if y is None else [y]), *varied][:2] or list(table.axes)[:1]


def _cells(table: Table, names: list[str]) -> Cells:
    positions = {name: {value: at for at, value in enumerate(table.axes[name])} for name in names}
    cells: dict[tuple[int, ...], SweepRow] = {}
    for row in sorted(table, key=lambda row: row.us or inf):
        cells.setdefault(tuple(positions[name][row.config[name]] for name in names), row)
    return cells


def _title(table: Table, metric: Metric, names: list[str]) -> str:
    if metric == "latency":
        title = f"Latency, {table.source}"
    else:
        what = "Registers of a thread" if metric == "registers" else "Occupancy"
        title = f"{what}, compiled for {table.target.gpu.card}" if table.target.kind == "cuda" else what
    hidden = [name for name, values in table.axes.items() if len(values) > 1 and name not in names]
    return f"{title}; at each point, the fastest over {', '.join(hidden)}" if hidden else title


def _label(axis: Any, table: Table, name: str) -> None:
    values = table.axes[name]
    places = range(0, len(values), 1 + (len(values) - 1) // _MOST_LABELLED)
    axis.set_ticks(places, [f"{values[at]!s:.24}" for at in places], **_PLAIN)
    axis.set_label_text(name, **_PLAIN)


def _formatter(metric: Metric) -> Any:
    if metric == "occupancy":
        return PercentFormatter(1, decimals=0)
    if metric == "registers":
        return FuncFormatter(lambda count, _: f"{count:g}")
    return FuncFormatter(lambda us, _: format_time(us))


def _marked(table: Table, cells: Cells) -> list[tuple[tuple[int, ...], str, str]]:
    """The position, colour and label of the best row and of the given one, if they are shown."""
    best = table.best if any(row.ok for row in table) else None
    marks = [(at, _GIVEN, "as given") for at, row in cells.items() if row.config == table.start]
    fastest = "fastest by estimate" if table.by == "estimate" else "fastest"
    return marks + [(at, _BEST, fastest) for at, row in cells.items() if row is best]


def _line(axes: Axes, table: Table, metric: Metric, names: list[str], cells: Cells) -> None:
    count = len(table.axes[names[0]])
    figures = np.full(count, np.nan)
    for (at,), row in cells.items():
        figures[at] = np.nan if row.figure(metric) is None else row.figure(metric)
    if metric == "latency" and table.by == "estimate":
        axes.plot(figures, "D--", color="C0", markerfacecolor="white")
        ranges = [(at, row.estimate.low_us, row.estimate.high_us) for (at,), row in cells.items() if row.estimate]
        if ranges:
            axes.vlines(*zip(*ranges, strict=True), color="C0", alpha=0.25, linewidth=3, label="likely range")
    else:
        axes.plot(figures, "o-", color="C0")
    for (at,), row in cells.items():
        if not row.ok:
            place = axes.get_xaxis_transform()
            axes.text(at, 0.03, f"× {row.status}", transform=place, rotation=90, ha="center", color=_FAILED)
    for (at,), colour, label in _marked(table, cells):
        size = 13 if colour == _BEST else 17
        axes.plot(at, figures[at], "o", markersize=size, fillstyle="none", color=colour, label=label)
    axes.set_xlim(-0.5, count - 0.5)
    axes.set_ylim(0, 1.1 * max(axes.get_ylim()))
    axes.set_ylabel(f"estimated {metric}" if metric == "latency" and table.by == "estimate" else metric)
    axes.yaxis.set_major_formatter(_formatter(metric))
    axes.spines[["top", "right"]].set_visible(False)


def _heat_map(axes: Axes, table: Table, metric: Metric, names: list[str], cells: Cells) -> None:
    shape = [len(table.axes[name]) for name in names]
    figures = np.full(shape, np.nan)
    for at, row in cells.items():
        figures[at] = np.nan if row.figure(metric) is None else row.figure(metric)
    known = figures[~np.isnan(figures)]
    scale = LogNorm if metric == "latency" else Normalize
    norm = scale(known.min(), known.max()) if known.size else Normalize(0, 1)
    colours = colormaps["GnBu_r" if metric == "latency" else "GnBu"]
    axes.imshow(figures, cmap=colours, norm=norm, aspect="auto")
    if max(shape) <= _MOST_LABELLED:
        style = "italic" if metric == "latency" and table.by == "estimate" else "normal"
        for (down, across), row in cells.items():
            figure = row.figure(metric)
            is_dark = figure is not None and sum(colours(norm(figure))[:3]) < 1.7
            colour = _FAILED if figure is None else "white" if is_dark else _GIVEN
            words = row.text(metric) or row.status
            axes.text(across, down, words, ha="center", va="center", fontsize=9, style=style, color=colour)
    else:  # the cells have no room for their figures
        axes.figure.colorbar(axes.images[0], format=_formatter(metric))
    for (down, across), colour, label in _marked(table, cells):
        side = 0.96 if colour == _BEST else 0.84
        corner = across - side / 2, down - side / 2
        axes.add_patch(Rectangle(corner, side, side, fill=False, edgecolor=colour, linewidth=2, label=label))
    _label(axes.yaxis, table, names[0])
