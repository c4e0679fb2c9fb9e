"""The elements of each array that one iteration of a loop, a thread block, a warp or a thread touches."""

from __future__ import annotations

from collections.abc import Container, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

import numpy as np

from workbench.analysis.accesses import accesses
from workbench.analysis.dependences import sites_under
from workbench.analysis.matching import match_all
from workbench.analysis.solve import solve
from workbench.errors import WorkbenchError
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.index import ZERO, Bound, Index, Var, constant, row_major
from workbench.ir.program import BLOCK_TAGS, HARDWARE_TAGS, ORDERED_KINDS, THREAD_TAGS, Loop, Program, Site
from workbench.ir.simplify import Facts, simplify, simplify_bounds
from workbench.lower.passes.threads import hardware_indices
from workbench.report.display import format_bytes
from workbench.report.requests import Integers
from workbench.schedule import Schedule
from workbench.schedule.arguments import as_block_or_root, as_loop
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.targets.devices import WARP
from workbench.teach.pictures.arguments import (
    as_schedule,
    counter_at,
    named_values,
    one_of,
    several,
    values_of,
    whole_number,
)
from workbench.teach.pictures.elements import READ, WRITTEN, Elements, Touch, affordable_extents, elements_of
from workbench.teach.pictures.picture import Picture, counted, equations, listed

_UNITS = ("thread block", "warp", "thread")
_LONGEST_SIDE = 256


@dataclass(frozen=True, slots=True)
class ArrayFootprint:
    """`count` elements, which lie within `spans`: for each dimension, the first index and one past the last.

    `cells` are rows of 0 (untouched), 1 (read), 2 (written) and 3 (both) over the two `dimensions` that are shown,
    from the row and column `origin` on. A cell stands for all indices in any other dimension.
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
    """`bytes` is the total over `arrays`: the working set."""

    arrays: tuple[ArrayFootprint, ...]
    bytes: int

    def __getitem__(self, name: str) -> ArrayFootprint:
        arrays = {array.name: array for array in self.arrays}
        return arrays[one_of(name, "An array", arrays)]


@dataclass(frozen=True)
class _Part:
    """Some of a program's work: for each block, what its loops stand for, and further conditions on them."""

    name: str
    sites: Mapping[Site, tuple[Mapping[Var, Index], Facts]]


def footprint(
    sch: Schedule | Program,
    of: LoopHandle | str,
    *,
    at: Mapping[str, int] | None = None,
    arrays: Sequence[str] | None = None,
    block: BlockHandle | str | None = None,
    size: int = 32,
) -> Footprint:
    """What one iteration of the loop `of` reads and writes, or one "thread block", "warp" or "thread".

    `at` says which one, by the values of loops, of tags such as "blockIdx.x", or of "warp"; it is otherwise the first
    that runs. `arrays` are by default all but the on-chip ones that it fills again and again. At most `size` rows and
    columns of each are drawn. Among several launches, `block` picks its own.
    """
    sch = as_schedule(sch)
    size = whole_number(size, "The size", 1, _LONGEST_SIDE)
    program = sch.program
    if isinstance(of, str):
        one_of(of, "What has the footprint", [*(var.name for var in program.path_to), *_UNITS])
    if isinstance(of, str) and all(var.name != of for var in program.path_to):
        chosen = None if block is None else as_block_or_root(sch.step, block)
        part = _hardware(_bound_site([chosen] if chosen else program.sites, of), of, at)
    else:
        part = _iteration(program.path_to[as_loop(sch.step, of)], at)

    touches = _touches(part)
    touches = {buffer: touches[buffer] for buffer in _chosen(program, part, touches, arrays)}
    loops = list(dict.fromkeys(var for site in part.sites for var in site.vars))
    shortened = affordable_extents([touch for own in touches.values() for touch in own], loops)
    found = {buffer: elements_of(buffer, touches[buffer], shortened) for buffer in touches}
    drawn = tuple(_array(buffer, elements, size) for buffer, elements in found.items() if elements)
    if not drawn:
        raise WorkbenchError(
            f"{part.name} touches nothing there, as its conditions never hold. Choose another with `at`."
        )

    total = sum(array.bytes for array in drawn)
    counts = [f"{counted(drawn[0].count, 'element')} of {drawn[0].name}"]
    counts += [f"{array.count:,} of {array.name}" for array in drawn[1:]]
    notes = [
        f"Counted over the first {count:,} of the {v.extent:,} iterations of {v.name}."
        for v, count in shortened.items()
    ]
    if any(array.shape[n] > size for array in drawn for n in array.dimensions):
        notes.append(f"Arrays are cropped to {size} rows and columns.")
    return Footprint(f"{part.name} touches {listed(counts)}: {format_bytes(total)}.", " ".join(notes), drawn, total)


def _first_run(sites: Sequence[Site], loops: Sequence[Loop], given: Mapping[str, int]) -> dict[Var, int]:
    """The counters of `loops` when a block first runs with those `given`: in a triangle, the corner may be empty."""
    held = {loop.var: counter_at(loop.var, given[loop.name]) for loop in loops if loop.name in given}
    held |= {loop.var: given[loop.kind] for loop in loops if loop.kind in HARDWARE_TAGS and loop.kind in given}
    order, at = [loop.var for loop in loops], tuple(Bound.zero(var.index - n) for var, n in held.items())
    points = (solve(site.block.facts + at, order) for site in sites)
    first = min(([point[var] for var in order] for point in points if point is not None), default=[0] * len(order))
    return dict(zip(order, first, strict=True)) | held


def _held(loops: Sequence[Loop], at: Mapping[Var, int]) -> tuple[dict[Var, Index], list[tuple[str, int]]]:
    """The counters of loops that stand still, and the values to name them by."""
    named = [(loop.name, loop.var.value(at[loop.var])) for loop in loops if loop.extent > 1]
    return {loop.var: constant(at[loop.var]) for loop in loops}, named


def _iteration(path: tuple[Loop, ...], at: object) -> _Part:
    given = named_values(at, {loop.name: values_of(loop.var) for loop in path})
    counters, named = _held(path, _first_run(sites_under(path), path, given))
    name = f"The iteration {equations(named)}" if named else f"The only iteration of {path[-1].name}"
    return _Part(name, dict.fromkeys(sites_under(path), (counters, ())))


def _bound_site(sites: Sequence[Site], unit: str) -> Site:
    bound = [site for site in sites if any(loop.kind in HARDWARE_TAGS for loop in site.loops)]
    if not bound:
        raise WorkbenchError(
            f"There is no {unit} yet: no loop is bound to blockIdx or threadIdx. Bind some, or name a loop instead."
        )
    return max(bound, key=lambda site: prod(axis.extent for axis in site.block.axes))


def _hardware(main: Site, unit: str, at: object) -> _Part:
    host_depth = next((depth for depth, loop in enumerate(main.loops) if loop.kind in BLOCK_TAGS), 0)
    host, launch = main.loops[:host_depth], main.loops[host_depth]
    lanes = max((match.form.lanes for match in match_all(launch)[0].values()), default=1)
    if lanes > 1 and unit == "thread":
        raise WorkbenchError("The threads of a warp run this launch's intrinsics together. Ask for the 'warp'.")
    hardware = hardware_indices(launch, lanes)
    threads = [hardware[tag] for tag in reversed(THREAD_TAGS) if tag in hardware]
    still = {tag: var for tag, var in hardware.items() if tag in BLOCK_TAGS or unit == "thread"}
    ranges = {loop.name: values_of(loop.var) for loop in host} | {tag: range(var.extent) for tag, var in still.items()}
    if unit == "warp":
        ranges["warp"] = range(-(prod(var.extent for var in threads) // -WARP))
    given = named_values(at, ranges)
    bound = [loop for loop in main.loops[host_depth:] if loop.kind in hardware]
    start = _first_run([main], [*host, *bound], given)
    given = dict.fromkeys(hardware, 0) | {loop.kind: start[loop.var] for loop in bound} | given
    counters, named = _held(host, start)
    named += [(tag, given[tag]) for tag in still]
    indices = {tag: constant(given[tag]) if tag in still else var.index for tag, var in hardware.items()}

    name, in_warp = f"The {unit}", []
    if unit == "warp":
        number = row_major((var.index for var in threads), (var.extent for var in threads))
        warp = given.get("warp", number.evaluate({var: given[tag] for tag, var in hardware.items()}) // WARP)
        name, in_warp = f"Warp {warp}", [Bound(number, warp * WARP, (warp + 1) * WARP)]

    sites = {}
    for site in sites_under(main.loops[: host_depth + 1]):
        followed = [loop for loop in site.loops if loop.kind in HARDWARE_TAGS and loop.var in site.block.used_loops]
        # Along an axis that a block ignores, all threads run it if each has its own copy, and otherwise the first.
        copied = {"global": (), "shared": BLOCK_TAGS}.get(site.block.buffer.scope, HARDWARE_TAGS)
        limits = {tag: 1 for tag in hardware if tag not in copied} | {loop.kind: loop.extent for loop in followed}
        guards = (Bound(indices.get(tag, ZERO), None, limit) for tag, limit in limits.items())
        sites[site] = counters | {loop.var: indices.get(loop.kind, ZERO) for loop in followed}, (*guards, *in_warp)
    return _Part(f"{name} at {equations(named)}" if named else name, sites)


def _touches(part: _Part) -> dict[Buffer, list[Touch]]:
    touches: dict[Buffer, list[Touch]] = {}
    for site, (values, guards) in part.sites.items():
        for access in accesses([site]):
            facts = simplify_bounds((*guards, *(fact.substitute(values) for fact in access.facts)))
            indices = tuple(simplify(index.substitute(values), facts) for index in access.simple_indices)
            mark = READ | WRITTEN if access.combines else WRITTEN if access.writes else READ
            touches.setdefault(access.buffer, []).append(Touch(indices, facts, mark))
    return touches


def _chosen(program: Program, part: _Part, touched: Container[Buffer], names: object) -> list[Buffer]:
    buffers = {buffer.name: buffer for buffer in program.buffers if buffer in touched}
    if names is not None:
        return [buffers[one_of(name, "An array that it touches", buffers)] for name in several(names) or [names]]
    still = {var for values, _ in part.sites.values() for var in values}

    def refilled(buffer: Buffer) -> bool:
        around = program.owner_path(buffer) if buffer.scope != "global" else ()
        return any(loop.kind in ORDERED_KINDS and loop.extent > 1 and loop.var not in still for loop in around)

    return [buffer for buffer in buffers.values() if not refilled(buffer)] or list(buffers.values())


def _array(buffer: Buffer, elements: Elements, size: int) -> ArrayFootprint:
    rank, coordinates = len(buffer.shape), elements.coordinates
    ranked = sorted(range(rank), key=lambda n: (len(coordinates[n]) > 1, buffer.shape[n] > 1, n))
    shown = sorted(ranked[-2:])
    flat = np.bitwise_or.reduce(elements.marks, axis=tuple(ranked[:-2])) if rank > 2 else elements.marks
    # An array with fewer than two dimensions is one row.
    values = [np.zeros(1, np.int64)] * (2 - len(shown)) + [coordinates[n] for n in shown]
    lengths = [1] * (2 - len(shown)) + [buffer.shape[n] for n in shown]
    flat = flat.reshape(len(values[0]), len(values[1]))

    top = _start(values[0], lengths[0], size)
    rows = np.flatnonzero(values[0] < top + size)
    left = _start(values[1][flat[rows].any(axis=0)], lengths[1], size)
    columns = np.flatnonzero((left <= values[1]) & (values[1] < left + size))
    cells = np.zeros([min(length, size) for length in lengths], np.uint8)
    cells[np.ix_(values[0][rows] - top, values[1][columns] - left)] = flat[np.ix_(rows, columns)]

    count = int(np.count_nonzero(elements.marks))
    spans = tuple((int(own[0]), int(own[-1]) + 1) for own in coordinates)
    return ArrayFootprint(
        buffer.name,
        buffer.scope,
        buffer.shape,
        count,
        count * itemsize(buffer.dtype),
        spans,
        tuple(shown),
        (top, left),
        tuple(map(tuple, cells.tolist())),
    )


def _start(touched: Integers, length: int, size: int) -> int:
    """Where a window begins that shows the first touched index, with a margin if there is room for one."""
    first, width = int(touched[0]), int(touched[-1] - touched[0]) + 1
    return max(min(first - max(size - width, 0) // 2, length - size), 0)
