"""Finds the tiles of an iteration space, and their outlines."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd

from workbench.ir.index import Atom, Var
from workbench.ir.program import Site
from workbench.teach.pictures.runs import Run

Segment = tuple[float, float, float, float]


def tile_loop(site: Site, runs: Sequence[Run]) -> Var | None:
    """The innermost loop that takes longer steps in the same direction as a loop inside it, as a split leaves them."""
    own = [run for run in runs if run.site == site]
    varying = [var for var in site.vars if len({run.counters[var] for run in own}) > 1]
    bindings = site.block.simple_bindings.values()

    def direction(atom: Atom) -> tuple[int, ...]:
        moves = [index.coefficient(atom) for index in bindings]
        unit = gcd(*moves) * (1 if next(filter(None, moves)) > 0 else -1)
        return tuple(move // unit for move in moves)

    atoms = {atom for index in bindings for atom, _ in index.terms}
    inside: set[tuple[int, ...]] = set()
    for var in reversed(varying):
        directions = {direction(atom) for atom in atoms if var in atom.vars}
        if directions & inside:
            return var
        inside |= directions
    return None


def tile_numbers(runs: Sequence[Run], loop: Var | None) -> list[int | None]:
    numbers: dict[tuple[int, ...], int] = {}

    def number(run: Run) -> int | None:
        if loop is None or loop not in run.site.vars:
            return None
        outer = run.site.vars[: run.site.vars.index(loop) + 1]
        return numbers.setdefault(tuple(run.counters[var] for var in outer), len(numbers))

    return [number(run) for run in runs]


def outlines(numbers: Sequence[int | None], places: Sequence[tuple[int, int]]) -> tuple[tuple[Segment, ...], ...]:
    cells: dict[int, set[tuple[int, int]]] = {}
    for number, place in zip(numbers, places, strict=True):
        if number is not None:
            cells.setdefault(number, set()).add(place)
    return tuple(map(_outline, cells.values()))


def _outline(cells: set[tuple[int, int]]) -> tuple[Segment, ...]:
    """The edges of unit squares that have no neighbour among them."""
    return tuple(
        (x + (dx - abs(dy)) / 2, y + (dy - abs(dx)) / 2, x + (dx + abs(dy)) / 2, y + (dy + abs(dx)) / 2)
        for x, y in sorted(cells)
        for dx, dy in ((1, 0), (-1, 0), (0, 1), (0, -1))
        if (x + dx, y + dy) not in cells
    )
