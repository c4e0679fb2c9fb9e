"""What a user has decided about a schedule, read from its steps. `autoschedule` takes none of it back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from workbench.analysis.roles import is_spatial
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.nodes import BlockKey, Loop, Site
from workbench.schedule import Schedule
from workbench.schedule.replay import arguments_of
from workbench.schedule.step import Step

Piece = tuple[Var, Var]
"""A loop or an axis that was split, and one of the loops that it became."""

_NO_PIECES: frozenset[Piece] = frozenset()


@dataclass(frozen=True, slots=True)
class UserDecisions:
    """The parts of a schedule that are the user's. It is false if there are none."""

    loops: Mapping[Var, frozenset[Piece]] = field(default_factory=dict)
    """The loops that the user made, ordered or placed a block in, each with the pieces of splits that it holds."""
    marked: frozenset[Var] = frozenset()
    """Those of `loops` that were given a kind or pipeline stages."""
    unordered: frozenset[Var] = frozenset()
    """Those of `loops` that come from splits and fuses alone, so that their order is still open."""
    blocks: frozenset[BlockKey] = frozenset()
    """All the blocks that the user has seen."""
    caches: Mapping[str, Buffer] = field(default_factory=dict)
    """The buffers whose storage the user chose, by name."""

    def __bool__(self) -> bool:
        return bool(self.loops or self.caches)

    def has_loops_of(self, site: Site) -> bool:
        """Whether any loop around the block is the user's."""
        return any(var in self.loops for var in site.vars)

    def are_levels_of_a_tile(self, first: Var, second: Var) -> bool:
        """Whether they hold different pieces of one split, which fusing them would undo."""
        first_pieces = self.loops.get(first, _NO_PIECES)
        second_pieces = self.loops.get(second, _NO_PIECES)
        split_in_first = {whole for whole, _ in first_pieces - second_pieces}
        split_in_second = {whole for whole, _ in second_pieces - first_pieces}
        return not split_in_first.isdisjoint(split_in_second)

    def fusable_outer_loops(self, loops: Sequence[Loop]) -> list[Loop]:
        """The first of `loops` that a rule may fuse: spatial, serial, directly nested, and of one level of tiles."""
        fusable: list[Loop] = []
        for loop in loops:
            if _is_marked(loop) or not is_spatial(loop):
                break
            if any(self.are_levels_of_a_tile(outer.var, loop.var) for outer in fusable):
                break
            fusable.append(loop)
            if len(loop.body) > 1:
                break
        return fusable

    def carried_through(self, step: Step) -> UserDecisions:
        """The same decisions after `step`. What a split or a fuse makes of the user's loops is the user's too."""
        loops = {var: pieces for var, pieces in self.loops.items() if var in step.program.path_to}
        unordered = self.unordered
        if _method(step) in ("split", "fuse"):
            gone, made = _replaced_loops(step)
            decided = [var for var in gone if var in self.loops]
            if decided:
                inherited = _NO_PIECES.union(*(self.loops[var] for var in decided))
                loops |= dict.fromkeys(made, inherited)
            if unordered.issuperset(decided):
                unordered = unordered.union(made)
        return replace(self, loops=loops, unordered=unordered)


def decisions_in(sch: Schedule) -> UserDecisions:
    """What its steps decide, and what the program that it starts from does: that may be a scheduled one."""
    first, *steps = sch.step.from_start()
    program = first.program
    marked = frozenset(var for var, path in program.path_to.items() if _is_marked(path[-1]))
    at_start = UserDecisions(
        loops=dict.fromkeys(marked, _NO_PIECES) | _tile_loops(program.sites),
        marked=marked,
        blocks=frozenset(program.site_of),
        caches={buffer.name: buffer for buffer in program.buffers if _has_chosen_storage(buffer)},
    )
    return with_users_steps(at_start, steps)


def with_users_steps(decisions: UserDecisions, steps: Iterable[Step]) -> UserDecisions:
    """`decisions`, and what the user's further `steps` decide."""
    for step in steps:
        carried = decisions.carried_through(step)
        marked = _marked_after(decisions, step)
        unordered = carried.unordered - marked
        if _method(step) == "reorder":
            unordered = unordered.difference(arguments_of(step)["loops"])
        decisions = UserDecisions(
            loops=dict.fromkeys(marked, _NO_PIECES) | _loops_after(carried, step),
            marked=marked,
            unordered=unordered,
            blocks=frozenset(step.program.site_of),
            caches=_caches_after(decisions, step),
        )
    return decisions


def _method(step: Step) -> str:
    return step.instructions[-1].method


def _is_marked(loop: Loop) -> bool:
    return loop.kind != "serial" or loop.stages > 1


def _runs_alike(first: Loop, second: Loop) -> bool:
    return (first.kind, first.stages) == (second.kind, second.stages)


def _has_chosen_storage(buffer: Buffer) -> bool:
    return buffer.scope != "global" or bool(buffer.layout or buffer.alignments)


def _tile_loops(sites: Iterable[Site]) -> dict[Var, frozenset[Piece]]:
    """The loops that share an axis of their block, and so are the levels of a tile."""
    loops: dict[Var, frozenset[Piece]] = {}
    for site in sites:
        for axis, index in site.block.bindings.items():
            if len(index.vars) > 1:
                for var in index.vars:
                    loops[var] = loops.get(var, _NO_PIECES) | {(axis, var)}
    return loops


def _replaced_loops(step: Step) -> tuple[list[Var], list[Var]]:
    """The loops that the step removed, and those that it made."""
    assert step.parent
    before, after = step.parent.program.path_to, step.program.path_to
    gone = [var for var in before if var not in after]
    made = [var for var in after if var not in before]
    return gone, made


def _marked_after(decisions: UserDecisions, step: Step) -> frozenset[Var]:
    assert step.parent
    before, after = step.parent.program, step.program
    marked = {var for var in decisions.marked if var in after.path_to}
    for var, path in after.path_to.items():
        if not _is_marked(path[-1]):
            continue
        if var not in before.path_to or not _runs_alike(path[-1], before.loop(var)):
            marked.add(var)
    if _method(step) == "pipeline":  # one stage is a decision too
        marked.add(arguments_of(step)["loop"])
    return frozenset(marked)


def _loops_after(carried: UserDecisions, step: Step) -> dict[Var, frozenset[Piece]]:
    """The loops that were `carried` through the user's step, and those that it decides."""
    assert step.parent
    before, after = step.parent.program, step.program
    loops = dict(carried.loops)
    named: Iterable[Var] = ()
    match _method(step):
        case "split":
            gone, made = _replaced_loops(step)
            for var in made:
                loops[var] = loops.get(var, _NO_PIECES) | {(gone[0], var)}
        case "fuse":
            _, named = _replaced_loops(step)
        case "reorder":
            named = arguments_of(step)["loops"]
        case "compute_at" | "reverse_compute_at":
            key = step.parent.block_named(arguments_of(step)["block"]).block.key
            if key in after.site_of:
                named = [var for var in after.site_of[key].vars if var in before.path_to]
        case "rfactor":
            # The split of the reduction axis now lives in the partial results' buffer, and their block is a new one
            # to schedule.
            old_blocks = {site.block for site in before.sites}
            changed = [site for site in after.sites if site.block not in old_blocks]
            for site in changed:
                for var in site.vars:
                    if len(after.loop(var).sites) == 1:
                        loops.pop(var, None)
            loops |= _tile_loops(changed)
    return dict.fromkeys(named, _NO_PIECES) | loops


def _caches_after(decisions: UserDecisions, step: Step) -> dict[str, Buffer]:
    assert step.parent
    unchanged = set(step.parent.program.buffers)
    makes_a_cache = _method(step) in ("cache_read", "cache_write")
    caches = {}
    for buffer in step.program.buffers:
        if buffer in unchanged:
            if buffer.name in decisions.caches:
                caches[buffer.name] = decisions.caches[buffer.name]
        elif makes_a_cache or _has_chosen_storage(buffer) or buffer.name in decisions.caches:
            caches[buffer.name] = buffer
    return caches
