"""What all pictures have in common: a caption, and a way to become a figure."""

from __future__ import annotations

import re
from dataclasses import dataclass
from textwrap import wrap
from typing import TYPE_CHECKING

from workbench.teach.pictures.canvas import GREY, INK, Canvas, Drawing, Size, text_width

if TYPE_CHECKING:
    from workbench.teach.pictures.figure import FittedFigure

_NARROWEST = 4.2
_KEPT_ON_ONE_LINE = r"\(.*?\)|\[.*?\]| = "


@dataclass(frozen=True, repr=False)
class Picture:
    """Plain data about a schedule, which shows itself as a notebook cell's last expression."""

    caption: str
    """What it shows, in a sentence."""
    window: str
    """What was cropped or held fixed, if anything."""

    def plot(self) -> FittedFigure:
        """A new matplotlib `Figure` of the picture and its caption. pyplot is not involved."""
        return figure_of(self.draw_with_caption)

    def draw(self, canvas: Canvas) -> Size:
        """Draw on the canvas from its origin, and return the size taken. Each kind of picture defines this."""
        return 0, 0

    def draw_with_caption(self, canvas: Canvas) -> Size:
        """`draw`, with the caption below."""
        return captioned(canvas, self.draw(canvas), self.caption, self.window)

    def __repr__(self) -> str:
        return f"{self.caption} {self.window}".strip()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        return self.plot()._repr_png_()


def figure_of(drawing: Drawing) -> FittedFigure:
    from workbench.teach.pictures.figure import FittedFigure  # loads matplotlib

    return FittedFigure.around(drawing)


def captioned(canvas: Canvas, drawn: Size, caption: str, window: str) -> Size:
    """Write the two texts under a drawing of the size `drawn`, and return the size of it all."""
    width, top = drawn
    width = max(width, _NARROWEST)
    below = canvas.moved(0, top)
    height = 0.1
    for text, size, colour in ((caption, 11, INK), (window, 9, GREY)):
        unbroken = re.sub(_KEPT_ON_ONE_LINE, lambda part: part[0].replace(" ", "\N{NO-BREAK SPACE}"), text)
        characters = int(1.05 * width / text_width("n", size))
        for line in wrap(unbroken, characters, break_on_hyphens=False):
            height += 1.4 * size / 72
            below.text(0, height, line, size, ha="left", va="baseline", color=colour)
        height += 0.03
    return width, top + height
