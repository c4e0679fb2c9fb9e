"""Fusing a sum into the loop of an earlier reduction whose result it needs.

`running.py` makes the earlier reduction go a tile at a time, `analysis/online/` derives the corrections, `tile_sums.py`
makes blocks of them, and `online_fusion.py` puts those in place.
"""

from __future__ import annotations

from math import prod

from workbench.analysis.dependences import reduces_separately
from workbench.analysis.roles import feeds
from workbench.errors import ScheduleError
from workbench.ir.expr import loads
from workbench.ir.index import Var
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.primitives.declare import BlockArg, LoopArg, Outcome, primitive
from workbench.primitives.moving import require_sole_writer
from workbench.primitives.online_fusion import fusions, own_depth
from workbench.primitives.running import (
    reductions_over,
    start_running,
    tiled_reductions,
)
from workbench.primitives.stages import (
    reads_last_values,
    sources,
    written_out,
)


@primitive
def compute_online(program: Program, block: BlockArg, loop: LoopArg) -> Outcome:
    """Fuse a sum into the loop of an earlier reduction that it depends on, and return the block that sums one tile.

    for j0: for j1: m = max(m, x)   ->   for j0: m_old = m; m = max(m, max over j1 of x)
    for k: l += exp(x - m)                       l = l * exp(m_old - m) + sum over j1 of exp(x - m)

    The sum uses that reduction's value so far, and is corrected once in each iteration of `loop`, so split the loop
    first. The correction is derived from the terms: see [online reductions](online.md). Tiles that a mask on indices
    excludes are skipped. Given the loop over the partial results of an `rfactor`, each part gets a sum of its own, and
    they are corrected when they are combined. The block itself stays, to finish the result.
    """
    try:
        return _compute_online(program, block, loop)
    except ScheduleError as refusal:
        raise refusal.after(f"{block.block.name} cannot be computed online at {loop.name}.") from None


def _compute_online(program: Program, site: Site, var: Var) -> Outcome:
    _require_later_sum(program, site, var)
    needs = sources(program, site.block.inputs)
    unfinished = [other for other in reductions_over(program, var) if not other.block.accumulates]
    earlier = [other for other in unfinished if other.block.buffer in needs]
    if not earlier and not any(tiled_reductions(program, var)):
        earlier = unfinished[:1]
    for other in earlier:
        program = start_running(program, program.site_of[other.block.key], var)
    found = list(tiled_reductions(program, var))
    if not found:
        raise ScheduleError(
            "No reduction goes through its terms in that loop.",
            hint="Use the outer loop of the earlier reduction's axis, or the loop over the parts of its rfactor.",
            where=[var.name],
        )
    site = program.site_of[site.block.key]
    refusals = []
    for fusion in fusions(program, site, var, found):
        try:
            return fusion.outcome()
        except ScheduleError as refusal:
            refusals.append(refusal)
    raise refusals[0]


def candidate_loops(program: Program, block: Block) -> list[Var]:
    """The loops of the earlier reductions that the sum reads a result of for each row, and that have as many terms."""
    if block.reducer != "sum" or block.accumulates:
        return []
    site = program.site_of[block.key]
    terms = set(block.reduce_axes)
    count = prod(axis.extent for axis in terms)
    reads = [load for load, _ in loads(written_out(program, block.value))]
    shared = {load.buffer for load in reads if all(terms.isdisjoint(index.vars) for index in load.indices)}
    found: list[Var] = []
    for earlier in program.sites[: program.sites.index(site)]:
        other = earlier.block
        if other.buffer not in shared:
            continue
        if other.reducer and prod(axis.extent for axis in other.reduce_axes) == count:
            found += [var for var in earlier.vars if feeds(other, var, other.reduce_axes)][:1]
        elif other.reducer or other.buffer in other.inputs:
            around = [var for source in other.inputs for writer in program.writers(source) for var in writer.vars]
            tiling = [var for var in around if any(own.total is other.buffer for own in tiled_reductions(program, var))]
            found += tiling[-1:]
    return [var for var in dict.fromkeys(found) if var not in site.vars]


def _require_later_sum(program: Program, site: Site, var: Var) -> None:
    block = site.block
    if block.reducer != "sum":
        what = f"a {block.reducer}" if block.reducer else "no reduction"
        raise ScheduleError(f"Only a sum can be corrected, and it is {what}.")
    require_sole_writer(program, block, "fused")
    if var in site.vars:
        raise ScheduleError("It is inside that loop already.", hint="Use a loop of the reduction that it depends on.")
    first = program.site_of[program.loop(var).sites[0].block.key]
    if program.sites.index(site) < program.sites.index(first):
        raise ScheduleError("It is finished before that loop starts.")
    shared = site.vars[: own_depth(site)]
    if not reduces_separately(block) or not block.feeding(block.reduce_axes).isdisjoint(shared):
        raise ScheduleError(
            "Its reduction loops hold other blocks, or are fused with its other loops.",
            hint="Do this before placing its producers, and before fusing its loops.",
        )
    if not reads_last_values(program, site):
        raise ScheduleError("What it reads is overwritten afterwards.")
