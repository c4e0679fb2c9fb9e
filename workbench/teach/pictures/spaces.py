"""The iteration space: a point for each run of a statement, when it runs, and what it depends on."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import TYPE_CHECKING

from workbench.analysis.conflicts import Conflict, Instance
from workbench.errors import ScheduleError, WorkbenchError
from workbench.ir.expr import Load
from workbench.ir.program import TAGS, Program, Site
from workbench.schedule import Schedule
from workbench.schedule.arguments import as_block_or_root, as_loop
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.teach.pictures.arguments import (
    as_schedule,
    joined,
    named_values,
    one_of,
    several,
    values_of,
    whole_number,
)
from workbench.teach.pictures.grid import Ticks, grid_by_axes, grid_by_loops
from workbench.teach.pictures.picture import Picture, counted, listed
from workbench.teach.pictures.runs import Run, dependences_among, kind_of, repeats, runs_at_once, runs_in, steps_of
from workbench.teach.pictures.tiles import Segment, outlines, tile_loop, tile_numbers
from workbench.teach.pictures.window import choose_window, shown_axes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_KINDS = ("flow", "anti", "output", "reduction")
_USUAL_BLOCKS = 4
_SHALLOW = 3
_MOST_BLOCKS = 8
_MOST_NAMED = 4
_LONGEST_SIDE = 32


@dataclass(frozen=True, slots=True)
class Point:
    """Drawn at `x`, `y`, with `y` growing downwards. It first runs in `step`, and `runs` times in all."""

    block: str
    label: str
    x: float
    y: float
    step: int
    tile: int | None
    runs: int


@dataclass(frozen=True, slots=True)
class Arrow:
    """The points numbered `source` and `sink` touch `element`. A refused step would have `violated` it."""

    source: int
    sink: int
    kind: str
    element: str
    violated: bool = False


@dataclass(frozen=True, repr=False)
class IterationSpace(Picture):
    """Points with the same step run at the same time, `widest` of them at most. `tiles` are outlines."""

    points: tuple[Point, ...]
    arrows: tuple[Arrow, ...]
    steps: int
    widest: int
    blocks: tuple[str, ...]
    axis_names: tuple[str, ...]
    x_label: str
    y_label: str
    x_ticks: Ticks
    y_ticks: Ticks
    tiles: tuple[tuple[Segment, ...], ...]

    def plot(self, step: int | None = None, kinds: Collection[str] | None = None) -> Figure:
        """With `step`, what has run by then, what is running, and what is to come. `kinds` picks the arrows."""
        from workbench.teach.figures.panels import figure_of

        if step is not None:
            step = whole_number(step, "The step", 0, self.steps - 1)
        return figure_of(replace(self, arrows=_of_kinds(self.arrows, kinds)), step)


def iteration_space(
    sch: Schedule | Program,
    blocks: BlockHandle | str | Sequence[BlockHandle | str] | None = None,
    *,
    axes: Sequence[str] | None = None,
    view: str = "axes",
    at: Mapping[str, int] | None = None,
    size: int | None = None,
    tile: LoopHandle | str | None = None,
    kinds: Collection[str] | None = None,
    refusal: ScheduleError | None = None,
) -> IterationSpace:
    """The points at which `blocks` run, in what order, and the dependences between them.

    `axes` go down and across; a third in front of them makes two layers. `at` holds any other axis at a value, or
    starts the window of a shown one, which is `size` values long. `view="loops"` places the same points by the loops
    as they now are. Each iteration of the loop `tile` is outlined. `kinds` keeps only those arrows, and a `refusal`
    adds its counter-example in red.
    """
    sch = as_schedule(sch)
    one_of(view, "The view", ("axes", "loops"))
    size = None if size is None else whole_number(size, "The size", 1, _LONGEST_SIDE)
    conflict = None if refusal is None else _conflict_of(refusal)
    ends = (conflict.source, conflict.sink) if conflict else ()
    program, sites = sch.program, _sites(sch, blocks, ends)
    involved = [site for site in sites if site.block.name in (end.block for end in ends)]
    main = max(reversed(involved or sites), key=lambda site: (len(site.block.axes), _work(site)))

    every_axis = [axis for site in (main, *sites) for axis in site.block.axes]
    ranges = {a.name: joined([values_of(b) for b in every_axis if b.name == a.name]) for a in every_axis}
    shown = shown_axes(main.block, () if axes is None else _checked_axes(axes, ranges), ends)
    window = choose_window(sites, main, shown, named_values(at, ranges), size, ends)
    runs = runs_in(program, window.boxes)
    if not runs:
        raise WorkbenchError(f"Nothing runs in this window. {window.text}")

    numbers: dict[str, int] = {}
    number_of = {run: numbers.setdefault(str(run.instance), len(numbers)) for run in runs}
    firsts = {number_of[run]: run for run in reversed(runs)}
    shown_runs = [firsts[number] for number in range(len(numbers))]
    arrows = _arrows(program, number_of)
    if conflict:
        arrows = _with_violation(arrows, conflict, numbers)

    by_loops = view == "loops"
    grid = grid_by_loops(program, shown_runs, main) if by_loops else grid_by_axes(program, shown_runs, main, window)
    outlined = tile_loop(main, shown_runs) if tile is None else as_loop(sch.step, tile)
    tiles, steps = tile_numbers(shown_runs, outlined), steps_of(program, number_of)
    counts = Counter(number_of[run] for run in runs if _is_first_repeat(run))
    points = tuple(
        Point(run.site.block.name, label, *grid.places[n], steps[n], tiles[n], counts[n] * repeats(run.site))
        for n, (label, run) in enumerate(zip(numbers, shown_runs, strict=True))
    )
    drawn = [site for site in sites if any(run.site == site for run in shown_runs)]
    return IterationSpace(
        caption=_refused(conflict) if conflict else _caption(drawn, shown_runs, steps),
        window=window.text,
        points=points,
        arrows=_of_kinds(arrows, kinds),
        steps=max(steps) + 1,
        widest=max(Counter(steps).values()),
        blocks=tuple(site.block.name for site in drawn),
        axis_names=tuple(ranges),
        x_label=grid.x_label,
        y_label=grid.y_label,
        x_ticks=grid.x_ticks,
        y_ticks=grid.y_ticks,
        tiles=outlines(tiles, grid.places),
    )


def _conflict_of(refusal: object) -> Conflict:
    if not isinstance(refusal, ScheduleError):
        raise WorkbenchError(f"`refusal` is the ScheduleError that a primitive raised, not {refusal!r:.80}.")
    if not isinstance(refusal.conflict, Conflict):
        raise WorkbenchError(f"There is no arrow to draw, as no dependence caused this refusal: {refusal.reason}")
    return refusal.conflict


def _work(site: Site) -> int:
    return prod(var.extent for var in site.block.used_loops)


def _sites(sch: Schedule, blocks: object, ends: Sequence[Instance]) -> list[Site]:
    """The chosen blocks and those at the `ends`. With no choice, the busiest that are not the schedule's own copies."""
    sites = sch.program.sites
    chosen = {site for end in ends for site in sites if site.block.name == end.block}
    for end in ends:
        if not any(list(end.axes) == [a.name for a in s.block.axes] for s in chosen if s.block.name == end.block):
            raise _absent(end)
    if blocks is not None:
        for block in several(blocks):
            chosen |= {site} if (site := as_block_or_root(sch.step, block)) else set(sites)
    elif not chosen:
        written = {site.block.name for site in sch.original.sites}
        own = [s for s in sites if s.block.name in written or s.block.reducer or not isinstance(s.block.value, Load)]
        busiest = sorted(own or sites, key=_work)[-_USUAL_BLOCKS:]
        # Slices of deep nests with axes of their own seldom meet, so together they would show nothing more.
        chosen = set(busiest if len(busiest[-1].block.axes) <= _SHALLOW else busiest[-1:])
    if not 1 <= len(chosen) <= _MOST_BLOCKS:
        raise WorkbenchError(f"An iteration space shows 1 to {_MOST_BLOCKS} blocks, not {len(chosen)}.")
    return [site for site in sites if site in chosen]


def _absent(end: Instance) -> WorkbenchError:
    return WorkbenchError(f"The refusal speaks of {end}, which this schedule does not run, so it cannot be drawn here.")


def _checked_axes(axes: object, known: Collection[str]) -> tuple[str, ...]:
    names = tuple(one_of(getattr(axis, "name", axis), "An axis", known) for axis in several(axes))
    if not 1 <= len(names) <= 3 or len(set(names)) < len(names):
        raise WorkbenchError(f"`axes` names one, two or three different axes, not {axes!r:.80}.")
    return names


def _is_first_repeat(run: Run) -> bool:
    return not any(value for var, value in run.counters.items() if var not in run.site.block.used_loops)


def _arrows(program: Program, number_of: Mapping[Run, int]) -> list[Arrow]:
    found: dict[tuple[int, int, str], Arrow] = {}
    for each in dependences_among(program, list(number_of)):
        source, sink = number_of[each.source], number_of[each.sink]
        if source != sink:
            found.setdefault((source, sink, each.kind), Arrow(source, sink, each.kind, str(each.element)))
    return list(found.values())


def _of_kinds(arrows: Sequence[Arrow], kinds: object) -> tuple[Arrow, ...]:
    wanted = _KINDS if kinds is None else [one_of(kind, "A kind of dependence", _KINDS) for kind in several(kinds)]
    return tuple(arrow for arrow in arrows if arrow.kind in wanted or arrow.violated)


def _with_violation(arrows: Sequence[Arrow], conflict: Conflict, numbers: Mapping[str, int]) -> list[Arrow]:
    for end in (conflict.source, conflict.sink):
        if str(end) not in numbers:
            raise _absent(end)
    kind = kind_of(conflict.first, conflict.second)
    red = Arrow(numbers[str(conflict.source)], numbers[str(conflict.sink)], kind, str(conflict.element), violated=True)
    return [*(a for a in arrows if (a.source, a.sink, a.kind) != (red.source, red.sink, kind)), red]


def _refused(conflict: Conflict) -> str:
    return f"The refused step would break the red dependence: {str(conflict).removeprefix('For example, ')}"


def _caption(sites: Sequence[Site], runs: Sequence[Run], steps: Sequence[int]) -> str:
    subject = f"{counted(len(runs), 'point')} of {listed(site.block.name for site in sites)}"
    subject += " run" if len(runs) > 1 else " runs"
    if (widest := max(Counter(steps).values())) == 1:
        return f"{subject} one at a time, in the order of the numbers."
    at_once: dict[str, dict[str, None]] = {}
    for site in sites:
        for loop in filter(runs_at_once, site.loops):
            if len({run.counters[loop.var] for run in runs if run.site == site}) > 1:
                at_once.setdefault("bound to " * (loop.kind in TAGS) + loop.kind, {})[loop.name] = None
    reason = listed(f"{listed(names)} {'are' if len(names) > 1 else 'is'} {kind}" for kind, names in at_once.items())
    if (count := sum(map(len, at_once.values()))) > _MOST_NAMED:
        reason = f"{count} loops run their iterations at once"
    return f"{subject} in {counted(max(steps) + 1, 'step')}, up to {widest} at a time, as {reason}."
