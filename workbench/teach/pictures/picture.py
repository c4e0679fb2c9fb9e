"""What all pictures have in common, and several of them side by side."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from workbench.errors import WorkbenchError

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MOST_COMPARED = 6


@dataclass(frozen=True, repr=False)
class Picture:
    """`caption` says what it shows, and `window` what was cropped or held fixed, if anything."""

    caption: str
    window: str

    def plot(self) -> Figure:
        from workbench.teach.figures.panels import figure_of

        return figure_of(self)

    def __repr__(self) -> str:
        return f"{self.caption} {self.window}".strip()

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        from workbench.teach.figures.panels import figure_of

        return figure_of(self)._repr_png_()


@dataclass(frozen=True, repr=False)
class Comparison(Picture):
    pictures: dict[str, Picture]


def compare(**pictures: Picture) -> Comparison:
    """Pictures side by side, each under its keyword: `compare(before=one, after=other)`. Caches share one chart."""
    if not 2 <= len(pictures) <= _MOST_COMPARED:
        raise WorkbenchError(f"compare takes 2 to {_MOST_COMPARED} pictures, as in compare(before=one, after=other).")
    for title, picture in pictures.items():
        if not isinstance(picture, Picture) or isinstance(picture, Comparison):
            raise WorkbenchError(f"compare needs a single picture for `{title}`, not {picture!r:.80}.")
    # A keyword cannot hold a space, so by_rows stands for "by rows".
    pictures = {title.replace("_", " ") if title.islower() else title: each for title, each in pictures.items()}
    return Comparison(" ".join(f"{title}: {picture!r}" for title, picture in pictures.items()), "", pictures)


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def listed(items: Iterable[str]) -> str:
    *others, last = items
    return f"{', '.join(others)} and {last}" if others else last


def equations(pairs: Iterable[tuple[str, int]]) -> str:
    return ", ".join(f"{name} = {value}" for name, value in pairs)
