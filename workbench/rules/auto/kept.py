"""What a user has decided about a schedule. `autoschedule` adds to that, and takes none of it back.

A rule may cut a kept loop further, fuse it with another axis's, or say how it runs. It may not change an order that was
given, fuse a tile with the loop over tiles, replace a loop or its kind, move a block out of one, or remove a cache.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from itertools import combinations

from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.program import BLOCK_TAGS, BlockKey, Loop, Program, Site
from workbench.schedule import Schedule
from workbench.schedule.replay import arguments_of
from workbench.schedule.step import Step

Piece = tuple[Var, Var]
"""A loop or an axis that was split, and one of the loops that it became."""


@dataclass(frozen=True, slots=True)
class Kept:
    """`loops` holds those that the user made, ordered or placed a block in, each with the pieces that it is part of.

    Among them, the `marked` have a kind or stages, and the `unordered` come from splits and fuses alone. `blocks` are
    all that the user has seen, and `caches` the buffers whose storage they chose, by name.
    """

    loops: Mapping[Var, frozenset[Piece]] = field(default_factory=dict)
    marked: frozenset[Var] = frozenset()
    blocks: frozenset[BlockKey] = frozenset()
    caches: Mapping[str, Buffer] = field(default_factory=dict)
    unordered: frozenset[Var] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.loops or self.caches)

    def has_loops_of(self, site: Site) -> bool:
        return any(var in self.loops for var in site.vars)

    def are_levels_of_a_tile(self, first: Var, second: Var) -> bool:
        """Whether they hold different pieces of one split, which fusing them would undo."""
        ours, theirs = (self.loops.get(var, frozenset()) for var in (first, second))
        return not {whole for whole, _ in ours - theirs}.isdisjoint(whole for whole, _ in theirs - ours)


_kept: ContextVar[Kept | None] = ContextVar("kept", default=None)


def kept_now() -> Kept:
    """What the rules are working around. A suggestion may replace anything, so for those it is nothing."""
    return _kept.get() or Kept()


@contextmanager
def keeping(kept: Kept) -> Iterator[None]:
    token = _kept.set(kept)
    try:
        yield
    finally:
        _kept.reset(token)


def decided_in(sch: Schedule) -> Kept:
    """The program that it starts from may itself be a scheduled one."""
    first, *steps = sch.step.from_start()
    program = first.program
    marked = frozenset(var for var, path in program.path_to.items() if _is_marked(path[-1]))
    loops = dict.fromkeys(marked, frozenset[Piece]()) | _tiles_in(program.sites)
    caches = {buffer.name: buffer for buffer in program.buffers if _is_arranged(buffer)}
    return with_decisions(Kept(loops, marked, frozenset(program.site_of), caches), steps)


def with_decisions(kept: Kept, steps: Iterable[Step]) -> Kept:
    """`kept`, and what the user's `steps` decide."""
    for step in steps:
        assert step.parent
        before, after = step.parent.program, step.program
        marked = {var for var in kept.marked if var in after.path_to}
        for var, path in after.path_to.items():
            if _is_marked(path[-1]) and not (var in before.path_to and _runs_alike(path[-1], before.loop(var))):
                marked.add(var)
        if step.instructions[-1].method == "pipeline":  # one stage is a decision too
            marked.add(arguments_of(step)["loop"])
        loops = dict.fromkeys(marked, frozenset[Piece]()) | _loops_decided(kept, step)
        unordered = _unordered_after(kept, step) - marked
        if step.instructions[-1].method == "reorder":
            unordered = unordered.difference(arguments_of(step)["loops"])
        kept = Kept(loops, frozenset(marked), frozenset(after.site_of), _caches_decided(kept, step), unordered)
    return kept


def _is_marked(loop: Loop) -> bool:
    return loop.kind != "serial" or loop.stages > 1


def _runs_alike(first: Loop, second: Loop) -> bool:
    return (first.kind, first.stages) == (second.kind, second.stages)


def _is_arranged(buffer: Buffer) -> bool:
    return buffer.scope != "global" or bool(buffer.layout or buffer.alignments)


def _tiles_in(sites: Iterable[Site]) -> dict[Var, frozenset[Piece]]:
    """The loops that share an axis of their block."""
    loops: dict[Var, frozenset[Piece]] = {}
    for site in sites:
        for axis, index in site.block.bindings.items():
            for var in index.vars if len(index.vars) > 1 else ():
                loops[var] = loops.get(var, frozenset()) | {(axis, var)}
    return loops


def _reshaped(step: Step) -> tuple[list[Var], list[Var]]:
    """The loops that the step removed, and those that it made."""
    assert step.parent
    before, after = step.parent.program.path_to, step.program.path_to
    return [var for var in before if var not in after], [var for var in after if var not in before]


def _loops_after(kept: Kept, step: Step) -> dict[Var, frozenset[Piece]]:
    """The kept loops that are left, and what a split or a fuse made of the others."""
    loops = {var: pieces for var, pieces in kept.loops.items() if var in step.program.path_to}
    if step.instructions[-1].method in ("split", "fuse"):
        gone, made = _reshaped(step)
        if inherited := [kept.loops[var] for var in gone if var in kept.loops]:
            loops |= dict.fromkeys(made, frozenset().union(*inherited))
    return loops


def _unordered_after(kept: Kept, step: Step) -> frozenset[Var]:
    if step.instructions[-1].method not in ("split", "fuse"):
        return kept.unordered
    gone, made = _reshaped(step)
    if any(var in kept.loops and var not in kept.unordered for var in gone):
        return kept.unordered
    return kept.unordered.union(made)


def _loops_decided(kept: Kept, step: Step) -> dict[Var, frozenset[Piece]]:
    assert step.parent
    before, after, method = step.parent.program, step.program, step.instructions[-1].method
    loops = _loops_after(kept, step)
    named: Iterable[Var] = ()
    if method == "split":
        gone, made = _reshaped(step)
        for var in made:
            loops[var] = loops.get(var, frozenset()) | {(gone[0], var)}
    elif method == "fuse":
        named = _reshaped(step)[1]
    elif method == "reorder":
        named = arguments_of(step)["loops"]
    elif method in ("compute_at", "reverse_compute_at"):
        moved = after.site_of.get(step.parent.block_named(arguments_of(step)["block"]).block.key)
        named = [var for var in moved.vars if var in before.path_to] if moved else ()
    elif method == "rfactor":
        # The cut of the terms now lives in the partial results' buffer, and their block is a new one to schedule.
        old_blocks = {site.block for site in before.sites}
        changed = [site for site in after.sites if site.block not in old_blocks]
        for site in changed:
            for var in site.vars:
                if len(after.loop(var).sites) == 1:
                    loops.pop(var, None)
        loops |= _tiles_in(changed)
    return dict.fromkeys(named, frozenset[Piece]()) | loops


def _caches_decided(kept: Kept, step: Step) -> dict[str, Buffer]:
    assert step.parent
    known, copies = set(step.parent.program.buffers), step.instructions[-1].method in ("cache_read", "cache_write")
    caches = {}
    for buffer in step.program.buffers:
        if buffer in known:
            if buffer.name in kept.caches:
                caches[buffer.name] = kept.caches[buffer.name]
        elif copies or _is_arranged(buffer) or buffer.name in kept.caches:
            caches[buffer.name] = buffer
    return caches


class Keeping(Schedule):
    """A copy of a schedule that refuses each step which takes back a decision, as it would an illegal one."""

    def __init__(self, sch: Schedule, kept: Kept) -> None:
        super().__init__(sch.original, sch.seed)
        self._kept_at = {sch.step: kept}
        self.step = sch.step

    @property
    def kept(self) -> Kept:
        return self._kept_at[self.step]

    @property
    def step(self) -> Step:
        return self._step

    @step.setter
    def step(self, step: Step) -> None:
        if step not in self._kept_at:
            assert step.parent
            kept = self._kept_at[step.parent]
            if not (_keeps_loops(kept, step) and _keeps_places(kept, step) and _keeps_caches(kept, step.program)):
                raise ScheduleError(f"`{step.instructions[-1]}` would take back a step of this schedule.")
            self._kept_at[step] = replace(kept, loops=_loops_after(kept, step), unordered=_unordered_after(kept, step))
        self._step = step


def _keeps_loops(kept: Kept, step: Step) -> bool:
    assert step.parent
    before, after = step.parent.program, step.program
    gone = [var for var in kept.loops if var not in after.path_to]
    if gone and step.instructions[-1].method not in ("split", "fuse"):
        return False
    if any(var in kept.marked for var in gone) or any(kept.are_levels_of_a_tile(*two) for two in combinations(gone, 2)):
        return False
    for var in kept.marked:
        old, new = before.loop(var), after.loop(var)
        # Thread blocks are a GPU's cores.
        same_kind = old.kind in ("serial", new.kind) or (old.kind == "parallel" and new.kind in BLOCK_TAGS)
        if not same_kind or old.stages != new.stages:
            return False
    return True


def _keeps_places(kept: Kept, step: Step) -> bool:
    """Whether each of the user's blocks stays inside the same kept loops, in the same order."""
    assert step.parent
    after = step.program
    lasting = {var for var in kept.loops if var in after.path_to}
    for site in step.parent.program.sites:
        if site.block.key in kept.blocks:
            around = [var for var in site.vars if var in lasting]
            moved = after.site_of.get(site.block.key)
            now_around = moved.vars if moved else ()
            ordered = [var for var in around if var not in kept.unordered]
            if not set(around) <= set(now_around) or ordered != [var for var in now_around if var in ordered]:
                return False
    return True


def _keeps_caches(kept: Kept, program: Program) -> bool:
    buffers = {buffer.name: buffer for buffer in program.buffers}
    for name, old in kept.caches.items():
        new = buffers.get(name)
        if not new or new.scope != old.scope or not set(old.alignments) <= set(new.alignments):
            return False
        if old.layout and new.layout is not old.layout:
            return False
    return True
