"""Reshaping loops. Blocks stay where they are; only their bindings and guards change."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from math import prod
from typing import Any

from workbench.analysis.conflicts import Conflict
from workbench.analysis.dependences import private_path, reorder_conflict, repeated_instance
from workbench.errors import ScheduleError
from workbench.integers import ceil_div
from workbench.ir.index import Bound, Var, row_major, unravel
from workbench.ir.limits import MAX_EXTENT, MAX_LOOP_DEPTH
from workbench.ir.nodes import TAGS, Loop, Node, map_blocks
from workbench.ir.program import Program
from workbench.primitives.declare import BlockOrLoopArg, FactorsArg, FlagArg, LoopArg, Outcome, primitive
from workbench.primitives.legality import KEEP_REPEATS_APART
from workbench.primitives.loop_hints import imperfect_nest_hint, reorder_hint, separate_init_hint
from workbench.primitives.naming import fused_name, loop_names, piece_name
from workbench.primitives.remedies import Call, try_first


def require_unbound(loop: Loop, action: str) -> None:
    """Refuse to reshape a loop that is bound to a thread axis or pipelined: the new loops would lose that."""
    if loop.kind in TAGS or loop.stages > 1:
        state = "pipelined" if loop.stages > 1 else f"bound to {loop.kind}"
        raise ScheduleError(
            f"{loop.name} cannot be {action}, because it is already {state}.",
            hint="Undo that step, and shape the loops first.",
            where=[loop.name],
        )


def _extents(var: Var, factors: Sequence[int | None]) -> list[int]:
    given = [factor for factor in factors if factor is not None]
    if not 0 < len(factors) <= MAX_LOOP_DEPTH:
        limit = f"at most {MAX_LOOP_DEPTH} factors, not {len(factors):,}" if factors else "at least one factor"
        raise ScheduleError(f"A split of {var.name} takes {limit}.", where=[var.name])
    if len(given) < len(factors) - 1:
        raise ScheduleError("Only one factor can be None, since it is worked out from the others.", where=[var.name])
    if min(given, default=1) < 1:
        raise ScheduleError(f"The factors of {var.name} must be positive integers, not {min(given)}.", where=[var.name])
    inferred = ceil_div(var.extent, prod(given))
    extents = [factor or inferred for factor in factors]
    if prod(extents) < var.extent:
        raise ScheduleError(
            f"The factors {extents} cover only {prod(extents)} of the {var.extent} iterations of {var.name}.",
            hint="Write None for one factor to have it worked out.",
            where=[var.name],
        )
    if prod(extents) > MAX_EXTENT:
        raise ScheduleError(f"The factors of {var.name} multiply to more than the limit of 2**48.", where=[var.name])
    return extents


@primitive
def split(
    program: Program,
    loop: LoopArg,
    factors: FactorsArg,
    preserve_unit_iters: FlagArg = True,
    disable_predication: FlagArg = False,
) -> Outcome:
    """Cut a loop into nested serial loops, outermost first, and return them. One factor may be None.

    for i in range(10)   ->   for i0 in range(3): for i1 in range(4): if i0 * 4 + i1 < 10

    Factors that overshoot get a guard for the tail; with `disable_predication` they are refused.
    """
    old = program.loop(loop)
    require_unbound(old, "split")
    names = loop_names(program)
    extents = _extents(loop, factors)
    pieces = [Var(names.fresh(piece_name(loop.name, n)), extent) for n, extent in enumerate(extents)]
    # The nest counts `position` up from 0, so the same iterations run in the same order. There is nothing to prove.
    position = row_major((piece.index for piece in pieces), extents)
    guards = (Bound(position, None, loop.extent),) if prod(extents) > loop.extent else ()
    if guards and disable_predication:
        raise ScheduleError(
            f"The factors do not multiply to {loop.extent}, so {loop.name} cannot be split without a guard.",
            hint="Leave out disable_predication.",
            where=[loop.name],
        )
    body = map_blocks(old.body, lambda block: block.substitute({loop: position}, guards))
    nest = Loop(pieces[-1], body, allocates=old.allocates)
    for piece in reversed(pieces[:-1]):
        nest = Loop(piece, (nest,))
    return Outcome(program.splice(loop, replace(nest, annotations=old.annotations)), pieces)


def _perfect_nest(
    program: Program, loops: Sequence[Var], action: str, call: Call
) -> tuple[Program, tuple[Loop, ...], int]:
    """The program ready for `loops` to be rearranged, the path to the innermost, and the depth of the outermost.

    They must be perfectly nested: in between, nothing else may stand.
    """
    names = [var.name for var in loops]
    if not loops or len(set(loops)) < len(loops):
        raise ScheduleError(f"The loops to be {action} must be one or more different loops, not {names}.", where=names)
    path = max((program.path_to[var] for var in loops), key=len)
    around = [loop.var for loop in path]
    for var in loops:
        if var not in around:
            raise ScheduleError(
                f"{var.name} and {path[-1].name} cannot be {action}, because neither is inside the other.", where=names
            )
    top = min(map(around.index, loops))
    for loop, inner in pairwise(path[top:]):
        beside = [site.block.name for site in loop.sites if site.node_at(1) is not inner]
        if beside:
            raise ScheduleError(
                f"{', '.join(names)} cannot be {action}, because {loop.name} holds {', '.join(beside)} "
                f"besides the loop {inner.name}.",
                hint=partial(imperfect_nest_hint, program, path[top:], call),
                where=[loop.name, inner.name],
            )
    # A loop in the middle is about to lose its meaning, so it cannot stay an allocation scope. A buffer moves to the
    # innermost loop if no value passes between its iterations. Otherwise it moves outside them all, which keeps every
    # value that the old order passed on, and leaves the dependences for the caller to find.
    outside = around[top - 1] if top else None
    for loop in path[top:-1]:
        for buffer in loop.allocates:
            is_private = len(private_path(program, buffer)) >= len(path)
            program = program.with_allocation(buffer, around[-1] if is_private else outside)
    return program, program.path_to[around[-1]], top


@primitive
def fuse(program: Program, *loops: LoopArg, preserve_unit_iters: FlagArg = True) -> Outcome:
    """Join directly nested loops, outermost first, into one serial loop, and return it.

    for i in range(4): for j in range(8)   ->   for i_j in range(32)
    """
    given = program
    names = [var.name for var in loops]
    call = Call("fuse", *names)
    program, path, top = _perfect_nest(program, loops, "fused", call)
    chain = path[top:]
    if tuple(loop.var for loop in chain) != loops:
        between = [loop.name for loop in chain if loop.var not in loops]
        orders = [[Call("reorder", *order)] for order in ([*names, *between], [*between, *names])]
        raise ScheduleError(
            f"Only neighbouring loops can be fused, outermost first, and these stand as "
            f"{', '.join(loop.name for loop in chain)}.",
            hint=partial(try_first, given, orders, call),
            where=names,
        )
    if len(loops) == 1:
        return Outcome(program, loops[0])
    for loop in chain:
        require_unbound(loop, "fused")
    extent = prod(var.extent for var in loops)
    parts: list[tuple[str, int]] = []
    for var in loops:
        parts += var.parts or [(var.name, var.extent)]
    fused = Var(loop_names(program).fresh(fused_name(names)), extent, tuple(parts))
    digits = unravel(fused, loops)  # they count through the old loops in the old order, so there is nothing to prove
    body = map_blocks(chain[-1].body, lambda block: block.substitute(digits))
    annotations: dict[str, Any] = {}
    for loop in chain:
        annotations.update(loop.annotations)
    joined = Loop(fused, body, allocates=chain[-1].allocates, annotations=annotations)
    return Outcome(program.splice(loops[0], joined), fused)


def out_of_order(
    program: Program, call: Call, lead: str, conflict: Conflict, loops: Sequence[Var], hint: str | Callable[[], str]
) -> ScheduleError:
    """The refusal of `call` to change the order of `loops`. `hint` is for a conflict not within one reduction."""
    block = conflict.first.block
    reason = f"{lead} two accesses to {conflict.first.buffer.name}"
    if conflict.first is conflict.second and block.reducer:
        site = program.site_of[block.key]
        if repeated_instance(site, min(map(site.vars.index, loops))):
            reason += f", and {block.name} computes some elements more than once, so must run its init each time"
            hint = KEEP_REPEATS_APART
        else:
            reason += f", and {block.name} would update an element before its reduction init"
            hint = partial(separate_init_hint, program, block.key, call)
    return ScheduleError(f"{reason}.", conflict=conflict, hint=hint, where=[var.name for var in loops])


@primitive
def reorder(program: Program, *loops: LoopArg) -> Outcome:
    """Put nested loops in the order given. Loops between them that are not named keep their places.

    for i: for j: for k   ->   for k: for j: for i      by reorder(k, i)
    """
    given = program
    call = Call("reorder", *(var.name for var in loops))
    program, path, top = _perfect_nest(program, loops, "reordered", call)
    wanted = iter(loops)
    order = [next(wanted) if loop.var in loops else loop.var for loop in path[top:]]
    if conflict := reorder_conflict(path, order):
        before = [loop.name for loop in path[top:]]
        after = [var.name for var in order]
        hint = partial(reorder_hint, given, call, conflict, before, after)
        raise out_of_order(given, call, f"The order {', '.join(after)} would reverse", conflict, loops, hint)
    body: tuple[Node, ...] = path[-1].body
    for var in reversed(order):
        allocates = path[-1].allocates if var is order[-1] else ()  # the allocation scope stays innermost
        body = (replace(program.loop(var), body=body, allocates=allocates),)
    return Outcome(program.splice(path[top].var, *body))


@primitive
def add_unit_loop(program: Program, block_or_loop: BlockOrLoopArg) -> Outcome:
    """Wrap a block or a loop in a new loop of one iteration, and return it. It gives `bind` something to bind."""
    if block_or_loop is None:
        raise ScheduleError("The root cannot be put inside a loop.", hint="Name a block or a loop.")
    node: Node
    if isinstance(block_or_loop, Var):
        path, node = program.path_to[block_or_loop][:-1], program.loop(block_or_loop)
    else:
        path, node = block_or_loop.loops, block_or_loop.block
    unit = Var(loop_names(program).fresh("unit"), 1)
    body = tuple(Loop(unit, (node,)) if child is node else child for child in program.children(path))
    return Outcome(program.with_children(path, body), unit)
