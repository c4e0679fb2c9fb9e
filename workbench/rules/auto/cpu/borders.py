"""Paddings on a CPU: made while their reader needs them, with the borders out of the inner loop."""

from __future__ import annotations

from collections.abc import Iterator
from math import prod
from operator import methodcaller
from typing import NamedTuple

import numpy as np

from workbench.analysis.accesses import accesses
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Const, Load, Select, implied_bounds
from workbench.ir.index import Bound, Var
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.ir.simplify import interval
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.common.queries import (
    has_branch,
    is_plain_loop,
    is_unscheduled,
    iterations,
    only_moves_data,
    own_loops,
)
from workbench.rules.common.schedule_helpers import Handle, if_legal
from workbench.schedule import Schedule

_SHORTEST_INTERIOR = 4
_MOST_POINTS = 1000  # along so long a side, the border does not count


def pad_inside(sch: Schedule, image: Buffer, loop: Handle) -> None:
    """If a stage only pads or gathers `image`, have each iteration of `loop` make the part that it reads."""
    for writer in sch.program.writers(image):
        if only_moves_data(writer.block) and is_unscheduled(writer):
            with if_legal(sch):
                sch.compute_at(writer.block.name, loop)


class ZeroPadding(NamedTuple):
    """A stage, and about what share of a block's reads of it are its zeros."""

    name: str
    share: float


def zero_padding_of(program: Program, read: Load) -> ZeroPadding | None:
    """The stage that makes what is `read`, if it only puts zeros around a tensor, for this one reader."""
    writers = program.writers(read.buffer)
    if len(writers) != 1 or len(program.readers(read.buffer)) != 1 or program.is_argument(read.buffer):
        return None
    (site,) = writers
    match site.block.value:
        case Select(test, Load(), Const(0)) if is_unscheduled(site) and only_moves_data(site.block):
            at = dict(zip(site.block.spatial_axes, read.indices, strict=True))
            inside = prod(_share_holding(bound.substitute(at)) for bound in implied_bounds(test))
            return ZeroPadding(site.block.name, 1 - inside)
    return None


def _share_holding(bound: Bound) -> float:
    axes = list(bound.vars)
    if iterations(axes) > _MOST_POINTS:
        return 1
    points = np.indices([axis.extent for axis in axes])
    return float(np.mean(bound.evaluate(dict(zip(axes, points, strict=True)))))


def partition_borders(program: Program, context: Context) -> Iterator[Proposal]:
    for site in program.sites:
        block = site.block
        loops = own_loops(site) if has_branch(block) and not block.reducer and not block.partial else ()
        if not loops or not is_plain_loop(loops[-1]) or context.decisions.has_loops_of(site):
            continue
        loop = loops[-1]
        first, stop = interior(site, loop.var)
        if max(_SHORTEST_INTERIOR, loop.extent // 2) <= stop - first < loop.extent:
            lengths = [length for length in (first, stop - first, loop.extent - stop) if length]
            yield Proposal(
                f"Take the borders out of {loop.name} in {block.name}",
                f"{stop - first:,} of its {loop.extent:,} iterations pass the tests for a border, and yet all make "
                "them. In a loop of their own, they become whole vectors.",
                methodcaller("loop_partition", loop.name, lengths),
            )


def interior(site: Site, loop: Var) -> tuple[int, int]:
    """The iterations in which every read passes its tests of that loop alone, as a first and a stop."""
    tests = tuple(fact for access in accesses([site]) for fact in access.facts if fact.vars == {loop})
    first, last = interval(loop.index, tuple(test for test in tests if test not in site.block.facts))
    return first, last + 1
