"""A comparison of convolution methods, as a table and as a figure."""

from __future__ import annotations

import html
from collections.abc import Mapping
from dataclasses import dataclass, field
from math import isfinite
from typing import TYPE_CHECKING

from workbench.runtime.results import format_time

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00")  # told apart with any colour vision
_GREY = "#8C8C8C"


@dataclass(frozen=True, slots=True)
class Method:
    """`saving` is direct convolution's multiplications over those of the batched product, for whole tiles.

    `saving_here` counts this layer's partial tiles too. Errors are relative to float64, and infinite on overflow.
    """

    name: str
    points: tuple[str, ...]
    saving: float | None
    saving_here: float | None
    error_fp32: float | None
    error_fp16: float | None
    median_us: float | None = None
    stages_us: Mapping[str, float] = field(default_factory=dict)
    setup_us: float = 0.0


def _error(value: float | None) -> str:
    return "" if value is None else f"{value:.1e}" if isfinite(value) else "overflows"


@dataclass(frozen=True, repr=False)
class Comparison:
    """`timed_on` says where and how latency was measured, and is None if it was not."""

    layer: str
    methods: tuple[Method, ...]
    timed_on: str | None

    @property
    def _caption(self) -> str:
        return f"{self.layer}. Latency {f'on the {self.timed_on}' if self.timed_on else 'not measured'}."

    @property
    def _stages(self) -> list[str]:
        return list(dict.fromkeys(name for m in self.methods if len(m.stages_us) > 1 for name in m.stages_us))

    def _cells(self) -> list[list[str]]:
        timing = [*self._stages, "total"] if self.timed_on else []
        rows = [["method", "points", "fewer multiplies", "in this layer", "fp32 error", "fp16 error", *timing]]
        for m in self.methods:
            savings = ("" if saving is None else f"{saving:.2f}×" for saving in (m.saving, m.saving_here))
            times = {**m.stages_us, "total": m.median_us}
            latencies = (format_time(time) if (time := times.get(name)) else "" for name in timing)
            rows.append([m.name, ", ".join(m.points), *savings, _error(m.error_fp32), _error(m.error_fp16), *latencies])
        return rows

    def __repr__(self) -> str:
        rows = self._cells()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows)
        return "\n".join([self._caption, *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        def line(cells: list[str], tag: str) -> str:
            return f"<tr>{''.join(f'<{tag}>{html.escape(cell)}</{tag}>' for cell in cells)}</tr>"

        head, *rows = self._cells()
        caption, body = html.escape(self._caption), "".join(line(row, "td") for row in rows)
        return f"<table><caption>{caption}</caption><thead>{line(head, 'th')}</thead><tbody>{body}</tbody></table>"

    def plot(self) -> Figure:
        """Savings, errors and latency by stage, a row for each method."""
        from matplotlib.figure import Figure

        figure = Figure(figsize=(12 if self.timed_on else 8, 1.5 + 0.42 * len(self.methods)), layout="constrained")
        panels = figure.subplots(1, 3 if self.timed_on else 2, sharey=True)
        self._plot_savings(panels[0])
        self._plot_errors(panels[1])
        if self.timed_on:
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
        panel.bar_label(
            panel.barh(places, here, 0.6, color=_COLOURS[0], label="this layer"),
            fmt="%.2f×",
            padding=-36,
            color="white",
        )
        panel.set_xlabel("times fewer multiplications")

    def _plot_errors(self, panel: Axes) -> None:
        for label, marker, colour in (("fp32", "o", _COLOURS[0]), ("fp16", "s", _COLOURS[1])):
            errors = [(getattr(m, f"error_{label}"), n) for n, m in enumerate(self.methods)]
            shown = [(error, n) for error, n in errors if error and isfinite(error)]
            panel.plot([error for error, _ in shown], [n for _, n in shown], marker, color=colour, label=label)
        panel.set(xscale="log", xlabel="relative error against float64")
        panel.grid(axis="x", alpha=0.3)

    def _plot_latency(self, panel: Axes) -> None:
        ends = [0.0] * len(self.methods)
        for number, stage in enumerate(self._stages):
            times = [m.stages_us.get(stage, 0.0) for m in self.methods]
            panel.barh(range(len(ends)), times, 0.6, left=ends, color=_COLOURS[number % len(_COLOURS)], label=stage)
            ends = [end + time for end, time in zip(ends, times, strict=True)]
        for n, (method, end) in enumerate(zip(self.methods, ends, strict=True)):
            total = method.median_us or 0.0
            if not end:
                panel.barh(n, total, 0.6, color=_GREY)
            panel.annotate(
                format_time(total), (end or total, n), xytext=(4, 0), textcoords="offset points", va="center"
            )
        panel.set_xlabel("latency, µs")
        panel.margins(x=0.2)
