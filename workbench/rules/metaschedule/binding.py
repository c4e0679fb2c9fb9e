"""Thread binding: gives a block's outer loops to thread blocks and threads."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.nodes import BLOCK_TAGS, THREAD_TAGS, Site
from workbench.rules.common.queries import is_tiled, site_of
from workbench.rules.metaschedule.rule import BadValueError, Rule, checked_integers, checked_limit, draw
from workbench.schedule import Schedule
from workbench.schedule.arguments import as_loop
from workbench.schedule.handles import BlockHandle, LoopHandle
from workbench.targets import Target

THREAD_EXTENTS = (32, 64, 128, 256, 512, 1024)


def _thread_count(sch: Schedule, candidates: Sequence[int], most: int) -> int:
    """One of the `candidates` up to `most`, or `most` if none fits. It is a draw only where there is a choice."""
    fitting = [count for count in candidates if count <= most]
    if len(fitting) > 1:
        return draw(sch, fitting)
    return fitting[0] if fitting else most


def _check_grid(max_threadblocks: int, max_threads: int, thread_extents: Sequence[int]) -> None:
    checked_integers("The limits on thread blocks and threads", [max_threadblocks, max_threads])
    checked_integers("thread_extents", thread_extents)


def bind_loop(
    sch: Schedule,
    loop: LoopHandle | str,
    max_threadblocks: int = 256,
    max_threads_per_block: int = 1024,
    thread_extents: Sequence[int] = THREAD_EXTENTS,
) -> list[LoopHandle]:
    """Split a spatial loop over blockIdx.x and threadIdx.x, and return the pieces, outermost first.

    The thread count is drawn from those `thread_extents` that fit, and is as large as possible if none does.
    A loop longer than the two limits multiplied gets exactly those, and a serial loop inside for the rest.
    """
    _check_grid(max_threadblocks, max_threads_per_block, thread_extents)
    extent = as_loop(sch.step, loop).extent
    with sch.transaction():
        if extent <= max_threadblocks * max_threads_per_block:
            threads = _thread_count(sch, thread_extents, min(extent, max_threads_per_block))
            pieces: list[LoopHandle] = sch.split(loop, [None, threads])
        else:
            # The serial piece has the longest stride, so neighbouring threads still touch neighbouring elements.
            rest, grid, thread = sch.split(loop, [None, max_threadblocks, max_threads_per_block])
            pieces = [grid, thread, rest]
            sch.reorder(*pieces)
        sch.bind(pieces[0], "blockIdx.x")
        sch.bind(pieces[1], "threadIdx.x")
    return pieces


def _fusible_count(site: Site) -> int:
    """How many outer loops are plain spatial ones, down to the first that holds several statements."""
    for count, loop in enumerate(site.loops):
        if loop.kind != "serial" or loop.stages > 1 or not is_spatial(loop):
            return count
        if len(loop.body) > 1:
            return count + 1
    return len(site.loops)


def bind_block(
    sch: Schedule,
    block: BlockHandle | str,
    max_threadblocks: int = 256,
    max_threads_per_block: int = 1024,
    thread_extents: Sequence[int] = THREAD_EXTENTS,
) -> None:
    """Fuse a block's leading spatial loops and bind them: to blockIdx.x if it already has threads, else as `bind_loop`.

    `sch` is changed in place. The root, a tiled block and a block that has both kinds of loop are left alone.
    A block with a blockIdx loop and no threadIdx loop is refused with a ScheduleError.
    """
    _check_grid(max_threadblocks, max_threads_per_block, thread_extents)
    site = site_of(sch, block)
    if site is None or is_tiled(site.block):
        return
    has_threads = any(loop.kind in THREAD_TAGS for loop in site.loops)
    grid = [loop.name for loop in site.loops if loop.kind in BLOCK_TAGS]
    if grid:
        if has_threads:
            return
        raise ScheduleError(
            f"{site.block.name} cannot be bound automatically: it is under a blockIdx loop but no threadIdx loop.",
            hint="Bind one of its inner loops to threadIdx.x.",
            where=grid,
        )

    def bind(outer: LoopHandle) -> None:
        if has_threads:
            sch.bind(outer, "blockIdx.x")
        else:
            bind_loop(sch, outer, max_threadblocks, max_threads_per_block, thread_extents)

    _bind_leading(sch, block, _fusible_count(site), bind)


def _bind_leading(sch: Schedule, block: BlockHandle | str, most: int, bind: Callable[[LoopHandle], None]) -> None:
    """Fuse up to `most` outer loops, and `bind` the result.

    A spatial loop of an in-place update can carry a dependence, so fewer loops are tried, and at last a unit loop.
    """
    loops = sch.get_loops(block)
    for count in range(most, 0, -1):
        try:
            with sch.transaction():
                return bind(sch.fuse(*loops[:count]))
        except ScheduleError:
            continue
    with sch.transaction():
        outermost = loops[0] if loops else block
        bind(sch.add_unit_loop(outermost))


@dataclass
class AutoBind(Rule):
    """Binds each untiled block to thread blocks and threads, by `bind_block`.

    The grid has at most `max_threadblocks` blocks, and the thread count is drawn from `thread_extents`.
    `initialize(target)` replaces `max_threads_per_block` with the target's limit.
    """

    max_threadblocks: int = 256
    thread_extents: Sequence[int] = THREAD_EXTENTS
    max_threads_per_block: int | None = None

    def __post_init__(self) -> None:
        self.max_threads_per_block = checked_limit("max_threads_per_block", self.max_threads_per_block)
        _check_grid(self.max_threadblocks, self.max_threads_per_block or 1, self.thread_extents)

    def initialize(self, target: Target | str | None) -> Self:
        super().initialize(target)
        self.max_threads_per_block = self.thread_limit()
        return self

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        if self.max_threads_per_block is None:
            raise BadValueError("AutoBind has no thread limit. Pass max_threads_per_block, or call initialize(target).")
        sch = sch.copy()
        bind_block(sch, block, self.max_threadblocks, self.max_threads_per_block, self.thread_extents)
        return [sch]
