"""Finding another outer loop for an imperfect nest, such that each of its iterations has only independent work.

    for i:                                          for t:
        for j < i:                                      for i, j: A[i, j] -= A[i, t - 1] * A[j, t - 1]
            for k < j: A[i, j] -= A[i, k] * A[j, k]     for i: A[i, t] /= A[t, t]
            A[i, j] /= A[j, j]

Each statement gets a time: the sum of up to two of its counters, and a delay. No dependence may go back in time. One
that goes up the text, or from a statement to itself, must go forwards, so that a time step can be distributed.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations

from workbench.analysis.accesses import Access, accesses, write_of
from workbench.analysis.conflicts import Conflict, dependent_pairs, find_conflict
from workbench.analysis.dependences import sites_under
from workbench.analysis.solve import maximizer
from workbench.ir.index import Index, Var
from workbench.ir.nodes import Block, Loop, Node, blocks_of
from workbench.primitives.orders import index_gap
from workbench.primitives.updates import term_of
from workbench.rules.auto.distribution import path_of
from workbench.rules.common.queries import iterations
from workbench.rules.common.schedule_helpers import name_of, names
from workbench.schedule import Schedule

_MOST_STATEMENTS = 12
_MOST_TRIALS = 300

_Counters = tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class Time:
    """A statement runs at the sum of the counters of `loops`, which are outermost first, and `delay`."""

    loops: tuple[str, ...]
    delay: int


@dataclass(frozen=True, eq=False)
class _Dependence:
    """`lead(a, b)` is the most by which the source's counters `a` sum to more than the sink's counters `b`."""

    lead: Callable[[_Counters, _Counters], int]
    goes_back: bool
    accumulates: bool


def find_times(path: tuple[Loop, ...]) -> dict[str, Time] | None:
    """A time for each block in the last loop of `path`, by name. None if there are none, or that loop is as good."""
    if len(path[-1].sites) > _MOST_STATEMENTS:
        return None
    search = _Search(path)
    # Where the updates of an element cannot be spread over time, they may yet be shared among threads.
    for sums_at_once in (False, True):
        chosen = search.run(sums_at_once)
        if chosen:
            counters, delays = chosen
            if next(iter(counters.values())) == (path[-1].var,):
                return None
            return {block.name: Time(tuple(names(own)), delays[block]) for block, own in counters.items()}
    return None


class _Search:
    """Backtracks over the statements' counters, busiest statement first."""

    def __init__(self, path: tuple[Loop, ...]) -> None:
        self._depth = len(path) - 1
        sites = sites_under(path)
        self._sites = sorted(sites, key=lambda site: -iterations(site.loops))
        self._trials = 0
        self._between: dict[tuple[Block, Block], list[_Dependence]] = defaultdict(list)
        position = {site.block: number for number, site in enumerate(sites)}
        targets = {site.block: write_of(site).indices for site in sites}
        for first, second in dependent_pairs(accesses(sites)):
            goes_back = position[first.block] >= position[second.block]
            is_update = first.block is second.block and term_of(first.block) is not None
            accumulates = is_update and first.indices == second.indices == targets[first.block]
            for conflict in self._conflicts(first, second, goes_back):
                dependence = _Dependence(_lead_of(conflict), goes_back, accumulates)
                self._between[first.block, second.block].append(dependence)

    def _conflicts(self, first: Access, second: Access, goes_back: bool) -> Iterator[Conflict]:
        shared = [var for var in first.loops if var in second.loops]
        for level in range(self._depth, len(shared)):
            if conflict := find_conflict(first, second, shared[:level], rises=shared[level]):
                yield conflict
        if not goes_back and (conflict := find_conflict(first, second, shared)):
            yield conflict

    def run(self, sums_at_once: bool) -> tuple[dict[Block, _Counters], dict[Block, int]] | None:
        self._trials = 0
        return self._extend({}, {}, sums_at_once)

    def _extend(
        self, chosen: dict[Block, _Counters], gaps: dict[tuple[Block, Block], int], sums_at_once: bool
    ) -> tuple[dict[Block, _Counters], dict[Block, int]] | None:
        """`gaps` says by how much the delay of each sink must pass that of its source."""
        delays = _least_delays(list(chosen), gaps)
        if delays is None:
            return None
        if len(chosen) == len(self._sites):
            return chosen, delays
        site = self._sites[len(chosen)]
        loops = [var for var in site.vars[self._depth :] if var.extent > 1]
        options = [*combinations(loops, 1), (), *combinations(loops, 2)]
        options.sort(key=lambda option: option not in chosen.values())  # statements with one time stay in one loop
        for counters in options:
            self._trials += 1
            if self._trials > _MOST_TRIALS:
                return None
            trial = {**chosen, site.block: counters}
            found = self._extend(trial, gaps | self._gaps(site.block, trial, sums_at_once), sums_at_once)
            if found:
                return found
        return None

    def _gaps(
        self, block: Block, chosen: Mapping[Block, _Counters], sums_at_once: bool
    ) -> dict[tuple[Block, Block], int]:
        gaps = {}
        for (source, sink), dependences in self._between.items():
            if block in (source, sink) and source in chosen and sink in chosen:
                needs = []
                for dependence in dependences:
                    must_advance = dependence.goes_back and not (sums_at_once and dependence.accumulates)
                    needs.append(dependence.lead(chosen[source], chosen[sink]) + must_advance)
                gaps[source, sink] = max(needs)
        return gaps


def _lead_of(conflict: Conflict) -> Callable[[_Counters, _Counters], int]:
    twins = conflict.twins
    greatest = maximizer(conflict.bounds, [*conflict.first.loops, *conflict.second.loops, *twins.values()])

    @cache
    def lead(source: _Counters, sink: _Counters) -> int:
        return greatest(Index.sum([*((var, 1) for var in source), *((twins.get(var, var), -1) for var in sink)]))

    return lead


def _least_delays(blocks: Sequence[Block], gaps: Mapping[tuple[Block, Block], int]) -> dict[Block, int] | None:
    """The longest paths, by Bellman-Ford. None if the gaps round some cycle add up to more than 0."""
    delays = dict.fromkeys(blocks, 0)
    for _ in range(len(blocks) + 1):
        late = [(source, sink) for (source, sink), gap in gaps.items() if delays[sink] < delays[source] + gap]
        if not late:
            return delays
        for source, sink in late:
            delays[sink] = max(delays[sink], delays[source] + gaps[source, sink])
    return None


def hoist_time(sch: Schedule, loop: str, times: Mapping[str, Time]) -> str:
    """Put a loop over the `times` in place of `loop`, with all else inside it, and return its name."""
    name, _ = _hoisted(sch, path_of(sch, loop)[-1], times)
    return name


def _hoisted(sch: Schedule, node: Node, times: Mapping[str, Time]) -> tuple[str, int]:
    """The loop over time that now stands for `node`, and the time of its first iteration.

    Every step on the way is legal: within the outer loops, it orders by time, and then as before.
    """
    own, *others = {times[block.name] for block in blocks_of(node)}
    is_its_own_clock = isinstance(node, Loop) and not others and own.loops[-1:] == (node.name,)
    if isinstance(node, Block) or is_its_own_clock:
        clock = node.name if is_its_own_clock else name_of(sch.add_unit_loop(sch.get_block(node.name)))
        for outer in own.loops:
            if outer != clock:
                sch.skew(outer, clock, 1)
        return clock, own.delay

    (clock, start), *later = [_hoisted(sch, inner, times) for inner in node.body]
    for other, other_start in later:
        first, second = sch.step.loop_named(clock), sch.step.loop_named(other)
        sch.merge(clock, other, delay=other_start - start - index_gap(first, second))
        start = min(start, other_start)
    sch.reorder(clock, node.name)
    return clock, start
