"""Cutting a loop's range into consecutive loops. The same iterations run in the same order."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from workbench.analysis.dependences import init_conditions
from workbench.analysis.roles import private_buffers
from workbench.analysis.solve import solve
from workbench.errors import ScheduleError
from workbench.ir.index import Var
from workbench.ir.nodes import Block, BlockKey, Loop, blocks_of, loops_of, map_blocks, map_loops
from workbench.ir.program import Program
from workbench.ir.simplify import NEVER
from workbench.primitives.declare import FactorsArg, FlagArg, IntArg, LoopArg, Outcome, primitive
from workbench.primitives.naming import block_names, loop_names
from workbench.primitives.orders import recounted

MAX_PARTS = 64


def _duplicate(program: Program, loop: Loop, staying: set[BlockKey]) -> Loop:
    """A copy with loops and private buffers of its own. Its blocks are new ones where the originals are `staying`."""
    names = block_names(program)
    counter_names = loop_names(program)
    buffers, copies = {}, {}
    for inner in loops_of((loop,)):
        copies[inner.var] = inner.var.renamed(counter_names.fresh(f"{inner.name}_peeled"))
        for buffer in inner.allocates:
            buffers[buffer] = replace(buffer, name=names.fresh(f"{buffer.name}_peeled"))

    def copied_block(block: Block) -> Block:
        if block.key in staying:
            named_after_buffer = block.buffer in buffers and block.name == block.buffer.name
            name = buffers[block.buffer].name if named_after_buffer else names.fresh(f"{block.name}_peeled")
            block = replace(block, name=name, key=BlockKey())
        for old, new in buffers.items():
            block = block.redirect(old, new)
        return block.substitute({var: copy.index for var, copy in copies.items()})

    def copied_loop(inner: Loop) -> Loop:
        return replace(inner, var=copies[inner.var], allocates=tuple(buffers[buffer] for buffer in inner.allocates))

    (twin,) = map_loops(map_blocks((loop,), copied_block), copied_loop)
    assert isinstance(twin, Loop)
    return twin


def _part(loop: Loop, first: int, extent: int) -> Loop:
    """Some iterations of the loop. Its blocks leave the rest of their buffers, and perhaps their init, to others."""
    private = private_buffers(loop)

    def as_partial(block: Block) -> Block:
        if block.buffer in private:
            return block
        continues = block.reducer is not None and solve(block.conditions + init_conditions(block)) is None
        return replace(block, partial=True, accumulates=block.accumulates or continues)

    var = loop.var.over(extent, loop.var.value(first), loop.var.step)
    part = recounted(loop, var, var.index + first)
    return replace(part, body=map_blocks(part.body, as_partial))


def _without_idle(program: Program, loop: Loop) -> Loop:
    """The loop without the writes to arguments that it never runs, such as a boundary case that was peeled off."""

    def unless_idle(block: Block) -> Block | None:
        return None if NEVER in block.facts and block.buffer in program.inputs else block

    body = map_blocks(loop.body, unless_idle)
    return replace(loop, body=body or loop.body)


@primitive
def peel(program: Program, loop: LoopArg, n: IntArg) -> Outcome:
    """Give a loop's first `n` iterations, or for a negative `n` its last, a loop of their own, and return that loop.

    for i in range(8): A   ->   for i_peeled in range(2): A_peeled
                                for i in range(2, 8): A

    The order stays as it is. The loop keeps its handle and the other iterations. A statement of plain loops that runs
    in only one of the two parts appears only there.
    """
    old = program.loop(loop)
    if not 0 < abs(n) < loop.extent:
        raise ScheduleError(
            f"Peeling {n} of the {loop.extent} iterations of {loop.name} leaves one of the two loops empty.",
            where=[loop.name],
        )
    # The two parts run the same iterations in the same order, so there is nothing to prove.
    kept = _part(old, max(n, 0), loop.extent - abs(n))
    first_peeled = 0 if n > 0 else kept.extent
    peeled = _without_idle(program, _part(old, first_peeled, abs(n)))
    needed = {block.key for block in blocks_of(_without_idle(program, kept))}
    moved = {block.key for block in blocks_of(peeled)} - needed
    kept = replace(kept, body=map_blocks(kept.body, lambda block: None if block.key in moved else block))
    peeled = _duplicate(program, peeled, needed)
    parts = (peeled, kept) if n > 0 else (kept, peeled)
    return Outcome(program.splice(loop, *parts), peeled.var)


def _lengths(loop: Var, factors: Sequence[int | None]) -> list[int]:
    given = [factor for factor in factors if factor is not None]
    if len(factors) > MAX_PARTS:
        raise ScheduleError(f"{loop.name} can be cut into at most {MAX_PARTS} parts.", where=[loop.name])
    if not given or len(given) < len(factors) - 1 or min(given) < 1:
        raise ScheduleError(
            f"The lengths of the parts of {loop.name} must be positive integers, of which one may be None, "
            f"not {list(factors)!r:.200}.",
            where=[loop.name],
        )
    rest = loop.extent - sum(given)
    if rest < (None in factors):
        raise ScheduleError(
            f"Parts of {given} take {sum(given)} iterations, and {loop.name} has "
            f"{'only ' if rest else 'no more than those '}{loop.extent}.",
            where=[loop.name],
        )
    lengths = [factor or rest for factor in factors]
    return lengths if sum(lengths) == loop.extent else [*lengths, rest]


@primitive
def loop_partition(
    program: Program, loop: LoopArg, factors: FactorsArg, preserve_unit_iters: FlagArg = True
) -> Outcome:
    """Cut a loop into consecutive loops of these lengths, and return them in order. One length may be None.

    for i in range(8): A   ->   for i_peeled in range(1): A_peeled                 by [1, None, 1]
                                for i in range(1, 7): A
                                for i_peeled_1 in range(7, 8): A_peeled_1

    With no None, what is left over is one more loop. The order stays as it is, and each part loses the tests that its
    range decides, such as a padding's. The longest part keeps the loop's handle and its blocks' names.
    """
    lengths = _lengths(loop, factors)
    longest = lengths.index(max(lengths))
    before: list[Var] = []
    after: list[Var] = []
    for n in [*lengths[:longest], *(-length for length in reversed(lengths[longest + 1 :]))]:
        outcome = peel(program, loop, n)
        assert isinstance(outcome.result, Var)
        (before if n > 0 else after).append(outcome.result)
        siblings = outcome.program.children(outcome.program.path_to[outcome.result][:-1])
        kept = siblings[siblings.index(outcome.program.loop(outcome.result)) + (1 if n > 0 else -1)]
        assert isinstance(kept, Loop)
        program, loop = outcome.program, kept.var
    return Outcome(program, [*before, loop, *reversed(after)])
