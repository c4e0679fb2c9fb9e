"""A warp's instructions, counted in the machine code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from workbench.report.estimate import hardware
from workbench.report.estimate.control_flow import Region, count_runs, regions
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


_ARITHMETIC = (Kind.FLOAT, Kind.HALF, Kind.DOUBLE, Kind.INTEGER, Kind.MULTIPLY, Kind.SPECIAL)


@dataclass(frozen=True, slots=True)
class Counted:
    """A warp's instructions, and its words from and to global memory. `is_rough` if some loop was hard to count."""

    instructions: Instructions
    loaded_words: float
    stored_words: float
    is_rough: bool


def count_instructions(
    code: Sequence[Instruction], arithmetic: Arithmetic, costs: Sequence[Cost], barriers: float
) -> Counted:
    root = regions(code)
    count_runs(root, code, _known_totals(arithmetic, costs, barriers))
    is_rough = _stretch_loops(root, code, arithmetic.operations)
    issued, words = _tally(root, code)
    cycles = solo_cycles(root, code, _LATENCIES)
    instructions = Instructions(
        total=sum(issued.values()),
        float32=issued[Kind.FLOAT] + issued[Kind.HALF],
        integer=issued[Kind.INTEGER],
        multiplies=issued[Kind.MULTIPLY],
        special=issued[Kind.SPECIAL],
        float64=issued[Kind.DOUBLE],
        tensor_flops=arithmetic.tensor_flops,
        spill_loads=words[Kind.LOCAL_LOAD],
        spill_stores=words[Kind.LOCAL_STORE],
        solo_cycles=cycles[Stall.ISSUE] + cycles[Stall.NEAR],
        load_trips=cycles[Stall.GLOBAL] / _GLOBAL_LATENCY,
        staging_trips=cycles[Stall.STAGING] / _GLOBAL_LATENCY,
    )
    return Counted(instructions, words[Kind.GLOBAL_LOAD], words[Kind.GLOBAL_STORE], is_rough)


def _tally(top: Region, code: Sequence[Instruction]) -> tuple[defaultdict[Kind, float], defaultdict[Kind, float]]:
    """The instructions of each kind that run in a region, and the words that they move."""
    issued: defaultdict[Kind, float] = defaultdict(float)
    words: defaultdict[Kind, float] = defaultdict(float)
    for region in top.with_descendants():
        for position in region.own():
            instruction = code[position]
            issued[instruction.kind] += region.runs
            words[instruction.kind] += region.runs * (instruction.bytes or 4) / 4
    return issued, words


def _stretch_loops(root: Region, code: Sequence[Instruction], operations: float) -> bool:
    """A loop that works only in registers has nothing exact to be counted by. It shows as too little arithmetic.

    Then the outermost loops with no barrier run as much more often as closes the gap, and this returns True.
    """

    def arithmetic_in(region: Region) -> float:
        issued, _ = _tally(region, code)
        return sum(issued[kind] for kind in _ARITHMETIC)

    def free_loops(region: Region) -> Iterator[Region]:
        for child in region.children:
            if child.is_loop and all(each.kind is not Kind.BARRIER for each in code[child.start : child.stop]):
                yield child
            else:
                yield from free_loops(child)

    counted = arithmetic_in(root)
    if counted >= operations / 2:
        return False
    loops = list(free_loops(root))
    in_loops = sum(map(arithmetic_in, loops))
    if not in_loops:
        return False  # the compiler has done away with it
    for loop in loops:
        for region in loop.with_descendants():
            region.runs *= 1 + (operations - counted) / in_loops
    return True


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
            totals[_ACCESS_KINDS[instruction.buffer.scope, instruction.writes]] += cost.words
    return totals
