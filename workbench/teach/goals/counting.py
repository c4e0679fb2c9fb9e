"""How often blocks really run. An iteration that a guard skips is no work, whatever its loop's extent."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from math import prod

import numpy as np
from numpy.typing import NDArray

from workbench.analysis.dependences import only_reduces
from workbench.analysis.roles import varying_blocks
from workbench.errors import WorkbenchError
from workbench.ir.index import Bound, Var
from workbench.ir.linking import linked_groups
from workbench.ir.nodes import HARDWARE_TAGS, THREAD_TAGS, Block, Loop, Node, Site
from workbench.schedule import Schedule

CONCURRENT_KINDS = ("parallel", "vectorized", *HARDWARE_TAGS)
_MAX_POINTS = 1 << 24
_MAIN_SHARE = 1 / 4


def _holding(facts: Iterable[Bound], variables: Sequence[Var]) -> NDArray[np.bool_]:
    """Where all `facts` hold, with an axis for each variable. The axis of one that they ignore has length 1."""
    facts = list(facts)
    used = {var for fact in facts for var in fact.vars}
    shape = [var.extent if var in used else 1 for var in variables]
    _require_countable(shape)
    values = dict(zip(variables, np.indices(shape, sparse=True), strict=True))
    holds = np.ones(shape, bool)
    for fact in facts:
        holds &= fact.evaluate(values)
    return holds


def _require_countable(shape: Sequence[int]) -> None:
    if prod(shape) > _MAX_POINTS:
        raise WorkbenchError(
            f"Counting this schedule's work means testing its guards at {prod(shape):,} points, and the limit is "
            f"{_MAX_POINTS:,}. Use factors that divide their loops, or a smaller program."
        )


def _iterations(site: Site, counted: Collection[Var]) -> int:
    """The values of the `counted` loops at which the block runs. Guards that share no loop are tested apart."""
    total, unguarded = 1, set(site.vars)
    for loops, facts in linked_groups(site.block.facts, lambda fact: fact.vars):
        others = tuple(axis for axis, var in enumerate(loops) if var not in counted)
        total *= int(_holding(facts, list(loops)).any(axis=others).sum())
        unguarded -= loops
    return total * prod(var.extent for var in unguarded if var in counted)


def working_loops(site: Site) -> list[Loop]:
    """The block's loops, less the thread loops that it ignores: a shared fetch is made once for all of those."""
    return [loop for loop in site.loops if loop.kind not in THREAD_TAGS or site.block in varying_blocks(loop)]


def runs(site: Site, loops: Iterable[Loop] | None = None) -> int:
    """How many times the block runs, or in how many iterations of some of its `loops`."""
    if loops is None:
        loops = working_loops(site)
    return _iterations(site, {loop.var for loop in loops})


def width(site: Site, loops: Collection[Loop]) -> float:
    """How many iterations of `loops` run the block, on average, each time that they are entered."""
    others = [loop for loop in working_loops(site) if loop not in loops]
    return runs(site) / max(runs(site, others), 1)


def main_sites(sch: Schedule) -> list[Site]:
    """The blocks that do a fair share of the work, which leaves out reduction inits and peeled edges."""
    # The lesser, so that neither recomputing one block nor cutting one up hides the others.
    busiest = min(max(map(runs, sch.original.sites)), max(map(runs, sch.program.sites)))
    least = max(_MAIN_SHARE * busiest, 1)
    return [site for site in sch.program.sites if runs(site) >= least]


def steps(body: Sequence[Node], outer: tuple[Loop, ...] = ()) -> NDArray[np.int64]:
    """The statements that must run one after another in each iteration of `outer`, given processors for all else."""
    parts = []
    for node in body:
        if isinstance(node, Block):
            parts.append(_own_steps(Site(node, outer)))
        elif node.kind in CONCURRENT_KINDS:
            parts.append(steps(node.body, (*outer, node)).max(axis=-1))
        else:
            inside = steps(node.body, (*outer, node))
            repeats = node.extent // inside.shape[-1]  # if no guard uses the loop, one entry stands for all iterations
            parts.append(inside.sum(axis=-1) * repeats)
    shapes = [part.shape for part in parts]
    _require_countable([max(lengths) for lengths in zip(*shapes, strict=True)])
    return np.asarray(sum(parts))


def _own_steps(site: Site) -> NDArray[np.int64]:
    """One wherever the block runs. A cross-thread reduction also combines its partial results in a tree, once."""
    block = site.block
    own = _holding(block.facts, site.vars).astype(np.int64)
    reducing = [loop for loop in site.loops if only_reduces(block, loop.var)]
    threads = runs(site, [loop for loop in reducing if loop.kind in THREAD_TAGS])
    levels = (threads - 1).bit_length()  # log2, rounded up
    if not levels:
        return own
    once = (*block.facts, *(Bound.zero(loop.var.index) for loop in reducing))
    return own + levels * _holding(once, site.vars)
