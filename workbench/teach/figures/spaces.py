"""Draws an iteration space."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from math import gcd

import numpy as np
from matplotlib.colors import LinearSegmentedColormap

from workbench.teach.figures.canvas import (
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
    patch,
    text_width,
)
from workbench.teach.pictures.spaces import IterationSpace, Point

_CELL = 0.56
_MARK = 0.26
_HEAD = 0.075
_LEGEND_WIDTH = 4.2
_THICKET = 2.5  # arrows to a point
_SHAPES = (("o", 1.0), ("s", 0.9), ("D", 0.8), ("h", 1.1), ("p", 1.1), ("8", 1.05), ("H", 1.1), ("X", 1.15))
_ORDER = LinearSegmentedColormap.from_list("order", ["#FFFFFF", "#8FA6BF"])
_TILE_FILLS = ("#EAF1F8", "#F8F3E8", "#ECF5EF")
_STYLES = {
    "flow": (BLUE, "solid", "flow: write, then read"),
    "anti": (ORANGE, (0, (3, 1.2)), "anti: read, then write"),
    "output": (GREEN, (0, (1, 1)), "output: write, then write"),
    "reduction": (GREY, "solid", "reduction: in any order"),
}
_Curve = tuple[Spot, Spot, float]
"""From one spot to another, bulging by some inches to its left."""


@dataclass(frozen=True)
class _Sheet:
    """The picture's cells on a canvas whose origin is the middle of the first."""

    canvas: Canvas
    picture: IterationSpace
    cell: Size

    def spot(self, point: Point) -> Spot:
        return point.x * self.cell[0], point.y * self.cell[1]


def draw_space(canvas: Canvas, picture: IterationSpace, step: int | None) -> Size:
    columns, rows = max(p.x for p in picture.points) + 1, max(p.y for p in picture.points) + 1
    widest_tick = max(text_width(text, 9) for _, text in picture.x_ticks)
    cell = max(_CELL, widest_tick + 0.05), _CELL if picture.y_label else 1.5 * _CELL
    left = max(text_width(text, 9) for _, text in picture.y_ticks) + 0.22 + text_width(_stacked(picture.y_label), 12)
    sheet = _Sheet(canvas.moved(left + cell[0] / 2, 0.5 + cell[1] / 2), picture, cell)

    _frame(sheet, columns, rows, left)
    _tiles(sheet)
    fronts = _wavefronts(sheet, step)
    bold = _emphasized(picture, step)
    _dependences(sheet, bold)
    _points(sheet, step)
    width, height = left + columns * cell[0], 0.6 + rows * cell[1]
    legend = list(_legend(picture, step, fronts))
    if step is None and bold and len(bold) < len(picture.points):
        legend.append((partial(_SAMPLE, colour=RULE, dashes="solid"), "faint: into the other points"))
    return width, height + canvas.moved(0, height).legend(legend, max(width, _LEGEND_WIDTH))


def _frame(sheet: _Sheet, columns: float, rows: float, left: float) -> None:
    canvas, picture, (wide, high) = sheet.canvas, sheet.picture, sheet.cell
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
    if (lines := _lines_in_a_row(picture)) > 1:
        bands = [(-wide / 2, (y - lines / 2) * high, columns * wide, lines * high) for y, _ in picture.y_ticks[::2]]
        canvas.boxes(bands, PAPER, zorder=0)


def _lines_in_a_row(picture: IterationSpace) -> float:
    return 2 * picture.y_ticks[0][0] + 1  # a row's tick is at its middle


def _stacked(names: str) -> str:
    return names.replace(", ", ",\n")


def _tiles(sheet: _Sheet) -> None:
    (wide, high), inside = sheet.cell, [point for point in sheet.picture.points if point.tile is not None]
    cells = [((point.x - 0.5) * wide, (point.y - 0.5) * high, wide, high) for point in inside]
    fills = [_TILE_FILLS[(point.tile or 0) % len(_TILE_FILLS)] for point in inside]
    sheet.canvas.boxes(cells, fills, zorder=1, antialiased=False)
    edges = [[(a * wide, b * high), (c * wide, d * high)] for tile in sheet.picture.tiles for a, b, c, d in tile]
    sheet.canvas.lines(edges, "#9AA5B1", 1.2, zorder=2, snap=False)


def _wavefronts(sheet: _Sheet, step: int | None) -> bool:
    """Joins the points of each step that stand next to each other in a line, and says whether any do."""
    together: dict[int, list[Point]] = {}
    for point in sorted(sheet.picture.points, key=lambda point: (point.x, point.y)):
        together.setdefault(point.step, []).append(point)
    own_lines = _lines_in_a_row(sheet.picture)
    fronts = []
    for number, points in together.items():
        moves = {(round(b.x - a.x), round((b.y - a.y) / own_lines)) for a, b in pairwise(points)}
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
        row = [number for number in typical if points[number].y == points[typical[len(typical) // 2]].y]
        chosen.add(row[len(row) * place // (len(picture.blocks) + 1)])
    return chosen


def _dependences(sheet: _Sheet, bold: Collection[int]) -> None:
    points, arrows = sheet.picture.points, sheet.picture.arrows
    earlier: Counter[tuple[int, int]] = Counter()
    groups: dict[tuple[str, bool], list[_Curve]] = {}
    for arrow in sorted(arrows, key=lambda arrow: (not arrow.violated, list(_STYLES).index(arrow.kind))):
        source, sink = points[arrow.source], points[arrow.sink]
        # An arrow goes around the points on its way, and around other arrows between the same two.
        hops = gcd(round(sink.x - source.x), round(sink.y - source.y))
        others = earlier[arrow.source, arrow.sink]
        earlier[arrow.source, arrow.sink] += 1
        bulge = min(0.13 + 0.035 * hops, 0.4) + 0.06 * others if hops > 1 else (0, 0.11, -0.11, 0.2)[others]
        curve = sheet.spot(source), sheet.spot(sink), bulge
        if arrow.violated:
            _arrows(sheet.canvas, [curve] if hops else [], RED, "solid", width=3)
            sheet.canvas.markers(curve[:2], "o", _MARK + 0.06, "none", edgecolors=RED, linewidths=2.2, zorder=5)
        else:
            groups.setdefault((arrow.kind, arrow.sink not in bold), []).append(curve)
    for (kind, faint), curves in groups.items():
        _arrows(sheet.canvas, curves, *_STYLES[kind][:2], alpha=0.25 if faint else 1)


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
    head, along = _HEAD * (width / 1.2) ** 0.6, np.linspace(0, 1, 200)
    shafts, heads = [], []
    for source, sink, bulge in curves:
        start, end = complex(*source), complex(*sink)
        path = start + (end - start) * (along - 4j * bulge * along * (1 - along) / abs(end - start))
        path = path[(abs(path - start) >= clear) & (abs(path - end) >= clear)]
        tip, shaft = path[-1], path[abs(path - path[-1]) >= 0.8 * head]
        back = head * (shaft[-1] - tip) / abs(shaft[-1] - tip)
        shafts.append([(z.real, z.imag) for z in shaft[np.linspace(-1, -len(shaft), 16).astype(int)]])
        heads.append([(z.real, z.imag) for z in (tip, tip + back * (1 + 0.42j), tip + back * (1 - 0.42j))])
    layer = 4 if colour == RED else 3
    canvas.lines(shafts, colour, width, linestyles=[dashes], alpha=alpha, zorder=layer)
    canvas.polygons(heads, colour, alpha=alpha, zorder=layer)


_SAMPLE = partial(_arrows, curves=[((0, 0), (SWATCH, 0), 0)], clear=0)


def _look(point: Point, steps: int, step: int | None) -> tuple[object, str, str]:
    """The colours of a point's inside, edge and number."""
    if step is None:
        return _ORDER(point.step / max(steps - 1, 1)), INK, INK
    if point.step == step:
        return YELLOW, INK, INK
    return (GREY, GREY, "white") if point.step < step else ("white", RULE, GREY)


def _points(sheet: _Sheet, step: int | None) -> None:
    picture, canvas = sheet.picture, sheet.canvas
    for block, (shape, scale) in zip(picture.blocks, _SHAPES, strict=False):
        own = [point for point in picture.points if point.block == block]
        fills, edges, inks = zip(*(_look(point, picture.steps, step) for point in own), strict=True)
        spots = [sheet.spot(point) for point in own]
        canvas.markers(spots, shape, _MARK * scale, fills, edgecolors=edges, linewidths=0.8, zorder=5)
        for point, (x, y), ink in zip(own, spots, inks, strict=True):
            canvas.text(x, y, str(point.step), 8 if point.step < 100 else 6.5, color=ink)
            if point.runs > 1:
                canvas.text(x + 0.1, y - 0.17, f"×{point.runs}", 7, ha="left")


def _marker(canvas: Canvas, shape: str = "o", fill: str = "white", edge: str = INK) -> None:
    canvas.markers([(SWATCH - 0.08, 0)], shape, 0.13, fill, edgecolors=edge, linewidths=0.8)


def _legend(picture: IterationSpace, step: int | None, fronts: bool) -> Iterator[tuple[Swatch, str]]:
    for arrow in (arrow for arrow in picture.arrows if arrow.violated):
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
        yield patch(_TILE_FILLS[0], edgecolors="#9AA5B1"), "a tile"
    if any(point.runs > 1 for point in picture.points):
        yield (lambda canvas: canvas.text(SWATCH, 0, "×n", 8, ha="right")), "computed n times"
