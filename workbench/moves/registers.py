"""Keeping a reduction's running sums in registers."""

from __future__ import annotations

from workbench.errors import ScheduleError
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import HARDWARE_TAGS, Site
from workbench.ir.program import Program
from workbench.moves.taking import as_one_move, count, reduction_loops, subject, vector_bytes
from workbench.rules.auto.gpu.unrolling import unroll_for_registers
from workbench.rules.common.schedule_helpers import own_loops_of
from workbench.schedule import Schedule
from workbench.schedule.handles import BlockHandle
from workbench.targets import Target


def accumulate_in_registers(
    sch: Schedule, block: BlockHandle | str, vector: int | None = None, *, target: Target | str = "cuda"
) -> None:
    """Sum each thread's outputs in registers, and write them to memory once, when its reduction loops are done.

    The write-back moves up to `vector` elements at a time.
    """
    site = subject(sch, block)
    target = Target(target)
    at = write_back_loop(sch.program, site)
    lanes = usual_vector(site, target) if vector is None else count("The vector", vector)
    name = site.block.name

    with as_one_move(
        sch, "accumulate_in_registers", f"Accumulate {name} in registers", target, block=name, vector=lanes
    ):
        write_back = sch.cache_write(name, 0, "local")
        sch.reverse_compute_at(write_back, at)
        copies = [write_back.name]
        # An update goes on from the values that were there, so its cache comes with a block that loads them.
        for writer in sch.program.writers(sch.step.block_named(name).block.buffer):
            if site.block.buffer in writer.block.inputs:
                sch.compute_at(writer.block.name, at)
                copies.append(writer.block.name)
        for copy in copies:
            _vectorize_rows(sch, copy, lanes)
        if target.is_gpu:
            for user in (name, *copies):
                unroll_for_registers(sch, user)


def _vectorize_rows(sch: Schedule, copy: str, lanes: int) -> None:
    loops = own_loops_of(sch, copy)
    if loops and lanes > 1:
        row = loops[-1]
        sch.vectorize(sch.split(row.name, factors=[None, lanes])[1] if row.extent > lanes else row.name)


def usual_vector(site: Site, target: Target) -> int:
    return max(vector_bytes(target) // itemsize(site.block.buffer.dtype), 1)


def write_back_loop(program: Program, site: Site) -> str:
    """The loop just outside the block's reduction loops."""
    block = site.block
    reducing = [loop for loop in reduction_loops(site) if loop.extent > 1]
    if not reducing:
        raise ScheduleError(f"{block.name} has no reduction loop, so it writes each element once as it is.")
    if block.buffer.scope != "global" or program.allocation_path(block.buffer):
        raise ScheduleError(f"{block.name} sums into {block.buffer.name}, which is a cache already.")
    depth = site.loops.index(reducing[0])
    first = reducing[0].name
    if depth == 0:
        raise ScheduleError(
            f"The reduction loop {first} is outermost, so all of {block.buffer.name} would have to be in registers.",
            hint=f"Tile {block.name}, or move {first} inwards.",
            where=[first],
        )
    shared = [loop for loop in site.loops[depth:] if loop.kind in HARDWARE_TAGS]
    if shared:
        raise ScheduleError(
            f"{shared[0].name} is bound to {shared[0].kind}, and is not outside the reduction loop {first}. "
            "So no thread has a sum to itself.",
            where=[first, shared[0].name],
        )
    return site.loops[depth - 1].name
