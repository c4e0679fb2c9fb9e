"""Counts a launch's stores, while each is still scalar and in one version. The runtime sizes its checks by that."""

from __future__ import annotations

from dataclasses import replace
from math import prod

from workbench.lower.declare import Problems, launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, interleaved
from workbench.lower.state import State
from workbench.lower.statements import placed_stores, stores


def _counts_each_store(before: Function, after: Function, state: State) -> Problems:
    if after.work < len(stores(after.root)):
        yield f"it counted {after.work} stores, which is fewer than the text has"


@launch_pass(requires=[interleaved, guards_on_stores], ensures=[_counts_each_store])
def count_work(function: Function, state: State) -> Function:
    """Counts the stores that the launch executes."""
    per_thread = 0
    for _, path in placed_stores(function.root):
        per_thread += prod(loop.var.extent for loop in path)
    threads = prod(var.extent for var in function.hardware.values())
    return replace(function, work=per_thread * threads)
