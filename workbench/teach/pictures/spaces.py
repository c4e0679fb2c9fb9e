"""The picture of an iteration space: numbered points, the arrows between them, and the outlines of tiles."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from math import gcd
from typing import TYPE_CHECKING

import numpy as np

from workbench.teach.arguments import one_of, several, whole_number
from workbench.teach.pictures.canvas import (
    BLUE,
    GREEN,
    GREY,
    INK,
    ORANGE,
    PAPER,
    RED,
    RULE,
    SWATCH,
    YELLOW,
    Canvas,
    Size,
    Spot,
    Swatch,
    blend,
    patch,
    text_width,
)
from workbench.teach.pictures.picture import Picture, captioned, figure_of

if TYPE_CHECKING:
    from workbench.teach.pictures.figure import FittedFigure

Ticks = tuple[tuple[float, str], ...]
"""Places along an axis of the picture, and their labels."""
Segment = tuple[float, float, float, float]
"""The x and y of one end of a line, and of the other."""

_CELL = 0.56
_MARK = 0.26
_HEAD = 0.075
_LEGEND_WIDTH = 4.2
_THICKET = 2.5  # arrows to a point
_SHAPES = (("o", 1.0), ("s", 0.9), ("D", 0.8), ("h", 1.1), ("p", 1.1), ("8", 1.05), ("H", 1.1), ("X", 1.15))
_FIRST_STEP, _LAST_STEP = "#FFFFFF", "#8FA6BF"
_TILE_EDGE = "#9AA5B1"
_NEIGHBOUR_BULGES = (0, 0.11, -0.11, 0.2)  # for the arrows between two neighbours, of which each kind gives one
_TILE_FILLS = ("#EAF1F8", "#F8F3E8", "#ECF5EF")
_STYLES = {
    "flow": (BLUE, "solid", "flow: write, then read"),
    "anti": (ORANGE, (0, (3, 1.2)), "anti: read, then write"),
    "output": (GREEN, (0, (1, 1)), "output: write, then write"),
    "reduction": (GREY, "solid", "reduction: in any order"),
}
_Curve = tuple[Spot, Spot, float]
"""From one spot to another, bulging by some inches to its left."""


@dataclass(frozen=True, slots=True)
class Point:
    """One instance of a statement, drawn at `x`, `y`, with `y` growing downwards.

    It first runs in `step`, and `runs` times in all. `tile` numbers the tile that holds it, if any does.
    """

    block: str
    label: str
    x: float
    y: float
    step: int
    tile: int | None
    runs: int


@dataclass(frozen=True, slots=True)
class Arrow:
    """A dependence of some `kind` between the points numbered `source` and `sink`, which both touch `element`.

    It is `violated` if a refused step would have broken it.
    """

    source: int
    sink: int
    kind: str
    element: str
    violated: bool = False


@dataclass(frozen=True, repr=False)
class IterationSpace(Picture):
    """What `iteration_space` returns. The labels and ticks are for whoever draws it."""

    points: tuple[Point, ...]
    """The points in the window, in the order of their first runs."""
    arrows: tuple[Arrow, ...]
    """The dependences among them, less those that follow from others."""
    steps: int
    """How many steps the points take. Those with the same step run at the same time."""
    widest: int
    """The most points in one step."""
    blocks: tuple[str, ...]
    """The names of the blocks that are shown."""
    axis_names: tuple[str, ...]
    """The names of their axes, shown or not."""
    x_label: str
    y_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    tiles: tuple[tuple[Segment, ...], ...]
    """The outline of each tile."""

    def plot(self, step: int | None = None, kinds: Collection[str] | None = None) -> FittedFigure:
        """A new matplotlib `Figure`, with only the arrows of `kinds` if that is given.

        With `step`, it shows what has run by then, what is running, and what is to come.
        """
        if step is not None:
            step = whole_number(step, "The step", 0, self.steps - 1)
        shown = replace(self, arrows=of_kinds(self.arrows, kinds))

        def drawing(canvas: Canvas) -> Size:
            return captioned(canvas, _draw_space(canvas, shown, step), self.caption, self.window)

        return figure_of(drawing)

    def draw(self, canvas: Canvas) -> Size:
        return _draw_space(canvas, self, step=None)


def of_kinds(arrows: Sequence[Arrow], kinds: object) -> tuple[Arrow, ...]:
    """The arrows of the `kinds` that a user asked for, and any that is violated."""
    if kinds is None:
        return tuple(arrows)
    wanted = [one_of(kind, "A kind of dependence", _STYLES) for kind in several(kinds)]
    return tuple(arrow for arrow in arrows if arrow.kind in wanted or arrow.violated)


@dataclass(frozen=True)
class _Sheet:
    """The picture's cells on a canvas whose origin is the middle of the first."""

    canvas: Canvas
    picture: IterationSpace
    cell: Size

    def spot(self, point: Point) -> Spot:
        return point.x * self.cell[0], point.y * self.cell[1]


def _draw_space(canvas: Canvas, picture: IterationSpace, step: int | None) -> Size:
    columns = max(point.x for point in picture.points) + 1
    rows = max(point.y for point in picture.points) + 1
    wide = max(_CELL, _widest(picture.x_ticks) + 0.05)
    high = _CELL if picture.y_label else 1.5 * _CELL
    left = _widest(picture.y_ticks) + 0.22 + text_width(_stacked(picture.y_label), 12)
    sheet = _Sheet(canvas.moved(left + wide / 2, 0.5 + high / 2), picture, (wide, high))

    _frame(sheet, columns, rows, left)
    _tiles(sheet)
    fronts = _wavefronts(sheet, step)
    bold = _emphasized(picture, step)
    _dependences(sheet, bold)
    _points(sheet, step)
    width = left + columns * wide
    height = 0.6 + rows * high
    legend = list(_legend(picture, step, fronts))
    if step is None and bold and len(bold) < len(picture.points):
        legend.append((partial(_SAMPLE, colour=RULE, dashes="solid"), "faint: into the other points"))
    height += canvas.moved(0, height).legend(legend, max(width, _LEGEND_WIDTH))
    return width, height


def _widest(ticks: Ticks) -> float:
    return max(text_width(text, 9) for _, text in ticks)


def _frame(sheet: _Sheet, columns: float, rows: float, left: float) -> None:
    canvas, picture = sheet.canvas, sheet.picture
    wide, high = sheet.cell
    for x, text in picture.x_ticks:
        canvas.text(x * wide, -high / 2 - 0.11, text, 9, color=GREY)
    for y, text in picture.y_ticks:
        canvas.text(-wide / 2 - 0.08, y * high, text, 9, ha="right", color=GREY)
    if picture.x_label:
        canvas.text((columns - 1) * wide / 2, -high / 2 - 0.36, f"{picture.x_label} →", 11)
    if picture.y_label:
        middle = (rows - 1) * high / 2
        label = _stacked(picture.y_label)
        canvas.text(-wide / 2 - left + text_width(label, 11) / 2, middle, f"{label}\n↓", 11, va="center")
    # Where statements take a line each, bands show which lines are one row.
    lines = _lines_in_a_row(picture)
    if lines > 1:
        bands = [(-wide / 2, (y - lines / 2) * high, columns * wide, lines * high) for y, _ in picture.y_ticks[::2]]
        canvas.boxes(bands, PAPER, zorder=0)


def _lines_in_a_row(picture: IterationSpace) -> float:
    return 2 * picture.y_ticks[0][0] + 1  # a row's tick is at its middle


def _stacked(names: str) -> str:
    return names.replace(", ", ",\n")


def _tiles(sheet: _Sheet) -> None:
    wide, high = sheet.cell
    inside = [point for point in sheet.picture.points if point.tile is not None]
    cells = [((point.x - 0.5) * wide, (point.y - 0.5) * high, wide, high) for point in inside]
    fills = [_TILE_FILLS[(point.tile or 0) % len(_TILE_FILLS)] for point in inside]
    sheet.canvas.boxes(cells, fills, zorder=1, antialiased=False)
    edges = []
    for outline in sheet.picture.tiles:
        edges += [[(x0 * wide, y0 * high), (x1 * wide, y1 * high)] for x0, y0, x1, y1 in outline]
    sheet.canvas.lines(edges, _TILE_EDGE, 1.2, zorder=2, snap=False)


def _wavefronts(sheet: _Sheet, step: int | None) -> bool:
    """Joins the points of each step that stand next to each other in a line, and says whether any do."""
    together: dict[int, list[Point]] = {}
    for point in sorted(sheet.picture.points, key=lambda point: (point.x, point.y)):
        together.setdefault(point.step, []).append(point)
    own_lines = _lines_in_a_row(sheet.picture)
    fronts = []
    for number, points in together.items():
        moves = {(round(b.x - a.x), round((b.y - a.y) / own_lines)) for a, b in pairwise(points)}
        # One move throughout makes a line, and a gcd of 1 means that it skips no point.
        if step in (None, number) and len(moves) == 1 and gcd(*moves.pop()) == 1:
            fronts.append([sheet.spot(points[0]), sheet.spot(points[-1])])
    sheet.canvas.lines(fronts, YELLOW, 72 * _MARK * 0.55, alpha=0.55, capstyle="round", zorder=2)
    return bool(fronts)


def _emphasized(picture: IterationSpace, step: int | None) -> Collection[int]:
    """The points whose arrows are drawn in full colour. In a thicket, that is one in the middle of each statement."""
    points, arrows = picture.points, picture.arrows
    if step is not None:
        return {number for number, point in enumerate(points) if point.step == step}
    if any(arrow.violated for arrow in arrows):
        return ()
    if len({(arrow.source, arrow.sink) for arrow in arrows}) <= _THICKET * len(points):
        return range(len(points))
    arriving = Counter(arrow.sink for arrow in arrows)
    chosen = set()
    for place, block in enumerate(picture.blocks, 1):
        own = [number for number, point in enumerate(points) if point.block == block]
        most = max(arriving[number] for number in own)
        typical = [number for number in own if arriving[number] == most]
        middle = points[typical[len(typical) // 2]]
        row = [number for number in typical if points[number].y == middle.y]
        # Each statement takes another place along the row, so that their arrows do not overlap.
        chosen.add(row[len(row) * place // (len(picture.blocks) + 1)])
    return chosen


def _dependences(sheet: _Sheet, bold: Collection[int]) -> None:
    points, arrows = sheet.picture.points, sheet.picture.arrows
    earlier: Counter[tuple[int, int]] = Counter()
    groups: dict[tuple[str, float], list[_Curve]] = {}
    for arrow in sorted(arrows, key=lambda arrow: (not arrow.violated, list(_STYLES).index(arrow.kind))):
        source, sink = points[arrow.source], points[arrow.sink]
        # An arrow goes around the points on its way, and around other arrows between the same two.
        hops = gcd(round(sink.x - source.x), round(sink.y - source.y))
        others = earlier[arrow.source, arrow.sink]
        earlier[arrow.source, arrow.sink] += 1
        curve = sheet.spot(source), sheet.spot(sink), _bulge(hops, others)
        if arrow.violated:
            if hops:
                _arrows(sheet.canvas, [curve], RED, "solid", width=3)
            sheet.canvas.markers(curve[:2], "o", _MARK + 0.06, "none", edgecolors=RED, linewidths=2.2, zorder=5)
        else:
            opacity = 1 if arrow.sink in bold else 0.25
            groups.setdefault((arrow.kind, opacity), []).append(curve)
    for (kind, opacity), curves in groups.items():
        colour, dashes, _ = _STYLES[kind]
        _arrows(sheet.canvas, curves, colour, dashes, alpha=opacity)


def _bulge(hops: int, others: int) -> float:
    if hops <= 1:
        return _NEIGHBOUR_BULGES[others]
    return min(0.13 + 0.035 * hops, 0.4) + 0.06 * others


def _arrows(
    canvas: Canvas,
    curves: Sequence[_Curve],
    colour: str,
    dashes: object,
    width: float = 1.2,
    alpha: float = 1,
    clear: float = _MARK / 2 + 0.015,
) -> None:
    """Each stays `clear` of the spots at its ends. They are two collections, as patches are slow by the hundred."""
    head = _HEAD * (width / 1.2) ** 0.6
    along = np.linspace(0, 1, 200)
    shafts, heads = [], []
    for source, sink, bulge in curves:
        # Spots are complex numbers here, so a factor of 1j turns by a right angle. The path is a parabola.
        start, end = complex(*source), complex(*sink)
        path = start + (end - start) * (along - 4j * bulge * along * (1 - along) / abs(end - start))
        path = path[(abs(path - start) >= clear) & (abs(path - end) >= clear)]
        tip = path[-1]
        shaft = path[abs(path - tip) >= 0.8 * head]
        back = head * (shaft[-1] - tip) / abs(shaft[-1] - tip)
        samples = np.linspace(-1, -len(shaft), 16).astype(int)
        shafts.append([(z.real, z.imag) for z in shaft[samples]])
        heads.append([(z.real, z.imag) for z in (tip, tip + back * (1 + 0.42j), tip + back * (1 - 0.42j))])
    layer = 4 if colour == RED else 3
    canvas.lines(shafts, colour, width, linestyles=[dashes], alpha=alpha, zorder=layer)
    canvas.polygons(heads, colour, alpha=alpha, zorder=layer)


_SAMPLE = partial(_arrows, curves=[((0, 0), (SWATCH, 0), 0)], clear=0)


def _look(point: Point, step: int) -> tuple[str, str, str]:
    """The colours of a point's inside, edge and number, while `step` runs."""
    if point.step < step:
        return GREY, GREY, "white"
    if point.step == step:
        return YELLOW, INK, INK
    return "white", RULE, GREY


def _points(sheet: _Sheet, step: int | None) -> None:
    picture, canvas = sheet.picture, sheet.canvas
    for block, (shape, scale) in zip(picture.blocks, _SHAPES, strict=False):
        own = [point for point in picture.points if point.block == block]
        if step is None:
            shares = [point.step / max(picture.steps - 1, 1) for point in own]
            looks = [(fill, INK, INK) for fill in blend(_FIRST_STEP, _LAST_STEP, shares)]
        else:
            looks = [_look(point, step) for point in own]
        fills, edges, inks = zip(*looks, strict=True)
        spots = [sheet.spot(point) for point in own]
        canvas.markers(spots, shape, _MARK * scale, fills, edgecolors=edges, linewidths=0.8, zorder=5)
        for point, (x, y), ink in zip(own, spots, inks, strict=True):
            size = 8 if point.step < 100 else 6.5
            canvas.text(x, y, str(point.step), size, color=ink)
            if point.runs > 1:
                canvas.text(x + 0.1, y - 0.17, f"×{point.runs}", 7, ha="left")


def _marker(canvas: Canvas, shape: str = "o", fill: str = "white", edge: str = INK) -> None:
    canvas.markers([(SWATCH - 0.08, 0)], shape, 0.13, fill, edgecolors=edge, linewidths=0.8)


def _legend(picture: IterationSpace, step: int | None, fronts: bool) -> Iterator[tuple[Swatch, str]]:
    for arrow in picture.arrows:
        if arrow.violated:
            yield partial(_SAMPLE, colour=RED, dashes="solid", width=3), f"broken: {arrow.kind} on {arrow.element}"
    for kind, (colour, dashes, label) in _STYLES.items():
        if any(arrow.kind == kind and not arrow.violated for arrow in picture.arrows):
            yield partial(_SAMPLE, colour=colour, dashes=dashes), label
    if len(picture.blocks) > 1 and picture.y_label:
        for block, (shape, _) in zip(picture.blocks, _SHAPES, strict=False):
            yield partial(_marker, shape=shape), block
    if step is not None:
        yield partial(_marker, fill=GREY, edge=GREY), "done"
        yield partial(_marker, fill=YELLOW), f"step {step}"
        yield partial(_marker, edge=RULE), "to come"
    elif fronts:
        yield patch(YELLOW, alpha=0.55), "at the same time"
    if picture.tiles:
        yield patch(_TILE_FILLS[0], edgecolors=_TILE_EDGE), "a tile"
    if any(point.runs > 1 for point in picture.points):
        yield (lambda canvas: canvas.text(SWATCH, 0, "×n", 8, ha="right")), "computed n times"
