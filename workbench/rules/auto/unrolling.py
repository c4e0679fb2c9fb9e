"""Unrolling what must be unrolled for tiles to stay in registers and for tables to fold."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile
from math import prod

from workbench.analysis.accesses import Access, accesses
from workbench.analysis.dependences import private_path
from workbench.analysis.nests import main_block_name
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.program import HARDWARE_TAGS, TAGS, VIRTUAL_TAGS, Loop, Program, Site
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_bound, table_loops
from workbench.schedule import Schedule
from workbench.targets import Target

_MOST_UNROLLED = 2048


def unroll_register_loops(program: Program, target: Target) -> Iterator[Proposal]:
    """Loops that index a local buffer or a table, and those of a reduction inside its shared tile."""
    wanted: dict[Loop, dict[str, None]] = {}
    for site in filter(is_bound, program.sites):
        local = [access for access in accesses([site]) if access.buffer.scope == "local"]
        indexing = {var for access in local for var in _inside_owner(program, site, access)}
        tile_depth = max((len(program.owner_path(b)) for b in _staged(program, site)), default=len(site.loops))
        indexing |= {loop.var for loop in site.loops[tile_depth:]} | table_loops(site)
        steps = prod(loop.extent for loop in site.loops if loop.kind in VIRTUAL_TAGS)
        in_launch = dropwhile(lambda loop: loop.kind not in HARDWARE_TAGS, site.loops)
        for loop in reversed(
            [loop for loop in in_launch if loop.kind not in TAGS and site.block.buffer.scope != "shared"]
        ):
            if (steps := steps * loop.extent) > _MOST_UNROLLED:
                break
            if loop.kind == "serial" and loop.extent > 1 and loop.stages == 1 and loop.var in indexing:
                wanted.setdefault(site.loops[0], {})[loop.name] = None
    for nest, loops in wanted.items():
        yield Proposal(
            f"Unroll the inner loops of {main_block_name(nest)}",
            f"Unrolling {', '.join(loops)} makes indices constant, which registers and tables need, and removes the "
            "counting and branching between loads and arithmetic.",
            partial(_unroll, loops=list(loops)),
        )


def _staged(program: Program, site: Site) -> list[Buffer]:
    """The shared tiles that a reduction reads, directly or through registers."""
    sources = [b for buffer in site.block.inputs for w in program.writers(buffer) for b in w.block.inputs]
    return [
        b
        for b in (*site.block.inputs, *sources)
        if b.scope == "shared" and site.block.reducer and program.owner_path(b)
    ]


def _inside_owner(program: Program, site: Site, access: Access) -> set[Var]:
    inner = {loop.var for loop in site.loops[len(private_path(program, access.buffer)) :]}
    return {var for index in access.simple_indices for var in index.vars & inner}


def _unroll(sch: Schedule, loops: list[str]) -> None:
    for loop in loops:
        sch.unroll(loop)
