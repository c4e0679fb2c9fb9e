"""A sheet to draw on in inches, with y growing downwards, so that marks and text keep their proportions.

Making a picture imports this module, so matplotlib is imported only where a mark is made.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Okabe and Ito's colours, which are told apart with any colour vision. Red is never the only sign of anything.
BLUE, ORANGE, GREEN, PINK, SKY, VERMILION = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00"
YELLOW, RED = "#F0E442", "#D7191C"
INK, GREY, RULE, PAPER = "#1F2933", "#6B7580", "#C5CCD3", "#F1F3F5"

Spot = tuple[float, float]
Box = tuple[float, float, float, float]
Size = tuple[float, float]
Drawing = Callable[["Canvas"], Size]
"""Draws from the origin to the right and downwards, and returns the size that it took."""
Swatch = Callable[["Canvas"], object]
"""Draws a legend's sample, `SWATCH` wide, to the right of the origin."""
SWATCH = 0.3
_LEGEND_LINE = 0.25


def text_width(text: str, points: float) -> float:
    """A generous estimate, in inches."""
    longest = max(len(line) for line in text.split("\n"))
    return 0.58 * longest * points / 72


def blend(start: str, end: str, shares: Sequence[float]) -> Any:
    """For each share from 0 to 1, the colour that far from `start` to `end`."""
    from matplotlib.colors import LinearSegmentedColormap

    return LinearSegmentedColormap.from_list("blend", [start, end])(np.array(shares))


@dataclass(frozen=True)
class Canvas:
    """Axes whose unit is the inch, with the origin moved to `left`, `top`."""

    axes: Axes
    left: float = 0
    top: float = 0

    def moved(self, x: float, y: float) -> Canvas:
        return replace(self, left=self.left + x, top=self.top + y)

    def placed(self, spots: Sequence[Spot]) -> Any:
        return np.reshape(spots, (-1, 2)) + np.array([self.left, self.top])

    def text(self, x: float, y: float, text: str, size: float = 10, **style: Any) -> None:
        """Centred unless `style` says otherwise. The text is never read as mathematics."""
        style = {"ha": "center", "va": "center_baseline", "color": INK, "zorder": 6, **style}
        self.axes.text(self.left + x, self.top + y, text, size=size, parse_math=False, usetex=False, **style)

    def lines(self, lines: Iterable[Sequence[Spot]], colour: Any, width: float = 1, **style: Any) -> None:
        from matplotlib.collections import LineCollection

        placed = [self.placed(line) for line in lines]
        self.axes.add_collection(LineCollection(placed, colors=colour, linewidths=width, **style), autolim=False)

    def polygons(self, polygons: Iterable[Sequence[Spot]], fill: Any, **style: Any) -> None:
        from matplotlib.collections import PolyCollection

        placed = [self.placed(polygon) for polygon in polygons]
        style.setdefault("edgecolors", "none")
        self.axes.add_collection(PolyCollection(placed, facecolors=fill, **style), autolim=False)

    def boxes(self, boxes: Iterable[Box], fill: Any, **style: Any) -> None:
        """Each is its left, top, width and height."""
        corners = [[(x, y), (x + w, y), (x + w, y + h), (x, y + h)] for x, y, w, h in boxes]
        self.polygons(corners, fill, **style)

    def markers(self, spots: Sequence[Spot], shape: str, inches: float, fill: Any, **style: Any) -> None:
        x, y = self.placed(spots).T
        self.axes.scatter(x, y, s=(72 * inches) ** 2, marker=shape, facecolors=fill, **style)

    def chart(self, x: float, y: float, width: float, height: float) -> Axes:
        """Ordinary axes in that box, for counts: their ticks are few and whole, as in 0, 20k, 40k."""
        from matplotlib.ticker import EngFormatter, MaxNLocator
        from matplotlib.transforms import Affine2D

        upright = Affine2D().scale(1, -1) + self.axes.transData
        chart = self.axes.inset_axes((self.left + x, -(self.top + y + height), width, height), transform=upright)
        chart.spines[["top", "right"]].set_visible(False)
        chart.spines[["left", "bottom"]].set_color(GREY)
        chart.tick_params(labelsize=9, colors=GREY)
        for axis in (chart.xaxis, chart.yaxis):
            axis.set_major_locator(MaxNLocator(4, integer=True, steps=[1, 2, 5]))
            axis.set_major_formatter(EngFormatter(sep=""))
        return chart

    def legend(self, entries: Iterable[tuple[Swatch, str]], width: float) -> float:
        """Lays the entries out in lines of at most `width`, and returns the height that they take."""
        x, lines = 0.0, 0
        for swatch, label in entries:
            needed = SWATCH + 0.07 + text_width(label, 9)
            if not lines or x + needed > width:
                x = 0.0
                lines += 1
            entry = self.moved(x, (lines - 0.5) * _LEGEND_LINE)
            swatch(entry)
            entry.text(SWATCH + 0.07, 0, label, 9, ha="left")
            x += needed + 0.15
        return lines * _LEGEND_LINE


def patch(fill: Any, **style: Any) -> Swatch:
    return lambda canvas: canvas.boxes([(SWATCH - 0.16, -0.08, 0.16, 0.16)], fill, **style)
