"""Gives each point of an iteration space a row and a column, by its axes or by its loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from math import inf

from workbench.ir.index import Var
from workbench.ir.program import Program, Site
from workbench.teach.pictures.runs import Run
from workbench.teach.pictures.window import Window, matched

Ticks = tuple[tuple[float, str], ...]
_Key = tuple[float, ...]  # a block that lacks one of the coordinates is in a margin, at an infinity


@dataclass(frozen=True)
class Grid:
    places: Sequence[tuple[int, int]]
    x_label: str
    y_label: str
    x_ticks: Ticks
    y_ticks: Ticks


def grid_by_axes(program: Program, runs: Sequence[Run], main: Site, window: Window) -> Grid:
    values = [dict(zip(run.site.block.axes, run.values, strict=True)) for run in runs]
    keys = _keys(program, runs, values, main, window.slots)
    down = [len(window.shown) - 2] if len(window.shown) > 1 else []
    return _lay_out(runs, keys, window.shown, down, [1] * len(window.shown))


def grid_by_loops(program: Program, runs: Sequence[Run], main: Site) -> Grid:
    """The outer loops go down and the inner ones across, so that the picture is read like a page."""
    varying = {
        site: [var for var in site.vars if len({run.counters[var] for run in runs if run.site == site}) > 1]
        for site in dict.fromkeys(run.site for run in runs)
    }
    main = max(varying, key=lambda site: (len(varying[site]), site == main))
    names = [var.name for var in varying[main]]
    slots = {}
    for site, own in varying.items():
        around = {var.name: var for var in site.vars}
        slots[site] = [var or around.get(name) for name, var in zip(names, matched(names, own), strict=True)]
    values = [{var: var.value(counter) for var, counter in run.counters.items()} for run in runs]
    keys = _keys(program, runs, values, main, slots)

    def sprawl(cut: int) -> tuple[int, int]:
        rows, columns = len({key[:cut] for key in keys}), len({key[cut:] for key in keys})
        return rows + columns, rows

    down = range(min(range(1, len(names)), key=sprawl, default=0))
    return _lay_out(runs, keys, names, down, [1 if var.step > 0 else -1 for var in varying[main]])


def _keys(
    program: Program,
    runs: Sequence[Run],
    values: Sequence[Mapping[Var, int]],
    main: Site,
    slots: Mapping[Site, Sequence[Var | None]],
) -> list[_Key]:
    margins = {site: -inf if program.sites.index(site) < program.sites.index(main) else inf for site in slots}
    return [
        tuple(own[var] if var else margins[run.site] for var in slots[run.site])
        for run, own in zip(runs, values, strict=True)
    ]


def _lay_out(
    runs: Sequence[Run], keys: Sequence[_Key], names: Sequence[str], down: Sequence[int], signs: Sequence[int]
) -> Grid:
    """`down` numbers the coordinates that choose the row. One with a negative sign counts backwards."""
    across = [slot for slot in range(len(names)) if slot not in down]
    cells = [(tuple(key[slot] for slot in down), tuple(key[slot] for slot in across)) for key in keys]

    # Statements that would fall on each other get a line each within the row.
    taken: dict[Site, set[tuple[_Key, _Key]]] = {}
    for run, cell in zip(runs, cells, strict=True):
        taken.setdefault(run.site, set()).add(cell)
    lines: dict[Site, int] = {}
    for site, own in taken.items():
        lines[site] = max((line + 1 for other, line in lines.items() if not down or own & taken[other]), default=0)
    height = max(lines.values()) + 1

    rows, y_ticks = _positions({row for row, _ in cells}, [signs[slot] for slot in down], height)
    columns, x_ticks = _positions({column for _, column in cells}, [signs[slot] for slot in across], 1)
    if not down:
        y_ticks = tuple((line, site.block.name) for site, line in lines.items())
    places = [(columns[column], rows[row] + lines[run.site]) for run, (row, column) in zip(runs, cells, strict=True)]
    if down and len(across) == 1 and (inf,) in columns:
        places = _closed_up(places, [row for row, _ in cells], columns[inf,], first=int((-inf,) in columns))
        x_ticks = tuple(tick for tick in x_ticks if tick[0] <= max(x for x, _ in places))
    x_label, y_label = (", ".join(names[slot] for slot in slots) for slots in (across, down))
    return Grid(places, x_label, y_label, x_ticks, y_ticks)


def _closed_up(
    places: Sequence[tuple[int, int]], rows: Sequence[_Key], margin: int, first: int
) -> list[tuple[int, int]]:
    """A statement after an inner loop follows that loop's last point, so that in a triangle it is on the diagonal."""
    ends = dict.fromkeys(rows, first)
    for (x, _), row in zip(places, rows, strict=True):
        if x != margin:
            ends[row] = max(ends[row], x + 1)
    return [(ends[row] if x == margin else x, y) for (x, y), row in zip(places, rows, strict=True)]


def _positions(keys: set[_Key], signs: Sequence[int], pitch: int) -> tuple[dict[_Key, int], Ticks]:
    """Keys in order, `pitch` apart. A gap parts two layers, or stands for several values that are left out."""
    positions: dict[_Key, int] = {}
    ticks: list[tuple[float, str]] = []
    ordered = sorted(keys, key=lambda key: [p if abs(p) == inf else p * s for p, s in zip(key, signs, strict=True)])
    stride = min((abs(a[-1] - b[-1]) for a, b in pairwise(ordered) if a[:-1] == b[:-1]), default=1)
    position, previous = 0, None
    for key in ordered:
        if previous and key[:-1] != previous[:-1]:
            position += 1
        elif previous and stride < abs(key[-1] - previous[-1]) < inf:
            ticks.append((position, "…"))
            position += 1
        positions[key], previous = position, key
        ticks.append((position + (pitch - 1) / 2, ",".join("–" if abs(part) == inf else str(part) for part in key)))
        position += pitch
    return positions, tuple(ticks)
