"""Multi-level tiling: split every loop into levels, then stage the output and the inputs at some of them.

With the structure SSRSRS:   for i, j, k   ->   for i0, j0;  i1, j1;  k0;  i2, j2;  k1;  i3, j3
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.buffer import SCOPES, Buffer
from workbench.ir.nodes import TAGS
from workbench.rules.common.queries import TILING_STRUCTURE, has_reuse, leaf_site, reads_in_step, site_of
from workbench.rules.metaschedule.rule import (
    BadValueError,
    Rule,
    attempt,
    checked_integers,
    checked_limit,
    draw,
    split_perfectly,
)
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle, LoopHandle

COOPERATIVE_FETCH = "meta_schedule.cooperative_fetch"
FEWEST_THREADS = "meta_schedule.thread_extent_low_inclusive"
MOST_THREADS = "meta_schedule.thread_extent_high_inclusive"
WRITE_CACHE_LEVEL = "meta_schedule.write_cache_level"

# The vector lengths that a fetch of each type may draw. Other types may draw any.
_LOADABLE: dict[str, Sequence[int]] = {"float32": range(1, 5), "float16": (1, 2, 4, 6, 8), "int8": range(1, 17)}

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
    `{"req": "must", "levels": [4], "scope": "shared"}`, with levels counted from 1. A `req` of "must" gives a sketch
    for each level, "no" gives one without a cache, and "may", for writes only, gives both.
    `max_innermost_factor` bounds each loop's last piece, and each fetch draws one of `vector_load_lens`.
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
        tags = self.tile_binds or ()
        if not isinstance(tags, list | tuple) or any(tag not in TAGS for tag in tags):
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
        scopes = [scope for scope in SCOPES if scope != "constant"]  # a tile changes with each iteration
        if given["scope"] not in (*scopes, "shared.dyn"):
            raise BadValueError(f"The scope of {name} must be one of {', '.join(scopes)}, not {given['scope']!r:.80}.")
        levels = self._levels(f"The levels of {name}", given["levels"])
        return _Reuse(given["req"], levels, given["scope"])

    def _levels(self, name: str, given: object) -> tuple[int, ...]:
        levels = checked_integers(name, given, needed=True)
        if max(levels) > len(self.structure):
            raise BadValueError(f"{name} include {max(levels)}, but {self.structure} has {len(self.structure)} levels.")
        return levels

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        site = site_of(sch, block)
        sch = sch.copy()
        if site is None:
            return [sch]
        block = sch.get_block(site.block.name)
        accepted = self.filter_fn and self.filter_fn(sch, block)
        if not accepted and not has_reuse(site):
            return [sch]
        return self._sketches(sch, block, sch.get_loops(block))

    def _sketches(self, sch: Schedule, block: BlockHandle, loops: Sequence[LoopHandle]) -> list[Schedule]:
        """Tile `loops`, which are the block's outermost, and stage the output and the inputs in each way allowed."""
        sch.annotate(block, TILING_STRUCTURE, self.structure)
        levels = self._tile(sch, block, loops)
        sketches: list[Schedule] = []
        for staged in self._stage_output(sch, block, levels):
            sketches += self._stage_inputs(staged, block, levels)
        return sketches

    def _pieces(self, sch: Schedule, block: BlockHandle, loop: LoopHandle, count: int) -> list[LoopHandle]:
        """The loop as `count` loops, one for each level of its kind."""
        if count == 0:
            return []
        if count == 1:
            return [loop]
        return split_perfectly(sch, loop, count, self.max_innermost_factor)

    def _tile(self, sch: Schedule, block: BlockHandle, loops: Sequence[LoopHandle]) -> Levels:
        letters = ["S" if is_spatial(loop) else "R" for loop in leaf_site(sch, block).loops[: len(loops)]]
        levels: Levels = [[] for _ in self.structure]
        outputs = 1
        for loop, letter in zip(loops, letters, strict=True):
            if letter == "S":
                outputs *= loop.extent
            places = [place for place, kind in enumerate(self.structure) if kind == letter]
            pieces = self._pieces(sch, block, loop, len(places))
            for place, piece in zip(places, pieces, strict=True):
                levels[place].append(piece)
        if any(levels):
            sch.reorder(*chain.from_iterable(levels))
        for level, tag in zip(levels, self.tile_binds or (), strict=False):
            if level:
                level[:] = [sch.fuse(*level)]
                sch.bind(level[0], tag)
        warp = self.target.thread_warp_size if self.target else None
        if warp:
            fewest = warp if outputs > 2 * warp else 1
            sch.annotate(block, FEWEST_THREADS, fewest)
            sch.annotate(block, MOST_THREADS, self.thread_limit())
        return levels

    def _stage_output(self, sch: Schedule, block: BlockHandle, levels: Levels) -> Iterator[Schedule]:
        reuse = self._writes
        annotations = leaf_site(sch, block).block.annotations
        if reuse.req == "no":
            yield sch
            return
        if WRITE_CACHE_LEVEL in annotations:
            wanted = self._levels(f"The write cache levels of {block.name}", annotations[WRITE_CACHE_LEVEL])
            reuse = _Reuse("must", wanted, reuse.scope)
        loops = [_loop_of(levels, level, block) for level in reuse.levels]
        if reuse.req == "may":
            consumers = sch.get_consumers(block)
            if len(consumers) == 1 and reads_in_step(leaf_site(sch, consumers[0]).block):
                # An elementwise consumer takes the cache's place. If it also needs a later result, it cannot move.
                fused = [attempt(sch, _follow, consumers[0], loop) for loop in loops]
                yield from filter(None, fused)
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
        tiled = leaf_site(sch, block).block
        for level in self._reads.levels:
            sketch = sch.copy()
            for index, buffer in enumerate(tiled.inputs):
                if buffer is tiled.buffer:
                    continue
                fetch = sketch.cache_read(block, index, self._reads.scope, consumer_blocks=[block])
                sketch.compute_at(fetch, _loop_of(levels, level, block), preserve_unit_loops=True)
                self._mark_cooperative(sketch, fetch, buffer)
            yield sketch

    def _mark_cooperative(self, sch: Schedule, fetch: BlockHandle, source: Buffer) -> None:
        """Give the fetch one loop and a vector length, with which RewriteCooperativeFetch distributes it."""
        if source.shape:
            sch.fuse(*sch.get_loops(fetch)[-len(source.shape) :])
        else:
            sch.add_unit_loop(fetch)
        lengths = list(self.vector_load_lens or ())
        if source.dtype in _LOADABLE:
            lengths = [length for length in lengths if length in _LOADABLE[source.dtype]]
        if lengths:
            sch.annotate(fetch, COOPERATIVE_FETCH, draw(sch, lengths))


def _follow(sch: Schedule, consumer: BlockHandle, loop: LoopHandle) -> None:
    sch.reverse_compute_at(consumer, loop, preserve_unit_loops=True)


def _loop_of(levels: Levels, level: int, block: BlockHandle) -> LoopHandle:
    """The innermost loop of a level. A level with none, such as an R of an elementwise block, has the last one's."""
    loops = list(chain.from_iterable(levels[:level]))
    if loops:
        return loops[-1]
    raise ScheduleError(f"{block.name} has no loop down to level {level} of its tiling, so no cache can go there.")
