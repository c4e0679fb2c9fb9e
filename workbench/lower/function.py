"""One lowered launch, and what the code generator asks about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import prod

from workbench.ir.buffer import Buffer
from workbench.ir.index import Var
from workbench.ir.program import BLOCK_TAGS, THREAD_TAGS
from workbench.lower.statements import Barrier, For, Store, owned, stores, walk
from workbench.targets.devices import VECTOR_BYTES


@dataclass(frozen=True, eq=False)
class Function:
    """A CUDA kernel or a C function. Every buffer in `root` is flat; global ones are parameters.

    `counters` are the host loops around it, and `hardware` the launch's own indices by tag. `lanes` is the width
    of the groups of threads that share its warp-scope buffers.
    """

    name: str
    root: For
    wide_indices: bool
    work: int
    counters: tuple[Var, ...] = ()
    hardware: Mapping[str, Var] = field(default_factory=dict)
    min_blocks_per_sm: int | None = None
    lanes: int | None = None

    @property
    def reads(self) -> set[Buffer]:
        return {x.buffer for s in stores(self.root) for x, _, writes in s.touches if not writes} - set(owned(self.root))

    @property
    def writes(self) -> list[Buffer]:
        return list(dict.fromkeys(s.target.buffer for s in stores(self.root) if s.target.buffer.scope == "global"))

    @property
    def ordered_by_barriers(self) -> set[Buffer]:
        """The arrays that it writes and does not leave alone until its last barrier. Threads may take turns at them."""
        placed = list(walk(self.root.body))
        barriers = [(position, path) for position, (step, path) in enumerate(placed) if isinstance(step, Barrier)]
        repeating = {loop for _, path in barriers for loop in path if loop.var.extent > 1}
        last = barriers[-1][0] if barriers else 0
        return {
            load.buffer
            for position, (step, path) in enumerate(placed)
            if isinstance(step, Store) and (position < last or not repeating.isdisjoint(path))
            for load, _, _ in step.touches
        }.intersection(self.writes)

    def buffers(self, scope: str) -> list[Buffer]:
        return [buffer for buffer in owned(self.root) if buffer.scope == scope]

    @property
    def shared_offsets(self) -> tuple[dict[Buffer, int], int]:
        """Where each shared buffer starts, in bytes, and their total."""
        offsets, total = {}, 0
        for buffer in self.buffers("shared"):
            offsets[buffer] = total
            total += buffer.nbytes + -buffer.nbytes % VECTOR_BYTES
        return offsets, total


def launch_shape(hardware: Mapping[str, Var]) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """The grid and the thread block."""
    a, b, c, x, y, z = (hardware[tag].extent if tag in hardware else 1 for tag in BLOCK_TAGS + THREAD_TAGS)
    return (a, b, c), (x, y, z)


def work_of(root: For) -> int:
    return sum(
        prod(loop.var.extent for loop in path) for statement, path in walk(root.body) if isinstance(statement, Store)
    )
