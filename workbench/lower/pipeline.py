"""The passes, in order, for a GPU and for a CPU. To add one, declare it in a file of `passes/` and list it here."""

from __future__ import annotations

from dataclasses import dataclass

from workbench.lower.declare import Pass
from workbench.lower.passes.addresses import address_operands
from workbench.lower.passes.allocation_scopes import choose_allocation_scopes
from workbench.lower.passes.allreduce import lower_allreduce
from workbench.lower.passes.barriers import place_barriers
from workbench.lower.passes.calls import call_intrinsics
from workbench.lower.passes.check_bindings import check_bindings
from workbench.lower.passes.check_launch_shape import check_launch_shape
from workbench.lower.passes.check_lifetimes import check_launch_lifetimes, check_nest_lifetimes
from workbench.lower.passes.check_memory import check_memory
from workbench.lower.passes.check_races import check_races
from workbench.lower.passes.check_unrolling import check_unrolling, recheck_unrolling
from workbench.lower.passes.check_warp_width import check_warp_width
from workbench.lower.passes.compaction import compact_buffers
from workbench.lower.passes.constants import check_constant_memory, stage_constants
from workbench.lower.passes.cpu_memory import choose_cpu_memory
from workbench.lower.passes.cpu_threads import serialize_threads
from workbench.lower.passes.cpu_vectors import vectorize_for_cpu
from workbench.lower.passes.dead_stores import drop_dead_stores
from workbench.lower.passes.flatten import flatten_buffers
from workbench.lower.passes.fragments import distribute_fragments
from workbench.lower.passes.gpu_memory import choose_gpu_memory
from workbench.lower.passes.gpu_vectors import vectorize_for_gpu
from workbench.lower.passes.guards import hoist_guards
from workbench.lower.passes.harmless_guards import drop_harmless_guards
from workbench.lower.passes.idle_vectors import skip_idle_vectors
from workbench.lower.passes.idle_waits import drop_idle_waits
from workbench.lower.passes.indices import name_indices
from workbench.lower.passes.interior import split_interior
from workbench.lower.passes.interleave import interleave
from workbench.lower.passes.launch_size import size_launch
from workbench.lower.passes.loop_bounds import bound_loops
from workbench.lower.passes.masked_tiles import peel_masked_tiles
from workbench.lower.passes.matching import match_intrinsics
from workbench.lower.passes.overlap import overlap_fetches
from workbench.lower.passes.pipelining import pipeline_fetches
from workbench.lower.passes.reduction_inits import split_reduction_inits
from workbench.lower.passes.scalar_types import keep_scalar_types
from workbench.lower.passes.scalarize import scalarize
from workbench.lower.passes.shared_space import share_space
from workbench.lower.passes.swizzles import swizzle
from workbench.lower.passes.tables import fold_tables
from workbench.lower.passes.threads import distribute_threads
from workbench.lower.passes.virtual_loops import mark_virtual_loops
from workbench.lower.passes.warps import lower_warp_buffers
from workbench.lower.passes.work import count_work
from workbench.lower.passes.worker import bind_worker
from workbench.targets import Target


@dataclass(frozen=True, slots=True)
class Pipeline:
    """`whole_program` runs first. Then each top-level nest goes through `each_nest` alone, so that it can be cached."""

    whole_program: tuple[Pass, ...]
    each_nest: tuple[Pass, ...]

    @property
    def passes(self) -> tuple[Pass, ...]:
        return self.whole_program + self.each_nest


GPU = Pipeline(
    whole_program=(
        stage_constants,
        check_constant_memory,
        check_bindings,
        check_nest_lifetimes,
    ),
    each_nest=(
        choose_allocation_scopes,
        split_reduction_inits,
        check_launch_lifetimes,
        scalarize,
        match_intrinsics,
        size_launch,
        check_launch_shape,
        call_intrinsics,
        distribute_fragments,
        choose_gpu_memory,
        lower_allreduce,
        check_warp_width,
        distribute_threads,
        check_races,
        mark_virtual_loops,
        drop_harmless_guards,
        check_unrolling,
        fold_tables,
        drop_dead_stores,
        compact_buffers,
        interleave,
        recheck_unrolling,
        count_work,
        bound_loops,
        pipeline_fetches,
        place_barriers,
        overlap_fetches,
        peel_masked_tiles,
        flatten_buffers,
        address_operands,
        lower_warp_buffers,
        split_interior,
        vectorize_for_gpu,
        drop_idle_waits,
        swizzle,
        share_space,
        hoist_guards,
        name_indices,
        check_memory,
    ),
)

# Thread bindings are accepted here too, so that any schedule can be timed.
CPU = Pipeline(
    whole_program=(stage_constants,),
    each_nest=(
        choose_allocation_scopes,
        split_reduction_inits,
        scalarize,
        match_intrinsics,
        call_intrinsics,
        serialize_threads,
        choose_cpu_memory,
        mark_virtual_loops,
        drop_harmless_guards,
        check_unrolling,
        fold_tables,
        drop_dead_stores,
        compact_buffers,
        interleave,
        recheck_unrolling,
        count_work,
        skip_idle_vectors,
        bound_loops,
        flatten_buffers,
        address_operands,
        keep_scalar_types,
        split_interior,
        vectorize_for_cpu,
        hoist_guards,
        bind_worker,
        name_indices,
    ),
)


def pipeline_for(target: Target) -> Pipeline:
    return GPU if target.is_gpu else CPU
