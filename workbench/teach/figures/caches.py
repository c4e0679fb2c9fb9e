"""Draws the misses of one or several simulated caches: by array, and over time."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import cycle

import numpy as np
from matplotlib.ticker import EngFormatter, MaxNLocator

from workbench.teach.figures.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PINK,
    SKY,
    VERMILION,
    Canvas,
    Size,
    patch,
    text_width,
)
from workbench.teach.pictures.caches import ArrayMisses, CacheMisses

_COLOURS = (ORANGE, BLUE, GREEN, PINK, SKY, VERMILION)
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))
_MOST_ARRAYS = 8
_BAR = 2.5
_CHART = 3.6, 2.3


def draw_caches(canvas: Canvas, pictures: Mapping[str, CacheMisses]) -> Size:
    """Several pictures are told apart by colour, and in a single one the arrays are."""
    misses: dict[str, int] = {}
    for array in (array for picture in pictures.values() for array in picture.arrays):
        misses[array.name] = max(misses.get(array.name, 0), array.misses)
    names = [name for name in misses if name in sorted(misses, key=misses.__getitem__)[-_MOST_ARRAYS:]]
    bars: dict[str, list[tuple[ArrayMisses, str]]] = {name: [] for name in names}
    curves, entries = [], []
    for (title, picture), own_colour in zip(pictures.items(), cycle(_COLOURS)):
        shown = [array for array in picture.arrays if array.name in bars]
        for array, colour in zip(shown, cycle(_COLOURS if len(pictures) == 1 else [own_colour])):
            bars[array.name].append((array, colour))
            if len(pictures) == 1:
                curves.append((array.name, picture.times, array.timeline, colour))
        if len(pictures) > 1:
            total = sum((np.array(array.timeline) for array in picture.arrays), np.zeros(len(picture.times), int))
            curves.append((title, picture.times, tuple(total), own_colour))
            entries.append((patch(own_colour), f"{title}: {picture.misses:,} misses ({picture.miss_rate:.1%})"))
    entries += [(patch(GREY, alpha=0.4), "cold: first use"), (patch(GREY), "missed again")]

    width, height = _bars(canvas, bars, cropped=len(names) < len(misses))
    canvas.text(width + 0.6, 0.08, "Misses so far", 11, ha="left", weight="bold")
    chart = canvas.chart(width + 0.6, 0.35, *_CHART)
    for (_, times, totals, colour), dashes in zip(curves, cycle(_DASHES)):
        chart.plot(times, totals, color=colour, linestyle=dashes, linewidth=2.2, clip_on=False)
    most = max((totals[-1] for _, _, totals, _ in curves), default=0) + 1
    chart.set(xlim=(0, max(picture.accesses for picture in pictures.values()) or 1), ylim=(0, most))
    chart.set_xlabel("accesses", size=10, color=INK)
    for axis in (chart.xaxis, chart.yaxis):
        axis.set(major_locator=MaxNLocator(4, integer=True, steps=[1, 2, 5]), major_formatter=EngFormatter(sep=""))

    # The curves are named at their ends, pushed apart where they meet.
    right, y = width + 0.6 + _CHART[0] + 0.08, 0.0
    for label, _, totals, colour in sorted(curves, key=lambda curve: -curve[2][-1]):
        y = max(y + 0.17, 0.35 + _CHART[1] * (1 - totals[-1] / most))
        canvas.text(right, y, label, 10, ha="left", color=colour, weight="bold")
    right += max((text_width(label, 11) for label, _, _, _ in curves), default=0)
    height = max(height, 0.85 + _CHART[1], y + 0.1)
    return right, height + canvas.moved(0, height).legend(entries, right)


def _bars(canvas: Canvas, bars: Mapping[str, list[tuple[ArrayMisses, str]]], cropped: bool) -> Size:
    rows = [array for own in bars.values() for array, _ in own]
    left = max((text_width(name, 10) for name in bars), default=0) + 0.15
    scale = _BAR / max((array.misses for array in rows), default=1)
    thick = min(max((_CHART[1] - 0.15 * len(bars)) / max(len(rows), 1), 0.18), 0.55)
    title = f"Misses of the {len(bars)} worst arrays" if cropped else "Misses by array"
    canvas.text(left, 0.08, title, 11, ha="left", weight="bold")
    y = right = 0.35
    for name, own in bars.items():
        canvas.text(left - 0.1, y + len(own) * thick / 2, name, 10, ha="right")
        for array, colour in own:
            cold, all_of_them, high = array.cold * scale, array.misses * scale, 0.9 * thick
            canvas.boxes([(left, y, cold, high)], colour, alpha=0.4)
            canvas.boxes([(left + cold, y, all_of_them - cold, high)], colour)
            label = f"{array.misses:,} of {array.accesses:,}"
            canvas.text(left + all_of_them + 0.06, y + high / 2, label, 9, ha="left")
            right, y = max(right, left + all_of_them + 0.06 + text_width(label, 9)), y + thick
        y += 0.15
    canvas.lines([[(left, 0.3), (left, y - 0.1)]], GREY, 0.8)
    return right, y
