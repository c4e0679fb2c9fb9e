"""What a launch's accesses cost in the load-store unit, and how much of them the caches absorb."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod

import numpy as np

from workbench.integers import ceil_div
from workbench.ir.index import Var
from workbench.report import requests
from workbench.report.estimate import hardware
from workbench.report.estimate.accesses import Access, Accesses
from workbench.report.estimate.footprints import SECTOR, Stream, first_indices, missed_bytes
from workbench.report.estimate.work import Traffic
from workbench.report.instructions import memory_instructions
from workbench.report.iterations import Occurrence
from workbench.report.warps import Threads, sample_requests
from workbench.targets import Gpu
from workbench.targets.devices import WARP

_LEAST_LANES_IN_A_PASS = 8
_CLEARLY_MORE = 2  # guards that only some lanes pass account for less


@dataclass(frozen=True, slots=True)
class Shape:
    """A launch's block and thread indices, fastest first."""

    block_indices: Sequence[Var]
    thread_indices: Sequence[Var]

    @property
    def blocks(self) -> int:
        return prod(var.extent for var in self.block_indices)

    @property
    def threads(self) -> int:
        return prod(var.extent for var in self.thread_indices)

    @property
    def warps(self) -> int:
        """Those of a thread block."""
        return ceil_div(self.threads, WARP)


@dataclass(frozen=True, slots=True)
class Cost:
    """An access's requests, cycles and sectors, for an average warp."""

    access: Access
    requests: float
    cycles: float
    sectors: float = 0

    @property
    def words(self) -> float:
        return self.requests * self.access.instruction.bytes / 4

    def is_global(self, writes: bool) -> bool:
        """Whether it is a plain store to global memory, or else a plain load."""
        instruction = self.access.instruction
        return instruction.buffer.scope == "global" and instruction.writes == writes and not self.access.asynchronous

    def times(self, factor: float) -> Cost:
        return Cost(self.access, self.requests * factor, self.cycles * factor, self.sectors * factor)


def cost_of(access: Access, shape: Shape, gpu: Gpu) -> Cost:
    instruction = access.instruction
    size, scope = instruction.bytes, instruction.buffer.scope
    unit = requests.LINE_BYTES if scope == "global" else max(size, requests.BANK_BYTES)
    sample = sample_requests(instruction, Threads(shape.thread_indices, requests.WARPS), unit)
    per_warp = access.copies / (shape.blocks * shape.warps)
    made = sample.requests * per_warp
    if scope == "constant":
        # One address for the whole warp is an operand of the arithmetic, and free.
        return Cost(access, made, sample.total(requests.distinct(sample.addresses)) * per_warp - made)

    # The L1 has the same banks as shared memory.
    passes, _ = requests.wavefronts(sample.addresses, size, instruction.writes)
    cycles = np.maximum(passes * hardware.sm_of(gpu).pass_cycles, hardware.REQUEST_CYCLES * (passes > 0))
    if scope == "shared":
        return Cost(access, made, sample.total(cycles) * per_warp)
    # It also looks up one line in a cycle, for each group of lanes that could share a pass.
    lanes = max(WARP * requests.BANK_BYTES // max(size, requests.BANK_BYTES), _LEAST_LANES_IN_A_PASS)
    lines = requests.distinct(sample.addresses.reshape(-1, lanes) // requests.LINE_BYTES)
    cycles = np.maximum(cycles, lines.reshape(len(cycles), -1).sum(axis=1))
    sectors, _ = requests.sectors(sample.addresses, size)
    return Cost(access, made, sample.total(cycles) * per_warp, sectors=sample.total(sectors) * per_warp)


class Costs:
    """Those of all a launch's accesses: as they are `compiled`, and as they are `charged`, with none merged."""

    def __init__(self, groups: Sequence[Accesses], shape: Shape, gpu: Gpu) -> None:
        self.compiled: list[Cost] = []
        self.charged: list[Cost] = []
        for group in groups:
            merged = [cost_of(access, shape, gpu) for access in group.merged]
            self.compiled += merged
            written = cost_of(group.as_written, shape, gpu) if group.as_written else None
            if written and written.cycles > _cycles(merged):
                self.charged.append(written)
            else:
                self.charged += merged

    def unhoisted(self, writes: bool, words: float) -> None:
        """Raises the global loads or stores to the `words` that the machine code moves, if that is clearly more."""
        assumed = sum(cost.words for cost in self.charged if cost.is_global(writes))
        if words > _CLEARLY_MORE * assumed > 0:
            factor = words / assumed
            self.charged = [cost.times(factor) if cost.is_global(writes) else cost for cost in self.charged]
            self.compiled = [cost.times(factor) if cost.is_global(writes) else cost for cost in self.compiled]


def _cycles(costs: Sequence[Cost]) -> float:
    return sum(cost.cycles for cost in costs)


@dataclass(frozen=True, slots=True)
class Residence:
    """`blocks_per_sm` thread blocks of `shared_bytes` share an SM. A whole call touches `working_set` bytes."""

    blocks_per_sm: int
    shared_bytes: int
    working_set: float


def traffic_of(
    costs: Costs, found: Sequence[Occurrence], shape: Shape, residence: Residence, gpu: Gpu, load_trips: float
) -> Traffic:
    cycles: defaultdict[tuple[str, bool], float] = defaultdict(float)
    written_bytes = 0.0
    for cost in costs.charged:
        access = cost.access
        scope = access.instruction.buffer.scope
        fills_tile = access.staging and (scope == "global" or access.instruction.writes) and not access.asynchronous
        if not (access.asynchronous and scope == "global"):  # such a copy passes through the unit once
            cycles[scope, fills_tile] += cost.cycles
        if access.instruction.writes:
            written_bytes += cost.sectors * SECTOR  # the L1 writes through

    streams = global_streams(found)
    reads = [stream for stream in streams if not stream.instruction.writes]
    resident = min(residence.blocks_per_sm, ceil_div(shape.blocks, gpu.sms))
    l1_bytes = (hardware.sm_of(gpu).l1_bytes - residence.blocks_per_sm * residence.shared_bytes) / resident
    whole_block = first_indices(shape.thread_indices, shape.threads)
    read_bytes = missed_bytes(reads, whole_block, l1_bytes) / shape.warps
    # Warps that keep in step all wait for a sector that any of them missed.
    sectors_missed = missed_bytes(reads, first_indices(shape.thread_indices, WARP), l1_bytes / shape.warps) / SECTOR

    # The thread blocks that run at one time keep in step too, and so share what they read through the L2.
    wave = min(shape.blocks, resident * gpu.sms)
    whole_wave = whole_block | first_indices(shape.block_indices, wave)
    cold_bytes = missed_bytes(streams, whole_wave, hardware.sm_of(gpu).usable_l2_bytes) / (wave * shape.warps)
    return Traffic(
        shared_cycles=cycles["shared", False],
        l1_cycles=cycles["global", False],
        staging_shared_cycles=cycles["shared", True],
        staging_l1_cycles=cycles["global", True],
        constant_cycles=cycles["constant", False],
        l2_bytes=read_bytes + written_bytes,
        dram_bytes=min(cold_bytes, read_bytes + written_bytes) * cold_share(residence.working_set, gpu),
        l1_hits=max(1 - sectors_missed / max(load_trips, 1), 0),
        merge_saving=_cycles(costs.charged) - _cycles(costs.compiled),
    )


def cold_share(working_set: float, gpu: Gpu) -> float:
    """The share of a call's data that the last call did not leave in the L2. Measurements repeat a call too."""
    return min(max((working_set - hardware.sm_of(gpu).usable_l2_bytes) / gpu.l2_bytes, 0), 1)


def global_streams(found: Sequence[Occurrence]) -> list[Stream]:
    streams = []
    for occurrence in found:
        loops = tuple(loop.var for loop in occurrence.loops)
        for instruction in memory_instructions(occurrence):
            if instruction.buffer.scope == "global":
                streams.append(Stream(instruction, loops))
    return streams
