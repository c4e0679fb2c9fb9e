"""Draws footprints: a grid of elements for each array."""

from __future__ import annotations

from math import prod

import numpy as np

from workbench.teach.figures.canvas import BLUE, GREEN, GREY, ORANGE, PAPER, RULE, SKY, Canvas, Size, patch, text_width
from workbench.teach.pictures.footprints import ArrayFootprint, Footprint

_MARKS = {1: (SKY, "read"), 2: (ORANGE, "written"), 3: (GREEN, "read and written")}
_SIDE = 2.3
_LARGEST_CELL = 0.28
_ROW_WIDTH = 11.7
_OVERVIEW = 0.42
_DOT = 0.05


def draw_footprint(canvas: Canvas, picture: Footprint) -> Size:
    longest = max(len(side) for array in picture.arrays for side in (array.cells, array.cells[0]))
    cell = min(_SIDE / longest, _LARGEST_CELL)
    left = top = right = bottom = 0.0
    for array in picture.arrays:
        width, height = _array(canvas.moved(left, top), array, cell)
        right, bottom = max(right, left + width), max(bottom, top + height)
        left += width + 0.3
        if left + width > _ROW_WIDTH:
            left, top = 0.0, bottom + 0.2
    used = {mark for array in picture.arrays for row in array.cells for mark in row}
    entries = [(patch(colour), label) for mark, (colour, label) in _MARKS.items() if mark in used]
    if any(map(_is_cropped, picture.arrays)):
        entries.append((patch(BLUE), "where that is in the whole array"))
    return right, bottom + 0.05 + canvas.moved(0, bottom + 0.05).legend(entries, max(right, 4))


def _is_cropped(array: ArrayFootprint) -> bool:
    return len(array.cells) * len(array.cells[0]) < prod(array.shape[n] for n in array.dimensions)


def _array(canvas: Canvas, array: ArrayFootprint, cell: float) -> Size:
    cells = np.array(array.cells)
    rows, columns = cells.shape
    spans = ", ".join(str(low) if high == low + 1 else f"{low}:{high}" for low, high in array.spans)
    title = array.name + f" ({array.scope})" * (array.scope != "global")
    notes = [f"{array.count:,} of {prod(array.shape):,}", f"in [{spans}]" if spans else ""]
    if len(array.shape) > 2:
        notes.append("drawn: dimensions {} and {}".format(*array.dimensions))
    left = text_width(str(array.origin[0] + rows - 1), 8) + 0.08
    heading = left + (_OVERVIEW + 0.1) * _is_cropped(array)
    canvas.text(heading, 0.08, title, 11, ha="left", weight="bold")
    for line, note in enumerate(notes):
        canvas.text(heading, 0.27 + 0.15 * line, note, 8.5, ha="left", color=GREY)
    if _is_cropped(array):
        _overview(canvas.moved(left, 0.03), array)

    top = 0.45 + 0.15 * len(notes)
    grid, width, height = canvas.moved(left, top), columns * cell, rows * cell
    grid.boxes([(0, 0, width, height)], PAPER, edgecolors=RULE, linewidths=0.6)
    for mark, (colour, _) in _MARKS.items():
        # Each stretch of a row is one box, which is far quicker than a box for each element.
        edges = np.argwhere(np.diff(cells == mark, prepend=False, append=False)) * cell
        grid.boxes([(x, y, end - x, cell) for (y, x), (_, end) in zip(edges[::2], edges[1::2], strict=True)], colour)
    if cell > 0.03:
        across = [[(0, y * cell), (width, y * cell)] for y in range(1, rows)]
        grid.lines([*across, *([(x * cell, 0), (x * cell, height)] for x in range(1, columns))], "white", 0.5)
    if array.shape:
        for x in _ticks(array.origin[1], columns, cell, text_width(str(array.origin[1] + columns), 8) + 0.1):
            grid.text((x - array.origin[1] + 0.5) * cell, -0.08, str(x), 8, color=GREY)
    if len(array.shape) > 1:
        for y in _ticks(array.origin[0], rows, cell, 0.2):
            grid.text(-0.05, (y - array.origin[0] + 0.5) * cell, str(y), 8, ha="right", color=GREY)
    widest_note = max(text_width(title, 12), *(text_width(note, 8.5) for note in notes))
    return max(left + width, heading + widest_note), top + height


def _ticks(first: int, count: int, cell: float, room: float) -> range:
    every = next(2**power for power in range(32) if 2**power * cell >= room)
    return range(first + -first % every, first + count, every)


def _overview(canvas: Canvas, array: ArrayFootprint) -> None:
    shares = [(array.spans[n][0] / array.shape[n], array.spans[n][1] / array.shape[n]) for n in array.dimensions]
    (top, bottom), (left, right) = [(0.0, 1.0), *shares][-2:]
    width, height = _OVERVIEW, _OVERVIEW if len(shares) > 1 else _OVERVIEW / 4
    canvas.boxes([(0, 0, width, height)], "white", edgecolors=RULE, linewidths=0.8)
    touched = (
        left * width - _DOT / 2,
        top * height - _DOT / 2,
        (right - left) * width + _DOT,
        (bottom - top) * height + _DOT,
    )
    canvas.boxes([touched], BLUE)
