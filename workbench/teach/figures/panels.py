"""Puts drawings on a figure, each with its caption."""

from __future__ import annotations

import re
from collections.abc import Mapping
from io import BytesIO
from textwrap import wrap

from matplotlib.figure import Figure

from workbench.teach.figures.caches import draw_caches
from workbench.teach.figures.canvas import GREY, INK, Canvas, Size, text_width
from workbench.teach.figures.footprints import draw_footprint
from workbench.teach.figures.spaces import draw_space
from workbench.teach.figures.warps import draw_banks, draw_coalescing
from workbench.teach.pictures.caches import CacheMisses
from workbench.teach.pictures.footprints import Footprint
from workbench.teach.pictures.picture import Comparison, Picture
from workbench.teach.pictures.spaces import IterationSpace
from workbench.teach.pictures.warps import Banks, Coalescing

_SCREEN_DPI = 80
_MARGIN = 0.2
_BETWEEN = 0.45
_NARROWEST = 4.2
_WIDEST_ROW = 13.5


class _SelfDisplaying(Figure):
    """A notebook shows a plain figure only once pyplot has been used."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=1.5 * _SCREEN_DPI)
        return image.getvalue(), {"width": round(self.get_figwidth() * _SCREEN_DPI)}


def figure_of(picture: Picture, step: int | None = None) -> _SelfDisplaying:
    """`step` is for an iteration space."""
    figure = _SelfDisplaying(facecolor="white")
    canvas = Canvas(figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0)))
    panels = picture.pictures if isinstance(picture, Comparison) else {"": picture}
    caches = {title: each for title, each in panels.items() if isinstance(each, CacheMisses)}
    if len(caches) == len(panels) > 1:
        width, height = _shared_chart(canvas, caches)
    else:
        width, height = _in_rows(canvas, panels, step)
    canvas.axes.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN))
    figure.set_size_inches(width + 2 * _MARGIN, height + 2 * _MARGIN)
    return figure


def _shared_chart(canvas: Canvas, caches: Mapping[str, CacheMisses]) -> Size:
    width, height = draw_caches(canvas, caches)
    if len(kinds := {each.cache for each in caches.values()}) == 1:
        caption = f"Misses in {kinds.pop()}."
    else:
        caption = " ".join(f"{title}: {each.cache}." for title, each in caches.items())
    windows = " ".join(f"{title}: {each.window}" for title, each in caches.items() if each.window)
    return width, height + _caption(canvas.moved(0, height), width, caption, windows)


def _in_rows(canvas: Canvas, panels: Mapping[str, Picture], step: int | None) -> Size:
    left = top = right = bottom = 0.0
    for title, picture in panels.items():
        if title:
            canvas.text(left, top, title, 13, ha="left", va="top", weight="bold")
        corner = canvas.moved(left, top + 0.35 * bool(title))
        width, height = _draw(corner, picture, step)
        width = max(width, _NARROWEST)
        height += _caption(corner.moved(0, height), width, picture.caption, picture.window)
        right, bottom = max(right, left + width), max(bottom, corner.top + height)
        left += width + _BETWEEN
        if left + width > _WIDEST_ROW:  # the next is likely to be as wide as this one
            left, top = 0.0, bottom + _BETWEEN
    return right, bottom


def _draw(canvas: Canvas, picture: Picture, step: int | None) -> Size:
    match picture:
        case IterationSpace():
            return draw_space(canvas, picture, step)
        case Footprint():
            return draw_footprint(canvas, picture)
        case Coalescing():
            return draw_coalescing(canvas, picture)
        case Banks():
            return draw_banks(canvas, picture)
        case CacheMisses():
            return draw_caches(canvas, {"": picture})
    return 0, 0


def _caption(canvas: Canvas, width: float, caption: str, window: str) -> float:
    height = 0.1
    for text, size, colour in ((caption, 11, INK), (window, 9, GREY)):
        unbroken = re.sub(r"\(.*?\)|\[.*?\]| = ", lambda part: part[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
        for line in wrap(unbroken, int(1.05 * width / text_width("n", size)), break_on_hyphens=False):
            height += 1.4 * size / 72
            canvas.text(0, height, line, size, ha="left", va="baseline", color=colour)
        height += 0.03
    return height
