"""Steps that answer a finding of the report. Each is offered only if a second report shows that it helps."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import partial

from workbench.errors import WorkbenchError
from workbench.ir.dtypes import itemsize
from workbench.ir.program import HARDWARE_TAGS, Program, loops_of
from workbench.report import MemoryAccess
from workbench.rules.auto.proposal import Proposal, Steps
from workbench.runtime.build import build
from workbench.schedule import Schedule
from workbench.targets import Target

_NOTICEABLE = 1.5
_WORTHWHILE = 0.8


def _accesses(program: Program, target: Target, steps: Steps | None = None) -> list[MemoryAccess] | None:
    sch = Schedule(program)
    try:
        if steps:
            steps(sch)
        return [access for launch in build(sch, target).report().launches for access in launch.accesses]
    except WorkbenchError:
        return None


def _traffic(accesses: Sequence[MemoryAccess], scope: str) -> float:
    """Sectors of global memory, or passes over shared memory, up to a constant."""
    requests = [(a, a.count * itemsize(a.dtype) / a.bytes) for a in accesses if a.scope == scope]
    return sum(count * (a.sectors or (a.bank_ways or 1) * max(a.bytes / 4, 1)) for a, count in requests)


def _best(
    program: Program, target: Target, now: list[MemoryAccess], scope: str, options: Sequence[Steps]
) -> Steps | None:
    reports = ((steps, _accesses(program, target, steps)) for steps in options)
    costs = [(_traffic(after, scope), n, steps) for n, (steps, after) in enumerate(reports) if after is not None]
    cost, _, steps = min(costs, default=(0, 0, None))
    return steps if cost <= _WORTHWHILE * _traffic(now, scope) else None


def answer_the_report(program: Program, target: Target) -> Iterator[Proposal]:
    now = _accesses(program, target) or []
    yield from _swap_thread_axes(program, target, now)
    yield from _pad_rows(program, target, now)


def _swap_thread_axes(program: Program, target: Target, now: list[MemoryAccess]) -> Iterator[Proposal]:
    scattered = [a for a in now if a.sectors and a.ideal_sectors and a.sectors >= _NOTICEABLE * a.ideal_sectors]
    nests = {site.block.name: site.loops[0] for site in program.sites if site.loops}
    for nest in dict.fromkeys(nests[a.block] for a in scattered):
        worst = max((a for a in scattered if nests[a.block] is nest), key=lambda a: a.count)
        tags = {loop.name: loop.kind for loop in loops_of((nest,)) if loop.kind in HARDWARE_TAGS}
        others = sorted(set(tags.values()) - {"threadIdx.x"})
        swaps: dict[Steps, str] = {partial(_swap, tags=tags, other=tag): tag for tag in others}
        if steps := _best(program, target, now, "global", list(swaps)):
            yield Proposal(
                f"Swap threadIdx.x with {swaps[steps]} in {worst.block}",
                f"A warp's {'write' if worst.writes else 'read'} of {worst.buffer} touches {worst.sectors:g} sectors "
                f"where {worst.ideal_sectors:g} would do: neighbouring threads should take neighbouring elements.",
                steps,
            )


def _pad_rows(program: Program, target: Target, now: list[MemoryAccess]) -> Iterator[Proposal]:
    conflicted = sorted((a for a in now if a.bank_ways and a.bank_ways >= _NOTICEABLE), key=lambda a: a.bank_ways or 0)
    for name, worst in {access.buffer: access for access in conflicted}.items():
        for writer in [site.block for site in program.sites if site.block.buffer.name == name][:1]:
            size, rank = itemsize(worst.dtype), len(writer.buffer.shape)
            pads = [
                partial(_pad, block=writer.name, axis=axis, unit=max(width // size, 1))
                for axis in range(max(rank - 3, 0), rank - 1)
                for width in (4, 16)
            ]
            if steps := _best(program, target, now, "shared", pads):
                yield Proposal(
                    f"Pad the rows of {name}",
                    f"A warp's {'write' if worst.writes else 'read'} of {name} hits one bank {worst.bank_ways:g} "
                    "times over, and is served in that many passes.",
                    steps,
                )


def _swap(sch: Schedule, tags: dict[str, str], other: str) -> None:
    were_x = [loop for loop, tag in tags.items() if tag == "threadIdx.x"]
    # A tag may not nest inside itself, even for a moment, so one side waits on a virtual axis.
    for loop in were_x:
        sch.bind(loop, "vthread.z")
    for loop in (loop for loop, tag in tags.items() if tag == other):
        sch.bind(loop, "threadIdx.x")
    for loop in were_x:
        sch.bind(loop, other)


def _pad(sch: Schedule, block: str, axis: int, unit: int) -> None:
    sch.storage_align(block, 0, axis=axis, factor=2 * unit, offset=unit)
