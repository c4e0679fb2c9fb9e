"""Gives each reduction an explicit start, outside its loops where possible."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from workbench.analysis.dependences import reduces_separately, restart
from workbench.analysis.matching import tile_of
from workbench.analysis.reduction_inits import init_nest
from workbench.analysis.roles import first_reduction_loop
from workbench.ir.names import Names
from workbench.ir.program import Block, BlockKey, Node, Program, Site


def _meets_other_values(program: Program, site: Site, depth: int) -> bool:
    """Whether a start before the loop at `depth` could pass an access to what another block stores in the buffer."""
    buffer, node = site.block.buffer, site.node_at(depth)
    others = (user for user in program.users(buffer) if user.block is not site.block)
    return len(program.writers(buffer)) > 1 and any(node in user.loops for user in others)


def _place(program: Program, site: Site) -> tuple[int, bool]:
    """The depth of a reduction's start, and whether it must stay among the terms, guarded to run at the first."""
    depth = first_reduction_loop(site) if reduces_separately(site.block) else len(site.loops)
    guarded = _meets_other_values(program, site, depth) or (depth < len(site.loops) and restart(site) is not None)
    innermost = len(site.loops) - len(tile_of(site))
    # A reduction loop that guards cut down to one iteration can own the buffer.
    homes = (n + 1 for n, loop in enumerate(site.loops) if site.block.buffer in loop.owns)
    return max([innermost if guarded else min(depth, innermost), *homes]), guarded


def split_starts(program: Program, keep: Container[BlockKey] = ()) -> Program:
    """The program in which every reduction but those to `keep` accumulates onto a start of its own."""
    starts: dict[Node, list[Node]] = {}
    whole = set()
    for site in program.sites:
        block = site.block
        if block.reducer and not block.accumulates and block.key not in keep:
            depth, guarded = _place(program, site)
            starts.setdefault(site.node_at(depth), []).append(init_nest(site, depth, block.name, Names(), guarded))
            whole.add(block)

    def convert(body: tuple[Node, ...]) -> tuple[Node, ...]:
        nodes: list[Node] = []
        for node in body:
            nodes += starts.get(node, ())
            if isinstance(node, Block):
                nodes.append(replace(node, accumulates=True) if node in whole else node)
            else:
                nodes.append(replace(node, body=convert(node.body)))
        return tuple(nodes)

    return replace(program, body=convert(program.body))
