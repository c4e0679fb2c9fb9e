"""Stencils in which every loop carries a dependence, and only a skew finds parallel work."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.dependences import race
from workbench.analysis.nests import main_block_name
from workbench.errors import ScheduleError
from workbench.ir.nodes import Loop, Node, loops_of
from workbench.ir.program import Program
from workbench.rules.auto.gpu.binding import choose_threads
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_plain_loop, iterations
from workbench.rules.common.schedule_helpers import Handle, bind_to_grid, fused, if_legal, names
from workbench.schedule import Schedule

_STEEPEST_SKEW = 4
_NARROWEST_FRONT = 4  # the points on an average front
_MOST_STRETCH = 32  # how many times longer skewing may make the loop over fronts
_MOST_POINTS_PER_THREAD = 4


def _perfect_nest(node: Node) -> list[Loop]:
    """The loops from `node` inwards, if each holds only the next and the last only statements."""
    loops = list(loops_of((node,)))
    is_perfect = all(len(loop.body) == 1 for loop in loops[:-1])
    return loops if is_perfect and all(is_plain_loop(loop) for loop in loops) else []


def wavefront(program: Program, context: Context) -> Iterator[Proposal]:
    is_gpu = context.target.is_gpu
    if not is_gpu and context.cores <= 1:
        return
    for node in program.body:
        loops = [loop for loop in _perfect_nest(node) if loop.extent > 1]
        if len(loops) < 2 or any(site.block.reducer for site in loops[0].sites):
            continue
        if all(race(program.path_to[loop.var]) for loop in loops):
            cost = "" if is_gpu else " The cores synchronize after each diagonal, so this pays only for long ones."
            yield Proposal(
                f"Sweep {main_block_name(loops[0])} as a wavefront",
                f"Each of the loops {', '.join(names(loops))} carries a dependence, so one thread would run them all. "
                f"With {loops[-1].name} skewed and moved outwards, the points of each diagonal are independent.{cost}",
                partial(_sweep, name=loops[-1].sites[0].block.name, context=context),
            )


def _sweep(sch: Schedule, name: str, context: Context) -> None:
    """The innermost loop moves out past as many others as it can, and each that it passes becomes independent.

    for i: for j: A[i, j] = A[i - 1, j] + A[i, j - 1]   ->   for d: parallel for i: A[i, d - i] = ...
    """
    *outer, fronts = [loop for loop in sch.get_loops(name) if loop.extent > 1]
    unskewed_extent = fronts.extent
    parallel: list[Handle] = []
    while outer and skew_past(sch, outer[-1], fronts, longest=_MOST_STRETCH * unskewed_extent):
        parallel.insert(0, outer.pop())
    width = iterations(parallel)
    if width * unskewed_extent < _NARROWEST_FRONT * fronts.extent:
        raise ScheduleError(f"No skew gives {name} fronts of several points.")
    if not context.target.is_gpu:
        sch.parallel(parallel[0])
        return
    # In one thread block, a barrier separates two fronts. Wider ones are a launch each.
    most_threads = context.gpu.threads_per_block
    if width <= _MOST_POINTS_PER_THREAD * most_threads:
        threads = fused(sch, parallel)
        if width > most_threads:
            _, threads = sch.split(threads, factors=[None, most_threads])
        sch.bind(threads, "threadIdx.x")
    else:
        bind_to_grid(sch, parallel, choose_threads(name, width, context))


def skew_past(sch: Schedule, outer: Handle, fronts: Handle, longest: int) -> bool:
    """Swap the two loops, after the least skew with which `outer` then carries no dependence, if there is one."""
    start = sch.step
    for factor in range(_STEEPEST_SKEW + 1):
        with if_legal(sch):
            if factor:
                sch.skew(outer, fronts, factor)
            sch.reorder(fronts, outer)
            if fronts.extent > longest or race(sch.program.path_to[outer.var]):
                raise ScheduleError(f"{outer.name} does not become independent.")
        if sch.step is not start:
            return True
    return False
