"""Bringing a product, however it has been scheduled so far, back to one loop for its rows, columns and terms."""

from __future__ import annotations

from collections.abc import Iterator

from workbench.analysis.contraction import Contraction
from workbench.errors import ScheduleError
from workbench.ir.expr import Const, Load
from workbench.ir.program import Block, Program, Site
from workbench.rules.auto.kept import kept_now
from workbench.rules.auto.reading import is_constant, is_unscheduled, loop_of_each_axis, product_of
from workbench.rules.common.schedule_helpers import Handle
from workbench.rules.metaschedule.custom import SCHEDULE_RULE
from workbench.schedule import Schedule

STARTS_OVER = "This replaces its present loops and caches."


def is_fresh(site: Site) -> bool:
    """Whether tiling it would undo nothing but splits and reorders."""
    return is_unscheduled(site) and not site.block.accumulates


def _neighbours(site: Site) -> tuple[list[Block], list[Block]]:
    """The other blocks of its nest: those before it, and those after."""
    blocks = [other.block for other in site.loops[0].sites]
    at = blocks.index(site.block)
    return blocks[:at], blocks[at + 1 :]


def _can_start_over(site: Site) -> bool:
    """Whether its nest holds only its own copies, start and write-back, and no rule has claimed it."""
    if SCHEDULE_RULE in site.block.annotations or any(loop.annotations for loop in site.loops):
        return False
    before, after = _neighbours(site)
    copies = all(isinstance(b.value, Const if b.buffer is site.block.buffer else Load) for b in before)
    alone = len(after) <= 1 and not any(block.reducer for block in (*before, *after))
    return copies and alone and all(site.block.buffer in block.inputs for block in after)


def products(program: Program) -> Iterator[tuple[Site, Contraction]]:
    """The matrix products that can be given new loops."""
    for site in program.sites:
        settled = site.block.intrinsic or kept_now().has_loops_of(site)
        found = product_of(site.block) if site.loops and not settled else None
        if found and (is_fresh(site) or _can_start_over(site)):
            yield site, found


def write_back_of(site: Site) -> str | None:
    """The block that takes the results inside its nest. It stays behind in the old loops, and must be moved."""
    return next((block.name for block in _neighbours(site)[1]), None)


def product_loops(
    sch: Schedule, name: str, repack_constants: bool = True
) -> tuple[Contraction, list[Handle], Handle, Handle, Handle]:
    """Make the block a plain matrix product, and give its batch loops and its row, column and depth loop."""
    site = sch.step.block_named(name)
    for copy in reversed(_neighbours(site)[0]):
        if copy.buffer is not site.block.buffer:
            sch.compute_inline(copy.name)
    site, found = _product(sch, name)
    one_loop_each = {index.as_var for index in site.block.bindings.values()} == set(site.vars)
    # A constant operand may as well be stored, once, in the order that suits the product.
    if repack_constants and found.runs_along_depth(found.right) and is_constant(sch.program, found.right.buffer):
        sch.to_matmul(name, columns_last=True)
    elif not (found.is_plain and is_fresh(site) and one_loop_each) or site.block.guards:
        sch.to_matmul(name)
    site, found = _product(sch, name)
    loops = loop_of_each_axis(site)
    i, j, k = (loops[axes[0]] for axes in (found.rows, found.columns, found.depth))
    return found, [loop.name for loop in site.loops if loop.name not in (i, j, k)], i, j, k


def _product(sch: Schedule, name: str) -> tuple[Site, Contraction]:
    site = sch.step.block_named(name)
    if not (found := product_of(site.block)):
        raise ScheduleError(f"With its copies inlined, {name} is no longer a matrix product.")
    return site, found
