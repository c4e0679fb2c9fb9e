"""Fixes for the report's uncoalesced accesses and bank conflicts, offered only if a second report shows a gain."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import itemsize
from workbench.ir.nodes import HARDWARE_TAGS, Loop, loops_of
from workbench.ir.program import Program
from workbench.report import MemoryAccess
from workbench.rules.auto.heuristic import Context, Proposal, Steps
from workbench.runtime.build import build
from workbench.schedule import Schedule
from workbench.targets import Target

_NOTICEABLE = 1.5  # times the ideal number of sectors or passes
_WORTHWHILE = 0.8  # the most of the traffic that a fix may leave
_BANK_BYTES, _VECTOR_BYTES = 4, 16


def fix_access_patterns(program: Program, context: Context) -> Iterator[Proposal]:
    accesses = _reported_accesses(program, context.target) or []
    yield from _swap_thread_axes(program, context.target, accesses)
    yield from _pad_rows(program, context.target, accesses)


def _reported_accesses(program: Program, target: Target, steps: Steps | None = None) -> list[MemoryAccess] | None:
    """Those of the program after `steps`, or None if that cannot be built."""
    sch = Schedule(program)
    try:
        if steps:
            steps(sch)
        launches = build(sch, target).report().launches
        return [access for launch in launches for access in launch.accesses]
    except WorkbenchError:
        return None


def _traffic(accesses: Sequence[MemoryAccess], scope: str) -> float:
    """Sectors of global memory, or passes over shared memory, up to a constant."""
    total = 0.0
    for access in accesses:
        if access.scope == scope:
            requests = access.count * itemsize(access.dtype) / access.bytes
            passes = (access.bank_ways or 1) * max(access.bytes / _BANK_BYTES, 1)
            total += requests * (access.sectors or passes)
    return total


def _best_fix(
    program: Program, target: Target, accesses: list[MemoryAccess], scope: str, fixes: Sequence[Steps]
) -> Steps | None:
    """The fix that leaves the least traffic in `scope`, if it saves enough."""
    traffic = {}
    for fix in fixes:
        after = _reported_accesses(program, target, fix)
        if after is not None:
            traffic[fix] = _traffic(after, scope)
    if not traffic:
        return None
    best = min(traffic, key=lambda fix: traffic[fix])
    return best if traffic[best] <= _WORTHWHILE * _traffic(accesses, scope) else None


def _read_or_write(access: MemoryAccess) -> str:
    return "write" if access.writes else "read"


def _swap_thread_axes(program: Program, target: Target, accesses: list[MemoryAccess]) -> Iterator[Proposal]:
    nest_of = {site.block.name: site.loops[0] for site in program.sites if site.loops}
    uncoalesced: dict[Loop, list[MemoryAccess]] = {}
    for access in accesses:
        if access.sectors and access.ideal_sectors and access.sectors >= _NOTICEABLE * access.ideal_sectors:
            uncoalesced.setdefault(nest_of[access.block], []).append(access)

    for nest, found in uncoalesced.items():
        worst = max(found, key=lambda access: access.count)
        tags = {loop.name: loop.kind for loop in loops_of((nest,)) if loop.kind in HARDWARE_TAGS}
        others = sorted(set(tags.values()) - {"threadIdx.x"})
        swaps: dict[Steps, str] = {partial(_swap, tags=tags, other=tag): tag for tag in others}
        swap = _best_fix(program, target, accesses, "global", list(swaps))
        if swap:
            yield Proposal(
                f"Swap threadIdx.x with {swaps[swap]} in {worst.block}",
                f"A warp's {_read_or_write(worst)} of {worst.buffer} touches {worst.sectors:g} sectors where "
                f"{worst.ideal_sectors:g} would do. It is coalesced when neighbouring threads take neighbouring "
                "elements.",
                swap,
            )


def _swap(sch: Schedule, tags: dict[str, str], other: str) -> None:
    were_x = [loop for loop, tag in tags.items() if tag == "threadIdx.x"]
    were_other = [loop for loop, tag in tags.items() if tag == other]
    # A tag may not nest inside itself, even for a moment, so one side waits on a virtual axis.
    for loop in were_x:
        sch.bind(loop, "vthread.z")
    for loop in were_other:
        sch.bind(loop, "threadIdx.x")
    for loop in were_x:
        sch.bind(loop, other)


def _pad_rows(program: Program, target: Target, accesses: list[MemoryAccess]) -> Iterator[Proposal]:
    conflicted = [access for access in accesses if (access.bank_ways or 0) >= _NOTICEABLE]
    conflicted.sort(key=lambda access: access.bank_ways or 0)
    worst_of = {access.buffer: access for access in conflicted}
    for name, worst in worst_of.items():
        writers = [site.block for site in program.sites if site.block.buffer.name == name]
        if not writers:
            continue
        rank = len(writers[0].buffer.shape)
        paddings = []
        for axis in range(max(rank - 3, 0), rank - 1):
            for width in (_BANK_BYTES, _VECTOR_BYTES):
                elements = max(width // itemsize(worst.dtype), 1)
                paddings.append(partial(_pad, block=writers[0].name, axis=axis, unit=elements))
        padding = _best_fix(program, target, accesses, "shared", paddings)
        if padding:
            yield Proposal(
                f"Pad the rows of {name}",
                f"A warp's {_read_or_write(worst)} of {name} has a {worst.bank_ways:g}-way bank conflict, and is "
                "served in that many passes.",
                padding,
            )


def _pad(sch: Schedule, block: str, axis: int, unit: int) -> None:
    """Make the stride of `axis` an odd number of units."""
    sch.storage_align(block, 0, axis=axis, factor=2 * unit, offset=unit)
