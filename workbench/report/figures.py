"""A figure that shows itself in a notebook. Importing this module loads matplotlib; pyplot is never involved."""

from __future__ import annotations

from io import BytesIO

from matplotlib.figure import Figure

_SCREEN_DPI = 80


class NotebookFigure(Figure):
    """It shows itself in a notebook, as a plain figure does only once pyplot has been used."""

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        image = BytesIO()
        self.savefig(image, format="png", dpi=1.5 * _SCREEN_DPI)
        return image.getvalue(), {"width": round(self.get_figwidth() * _SCREEN_DPI)}
