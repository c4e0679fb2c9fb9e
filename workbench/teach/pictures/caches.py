"""The picture of a simulated cache's misses: by array, and over time. Several can share one chart."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import cycle

import numpy as np

from workbench.teach.arguments import one_of
from workbench.teach.pictures.canvas import (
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
from workbench.teach.pictures.picture import Picture

_COLOURS = (ORANGE, BLUE, GREEN, PINK, SKY, VERMILION)
_DASHES = ("solid", (0, (4, 1.5)), (0, (1, 1)), (0, (5, 1, 1, 1)))
_MOST_ARRAYS = 8
_BAR = 2.5
_CHART_WIDTH, _CHART_HEIGHT = 3.6, 2.3
_CHART_TOP = 0.35


@dataclass(frozen=True, slots=True)
class ArrayMisses:
    """The `accesses` to the array `name`, and how many of them are `misses`."""

    name: str
    accesses: int
    misses: int
    cold: int
    """The misses that are the first use of a line."""
    timeline: tuple[int, ...]
    """The misses so far at each of the picture's `times`."""


@dataclass(frozen=True, repr=False)
class CacheMisses(Picture):
    """What `cache_misses` returns. `picture["A"]` gives the counts of one array."""

    accesses: int
    """The reads and writes that were simulated."""
    misses: int
    """Those that did not find their line in the cache."""
    cold: int
    """The misses that are the first use of a line."""
    miss_rate: float
    """Misses as a share of accesses."""
    cropped: bool
    """Whether the counts are for the start of the program only."""
    arrays: tuple[ArrayMisses, ...]
    """The counts of each array that is accessed."""
    times: tuple[int, ...]
    """The numbers of accesses at which each array's `timeline` is sampled."""
    cache: str
    """The cache's geometry, in words."""

    def __getitem__(self, name: str) -> ArrayMisses:
        arrays = {array.name: array for array in self.arrays}
        return arrays[one_of(name, "An array", arrays)]

    def draw(self, canvas: Canvas) -> Size:
        return draw_caches(canvas, {"": self})


@dataclass(frozen=True, slots=True)
class _Curve:
    label: str
    times: tuple[int, ...]
    totals: tuple[int, ...]
    colour: str


def draw_caches(canvas: Canvas, pictures: Mapping[str, CacheMisses]) -> Size:
    """Several pictures are told apart by colour, and in a single one the arrays are."""
    worst: dict[str, int] = {}
    for picture in pictures.values():
        for array in picture.arrays:
            worst[array.name] = max(worst.get(array.name, 0), array.misses)
    shown = sorted(worst, key=worst.__getitem__)[-_MOST_ARRAYS:]
    bars: dict[str, list[tuple[ArrayMisses, str]]] = {name: [] for name in worst if name in shown}
    curves = []
    entries = []
    for (title, picture), picture_colour in zip(pictures.items(), cycle(_COLOURS)):
        arrays = [array for array in picture.arrays if array.name in bars]
        if len(pictures) == 1:
            for array, colour in zip(arrays, cycle(_COLOURS)):
                bars[array.name].append((array, colour))
                curves.append(_Curve(array.name, picture.times, array.timeline, colour))
        else:
            for array in arrays:
                bars[array.name].append((array, picture_colour))
            curves.append(_Curve(title, picture.times, _total_timeline(picture), picture_colour))
            entries.append((patch(picture_colour), f"{title}: {picture.misses:,} misses ({picture.miss_rate:.1%})"))
    entries += [(patch(GREY, alpha=0.4), "cold: first use"), (patch(GREY), "missed again")]

    bars_width, bars_height = _bars(canvas, bars, cropped=len(bars) < len(worst))
    accesses = max(picture.accesses for picture in pictures.values())
    chart_left = bars_width + 0.6
    chart_width, chart_height = _chart(canvas.moved(chart_left, 0), curves, accesses)
    width = chart_left + chart_width
    height = max(bars_height, chart_height)
    height += canvas.moved(0, height).legend(entries, width)
    return width, height


def _total_timeline(picture: CacheMisses) -> tuple[int, ...]:
    total = np.zeros(len(picture.times), int)
    for array in picture.arrays:
        total += array.timeline
    return tuple(total)


def _chart(canvas: Canvas, curves: list[_Curve], accesses: int) -> Size:
    canvas.text(0, 0.08, "Misses so far", 11, ha="left", weight="bold")
    chart = canvas.chart(0, _CHART_TOP, _CHART_WIDTH, _CHART_HEIGHT)
    for curve, dashes in zip(curves, cycle(_DASHES)):
        chart.plot(curve.times, curve.totals, color=curve.colour, linestyle=dashes, linewidth=2.2, clip_on=False)
    most = max((curve.totals[-1] for curve in curves), default=0) + 1
    chart.set(xlim=(0, accesses or 1), ylim=(0, most))
    chart.set_xlabel("accesses", size=10, color=INK)

    # The curves are named at their ends, pushed apart where they meet.
    x = _CHART_WIDTH + 0.08
    y = 0.0
    for curve in sorted(curves, key=lambda curve: -curve.totals[-1]):
        end = _CHART_TOP + _CHART_HEIGHT * (1 - curve.totals[-1] / most)
        y = max(y + 0.17, end)
        canvas.text(x, y, curve.label, 10, ha="left", color=curve.colour, weight="bold")
    widest_label = max((text_width(curve.label, 11) for curve in curves), default=0)
    return x + widest_label, max(0.85 + _CHART_HEIGHT, y + 0.1)


def _bars(canvas: Canvas, bars: Mapping[str, list[tuple[ArrayMisses, str]]], cropped: bool) -> Size:
    rows = [array for own in bars.values() for array, _ in own]
    left = max((text_width(name, 10) for name in bars), default=0) + 0.15
    scale = _BAR / max((array.misses for array in rows), default=1)
    room = (_CHART_HEIGHT - 0.15 * len(bars)) / max(len(rows), 1)
    thick = min(max(room, 0.18), 0.55)
    title = f"Misses of the {len(bars)} worst arrays" if cropped else "Misses by array"
    canvas.text(left, 0.08, title, 11, ha="left", weight="bold")
    y = right = 0.35
    for name, own in bars.items():
        canvas.text(left - 0.1, y + len(own) * thick / 2, name, 10, ha="right")
        for array, colour in own:
            cold = array.cold * scale
            length = array.misses * scale
            high = 0.9 * thick
            canvas.boxes([(left, y, cold, high)], colour, alpha=0.4)
            canvas.boxes([(left + cold, y, length - cold, high)], colour)
            label = f"{array.misses:,} of {array.accesses:,}"
            canvas.text(left + length + 0.06, y + high / 2, label, 9, ha="left")
            right = max(right, left + length + 0.06 + text_width(label, 9))
            y += thick
        y += 0.15
    canvas.lines([[(left, 0.3), (left, y - 0.1)]], GREY, 0.8)
    return right, y
