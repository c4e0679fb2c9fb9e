"""Pipelines of stencils on a CPU: each stage makes its rows just before the next one reads them.

parallel for band:
    for row:
        the producers' new rows, into rolling buffers
        the consumer's row
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import gcd, prod

from workbench.analysis.accesses import reads_of
from workbench.analysis.regions import box
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import Site
from workbench.ir.program import Program
from workbench.report.display import format_bytes
from workbench.rules.auto.heuristic import Context, Proposal
from workbench.rules.auto.matmuls import as_matmul
from workbench.rules.common.queries import is_constant, is_untouched, iterations
from workbench.rules.common.schedule_helpers import fused, if_legal, names
from workbench.schedule import Schedule

_CACHE_BYTES = 32 * 1024  # what stays in a first-level cache needs no rolling
_SHORTEST_BAND = 4  # each band computes its first window whole
_PLENTY_OF_JOBS = 8  # for each core


def slide_windows(program: Program, context: Context) -> Iterator[Proposal]:
    for site in reversed(program.sites):
        if not _is_stage(site) or context.decisions.has_loops_of(site):
            continue
        stages = _stages_before(program, site)
        direct = [stage.block.buffer for stage in stages if stage.block.buffer in site.block.inputs]
        depths = [depth for buffer in direct if (depth := _sliding_depth(site, buffer)) is not None]
        nbytes = sum(stage.block.buffer.nbytes for stage in stages)
        if not depths or nbytes <= _CACHE_BYTES:
            continue
        depth = min(depths)
        fits = depth > 0 and sum(_window_bytes(site, buffer, depth) for buffer in direct) <= _CACHE_BYTES
        producers = [stage.block.name for stage in stages]
        listed = " and ".join(reversed(producers))
        loop = site.loops[depth - fits].name
        yield Proposal(
            f"Compute {listed} in {loop}" if fits else f"Slide a window of {listed} along {loop}",
            f"{format_bytes(nbytes)} are written out only for {site.block.name} to read back. "
            + ("A part at a time stays in cache." if fits else "A rolling buffer keeps just the rows in use."),
            partial(_inside, name=site.block.name, producers=producers, depth=depth, rolls=not fits, context=context),
        )


def _is_stage(site: Site) -> bool:
    block = site.block
    return is_untouched(site) and not block.domain and block.buffer not in block.inputs and not as_matmul(block)


def _stages_before(program: Program, last: Site) -> list[Site]:
    """The producers that serve only `last` and each other, the latest first."""
    found = [last]
    for site in reversed(program.sites[: program.sites.index(last)]):
        buffer = site.block.buffer
        readers = program.readers(buffer)
        if not readers or program.is_argument(buffer) or buffer.scope != "global" or is_constant(program, buffer):
            continue
        if _is_stage(site) and len(program.writers(buffer)) == 1 and all(reader in found for reader in readers):
            found.append(site)
    return found[1:]


def _sliding_depth(site: Site, buffer: Buffer) -> int | None:
    """The outermost loop over rows whose iterations read overlapping windows of the buffer."""
    reads = reads_of([site], buffer)
    for depth, loop in enumerate(site.vars[: len(site.block.spatial_axes) - 1]):
        for window in box(reads, frozenset(site.vars[: depth + 1])):
            if loop.extent > 1 and 0 < abs(window.base.coefficient(loop)) < window.extent:
                return depth
    return None


def _window_bytes(site: Site, buffer: Buffer, depth: int) -> int:
    """How much of the buffer the loops from `depth` on read."""
    window = box(reads_of([site], buffer), frozenset(site.vars[:depth]))
    return prod(side.extent for side in window) * itemsize(buffer.dtype)


def _inside(sch: Schedule, name: str, producers: list[str], depth: int, rolls: bool, context: Context) -> None:
    loops = sch.step.block_named(name).loops
    outer = names(loops[:depth])
    row = loops[depth].name
    if rolls:
        jobs = iterations(loops[:depth])
        bands = 1 if jobs >= _PLENTY_OF_JOBS * context.cores else context.cores // gcd(jobs, context.cores)
        bands = min(bands, loops[depth].extent // _SHORTEST_BAND)
        if bands > 1:
            band, row = sch.split(row, factors=[bands, None])
            outer.append(band)
    jobs_loop = fused(sch, outer)
    if jobs_loop:
        sch.parallel(jobs_loop)
    for producer in producers:
        sch.compute_at(producer, row if rolls else jobs_loop)
    for producer in producers if rolls else ():
        with if_legal(sch):  # a stage that is read with no overlap has nothing to keep
            sch.rolling_buffer(producer, 0)
