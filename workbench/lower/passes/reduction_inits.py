"""Gives each reduction an explicit init, outside its reduction loops where possible.

for i: for k: S[i] += A[i, k]   ->   for i: S[i] = 0
                                            for k: S[i] += A[i, k]
"""

from __future__ import annotations

from dataclasses import replace

from workbench.analysis.dependences import reduces_separately, repeated_update
from workbench.analysis.matching import tile_of
from workbench.analysis.reduction_inits import init_nest
from workbench.analysis.roles import first_reduction_loop
from workbench.ir.names import Names
from workbench.ir.nodes import BlockKey, Loop, Node, Site, blocks_of
from workbench.ir.program import Program
from workbench.lower.declare import program_pass
from workbench.lower.launches import gpu_launches, reduces_across_threads
from workbench.lower.passes.allocation_scopes import innermost_scopes
from workbench.lower.properties import explicit_inits
from workbench.lower.state import State


@program_pass(requires=[innermost_scopes], provides=[explicit_inits], destroys=[innermost_scopes])
def split_reduction_inits(state: State) -> State:
    """Sets each reduction to its identity in a statement of its own."""
    program = state.program
    outright = _stored_outright(program) if state.target.is_gpu else set()
    inits: dict[Node, list[Node]] = {}
    updates = set()
    for site in program.sites:
        block = site.block
        if block.reducer and not block.accumulates and block.key not in outright:
            depth, guarded = _place(program, site)
            init = init_nest(site, depth, block.name, Names(), guarded)
            inits.setdefault(site.node_at(depth), []).append(init)
            updates.add(block)

    def convert(body: tuple[Node, ...]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for node in body:
            nodes += inits.get(node, ())
            if isinstance(node, Loop):
                nodes.append(replace(node, body=convert(node.body)))
            elif node in updates:
                nodes.append(replace(node, accumulates=True))
            else:
                nodes.append(node)
        return tuple(nodes)

    return replace(state, program=replace(program, body=convert(program.body)))


def _stored_outright(program: Program) -> set[BlockKey]:
    """The reductions that one launch distributes over its threads. It stores their totals, so they need no init."""
    host_depth: dict[BlockKey, int] = {}
    for node, host_loops in gpu_launches(program.body).items():
        for block in blocks_of(node):
            host_depth[block.key] = len(host_loops)

    outright = set()
    for site in program.sites:
        if reduces_across_threads(site) and first_reduction_loop(site) >= host_depth[site.block.key]:
            outright.add(site.block.key)
    return outright


def _meets_other_values(program: Program, site: Site, depth: int) -> bool:
    """Whether an init before the loop at `depth` could pass an access to what another block stores in the buffer."""
    buffer = site.block.buffer
    node = site.node_at(depth)
    others = [user for user in program.users(buffer) if user.block is not site.block]
    return len(program.writers(buffer)) > 1 and any(node in user.loops for user in others)


def _place(program: Program, site: Site) -> tuple[int, bool]:
    """The depth of a reduction's init, and whether it must stay inside, guarded to run at the first iteration."""
    depth = first_reduction_loop(site) if reduces_separately(site.block) else len(site.loops)
    is_outside = depth < len(site.loops)
    guarded = _meets_other_values(program, site, depth) or (is_outside and repeated_update(site) is not None)

    innermost = len(site.loops) - len(tile_of(site))  # a tensorized nest has no room for it
    depth = innermost if guarded else min(depth, innermost)
    # A reduction loop that guards cut down to one iteration can be the buffer's allocation scope.
    for inside, loop in enumerate(site.loops, start=1):
        if site.block.buffer in loop.allocates:
            depth = max(depth, inside)
    return depth, guarded
