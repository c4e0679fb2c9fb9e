"""Saying how a loop runs. That its iterations are independent is among the invariants checked after every step."""

from __future__ import annotations

from dataclasses import replace

from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.limits import MAX_UNROLLED_STATEMENTS
from workbench.ir.program import Program
from workbench.primitives.declare import IntArg, LoopArg, Outcome, TagArg, primitive

_MAX_STAGES = 16


def _with_kind(program: Program, var: Var, kind: str) -> Outcome:
    return Outcome(program.splice(var, replace(program.loop(var), kind=kind)))


@primitive
def bind(program: Program, loop: LoopArg, thread_axis: TagArg) -> Outcome:
    """Give each iteration to a thread block (`blockIdx`), a thread (`threadIdx`) or a virtual thread (`vthread`).

    The iterations must be independent, except that a reduction axis may be bound to `threadIdx`, which makes a
    cross-thread reduction. Virtual threads are interleaved within one real thread, which gives it a strided tile.
    """
    return _with_kind(program, loop, thread_axis)


@primitive
def parallel(program: Program, loop: LoopArg) -> Outcome:
    """Distribute the iterations, which must be independent, over the CPU's cores."""
    return _with_kind(program, loop, "parallel")


@primitive
def vectorize(program: Program, loop: LoopArg) -> Outcome:
    """Run the iterations, which must be independent, as the lanes of a vector.

    Any width is accepted. Where alignment or a guard rules out a wide access, a narrower one is generated.
    """
    return _with_kind(program, loop, "vectorized")


@primitive
def unroll(program: Program, loop: LoopArg) -> Outcome:
    """Repeat the body once for each iteration, so that its indices become constants."""
    if loop.extent > MAX_UNROLLED_STATEMENTS:
        raise ScheduleError(
            f"Unrolling the {loop.extent:,} iterations of {loop.name} passes the limit of "
            f"{MAX_UNROLLED_STATEMENTS:,} statements.",
            hint="Split it, and unroll the inner part.",
            where=[loop.name],
        )
    return _with_kind(program, loop, "unrolled")


@primitive
def pipeline(program: Program, loop: LoopArg, stages: IntArg = 3) -> Outcome:
    """Fetch the loop's shared tiles `stages - 1` iterations ahead, into `stages` copies of each. 1 turns it off.

    Each iteration then needs one barrier. From sm_80, plain copies of 4, 8 or 16 bytes are made with `cp.async`.

    A tile may also be computed, directly or through local buffers. Its global loads then go to registers before the
    rest of the iteration, and its arithmetic and stores come after. A tile that is computed from other tiles is made
    one iteration ahead, into two copies, and those are fetched one iteration earlier.
    """
    if not 1 <= stages <= _MAX_STAGES:
        raise ScheduleError(f"A pipeline has from 1 to {_MAX_STAGES} stages, not {stages}.", where=[loop.name])
    return Outcome(program.splice(loop, replace(program.loop(loop), stages=stages)))
