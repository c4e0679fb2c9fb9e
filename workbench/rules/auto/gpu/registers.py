"""Keeping a reduction's accumulators and operands in a thread's registers."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from workbench.analysis.accesses import Access, reads_of
from workbench.analysis.roles import is_spatial
from workbench.ir.nodes import HARDWARE_TAGS, VIRTUAL_TAGS, Loop, Site, common_loops
from workbench.ir.program import Program
from workbench.rules.auto.gpu.unrolling import unroll_for_registers
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import (
    is_bound,
    iterations,
    outermost_reduction_depth,
    reduction_extent,
    table_loops,
)
from workbench.rules.common.schedule_helpers import cache_operand, vectorize_own_innermost
from workbench.schedule import Schedule

MOST_ACCUMULATORS = 128
_VECTOR_LENGTHS = (2, 4, 8)


def per_thread_reductions(program: Program) -> Iterator[tuple[Site, int]]:
    """Reductions that each thread runs by itself, with the depth of their outermost reduction loop."""
    for site in program.sites:
        depth = outermost_reduction_depth(site)
        if depth and is_bound(site) and all(loop.kind not in HARDWARE_TAGS for loop in site.loops[depth:]):
            yield site, depth


def accumulator_count(site: Site) -> int:
    """The outputs of a reduction that one thread accumulates at a time: its thread tile."""
    depth = outermost_reduction_depth(site) or 0
    virtual = [loop for loop in site.loops[:depth] if loop.kind in VIRTUAL_TAGS]
    inner = [loop for loop in site.loops[depth:] if loop.kind not in HARDWARE_TAGS]
    spatial = site.block.feeding(site.block.spatial_axes)
    return iterations(loop for loop in (*virtual, *inner) if loop.var in spatial)


def accumulate_in_registers(program: Program, context: Context) -> Iterator[Proposal]:
    for site, depth in per_thread_reductions(program):
        block = site.block
        if block.buffer.scope != "global" or program.allocation_path(block.buffer):
            continue
        # An unrolled sum over a table becomes one expression, which is stored once as it is.
        if all(loop.kind == "unrolled" for loop in site.loops[depth:]) and table_loops(site):
            continue
        has_init_in_this_launch = common_loops(*(writer.loops for writer in program.writers(block.buffer)))
        if has_init_in_this_launch and accumulator_count(site) <= MOST_ACCUMULATORS:
            yield Proposal(
                f"Accumulate {block.name} in registers",
                f"Each element of {block.buffer.name} is read and written in global memory "
                f"{reduction_extent(block):,} times; a local copy is written back once.",
                partial(_accumulate, name=block.name, at=site.loops[depth - 1].name),
            )


def _accumulate(sch: Schedule, name: str, at: str) -> None:
    write_back = sch.cache_write(name, 0, "local")
    write_back_at(sch, write_back.name, at)


def write_back_at(sch: Schedule, write_back: str, at: str) -> None:
    """Store the accumulators at the end of the loop `at`, by vectors."""
    sch.reverse_compute_at(write_back, at)
    vectorize_own_innermost(sch, write_back)


def _vector_load_loop(site: Site, read: Access, least_depth: int) -> Loop | None:
    """The innermost reduction loop in one iteration of which a thread reads a short run of adjacent elements."""
    varying = [index for index in read.simple_indices if index.terms]
    if not varying:
        return None
    has_run_inside = False
    for loop in reversed(site.loops[least_depth:]):
        if has_run_inside and not is_spatial(loop):
            return loop
        if varying[-1].coefficient(loop.var) == 1 and loop.extent in _VECTOR_LENGTHS:
            has_run_inside = True
    return None


def load_registers_by_vector(program: Program, context: Context) -> Iterator[Proposal]:
    for site, depth in per_thread_reductions(program):
        block = site.block
        loop_of_operand = {}
        for buffer in block.inputs:
            if buffer.scope != "shared":
                continue
            reads = reads_of([site], buffer)
            filled_at = len(program.allocation_path(buffer)) - 1
            loop = _vector_load_loop(site, reads[0], max(depth, filled_at)) if len(reads) == 1 else None
            if loop:
                loop_of_operand[buffer.name] = loop.name
        if loop_of_operand and accumulator_count(site) <= MOST_ACCUMULATORS:
            yield Proposal(
                f"Load {' and '.join(loop_of_operand)} into registers by vectors",
                f"{block.name} reads shared memory one element at a time; one 16-byte load brings several that it "
                "is about to use.",
                partial(_load_registers, name=block.name, loop_of_operand=loop_of_operand),
            )


def _load_registers(sch: Schedule, name: str, loop_of_operand: dict[str, str]) -> None:
    for operand, loop in loop_of_operand.items():
        load = cache_operand(sch, name, operand, "local")
        sch.compute_at(load, loop)
        vectorize_own_innermost(sch, load)
    unroll_for_registers(sch, name)
