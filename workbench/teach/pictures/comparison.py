"""Several pictures side by side."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from workbench.errors import WorkbenchError
from workbench.teach.pictures.caches import CacheMisses, draw_caches
from workbench.teach.pictures.canvas import Canvas, Size
from workbench.teach.pictures.picture import Picture, captioned

_MOST_COMPARED = 6
_BETWEEN = 0.45
_TITLE_HEIGHT = 0.35
_WIDEST_ROW = 13.5


@dataclass(frozen=True, repr=False)
class Comparison(Picture):
    """What `compare` returns."""

    pictures: dict[str, Picture]
    """The pictures, by their titles."""

    def draw_with_caption(self, canvas: Canvas) -> Size:
        caches = {title: each for title, each in self.pictures.items() if isinstance(each, CacheMisses)}
        if len(caches) == len(self.pictures):
            return _shared_chart(canvas, caches)
        return _in_rows(canvas, self.pictures)


def compare(**pictures: Picture) -> Comparison:
    """Two to six pictures side by side, each under its keyword: `compare(before=one, after=other)`.

    If all are of caches, they share one chart.
    """
    if not 2 <= len(pictures) <= _MOST_COMPARED:
        raise WorkbenchError(f"compare takes 2 to {_MOST_COMPARED} pictures, as in compare(before=one, after=other).")
    titled = {}
    for keyword, picture in pictures.items():
        if not isinstance(picture, Picture) or isinstance(picture, Comparison):
            raise WorkbenchError(f"compare needs a single picture for `{keyword}`, not {picture!r:.80}.")
        # A keyword cannot hold a space, so by_rows stands for "by rows".
        title = keyword.replace("_", " ") if keyword.islower() else keyword
        titled[title] = picture
    caption = " ".join(f"{title}: {picture!r}" for title, picture in titled.items())
    return Comparison(caption, window="", pictures=titled)


def _shared_chart(canvas: Canvas, caches: Mapping[str, CacheMisses]) -> Size:
    kinds = {each.cache for each in caches.values()}
    if len(kinds) == 1:
        caption = f"Misses in {kinds.pop()}."
    else:
        caption = " ".join(f"{title}: {each.cache}." for title, each in caches.items())
    windows = " ".join(f"{title}: {each.window}" for title, each in caches.items() if each.window)
    return captioned(canvas, draw_caches(canvas, caches), caption, windows)


def _in_rows(canvas: Canvas, pictures: Mapping[str, Picture]) -> Size:
    left = top = right = bottom = 0.0
    for title, picture in pictures.items():
        below_title = top
        if title:
            canvas.text(left, top, title, 13, ha="left", va="top", weight="bold")
            below_title += _TITLE_HEIGHT
        width, height = picture.draw_with_caption(canvas.moved(left, below_title))
        right = max(right, left + width)
        bottom = max(bottom, below_title + height)
        left += width + _BETWEEN
        if left + width > _WIDEST_ROW:  # the next is likely to be as wide as this one
            left, top = 0.0, bottom + _BETWEEN
    return right, bottom
