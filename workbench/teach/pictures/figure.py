"""The matplotlib figure around a drawing. Importing this module loads matplotlib."""

from __future__ import annotations

from workbench.report.figures import NotebookFigure
from workbench.teach.pictures.canvas import Canvas, Drawing

_MARGIN = 0.2


class FittedFigure(NotebookFigure):
    """A figure that fits its drawing."""

    @classmethod
    def around(cls, drawing: Drawing) -> FittedFigure:
        figure = cls(facecolor="white")
        axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
        width, height = drawing(Canvas(axes))
        axes.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN))
        figure.set_size_inches(width + 2 * _MARGIN, height + 2 * _MARGIN)
        return figure
