"""SIMD for plain loops whose innermost loop holds several statements, or carries a dependence.

An independent loop, however far out, is cut into strips. Lowering moves a strip's loop inwards, to around each
statement, so every element keeps its own order:

    for j: s = 0; for k: s += A[k, j]; B[j] = s   ->   for j0: s[:] = 0; for k: s[:] += A[k, strip]; B[strip] = s[:]

With no such loop, a running sum along memory gets a partial result for each lane.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import accesses
from workbench.analysis.dependences import race
from workbench.errors import ScheduleError
from workbench.integers import ceil_div, round_up
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import Loop, Site, loops_of
from workbench.ir.program import Program
from workbench.primitives.updates import updates_over
from workbench.rules.auto.distribution import isolate, require_modest_memory
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.pivots import Pivot, cut_at, pivots_of
from workbench.rules.auto.time_steps import find_times, hoist_time
from workbench.rules.common.queries import is_plain_loop, iterations, offset_of
from workbench.rules.common.schedule_helpers import Handle, if_legal, own_loops_of
from workbench.schedule import Schedule

_SHORTEST_LOOP = 8
_WIDEST_STRIP = 64  # that lowering moves inwards
_VECTORS_IN_A_STRIP = 8  # so many, since each waits for its last value to come back from memory
_CHAINS = 8  # recurrences that advance together with no vectors, each in cache lines of its own
_PARTIAL_VECTORS = 2
_LONG_SUM = 64
_LEAST_MEAN_TERMS = 40  # to repay the combining of the lanes
_LEAST_MEAN_GATHERED = 160  # the same, where a vector is filled lane by lane
_ROW_STRIP = 16
_FOLD = 4  # how many times fewer partial results each round of combining leaves
_MINOR_SHARE = 1 / 16  # of the work of the heaviest statement


def vectorize_plain_loops(program: Program, context: Context) -> Iterator[Proposal]:
    for site in sorted(program.sites, key=lambda site: -iterations(site.loops)):
        loops = [loop for loop in site.loops if loop.extent > 1]
        if not loops or any(loop.kind == "vectorized" for loop in loops) or context.decisions.has_loops_of(site):
            continue
        innermost = loops[-1]
        if not _is_plain_nest(innermost):
            continue
        is_recurrence = race(program.path_to[innermost.var]) is not None
        if not is_recurrence and len(innermost.sites) == 1:
            continue  # `vectorize_innermost` has it
        free = [loop for loop in loops if _can_be_stripped(program, loop, site)]
        along_memory = [loop for loop in free if _strides(program, site, loop) <= {0, 1}]
        vector = context.cpu.vector_bytes // itemsize(site.block.buffer.dtype)
        is_sum = is_recurrence and innermost.extent >= _LONG_SUM and site in updates_over(program, innermost.var)
        terms = _mean_length(site, innermost) if is_sum and len(innermost.sites) == 1 else 0
        if along_memory:
            vectors = _VECTORS_IN_A_STRIP if is_recurrence else _PARTIAL_VECTORS
            yield _in_strips(site, along_memory[-1], min(vectors * vector, _WIDEST_STRIP), vector, context)
        elif terms >= _LEAST_MEAN_TERMS and _strides(program, site, innermost) <= {-1, 0, 1}:
            yield _by_lanes(site, innermost, _PARTIAL_VECTORS * vector)
        elif is_recurrence and free:
            yield _in_strips(site, free[-1], _CHAINS, 1, context)
        elif terms >= _LEAST_MEAN_GATHERED:
            yield _by_lanes(site, innermost, vector)


def _mean_length(site: Site, loop: Loop) -> int:
    """About half of its extent in a triangle, and a third in a tetrahedron."""
    ties = [fact.vars for fact in site.block.facts if len(fact.vars) > 1]
    tied = {loop.var}
    for _ in ties:
        tied = tied.union(*(tie for tie in ties if tie & tied))
    return loop.extent // len(tied)


def update_rows_at_once(program: Program, context: Context) -> Iterator[Proposal]:
    """A sum down a column, whose neighbours along the row need its result, as in a triangular solve."""
    for site in program.sites:
        if len(site.loops) < 2 or context.decisions.has_loops_of(site):
            continue
        *_, row, terms = site.loops
        if terms.extent < _LONG_SUM or not _is_plain_nest(row) or site not in updates_over(program, terms.var):
            continue
        if _strides(program, site, terms) <= {-1, 0, 1} or not _strides(program, site, row) <= {0, 1}:
            continue
        if race(program.path_to[row.var]):
            yield Proposal(
                f"Move {terms.name} outside {row.name} in {site.block.name}",
                f"Each sum strides across rows. Once an element is finished, its term can go to all the later ones "
                f"of {row.name} at once, along memory. Each keeps its own order.",
                partial(_terms_outside, name=site.block.name),
            )


def _terms_outside(sch: Schedule, name: str) -> None:
    """for j: (for k < j: X[j] -= X[k] * U[k, j]); X[j] /= U[j, j]   ->   for k: X[k] /= ...; for j > k: X[j] -= ..."""
    before = sch.program
    isolate(sch, sch.step.block_named(name).loops[-2].name, [name])
    *around, row, terms = sch.step.block_named(name).loops
    times = find_times((*around, row))
    if not times or times[name].loops != (terms.name,):
        raise ScheduleError(f"{terms.name} cannot be the outer loop.")
    hoist_time(sch, row.name, times)
    isolate(sch, row.name, [name])
    innermost = sch.step.block_named(name).loops[-1]
    if len(innermost.sites) > 1:
        raise ScheduleError(f"{name} cannot have {innermost.name} to itself.")
    _, lanes = sch.split(innermost.name, factors=[None, _ROW_STRIP])
    sch.vectorize(lanes)
    require_modest_memory(before, sch.program)


def cut_at_pivots(program: Program, context: Context) -> Iterator[Proposal]:
    """Loops that only one iteration keeps in order, since it writes what all the others read."""
    for nest in program.body:
        if not isinstance(nest, Loop) or not _is_plain_nest(nest) or len(nest.sites) > 1:
            continue
        (site,) = nest.sites
        if len(site.loops) < 2 or site.loops[-1].extent < _LONG_SUM or context.decisions.has_loops_of(site):
            continue
        pivots = pivots_of(site.loops[:2])
        if pivots and pivots[0].loop == site.loops[-1].name:
            loops = " and ".join(pivot.loop for pivot in reversed(pivots))
            yield Proposal(
                f"Cut {loops} at the pivot",
                "One iteration writes what the others read. Those before it and those after it are independent.",
                partial(_cut, pivots=pivots),
            )


def _cut(sch: Schedule, pivots: list[Pivot]) -> None:
    for pivot in pivots:
        for part in cut_at(sch, pivot):
            if race(sch.program.path_to[sch.step.loop_named(part)]):
                raise ScheduleError(f"{part} still carries a dependence.")


def _is_plain_nest(loop: Loop) -> bool:
    has_reduction = any(site.block.reducer for site in loop.sites)
    return not has_reduction and all(map(is_plain_loop, loops_of((loop,))))


def _can_be_stripped(program: Program, loop: Loop, site: Site) -> bool:
    if loop.extent < _SHORTEST_LOOP or not _is_plain_nest(loop) or race(program.path_to[loop.var]):
        return False
    heaviest = max(iterations(other.loops) for other in loop.sites)
    return iterations(site.loops[site.loops.index(loop) :]) >= _MINOR_SHARE * heaviest


def _strides(program: Program, site: Site, loop: Loop) -> set[int | None]:
    """Of its accesses, with None for what has no one stride. Each lane gets its own copy of a loop's variables."""
    strides: set[int | None] = set()
    for access in accesses([site]):
        if loop not in program.allocation_path(access.buffer):
            offset = offset_of(access)
            stride = offset.coefficient(loop.var)
            strides.add(None if loop.var in (offset - loop.var.index * stride).vars else stride)
    return strides


def _in_strips(site: Site, loop: Loop, widest: int, multiple: int, context: Context) -> Proposal:
    strips = ceil_div(loop.extent, widest)
    width = min(round_up(ceil_div(loop.extent, strips), multiple), loop.extent)
    width = context.choose(f"{site.block.name}.strip", width, range(multiple, _WIDEST_STRIP + 1, max(multiple, 4)))
    return Proposal(
        f"Vectorize {loop.name} around {site.block.name}",
        f"Its iterations are independent, so {width} of them can advance together through all that it holds. "
        "Each keeps its own order.",
        partial(_strip, loop=loop.name, width=width),
    )


def _strip(sch: Schedule, loop: str, width: int) -> None:
    strips, lanes = sch.split(loop, factors=[None, width])
    sch.vectorize(lanes)
    # Moved out past a loop that must run in order, the strips can go to the cores, and each stays in cache.
    *around, own = sch.program.path_to[sch.step.loop_named(strips.name)]
    for outer in reversed(around):
        if own.extent == 1 or len(outer.body) > 1 or not is_plain_loop(outer):
            break
        if not race(sch.program.path_to[outer.var]):
            break
        start = sch.step
        with if_legal(sch):
            sch.reorder(strips, outer.name)
            if race(sch.program.path_to[own.var]):
                raise ScheduleError(f"{own.name} would carry the dependence.")
        if sch.step is start:
            break


def _by_lanes(site: Site, loop: Loop, lanes: int) -> Proposal:
    return Proposal(
        f"Vectorize {site.block.name} along {loop.name}",
        f"Each update waits for the last. {lanes} partial results can advance together. Reassociating them may "
        "change how the result rounds.",
        partial(_sum_by_lanes, name=site.block.name, loop=loop.name, lanes=lanes),
    )


def _sum_by_lanes(sch: Schedule, name: str, loop: str, lanes: int) -> None:
    """for k: S -= X[k]   ->   for k0: vectorized k1: S_rf[k1] += X[k], and then S -= each of S_rf"""
    over_lanes = _partial_results(sch, loop, lanes)
    while lanes >= _FOLD**2:
        lanes //= _FOLD
        over_lanes = _partial_results(sch, over_lanes, lanes)
    sch.unroll(over_lanes)


def _partial_results(sch: Schedule, loop: Handle, lanes: int) -> Handle:
    """Returns the loop that combines them."""
    _, over_lanes = sch.split(loop, factors=[None, lanes])
    partial_results = sch.rfactor(over_lanes, factor_axis=-1)
    sch.vectorize(own_loops_of(sch, partial_results)[-1].name)
    return over_lanes
