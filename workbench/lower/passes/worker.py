"""Has each core look up its own number, where that selects its slice of an array."""

from __future__ import annotations

from dataclasses import replace

from workbench.lower.declare import launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import flat, worker_bound
from workbench.lower.state import State
from workbench.lower.statements import For, Let, Statement, rebuild_root, stores


@launch_pass(requires=[flat], provides=[worker_bound])
def bind_worker(function: Function, state: State) -> Function:
    """Defines the core's number at the top of each parallel loop that uses it."""
    worker = function.worker
    if worker is None:
        return function

    def rule(loop: Statement) -> Statement:
        if isinstance(loop, For) and loop.kind == "parallel" and any(worker in store.vars for store in stores(loop)):
            return replace(loop, body=(Let(worker, None), *loop.body))
        return loop

    return replace(function, root=rebuild_root(function.root, rule), worker=None)
