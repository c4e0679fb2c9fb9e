"""Running a consumer inside its producer's loops: propose a nest that misses nothing, then prove it right."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.analysis.dependences import added_instance, late_init, overlap, repeated_instance, runs_all_of
from workbench.errors import ScheduleError
from workbench.ir.expr import is_gathered, loads
from workbench.ir.names import Names
from workbench.ir.nodes import Loop, Site, blocks_of, common_loops, sites_of
from workbench.ir.program import Program
from workbench.ir.scans import scan_of
from workbench.primitives.moving import (
    allocation_scopes,
    fills,
    hoist_allocations,
    insert,
    is_overwritten,
    require_movable,
    require_order_kept,
)
from workbench.primitives.nests import Follower, Placed, over_spans, visited
from workbench.primitives.staging import lasting_depth


def followers(program: Program, site: Site, path: tuple[Loop, ...], keep_unit_loops: bool) -> Iterator[Follower]:
    """One for each read that ties every point of the block to an iteration of `path`.

    Such a read is unconditional, and its buffer is filled inside `path`. So every point reads an element that some
    iteration writes, and a nest that runs the readers of each iteration's elements misses no point.
    """
    block = site.block
    shared = common_loops(site.loops, path)
    spans = visited(block, frozenset(loop.var for loop in shared))
    taken = _other_loop_names(program, site)
    for anchor in dict.fromkeys(load for load, branches in loads(block.value) if not branches):
        if is_gathered(anchor):  # any iteration may write its element
            continue
        writers = program.writers(anchor.buffer)
        if anchor.buffer not in program.inputs and is_overwritten(program, anchor.buffer):
            writers = writers[:1]  # later ones need not write all that the iteration reads
        producers = [writer for writer in writers if writer.loops[: len(path)] == path and fills(writer.block)]
        # A point stays in its iteration of the shared loops, so its element must not come from another.
        if producers and not overlap(program, anchor.buffer, shared, len(program.allocation_path(anchor.buffer))):
            yield Follower(block, anchor, producers[-1], len(path), spans, taken, keep_unit_loops)


def masked_followers(program: Program, site: Site, path: tuple[Loop, ...], keep_unit_loops: bool) -> Iterator[Follower]:
    """One for each read that is made only under a condition, or whose producer has one or is a scan in parts.

    Nothing ties such a block's points to iterations, so a nest may be used only if it `misses_nothing`.
    """
    block = site.block
    spans = visited(block, frozenset(loop.var for loop in common_loops(site.loops, path)))
    taken = _other_loop_names(program, site)
    for anchor, conditional in dict.fromkeys((load, bool(branches)) for load, branches in loads(block.value)):
        for producer in program.writers(anchor.buffer):
            inside = producer.loops[: len(path)] == path and producer.block is not block
            is_masked = conditional or producer.block.domain or scan_of(producer.block)
            if inside and not is_gathered(anchor) and is_masked:
                yield Follower(block, anchor, producer, len(path), spans, taken, keep_unit_loops, masked=True)


def misses_nothing(site: Site, path: tuple[Loop, ...], placed: Placed) -> bool:
    """Whether the block, as `placed` inside `path`, is proved to run every point that it runs at `site`."""
    (own,) = sites_of(placed.node)
    return runs_all_of(Site(own.block, path + own.loops), site)


def _fresh_nests(program: Program, site: Site, path: tuple[Loop, ...], keep_unit_loops: bool) -> Iterator[Placed]:
    for follower in followers(program, site, path, keep_unit_loops):
        yield from follower.candidates()
    if site.loops[: len(path)] == path:  # a move outwards needs no anchor: it can keep the points that it has
        spans = visited(site.block, frozenset(site.vars[: len(path)]))
        yield over_spans(site.block, spans, Names(_other_loop_names(program, site)), keep_unit_loops)


def _candidates(program: Program, site: Site, path: tuple[Loop, ...], keep_unit_loops: bool) -> Iterator[Placed]:
    """Fresh nests, then nests with the block's own guards for where a box holds more than it ran, then masked ones."""
    fresh = []
    for placed in _fresh_nests(program, site, path, keep_unit_loops):
        fresh.append(placed)
        yield placed
    block = site.block
    shared = {loop.var for loop in common_loops(site.loops, path)}
    if guards := [fact for fact in block.facts if fact.vars <= shared]:
        yield from (placed.guarded(guards) for placed in fresh)
    if block.guards and len(shared) == len(path):
        names = Names(_other_loop_names(program, site))
        copies = {var: var.renamed(names.fresh(var.name)) for var in site.vars[len(path) :]}
        renamed = {var: copy.index for var, copy in copies.items()}
        yield Placed(block.substitute(renamed), tuple(copies.values()))
    for follower in masked_followers(program, site, path, keep_unit_loops):
        yield from (placed for placed in follower.candidates() if misses_nothing(site, path, placed))


def _other_loop_names(program: Program, site: Site) -> frozenset[str]:
    return frozenset(var.name for var in program.with_blocks({site.block.key: None}).path_to)


def follow(program: Program, site: Site, path: tuple[Loop, ...], keep_unit_loops: bool, index: int) -> Program:
    """The program with the consumer at `site` inside `path`, in the first of its candidate nests that is legal."""
    block = site.block
    require_movable(program, block, "moved")
    beside = {other.buffer for other in blocks_of(path[-1]) if other is not block}
    produced = [buffer.name for buffer in block.inputs if buffer in beside]
    if not produced:
        raise ScheduleError("Nothing that it reads is produced in that loop.")
    refusals = []
    for placed in _candidates(program, site, path, keep_unit_loops):
        try:
            return checked_move(program, site, path, placed, index)
        except ScheduleError as refusal:
            refusals.append(refusal)
    if refusals:
        raise refusals[0]
    raise ScheduleError(
        f"Not all of its elements read a fresh element of {produced[0]} (as in the border of a padding), so no "
        "iteration of that loop would compute them."
    )


def checked_move(program: Program, site: Site, path: tuple[Loop, ...], placed: Placed, index: int) -> Program:
    """The program with the block as `placed` inside `path`, if each of its points then runs once, and in time."""
    block = site.block
    around = [loop.var for loop in path]
    moved = insert(program.with_blocks({block.key: None}), around, placed.node, block, index)
    buffers = (*block.inputs, block.buffer)
    moved = hoist_allocations(moved, allocation_scopes(program, buffers))
    require_order_kept(program, moved, block.key, buffers, len(common_loops(site.loops, path)))
    new = moved.site_of[block.key]
    require_once(moved, new)
    depth = lasting_depth(moved, block)
    # In a write cache, a repeat goes to a fresh copy, but that copy is stored back into one array.
    if depth < len(moved.allocation_path(block.buffer)) and (conflict := added_instance(site, new, depth)):
        raise ScheduleError(f"Several iterations would make the same update to {block.buffer.name}.", conflict=conflict)
    return moved


def require_once(program: Program, site: Site) -> None:
    """Refuse if a point of the block runs twice on one copy of its buffer, or before its reduction init."""
    depth = len(program.allocation_path(site.block.buffer))
    if conflict := repeated_instance(site, depth):
        raise ScheduleError(
            f"Several iterations would compute the same element of {site.block.buffer.name}.", conflict=conflict
        )
    if conflict := late_init(site, depth):
        raise ScheduleError(f"{site.block.name} would update an element before its reduction init.", conflict=conflict)
