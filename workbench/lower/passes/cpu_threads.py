"""Runs a GPU's thread bindings on a processor: thread blocks go to its cores, and threads take turns."""

from __future__ import annotations

from dataclasses import replace
from itertools import groupby

from workbench.ir.nodes import BLOCK_TAGS, TAGS
from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, no_bound_loops, no_tensorized_loops
from workbench.lower.state import State
from workbench.lower.statements import Body, For, Statement, scope, stores, varying_with


@launch_pass(requires=[no_tensorized_loops, guards_on_stores], provides=[no_bound_loops])
def serialize_threads(function: Function, state: State) -> Function:
    """Gives the outermost parallel or blockIdx loop to the cores, and makes the other bound loops serial."""
    has_cores = state.target.kind == "cpu"
    return function.with_root(scope(_serialized(function.root.body, has_cores), function.root.allocates))


def _serialized(body: Body, cores_are_free: bool) -> Body:
    return tuple(_loop(child, cores_are_free) if isinstance(child, For) else child for child in body)


def _loop(loop: For, cores_are_free: bool) -> For:
    if loop.kind in (*BLOCK_TAGS, "parallel"):
        takes_cores = cores_are_free and loop.var.extent > 1
        body = _serialized(loop.body, cores_are_free and not takes_cores)
        return replace(loop, body=body, kind="parallel" if takes_cores else "serial")
    loop = replace(loop, body=_serialized(loop.body, cores_are_free))
    return _thread_loop(loop) if loop.kind in TAGS else loop


def _thread_loop(loop: For) -> For:
    """Work that the threads have in common, such as a shared fetch, is done once, between sweeps over all of them.

    for t in threadIdx.x: for k: fetch(k); use(t, k)   ->   for t in virtual: for k: fetch(k); for t: use(t, k)

    The loop is repeated around each stretch that differs by thread. It stays outside as a virtual loop, which gives
    every thread a slice of the buffers that it keeps from one stretch to the next.
    """
    varying, _ = varying_with(loop)
    inside = stores(loop)
    is_reduction_loop = any(loop.var in store.block.feeding(store.block.reduce_axes) for store in inside)
    if len(varying) == len(inside) or is_reduction_loop:
        return replace(loop, kind="serial")

    def differs_by_thread(statement: Statement) -> bool:
        return varying.issuperset(stores(statement))

    def sweeps(body: Body) -> Body:
        result: list[Statement] = []
        for differs, stretch in groupby(body, differs_by_thread):
            if differs:
                result.append(For(loop.var, tuple(stretch), origin=loop.origin))
                continue
            for statement in stretch:
                if isinstance(statement, For):
                    statement = replace(statement, body=sweeps(statement.body))
                result.append(statement)
        return tuple(result)

    return replace(loop, kind="virtual", body=sweeps(loop.body))
