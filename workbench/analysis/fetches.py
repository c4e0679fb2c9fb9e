"""Which statements of a loop a pipeline can run ahead of the others, and how far.

    raw = X[k]; tile = transform(raw); use(tile)   ->   raw = X[k + stages]; tile = transform(raw of k + 1); use(k)

Registers cannot be indexed by a stage, so statements that pass values through them stay together, as one fetch.

Why it is safe: a fetch is the only writer of buffers that each iteration has to itself, so it disturbs nothing. And it
reads the same values early, since its inputs either do not change in the loop or come from a fetch further ahead.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from workbench.analysis.roles import ON_CHIP_SHARED, private_buffers
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Const, Expr, Load, Select, loads
from workbench.ir.linking import linked_groups
from workbench.ir.nodes import Block, Loop, Node, blocks_of

_ARRAYS = ("global", "constant")


@dataclass(frozen=True, eq=False)
class Fetch:
    """Statements of a pipelined loop that run `lead` iterations ahead, and keep `copies` of each tile that they fill.

    One that `only_copies` moves data straight from global to shared memory.
    """

    nodes: tuple[Node, ...]
    tiles: frozenset[Buffer]
    lead: int
    copies: int
    only_copies: bool


@dataclass(frozen=True, eq=False)
class _Group:
    """Statements that must run for the same iteration, with what they write and read besides their own temporaries."""

    nodes: tuple[Node, ...]
    writes: frozenset[Buffer]
    reads: frozenset[Buffer]

    @property
    def blocks(self) -> list[Block]:
        return [block for node in self.nodes for block in blocks_of(node)]

    @property
    def tiles(self) -> frozenset[Buffer]:
        return frozenset(buffer for buffer in self.writes if buffer.scope in ON_CHIP_SHARED)


def only_moves(value: Expr) -> bool:
    """Whether it is a load or a constant, or a choice among such by indices alone, as a padding is."""
    if isinstance(value, Select):
        return not any(loads(value.condition)) and only_moves(value.then) and only_moves(value.otherwise)
    return isinstance(value, Load | Const)


def fetches(loop: Loop) -> list[Node]:
    """The statements of the loop that can run ahead. Those that fill a warp's buffer count, though they do not move."""
    early, _ = _classify(loop, ON_CHIP_SHARED)
    return [node for node in loop.body if any(node in group.nodes for group in early)]


def obstacles(loop: Loop) -> list[str]:
    """For the statements that fill a shared buffer and cannot run ahead, a sentence that says why."""
    _, reasons = _classify(loop, ON_CHIP_SHARED)
    return reasons


def pipeline_of(loop: Loop) -> list[Fetch]:
    """What the loop's pipeline runs ahead. Data from global memory has `stages - 1` iterations to arrive."""
    if loop.stages == 1:
        return []
    early, _ = _classify(loop, ("shared",))
    tiles = {tile for group in early for tile in group.tiles}
    groups = _groups(loop)
    leads: dict[Node, int] = {}
    planned = []
    for group in reversed(early):  # its readers come first
        readers = [other for other in groups if not other.reads.isdisjoint(group.tiles)]
        reader_leads = [leads.get(reader.nodes[0], 0) for reader in readers] or [0]
        is_from_tiles = not group.reads.isdisjoint(tiles)
        lead = max(reader_leads) + (1 if is_from_tiles else loop.stages - 1)
        leads[group.nodes[0]] = lead
        planned.append(Fetch(group.nodes, group.tiles, lead, lead - min(reader_leads) + 1, _only_copies(group)))
    return planned[::-1]


def _only_copies(group: _Group) -> bool:
    for block in group.blocks:
        from_arrays = all(buffer.scope in _ARRAYS for buffer in block.inputs)
        if block.reducer or block.buffer not in group.tiles or not from_arrays or not only_moves(block.value):
            return False
    return True


def _writes(node: Node) -> set[Buffer]:
    return {block.buffer for block in blocks_of(node)} - private_buffers(node)


def _reads(node: Node) -> set[Buffer]:
    return {buffer for block in blocks_of(node) for buffer in block.inputs} - private_buffers(node)


def _groups(loop: Loop) -> list[_Group]:
    """The writers of one buffer belong together, and so do the readers of an iteration's own unshared buffer."""
    unshared = {buffer for buffer in loop.allocates if buffer.scope not in ON_CHIP_SHARED}
    groups = []
    for _, members in linked_groups(loop.body, lambda node: _writes(node) | (_reads(node) & unshared)):
        nodes = tuple(node for node in loop.body if node in members)
        writes = frozenset(buffer for node in nodes for buffer in _writes(node))
        reads = frozenset(buffer for node in nodes for buffer in _reads(node))
        groups.append(_Group(nodes, writes, reads - writes))
    return sorted(groups, key=lambda group: loop.body.index(group.nodes[0]))


def _classify(loop: Loop, scopes: Collection[str]) -> tuple[list[_Group], list[str]]:
    """The groups that can fill tiles in `scopes` early, each after those that it reads; and why the others cannot."""
    waiting = [group for group in _groups(loop) if group.tiles and all(tile.scope in scopes for tile in group.tiles)]
    early: list[_Group] = []
    while True:
        reasons = {group: _obstacle(group, loop, early) for group in waiting}
        if all(reasons.values()):
            return early, [f"{_names(group.tiles)} cannot be filled early: {reasons[group]}." for group in waiting]
        early += [group for group in waiting if not reasons[group]]
        waiting = [group for group in waiting if reasons[group]]


def _obstacle(group: _Group, loop: Loop, early: Sequence[_Group]) -> str:
    """Why the group cannot run ahead, given that the `early` ones do. Empty if it can."""
    if lasting := group.tiles.difference(loop.allocates):
        return f"the iterations of {loop.name} do not each have their own {_names(lasting)}"
    if lasting := group.writes.difference(loop.allocates):
        return f"what fills it also leads to {_names(lasting)}, which outlasts an iteration"
    inner = [buffer for node in group.nodes for buffer in private_buffers(node) if buffer.scope in ON_CHIP_SHARED]
    if inner:
        return f"it is made from {_names(inner)}, a shared buffer of a loop further in. Compute that at {loop.name}"
    if reader := _reader_in_between(group, loop):
        return f"{reader.name} reads it between two of its writers"

    fetched = {tile for other in early for tile in other.tiles if tile.scope == "shared"}
    written = {block.buffer for block in blocks_of(loop)}
    if changing := (group.reads & written) - fetched:
        return f"it is made from {_names(changing)}, which {loop.name} changes"
    on_chip = [buffer for buffer in group.reads if buffer.scope not in _ARRAYS]
    if on_chip and len(on_chip) == len(group.reads) and fetched.isdisjoint(on_chip):
        return f"it is made only from {_names(on_chip)}, which is on the chip already"
    by_warps = any(block.intrinsic for block in group.blocks)
    if on_chip and (by_warps or any(buffer.scope == "warp" for buffer in (*on_chip, *group.tiles))):
        return f"whole warps compute it from {_names(on_chip)}"
    return ""


def _reader_in_between(group: _Group, loop: Loop) -> Block | None:
    """Another statement that sees a tile when only some of its writers have run."""
    for tile in group.tiles:
        writers = [position for position, node in enumerate(loop.body) if tile in _writes(node)]
        for node in loop.body[writers[0] : writers[-1]]:
            if node not in group.nodes and tile in _reads(node):
                return next(block for block in blocks_of(node) if tile in block.inputs)
    return None


def _names(buffers: Collection[Buffer]) -> str:
    return " and ".join(sorted(buffer.name for buffer in buffers))
