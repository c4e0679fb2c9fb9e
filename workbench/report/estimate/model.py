"""From a launch's work to its time, and what that time is owed to.

An SM takes the longer of two times for the thread blocks that it holds:

    the busiest unit's, for all their warps together       (throughput)
    one thread block's, with nothing to hide its waits     (latency)

Real kernels lose something even to the lesser of two limits, so "the longer" is a norm of a fitted order.
"""

from __future__ import annotations

from collections import defaultdict
from enum import StrEnum

from workbench.integers import ceil_div
from workbench.report.estimate import hardware
from workbench.report.estimate.constants import Constants
from workbench.report.estimate.work import Work
from workbench.report.requests import LINE_BYTES
from workbench.targets import Gpu

_SHARP = 8  # the order for limits that overlap almost wholly


class Limit(StrEnum):
    """What a launch's time can be owed to."""

    FMA = "FMA issue"
    TENSOR = "tensor cores"
    ISSUE = "other instructions"
    SHARED = "shared memory"
    CONSTANT = "constant memory"
    L1 = "L1"
    L2 = "L2"
    DRAM = "DRAM"
    WARPS = "too few warps"
    SPILLS = "spills"
    BARRIERS = "barriers"
    LAST_WAVE = "last wave"
    LAUNCH = "launch cost"


Times = dict[Limit, float]
"""A time, in parts that add up to it."""


def total(times: Times) -> float:
    return sum(times.values())


def _sum(*parts: Times) -> Times:
    summed: defaultdict[Limit, float] = defaultdict(float)
    for part in parts:
        for limit, time in part.items():
            summed[limit] += time
    return summed


def _scaled(times: Times, factor: float) -> Times:
    return {limit: time * factor for limit, time in times.items()}


def _overlapped(order: float, *parts: Times) -> Times:
    """The norm of times that pass side by side. Each is owed the share that it has in the sum of powers."""
    totals = [total(part) for part in parts]
    longest = max(totals)
    if not longest:
        return {}
    norm = longest * sum((each / longest) ** order for each in totals) ** (1 / order)
    return _sum(*(_scaled(part, (each / norm) ** (order - 1)) for part, each in zip(parts, totals, strict=True)))


def launch_times(work: Work, gpu: Gpu, constants: Constants) -> Times:
    """The microseconds of one launch."""
    # The launch ends when the busiest SM does.
    most_blocks = ceil_div(work.blocks, gpu.sms)
    busy_share = work.blocks / (most_blocks * gpu.sms)
    mhz = gpu.clock_mhz * constants.clock
    if hardware.sm_of(gpu).passes_its_clock:
        mhz *= constants.boost
    costs = _Costs(work, gpu, constants, mhz, busy_share)
    resident = min(work.blocks_per_sm, most_blocks)
    waves, left_over = divmod(most_blocks, resident)
    wave = costs.of_blocks(resident)
    cycles = total(wave) * waves + (total(costs.of_blocks(left_over)) if left_over else 0)

    # Spread evenly over every SM, the blocks would take this long. Memory that all SMs share would go no faster.
    even = _scaled(_Costs(work, gpu, constants, mhz, 1).of_blocks(resident), work.blocks / gpu.sms / resident)
    if total(even) > cycles:
        even = _scaled(even, cycles / total(even))
    idle = Limit.LAST_WAVE if work.blocks > gpu.sms else Limit.WARPS
    times = _scaled(_sum(even, {idle: max(cycles - total(even), 0)}), 1 / mhz)
    return _sum(times, {Limit.LAUNCH: constants.launch_us})


class _Costs:
    """The cycles for which a thread block occupies each unit, when `busy_share` of the SMs compete for memory."""

    def __init__(self, work: Work, gpu: Gpu, constants: Constants, mhz: float, busy_share: float) -> None:
        self._constants = constants
        sm = hardware.sm_of(gpu)
        issued = work.instructions
        traffic = work.traffic
        warps = work.warps

        arithmetic = max(issued.float32 * sm.float32_cycles, issued.float64 * sm.float64_cycles)
        slots = max(
            issued.total / hardware.SCHEDULERS,
            arithmetic,
            issued.integer * sm.integer_cycles,
            issued.multiplies * sm.integer_cycles,
            issued.special * sm.special_cycles,
        )
        issue = _scaled({Limit.FMA: arithmetic, Limit.ISSUE: slots - arithmetic}, constants.issue * warps)
        tensor = {Limit.TENSOR: issued.tensor_flops / sm.tensor_flops * constants.issue * warps}
        constant = {Limit.CONSTANT: traffic.constant_cycles * warps}

        # Shared memory and the L1 are one unit.
        written = traffic.shared_cycles + traffic.staging_shared_cycles
        unmerged = 1 - min(constants.merging, 1) * traffic.merge_saving / max(written, 1)
        spills = (issued.spill_loads + issued.spill_stores) * sm.pass_cycles
        accesses = {Limit.SHARED: traffic.shared_cycles * unmerged, Limit.L1: traffic.l1_cycles, Limit.SPILLS: spills}
        staging = {Limit.SHARED: traffic.staging_shared_cycles * unmerged, Limit.L1: traffic.staging_l1_cycles}
        accesses = _scaled(accesses, warps)
        staging = _scaled(staging, warps)

        l2_rate = min(sm.l2_rate * constants.l2_rate / busy_share, hardware.L2_BYTES_PER_CYCLE)
        spilled_lines = issued.spill_loads * constants.spill_load + issued.spill_stores * constants.spill_store
        l2 = _scaled({Limit.L2: traffic.l2_bytes, Limit.SPILLS: spilled_lines * LINE_BYTES}, warps / l2_rate)
        dram_rate = gpu.memory_gb_per_s * 1000 * hardware.DRAM_EFFICIENCY / mhz / (gpu.sms * busy_share)
        dram = {Limit.DRAM: traffic.dram_bytes * warps / dram_rate}

        starting = {Limit.LAUNCH: gpu.sms * busy_share / hardware.BLOCKS_PER_CYCLE}
        off_chip = _overlapped(_SHARP, l2, dram, starting)
        # What passes to and from the L2 takes the same banks as accesses do.
        fills = {Limit.L2: traffic.l2_bytes / hardware.L2_BYTES_PER_CYCLE * warps}
        load_store = _sum(accesses, staging, fills)
        self._throughput = _overlapped(constants.contention, issue, tensor, constant, load_store, off_chip)

        # A thread block's barriers keep its staging from overlapping the rest of its own work.
        l2_hits = 1 - min(traffic.dram_bytes / max(traffic.l2_bytes, 1), 1)
        far = l2_hits * hardware.L2_LATENCY + (1 - l2_hits) * hardware.DRAM_LATENCY
        miss = far * constants.latency
        trip = traffic.l1_hits * hardware.L1_LATENCY + (1 - traffic.l1_hits) * miss
        one_warp = {Limit.WARPS: issued.solo_cycles + issued.load_trips * trip}
        waits = issued.staging_trips * miss + work.barriers * hardware.BARRIER_LATENCY
        self._latency = _sum(
            _overlapped(_SHARP, one_warp, issue, tensor, accesses),
            _overlapped(_SHARP, {Limit.BARRIERS: waits}, staging),
        )

    def of_blocks(self, blocks: int) -> Times:
        """The cycles that an SM takes for so many at once."""
        return _overlapped(self._constants.hiding, self._latency, _scaled(self._throughput, blocks))
