"""The write cache of an array that is updated in place: it is loaded before a stretch of loops, and stored after it.

The two copying blocks make sense only as a pair, so they move together.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product

from workbench.analysis.accesses import accesses
from workbench.errors import ScheduleError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Site, common_loops, sites_of
from workbench.ir.program import Program
from workbench.primitives.moving import element_axes, fills, is_overwritten
from workbench.primitives.naming import loop_names
from workbench.primitives.nests import for_readers


@dataclass(frozen=True, slots=True)
class Stage:
    """`load` copies an array into its cache, and `store` copies it back."""

    load: Block
    store: Block

    @property
    def cache(self) -> Buffer:
        return self.load.buffer

    @property
    def array(self) -> Buffer:
        return self.store.buffer


def staged(program: Program, stage: Stage, owner: Var | None, users: Sequence[Site], keep_unit_loops: bool) -> Program:
    """The program in which `users` use the cache. Nothing else touches the array in their stretch of `owner`."""
    path = program.path_to[owner] if owner else ()
    uses = accesses(users, stage.array)
    fixed = frozenset(loop.var for loop in path)
    names = loop_names(program)
    whole = any(site.block.buffer is stage.array and fills(site.block) for site in users)
    writes = [access for access in uses if access.writes]
    store = for_readers(replace(stage.store, partial=not whole), writes, fixed, names, keep_unit_loops, trim=bool(path))
    # The store's box may hold elements that nothing writes. They are loaded too, and so go back unchanged.
    needed = uses + accesses(sites_of(store.node), stage.cache)
    load = for_readers(stage.load, needed, fixed, names, keep_unit_loops, trim=bool(path))
    children = program.children(path)
    first = children.index(users[0].node_at(len(path)))
    last = children.index(users[-1].node_at(len(path)))
    cached = program.with_blocks({site.block.key: site.block.redirect(stage.array, stage.cache) for site in users})
    path = cached.path_to[owner] if owner else ()
    body = cached.children(path)
    body = (*body[:first], load.node, *body[first : last + 1], store.node, *body[last + 1 :])
    return cached.with_children(path, body).with_allocation(stage.cache, owner)


def _copies(block: Block) -> bool:
    """Whether it copies a buffer into another of the same shape, element for element."""
    if element_axes(block) is None or block.reducer or block.domain or not isinstance(block.value, Load):
        return False
    return block.value.indices == block.target.indices and block.value.buffer.shape == block.buffer.shape


def _flows_into(program: Program, source: Buffer, target: Buffer) -> bool:
    """Whether some chain of blocks computes `target` from `source`."""
    reached = [source]
    for buffer in reached:
        reached += {site.block.buffer for site in program.readers(buffer)}.difference(reached)
    return target in reached


def lasting_depth(program: Program, block: Block) -> int:
    """How many loops its writes stay within: in a write cache, down to the allocation scope of the array behind it."""
    depths = {block.buffer: len(program.allocation_path(block.buffer))}
    reached = [block.buffer] if is_overwritten(program, block.buffer) else []
    for source in reached:
        # An array may have no writer but the store, and still hand its values to the next iteration's load.
        if is_overwritten(program, source) or _flows_into(program, source, block.buffer):
            depths[source] = len(program.allocation_path(source))
        copies = {site.block.buffer for site in program.readers(source) if _copies(site.block)}
        reached += copies.difference(reached)
    least = min(depths.values())
    only_loads = _copies(block) and depths.get(block.inputs[0]) == least  # what it adds goes back unchanged
    return depths[block.buffer] if only_loads else least


def stage_of(program: Program, site: Site) -> Stage | None:
    """The pair that the block is one of, if taking the cache away again would change nothing."""
    if not _copies(site.block):
        return None
    for cache in (site.block.buffer, *site.block.inputs):
        users = program.users(cache)
        if program.is_argument(cache) or len(users) < 3 or site not in (users[0], users[-1]):
            continue
        stage = Stage(users[0].block, users[-1].block)
        if not _copies(stage.load) or not _copies(stage.store):
            continue
        is_round_trip = stage.load.inputs == (stage.array,) and stage.store.inputs == (cache,) and stage.cache is cache
        if is_round_trip and _brackets(program, stage, users):
            return stage
    return None


def _brackets(program: Program, stage: Stage, users: Sequence[Site]) -> bool:
    """Whether the load and the store have nests of their own, and nothing between them touches the array.

    The cache is then just another name for the array from the one to the other.
    """
    load, store = users[0], users[-1]
    depth = len(program.allocation_path(stage.cache))
    for end, other in product((load, store), users):
        if other != end and len(common_loops(end.loops, other.loops)) != depth:
            return False
    body = program.children(load.loops[:depth])
    stretch = body[body.index(load.node_at(depth)) : body.index(store.node_at(depth)) + 1]
    for other in program.users(stage.array):
        if other not in (load, store) and len(other.loops) >= depth and other.node_at(depth) in stretch:
            return False
    return True


def restaged(program: Program, stage: Stage, var: Var, keep_unit_loops: bool) -> Program:
    """The program in which each iteration of `var` loads and stores the part of the array that it uses."""
    inside = program.users(stage.cache)[1:-1]
    if not any(var in site.vars and site.block.buffer is stage.cache for site in inside):
        raise ScheduleError(f"Nothing in that loop writes {stage.cache.name}.")
    owner = program.allocation_path(stage.array)
    if len(owner) > len(program.path_to[var]):
        raise ScheduleError(f"Each iteration of {owner[-1].name} has a {stage.array.name} of its own.")

    def uncached(block: Block) -> Block:
        partial = block.partial or (stage.store.partial and block.buffer is stage.cache)
        return replace(block.redirect(stage.cache, stage.array), partial=partial)

    direct = {site.block.key: uncached(site.block) for site in inside}
    plain = program.with_allocation(stage.cache, None).with_blocks(
        {stage.load.key: None, stage.store.key: None, **direct}
    )
    users = [site for site in plain.users(stage.array) if var in site.vars]
    return staged(plain, stage, var, users, keep_unit_loops)
