"""Merging an elementwise stage with its neighbour."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from itertools import chain, takewhile

from workbench.analysis.solve import counterexample
from workbench.analysis.wellformed import check_expression_size
from workbench.errors import ScheduleError
from workbench.ir.expr import Expr, Load, Select, conjunction, identity_of, rewrite_guarded_loads, substitute
from workbench.ir.gathers import with_fresh_positions
from workbench.ir.nodes import Block, BlockKey, Site
from workbench.ir.program import Program
from workbench.ir.simplify import Facts
from workbench.primitives.declare import BlockArg, Outcome, primitive
from workbench.primitives.following import checked_move, followers, masked_followers, misses_nothing
from workbench.primitives.move_hints import fold_hint, inline_hint
from workbench.primitives.moving import (
    FIRST,
    allocation_scopes,
    changed_before_use,
    element_axes,
    hoist_allocations,
    listed,
    require_movable,
    require_same_iteration,
    require_sole_writer,
)


def _expanded(source: Block, load: Load, facts: Facts) -> Expr:
    """The expression of `source` in place of a load of its buffer, which is made where `facts` hold."""
    if load.buffer is not source.buffer:
        return load
    at = dict(zip(element_axes(source) or (), load.indices, strict=True))
    value = substitute(with_fresh_positions(source.value), at)
    domain = tuple(bound.substitute(at) for bound in source.domain)
    if counterexample(domain, facts) is None:
        return value
    # A cache also copies elements that were never set. There, the block's reads could leave their buffers.
    return Select(conjunction(domain), value, identity_of("sum", value.dtype))


@primitive
def compute_inline(program: Program, block: BlockArg) -> Outcome:
    """Replace every read of a block's buffer by its expression, and remove the block.

    P[i] = A[i] * 2; Q[i] = P[i] + P[i + 1]   ->   Q[i] = A[i] * 2 + A[i + 1] * 2
    """
    source = block.block
    if source.reducer:
        raise ScheduleError(
            f"{source.name} cannot be inlined, because a reduction needs loops of its own.",
            hint=partial(inline_hint, program, block),
        )
    if source.buffer in program.outputs:
        raise ScheduleError(
            f"{source.name} cannot be inlined, because it is an output and must be stored.",
            hint=partial(inline_hint, program, block),
        )
    # Each element has one definition, and its inputs still hold the same values wherever it is read.
    require_sole_writer(program, source, "inlined", whole=False)
    require_same_iteration(program, block, "inlined")
    if conflict := changed_before_use(program, block):
        raise ScheduleError(
            f"{source.name} cannot be inlined, because {conflict.first.buffer.name} changes before it is used.",
            conflict=conflict,
        )

    changes: dict[BlockKey, Block | None] = {source.key: None}
    for reader in program.readers(source.buffer):
        consumer = reader.block
        value = rewrite_guarded_loads(consumer.value, partial(_expanded, source), consumer.domain)
        check_expression_size(value, consumer.name)
        changes[consumer.key] = replace(consumer, value=value)
    inlined = program.with_allocation(source.buffer, None).with_blocks(changes)
    return Outcome(hoist_allocations(inlined, allocation_scopes(program, source.inputs)))


def _only_producer(program: Program, consumer: Site) -> Site:
    block = consumer.block
    earlier = takewhile(lambda site: site.block is not block, program.sites)
    producers = [site for site in earlier if site.block.buffer in block.inputs]
    if not producers:
        raise ScheduleError(f"{block.name} reads only inputs, so it has no producer to be folded into.")
    producer = producers[-1]
    lead = f"{block.name} cannot be folded into {producer.block.name}"
    hint = partial(fold_hint, program, consumer, producer)
    if block.reducer:
        raise ScheduleError(f"{lead}, because a reduction needs loops of its own.", hint=hint)
    if producer.block.reducer:
        raise ScheduleError(
            f"{lead}: it would be applied to every partial result of that reduction, not to the finished one.",
            hint=hint,
        )
    buffer = producer.block.buffer
    if buffer in program.outputs:
        raise ScheduleError(f"{lead}, because {buffer.name} is an output and must be stored.", hint=hint)
    if others := [site for site in program.readers(buffer) if site.block is not block]:
        raise ScheduleError(f"{lead}, because {listed(others)} also reads {buffer.name}.", hint=hint)
    return producer


@primitive
def reverse_compute_inline(program: Program, block: BlockArg) -> Outcome:
    """Fold a block into its last producer, which keeps its name and loops and now writes the block's buffer.

    P[i] = A[i] * 2; Q[i] = P[i] + 1   ->   Q[i] = A[i] * 2 + 1      in the loops of P
    """
    consumer = block.block
    producer = _only_producer(program, block)
    require_movable(program, consumer, "folded")
    source = producer.block
    refusal = ScheduleError("Its elements cannot be traced back to the iterations of that block.")
    path = producer.loops
    # It moves the consumer next to the producer, and inlines the producer. Each of those steps makes its own proof.
    plain = followers(program, block, path, keep_unit_loops=False)
    masked = masked_followers(program, block, path, keep_unit_loops=False)
    for follower in chain(plain, masked):
        if follower.producer != producer:
            continue
        placed = follower.in_step()
        if placed is None or (follower.masked and not misses_nothing(block, path, placed)):
            continue
        try:
            beside = checked_move(program, block, path, placed, FIRST)
            merged = compute_inline(beside, beside.site_of[source.key]).program
        except ScheduleError as error:
            refusal = error
            continue
        result = merged.site_of[consumer.key].block
        renamed = replace(result, name=source.name, key=source.key, annotations=source.annotations)
        return Outcome(merged.with_blocks({consumer.key: renamed}))
    raise ScheduleError(
        f"{consumer.name} cannot be folded into {source.name}. {refusal.reason}",
        conflict=refusal.conflict,
        hint=partial(fold_hint, program, block, producer),
    )
