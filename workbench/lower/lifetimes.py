"""When each on-chip buffer holds something that is still needed, as spans of the launch's statements in order.

A buffer is alive from its first use to its last. Each iteration of its allocation scope starts afresh, but a loop
further in may carry its values round, so a use in such a loop keeps it alive through all of that loop.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass

from workbench.ir.buffer import Buffer
from workbench.lower.statements import Copy, For, Store, walk


@dataclass(frozen=True, slots=True)
class Lifetime:
    """A span for each place where the buffer is allocated, since passes copy loops."""

    spans: tuple[range, ...]

    def overlaps(self, other: Lifetime) -> bool:
        return any(one.start < two.stop and two.start < one.stop for one in self.spans for two in other.spans)


def lifetimes_in(scope: str, root: For) -> dict[Buffer, Lifetime]:
    """Those of the buffers in that storage scope that something uses."""
    placed = list(walk((root,)))
    # One loop may stand in both arms of a branch. Its span then covers the two.
    starts: dict[For, int] = {}
    stops: dict[For, int] = {}
    for position, (_, path) in enumerate(placed):
        for loop in path:
            starts.setdefault(loop, position)
            stops[loop] = position + 1

    needed: defaultdict[Buffer, defaultdict[For, list[int]]] = defaultdict(lambda: defaultdict(list))
    for position, (store, path) in enumerate(placed):
        if not isinstance(store, Store):
            continue
        for buffer in store.buffers:
            if buffer.scope != scope:
                continue
            depth = next(depth for depth, loop in enumerate(path) if buffer in loop.allocates)
            ends = needed[buffer][path[depth]]
            carrier = next((loop for loop in path[depth + 1 :] if loop.var.extent > 1), None)
            ends += (starts[carrier], stops[carrier]) if carrier else (position, position + 1)
            if isinstance(store, Copy) and store.asynchronous:  # it may land at any wait of its pipeline
                ends.append(stops[path[depth]])

    lifetimes = {}
    for buffer, in_scopes in needed.items():
        lifetimes[buffer] = Lifetime(tuple(range(min(ends), max(ends)) for ends in in_scopes.values()))
    return lifetimes
