"""Gives each shared buffer its place in the thread block's memory. Those that are never alive together may overlap.

    for k: fill(tiles); barrier; use(tiles)   ->   for k: fill(tiles); barrier; use(tiles)
    fill(results)                                  barrier; fill(results)      (in the space of `tiles`)

Where two overlap, a barrier stands on every way from a use of one to a use of the other, also round a loop. One that
is there already costs nothing. A new one must pay for itself, and two buffers overlap only if that lowers the total.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations
from math import prod

from workbench.integers import round_up
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.lower.declare import Problems, launch_pass
from workbench.lower.function import Function, SharedSpace
from workbench.lower.lifetimes import lifetimes_in
from workbench.lower.properties import flat, shared_placed, swizzled, synchronized, waits_match_copies
from workbench.lower.state import State
from workbench.lower.statements import If, Statement, count_barriers, touched_buffers, walk
from workbench.lower.stretches import BarrierPlacer
from workbench.targets import Gpu
from workbench.targets.devices import KB, VECTOR_BYTES

Pair = frozenset[Buffer]
_WORTH_ONE_BARRIER = KB  # what shared memory leaves goes to the L1 cache


def _overlaps_safely(before: Function, after: Function, state: State) -> Problems:
    overlapping = set(map(Pair, after.shared_space.overlapping))
    for first, second in overlapping - _never_together(after):
        yield f"{first.name} and {second.name} overlap, and are alive together"
    if count_barriers(_Separator(overlapping).with_barriers(after.root)) != count_barriers(after.root):
        yield "two buffers that overlap have no barrier between their uses"


@launch_pass(
    requires=[flat, swizzled, synchronized, waits_match_copies], provides=[shared_placed], ensures=[_overlaps_safely]
)
def share_space(function: Function, state: State) -> Function:
    """Places the shared buffers, so that those with disjoint lifetimes share space where that gains something."""
    buffers = function.buffers("shared")
    if not buffers:
        return function
    space = _packed(buffers, ())
    disjoint = _never_together(function) if len(buffers) > 1 else set()
    if not disjoint:
        return replace(function, shared_space=space)

    meetings = _Meetings()
    meetings.with_barriers(function.root)
    threads = prod(var.extent for var in function.threads)

    def resident(space: SharedSpace) -> int:
        return _resident_blocks(state.target.gpu, threads, space.nbytes)

    # These may overlap with no new barrier, then with some that run once, and then with some in loops.
    steps: list[tuple[set[Pair], Callable[[SharedSpace, SharedSpace], bool]]] = [
        (disjoint - meetings.once - meetings.in_loops, lambda old, new: new.nbytes < old.nbytes),
        (disjoint - meetings.in_loops, lambda old, new: old.nbytes - new.nbytes >= _WORTH_ONE_BARRIER),
        (disjoint, lambda old, new: not resident(old) and new.nbytes < old.nbytes),
    ]
    for allowed, pays in steps:
        tighter = _packed(buffers, allowed)
        if pays(space, tighter) or resident(tighter) > resident(space):
            space = _with_least_overlap(buffers, tighter)
    root = _Separator(set(map(Pair, space.overlapping))).with_barriers(function.root)
    return replace(function, root=root, shared_space=space)


def _never_together(function: Function) -> set[Pair]:
    lifetimes = lifetimes_in("shared", function.root)
    pairs = combinations(lifetimes, 2)
    disjoint = {Pair((one, two)) for one, two in pairs if not lifetimes[one].overlaps(lifetimes[two])}
    for statement, _ in walk(function.root.body):
        # Threads may take different arms, so no barrier can go into a branch.
        if isinstance(statement, If):
            used = _shared_in(statement)
            disjoint -= _pairs(used, used)
    return disjoint


def _shared_in(statement: Statement) -> list[Buffer]:
    return [buffer for buffer in touched_buffers(statement) if buffer.scope == "shared"]


def _resident_blocks(gpu: Gpu, threads: int, nbytes: int) -> int:
    return min(gpu.block_limits(threads, nbytes).values()) if nbytes <= gpu.shared_per_block else 0


def _size(buffer: Buffer) -> int:
    """Every buffer starts on a vector boundary, whatever its type."""
    return round_up(buffer.nbytes, VECTOR_BYTES)


def _packed(buffers: Sequence[Buffer], may_overlap: Collection[Pair]) -> SharedSpace:
    """The better of placing them in the order given, and the largest first."""
    plans = []
    for order in buffers, sorted(buffers, key=_size, reverse=True):
        offsets: dict[Buffer, int] = {}
        for buffer in order:
            others = {other: start for other, start in offsets.items() if Pair((buffer, other)) not in may_overlap}
            offsets[buffer] = _first_gap(others, _size(buffer))
        nbytes = max(offsets[buffer] + _size(buffer) for buffer in buffers)
        plans.append(SharedSpace({buffer: offsets[buffer] for buffer in buffers}, nbytes))
    return min(plans, key=lambda plan: plan.nbytes)


def _first_gap(taken: Mapping[Buffer, int], size: int) -> int:
    start = 0
    for buffer, offset in sorted(taken.items(), key=lambda item: item[1]):
        if start + size <= offset:
            break
        start = max(start, offset + _size(buffer))
    return start


def _with_least_overlap(buffers: Sequence[Buffer], space: SharedSpace) -> SharedSpace:
    """Takes each buffer out of the others' space, if the total does not grow."""
    for buffer in sorted(buffers, key=_size):
        kept = {Pair(pair) for pair in space.overlapping if buffer not in pair}
        if len(kept) < len(space.overlapping):
            looser = _packed(buffers, kept)
            if looser.nbytes <= space.nbytes:
                space = looser
    return space


class _OnSharedBuffers(BarrierPlacer[Buffer]):
    def uses(self, statement: Statement, same: tuple[Var, ...]) -> list[Buffer]:
        return _shared_in(statement)


def _pairs(earlier: list[Buffer], later: list[Buffer]) -> set[Pair]:
    return {Pair((first, second)) for second in set(later) for first in set(earlier)}


@dataclass
class _Meetings(_OnSharedBuffers):
    """Adds no barrier, and notes the pairs that would need one: outside all loops, or inside one."""

    once: set[Pair] = field(default_factory=set)
    in_loops: set[Pair] = field(default_factory=set)

    def hazard(self, earlier: list[Buffer], later: list[Buffer], same: tuple[Var, ...]) -> bool:
        repeats = any(var.extent > 1 for var in same)
        (self.in_loops if repeats else self.once).update(_pairs(earlier, later))
        return False

    def carried_hazard(self, earlier: list[Buffer], later: list[Buffer], same: tuple[Var, ...]) -> bool:
        self.in_loops.update(_pairs(earlier, later))
        return False


@dataclass
class _Separator(_OnSharedBuffers):
    """A lone thread gets its barriers too: they keep a compiler from reordering accesses of different types."""

    overlapping: set[Pair]

    def hazard(self, earlier: list[Buffer], later: list[Buffer], same: tuple[Var, ...]) -> bool:
        return not self.overlapping.isdisjoint(_pairs(earlier, later))
