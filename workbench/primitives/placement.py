"""Moving a producer into its consumers' loops, or a consumer into its producer's."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from workbench.analysis.accesses import reads_of
from workbench.analysis.roles import ON_CHIP_SHARED
from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.nodes import THREAD_TAGS, VIRTUAL_TAGS, BlockKey, Loop, Site, common_loops
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, Elsewhere, FlagArg, IntArg, LocationArg, LoopArg, Outcome, primitive
from workbench.primitives.following import follow
from workbench.primitives.inlining import compute_inline
from workbench.primitives.invariants import check_invariants
from workbench.primitives.move_hints import move_hint
from workbench.primitives.moving import (
    LAST,
    allocation_scopes,
    changed_before_use,
    hoist_allocations,
    insert,
    listed,
    require_order_kept,
    require_same_iteration,
    require_sole_writer,
    writers_of,
)
from workbench.primitives.naming import loop_names
from workbench.primitives.nests import for_readers
from workbench.primitives.remedies import Call, sentences
from workbench.primitives.staging import restaged, stage_of
from workbench.primitives.tails import shares_with_other_iterations

Move = Callable[[Var], Program]
"""Gives the program with one block moved to a loop, or refuses."""


def accepts(move: Move, var: Var) -> bool:
    try:
        move(var)
    except ScheduleError:
        return False
    return True


def _explained(program: Program, site: Site, var: Var, move: Move, candidates: Iterable[Var], call: Call) -> Outcome:
    """The move that `call` asks for, or its refusal with the loops at which it would succeed and the ways around."""
    try:
        return Outcome(move(var))
    except ScheduleError as error:
        cause = error

        def hint() -> str:
            legal = [other.name for other in candidates if other is not var and accepts(move, other)]
            places = f"It can be computed at {', '.join(legal)}." if legal else "No other loop would do either."
            return sentences(places, move_hint(program, site, var, call), cause.hint)

        lead = f"{site.block.name} cannot be computed at {var.name}."
        where = error.where or [var.name]
        raise ScheduleError(f"{lead} {error.reason}", hint=hint, conflict=error.conflict, where=where) from None


def _passes_arguments_on(program: Program, key: BlockKey) -> bool:
    """Whether consumers get what they would by reading the arguments themselves, whatever else its box takes in."""
    site = program.site_of[key]
    elementwise = not site.block.reducer and all(buffer in program.inputs for buffer in site.block.inputs)
    return elementwise and not changed_before_use(program, site)


def move_producer(program: Program, site: Site, var: Var, keep_unit_loops: bool = False, index: int = LAST) -> Program:
    """`compute_at`, checked but with no hints.

    Every reader is inside the loop, and each iteration computes all that its readers can touch, into a fresh copy. The
    block is its buffer's only definition, so those are the old values if its own reads see what they saw.
    """
    block = site.block
    path = program.path_to[var]
    consumers = program.readers(block.buffer)
    if stage := stage_of(program, site):
        return check_invariants(program, restaged(program, stage, var, keep_unit_loops))
    if block.buffer in program.outputs:
        raise ScheduleError("It is an output, so all of it must be computed, not only what that loop reads.")
    require_sole_writer(program, block, "moved")
    if not consumers:
        raise ScheduleError(f"Nothing reads {block.buffer.name}.")
    if outside := [consumer for consumer in consumers if path[-1] not in consumer.loops]:
        raise ScheduleError(f"It is read outside that loop, by {listed(outside)}.")
    require_same_iteration(program, site, "moved")

    # The threads of a block have one copy of a shared buffer, which must hold what any of them reads.
    together = THREAD_TAGS + VIRTUAL_TAGS if block.buffer.scope in ON_CHIP_SHARED else ()
    fixed = frozenset(loop.var for loop in path if loop.kind not in together)
    moved = program.with_allocation(block.buffer, var).with_blocks({block.key: None})
    reads = reads_of(consumers, block.buffer)
    trim = shares_with_other_iterations(program, block, path)
    placed = for_readers(block, reads, fixed, loop_names(moved), keep_unit_loops, trim=trim)
    moved = insert(moved, [var], placed.node, block, index)
    moved = hoist_allocations(moved, allocation_scopes(program, block.inputs))
    if not (_passes_arguments_on(program, block.key) and _passes_arguments_on(moved, block.key)):
        require_order_kept(program, moved, block.key, block.inputs, len(common_loops(site.loops, path)))
    return check_invariants(program, moved)


def consumer_loops(program: Program, site: Site) -> tuple[Loop, ...]:
    """The loops around all of the block's consumers."""
    readers = program.readers(site.block.buffer)
    return common_loops(*(reader.loops for reader in readers)) if readers else ()


@primitive
def compute_at(
    program: Program, block: BlockArg, loop: LocationArg, preserve_unit_loops: FlagArg = False, index: IntArg = -1
) -> Outcome:
    """Move a producer into a loop around all its consumers. Each iteration computes just the box that it reads.

    for i: P[i]            ->   for j0: for i in range(5): P[j0 * 4 + i]
    for j0: for j1: Q                   for j1: Q           # reads P[j], P[j + 1]

    The loop becomes the buffer's allocation scope. A shared or warp buffer holds what the whole thread block reads, so
    bind threads first. `index` is the place among the loop's statements: -1 the last legal one, -2 the first.
    `preserve_unit_loops` keeps a loop for an axis that has one value in the box.
    """
    if isinstance(loop, Elsewhere):
        return compute_inline(program, block) if loop is Elsewhere.INLINE else Outcome(program)
    move = partial(move_producer, program, block, keep_unit_loops=preserve_unit_loops, index=index)
    candidates = [around.var for around in consumer_loops(program, block)]
    call = Call("compute_at", block.block.name, loop.name, preserve_unit_loops, index)
    return _explained(program, block, loop, move, candidates, call)


def _move_consumer(program: Program, site: Site, var: Var, keep_unit_loops: bool, index: int) -> Program:
    if stage := stage_of(program, site):
        return check_invariants(program, restaged(program, stage, var, keep_unit_loops))
    return check_invariants(program, follow(program, site, program.path_to[var], keep_unit_loops, index))


@primitive
def reverse_compute_at(
    program: Program, block: BlockArg, loop: LoopArg, preserve_unit_loops: FlagArg = False, index: IntArg = -1
) -> Outcome:
    """Move a consumer into a loop of its producer. Each iteration consumes what has just been produced.

    for i0: for i1: P      ->   for i0: for i1: P
    for j: Q                            for j in range(4): Q[i0 * 4 + j]

    Every element that it reads must be finished by then, so it cannot go inside the loop of a reduction axis.
    `index` and `preserve_unit_loops` are as in `compute_at`.
    """
    move = partial(_move_consumer, program, block, keep_unit_loops=preserve_unit_loops, index=index)
    candidates: dict[Var, None] = {}
    for producer in writers_of(program, block.block.inputs):
        candidates |= dict.fromkeys(producer.vars)
    call = Call("reverse_compute_at", block.block.name, loop.name, preserve_unit_loops, index)
    return _explained(program, block, loop, move, candidates, call)
