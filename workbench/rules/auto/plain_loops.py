"""Plain loops that the other rules cannot help as they stand: products written with `+=`, and wavefronts."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import write_of
from workbench.analysis.dependences import race
from workbench.analysis.nests import main_block_name
from workbench.errors import ScheduleError
from workbench.ir.expr import loads, substitute, vars_in
from workbench.ir.program import Loop, Program, Site, loops_of
from workbench.primitives.updates import term_of
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import names, usable_cores
from workbench.rules.common.queries import iterations
from workbench.rules.common.schedule_helpers import Handle, fused, if_legal
from workbench.schedule import Schedule
from workbench.targets import Target

_FEWEST_TERMS = 8
_STEEPEST_SKEW = 4
_NARROWEST_FRONT, _MOST_IDLE = 4, 32  # the points on an average front, and the iterations of its loops for each
_MOST_PER_THREAD = 4


def _is_as_written(loop: Loop) -> bool:
    return loop.kind == "serial" and loop.stages == 1 and not loop.annotations


def _product_loops(site: Site) -> tuple[list[Loop], list[Loop]] | None:
    """For an update by a function of other arrays, the loops over its elements in memory order, and over its terms."""
    block, term = site.block, term_of(site.block)
    if term is None or block.conditions or not all(map(_is_as_written, site.loops)):
        return None
    operands = {load for load, _ in loads(term)}
    if len(operands) < 2 or any(load.buffer is block.buffer for load in operands):
        return None
    places = {var: place for place, index in enumerate(write_of(site).simple_indices) for var in index.vars}
    terms = [loop for loop in site.loops if loop.var not in places]
    used = vars_in(substitute(term, block.simple_bindings))
    if iterations(terms) < _FEWEST_TERMS or any(loop.extent > 1 and loop.var not in used for loop in terms):
        return None
    return sorted((loop for loop in site.loops if loop.var in places), key=lambda loop: places[loop.var]), terms


def sum_updates_apart(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        one_loop_each = {index.as_var for index in block.bindings.values()} == set(site.vars)
        if one_loop_each and (loops := _product_loops(site)):
            yield Proposal(
                f"Make the updates of {block.name} a reduction",
                f"Each element of {block.buffer.name} is updated {iterations(loops[1]):,} times, in a fixed order. "
                "Combined apart and applied once, the terms can be tiled like any product's. Regrouping them may "
                "change how the result rounds.",
                partial(_sum_apart, name=block.name),
            )


def _sum_apart(sch: Schedule, name: str) -> None:
    for depth in reversed(range(len(sch.step.block_named(name).loops))):
        site = sch.step.block_named(name)
        loop = site.loops[depth]
        at = loop.body.index(site.node_at(depth + 1))
        for cut in (at + 1, at):
            if 0 < cut < len(loop.body):
                sch.fission(loop.name, cut)
    loops = _product_loops(sch.step.block_named(name))
    assert loops
    order = names([*loops[0], *loops[1]])
    if order != names(sch.step.block_named(name).loops):
        sch.reorder(*order)
    sch.rfactor(sch.add_unit_loop(order[0]), factor_axis=0)


def _perfect_nest(node: Loop) -> list[Loop]:
    """The loops from `node` inwards, if each holds only the next and the last only statements."""
    loops = list(loops_of((node,)))
    return loops if all(len(loop.body) == 1 for loop in loops[:-1]) and all(map(_is_as_written, loops)) else []


def wavefront(program: Program, target: Target) -> Iterator[Proposal]:
    for node in program.body if target.is_gpu or usable_cores(target) > 1 else ():
        loops = [loop for loop in _perfect_nest(node) if loop.extent > 1] if isinstance(node, Loop) else []
        if len(loops) < 2 or any(site.block.reducer for site in loops[0].sites):
            continue
        if all(race(program.path_to[loop.var]) for loop in loops):
            cost = "" if target.is_gpu else " The cores meet after each diagonal, so this pays only for long ones."
            yield Proposal(
                f"Sweep {main_block_name(loops[0])} as a wavefront",
                f"Each of the loops {', '.join(names(loops))} carries a dependence, so one thread would run them all. "
                f"With {loops[-1].name} skewed and moved outwards, the points of each diagonal are independent.{cost}",
                partial(_wavefront, name=loops[-1].sites[0].block.name, target=target),
            )


def _wavefront(sch: Schedule, name: str, target: Target) -> None:
    """The innermost loop moves out past as many others as it can, and each that it passes becomes independent."""
    *outer, front = (loop for loop in sch.get_loops(name) if loop.extent > 1)
    length, across = front.extent, list[Handle]()
    while outer and _skew_past(sch, outer[-1], front, longest=_MOST_IDLE * length):
        across.insert(0, outer.pop())
    width = iterations(across)
    if width * length < _NARROWEST_FRONT * front.extent:
        raise ScheduleError(f"No skew gives {name} fronts of several points.")
    if not target.is_gpu:
        sch.parallel(across[0])
    elif width <= _MOST_PER_THREAD * (most := target.gpu.threads_per_block):
        # In one thread block, a barrier parts two fronts. Wider ones are left to be bound as a launch each.
        loop = fused(sch, across)
        sch.bind(sch.split(loop, factors=[None, most])[1] if width > most else loop, "threadIdx.x")


def _skew_past(sch: Schedule, outer: Handle, front: Handle, longest: int) -> bool:
    """Swap the two loops, after the least skew with which `outer` then carries no dependence."""
    start = sch.step
    for factor in range(_STEEPEST_SKEW + 1):
        with if_legal(sch):
            if factor:
                sch.skew(outer, front, factor)
            sch.reorder(front, outer)
            if front.extent > longest or race(sch.program.path_to[outer.var]):
                raise ScheduleError(f"{outer.name} does not become independent.")
        if sch.step is not start:
            return True
    return False
