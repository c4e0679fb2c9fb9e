"""Finding matmuls, and bringing one, however it has been scheduled so far, back to one loop each for M, N and K.

Any contraction of two operands counts: a convolution becomes an implicit GEMM.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from workbench.analysis.contraction import Contraction, contraction_of
from workbench.errors import ScheduleError
from workbench.ir.expr import Const, Load
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.rules.auto.heuristic import Context
from workbench.rules.auto.packed_operands import is_prepared_once
from workbench.rules.common.queries import (
    has_one_loop_per_axis,
    is_unscheduled,
    loop_of_each_axis,
    memoized_per_block,
)
from workbench.rules.metaschedule.custom import SCHEDULE_RULE
from workbench.schedule import Schedule

_SMALLEST_SHAPES = ((2, 8, 2), (8, 4, 2), (2, 4, 16), (32, 2, 32))  # M, N and K


@dataclass(frozen=True, slots=True)
class MatmulLoops:
    """A plain matmul, and the names of its loops."""

    matmul: Contraction
    batch: list[str]
    m: str
    n: str
    k: str


@memoized_per_block
def as_matmul(block: Block) -> Contraction | None:
    """The block as a matmul, if both operands are reused enough for tiles to pay."""
    matmul = contraction_of(block, with_gathers=True)
    if matmul is None:
        return None
    _, m, n, k = matmul.sizes
    for least_m, least_n, least_k in _SMALLEST_SHAPES:
        if m >= least_m and n >= least_n and k >= least_k:
            return matmul
    return None


def tileable_matmuls(program: Program, context: Context) -> Iterator[tuple[Site, Contraction]]:
    """The matmuls that can be given new loops."""
    for site in program.sites:
        if not site.loops or site.block.intrinsic:
            continue
        matmul = as_matmul(site.block)
        if not matmul or context.decisions.has_loops_of(site):
            continue
        if is_fresh(site) or _can_start_over(site):
            yield site, matmul


def is_fresh(site: Site) -> bool:
    """Whether tiling it would undo nothing but splits and reorders."""
    return is_unscheduled(site) and not site.block.accumulates


def replacement_note(site: Site) -> str:
    """What a reason adds if new tiles would undo more than that."""
    return "" if is_fresh(site) else " This replaces its present loops and caches."


def _neighbours(site: Site) -> tuple[list[Block], list[Block]]:
    """The other blocks of its nest: those before it, and those after."""
    blocks = [other.block for other in site.loops[0].sites]
    position = blocks.index(site.block)
    return blocks[:position], blocks[position + 1 :]


def _can_start_over(site: Site) -> bool:
    """Whether its nest holds only its own copies, reduction init and write-back, and no rule has claimed it."""
    output = site.block.buffer
    if SCHEDULE_RULE in site.block.annotations or any(loop.annotations for loop in site.loops):
        return False
    before, after = _neighbours(site)
    if len(after) > 1 or any(block.reducer for block in (*before, *after)):
        return False
    for block in before:
        is_init = block.buffer is output and isinstance(block.value, Const)
        is_copy = block.buffer is not output and isinstance(block.value, Load)
        if not is_init and not is_copy:
            return False
    return all(output in block.inputs for block in after)


def write_back_of(site: Site) -> str | None:
    """The block that takes the results inside its nest. It stays behind in the old loops, and must be moved."""
    _, after = _neighbours(site)
    return after[0].name if after else None


def make_plain_matmul(sch: Schedule, name: str, repack_constants: bool = True) -> MatmulLoops:
    """Inline the block's old caches, and give it one loop for each of M, N and K."""
    site = sch.step.block_named(name)
    before, _ = _neighbours(site)
    for copy in reversed(before):
        if copy.buffer is not site.block.buffer:
            sch.compute_inline(copy.name)

    site, matmul = _matmul_named(sch, name)
    is_ready = matmul.is_plain and is_fresh(site) and has_one_loop_per_axis(site) and not site.block.guards
    # A constant operand may as well be stored, once, in the order that suits the matmul.
    if repack_constants and matmul.is_k_major(matmul.right) and is_prepared_once(sch.program, matmul.right.buffer):
        sch.to_matmul(name, columns_last=True)
    elif not is_ready:
        sch.to_matmul(name)

    site, matmul = _matmul_named(sch, name)
    loops = loop_of_each_axis(site)
    m, n, k = loops[matmul.rows[0]], loops[matmul.columns[0]], loops[matmul.k_axes[0]]
    batch = [loop.name for loop in site.loops if loop.name not in (m, n, k)]
    return MatmulLoops(matmul, batch, m, n, k)


def _matmul_named(sch: Schedule, name: str) -> tuple[Site, Contraction]:
    site = sch.step.block_named(name)
    matmul = as_matmul(site.block)
    if not matmul:
        raise ScheduleError(f"With its copies inlined, {name} is no longer a matmul.")
    return site, matmul
