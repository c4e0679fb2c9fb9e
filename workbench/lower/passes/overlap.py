"""Puts a pipeline's fetches among the tensor cores' steps. It comes after barriers are placed, and moves none.

    for k: wait; barrier; fetch if any is left; commit; for step: use
    ->  for k: wait; barrier; for step: (use; fetch if step is its turn); commit

The last iterations, which fetch nothing, get a loop of their own. Just after the barrier, the tensor cores would idle
while every warp starts its copies. With no branch between the two, the assembler mixes the copies with the matmuls.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.index import Bound, Var
from workbench.ir.simplify import simplify_bounds
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, keeps_every_block, no_staged_loops, synchronized
from workbench.lower.state import State
from workbench.lower.statements import (
    Barrier,
    Body,
    Commit,
    For,
    Statement,
    Wait,
    is_warp_call,
    loops,
    map_stores,
    rebuild_root,
    simplified,
    stores,
    substituted,
    walk,
)

_LONGEST_FETCH = 16


@launch_pass(requires=[no_staged_loops, synchronized, guards_on_stores], ensures=[keeps_every_block])
def overlap_fetches(function: Function, state: State) -> Function:
    """On tensor cores, starts a pipeline's copies between its unrolled steps."""
    if not function.matches:
        return function
    return function.with_root(rebuild_root(function.root, _overlapped))


def _overlapped(loop: Statement) -> Statement | Body:
    match loop:
        case For(body=(Wait(pending) as wait, Barrier() as barrier, *fetches, Commit(), For() as steps)):
            fetching = loop.var.extent - pending - 1
            if fetching > 1 and _can_hold(steps, tuple(fetches)):
                body = (wait, barrier, _holding(steps, tuple(fetches)), Commit())
                return _iterations(loop, body, 0, fetching), _iterations(loop, body, fetching, loop.var.extent)
    return loop


def _can_hold(steps: For, fetches: Body) -> bool:
    on_tensor_cores = any(map(is_warp_call, stores(steps)))
    waits = any(isinstance(statement, Barrier | Commit) for statement, _ in walk((*fetches, steps)))
    # A long gather gains nothing there, and its addresses would compete with the fragments for registers.
    long = any(loop.kind == "serial" and loop.var.extent > _LONGEST_FETCH for loop in loops(*fetches))
    is_fetch = any(store.ahead for store in stores(steps))  # then it may read what the others load
    return on_tensor_cores and steps.kind == "unrolled" and not (waits or long or is_fetch)


def _holding(steps: For, fetches: Body) -> For:
    """The loop `steps`, with the fetches spaced evenly after all but its last iteration."""

    def in_step(fetch: Statement, turn: int) -> Body:
        is_its_turn = Bound.zero(steps.var.index - turn)
        return map_stores((fetch,), lambda store: simplified(store, extra=(is_its_turn,)))

    body = steps.body
    for number, fetch in enumerate(fetches):
        body += in_step(fetch, number * (steps.var.extent - 1) // len(fetches))
    return replace(steps, body=body)


def _iterations(loop: For, body: Body, start: int, end: int) -> For:
    """A loop that runs `body` for the iterations of `loop` from `start` to below `end`."""
    var = Var(loop.var.name, end - start)
    shift = {loop.var: var.index + start}
    when = simplify_bounds(bound.substitute(shift) for bound in loop.when)
    return replace(loop, var=var, body=substituted(body, shift), when=when)
