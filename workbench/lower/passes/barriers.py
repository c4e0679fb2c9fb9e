"""Puts a barrier wherever one thread may touch what another wrote, or overwrite what another still reads.

Guards are still on the stores here, and a barrier has none, so every thread reaches every barrier.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

from workbench.analysis.accesses import Access
from workbench.analysis.conflicts import forced_equal, proved_apart
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.lower.statements import Barrier, Body, For, Statement, Store, rebuild_root, stores
from workbench.lower.verify import crossing

Use = tuple[Store, Access]
_REGISTERS = ("local", "warp")  # a shuffle is all the synchronising that the second needs


@dataclass
class _Stretch:
    """A run of statements, with the accesses before its first barrier and those after its last."""

    body: list[Statement] = field(default_factory=list)
    head: list[Use] = field(default_factory=list)
    tail: list[Use] = field(default_factory=list)
    has_barrier: bool = False

    def extend(self, other: _Stretch) -> None:
        self.body += other.body
        self.head += () if self.has_barrier else other.head
        self.tail = other.tail if other.has_barrier else self.tail + other.tail
        self.has_barrier |= other.has_barrier


def _barrier() -> _Stretch:
    return _Stretch([Barrier()], has_barrier=True)


def _passed_between_threads(root: For, launch: tuple[Var, ...], threads: tuple[Var, ...]) -> set[Buffer]:
    """The buffers that need a closer look. One proof clears the usual output, however many stores fill it."""
    uses: dict[Buffer, list[Access]] = {
        s.target.buffer: [] for s in stores(root) if s.target.buffer.scope not in _REGISTERS
    }
    for access in (access for store in stores(root) for access in store.accesses(())):
        uses.get(access.buffer, []).append(access)
    return {
        buffer
        for buffer, group in uses.items()
        if buffer.scope == "shared" or not proved_apart(group, frozenset(launch), frozenset(threads))
    }


def place_barriers(root: For, launch: tuple[Var, ...], threads: tuple[Var, ...]) -> For:
    """`launch` holds the indices that all threads of a block have in common."""
    if not threads:
        return rebuild_root(root, lambda statement: () if isinstance(statement, Barrier) else statement)
    written = _passed_between_threads(root, launch, threads)

    def conflict(earlier: Use, later: Use, same: tuple[Var, ...]) -> bool:
        (first_store, first), (second_store, second) = earlier, later
        if first.buffer is not second.buffer or not (first.writes or second.writes):
            return False
        if any(not a.terms and not b.terms and a != b for a, b in zip(first.indices, second.indices, strict=True)):
            return False  # written-out loops make many such pairs, and the exact test is slow
        writer, reader = (first_store, second_store) if first.writes else (second_store, first_store)
        if first.writes != second.writes and writer.ahead in same and reader.ahead is not writer.ahead:
            return False  # a fetch that runs ahead fills another stage than the one this iteration reads
        if first.buffer.scope == "shared" and first.writes != second.writes:
            # Sharing is what the buffer is for, so an exact answer would rarely save a barrier.
            return not forced_equal(first, second, frozenset(same)).issuperset(threads)
        return crossing(first, second, same, threads) is not None

    def hazard(earlier: list[Use], later: list[Use], same: tuple[Var, ...]) -> bool:
        return any(conflict(first, second, same) for first in earlier for second in later)

    def single(statement: Statement, same: tuple[Var, ...]) -> _Stretch:
        if isinstance(statement, Store):
            uses = [(statement, a) for a in statement.accesses((*same, *threads)) if a.buffer in written]
            own = [access for _, access in uses if access.buffer is statement.target.buffer]
            if any(crossing(own[0], access, same, threads) for access in own):
                raise BuildError(f"The threads that run {statement.block.name} would race on {own[0].buffer.name}.")
            return _Stretch([statement], uses, uses)
        if not isinstance(statement, For):
            return _barrier() if isinstance(statement, Barrier) else _Stretch([statement])
        inner = sequence(statement.body, (*same, statement.var))
        if statement.var.extent > 1 and hazard(inner.tail, inner.head, same):
            inner.extend(_barrier())
        return replace(inner, body=[replace(statement, body=tuple(inner.body))])

    def sequence(body: Body, same: tuple[Var, ...]) -> _Stretch:
        whole = _Stretch()
        for statement in body:
            part = single(statement, same)
            if hazard(whole.tail, part.head, same):
                whole.extend(_barrier())
            whole.extend(part)
        return whole

    return replace(root, body=tuple(sequence(root.body, launch).body))
