"""Unrolling what must be unrolled for tiles to stay in registers and for tables to fold."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from itertools import dropwhile

from workbench.analysis.accesses import accesses
from workbench.analysis.dependences import private_path
from workbench.analysis.nests import main_block_name
from workbench.ir.index import Var
from workbench.ir.nodes import HARDWARE_TAGS, TAGS, VIRTUAL_TAGS, Loop, Site
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import is_bound, iterations, table_loops
from workbench.schedule import Schedule

_MOST_COPIES = 2048  # of one statement


def unroll_register_loops(program: Program, context: Context) -> Iterator[Proposal]:
    """Loops that index a local buffer or a table, and those of a reduction within one k-tile."""
    by_nest: dict[Loop, list[str]] = {}
    for site in program.sites:
        if is_bound(site) and site.block.buffer.scope != "shared":
            wanted = _register_loops(program, site) | _k_tile_loops(program, site) | table_loops(site)
            for loop in _loops_to_unroll(site, wanted):
                by_nest.setdefault(site.loops[0], []).append(loop.name)
    for nest, found in by_nest.items():
        loops = list(dict.fromkeys(found))
        yield Proposal(
            f"Unroll the inner loops of {main_block_name(nest)}",
            f"Unrolling {', '.join(loops)} makes indices constant, which registers and tables need, and removes the "
            "counting and branching between loads and arithmetic.",
            partial(_unroll, loops=loops),
        )


def unroll_for_registers(sch: Schedule, name: str) -> None:
    """Unroll the loops by which a block indexes local buffers, so that those can be registers."""
    site = sch.step.block_named(name)
    _unroll(sch, [loop.name for loop in _loops_to_unroll(site, _register_loops(sch.program, site))])


def _loops_to_unroll(site: Site, wanted: set[Var]) -> Iterator[Loop]:
    """From the innermost outwards, while the code stays small enough."""
    in_launch = list(dropwhile(lambda loop: loop.kind not in HARDWARE_TAGS, site.loops))
    copies = iterations(loop for loop in site.loops if loop.kind in VIRTUAL_TAGS)
    for loop in reversed(in_launch):
        if loop.kind in TAGS:
            continue
        copies *= loop.extent
        if copies > _MOST_COPIES:
            return
        if loop.kind == "serial" and loop.extent > 1 and loop.stages == 1 and loop.var in wanted:
            yield loop


def _register_loops(program: Program, site: Site) -> set[Var]:
    """The loops that index a local buffer from inside its allocation scope."""
    found: set[Var] = set()
    for access in accesses([site]):
        if access.buffer.scope == "local":
            inside = site.vars[len(private_path(program, access.buffer)) :]
            for index in access.simple_indices:
                found |= index.vars.intersection(inside)
    return found


def _k_tile_loops(program: Program, site: Site) -> set[Var]:
    """The loops inside the innermost shared tile that a reduction reads, directly or through registers."""
    if not site.block.reducer:
        return set()
    sources = list(site.block.inputs)
    for buffer in site.block.inputs:
        for writer in program.writers(buffer):
            sources += writer.block.inputs
    depths = [len(program.allocation_path(buffer)) for buffer in sources if buffer.scope == "shared"]
    depth = max(depths, default=0)
    return set(site.vars[depth:]) if depth else set()


def _unroll(sch: Schedule, loops: list[str]) -> None:
    for loop in loops:
        sch.unroll(loop)
