"""The statements that set a reduction to its identity, once for each element."""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dependences import init_conditions, reduces_separately
from workbench.analysis.roles import feeds
from workbench.ir.expr import Const, identity_of
from workbench.ir.index import ZERO, Var
from workbench.ir.names import Names
from workbench.ir.nodes import Block, Loop, Node, Site


def reducer_identity(block: Block) -> Const:
    assert block.reducer
    return identity_of(block.reducer, block.buffer.dtype)


def init_block(block: Block, loops: tuple[Loop, ...], guarded: bool = False) -> tuple[Block, list[Loop]]:
    """A block that sets each element of a reduction to its identity, and those of `loops` that it needs."""
    needed = [loop for loop in loops if feeds(block, loop.var, block.spatial_axes)]
    if reduces_separately(block) and not guarded:
        # Outside the reduction loops, only the guards on its elements apply.
        reducing = block.feeding(block.reduce_axes)
        guards = tuple(fact for fact in block.facts if fact.vars.isdisjoint(reducing))
    else:
        guards = block.conditions + init_conditions(block)
    guarding = frozenset().union(*(guard.vars for guard in guards))
    needed = [loop for loop in loops if loop in needed or (loop.var in guarding and loop.extent > 1)]
    bindings = {axis: index for axis, index in block.bindings.items() if axis in block.spatial_axes}
    init = Block(
        block.name, block.spatial_axes, block.target, reducer_identity(block), bindings=bindings, guards=guards
    )
    dropped = {loop.var: ZERO for loop in loops if loop not in needed}
    return init.substitute(dropped), needed


def init_nest(site: Site, depth: int, name: str, names: Names, guarded: bool = False) -> Node:
    """The reduction init of every element that the block updates inside its loop at `depth`.

    A `guarded` one tests that the reduction axes are 0, and so may stand inside the reduction's loops.
    """
    init, loops = init_block(site.block, site.loops[depth:], guarded)
    copies = {loop.var: Var(names.fresh(f"{loop.name}_init"), loop.extent, loop.var.parts) for loop in loops}
    counters = {var: copy.index for var, copy in copies.items()}
    node: Node = replace(init, name=name).substitute(counters)
    for loop in reversed(loops):
        kind = "serial" if loop.kind == "tensorized" else loop.kind
        node = Loop(copies[loop.var], (node,), kind)
    return node
