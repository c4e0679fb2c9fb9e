"""Cores, vectors and locality on a CPU, for whatever is not a matrix product."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from math import prod

from workbench.analysis.accesses import accesses
from workbench.analysis.dependences import race, sweeps
from workbench.analysis.nests import main_block_name
from workbench.analysis.roles import is_spatial
from workbench.ir.dtypes import itemsize
from workbench.ir.program import BLOCK_TAGS, Loop, Node, Program, Site, loops_of
from workbench.rules.auto.choices import choose
from workbench.rules.auto.kept import kept_now
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import (
    is_contiguous_in,
    is_untouched,
    leading_spatial,
    names,
    offset_of,
    own_loops,
    terms,
    usable_cores,
)
from workbench.rules.auto.row_groups import RowGroup, reduces_along_memory, row_groups
from workbench.rules.common.schedule_helpers import arrange, fused
from workbench.schedule import Schedule
from workbench.targets import Cpu, Target

_LEAST_PARALLEL_WORK = 2**15
_JOBS_PER_CORE = 16
_ACCUMULATORS = 4
_FEWEST_LANES, _MANY_TERMS = 8, 256
_TERMS_FOR_A_CORE = 2**16


def rows_in_one_nest(program: Program, target: Target) -> Iterator[Proposal]:
    for group in row_groups(program):
        if len(group.blocks) > 1 and group.rank:
            yield Proposal(
                f"Finish each row of {group.blocks[-1].name} before the next",
                f"{', '.join(block.name for block in group.blocks)} are {len(group.blocks)} passes over memory; "
                "one row at a time stays in cache.",
                partial(_row_by_row, group=group),
            )


def _row_by_row(sch: Schedule, group: RowGroup) -> None:
    row = sch.step.block_named(group.blocks[-1].name).loops[group.rank - 1].name
    for block in reversed(group.blocks[:-1]):
        sch.compute_at(block.name, row)


def _lanes(site: Site, cpu: Cpu) -> int:
    """Several vectors, since each addition must wait for the one before it in the same register."""
    vectors = choose(f"{site.block.name}.vectors", _ACCUMULATORS, (1, 2, 4, 8))
    return vectors * cpu.vector_bytes // itemsize(site.block.buffer.dtype)


def split_long_reduction(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        parts = min(usable_cores(target), terms(block) // _TERMS_FOR_A_CORE)
        if block.buffer.size == 1 and parts > 1 and is_untouched(site):
            first = site.loops[len(block.spatial_axes)]
            # Parts of unequal length would leave a test in the innermost loop.
            if (parts := max(count for count in range(1, parts + 1) if first.extent % count == 0)) > 1:
                yield Proposal(
                    f"Reduce {block.name} in two passes",
                    f"One core would combine all {terms(block):,} terms. {parts} can each make a partial result.",
                    partial(_in_parts, loop=first.name, parts=parts),
                )


def _in_parts(sch: Schedule, loop: str, parts: int) -> None:
    sch.rfactor(sch.split(loop, factors=[parts, None])[0], factor_axis=-1)


def vectorize_reductions(program: Program, target: Target) -> Iterator[Proposal]:
    kept = kept_now()
    for site in program.sites:
        block = site.block
        loops = list(dropwhile(lambda loop: loop.kind == "parallel" and loop.var in kept.marked, own_loops(site)))
        if not block.reducer or block.accumulates or not loops or any(loop.kind != "serial" for loop in loops):
            continue
        lanes, spatial = _lanes(site, target.cpu), [loop for loop in loops if is_spatial(loop) and loop.extent > 1]
        reason = f"{block.name} combines its {terms(block):,} terms one at a time, each waiting for the last."
        if spatial and is_contiguous_in(site, spatial[-1].var):
            yield Proposal(
                f"Vectorize {block.name} across its elements",
                f"{reason} Neighbouring elements can advance together, in registers.",
                partial(_across_elements, name=block.name, loop=spatial[-1].name, lanes=min(lanes, spatial[-1].extent)),
            )
        elif not is_spatial(loops[-1]) and reduces_along_memory(block):
            # Where runs of terms are short but many, fewer partial results will do.
            while lanes > _FEWEST_LANES and loops[-1].extent < 2 * lanes and terms(block) >= _MANY_TERMS:
                lanes //= 2
            if loops[-1].extent < 2 * lanes:
                continue
            yield Proposal(
                f"Vectorize {block.name} along its terms",
                f"{reason} {lanes} partial results can advance together.",
                partial(_along_terms, name=block.name, lanes=lanes),
            )


def _across_elements(sch: Schedule, name: str, loop: str, lanes: int) -> None:
    _, vector = sch.split(loop, factors=[None, lanes])
    loops = [own for own in own_loops(sch.step.block_named(name)) if own.name != vector.name]
    spatial = [own for own in loops if is_spatial(own)]
    arrange(sch, names(spatial), names(own for own in loops if own not in spatial), [vector])
    sch.vectorize(vector)
    if spatial and not sch.program.owner_path(sch.step.block_named(name).block.buffer):
        write_back = sch.cache_write(name, 0, "local")
        sch.reverse_compute_at(write_back, spatial[-1].name)


def _along_terms(sch: Schedule, name: str, lanes: int) -> None:
    _, vector = sch.split(sch.step.block_named(name).loops[-1].name, factors=[None, lanes])
    partial_results = sch.rfactor(vector, factor_axis=-1)
    sch.vectorize(sch.get_loops(partial_results)[-1])
    for loop in [own for own in own_loops(sch.step.block_named(name)) if is_spatial(own)][-1:]:
        sch.compute_at(partial_results, loop.name)
        inner = own_loops(sch.step.block_named(partial_results.name))
        arrange(sch, names(inner[1:]), [inner[0].name])
        sch.vectorize(inner[0].name)


def vectorize_updates(program: Program, target: Target) -> Iterator[Proposal]:
    """Plain loops' `C[i, j] += ...` is no reduction: each element keeps its order, but neighbours need not wait."""
    for site in program.sites:
        block, loops = site.block, own_loops(site)
        if block.reducer or block.domain or not is_untouched(site) or len(loops) < 2:
            continue
        written = {var for access in accesses([site]) if access.writes for var in offset_of(access).vars}
        moving = [loop for loop in loops if loop.var in written]
        if not moving or (loop := moving[-1]) is loops[-1] or loop.extent < 4 or not is_contiguous_in(site, loop.var):
            continue
        yield Proposal(
            f"Vectorize {block.name} across its elements",
            f"Each update in {loops[-1].name} waits for the last. Neighbouring elements can advance together.",
            partial(
                _across_updates,
                loop=loop.name,
                updates=names(loops[loops.index(loop) + 1 :]),
                lanes=min(_lanes(site, target.cpu), loop.extent),
            ),
        )


def _across_updates(sch: Schedule, loop: str, updates: list[str], lanes: int) -> None:
    _, vector = sch.split(loop, factors=[None, lanes])
    sch.reorder(*updates, vector)
    sch.vectorize(vector)


def vectorize_innermost(program: Program, target: Target) -> Iterator[Proposal]:
    for site in program.sites:
        for loop in own_loops(site)[-1:]:
            # A reduction is left to `vectorize_reductions`, unless its loops must stay in the user's order.
            free = not site.block.reducer or (is_spatial(loop) and kept_now().has_loops_of(site))
            if loop.kind == "serial" and loop.extent >= 4 and free and is_contiguous_in(site, loop.var):
                yield Proposal(
                    f"Vectorize {loop.name} in {site.block.name}",
                    f"Its {loop.extent:,} iterations are independent and touch neighbouring elements.",
                    partial(
                        _vectorize, loop=loop.name, lanes=_lanes(site, target.cpu) if len(site.loops) == 1 else None
                    ),
                )


def _vectorize(sch: Schedule, loop: str, lanes: int | None) -> None:
    """With `lanes`, an outer loop is left for the cores."""
    sch.vectorize(sch.split(loop, factors=[None, lanes])[1] if lanes else loop)


def _nests(program: Program, body: tuple[Node, ...]) -> Iterator[Loop]:
    """The outermost loops, or inside a time step those that it holds."""
    for node in (node for node in body if isinstance(node, Loop)):
        yield from _nests(program, node.body) if sweeps(program, node) else (node,)


def use_all_cores(program: Program, target: Target) -> Iterator[Proposal]:
    cores = usable_cores(target)
    for node in _nests(program, program.body if cores > 1 else ()):
        work = sum(prod(loop.extent for loop in site.loops) for site in node.sites)
        if work < _LEAST_PARALLEL_WORK or any(loop.kind in ("parallel", *BLOCK_TAGS) for loop in loops_of((node,))):
            continue
        loops: list[Loop] = []
        jobs_per_core = choose(f"{main_block_name(node)}.jobs_per_core", _JOBS_PER_CORE, (0, 1, 4, 16, 64))
        for loop in leading_spatial(node.sites[-1].loops):
            if race(program.path_to[loop.var]):
                break
            if prod(own.extent for own in loops) < jobs_per_core * cores:
                loops.append(loop)
        if (jobs := prod(loop.extent for loop in loops)) > 1:
            yield Proposal(
                f"Run {main_block_name(node)} on all {cores} cores",
                f"It uses one core, though the {jobs:,} iterations of {', '.join(names(loops))} are independent.",
                partial(_parallel, loops=names(loops)),
            )


def _parallel(sch: Schedule, loops: list[str]) -> None:
    sch.parallel(fused(sch, loops))
