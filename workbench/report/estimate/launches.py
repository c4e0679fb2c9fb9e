"""The work of each launch of a kernel, from its lowered statements and, where there is one, its cubin."""

from __future__ import annotations

from dataclasses import dataclass, replace
from math import prod

from workbench.codegen.module import Launch, Module
from workbench.errors import BuildError
from workbench.integers import round_up
from workbench.ir.dtypes import itemsize
from workbench.ir.expr import Load, walk
from workbench.lower.function import Function
from workbench.lower.host import Lowered, functions_in
from workbench.report.estimate import hardware
from workbench.report.estimate.accesses import LoopFacts, compiled_accesses
from workbench.report.estimate.machine_counts import counted_instructions
from workbench.report.estimate.source_counts import arithmetic_of, barriers_of, guessed_instructions, registers_needed
from workbench.report.estimate.traffic import Costs, Residence, Shape, traffic_of
from workbench.report.estimate.work import Work
from workbench.report.instructions import memory_instructions
from workbench.report.iterations import Occurrence, occurrences
from workbench.report.occupancy import occupancy
from workbench.targets import Gpu
from workbench.targets.devices import WARP
from workbench.toolchain.machine_code import Instruction, read_instructions
from workbench.toolchain.nvrtc import Cubin

_REGISTER_UNIT = 8


@dataclass(frozen=True, slots=True)
class LaunchWork:
    """A launch runs `repeats` times in a call. If it `branches_on_data`, `work` counts both arms."""

    name: str
    setup: bool
    repeats: int
    work: Work
    branches_on_data: bool


def works_of(module: Module, lowered: Lowered, cubin: Cubin | None) -> list[LaunchWork]:
    code = read_instructions(cubin) if cubin else {}
    # With nothing but constant inputs, the setup is the kernel, as it is in a measurement.
    has_call = not all(launch.setup for launch in module.launches)
    works = []
    for launch, function in zip(module.launches, functions_in(lowered.steps), strict=True):
        compiled = (code[launch.name], cubin.resources[launch.name].registers) if cubin else None
        found = occurrences(function.root.body, prod(launch.grid) * prod(launch.block))
        work = _work(launch, function, found, compiled, _working_set(module, launch.setup), module.target.gpu)
        repeats = prod(counter.extent for counter in function.counters)
        works.append(
            LaunchWork(launch.name, launch.setup and has_call, repeats, work, any(map(_branches_on_data, found)))
        )
    return works


def _working_set(module: Module, setup: bool) -> int:
    """The bytes of the arrays that a call, or else the setup, touches."""
    used = {position for launch in module.launches if launch.setup == setup for position in launch.arrays}
    return sum(prod(module.arrays[position].shape) * itemsize(module.arrays[position].dtype) for position in used)


def _branches_on_data(occurrence: Occurrence) -> bool:
    for instruction in memory_instructions(occurrence):
        for condition, _ in instruction.branches:
            if any(isinstance(part, Load) for part in walk(condition)):
                return True
    return False


def _work(
    launch: Launch,
    function: Function,
    found: list[Occurrence],
    compiled: tuple[list[Instruction], int] | None,
    working_set: int,
    gpu: Gpu,
) -> Work:
    shape = Shape(function.blocks[::-1], function.threads[::-1])
    facts = LoopFacts()
    costs = Costs(compiled_accesses(found, facts), shape, gpu)
    arithmetic = arithmetic_of(found, shape)
    barriers = barriers_of(function)
    if compiled:
        code, registers = compiled
        instructions = counted_instructions(code, arithmetic, costs.compiled, barriers)
    else:
        allowed = _registers_allowed(function, shape.threads, gpu)
        registers = min(registers_needed(function), allowed)
        instructions = guessed_instructions(function, found, arithmetic, costs.compiled, allowed)

    shared_bytes = launch.static_shared_bytes + launch.dynamic_shared_bytes
    fits = occupancy(gpu, shape.threads, shared_bytes, registers)
    if not fits.blocks_per_sm:
        raise BuildError(
            f"{launch.name} has no latency: not one of its thread blocks fits an SM of the {gpu.card}, "
            f"for want of {' and '.join(fits.limited_by)}."
        )
    residence = Residence(fits.blocks_per_sm, shared_bytes, working_set)
    traffic = traffic_of(costs, found, shape, residence, gpu, instructions.load_trips)
    # Shuffles pass through the same unit as shared memory.
    shuffles = arithmetic.shuffles * hardware.REQUEST_CYCLES / 2
    return Work(
        blocks=shape.blocks,
        threads=shape.threads,
        blocks_per_sm=fits.blocks_per_sm,
        barriers=barriers,
        instructions=instructions,
        traffic=replace(traffic, shared_cycles=traffic.shared_cycles + shuffles),
    )


def _registers_allowed(function: Function, threads: int, gpu: Gpu) -> int:
    """By the launch bounds. A scheduler's share of the warps must fit its share of the registers."""
    resident = round_up(round_up(threads, WARP) * (function.min_blocks_per_sm or 1), WARP * hardware.SCHEDULERS)
    return min(gpu.registers_per_sm // resident // _REGISTER_UNIT * _REGISTER_UNIT, gpu.registers_per_thread)
