"""The work of each launch of a kernel, from its lowered statements and, where there is one, its cubin."""

from __future__ import annotations

from dataclasses import dataclass, replace

from workbench.codegen.module import Launch, Module
from workbench.errors import BuildError
from workbench.ir.buffer import Buffer
from workbench.ir.expr import Load, walk
from workbench.lower.function import Function
from workbench.lower.host import Lowered, functions_in
from workbench.lower.statements import Call
from workbench.report.estimate.accesses import LoopFacts, compiled_accesses
from workbench.report.estimate.footprints import footprint_by_buffer
from workbench.report.estimate.machine_counts import count_instructions
from workbench.report.estimate.registers import registers_needed
from workbench.report.estimate.source_counts import arithmetic_of, barriers_of, guessed_instructions
from workbench.report.estimate.traffic import Costs, Residence, Shape, global_streams, traffic_of
from workbench.report.estimate.work import Work
from workbench.report.instructions import memory_instructions
from workbench.report.iterations import Occurrence, calls_of, occurrences
from workbench.report.occupancy import occupancy
from workbench.targets import Gpu
from workbench.toolchain.machine_code import Instruction, read_instructions
from workbench.toolchain.nvrtc import Cubin


@dataclass(frozen=True, slots=True)
class LaunchWork:
    """A launch runs `repeats` times in a call.

    If it `branches_on_data`, `work` counts both arms. If it `calls_unknown_code`, that counts for what it means and not
    for what it does. `is_rough` if a loop of its machine code was hard to count.
    """

    name: str
    setup: bool
    repeats: int
    work: Work
    branches_on_data: bool
    calls_unknown_code: bool
    is_rough: bool


def works_of(module: Module, lowered: Lowered, cubin: Cubin | None) -> list[LaunchWork]:
    code = read_instructions(cubin) if cubin else {}
    functions = list(functions_in(lowered.steps))
    statements = [occurrences(function) for function in functions]
    # With nothing but constant inputs, the setup is the kernel, as it is in a measurement.
    has_call = not all(launch.setup for launch in module.launches)
    working_sets = _working_sets(module, functions, statements)

    works = []
    for launch, function, found in zip(module.launches, functions, statements, strict=True):
        compiled = (code[launch.name], cubin.resources[launch.name].registers) if cubin else None
        work, is_rough = _work(launch, function, found, compiled, working_sets[launch.setup], module.target.gpu)
        works.append(
            LaunchWork(
                launch.name,
                setup=launch.setup and has_call,
                repeats=calls_of(function),
                work=work,
                branches_on_data=any(map(_branches_on_data, found)),
                calls_unknown_code=any(map(_calls_unknown_code, found)),
                is_rough=is_rough,
            )
        )
    return works


def _working_sets(module: Module, functions: list[Function], statements: list[list[Occurrence]]) -> dict[bool, float]:
    """The bytes that a call touches, under False, and those that the setup does."""
    touched: dict[bool, dict[Buffer, float]] = {False: {}, True: {}}
    for launch, function, found in zip(module.launches, functions, statements, strict=True):
        everything = {var: var.extent for var in (*function.counters, *function.hardware.values())}
        most = touched[launch.setup]
        for buffer, size in footprint_by_buffer(global_streams(found), 0, everything).items():
            most[buffer] = max(most.get(buffer, 0), size)
    return {setup: sum(sizes.values()) for setup, sizes in touched.items()}


def _calls_unknown_code(occurrence: Occurrence) -> bool:
    """The model knows only a warp's matrix loads and products, which are one instruction each."""
    store = occurrence.store
    return isinstance(store, Call) and (store.form.lanes == 1 or bool(store.form.body))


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
    working_set: float,
    gpu: Gpu,
) -> tuple[Work, bool]:
    """The work, and whether its count is rough."""
    shape = Shape(function.blocks[::-1], function.threads[::-1])
    facts = LoopFacts()
    costs = Costs(compiled_accesses(found, facts), shape, gpu)
    arithmetic = arithmetic_of(found, shape, gpu)
    barriers = barriers_of(function)
    if compiled:
        code, registers = compiled
        counted = count_instructions(code, arithmetic, costs.compiled, barriers)
        instructions = counted.instructions
        is_rough = counted.is_rough
        costs.unhoisted(writes=False, words=counted.loaded_words)
        costs.unhoisted(writes=True, words=counted.stored_words)
    else:
        is_rough = False
        allowed = gpu.registers_allowed(shape.threads, function.min_blocks_per_sm or 1)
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
    shuffles = arithmetic.shuffles  # each takes a pass of the same unit as shared memory
    work = Work(
        blocks=shape.blocks,
        threads=shape.threads,
        blocks_per_sm=fits.blocks_per_sm,
        barriers=barriers,
        instructions=instructions,
        traffic=replace(traffic, shared_cycles=traffic.shared_cycles + shuffles),
    )
    return work, is_rough
