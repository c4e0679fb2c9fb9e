"""Multi-level tiling: cut every loop into levels, then stage the output and the inputs at some of them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.buffer import SCOPES
from workbench.ir.program import TAGS
from workbench.rules.common.queries import TILING_STRUCTURE, has_reuse, iterations, leaf_site, reads_in_step, site_of
from workbench.rules.metaschedule.rule import BadValueError, Rule, attempt, checked_integers, checked_limit, draw
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, LoopHandle

COOPERATIVE_FETCH = "meta_schedule.cooperative_fetch"
FEWEST_THREADS = "meta_schedule.thread_extent_low_inclusive"
MOST_THREADS = "meta_schedule.thread_extent_high_inclusive"
WRITE_CACHE_LEVEL = "meta_schedule.write_cache_level"

_LOADABLE: dict[str, Callable[[int], bool]] = {
    "float32": lambda lanes: lanes <= 4,
    "float16": lambda lanes: lanes == 1 or (lanes % 2 == 0 and lanes <= 8),
    "int8": lambda lanes: lanes <= 16,
}

Levels = list[list[LoopHandle]]


@dataclass(frozen=True, slots=True)
class _Reuse:
    req: str = "no"
    levels: tuple[int, ...] = ()
    scope: str = "global"


@dataclass
class MultiLevelTiling(Rule):
    """Tiles each block that reads an element more than once, and any other that `filter_fn(sch, block)` accepts.

    `structure` has an S for each level of spatial loops and an R for each level of reduction loops, outermost first.
    `tile_binds` are thread tags for the first levels. `reuse_read` and `reuse_write` are like
    `{"req": "must", "levels": [4], "scope": "shared"}`, with levels counted from 1.
    """

    structure: str
    tile_binds: Sequence[str] | None = None
    max_innermost_factor: int | None = None
    vector_load_lens: Sequence[int] | None = None
    reuse_read: Mapping[str, Any] | None = None
    reuse_write: Mapping[str, Any] | None = None
    filter_fn: Callable[[Schedule, BlockHandle], object] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.structure, str) or not self.structure or set(self.structure) - {"S", "R"}:
            raise BadValueError(f"A tiling structure is a string of the letters S and R, not {self.structure!r:.80}.")
        if not isinstance(self.tile_binds or (), list | tuple) or any(t not in TAGS for t in self.tile_binds or ()):
            raise BadValueError(f"tile_binds must be a list from {', '.join(TAGS)}, not {self.tile_binds!r:.120}.")
        if self.filter_fn is not None and not callable(self.filter_fn):
            raise BadValueError(f"filter_fn must be a function of (sch, block), not {self.filter_fn!r:.80}.")
        self.max_innermost_factor = checked_limit("max_innermost_factor", self.max_innermost_factor)
        self.vector_load_lens = checked_integers("vector_load_lens", self.vector_load_lens or ())
        self._reads = self._reuse("reuse_read", self.reuse_read, ("no", "must"))
        self._writes = self._reuse("reuse_write", self.reuse_write, ("no", "may", "must"))

    def _reuse(self, name: str, given: Mapping[str, Any] | None, allowed: tuple[str, ...]) -> _Reuse:
        if given is None:
            return _Reuse()
        if not isinstance(given, Mapping) or set(given) != {"req", "levels", "scope"}:
            raise BadValueError(f"{name} must have exactly the keys req, levels and scope, not {given!r:.120}.")
        if given["req"] not in allowed:
            raise BadValueError(f"The req of {name} must be one of {', '.join(allowed)}, not {given['req']!r:.80}.")
        if given["req"] == "no":
            return _Reuse()
        if given["scope"] not in (*SCOPES, "shared.dyn"):
            raise BadValueError(f"The scope of {name} must be one of {', '.join(SCOPES)}, not {given['scope']!r:.80}.")
        return _Reuse(given["req"], self._levels(f"The levels of {name}", given["levels"]), given["scope"])

    def _levels(self, name: str, given: object) -> tuple[int, ...]:
        levels = checked_integers(name, given, needed=True)
        if max(levels) > len(self.structure):
            raise BadValueError(f"{name} include {max(levels)}, but {self.structure} has {len(self.structure)} levels.")
        return levels

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        sch, site = sch.copy(), site_of(sch, block)
        if site is None:
            return [sch]
        block = sch.get_block(site.block.name)
        if not ((self.filter_fn and self.filter_fn(sch, block)) or has_reuse(site)):
            return [sch]
        return self._sketches(sch, block, sch.get_loops(block))

    def _sketches(self, sch: Schedule, block: BlockHandle, loops: Sequence[LoopHandle]) -> list[Schedule]:
        """The three stages, on `loops`, which are the block's outermost."""
        sch.annotate(block, TILING_STRUCTURE, self.structure)
        levels = self._tile(sch, block, loops)
        written = self._stage_output(sch, block, levels)
        return [sketch for staged in written for sketch in self._stage_inputs(staged, block, levels)]

    def _pieces(self, sch: Schedule, block: BlockHandle, loop: LoopHandle, count: int) -> list[LoopHandle]:
        if count < 2:
            return [loop][:count]
        return list(sch.split(loop, sch.sample_perfect_tile(loop, count, self.max_innermost_factor or -1)))

    def _tile(self, sch: Schedule, block: BlockHandle, loops: Sequence[LoopHandle]) -> Levels:
        spatial = [is_spatial(loop) for loop in leaf_site(sch, block).loops[: len(loops)]]
        levels: Levels = [[] for _ in self.structure]
        for loop, is_s in zip(loops, spatial, strict=True):
            places = [place for place, letter in enumerate(self.structure) if (letter == "S") == is_s]
            for place, piece in zip(places, self._pieces(sch, block, loop, len(places)), strict=True):
                levels[place].append(piece)
        if any(levels):
            sch.reorder(*(loop for level in levels for loop in level))
        for level, tag in zip(levels, self.tile_binds or (), strict=False):
            if level:
                level[:] = [sch.fuse(*level)]
                sch.bind(level[0], tag)
        if self.target and (warp := self.target.thread_warp_size):
            outputs = iterations(loop for loop, is_s in zip(loops, spatial, strict=True) if is_s)
            sch.annotate(block, FEWEST_THREADS, warp if outputs > 2 * warp else 1)
            sch.annotate(block, MOST_THREADS, self.thread_limit())
        return levels

    def _stage_output(self, sch: Schedule, block: BlockHandle, levels: Levels) -> Iterator[Schedule]:
        reuse, own = self._writes, leaf_site(sch, block).block
        if reuse.req == "no":
            yield sch
            return
        if WRITE_CACHE_LEVEL in own.annotations:
            wanted = self._levels(f"The write cache levels of {own.name}", own.annotations[WRITE_CACHE_LEVEL])
            reuse = _Reuse("must", wanted, reuse.scope)
        loops = [_loop_of(levels, level, block) for level in reuse.levels]
        if reuse.req == "may":
            consumers = sch.get_consumers(block)
            if len(consumers) == 1 and reads_in_step(leaf_site(sch, consumers[0]).block):
                # The consumer may also need something that is computed later, and then it cannot move.
                yield from filter(None, [attempt(sch, _follow, consumers[0], loop) for loop in loops])
                yield sch
                return
            yield sch
        cached = sch.copy()
        write_back = cached.cache_write(block, 0, reuse.scope)
        for level, loop in zip(reuse.levels, loops, strict=True):
            sketch = cached.copy()
            try:
                _follow(sketch, write_back, loop)
            except ScheduleError as refusal:
                if reuse.req == "may":  # inside a level of the reduction, no sum is finished
                    continue
                raise refusal.after(f"Level {level} of {self.structure} cannot hold a write cache.") from None
            yield sketch

    def _stage_inputs(self, sch: Schedule, block: BlockHandle, levels: Levels) -> Iterator[Schedule]:
        if self._reads.req == "no":
            yield sch
        own = leaf_site(sch, block).block
        for level in self._reads.levels:
            sketch = sch.copy()
            for index, buffer in enumerate(own.inputs):
                if buffer is own.buffer:
                    continue
                fetch = sketch.cache_read(block, index, self._reads.scope, consumer_blocks=[block])
                sketch.compute_at(fetch, _loop_of(levels, level, block), preserve_unit_loops=True)
                if buffer.shape:
                    sketch.fuse(*sketch.get_loops(fetch)[-len(buffer.shape) :])
                else:  # the threads need a loop of the fetch's own to share out
                    sketch.add_unit_loop(fetch)
                if lengths := list(filter(_LOADABLE.get(buffer.dtype), self.vector_load_lens or ())):
                    sketch.annotate(fetch, COOPERATIVE_FETCH, draw(sketch, lengths))
            yield sketch


def _follow(sch: Schedule, consumer: BlockHandle, loop: LoopHandle) -> None:
    sch.reverse_compute_at(consumer, loop, preserve_unit_loops=True)


def _loop_of(levels: Levels, level: int, block: BlockHandle) -> LoopHandle:
    """The innermost loop of a level. A level with none, such as an R of an elementwise block, has the last one's."""
    if loops := [loop for outer in levels[:level] for loop in outer]:
        return loops[-1]
    raise ScheduleError(f"{block.name} has no loop down to level {level} of its tiling, so no cache can go there.")
