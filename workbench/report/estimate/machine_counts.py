"""A warp's instructions, counted in the machine code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence

from workbench.report.estimate import hardware
from workbench.report.estimate.control_flow import count_runs, regions
from workbench.report.estimate.source_counts import Arithmetic
from workbench.report.estimate.timeline import Stall, solo_cycles
from workbench.report.estimate.traffic import Cost
from workbench.report.estimate.work import Instructions
from workbench.toolchain.machine_code import Instruction, Kind

# Independent work hides some of a load's latency. The model scales what is left of this one.
_GLOBAL_LATENCY = 400
_LATENCIES = {
    Kind.GLOBAL_LOAD: _GLOBAL_LATENCY,
    Kind.SHARED_LOAD: hardware.SHARED_LATENCY,
    Kind.MATRIX_LOAD: hardware.SHARED_LATENCY,
    Kind.SHUFFLE: hardware.SHARED_LATENCY,
    Kind.LOCAL_LOAD: hardware.L1_LATENCY,
}
_ACCESS_KINDS = {
    ("global", False): Kind.GLOBAL_LOAD,
    ("global", True): Kind.GLOBAL_STORE,
    ("shared", False): Kind.SHARED_LOAD,
    ("shared", True): Kind.SHARED_STORE,
}


def counted_instructions(
    code: Sequence[Instruction], arithmetic: Arithmetic, costs: Sequence[Cost], barriers: float
) -> Instructions:
    root = regions(code)
    count_runs(root, code, _known_totals(arithmetic, costs, barriers))
    issued: defaultdict[Kind, float] = defaultdict(float)
    words: defaultdict[Kind, float] = defaultdict(float)
    for region in (root, *(region for region, _ in root.descendants())):
        for position in region.own():
            instruction = code[position]
            issued[instruction.kind] += region.runs
            words[instruction.kind] += region.runs * max(instruction.bytes / 4, 1)

    cycles = solo_cycles(root, code, _LATENCIES)
    return Instructions(
        total=sum(issued.values()),
        float32=issued[Kind.FLOAT] + issued[Kind.HALF],
        integer=issued[Kind.INTEGER],
        special=issued[Kind.SPECIAL],
        float64=issued[Kind.DOUBLE],
        tensor_flops=arithmetic.tensor_flops,
        spill_loads=words[Kind.LOCAL_LOAD],
        spill_stores=words[Kind.LOCAL_STORE],
        solo_cycles=cycles[Stall.ISSUE] + cycles[Stall.NEAR],
        load_trips=cycles[Stall.GLOBAL] / _GLOBAL_LATENCY,
        staging_trips=cycles[Stall.STAGING] / _GLOBAL_LATENCY,
    )


def _known_totals(arithmetic: Arithmetic, costs: Sequence[Cost], barriers: float) -> dict[Kind, float]:
    """The source's counts of what compiling leaves alone, for one warp. Loads and stores are in words."""
    totals: defaultdict[Kind, float] = defaultdict(float)
    totals[Kind.BARRIER] = barriers
    totals[Kind.TENSOR] = arithmetic.tensor_calls
    totals[Kind.SHUFFLE] = arithmetic.shuffles
    totals[Kind.SPECIAL] = arithmetic.special
    if arithmetic.is_exact:
        totals[Kind.FLOAT] = arithmetic.float32
        totals[Kind.DOUBLE] = arithmetic.float64
    for cost in costs:
        instruction = cost.access.instruction
        if cost.access.asynchronous:
            totals[Kind.ASYNC_COPY] += cost.requests * instruction.writes
        elif instruction.threads and instruction.buffer.scope == "shared":
            totals[Kind.MATRIX_LOAD] += cost.requests
        elif instruction.buffer.scope != "constant":
            totals[_ACCESS_KINDS[instruction.buffer.scope, instruction.writes]] += cost.requests * instruction.bytes / 4
    return totals
