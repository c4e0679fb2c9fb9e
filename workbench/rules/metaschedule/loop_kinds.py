"""Parallel, vector and unrolled loops: a rule notes the limits, and a postprocessor acts once extents are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from math import prod

from workbench.analysis.accesses import Access, accesses
from workbench.analysis.dependences import race
from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.nodes import TAGS, Loop, Site
from workbench.rules.common.queries import any_reduction, iterations, leaf_site, site_of
from workbench.rules.metaschedule.inlining import AUTO_TENSORIZE
from workbench.rules.metaschedule.rule import Postprocessor, Rule, checked_integers, checked_limit, draw
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle

PARALLEL = "meta_schedule.parallel"
VECTORIZE = "meta_schedule.vectorize"
UNROLL_EXPLICIT = "meta_schedule.unroll_explicit"
UNROLL_IMPLICIT = "meta_schedule.unroll_implicit"
ROOT_LIMITS = (PARALLEL, VECTORIZE, UNROLL_EXPLICIT, UNROLL_IMPLICIT)


@dataclass
class ParallelizeVectorizeUnroll(Rule):
    """Annotates the root with limits for `RewriteParallelVectorizeUnroll`. None turns a limit off.

    The parallel loop aims at `max_jobs_per_core` iterations for each core, and a vector has at most
    `max_vectorize_extent` lanes. If the program has a reduction, an unroll step is drawn from `unroll_max_steps`, and
    `unroll_explicit` sets the value of `pragma_unroll_explicit`.
    """

    max_jobs_per_core: int | None = 16
    max_vectorize_extent: int | None = 64
    unroll_max_steps: Sequence[int] = (0, 16, 64, 512)
    unroll_explicit: bool = True

    def __post_init__(self) -> None:
        self.max_jobs_per_core = checked_limit("max_jobs_per_core", self.max_jobs_per_core)
        self.max_vectorize_extent = checked_limit("max_vectorize_extent", self.max_vectorize_extent)
        self.unroll_max_steps = checked_integers("unroll_max_steps", self.unroll_max_steps or (), least=0)

    def apply(self, sch: Schedule, block: BlockHandle | str) -> list[Schedule]:
        sch = sch.copy()
        if site_of(sch, block) is None:
            if self.max_jobs_per_core:
                sch.annotate(block, PARALLEL, self.cores() * self.max_jobs_per_core)
            if self.max_vectorize_extent:
                sch.annotate(block, VECTORIZE, self.max_vectorize_extent)
            if self.unroll_max_steps and any_reduction(sch.program):
                key = UNROLL_EXPLICIT if self.unroll_explicit else UNROLL_IMPLICIT
                sch.annotate(block, key, draw(sch, self.unroll_max_steps))
        return [sch]


@dataclass
class RewriteParallelVectorizeUnroll(Postprocessor):
    """Turns the root's annotations into parallel outer loops, vectorized inner loops and unroll pragmas."""

    def apply(self, sch: Schedule) -> None:
        notes = sch.program.annotations
        limits = {key: notes[key] for key in ROOT_LIMITS if key in notes}
        for key, limit in limits.items():
            if not isinstance(limit, int):
                raise ScheduleError(f"The root's annotation {key} must be an integer, not {limit!r:.80}.")
            sch.unannotate("root", key)
        step = max(limits.get(UNROLL_EXPLICIT, 0), limits.get(UNROLL_IMPLICIT, 0))
        for block in sch.blocks():
            _parallelize_and_vectorize(sch, block, limits.get(PARALLEL, 0), limits.get(VECTORIZE, 0))
            site = leaf_site(sch, block)
            if step > 0 and site.block.reducer and site.loops:
                outermost = sch.get_loops(block)[0]
                sch.annotate(outermost, "pragma_auto_unroll_max_step", step)
                sch.annotate(outermost, "pragma_unroll_explicit", int(UNROLL_EXPLICIT in limits))


def _parallelize_and_vectorize(sch: Schedule, block: BlockHandle, jobs: int, lanes: int) -> None:
    site = leaf_site(sch, block)
    loops = sch.get_loops(block)
    outer = _parallel_count(site, jobs) if jobs > 0 else 0
    vectorizable = []
    if lanes > 0 and AUTO_TENSORIZE not in site.block.annotations:
        vectorizable = _vector_candidates(site)
    if iterations(vectorizable) == 1:
        vectorizable = []

    if outer and len(vectorizable) == len(loops):
        # The whole nest walks memory in order, so it becomes one loop, cut into vectors.
        chunk, lane = sch.split(sch.fuse(*loops), [None, lanes])
        sch.parallel(chunk)
        sch.vectorize(lane)
        return
    inner = _vector_count(vectorizable, lanes)
    outer = min(outer, len(loops) - inner)
    if outer:
        sch.parallel(sch.fuse(*loops[:outer]))
    if inner:
        sch.vectorize(sch.fuse(*loops[-inner:]))


def _is_free(site: Site, loop: Loop) -> bool:
    """Whether the loop may be given a kind. In plain loops, even a spatial one can carry a dependence."""
    if loop.kind in (*TAGS, "tensorized") or loop.annotations or loop.stages != 1:
        return False
    path = site.loops[: site.loops.index(loop) + 1]
    return is_spatial(loop) and not race(path)


def _parallel_count(site: Site, jobs: int) -> int:
    """How many outer loops to fuse into the parallel one; 0 if they would make one job."""
    taken: list[Loop] = []
    for loop in site.loops:
        if not _is_free(site, loop):
            break
        taken.append(loop)
        if iterations(taken) > jobs or len(loop.body) > 1:
            break
    return len(taken) if iterations(taken) > 1 else 0


def _vector_candidates(site: Site) -> list[Loop]:
    """The loops, innermost first, along which every access of the block walks memory in order."""
    inward = site.loops[::-1]
    contiguous = min(_contiguous_count(access, inward) for access in accesses([site]))
    return list(takewhile(lambda loop: len(loop.body) == 1 and _is_free(site, loop), inward[:contiguous]))


def _vector_count(candidates: list[Loop], lanes: int) -> int:
    """How many of the candidates, from the innermost, fit in one vector."""
    count = 0
    while count < len(candidates) and iterations(candidates[: count + 1]) <= lanes:
        count += 1
    return count


def _stride(access: Access, var: Var) -> int:
    """How many elements a step of `var` moves the access, in the last dimension that it indexes. 0 if none."""
    shape = access.buffer.shape
    for axis in reversed(range(len(access.indices))):
        coefficient = access.indices[axis].coefficient(var)
        if coefficient:
            return coefficient * prod(shape[axis + 1 :])
    return 0


def _contiguous_count(access: Access, inward: Sequence[Loop]) -> int:
    """How many loops, from the innermost, each go on where those inside end. The innermost may have any stride."""
    expected = 1
    for count, loop in enumerate(inward):
        stride = _stride(access, loop.var)
        if not stride:
            continue
        if count and stride != expected:
            return count
        expected = stride * loop.extent
    return len(inward)
