"""Replaces bound loops by the launch's own indices, and decides which threads run each store.

A store inherits a bound loop's limit only if its work varies with that loop; a cooperative fetch does not. Along an
axis that it ignores, every thread runs it if each has its own copy of the target, and otherwise the first one does.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from workbench.ir.buffer import Buffer
from workbench.ir.index import Bound, Var
from workbench.ir.program import BLOCK_TAGS, HARDWARE_TAGS, Node, loops_of
from workbench.lower.statements import (
    Body,
    For,
    Statement,
    Store,
    loops,
    owned,
    scope,
    simplified,
    stores,
    varying_with,
)

_LONGEST_NAME = 8  # it is repeated in many lines, so a longer one gives way to bx, tx and so on


def hardware_indices(node: Node, lanes: int = 1) -> dict[str, Var]:
    """A variable for each axis of the launch that is longer than 1, as long as the longest loop bound to it.

    `lanes` is how many threads along x its intrinsics need.
    """
    indices = {}
    for tag in HARDWARE_TAGS:
        bound = [loop.var for loop in loops_of((node,)) if loop.kind == tag and loop.extent > 1]
        bound += [Var("lane", lanes)] * (tag == "threadIdx.x" and lanes > 1)
        if len(bound) == 1 and len(bound[0].name) <= _LONGEST_NAME:
            indices[tag] = Var(bound[0].name, bound[0].extent, bound[0].parts)
        elif bound:
            longest = max(bound, key=lambda var: var.extent)
            indices[tag] = Var(tag[0] + tag[-1], longest.extent, longest.parts)
    return indices


@dataclass
class Distribution:
    """`copies`: the launch's indices on which a buffer's contents depend, being bound outside its home.

    `spread`: the indices over which a store shares out the filling of one copy of its target.
    """

    hardware: Mapping[str, Var]
    copies: dict[Buffer, set[Var]] = field(default_factory=dict)
    spread: dict[Store, set[Var]] = field(default_factory=dict)

    @property
    def blocks(self) -> tuple[Var, ...]:
        return tuple(var for tag, var in reversed(list(self.hardware.items())) if tag in BLOCK_TAGS)

    @property
    def threads(self) -> tuple[Var, ...]:
        return tuple(var for tag, var in reversed(list(self.hardware.items())) if tag not in BLOCK_TAGS)

    def replicated_over(self, buffer: Buffer) -> tuple[Var, ...]:
        """The indices for each value of which the hardware has a separate copy."""
        if buffer.scope == "warp":
            return tuple(var for var in self.blocks + self.threads if var is not self.hardware.get("threadIdx.x"))
        return {"global": (), "local": self.blocks + self.threads}.get(buffer.scope, self.blocks)

    def sharing(self, buffer: Buffer, counters: tuple[Var, ...]) -> tuple[tuple[Var, ...], list[Var]]:
        """The indices that stand still in one copy of the buffer, and the threads that need a slice of it each."""
        separate = self.replicated_over(buffer)
        sliced = self.copies.get(buffer, set()).difference(separate)
        return (*counters, *separate), [var for var in self.threads if var in sliced]


def distribute(root: For, hardware: Mapping[str, Var]) -> tuple[For, Distribution]:
    distribution = Distribution(hardware)

    def place(store: Store, around: tuple[tuple[For, set[Store], set[Buffer]], ...]) -> Body:
        followed = [(loop, private) for loop, varying, private in around if store in varying]
        values = {loop.var: hardware[loop.kind].index for loop, _ in followed}
        limits = {hardware[loop.kind]: loop.var.extent for loop, _ in followed}
        for var in set(hardware.values()) - set(distribution.replicated_over(store.target.buffer)):
            limits.setdefault(var, 1)
        guards = tuple(Bound(var.index, None, limits[var]) for var in hardware.values() if var in limits)
        placed = simplified(
            replace(store, block=store.block.substitute(values)), values, guards * (not store.everywhere)
        )
        for new in placed:
            inside_home = (loop for loop, private in followed if store.target.buffer not in private)
            distribution.spread[new] = set() if store.everywhere else {hardware[loop.kind] for loop in inside_home}
        return placed

    def convert(body: Body, around: tuple[tuple[For, set[Store], set[Buffer]], ...]) -> Body:
        result: list[Statement] = []
        for statement in body:
            if isinstance(statement, Store):
                result += place(statement, around)
            elif isinstance(statement, For) and statement.kind not in HARDWARE_TAGS:
                result.append(replace(statement, body=convert(statement.body, around)))
            elif isinstance(statement, For):
                entry = () if statement.kind not in hardware else ((statement, *_variation(statement, distribution)),)
                inner = convert(statement.body, around + entry)
                result += (scope(inner, statement.owns),) if statement.owns else inner
        return tuple(result)

    body = convert(root.body, ())
    for store in (store for store in stores(*body) if store.everywhere):
        distribution.copies.pop(store.target.buffer, None)  # a reduction's exchange lays out its own slices
    return replace(root, body=body), distribution


def _variation(loop: For, distribution: Distribution) -> tuple[set[Store], set[Buffer]]:
    """The stores that follow a bound loop, and the buffers that are private to its iterations."""
    varying, buffers = varying_with(loop)
    if loop.var.extent == 1 and all(inner.kind != loop.kind for inner in loops(*loop.body)):
        varying = set(stores(loop))  # nothing uses a unit loop's counter, yet only its one thread is meant
    for buffer in buffers:
        distribution.copies.setdefault(buffer, set()).add(distribution.hardware[loop.kind])
    return varying, set(owned(loop)) if loop.var.extent == 1 else buffers
