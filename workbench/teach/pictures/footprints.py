"""The picture of a footprint: a grid of elements for each array."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod

import numpy as np

from workbench.integers import round_up
from workbench.teach.arguments import one_of
from workbench.teach.pictures.canvas import BLUE, GREEN, GREY, ORANGE, PAPER, RULE, SKY, Canvas, Size, patch, text_width
from workbench.teach.pictures.picture import Picture

READ, WRITTEN = 1, 2
_MARKS = {READ: (SKY, "read"), WRITTEN: (ORANGE, "written"), READ | WRITTEN: (GREEN, "read and written")}
_SIDE = 2.3
_LARGEST_CELL = 0.28
_ROW_WIDTH = 11.7
_OVERVIEW = 0.42
_DOT = 0.05


@dataclass(frozen=True, slots=True)
class ArrayFootprint:
    """The `count` elements of the array `name` that are touched, which take `bytes`.

    They lie within `spans`: for each dimension, the first index and one past the last. `cells` are rows of 0
    (untouched), 1 (read), 2 (written) and 3 (both) over the two `dimensions` that are shown, from the row and column
    `origin` on. A cell stands for all indices in any other dimension.
    """

    name: str
    scope: str
    shape: tuple[int, ...]
    count: int
    bytes: int
    spans: tuple[tuple[int, int], ...]
    dimensions: tuple[int, ...]
    origin: tuple[int, int]
    cells: tuple[tuple[int, ...], ...] = field(repr=False)


@dataclass(frozen=True, repr=False)
class Footprint(Picture):
    """What `footprint` returns. `picture["A"]` gives the part of one array."""

    arrays: tuple[ArrayFootprint, ...]
    """What is touched of each array."""
    bytes: int
    """The total over `arrays`: the working set."""

    def __getitem__(self, name: str) -> ArrayFootprint:
        arrays = {array.name: array for array in self.arrays}
        return arrays[one_of(name, "An array", arrays)]

    def draw(self, canvas: Canvas) -> Size:
        return _draw_footprint(canvas, self)


def _draw_footprint(canvas: Canvas, picture: Footprint) -> Size:
    longest = max(max(np.shape(array.cells)) for array in picture.arrays)
    cell = min(_SIDE / longest, _LARGEST_CELL)
    left = top = right = bottom = 0.0
    for array in picture.arrays:
        width, height = _array(canvas.moved(left, top), array, cell)
        right, bottom = max(right, left + width), max(bottom, top + height)
        left += width + 0.3
        if left + width > _ROW_WIDTH:
            left, top = 0.0, bottom + 0.2
    used: set[int] = set()
    for array in picture.arrays:
        used.update(*array.cells)
    entries = [(patch(colour), label) for mark, (colour, label) in _MARKS.items() if mark in used]
    if any(map(_is_cropped, picture.arrays)):
        entries.append((patch(BLUE), "where that is in the whole array"))
    bottom += 0.05
    bottom += canvas.moved(0, bottom).legend(entries, max(right, 4))
    return right, bottom


def _is_cropped(array: ArrayFootprint) -> bool:
    return len(array.cells) * len(array.cells[0]) < prod(array.shape[n] for n in array.dimensions)


def _array(canvas: Canvas, array: ArrayFootprint, cell: float) -> Size:
    """One array's heading, and its grid with cells of `cell` inches."""
    spans = ", ".join(str(low) if high == low + 1 else f"{low}:{high}" for low, high in array.spans)
    title = array.name if array.scope == "global" else f"{array.name} ({array.scope})"
    notes = [f"{array.count:,} of {prod(array.shape):,}", f"in [{spans}]" if spans else ""]
    if len(array.shape) > 2:
        notes.append("drawn: dimensions {} and {}".format(*array.dimensions))
    last_row = array.origin[0] + len(array.cells) - 1
    left = text_width(str(last_row), 8) + 0.08
    heading = left
    if _is_cropped(array):
        _overview(canvas.moved(left, 0.03), array)
        heading += _OVERVIEW + 0.1
    canvas.text(heading, 0.08, title, 11, ha="left", weight="bold")
    for line, note in enumerate(notes):
        canvas.text(heading, 0.27 + 0.15 * line, note, 8.5, ha="left", color=GREY)

    top = 0.45 + 0.15 * len(notes)
    width, height = _grid(canvas.moved(left, top), array, cell)
    widest_note = max(text_width(title, 12), *(text_width(note, 8.5) for note in notes))
    return max(left + width, heading + widest_note), top + height


def _grid(grid: Canvas, array: ArrayFootprint, cell: float) -> Size:
    cells = np.array(array.cells)
    rows, columns = cells.shape
    first_row, first_column = array.origin
    width, height = columns * cell, rows * cell
    grid.boxes([(0, 0, width, height)], PAPER, edgecolors=RULE, linewidths=0.6)
    for mark, (colour, _) in _MARKS.items():
        # Each stretch of a row is one box, which is far quicker than a box for each element.
        edges = np.argwhere(np.diff(cells == mark, prepend=False, append=False)) * cell
        stretches = zip(edges[::2], edges[1::2], strict=True)
        grid.boxes([(x, y, end - x, cell) for (y, x), (_, end) in stretches], colour)
    if cell > 0.03:
        horizontal = [[(0, y * cell), (width, y * cell)] for y in range(1, rows)]
        vertical = [[(x * cell, 0), (x * cell, height)] for x in range(1, columns)]
        grid.lines([*horizontal, *vertical], "white", 0.5)
    if array.shape:
        label_width = text_width(str(first_column + columns), 8)
        for x in _ticks(first_column, columns, cell, room=label_width + 0.1):
            grid.text((x - first_column + 0.5) * cell, -0.08, str(x), 8, color=GREY)
    if len(array.shape) > 1:
        for y in _ticks(first_row, rows, cell, room=0.2):
            grid.text(-0.05, (y - first_row + 0.5) * cell, str(y), 8, ha="right", color=GREY)
    return width, height


def _ticks(first: int, count: int, cell: float, room: float) -> range:
    """The multiples of the least power of two that leaves `room` inches for each label."""
    every = 1
    while every * cell < room:
        every *= 2
    return range(round_up(first, every), first + count, every)


def _overview(canvas: Canvas, array: ArrayFootprint) -> None:
    """A thumbnail of the whole array, with the touched part marked."""
    shares = [(array.spans[n][0] / array.shape[n], array.spans[n][1] / array.shape[n]) for n in array.dimensions]
    width = height = _OVERVIEW
    if len(shares) == 1:  # a vector is one flat row
        shares.insert(0, (0.0, 1.0))
        height /= 4
    (top, bottom), (left, right) = shares
    canvas.boxes([(0, 0, width, height)], "white", edgecolors=RULE, linewidths=0.8)
    touched = (
        left * width - _DOT / 2,
        top * height - _DOT / 2,
        (right - left) * width + _DOT,
        (bottom - top) * height + _DOT,
    )
    canvas.boxes([touched], BLUE)
