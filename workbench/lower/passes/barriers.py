"""Puts a barrier wherever one thread may touch what another wrote, or overwrite what another still reads.

Guards are still on the stores here, and a barrier has none, so every thread reaches every barrier.
"""

from __future__ import annotations

from dataclasses import dataclass

from workbench.analysis.accesses import Access
from workbench.analysis.conflicts import forced_equal, proved_apart
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.lower.crossing import crossing
from workbench.lower.declare import Problems, launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import (
    compact,
    guards_on_stores,
    interleaved,
    no_bound_loops,
    no_staged_loops,
    synchronized,
)
from workbench.lower.state import State
from workbench.lower.statements import Barrier, For, Statement, Store, count_barriers, rebuild_root, stores
from workbench.lower.stretches import BarrierPlacer

Use = tuple[Store, Access]
_REGISTERS = ("local", "warp")  # a shuffle is all the synchronising that the second needs


def _needs_no_more_barriers(before: Function, after: Function, state: State) -> Problems:
    if count_barriers(_with_barriers(after)) != count_barriers(after.root):
        yield "two accesses that conflict have no barrier between them"


@launch_pass(
    requires=[no_bound_loops, compact, interleaved, no_staged_loops, guards_on_stores],
    provides=[synchronized],
    ensures=[_needs_no_more_barriers],
)
def place_barriers(function: Function, state: State) -> Function:
    """Puts a barrier between any two accesses at which threads may conflict."""
    return function.with_root(_with_barriers(function))


def _with_barriers(function: Function) -> For:
    root = function.root
    if not function.threads:
        return rebuild_root(root, lambda statement: () if isinstance(statement, Barrier) else statement)
    common = (*function.counters, *function.blocks)
    placer = _Placer(function.threads, _passed_between_threads(root, common, function.threads))
    return placer.with_barriers(root, common)


def _passed_between_threads(root: For, common: tuple[Var, ...], threads: tuple[Var, ...]) -> set[Buffer]:
    """The buffers that need a closer look. One proof clears the usual output, however many stores fill it."""
    all_stores = stores(root)
    written = [store.target.buffer for store in all_stores]
    uses: dict[Buffer, list[Access]] = {buffer: [] for buffer in written if buffer.scope not in _REGISTERS}
    for store in all_stores:
        for access in store.accesses(()):
            if access.buffer in uses:
                uses[access.buffer].append(access)

    passed = set()
    for buffer, group in uses.items():
        if buffer.scope == "shared" or not proved_apart(group, frozenset(common), frozenset(threads)):
            passed.add(buffer)
    return passed


@dataclass(frozen=True)
class _Placer(BarrierPlacer[Use]):
    """Orders the `threads` at the `watched` buffers."""

    threads: tuple[Var, ...]
    watched: set[Buffer]

    def uses(self, store: Statement, same: tuple[Var, ...]) -> list[Use]:
        """No barrier fits inside one store, so threads that meet there are refused."""
        if not isinstance(store, Store):
            return []
        watched = [access for access in store.accesses((*same, *self.threads)) if access.buffer in self.watched]
        for access in watched:
            # If the target is watched at all, its write comes first.
            if access.buffer is store.target.buffer and crossing(watched[0], access, same, self.threads):
                raise BuildError(f"The threads that run {store.block.name} would race on {access.buffer.name}.")
        return [(store, access) for access in watched]

    def hazard(self, earlier: list[Use], later: list[Use], same: tuple[Var, ...]) -> bool:
        return any(self._conflict(first, second, same) for first in earlier for second in later)

    def _conflict(self, earlier: Use, later: Use, same: tuple[Var, ...]) -> bool:
        first_store, first = earlier
        second_store, second = later
        if first.buffer is not second.buffer or not (first.writes or second.writes):
            return False
        if _differ_in_a_constant(first, second):  # written-out loops make many such pairs, and the exact test is slow
            return False
        if first.writes != second.writes:
            writer, reader = (first_store, second_store) if first.writes else (second_store, first_store)
            if writer.ahead and writer.ahead.loop in same and reader.ahead is not writer.ahead:
                return False  # a fetch that runs ahead fills another stage than the one this iteration reads
            if first.buffer.scope == "shared":
                # Sharing is what the buffer is for, so an exact answer would rarely save a barrier.
                return not forced_equal(first, second, frozenset(same)).issuperset(self.threads)
        return crossing(first, second, same, self.threads) is not None


def _differ_in_a_constant(first: Access, second: Access) -> bool:
    pairs = zip(first.indices, second.indices, strict=True)
    return any(not one.terms and not other.terms and one != other for one, other in pairs)
