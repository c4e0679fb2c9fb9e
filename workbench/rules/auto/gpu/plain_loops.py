"""Plain loops whose parallel work is not in their outer loops: it is found by their dependences, and brought out.

A nest can be one launch as it stands. Or it is restructured in one of four ways, and the pieces are planned in turn:
distributed, swept from the host, cut at a pivot, or put inside a new loop over time. The cheapest plan is taken.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from workbench.analysis.accesses import accesses
from workbench.analysis.conflicts import carried_conflict
from workbench.analysis.dependences import race, sites_under
from workbench.analysis.nests import main_block_name
from workbench.errors import ScheduleError
from workbench.ir.nodes import Loop, Site, loops_of
from workbench.ir.program import Program
from workbench.rules.auto.distribution import isolate, path_of, require_modest_memory
from workbench.rules.auto.gpu.loop_launches import (
    BARRIER,
    LAUNCH,
    Launch,
    Path,
    cost_as_written,
    is_pinned,
    launches,
    parallel_loops,
    perfect_loops,
    runs,
)
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.pivots import cut_at, pivots_of
from workbench.rules.auto.time_steps import find_times, hoist_time
from workbench.rules.common.queries import is_plain_loop, iterations
from workbench.rules.common.schedule_helpers import names
from workbench.schedule import Schedule

_LEAST_GAIN = 1.5  # the costs are too rough to act on less
_MOST_STATEMENTS = 48


@dataclass(frozen=True, slots=True)
class _Plan:
    """`sch` is restructured, and binding its `launches` finishes the nest, which then takes about `cost`."""

    sch: Schedule
    cost: float
    launches: tuple[Launch, ...] = ()


def spread_plain_loops(program: Program, context: Context) -> Iterator[Proposal]:
    for nest in program.body:
        if isinstance(nest, Loop) and _is_open(nest, context):
            yield from _proposals(program, nest, context)


def spread_around_pivots(program: Program, context: Context) -> Iterator[Proposal]:
    """These come before wavefronts, which would find only a diagonal of their work."""
    for nest in program.body:
        if isinstance(nest, Loop) and _is_open(nest, context):
            inner = [node for node in nest.body if isinstance(node, Loop)]
            if any(pivots_of((nest, loop)) for loop in inner):
                yield from _proposals(program, nest, context)


def _proposals(program: Program, nest: Loop, context: Context) -> Iterator[Proposal]:
    cost = cost_as_written(program, nest, context.gpu)
    if cost > 2 * _LEAST_GAIN * LAUNCH:
        main = main_block_name(nest)
        yield Proposal(
            f"Bring out the parallel loops of {main}",
            f"In their present order, the loops around {main} would give few threads long serial work, or scatter a "
            "warp's accesses. Their dependences allow a better one. Where threads share a sum, that may change how it "
            "rounds.",
            partial(_spread, loop=nest.name, to_beat=cost / _LEAST_GAIN, context=context),
        )


def _is_open(nest: Loop, context: Context) -> bool:
    """Whether it is plain loops around statements on arrays, which the user has not arranged."""
    if len(nest.sites) > _MOST_STATEMENTS or not all(map(is_plain_loop, loops_of((nest,)))):
        return False
    for site in nest.sites:
        block = site.block
        is_on_chip = any(buffer.scope not in ("global", "constant") for buffer in block.inputs)
        if block.reducer or is_on_chip or block.buffer.scope != "global" or context.decisions.has_loops_of(site):
            return False
    return True


def _spread(sch: Schedule, loop: str, to_beat: float, context: Context) -> None:
    plan = _Planner(sch.program, context).best(sch.copy(), loop, may_retime=True)
    if plan.cost >= to_beat:
        raise ScheduleError(f"No other order of {loop} and its loops would run faster.")
    # They are taken one by one, so that a schedule which guards the user's steps sees each.
    for step in plan.sch.step.from_start()[len(sch.step.from_start()) :]:
        sch.step = step
    for launch in plan.launches:
        launch.bind(sch)


@dataclass(frozen=True, slots=True)
class _Planner:
    """Plans the nests of `program`. A piece is not retimed or cut again, so `may_retime` is then false."""

    program: Program
    context: Context

    def best(self, sch: Schedule, loop: str, may_retime: bool) -> _Plan:
        """For a loop whose outer loops run on the host."""
        path = path_of(sch, loop)
        best = self._whole(sch, path)
        longest = max(inner.extent for inner in loops_of(path[-1:]))
        # Each way, and about the least that it can cost.
        ways: list[tuple[Callable[[Schedule, Path, bool], _Plan | None], float]] = [(self._distributed, 2 * LAUNCH)]
        if may_retime:
            ways += [(self._cut, 4 * LAUNCH), (self._retimed, 2 * longest * BARRIER * len(path[-1].sites))]
        for way, least in ways:
            if best.cost > least:
                with suppress(ScheduleError):
                    plan = way(sch.copy(), path, may_retime)
                    if plan and plan.cost < best.cost:
                        require_modest_memory(self.program, plan.sch.program)
                        best = plan
        return best

    def _in_turn(self, sch: Schedule, loops: Sequence[str], may_retime: bool) -> _Plan:
        whole = _Plan(sch, 0)
        for loop in loops:
            plan = self.best(whole.sch, loop, may_retime)
            whole = _Plan(plan.sch, whole.cost + plan.cost, whole.launches + plan.launches)
        return whole

    def _distributed(self, sch: Schedule, path: Path, may_retime: bool) -> _Plan | None:
        """The statements that others hold back get nests of their own. If it stays one nest, the host may sweep."""
        outer = parallel_loops(path)
        held_back = [site.block.name for site in sites_under(path) if _is_held_back(site, len(path) - 1, outer)]
        apart = sch.copy()
        pieces = isolate(apart, path[-1].name, held_back)
        if len(pieces) > 1:
            return self._in_turn(apart, pieces, may_retime)
        plans = [self._whole(apart, path_of(apart, pieces[0])), self._swept(sch, path, may_retime)]
        return min(filter(None, plans), key=lambda plan: plan.cost)

    def _whole(self, sch: Schedule, path: Path) -> _Plan:
        launch = min(launches(path, self.context), key=lambda launch: launch.cost)
        return _Plan(sch, launch.cost, (launch,))

    def _swept(self, sch: Schedule, path: Path, may_retime: bool) -> _Plan | None:
        """The first loop that must run in order goes outermost, and each of its statements is a launch."""
        chain = perfect_loops(path[-1])
        carrying = next((loop for loop in chain if race(sch.program.path_to[loop.var])), None)
        if carrying is None:
            return None
        if carrying is not chain[0]:
            sch.reorder(carrying.name, *names(chain[: chain.index(carrying)]))
        body = path_of(sch, carrying.name)[-1].body
        inner = [node.name for node in body if isinstance(node, Loop)]
        if not inner:
            return None
        step = self._in_turn(sch, inner, may_retime)
        cost = carrying.extent * (step.cost + LAUNCH * (len(body) - len(inner)))
        return _Plan(step.sch, cost, step.launches)

    def _cut(self, sch: Schedule, path: Path, may_retime: bool) -> _Plan | None:
        pieces = [path[-1].name]
        pivots = pivots_of(path)
        for pivot in pivots:
            parts = cut_at(sch, pivot)
            if pivot.loop == path[-1].name:
                pieces = parts
        return self._in_turn(sch, pieces, may_retime=False) if pivots else None

    def _retimed(self, sch: Schedule, path: Path, may_retime: bool) -> _Plan | None:
        times = find_times(path)
        return self.best(sch, hoist_time(sch, path[-1].name, times), may_retime=False) if times else None


def _is_held_back(site: Site, depth: int, outer: Sequence[Loop]) -> bool:
    """Whether a thread would spend a launch's time on loops of the block that need not run in order for its sake."""
    group = accesses([site], site.block.buffer)
    inner = [loop for loop in site.loops[depth:] if loop not in outer and not is_pinned(site, loop)]
    free = [loop for loop in inner if not carried_conflict(group, site.vars[: site.loops.index(loop)], loop.var)]
    return iterations(free) > 1 and runs(site, depth, outer) > LAUNCH
