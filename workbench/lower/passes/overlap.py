"""Puts a pipeline's fetches among the tensor cores' products. It comes after barriers are placed, and moves none."""

from __future__ import annotations

from dataclasses import replace

from workbench.ir.index import Bound, Var
from workbench.lower.statements import (
    Barrier,
    Body,
    Call,
    Commit,
    For,
    Statement,
    Wait,
    loops,
    map_stores,
    rebuild_root,
    simplified,
    stores,
    walk,
)

_LONGEST_FETCH = 16


def fetch_among_products(root: For) -> For:
    """for k: wait; barrier; fetch if any is left; commit; for step: use

    becomes `for k: wait; barrier; for step: (use; fetch if step is its turn); commit`, then the last rounds by
    themselves. Just after the barrier, the tensor cores would idle while every warp starts its copies. With no branch
    between the two, the assembler mixes the copies with the products.
    """

    def rule(loop: Statement) -> Statement | Body:
        match loop:
            case For(body=(Wait(pending) as wait, Barrier() as barrier, *fetches, Commit(), For() as steps)):
                fetching = loop.var.extent - pending - 1
                if fetching > 1 and _can_hold(steps, tuple(fetches)):
                    body = (wait, barrier, _holding(steps, tuple(fetches)), Commit())
                    return _rounds(loop, body, 0, fetching), _rounds(loop, body, fetching, loop.var.extent)
        return loop

    return rebuild_root(root, rule)


def _can_hold(steps: For, fetches: Body) -> bool:
    on_tensor_cores = any(isinstance(store, Call) and store.form.lanes > 1 for store in stores(steps))
    waits = any(isinstance(statement, Barrier | Commit) for statement, _ in walk((*fetches, steps)))
    # A long gather gains nothing there, and its addresses would compete with the fragments for registers.
    long = any(loop.kind == "serial" and loop.var.extent > _LONGEST_FETCH for loop in loops(*fetches))
    return on_tensor_cores and steps.kind == "unrolled" and not waits and not long


def _holding(steps: For, fetches: Body) -> For:
    def in_step(fetch: Statement, turn: int) -> Body:
        return map_stores((fetch,), lambda store: simplified(store, extra=(Bound.zero(steps.var.index - turn),)))

    turns = (in_step(fetch, n * (steps.var.extent - 1) // len(fetches)) for n, fetch in enumerate(fetches))
    return replace(steps, body=sum(turns, steps.body))


def _rounds(loop: For, body: Body, start: int, end: int) -> For:
    var = Var(loop.var.name, end - start)
    return replace(loop, var=var, body=map_stores(body, lambda store: simplified(store, {loop.var: var.index + start})))
