"""Runs a loop's shared fetches ahead of the iterations that use them.

for k: fetch(k); use(k)   ->   for s < stages - 1: fetch(s); commit
                               for k: wait; barrier; fetch(k + stages - 1); commit; use(k)

The one barrier publishes tile k, and also frees the slot of tile k - 1 for the fetch that follows it.
A loop that skips its first iterations starts as far before the first that it needs as its fetches run ahead.

A fetch that computes has its loads before `use(k)`, and its arithmetic and stores after it. A tile that is computed
from other tiles is made one iteration ahead, and those are fetched that much earlier. The one barrier serves all.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.index import Bound, Index, Var
from workbench.lower.buffers import flat_size
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.prefetching import prefetch
from workbench.lower.properties import compact, guards_on_stores, interleaved, no_staged_loops
from workbench.lower.state import State
from workbench.lower.statements import (
    Ahead,
    Barrier,
    Body,
    Commit,
    For,
    Statement,
    Wait,
    allocated_in,
    rebuild_root,
    scope,
    stores,
    substituted,
    touched_buffers,
)

_MOST_PREFETCHED = 96  # registers
_WORKING_REGISTERS = 16


@dataclass(frozen=True, slots=True)
class _Parts:
    """A fetch as what runs `before` the rest of an iteration and `after` it, with the `registers` between the two."""

    ahead: Ahead
    before: Body
    after: Body = ()
    registers: tuple[Buffer, ...] = ()


@launch_pass(requires=[compact, interleaved, guards_on_stores], provides=[no_staged_loops])
def pipeline_fetches(function: Function, state: State) -> Function:
    """Writes out each software pipeline: a prologue, and a loop whose fetches run ahead."""
    threads = prod(var.extent for var in function.threads)
    registers = state.target.gpu.registers_allowed(threads, function.min_blocks_per_sm or 1)

    def rule(statement: Statement) -> Statement:
        if isinstance(statement, For) and statement.stages > 1:
            return _pipelined(statement, registers)
        return statement

    return function.with_root(rebuild_root(function.root, rule))


def _pipelined(loop: For, registers: int) -> Statement:
    fetches: dict[Ahead, Body] = {}
    rest: Body = ()
    for statement in loop.body:
        ahead = next((store.ahead for store in stores(statement) if store.runs_ahead_in(loop.var)), None)
        if ahead:
            fetches[ahead] = (*fetches.get(ahead, ()), statement)
        else:
            rest += (statement,)
    in_flight = loop.stages - 1
    lead = max([in_flight, *(ahead.lead for ahead in fetches)])
    parts = _in_parts(fetches, _spare_registers(loop, registers))

    def moved(now: Index, ahead: Ahead, body: Body) -> Body:
        iteration = now + ahead.lead
        exists = (Bound(iteration, 0, loop.var.extent),)
        is_needed = tuple(bound.substitute({loop.var: iteration}) for bound in loop.when)
        return substituted(body, {loop.var: iteration}, exists + is_needed)

    def step(now: Index, work: Body = ()) -> Body:
        """The fetches of the iteration `now`, around its `work`. The prologue's iterations are negative."""
        before = [statement for part in parts for statement in moved(now, part.ahead, part.before)]
        after = [statement for part in parts for statement in moved(now, part.ahead, part.after)]
        return (*before, Commit(), *work, *after)

    # Every iteration from a tile's fetch to its use must run, since a wait counts the commits in between.
    starts = tuple(bound for bound in loop.when if _only_starts(bound, loop.var))
    when = tuple(bound.substitute({loop.var: loop.var.index + lead}) for bound in starts)
    when += tuple(bound for bound in loop.when if _only_stops(bound, loop.var))
    unchecked = tuple(bound for bound in loop.when if bound not in when)
    if unchecked:
        rest = substituted(rest, {}, unchecked)

    # The tiles now carry values between iterations, so they are allocated outside the loop.
    early = [statement for body in fetches.values() for statement in body]
    filled = {store.target.buffer for store in stores(*early)}
    staged = tuple(buffer for buffer in loop.allocates if buffer in filled and buffer.scope == "shared")
    unstaged = tuple(buffer for buffer in loop.allocates if buffer not in staged)
    unstaged += tuple(register for part in parts for register in part.registers)

    def prologue(first: int, count: int, opening: Body) -> For:
        stage = Var("stage", count)
        body = (*opening, *step(stage.index + first))
        touched = touched_buffers(*body)
        own = tuple(buffer for buffer in unstaged if buffer in touched)
        return For(stage, body, "unrolled", own, origin=loop.origin)

    # Nothing reads a tile until the first has had its time to arrive.
    arrival = (Wait(in_flight - 1), Barrier())
    prologues = [prologue(-lead, in_flight, ())]
    if lead > in_flight:
        prologues.append(prologue(in_flight - lead, lead - in_flight, arrival))
    steady = replace(loop, body=(*arrival, *step(loop.var.index, rest)), stages=1, allocates=unstaged, when=when)
    return scope((*prologues, steady), staged)


def _spare_registers(loop: For, registers: int) -> int:
    """What a thread has left, beside the sums that it carries through the loop."""
    carried = set(touched_buffers(loop)).difference(allocated_in(loop))
    carried_bytes = sum(flat_size(buffer) * itemsize(buffer.dtype) for buffer in carried if buffer.scope == "local")
    return min(registers - carried_bytes // 4 - _WORKING_REGISTERS, _MOST_PREFETCHED)


def _in_parts(fetches: dict[Ahead, Body], spare_registers: int) -> list[_Parts]:
    """Those that only start loads come first. A fetch whose loads would spill stays in one piece."""
    starting = []
    whole = []
    for ahead, body in fetches.items():
        if ahead.only_copies:
            starting.append(_Parts(ahead, body))
            continue
        split = prefetch(body)
        if 0 < split.words <= spare_registers:
            spare_registers -= split.words
            starting.append(_Parts(ahead, split.loads, split.rest, split.registers))
        else:
            whole.append(_Parts(ahead, body))
    return starting + whole


def _only_starts(bound: Bound, var: Var) -> bool:
    slope = bound.slope(var)
    return slope is not None and slope > 0


def _only_stops(bound: Bound, var: Var) -> bool:
    slope = bound.slope(var)
    return slope is not None and slope <= 0
