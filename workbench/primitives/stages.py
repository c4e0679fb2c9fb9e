"""Seeing through elementwise stages, without changing the program."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cache

from workbench.analysis.accesses import reads_of, write_of
from workbench.analysis.dependences import runs_before
from workbench.analysis.wellformed import check_expression_size
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Expr, Load, rewrite_loads, substitute
from workbench.ir.gathers import with_fresh_positions
from workbench.ir.nodes import Block, Site
from workbench.ir.program import Program
from workbench.primitives.moving import element_axes, is_overwritten


def is_read_too_early(program: Program, site: Site, buffer: Buffer) -> bool:
    """Whether the block reads an element of `buffer` that another block then writes."""
    writes = [write_of(writer) for writer in program.writers(buffer) if writer.block is not site.block]
    return any(runs_before(program, read, write, 0) for read in reads_of([site], buffer) for write in writes)


def reads_last_values(program: Program, site: Site) -> bool:
    """Whether all that the block reads stays as it is afterwards."""
    changing = [buffer for buffer in site.block.inputs if is_overwritten(program, buffer)]
    return not any(is_read_too_early(program, site, buffer) for buffer in changing)


def _definition(program: Program, buffer: Buffer) -> Block | None:
    """The elementwise block whose expression gives the buffer's value wherever that can be read."""
    writers = program.writers(buffer) if buffer in program.buffers else []
    if len(writers) != 1 or is_overwritten(program, buffer):
        return None
    (site,) = writers
    block = site.block
    if block.buffer in block.inputs:  # a scan
        return None
    if block.reducer or block.domain or block.partial or not reads_last_values(program, site):
        return None
    depth = len(program.allocation_path(buffer))
    return block if all(len(program.allocation_path(source)) <= depth for source in block.inputs) else None


def written_out(program: Program, expr: Expr, wanted: Callable[[Load], bool] = lambda _: True) -> Expr:
    """`expr` with the expressions of elementwise stages in place of the `wanted` reads of them, again and again."""

    @cache
    def expanded(load: Load) -> Expr:
        block = _definition(program, load.buffer) if wanted(load) else None
        if block is None:
            return load
        at = dict(zip(element_axes(block) or (), load.indices, strict=True))
        value = rewrite_loads(substitute(with_fresh_positions(block.value), at), expanded)
        check_expression_size(value, block.name)
        return value

    return rewrite_loads(expr, expanded)


def dependents(program: Program, buffers: Iterable[Buffer]) -> frozenset[Buffer]:
    """`buffers`, and all that is computed from them."""
    found = list(buffers)
    for buffer in found:
        found += dict.fromkeys(site.block.buffer for site in program.readers(buffer) if site.block.buffer not in found)
    return frozenset(found)


def sources(program: Program, buffers: Iterable[Buffer]) -> frozenset[Buffer]:
    """`buffers`, and all that they are computed from."""
    found = list(buffers)
    for buffer in found:
        for site in program.writers(buffer):
            found += [source for source in site.block.inputs if source not in found]
    return frozenset(found)


def without_unread(program: Program, buffers: Iterable[Buffer]) -> Program:
    """The program without those of `buffers` that nothing needs."""
    candidates = set(buffers)
    for buffer in reversed(program.buffers):
        if buffer in candidates and not program.is_argument(buffer) and not program.readers(buffer):
            writers = [site.block.key for site in program.writers(buffer)]
            program = program.with_allocation(buffer, None).with_blocks(dict.fromkeys(writers))
    return program
