"""Reductions on a GPU whose terms, and not only whose elements, must be shared out among threads."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from math import gcd

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import loads, simplify_expr
from workbench.ir.index import ZERO
from workbench.ir.program import Block, Program
from workbench.ir.simplify import simplify
from workbench.rules.auto.choices import choose, powers_of_two
from workbench.rules.auto.proposal import Proposal
from workbench.rules.auto.reading import is_untouched, names, product_of, terms
from workbench.rules.auto.row_groups import RowGroup, in_two_passes, reduces_along_memory, row_groups
from workbench.rules.common.schedule_helpers import Handle, fused, name_of, split_off, spread
from workbench.schedule import Schedule
from workbench.targets import Gpu, Target

_SHORTEST_ROW = 16
_FEWEST_SHARERS = 8
_PER_THREAD = 16
_MOST_PER_THREAD = 32
_TERMS_PER_BLOCK = 2**14
_ROWS_PER_BLOCK = 128


def _starves(rows: int, width: int, gpu: Gpu) -> bool:
    """Whether a thread block for each row would leave most multiprocessors idle for long."""
    return rows < gpu.sms // 2 and width >= 8 * _TERMS_PER_BLOCK


def split_long_reduction(program: Program, target: Target) -> Iterator[Proposal]:
    gpu = target.gpu
    for site in program.sites:
        block = site.block
        if not block.reducer or not is_untouched(site):
            continue
        # Down columns, a thread block takes a warp's width of elements, and so that many times fewer of their terms.
        along = reduces_along_memory(block)
        together = 1 if along else min(gpu.warp, block.buffer.size)
        blocks, work = -(-block.buffer.size // together), terms(block) * together
        if _starves(blocks, work, gpu) and (along or product_of(block) is None):
            parts, unit = min(work // _TERMS_PER_BLOCK, -(-8 * gpu.sms // blocks)), 1024 if along else 1024 // gpu.warp
            yield Proposal(
                f"Reduce {block.name} in two passes",
                f"{block.name} has {block.buffer.size:,} elements of {terms(block):,} terms each, which would keep "
                f"most of the {gpu.sms} multiprocessors idle. {parts:,} partial results each give them all work.",
                partial(in_two_passes, name=block.name, part=-(-terms(block) // (parts * unit)) * unit),
            )


def rows_in_one_launch(program: Program, target: Target) -> Iterator[Proposal]:
    for group in row_groups(program, lambda group: not _starves(group.rows, group.widest, target.gpu)):
        stages = [block.name for block in group.blocks]
        if group.widest < _SHORTEST_ROW and len(stages) > 1 and group.rank:
            yield Proposal(
                f"Give each row of {stages[-1]} to a thread",
                f"{', '.join(stages)} are {len(stages)} passes over global memory, and a row is short enough for one "
                "thread's registers.",
                partial(_thread_per_row, group=group),
            )
        elif group.widest >= _SHORTEST_ROW:
            if len(stages) > 1:
                finding = f"{', '.join(stages)} are {len(stages)} passes over global memory."
            else:
                finding = f"With a thread for each row, a warp would read places {group.widest:,} elements apart."
            sharers = "a warp" if _threads(group, target.gpu) <= target.gpu.warp else "a thread block"
            yield Proposal(
                f"Give each row of {stages[-1]} to {sharers}",
                f"{finding} Threads that share a row read it once, side by side, and combine their results by "
                "shuffles.",
                partial(_one_launch, group=group, gpu=target.gpu),
            )


def _thread_per_row(sch: Schedule, group: RowGroup) -> None:
    rows = names(sch.step.block_named(group.blocks[-1].name).loops[: group.rank])
    threads = spread(sch, rows, min(_ROWS_PER_BLOCK, group.rows))
    for block in reversed(group.blocks[:-1]):
        sch.compute_at(block.name, threads)
        sch.set_scope(block.name, 0, "local")


def _lanes(group: RowGroup, gpu: Gpu) -> int:
    widths = [width for block in group.blocks if (width := group.width(block)) > 1]
    widest_type = max(itemsize(buffer.dtype) for block in group.blocks for buffer in (block.buffer, *block.inputs))
    return gcd(gpu.vector_bytes // widest_type, *widths) if group.widest >= 4 * gpu.warp else 1


def _threads(group: RowGroup, gpu: Gpu) -> int:
    wanted = 1 << max(-(-group.widest // _PER_THREAD) - 1, 0).bit_length()
    whole_row = min(1 << (group.widest - 1).bit_length(), gpu.threads_per_block)
    threads = min(max(wanted, min(gpu.warp, whole_row)), gpu.threads_per_block)
    return choose(f"{group.blocks[-1].name}.threads", threads, powers_of_two(_FEWEST_SHARERS, whole_row))


def is_elementwise_row(block: Block, buffer: Buffer) -> bool:
    """Whether the thread that handles a position of the row reads just that position of `buffer`."""
    own = tuple(simplify(axis.index) for axis in block.axes)
    same_shape = buffer.shape == tuple(axis.extent for axis in block.axes)
    return same_shape and all(x.indices == own for x, _ in loads(simplify_expr(block.value)) if x.buffer is buffer)


def _streams(block: Block, buffer: Buffer) -> bool:
    """Whether a reduction reads one run of `buffer`, an element for each term."""
    (load, ways), *others = {(x, bool(ways)) for x, ways in loads(simplify_expr(block.value)) if x.buffer is buffer}
    axes = [axis for axis in block.reduce_axes if axis.extent > 1]
    if others or ways or len(axes) != 1:
        return False
    *outer, last = [index for index, size in zip(load.indices, buffer.shape, strict=True) if size > 1] or [ZERO]
    return last.coefficient(axes[0]) == 1 and all(axes[0] not in index.vars for index in (*outer, last - axes[0].index))


def _one_launch(sch: Schedule, group: RowGroup, gpu: Gpu) -> None:
    threads, last = _threads(group, gpu), group.blocks[-1].name
    site = sch.step.block_named(last)
    rows = fused(sch, names(site.loops[: group.rank])) or sch.add_unit_loop(site.loops[0].name if site.loops else last)
    # Short rows go several to a thread block.
    blocks, own_row = split_off(sch, rows, [min(max(4 * gpu.warp // threads, 1), group.rows)])
    sch.bind(blocks, "blockIdx.x")
    if own_row is not None:
        sch.bind(own_row, "threadIdx.y")
    share_rows(sch, group, own_row or blocks, threads, _lanes(group, gpu))


def share_rows(
    sch: Schedule, group: RowGroup, row: Handle, threads: int, lanes: int, in_place: Buffer | None = None
) -> None:
    """Put the stages in the last one's loop over rows, and deal each row out to `threads` in runs of `lanes`.

    What they read goes through registers where that helps, except for `in_place`.
    """
    fits_registers = group.widest <= threads * _MOST_PER_THREAD

    def in_registers(buffer: Buffer) -> bool:
        readers = (block for block in group.blocks if buffer in block.inputs)
        return fits_registers and all(is_elementwise_row(block, buffer) for block in readers)

    placed = []
    for block in reversed(group.blocks[:-1]):
        is_row = block.buffer.size > group.rows
        if is_row and not in_registers(block.buffer):
            sch.compute_inline(block.name)
        else:
            sch.compute_at(block.name, row)
            sch.set_scope(block.name, 0, "local")
            placed.append(block.name)
    produced, stages = {block.buffer for block in group.blocks}, {block.name for block in group.blocks}
    for buffer in dict.fromkeys(b for block in group.blocks for b in block.inputs if b not in produced):
        first, *others = (s.block for s in sch.program.readers(buffer) if s.block.name in stages)
        whole_row = buffer.size > group.rows and in_registers(buffer) and (others or first.reducer)
        # A reduction's own loop cannot be a vector, so it needs a copy for its loads to be wide.
        streamed = fits_registers and lanes > 1 and not others and _streams(first, buffer)
        if buffer is not in_place and (whole_row or streamed):
            copy = sch.cache_read(first.name, first.inputs.index(buffer), "local", [b.name for b in (first, *others)])
            sch.compute_at(copy, row)
            placed.append(copy.name)
    for name in (*placed, group.blocks[-1].name):
        _share_row(sch, name, row, threads, lanes if fits_registers else 1)


def _share_row(sch: Schedule, name: str, row: Handle, threads: int, lanes: int) -> None:
    """Every stage splits its row alike, so a thread reads from its registers only what it put there."""
    site = sch.step.block_named(name)
    inner = site.loops[names(site.loops).index(name_of(row)) + 1 :]
    if inner:
        _, own, vector = split_off(sch, fused(sch, names(inner)), [threads, lanes])
        sch.bind(own, "threadIdx.x")
        if vector is not None:
            (sch.unroll if site.block.reducer else sch.vectorize)(vector)


def share_out_columns(program: Program, target: Target) -> Iterator[Proposal]:
    gpu = target.gpu
    for site in filter(is_untouched, program.sites):
        block = site.block
        few = block.spatial_axes and block.buffer.size < gpu.sms * 8 * gpu.warp and terms(block) >= 8 * gpu.warp
        if few and product_of(block) is None and not reduces_along_memory(block):
            yield Proposal(
                f"Share the terms of {block.name} among threads",
                f"{block.name} has only {block.buffer.size:,} elements, too few threads for {gpu.sms} multiprocessors, "
                f"and each would add {terms(block):,} terms alone.",
                partial(_columns, name=block.name, gpu=gpu),
            )


def _columns(sch: Schedule, name: str, gpu: Gpu) -> None:
    site = sch.step.block_named(name)
    rank = len(site.block.spatial_axes)
    blocks, across = sch.split(fused(sch, names(site.loops[:rank])), factors=[None, gpu.warp])
    most = gpu.threads_per_block // gpu.warp
    warps = choose(f"{name}.warps", min(16, most), powers_of_two(2, most))
    _, down = sch.split(fused(sch, names(site.loops[rank:])), factors=[None, warps])
    for loop, tag in ((blocks, "blockIdx.x"), (across, "threadIdx.x"), (down, "threadIdx.y")):
        sch.bind(loop, tag)
