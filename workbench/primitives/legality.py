"""What must hold after every primitive. Checking it in one place means that no step can undo an earlier proof.

A primitive proves that it keeps the program's sequential meaning. The tests here prove that the loops can run as
their kinds say and still give that meaning.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from workbench.analysis.conflicts import Conflict
from workbench.analysis.dependences import only_reduces, race
from workbench.analysis.fetches import fetches, obstacles
from workbench.analysis.matching import match_all, tile_of
from workbench.analysis.roles import ON_CHIP_SHARED, varying_blocks
from workbench.analysis.wellformed import check_index_size
from workbench.errors import ScheduleError
from workbench.ir.limits import MAX_BLOCKS, MAX_EXTENT, MAX_LOOP_DEPTH
from workbench.ir.nodes import (
    HARDWARE_TAGS,
    ORDERED_KINDS,
    TAGS,
    THREAD_TAGS,
    Block,
    Loop,
    Node,
    Site,
    blocks_of,
    loops_of,
    sites_of,
)
from workbench.ir.program import Program
from workbench.primitives.constants import check_constant_buffers

KEEP_REPEATS_APART = "Keep the loop that repeats it outside its reduction loops, and apart from them."
KEEP_AXES_APART = "Keep spatial and reduction loops apart instead of fusing them."


@dataclass(frozen=True, slots=True)
class KindHints:
    """What to say when a step gives a loop a kind that it cannot have.

    Each gets the program before the step, and the loop with the refused kind.
    """

    race: Callable[[Program, Loop, Conflict], str]
    axis_taken: Callable[[Program, Loop], str]


def check_legal(before: Program, after: Program, hints: KindHints | None = None) -> None:
    """Refuse `after` unless the nests that differ from `before` are legal.

    But for constant memory's, each test reads one top-level nest alone, and nodes are frozen. So a nest that `before`
    has too passed already.
    """
    if len(after.sites) > MAX_BLOCKS:
        raise ScheduleError(f"A program may have {MAX_BLOCKS:,} blocks, and this step would pass that limit.")
    check_constant_buffers(after)
    unchanged = set(before.body)
    for node in after.body:
        if node in unchanged:
            continue
        _check_limits(node)
        for loop in loops_of((node,)):
            if loop.kind in HARDWARE_TAGS:
                _check_nested_tag(before, loop, hints)
            if loop.kind not in ORDERED_KINDS:
                _check_independent(before, after.path_to[loop.var], hints)
            if loop.stages > 1:
                _check_pipeline(loop)
        tensorized = [site for site in sites_of(node) if site.block.intrinsic or tile_of(site)]
        if tensorized:
            _check_intrinsics(node, tensorized)


def _check_limits(node: Node) -> None:
    for loop in loops_of((node,)):
        if loop.extent > MAX_EXTENT:
            raise ScheduleError(f"{loop.name} would have {loop.extent} iterations, past the limit of 2**48.")
    for site in sites_of(node):
        if len(site.loops) > MAX_LOOP_DEPTH:
            raise ScheduleError(f"{site.block.name} would be inside more than the limit of {MAX_LOOP_DEPTH} loops.")
        check_index_size(
            site.block.bindings.values(),
            f"An index of {site.block.name}",
            hint="Its loops have been fused and split again too many times.",
        )


def _is_being_set(before: Program, loop: Loop) -> bool:
    """Whether the step is the one that gives the loop its kind."""
    return loop.var in before.path_to and before.loop(loop.var).kind != loop.kind


def _check_independent(before: Program, path: tuple[Loop, ...], hints: KindHints | None) -> None:
    """A loop that carries no dependence gives the same result in any interleaving of its iterations."""
    loop = path[-1]
    conflict = race(path)
    if conflict is None:
        return
    hint: str | Callable[[], str] = ""
    if hints and _is_being_set(before, loop):
        hint = partial(hints.race, before, loop, conflict)
    block = conflict.first.block
    reduction = conflict.first is conflict.second and block.reducer
    if reduction and only_reduces(block, loop.var) and loop.kind in THREAD_TAGS:
        cause = f"the reduction {block.name} computes some elements more than once, and must run its init each time"
        hint = KEEP_REPEATS_APART
    elif reduction and only_reduces(block, loop.var):
        cause = f"it runs over a reduction axis of {block.name}, so they all add to the same elements"
    elif reduction and loop.var in block.feeding(block.reduce_axes):
        cause = f"it runs over both a spatial axis and a reduction axis of {block.name}"
        hint = KEEP_AXES_APART
    else:
        cause = f"they depend on each other through {conflict.first.buffer.name}"
    how = f"be bound to {loop.kind}" if loop.kind in TAGS else f"be {loop.kind}"
    raise ScheduleError(
        f"The loop {loop.name} cannot {how}: its iterations would run at the same time, but {cause}.",
        conflict=conflict,
        hint=hint,
        where=[loop.name],
    )


def _check_nested_tag(before: Program, loop: Loop, hints: KindHints | None) -> None:
    """Two nested loops with one tag run only the pairs in which both counters are equal.

    That is enough for a block which does the same in every iteration of the outer one, as a cooperative fetch does.
    """
    for inner in loops_of(loop.body):
        if inner.kind != loop.kind:
            continue
        varying = varying_blocks(loop)
        for block in blocks_of(inner):
            if block in varying:
                raise ScheduleError(
                    f"{loop.name} and {inner.name} cannot both be {loop.kind}: a thread has one value of it, "
                    f"but {block.name} needs every pair of the two.",
                    hint=_nested_tag_hint(before, loop, inner, block, hints),
                    where=[loop.name, inner.name],
                )


def _nested_tag_hint(
    before: Program, outer: Loop, inner: Loop, block: Block, hints: KindHints | None
) -> str | Callable[[], str]:
    if block.buffer.scope in ON_CHIP_SHARED and not block.reducer and outer.kind in THREAD_TAGS:
        return (
            f"{block.name} holds only one thread's part. If it was placed before {outer.name} was bound, "
            "call compute_at again to widen it to the whole thread block."
        )
    for loop in (outer, inner):
        if hints and _is_being_set(before, loop):
            return partial(hints.axis_taken, before, loop)
    return ""


def _check_pipeline(loop: Loop) -> None:
    """Lowering runs ahead only what `fetches` proves can, so this asks just for an order and for something to fetch."""
    if loop.kind not in ORDERED_KINDS:
        raise ScheduleError(
            f"{loop.name} cannot be both pipelined and {loop.kind}: a pipeline runs its iterations in order.",
            where=[loop.name],
        )
    if not fetches(loop):
        reasons = " ".join(obstacles(loop)) or "No block directly in it fills a shared buffer from global memory."
        raise ScheduleError(
            f"The pipeline of {loop.name} would have nothing to run ahead. {reasons}",
            hint=f"Use cache_read(..., 'shared') and compute_at {loop.name}; "
            f"pipeline({loop.name}, 1) removes a pipeline.",
            where=[loop.name],
        )


def _check_intrinsics(node: Node, tensorized: list[Site]) -> None:
    """Each tensorized nest is matched again, since a later step may have changed its loops, indices or buffers."""
    for site in tensorized:
        _check_tile(site)
    matches, _ = match_all(node)
    for site in tensorized:
        if matches[site.block].form.lanes > 1:
            _check_whole_warp(site)


def _check_tile(site: Site) -> None:
    """The tensorized loops are the block's innermost, and hold nothing else."""
    tile = tile_of(site)
    if not site.block.intrinsic or (tile and len(tile[0].sites) > 1):
        raise ScheduleError(
            f"{tile[0].name} is tensorized, so it can hold nothing but its intrinsic's one statement.",
            hint=f"Use a loop outside {tile[0].name}.",
            where=[tile[0].name],
        )
    if not tile or site.loops[-len(tile) :] != tile:
        raise ScheduleError(
            f"{site.block.name} is tensorized as {site.block.intrinsic.name}, and this would change the loops that "
            "that stands for.",
            hint="Tensorize last.",
            where=[loop.name for loop in tile],
        )


def _check_whole_warp(site: Site) -> None:
    for loop in site.loops:
        if loop.kind == "threadIdx.x" and loop.extent > 1:
            raise ScheduleError(
                f"{loop.name} cannot be threadIdx.x around {site.block.name}: the lanes of a warp run "
                f"{site.block.intrinsic} together, and threadIdx.x numbers them.",
                hint="Bind the loop over warps to threadIdx.y.",
                where=[loop.name],
            )
