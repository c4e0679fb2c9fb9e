"""The statements that set a reduction to its identity, once for each element."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dependences import reduces_separately, starts_reduction
from workbench.analysis.roles import feeds
from workbench.ir.expr import Const, identity_of
from workbench.ir.index import ZERO, Var
from workbench.ir.names import Names
from workbench.ir.program import Block, Loop, Node, Site


def reducer_identity(block: Block) -> Const:
    assert block.reducer
    return identity_of(block.reducer, block.buffer.dtype)


def init_block(block: Block, loops: tuple[Loop, ...], guarded: bool = False) -> tuple[Block, list[Loop]]:
    """A block that sets each element of a reduction to its identity, and those of `loops` that it needs."""
    needed = [loop for loop in loops if feeds(block, loop.var, block.spatial_axes)]
    if reduces_separately(block) and not guarded:
        reducing = block.feeding(block.reduce_axes)
        guards = tuple(fact for fact in block.facts if fact.vars.isdisjoint(reducing))
    else:
        guards = block.conditions + starts_reduction(block)
    guarding = frozenset().union(*(guard.vars for guard in guards))
    needed = [loop for loop in loops if loop in needed or (loop.var in guarding and loop.extent > 1)]
    bindings = {axis: index for axis, index in block.bindings.items() if axis in block.spatial_axes}
    start = Block(
        block.name, block.spatial_axes, block.target, reducer_identity(block), bindings=bindings, guards=guards
    )
    return start.substitute({loop.var: ZERO for loop in loops if loop not in needed}), needed


def init_nest(site: Site, depth: int, name: str, names: Names, guarded: bool = False) -> Node:
    """The nest that starts every element which the reduction updates inside its loop at `depth`.

    A `guarded` one tests for the first term, and so may stand inside the reduction's loops.
    """
    start, loops = init_block(site.block, site.loops[depth:], guarded)
    copies = {loop.var: Var(names.fresh(f"{loop.name}_init"), loop.extent, loop.var.parts) for loop in loops}
    node: Node = replace(start, name=name).substitute({var: copy.index for var, copy in copies.items()})
    for loop in reversed(loops):
        node = Loop(copies[loop.var], (node,), "serial" if loop.kind == "tensorized" else loop.kind)
    return node
