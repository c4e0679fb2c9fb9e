"""The matplotlib figure around a drawing. Importing this module loads matplotlib."""

from __future__ import annotations

from io import BytesIO

from matplotlib.figure import Figure

from workbench.teach.pictures.canvas import Canvas, Drawing

_SCREEN_DPI = 80
_MARGIN = 0.2


class FittedFigure(Figure):
    """A figure that fits its drawing, and shows itself. A notebook shows a plain one only once pyplot has been used."""

    @classmethod
    def around(cls, drawing: Drawing) -> FittedFigure:
        figure = cls(facecolor="white")
        axes = figure.add_axes((0, 0, 1, 1), frameon=False, xticks=[], yticks=[], xlim=(0, 1), ylim=(1, 0))
        width, height = drawing(Canvas(axes))
        axes.set(xlim=(-_MARGIN, width + _MARGIN), ylim=(height + _MARGIN, -_MARGIN))
        figure.set_size_inches(width + 2 * _MARGIN, height + 2 * _MARGIN)
        return figure

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=1.5 * _SCREEN_DPI)
        return image.getvalue(), {"width": round(self.get_figwidth() * _SCREEN_DPI)}
