"""Drops the stores to registers that nothing reads.

A peeled iteration may fill a cache that only the arm which it does not take would read.
"""

from __future__ import annotations

from dataclasses import replace

from workbench.lower.declare import Problems, launch_pass
from workbench.lower.function import Function
from workbench.lower.properties import guards_on_stores, memory_chosen
from workbench.lower.state import State
from workbench.lower.statements import For, Store, allocated_in, map_stores, stores


def _dead_stores(root: For) -> set[Store]:
    all_stores = stores(root)
    read = {load.buffer for store in all_stores for load in store.elements[1:]}
    # On a CPU, a local buffer from outside the launch may be read by a later one.
    unread = {buffer for buffer in allocated_in(root) if buffer.scope == "local" and buffer not in read}
    return {store for store in all_stores if type(store) is Store and store.target.buffer in unread}


def _leaves_no_dead_store(before: Function, after: Function, state: State) -> Problems:
    for store in _dead_stores(after.root):
        yield f"nothing reads what is stored to {store.target.buffer.name}"


@launch_pass(requires=[guards_on_stores, memory_chosen], ensures=[_leaves_no_dead_store])
def drop_dead_stores(function: Function, state: State) -> Function:
    """Drops the stores to a local buffer that nothing reads."""
    root = _without_dead_stores(function.root)
    if root is function.root:
        return function
    allocated = allocated_in(root)
    private_to = {buffer: indices for buffer, indices in function.private_to.items() if buffer in allocated}
    return replace(function, root=root, private_to=private_to)


def _without_dead_stores(root: For) -> For:
    dead = _dead_stores(root)
    if not dead:
        return root
    body = map_stores(root.body, lambda store: () if store in dead else store)
    return _without_dead_stores(replace(root, body=body))  # they may have been the only readers of others
