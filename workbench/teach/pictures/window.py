"""Chooses the part of an iteration space to show: which axes, which of their values, and where the others are held."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import product

from workbench.analysis.conflicts import Instance
from workbench.analysis.solve import solve
from workbench.errors import WorkbenchError
from workbench.ir.index import Bound, Var
from workbench.ir.program import Block, Site
from workbench.ir.simplify import Facts
from workbench.teach.pictures.arguments import counter_at, joined, values_of
from workbench.teach.pictures.picture import equations, listed
from workbench.teach.pictures.runs import Box

_SIDE = 8
_ROW = 12
_LAYER_SIDE = 4
_LAYERS = 2
_SHOWN_WHOLE = 1.5  # an axis up to this many times the usual side is not worth cropping


@dataclass(frozen=True)
class Window:
    """`shown` ends with the axes that go down and across; any before those make layers, side by side.

    `slots` gives, for each block, its own axis for each of `shown`, if it has one.
    """

    shown: tuple[str, ...]
    slots: Mapping[Site, Sequence[Var | None]]
    boxes: Mapping[Site, Sequence[Box]]
    text: str


def matched(names: Sequence[str], own: Sequence[Var]) -> list[Var | None]:
    """For each name, the variable that has it, or else one that has none of the names, innermost first."""
    named = {var.name: var for var in own}
    spare = [var for var in own if var.name not in names]
    return [named.get(name) or (spare.pop() if spare else None) for name in reversed(names)][::-1]


def shown_axes(main: Block, wanted: tuple[str, ...], ends: Sequence[Instance]) -> tuple[str, ...]:
    """Those `wanted`, or else two: first any that index the result, then the innermost.

    An axis along which the two `ends` of an arrow differ cannot be held, so it is always among them.
    """
    differ = [axis for axis in main.axes if len({end.axes[axis.name] for end in ends if axis.name in end.axes}) > 1]
    if wanted:
        return (*(axis.name for axis in differ if axis.name not in wanted), *wanted)
    indexing = frozenset().union(*(index.vars for index in main.target.indices))
    ranked = sorted(main.axes, key=lambda axis: (axis in differ, axis.extent > 1, axis in indexing))
    return tuple(axis.name for axis in main.axes if axis in ranked[-max(2, len(differ)) :])


def choose_window(
    sites: Sequence[Site],
    main: Site,
    shown: tuple[str, ...],
    at: Mapping[str, int],
    size: int | None,
    ends: Sequence[Instance],
) -> Window:
    """A window that starts `at`, or where `main` does, and is moved or cut in two until it holds the `ends`."""
    unshown = [axis.name for axis in main.block.axes if axis.name not in shown]
    slots = {site: matched(shown, [axis for axis in site.block.axes if axis.name not in unshown]) for site in sites}
    own_ends = {site: [end for end in ends if end.block == site.block.name] for site in sites}
    fixed = dict(at)
    for end in reversed(ends):
        fixed |= end.axes

    held: dict[Site, dict[Var, int]] = {}
    firsts: dict[Site, dict[Var, int]] = {}
    for site in sorted(sites, key=lambda site: site is not main):
        others = [axis for axis in site.block.axes if axis not in slots[site]]
        wanted = fixed | (own_ends[site][0].axes if own_ends[site] else {})
        if (first := _first_point(site.block, {a: wanted[a.name] for a in others if a.name in wanted})) is not None:
            firsts[site], held[site] = first, {axis: first[axis] for axis in others}
            fixed = {axis.name: first[axis] for axis in others} | fixed
    if not firsts:
        raise WorkbenchError(f"{main.block.name} never runs{f' at {equations(at.items())}' if at else ''}.")

    full = [site.block for site in firsts if None not in slots[site]]
    stacked = sum(not block.partial for block in full) + any(block.partial for block in full)
    cuts, cropped = [], []
    for slot, name in enumerate(shown):
        axes = {site: axis for site in firsts if (axis := slots[site][slot])}
        reach = joined([_reach(site.block, axis, held[site]) for site, axis in axes.items()] or [range(1)])
        needed = [end.axes[axis.name] for site, axis in axes.items() for end in own_ends[site]]
        needed = needed or [firsts[site][axis] for site, axis in axes.items() if name not in at][:1]
        count = _side(len(shown) - 1 - slot, len(shown), stacked, len(reach), size)
        start, *places = (bisect_left(reach, value) for value in (at.get(name, reach[0]), *needed))
        cuts.append([reach[part] for part in _cut(len(reach), start, count, places)])
        if cuts[-1] != [reach]:
            cropped.append(f"{name} = {listed(map(_span, cuts[-1]))} of {_span(reach)}")

    boxes: dict[Site, list[Box]] = {}
    for site in firsts:
        choices = {axis: cut for axis, cut in zip(slots[site], cuts, strict=True) if axis}
        choices |= {axis: [range(value, value + 1)] for axis, value in held[site].items()}
        boxes[site] = [dict(zip(choices, ranges, strict=True)) for ranges in product(*choices.values())]
    holds = dict.fromkeys((a.name, value) for site in firsts for a, value in held[site].items() if a.extent > 1)
    sentences = [f"Cropped to {', '.join(cropped)}."] if cropped else []
    sentences += [f"Held at {equations(holds)}."] if holds else []
    return Window(shown, slots, boxes, " ".join(sentences))


def _side(place: int, dimensions: int, stacked: int, whole: int, size: int | None) -> int:
    """How many values to show of the axis that goes across (`place` 0), down (1), or from layer to layer."""
    if place > 1:
        return _LAYERS
    if size:
        return size
    usual = _ROW if dimensions == 1 else _SIDE if dimensions == 2 else _LAYER_SIDE
    if place == 1:
        usual = max(usual // max(stacked, 1), 3)  # statements take a line each
    return whole if whole <= _SHOWN_WHOLE * usual else usual


def _cut(length: int, start: int, count: int, needed: Sequence[int]) -> list[slice]:
    """About `count` places out of `length` with all of `needed` among them: from `start`, or else around them."""
    start = min(start, length - 1)
    if all(start <= place < start + count for place in needed):
        return [slice(start, start + count)]
    low, high = min(needed), max(needed)
    if high - low < count:
        start = max(min((low + high + 1 - count) // 2, length - count), high + 1 - count, 0)
        return [slice(start, start + count)]
    return [part for end in (low, high) for part in _cut(length, end, max(count // 2, 1), [end])]


def _limits(block: Block) -> Facts:
    """The conditions on its axes. Which of its points a partial block runs, only its loops can tell."""
    if not block.partial:
        return block.domain
    return block.facts + tuple(Bound.zero(block.simple_bindings[axis] - axis.index) for axis in block.axes)


def _holding(block: Block, values: Mapping[Var, int]) -> Facts:
    return _limits(block) + tuple(Bound.zero(axis.index - counter_at(axis, value)) for axis, value in values.items())


def _first_point(block: Block, values: Mapping[Var, int]) -> dict[Var, int] | None:
    """The values of all axes where the block first runs with these `values` of some, if it ever does."""
    if any(value not in values_of(axis) for axis, value in values.items()):
        return None
    if not _limits(block):  # the common case needs no solver
        return {axis: values.get(axis, axis.start) for axis in block.axes}
    counters = solve(_holding(block, values), block.axes)
    return None if counters is None else {axis: axis.value(counters[axis]) for axis in block.axes}


def _reach(block: Block, axis: Var, held: Mapping[Var, int]) -> range:
    """From the least value of `axis` at which the block runs to the greatest."""
    if not any(axis in bound.vars for bound in _limits(block)):
        return values_of(axis)
    bounds, backwards = _holding(block, held), {axis: axis.index * -1 + (axis.extent - 1)}
    first, last = (solve(each, [axis]) for each in (bounds, tuple(bound.substitute(backwards) for bound in bounds)))
    assert first and last
    low, high = sorted((axis.value(first[axis]), axis.value(axis.extent - 1 - last[axis])))
    return range(low, high + 1, abs(axis.step))


def _span(values: range) -> str:
    return f"{values[0]}…{values[-1]}" if len(values) > 1 else str(values[0])
