"""Parallel, vector and unrolled loops: a rule notes the limits, and a postprocessor acts once extents are known."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile
from math import prod

from workbench.analysis.accesses import Access, accesses
from workbench.analysis.dependences import race
from workbench.analysis.roles import is_spatial
from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.program import TAGS, Loop, Site
from workbench.rules.common.queries import any_reduction, iterations, leaf_site, site_of
from workbench.rules.metaschedule.inlining import AUTO_TENSORIZE
from workbench.rules.metaschedule.rule import Postprocessor, Rule, checked_integers, checked_limit, draw
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle

PARALLEL = "meta_schedule.parallel"
VECTORIZE = "meta_schedule.vectorize"
UNROLL_EXPLICIT = "meta_schedule.unroll_explicit"
UNROLL_IMPLICIT = "meta_schedule.unroll_implicit"


@dataclass
class ParallelizeVectorizeUnroll(Rule):
    """Annotates the root with a number of jobs, a vector limit and a drawn unroll step. None turns a limit off."""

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
        limits = {key: notes[key] for key in (PARALLEL, VECTORIZE, UNROLL_EXPLICIT, UNROLL_IMPLICIT) if key in notes}
        for key, limit in limits.items():
            if not isinstance(limit, int):
                raise ScheduleError(f"The root's annotation {key} must be an integer, not {limit!r:.80}.")
            sch.unannotate("root", key)
        step = max(limits.get(UNROLL_EXPLICIT, 0), limits.get(UNROLL_IMPLICIT, 0))
        for block in sch.blocks():
            _parallelize_and_vectorize(sch, block, limits.get(PARALLEL, 0), limits.get(VECTORIZE, 0))
            if step > 0 and leaf_site(sch, block).block.reducer:
                for outermost in sch.get_loops(block)[:1]:
                    sch.annotate(outermost, "pragma_auto_unroll_max_step", step)
                    sch.annotate(outermost, "pragma_unroll_explicit", int(UNROLL_EXPLICIT in limits))


def _parallelize_and_vectorize(sch: Schedule, block: BlockHandle, jobs: int, lanes: int) -> None:
    site, loops = leaf_site(sch, block), sch.get_loops(block)
    outer = _parallel_count(site, jobs) if jobs > 0 else None
    candidates = _vector_candidates(site) if lanes > 0 and AUTO_TENSORIZE not in site.block.annotations else []
    inner = _vector_count(candidates, lanes)
    if outer is not None and inner is not None and len(candidates) == len(loops):
        chunk, lane = sch.split(sch.fuse(*loops), [None, lanes])
        sch.parallel(chunk)
        sch.vectorize(lane)
        return
    if outer := min(outer or 0, len(loops) - (inner or 0)):
        sch.parallel(sch.fuse(*loops[:outer]))
    if inner:
        sch.vectorize(sch.fuse(*loops[-inner:]))


def _is_free(site: Site, loop: Loop) -> bool:
    """In plain loops, even a spatial one can carry a dependence."""
    plain = loop.kind not in (*TAGS, "tensorized") and not loop.annotations and loop.stages == 1
    return plain and is_spatial(loop) and not race(site.loops[: site.loops.index(loop) + 1])


def _parallel_count(site: Site, jobs: int) -> int | None:
    """How many outer loops to fuse; None if they would make one job."""
    taken: list[Loop] = []
    for loop in takewhile(partial(_is_free, site), site.loops):
        taken.append(loop)
        if iterations(taken) > jobs or len(loop.body) > 1:
            break
    return len(taken) if iterations(taken) > 1 else None


def _vector_candidates(site: Site) -> list[Loop]:
    """The loops, innermost first, along which every access of the block walks memory in order."""
    inward = site.loops[::-1]
    contiguous = min(_contiguous_count(access, inward) for access in accesses([site]))
    return list(takewhile(lambda loop: len(loop.body) == 1 and _is_free(site, loop), inward[:contiguous]))


def _vector_count(candidates: list[Loop], lanes: int) -> int | None:
    """How many of them fit in a vector; None if all are unit loops."""
    if iterations(candidates) == 1:
        return None
    return sum(iterations(candidates[:count]) <= lanes for count in range(1, len(candidates) + 1))


def _stride(access: Access, var: Var) -> int:
    shape = access.buffer.shape
    strides = (index.coefficient(var) * prod(shape[axis + 1 :]) for axis, index in enumerate(access.indices))
    return next(filter(None, reversed(list(strides))), 0)


def _contiguous_count(access: Access, inward: Sequence[Loop]) -> int:
    expected = None
    for count, loop in enumerate(inward):
        if stride := _stride(access, loop.var):
            if count and stride != (expected or 1):
                return count
            expected = stride * loop.extent
    return len(inward)
