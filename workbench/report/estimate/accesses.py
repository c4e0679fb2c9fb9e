"""The loads and stores that are left once NVIDIA's compiler has done what it always does.

for i in unrolled(4): x += S[4 * t + i] * w[k]   ->   one 16-byte load of S, and one load of w
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from math import gcd, prod
from typing import NamedTuple

from workbench.ir.buffer import Buffer
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Branches
from workbench.ir.index import Index, Var
from workbench.lower.statements import Barrier, Copy, For, Store, walk
from workbench.report.instructions import MemoryInstruction, memory_instructions
from workbench.report.iterations import Occurrence, branch_vars
from workbench.targets.devices import VECTOR_BYTES

_UNROLLED_ANYWAY = 128  # the compiler writes out a loop of up to about this many statements
_MOST_OFFSETS = 2**14


@dataclass(frozen=True, slots=True)
class Access:
    """`instruction` stands for `copies` like it in one iteration of the rolled `loops`.

    A `staging` one fills a shared tile, which the thread block then waits for. An `asynchronous` one goes from global
    to shared memory without passing through registers.
    """

    instruction: MemoryInstruction
    copies: int
    loops: tuple[For, ...]
    staging: bool
    asynchronous: bool


@dataclass(frozen=True, slots=True)
class Accesses:
    """One buffer's, in one stretch of code. If the compiler `merged` any, `as_written` has them unmerged."""

    merged: list[Access]
    as_written: Access | None


class _Group(NamedTuple):
    """Accesses whose addresses differ only by constants, in code with no loop or barrier between them."""

    buffer: Buffer
    writes: bool
    base: Index
    lanes: int
    threads: int | None
    branches: Branches
    iterations: int
    loops: tuple[For, ...]
    staging: bool
    asynchronous: bool


class LoopFacts:
    """What the compiler can do to each loop of a launch."""

    def __init__(self) -> None:
        self.has_barrier = cache(_has_barrier)
        self.statements = cache(_statements)

    def is_unrolled(self, loop: For) -> bool:
        return loop.var.extent == 1 or loop.kind == "unrolled" or self.statements(loop) <= _UNROLLED_ANYWAY


def _has_barrier(loop: For) -> bool:
    return any(isinstance(statement, Barrier) for statement, _ in walk(loop.body))


def _statements(loop: For) -> int:
    """How many it would have, written out."""
    paths = (path for statement, path in walk((loop,)) if isinstance(statement, Store))
    return sum(prod(each.var.extent for each in path) for path in paths)


def compiled_accesses(found: Sequence[Occurrence], facts: LoopFacts) -> list[Accesses]:
    offsets: defaultdict[_Group, set[int]] = defaultdict(set)
    for occurrence in found:
        for instruction in memory_instructions(occurrence):
            group, constants = _grouped(instruction, occurrence, facts)
            offsets[group] |= constants

    result = []
    for group, constants in offsets.items():
        by_lanes = _merged(group, constants)
        merged = [_access(group, lanes, starts) for lanes, starts in by_lanes.items()]
        is_unchanged = list(by_lanes) == [group.lanes]
        result.append(Accesses(merged, None if is_unchanged else _access(group, group.lanes, sorted(constants))))
    return result


def _access(group: _Group, lanes: int, starts: list[int]) -> Access:
    typical = group.base + starts[len(starts) // 2]
    instruction = MemoryInstruction(
        group.buffer, group.writes, typical, lanes, group.iterations, group.branches, group.threads
    )
    return Access(instruction, len(starts), group.loops, group.staging, group.asynchronous)


def _grouped(instruction: MemoryInstruction, occurrence: Occurrence, facts: LoopFacts) -> tuple[_Group, set[int]]:
    """Unrolled loops become constants. A repeated address is then accessed once, and an invariant one is hoisted."""
    offset = instruction.offset
    in_digits = frozenset().union(*(atom.vars for atom, _ in offset.terms if not isinstance(atom, Var)))
    pinned = in_digits | branch_vars(instruction.branches)
    constants = {offset.const}
    written_out: list[Var] = []
    loops = list(occurrence.loops)
    iterations = instruction.iterations
    kept: list[For] = []
    varies = False
    while loops and not facts.has_barrier(loops[-1]):
        loop = loops.pop()
        var = loop.var
        step = offset.coefficient(var)
        is_invariant = var not in pinned and not step
        if is_invariant and (facts.is_unrolled(loop) or not varies):
            iterations //= var.extent
        elif var not in pinned and facts.is_unrolled(loop) and len(constants) * var.extent <= _MOST_OFFSETS:
            iterations //= var.extent
            constants = {constant + step * n for constant in constants for n in range(var.extent)}
            written_out.append(var)
        else:
            kept.insert(0, loop)
            varies = varies or not facts.is_unrolled(loop)

    store = occurrence.store
    group = _Group(
        instruction.buffer,
        instruction.writes,
        base=Index(tuple(term for term in offset.terms if term[0] not in written_out)),
        lanes=instruction.lanes,
        threads=instruction.threads,
        branches=instruction.branches,
        iterations=iterations,
        loops=(*loops, *kept),
        staging=store.target.buffer.scope == "shared",
        asynchronous=isinstance(store, Copy) and store.asynchronous,
    )
    return group, constants


def _merged(group: _Group, constants: set[int]) -> dict[int, list[int]]:
    """The first element of each instruction, by its lanes. Only in shared memory is the alignment known to merge."""
    if group.buffer.scope != "shared" or group.threads or group.asynchronous:
        return {group.lanes: sorted(constants)}
    alignment = gcd(VECTOR_BYTES // itemsize(group.buffer.dtype), *(step for _, step in group.base.terms))
    starts: defaultdict[int, list[int]] = defaultdict(list)
    covered_to = None
    for start in sorted(constants):
        if covered_to is not None and start < covered_to:
            continue
        lanes = next(_fitting(start, alignment, group.lanes, constants), group.lanes)
        starts[lanes].append(start)
        covered_to = start + lanes
    return starts


def _fitting(start: int, widest: int, narrowest: int, constants: set[int]) -> Iterator[int]:
    """The aligned widths, largest first, whose elements are all accessed."""
    lanes = widest
    while lanes > narrowest:
        if start % lanes == 0 and constants.issuperset(range(start, start + lanes, narrowest)):
            yield lanes
        lanes //= 2
