"""One launch, and what the passes have found out about it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations

from workbench.analysis.matching import Fragment, Match
from workbench.ir.buffer import Buffer
from workbench.ir.gathers import has_checks
from workbench.ir.index import Var
from workbench.ir.nodes import BLOCK_TAGS, THREAD_TAGS, Block, Node
from workbench.ir.simplify import Facts
from workbench.lower.statements import Barrier, For, Store, allocated_in, stores, walk


@dataclass(frozen=True, eq=False)
class SharedSpace:
    """A thread block's `nbytes` of shared memory, and the byte at which each buffer starts."""

    offsets: Mapping[Buffer, int] = field(default_factory=dict)
    nbytes: int = 0

    @cached_property
    def overlapping(self) -> list[tuple[Buffer, Buffer]]:
        """The pairs of buffers that have bytes in common."""
        pairs = []
        for (one, first), (two, second) in combinations(self.offsets.items(), 2):
            if first < second + two.nbytes and second < first + one.nbytes:
                pairs.append((one, two))
        return pairs


@dataclass(frozen=True, eq=False)
class Function:
    """A CUDA kernel or a C function. Once lowered, every buffer in `root` is flat, and global ones are parameters.

    Attributes:
        nest: The program's loop nest that it came from.
        counters: The host loops around it.
        matches: How each tensorized block fits its intrinsic. From `match_intrinsics`.
        fragments: The buffers that intrinsics keep in a warp's registers. From `match_intrinsics`.
        hardware: The launch's own indices, by thread tag. From `size_launch`.
        min_blocks_per_sm: The second of its launch bounds. From `size_launch`.
        lane_parts: The buffers that hold one lane's part of a fragment. From `distribute_fragments`.
        private_to: For a buffer, the hardware indices that were bound outside its allocation scope, and on which its
            contents depend. From `distribute_threads`, until `compact_buffers` has given each a slice.
        work: How many stores the whole launch executes. From `count_work`.
        when: What must hold of `counters` for the host to launch it. From `bound_loops`.
        worker: The number of the CPU thread. From `flatten_buffers`, until `bind_worker` has defined it.
        shared_space: Where its shared buffers lie. From `share_space`.
        wide_indices: Whether indices need 64 bits. From `name_indices`.
    """

    name: str
    nest: Node
    root: For
    counters: tuple[Var, ...] = ()
    matches: Mapping[Block, Match] = field(default_factory=dict)
    fragments: Mapping[Buffer, Fragment] = field(default_factory=dict)
    hardware: Mapping[str, Var] = field(default_factory=dict)
    min_blocks_per_sm: int | None = None
    lane_parts: frozenset[Buffer] = frozenset()
    private_to: Mapping[Buffer, frozenset[Var]] = field(default_factory=dict)
    work: int = 0
    when: Facts = ()
    worker: Var | None = None
    shared_space: SharedSpace = field(default_factory=SharedSpace)
    wide_indices: bool = False

    def with_root(self, root: For) -> Function:
        return self if root is self.root else replace(self, root=root)

    @property
    def blocks(self) -> tuple[Var, ...]:
        """The blockIdx indices, slowest first."""
        return tuple(self.hardware[tag] for tag in reversed(BLOCK_TAGS) if tag in self.hardware)

    @property
    def threads(self) -> tuple[Var, ...]:
        """The threadIdx indices, slowest first."""
        return tuple(self.hardware[tag] for tag in reversed(THREAD_TAGS) if tag in self.hardware)

    def replicated_over(self, buffer: Buffer) -> tuple[Var, ...]:
        """The hardware indices for each value of which the device has a separate copy of the buffer."""
        match buffer.scope:
            case "global" | "constant":
                return ()
            case "local":
                return self.blocks + self.threads
            case "warp":
                lane = self.hardware.get("threadIdx.x")
                return tuple(var for var in self.blocks + self.threads if var is not lane)
        return self.blocks

    @property
    def reads(self) -> set[Buffer]:
        """The arrays that it reads."""
        read = {load.buffer for store in stores(self.root) for load in store.elements[1:]}
        return read - set(allocated_in(self.root))

    @property
    def writes(self) -> list[Buffer]:
        """The arrays that it writes, in order."""
        written = dict.fromkeys(store.target.buffer for store in stores(self.root))
        return [buffer for buffer in written if buffer.scope == "global"]

    @cached_property
    def alarm(self) -> Buffer | None:
        """The array that it sets if an index from data is out of range. None if no index can be."""
        if any(has_checks(store.value) for store in stores(self.root)):
            return Buffer(f"{self.name}_alarm", (1,), "int32")
        return None

    @property
    def ordered_by_barriers(self) -> set[Buffer]:
        """The arrays that it both writes, and touches before some barrier. Threads may take turns at them."""
        placed = list(walk(self.root.body))
        last_barrier = 0
        loops_with_barriers: set[For] = set()
        for position, (statement, path) in enumerate(placed):
            if isinstance(statement, Barrier):
                last_barrier = position
                loops_with_barriers.update(loop for loop in path if loop.var.extent > 1)

        touched: set[Buffer] = set()
        for position, (statement, path) in enumerate(placed):
            barrier_follows = position < last_barrier or not loops_with_barriers.isdisjoint(path)
            if isinstance(statement, Store) and barrier_follows:
                touched.update(statement.buffers)
        return touched.intersection(self.writes)

    def buffers(self, scope: str) -> list[Buffer]:
        """The buffers that it allocates in that memory."""
        return [buffer for buffer in allocated_in(self.root) if buffer.scope == scope]


def launch_shape(hardware: Mapping[str, Var]) -> tuple[tuple[int, int, int], tuple[int, int, int]]:
    """The grid and the thread block."""

    def extents(tags: tuple[str, ...]) -> tuple[int, int, int]:
        x, y, z = (hardware[tag].extent if tag in hardware else 1 for tag in tags)
        return x, y, z

    return extents(BLOCK_TAGS), extents(THREAD_TAGS)
