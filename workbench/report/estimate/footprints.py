"""The bytes that must pass into a cache, from the strides of the loops. No address is enumerated."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import gcd, prod

from workbench.integers import ceil_div
from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import vars_in
from workbench.ir.index import Atom, Index, Var
from workbench.report.instructions import MemoryInstruction
from workbench.report.iterations import share_taken
from workbench.report.requests import WARPS

SECTOR = WARPS.sector_bytes
_NEIGHBOURS = 40  # overlap is sought among this many earlier accesses of the same pattern

Extents = Mapping[Var, int]
"""How many values each variable takes. One that is left out stands still."""


@dataclass(frozen=True, slots=True)
class Stream:
    """An instruction, and the loops around it."""

    instruction: MemoryInstruction
    loops: tuple[Var, ...]


@dataclass(frozen=True, slots=True)
class _Pattern:
    """A run of `run` bytes, repeated by each of `levels`: a stride in bytes and a count, the shortest stride first."""

    run: int
    levels: tuple[tuple[int, int], ...]
    alignment: int

    @property
    def padded_run(self) -> float:
        """The average bytes of the sectors that a run touches."""
        return ceil_div(self.run, self.alignment) * self.alignment + SECTOR - self.alignment

    @property
    def bytes(self) -> float:
        return self.padded_run * prod(count for _, count in self.levels)

    def overlap(self, shift: int) -> float:
        """The share of it that it still covers when moved by `shift` bytes."""
        share = 1.0
        for stride, count in reversed(self.levels):
            steps = round(shift / stride)
            share *= max(1 - abs(steps) / count, 0)
            shift -= steps * stride
        return share * max(1 - abs(shift) / self.padded_run, 0)


def _values(atom: Atom, extents: Extents) -> int:
    """How many it takes."""
    if isinstance(atom, Var):
        return extents.get(atom, 1)
    inner = [(abs(step), _values(each, extents)) for each, step in atom.of.terms]
    span = 1 + sum(step * (count - 1) for step, count in inner)
    values = min(ceil_div(span, atom.step), prod(count for _, count in inner))
    return min(values, atom.count or values)


def _pattern(offset: Index, item: int, lanes: int, extents: Extents) -> _Pattern:
    moves = sorted((abs(step) * item, _values(atom, extents)) for atom, step in offset.terms)
    run = lanes * item
    levels: list[tuple[int, int]] = []
    alignment = SECTOR
    for stride, count in moves:
        if count > 1 and not levels and stride <= max(run, SECTOR):
            run += stride * (count - 1)
            continue
        alignment = gcd(alignment, stride)
        if count == 1:
            continue
        last_stride, last_count = levels[-1] if levels else (1, 0)
        if stride % last_stride == 0 and stride <= last_stride * last_count:
            # The copies of the last level touch or overlap, as a window's rows do.
            levels[-1] = last_stride, last_count + stride // last_stride * (count - 1)
        else:
            levels.append((stride, count))
    return _Pattern(run, tuple(levels), alignment)


def footprint(streams: Sequence[Stream], depth: int, outer: Extents) -> float:
    """The bytes of the sectors that are touched as the `outer` variables and the loops from `depth` inwards run."""
    return sum(footprint_by_buffer(streams, depth, outer).values())


def footprint_by_buffer(streams: Sequence[Stream], depth: int, outer: Extents) -> dict[Buffer, float]:
    alike: defaultdict[tuple[Buffer, Index, int, tuple[Var, ...]], dict[int, float]] = defaultdict(dict)
    for stream in streams:
        instruction = stream.instruction
        base = Index(instruction.offset.terms)
        running = tuple(var for var in stream.loops[depth:] if var in base.vars)
        shares = alike[instruction.buffer, base, instruction.lanes, running]
        start = instruction.offset.const
        shares[start] = min(shares.get(start, 0) + _share_touched(stream, depth, outer), 1)

    by_buffer: defaultdict[Buffer, float] = defaultdict(float)
    for (buffer, base, lanes, running), shares in alike.items():
        item = itemsize(buffer.dtype)
        pattern = _pattern(base, item, lanes, {**outer, **{var: var.extent for var in running}})
        starts = sorted(shares)
        for position, start in enumerate(starts):
            earlier = starts[max(position - _NEIGHBOURS, 0) : position]
            known = max((pattern.overlap((start - other) * item) for other in earlier), default=0)
            by_buffer[buffer] += pattern.bytes * shares[start] * (1 - known)
    return {buffer: min(touched, buffer.nbytes + SECTOR) for buffer, touched in by_buffer.items()}


def _share_touched(stream: Stream, depth: int, outer: Extents) -> float:
    """A guard that only picks among iterations with the same addresses, as `if k == 0` may, spares no bytes."""
    instruction = stream.instruction
    whole = {var for var, extent in outer.items() if extent == var.extent}.union(stream.loops[depth:])
    repeating = whole - instruction.offset.vars
    return share_taken(tuple(branch for branch in instruction.branches if not vars_in(branch[0]) <= repeating))


def missed_bytes(streams: Sequence[Stream], outer: Extents, capacity: float, depth: int = 0) -> float:
    """What passes into an empty cache. A loop finds its earlier iterations' data there if one iteration's fits."""
    whole = footprint(streams, depth, outer)
    if whole <= capacity:
        return whole
    by_loop: defaultdict[Var | None, list[Stream]] = defaultdict(list)
    for stream in streams:
        by_loop[stream.loops[depth] if depth < len(stream.loops) else None].append(stream)
    missed = 0.0
    for var, inside in by_loop.items():
        if var is None or footprint(inside, depth + 1, outer) <= capacity:
            missed += footprint(inside, depth, outer)
        else:
            missed += var.extent * missed_bytes(inside, outer, capacity, depth + 1)
    return missed


def first_indices(indices: Sequence[Var], count: int) -> dict[Var, int]:
    """The values that a grid's or a block's indices, fastest first, take in its first `count` members."""
    extents = {}
    for var in indices:
        extents[var] = min(var.extent, count)
        count = ceil_div(count, var.extent)
    return extents
